"""Tissue regions with their measures and preview images, for `run_tissue`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from gpu_seg.backends import Backend
from gpu_seg.core import rle
from gpu_seg.core.columns import Columns
from gpu_seg.core.geometry import Box
from gpu_seg.core.options import TissueOptions
from gpu_seg.core.sources import ImageSource
from gpu_seg.io import rendering
from gpu_seg.io.metadata import MethodVersion, ResultSpec
from gpu_seg.io.writers.overview import get_overview_stride, write_overview
from gpu_seg.kernels.intrinsics import Array
from gpu_seg.measure import morphology
from gpu_seg.measure.units import convert_to_micrometres
from gpu_seg.methods.protocols import Estimate, Labels
from gpu_seg.methods.tissue.detector import TissueDetector
from gpu_seg.methods.tissue.method import NO_CLASS, TissueParameters
from gpu_seg.pipeline.detection import Fragments, download_nested, extract_fragments
from gpu_seg.pipeline.tile_results import TileResults
from gpu_seg.pipeline.workflows.base import (
    Frame,
    Objects,
    StoredWorkflow,
    Summary,
    Totals,
    get_thumbnail,
)
from gpu_seg.tiling.grid import Grid, Tiling
from gpu_seg.tiling.tile_batch import TileBatch

OVERVIEW_PX = 1600


@dataclass(frozen=True)
class TissueWorkflow(StoredWorkflow[Estimate[TissueParameters]]):
    """Its thumbnail has up to three channels, then each pixel's class, then the object mask."""

    frame: Frame
    detector: TissueDetector

    labels_name = "tissue"
    table_names = ("regions",)
    accumulators: ClassVar = morphology.ACCUMULATORS | {"perimeter": np.add}

    @property
    def channels(self) -> tuple[int, ...]:
        return self.detector.channels

    @property
    def _overview_stride(self) -> int:
        return get_overview_stride(self.frame.box.shape, OVERVIEW_PX)

    def get_result_spec(self) -> ResultSpec:
        return ResultSpec(
            {"command": "tissue", "channels": self.channels} | self.detector.options.to_json(),
            {"tissue": MethodVersion(self.detector.name, self.detector.version)},
            TissueOptions().to_json(),
        )

    def estimate(self, backend: Backend, source: ImageSource) -> Estimate[TissueParameters]:
        return self.detector.estimate_parameters(backend, source)

    def get_tiling(self, plan: Estimate[TissueParameters]) -> Tiling:
        return self.detector.get_tiling(plan.parameters)

    def process_batch(
        self, plan: Estimate[TissueParameters], grid: Grid, batch: TileBatch
    ) -> TileResults:
        backend, stride = batch.backend, self._overview_stride
        parameters = plan.parameters
        if parameters is None or parameters.is_blank(batch.windows):
            is_object = is_tissue = backend.zeros(batch.shape, np.bool_)
            glass_class = parameters.classifier.class_count if parameters else NO_CLASS
            classes = backend.xp.full(batch.shape, glass_class, np.uint8)
        else:
            features = self.detector.load_features(batch, parameters)
            is_object = parameters.find_objects(features)
            is_tissue = parameters.find_tissue(features, batch.windows) | is_object
            classes = features.classify(parameters.classifier)
        found = Labels(*backend.label_components(is_object))
        spans = backend.encode_runs(found.labels)
        fragments = extract_fragments(batch, found, spans)
        fragments, spans, geometry, tissue_areas, layers = download_nested(
            backend,
            (
                fragments,
                spans,
                backend.measure_geometry(*backend.group_runs(fragments.runs, fragments.size)),
                _count_in_interiors(batch, is_tissue),
                [_sample_interiors(batch, layer, stride) for layer in (classes, is_object)],
            ),
        )
        perimeters = _measure_perimeters(batch, spans, fragments)
        return fragments.to_results(
            fragments=morphology.split_geometry(geometry) | {"perimeter": perimeters},
            tile_sums={"tissue_area": tissue_areas},
            thumbnail=np.concatenate([get_thumbnail(batch, self.channels[:3], stride), layers]),
        )

    def build_tables(
        self, backend: Backend, plan: Estimate[TissueParameters], objects: Objects
    ) -> tuple[dict[str, Columns], Totals]:
        regions = morphology.get_position_columns(objects.columns, self.frame.box)
        perimeter = objects.columns["perimeter"]
        thickness = 2 * regions["area"] / np.maximum(perimeter, 2)
        regions = {
            "id": objects.ids,
            **regions,
            "perimeter": perimeter,
            "mean_thickness": thickness,
        }
        regions |= convert_to_micrometres(regions, self.frame.pixel_size)
        return {"regions": regions}, {
            "regions": len(objects.ids),
            "object_area": int(regions["area"].sum()),
            "tissue_area": int(objects.tile_sums["tissue_area"].sum()),
            "perimeter": float(perimeter.sum()),
        }

    def finalize(
        self,
        plan: Estimate[TissueParameters],
        totals: Totals,
        thumbnail: NDArray[Any],
        directory: Path,
    ) -> Summary:
        channels, (classes, is_object) = thumbnail[:-2], thumbnail[-2:].astype(np.uint8)
        options = self.detector.options
        class_count = 2 if options.markers == "fuzzy" else options.classes
        object_class = plan.parameters.object_class if plan.parameters else 0
        write_overview(directory, channels, self._overview_stride, self.channels[:3])
        rendering.save_image(directory / "overlay.png", rendering.draw_regions(channels, is_object))
        rendering.save_image(
            directory / "classes.png", rendering.draw_classes(classes, class_count, object_class)
        )
        perimeter, area = totals.pop("perimeter"), totals["object_area"]
        return Summary(
            plan.to_json(),
            counts=totals | {"object_share": area / max(totals["tissue_area"], 1)},
            means={"thickness": 2 * area / perimeter} if perimeter else {},
            left_out={},
        )


def _count_in_interiors(batch: TileBatch, mask: Array) -> Array:
    """Return the number of true pixels of `mask` in the interior of each window."""
    local = (batch.interiors - batch.windows[:, [0, 1, 0, 1]])[:, :, None]
    in_rows, in_columns = (
        batch.backend.upload((local[:, axis] <= indices) & (indices < local[:, axis + 2]))
        for axis, indices in enumerate(map(np.arange, batch.shape[1:]))
    )
    return ((mask & in_columns[:, None, :]).sum(axis=2) * in_rows).sum(axis=1)


def _sample_interiors(batch: TileBatch, windows: Array, stride: int) -> Array:
    """Return the pixels of `windows` that `get_thumbnail` takes of a channel."""
    _, height, width = batch.shape
    column_count = np.count_nonzero(batch.interiors[:, 0] == batch.interiors[0, 0])
    tiles = np.arange(len(batch)).reshape(-1, column_count)
    box, flat_indices = batch.interior_box.downsample(stride), []
    for axis, line, pitch in (0, tiles[:, 0], width), (1, tiles[0], 1):
        positions = np.arange(box[axis], box[axis + 2]) * stride
        tile = line[np.searchsorted(batch.interiors[line, axis], positions, "right") - 1]
        offsets = tile * (height * width) + (positions - batch.windows[tile, axis]) * pitch
        flat_indices.append(batch.backend.upload(offsets))
    return windows.ravel().take(flat_indices[0][:, None] + flat_indices[1])


def _measure_perimeters(
    batch: TileBatch, spans: NDArray[np.int32], fragments: Fragments
) -> NDArray[np.float64]:
    """Measure each fragment's outline in its whole window, so that a seam is no outline."""
    backend, (_, height, width) = batch.backend, batch.shape
    tile_of_label = np.zeros(spans[:, 2].max(initial=0) + 1, np.int64)
    tile_of_label[spans[:, 2]] = spans[:, 0] // (height * width)
    runs = rle.sort_by_label(rle.from_spans(spans, Box(0, 0, height, width)))
    tiles = tile_of_label[runs[:, rle.LABEL]]
    top, left, bottom, right = (batch.interiors - batch.windows[:, [0, 1, 0, 1]])[tiles].T
    runs[:, rle.X] -= left.astype(np.int32)
    lengths = np.zeros(len(runs))
    for interior_width in np.unique(right - left).tolist():
        rows = np.flatnonzero(right - left == interior_width)
        measured = backend.measure_perimeters(backend.upload(runs[rows]), 0, interior_width)
        lengths[rows] = backend.download(measured)
    lengths *= (runs[:, rle.Y] >= top) & (runs[:, rle.Y] < bottom)
    labels = fragments.find(tiles, runs[:, rle.LABEL])
    return np.bincount(labels, lengths, fragments.size + 1)[1:].astype(np.float64)
