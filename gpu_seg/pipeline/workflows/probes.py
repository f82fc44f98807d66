"""Probes alone, for `find_probes`."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpu_seg.backends import Backend
from gpu_seg.core.columns import Columns
from gpu_seg.core.sources import LABEL_CHANNEL, ImageSource
from gpu_seg.methods.nuclei.imported import ImportedLabels
from gpu_seg.methods.nuclei.tiling import get_nucleus_tiling
from gpu_seg.methods.protocols import Estimate, ProbeDetector
from gpu_seg.pipeline.detection import download_nested, segment_tiles
from gpu_seg.pipeline.probe_detection import (
    ProbePlan,
    collect_probes,
    create_nucleus_finder,
    estimate_probes,
    get_probe_columns,
    get_probe_halo,
    locate_probes,
    number_nuclei,
)
from gpu_seg.pipeline.tile_results import POINTS, TileResults
from gpu_seg.pipeline.workflows.base import Objects, Totals, Workflow
from gpu_seg.tiling.grid import Grid, Tiling
from gpu_seg.tiling.tile_batch import TileBatch


@dataclass(frozen=True)
class ProbeWorkflowPlan:
    nuclei: Estimate[Any] | None
    """Of the labels, if there are any."""
    probes: ProbePlan


@dataclass(frozen=True)
class ProbeWorkflow(Workflow[ProbeWorkflowPlan]):
    """Finds the probes of one channel. With labels, it keeps those that lie in a nucleus."""

    detector: ProbeDetector[Any]
    has_labels: bool
    """Whether the source has a `LABEL_CHANNEL`."""

    table_names = ("probes",)

    @property
    def channels(self) -> tuple[int, ...]:
        return self.detector.channels + (LABEL_CHANNEL,) * self.has_labels

    def estimate(self, backend: Backend, source: ImageSource) -> ProbeWorkflowPlan:
        nuclei = ImportedLabels().estimate_parameters(backend, source) if self.has_labels else None
        finder = create_nucleus_finder(ImportedLabels(), nuclei) if nuclei else None
        probes = estimate_probes(backend, source, self.detector, finder, searches_outside=False)
        return ProbeWorkflowPlan(nuclei, probes)

    def get_tiling(self, plan: ProbeWorkflowPlan) -> Tiling:
        if plan.probes.inside and plan.nuclei and plan.nuclei.parameters:
            return get_nucleus_tiling(plan.nuclei.parameters.radius, alignment=1)
        return Tiling(get_probe_halo(self.detector, plan.probes))

    def process_batch(self, plan: ProbeWorkflowPlan, grid: Grid, batch: TileBatch) -> TileResults:
        backend, nuclei = batch.backend, None
        if plan.nuclei:
            nuclei = number_nuclei(backend, segment_tiles(ImportedLabels(), plan.nuclei, batch))
        located = locate_probes(self.detector, plan.probes, grid, batch, nuclei)
        probes = collect_probes({0: download_nested(backend, located)})
        if self.has_labels:
            probes = {name: column[probes["owner"] > 0] for name, column in probes.items()}
        offsets = np.zeros((len(batch) + 1, 3), np.int64)
        offsets[:, POINTS] = np.searchsorted(probes["tile"], np.arange(len(offsets)))
        return TileResults(offsets, points={name: probes[name] for name in ("owner", "table")})

    def build_tables(
        self, backend: Backend, plan: ProbeWorkflowPlan, objects: Objects
    ) -> tuple[dict[str, Columns], Totals]:
        owners = objects.points["owner"].astype(np.uint32)
        return {"probes": {"nucleus": owners, **get_probe_columns(objects.points["table"])}}, {}
