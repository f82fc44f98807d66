"""Full-resolution parts of a result, read from its input and labels, and rendered as RGB."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np
from numpy.typing import NDArray

from gpu_seg.core.geometry import Box
from gpu_seg.core.images import read_window
from gpu_seg.core.threads import parallel_map
from gpu_seg.io import rendering
from gpu_seg.io.rendering import Color, RgbImage
from gpu_seg.io.row_groups import Ranges, RowGroupReader

if TYPE_CHECKING:
    from gpu_seg.io.label_images import LabelLevel
    from gpu_seg.io.results import Result

type DisplayRanges = Sequence[tuple[float, float]]

MIN_PROBE_RANGE_NOISE_WIDTHS = 9.0  # keeps a probe channel that holds only noise dark


@dataclass(frozen=True)
class Crop:
    box: Box
    channels: list[NDArray[Any]]
    """2D arrays in the file's units, in the order of `CropReader.colors`."""
    labels: NDArray[np.uint32]

    def extract(self, box: Box) -> "Crop":
        """Return the part in `box`, which must lie inside this crop."""
        slices = box.translate(-self.box.top, -self.box.left).slices
        return Crop(box, [channel[slices] for channel in self.channels], self.labels[slices])


class CropReader:
    """Reads and renders crops of one result. Thread-safe.

    `colors` maps the indices of the channels to show to their colors. By default they are the
    nuclear and probe channels, or the color planes of a brightfield image.
    """

    def __init__(self, result: "Result", colors: Mapping[int, Color] | None = None) -> None:
        options, names = result.metadata.options, result.field.channels
        self.result = result
        self.is_brightfield = colors is None and result.is_tissue
        if self.is_brightfield:
            indices = (options.get("channels") or range(len(names)))[:3]
            colors = dict.fromkeys(indices if len(indices) == 3 else indices[:1], rendering.GRAY)
        elif colors is None:
            colors = {names.index(name): color for name, color in result.channel_colors.items()}
        self.colors = dict(colors) or {0: rendering.GRAY}
        self._unfiltered_result = replace(result, excluded_ids=())

    @cached_property
    def nuclei(self) -> RowGroupReader:
        columns = ["id", "y", "x", "area", "usable", *["reason"] * (not self.result.probe_channels)]
        for name in self.result.probe_channels:
            columns += [f"probes_{name}", f"probe_intensity_{name}"]
        return RowGroupReader(self.result, "nuclei", columns)

    @cached_property
    def probes(self) -> RowGroupReader:
        return RowGroupReader(self.result, "probes", ["channel", "nucleus", "y", "x", "intensity"])

    @cached_property
    def _cells(self) -> "LabelLevel | None":
        has_cells = "cells" in self.result.metadata.label_images
        return self.result.open_label_image("cells")[0] if has_cells else None

    def get_legend(self) -> list[tuple[str, Color]]:
        """Return the name and color of each channel and outline that an overlay can show."""
        result = self.result
        entries = [(result.field.channels[index], color) for index, color in self.colors.items()]
        entries = [] if self.is_brightfield else entries
        if result.is_tissue:
            return [*entries, ("region", rendering.REGION_COLOR)]
        if result.has_objects:
            entries += [("usable nucleus", rendering.OUTLINE_COLOR)]
            entries += [("unusable nucleus", rendering.UNUSABLE_COLOR)]
        if "cells" in result.metadata.label_images:
            entries += [("cell", rendering.CELL_COLOR)]
        if result.excluded_ids:
            entries += [("excluded nucleus", rendering.EXCLUDED_COLOR)]
        return entries

    def read_labels(self, box: Box, stride: int = 1) -> NDArray[np.uint32]:
        """Return the labels at multiples of `stride`, a power of two, with excluded objects."""
        if not self.result.has_objects:
            return np.zeros(box.downsample(stride).shape, np.uint32)
        levels = self._unfiltered_result.pyramid
        index = min(stride.bit_length(), len(levels)) - 1
        level_box = box.downsample(2**index)
        labels = levels[index][level_box.slices]
        return labels[level_box.get_strided_slices(stride >> index, level_box)]

    def read_crop(self, box: Box) -> Crop:
        field = self.result.field

        def read_layer(channel: int | None) -> NDArray[Any]:
            if channel is None:
                return self.read_labels(box)
            return read_window(
                field.get_channel(channel), box.translate(-field.box.top, -field.box.left)
            )

        *channels, labels = parallel_map(read_layer, [*self.colors, None])
        return Crop(box, channels, labels)

    def compute_display_range(self, channel: int, pixels: NDArray[Any]) -> tuple[float, float]:
        is_probe = self.result.field.channels[channel] in self.result.probe_channels
        is_probe &= channel != self.result.metadata.nuclear_channel
        return rendering.compute_display_range(pixels, MIN_PROBE_RANGE_NOISE_WIDTHS * is_probe)

    def compute_display_ranges(self, crops: Sequence[Crop]) -> DisplayRanges:
        """Return one range for each channel, so that `crops` of one width are comparable."""
        return [
            self.compute_display_range(channel, np.concatenate([c.channels[index] for c in crops]))
            for index, channel in enumerate(self.colors)
        ]

    def render_channels(self, crop: Crop, display_ranges: DisplayRanges | None = None) -> RgbImage:
        if self.is_brightfield:
            return rendering.render_brightfield(np.stack(crop.channels))
        display_ranges = display_ranges or self.compute_display_ranges([crop])
        scaled = list(map(rendering.scale_intensity, crop.channels, display_ranges))
        return rendering.blend_channels(scaled, list(self.colors.values()))

    def render_overlay(self, crop: Crop, display_ranges: DisplayRanges | None = None) -> RgbImage:
        """Render `crop` with regions tinted, or with nuclei outlined and probes ringed."""
        if self.result.is_tissue and self.is_brightfield:
            regions = np.where(np.isin(crop.labels, self.result.excluded_ids), 0, crop.labels)
            return rendering.draw_regions(np.stack(crop.channels), regions)
        image = self.render_channels(crop, display_ranges)
        if self._cells is not None:
            image[rendering.find_boundaries(self._cells[crop.box.slices])] = rendering.CELL_COLOR
        boundaries = rendering.find_boundaries(crop.labels)
        if len(ids := crop.labels[boundaries]):
            image[boundaries] = self.get_outline_colors(ids, crop.box)
        if self.result.probe_channels:
            probes = self.probes.read_rows(to_ranges(crop.box))
            positions = np.stack([probes["y"], probes["x"]], axis=1) - crop.box[:2]
            retained = ~np.isin(probes["nucleus"], self.result.excluded_ids)
            for index, name in enumerate(self.result.probe_channels):
                own = positions[retained & (probes["channel"] == index)]
                rendering.draw_rings(image, own, self.result.channel_colors[name])
        return image

    def render_thumbnail(
        self, crop: Crop, object_id: int, side_px: int, display_ranges: DisplayRanges
    ) -> RgbImage:
        """Resize `crop` to a longer side of `side_px`, and outline only `object_id`."""
        size = [max(side * side_px // max(crop.box.shape), 1) for side in crop.box.shape[::-1]]
        is_enlarged = side_px >= max(crop.box.shape)
        interpolation = cv2.INTER_LINEAR if is_enlarged else cv2.INTER_AREA
        image = cv2.resize(
            self.render_channels(crop, display_ranges), size, None, 0, 0, interpolation
        )
        mask = cv2.resize((crop.labels == object_id).view(np.uint8) * 255, size)
        image[rendering.find_boundaries(mask > 127)] = rendering.OUTLINE_COLOR
        return np.asarray(image, np.uint8)

    def get_outline_colors(self, ids: NDArray[Any], box: Box) -> NDArray[np.uint8]:
        """Return an (n, 3) color for each of `ids`, which occur in `box`, by its usability."""
        states = np.zeros(len(ids), np.intp)
        if not self.result.is_tissue:
            ranges = {"id": (ids.min(), ids.max()), **to_ranges(box.expand(max(*box.shape, 512)))}
            nuclei = self.nuclei.read_rows(ranges)
            states[np.isin(ids, nuclei["id"][~nuclei["usable"]])] = 1
        states[np.isin(ids, self.result.excluded_ids)] = 2
        colors = rendering.OUTLINE_COLOR, rendering.UNUSABLE_COLOR, rendering.EXCLUDED_COLOR
        return np.array(colors, np.uint8)[states]


def to_ranges(box: Box) -> Ranges:
    """Return the ranges of the columns y and x whose nearest pixel is in `box`."""
    return {"y": (box.top - 0.5, box.bottom - 0.5), "x": (box.left - 0.5, box.right - 0.5)}


def get_box_around(result: "Result", y: float, x: float, side_px: int) -> Box:
    """Return a square centered on (y, x), shifted and clipped to lie in the processed box."""
    bounds = result.field.box
    top = max(min(round(y) - side_px // 2, bounds.bottom - side_px), bounds.top)
    left = max(min(round(x) - side_px // 2, bounds.right - side_px), bounds.left)
    return Box(top, left, top + side_px, left + side_px).intersect(bounds)


def draw_crop(result: "Result", box: Box) -> RgbImage:
    """Read and render `box` of `result` with its overlay."""
    reader = CropReader(result)
    return reader.render_overlay(reader.read_crop(box))
