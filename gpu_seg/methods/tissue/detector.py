"""The detector of tissue regions."""

from dataclasses import dataclass

import numpy as np

from gpu_seg.backends import Backend
from gpu_seg.core.errors import InputError
from gpu_seg.core.geometry import Box
from gpu_seg.core.images import Image, LumaImage, compute_luma, read_window, read_windows
from gpu_seg.core.options import TissueOptions
from gpu_seg.core.sources import ImageSource
from gpu_seg.methods.protocols import Estimate, Labels
from gpu_seg.methods.tissue.content import CELL_PX, Content
from gpu_seg.methods.tissue.estimation import PointPatch, fit_parameters
from gpu_seg.methods.tissue.features import FeatureCache
from gpu_seg.methods.tissue.method import HALO_PX, NO_CLASS, TissueParameters
from gpu_seg.methods.tissue.stain import SAMPLE_PX, StainMap
from gpu_seg.methods.tissue.windows import select_windows
from gpu_seg.tiling.grid import Tiling
from gpu_seg.tiling.tile_batch import TileBatch

PATCH_RADIUS_PX = 96  # of the pixels that are read around each of the user's points


@dataclass(frozen=True)
class TissueDetector:
    """Labels the connected regions of one kind of tissue."""

    channels: tuple[int, ...]
    """One channel, or red, green, blue and perhaps alpha, whose luma is used."""
    options: TissueOptions
    origin: tuple[int, int] = (0, 0)
    """Where the source starts, in the coordinates of the points in `options`."""

    version = 2

    @property
    def name(self) -> str:
        return self.options.markers

    def estimate_parameters(
        self, backend: Backend, source: ImageSource
    ) -> Estimate[TissueParameters]:
        """Map the stain of all of `source`, then fit the method to windows that hold tissue."""
        colors = tuple(map(source.get_channel, self.channels))
        image = colors[0] if len(colors) == 1 else LumaImage(colors)
        points = self._get_points(source.shape)
        content = Content.from_image(image)
        stain_map = StainMap.from_content(content)
        # A point on what was taken for ink says that it is tissue.
        if self.options.published or any(
            stain_map.is_ink[y // CELL_PX, x // CELL_PX] for y, x in points
        ):
            stain_map = StainMap.create_uniform(content)
        boxes = select_windows(source.shape, stain_map)
        windows = list(map(stain_map.correct_window, read_windows(image, boxes), boxes))
        patches = [_read_patch(image, stain_map, *point) for point in points]
        # Tiles never estimate their own classes, which would not agree across seams.
        return Estimate(fit_parameters(backend, windows, patches, stain_map, self.options), True)

    def get_tiling(self, parameters: TissueParameters | None) -> Tiling:
        return Tiling(HALO_PX, SAMPLE_PX)

    def segment(self, batch: TileBatch, parameters: TissueParameters) -> Labels:
        if parameters.object_class == NO_CLASS or parameters.is_blank(batch.windows):
            return Labels(batch.backend.zeros(batch.shape, np.int32), 0)
        mask = parameters.find_objects(self.load_features(batch, parameters))
        return Labels(*batch.backend.label_components(mask))

    def load_features(self, batch: TileBatch, parameters: TissueParameters) -> FeatureCache:
        """Return the lazily computed features of the windows of `batch`."""
        colors = list(map(batch.load, self.channels))
        grey = colors[0] if len(colors) == 1 else compute_luma(colors)
        return parameters.compute_features(batch.backend, grey, batch.windows)

    def _get_points(self, shape: tuple[int, int]) -> list[tuple[int, int]]:
        """Return the object's and the background's point, if given, in the source's coordinates."""
        named = {"object": self.options.object_point, "background": self.options.background_point}
        top, left, bottom, right = Box(0, 0, *shape).translate(*self.origin)
        for name, point in named.items():
            if point and not (top <= point[0] < bottom and left <= point[1] < right):
                raise InputError(
                    f"the {name} point {point} is outside the image, whose y runs from {top} to "
                    f"{bottom - 1} and x from {left} to {right - 1}"
                )
        return [(point[0] - top, point[1] - left) for point in named.values() if point]


def _read_patch(image: Image, stain_map: StainMap, y: int, x: int) -> PointPatch:
    box = Box(y, x, y + 1, x + 1).expand(PATCH_RADIUS_PX).intersect(Box(0, 0, *image.shape))
    window = stain_map.correct_window(read_window(image, box), box)
    return PointPatch(window, y - box.top, x - box.left)
