"""Labels alone, for `segment_nuclei` and `segment_tissue`."""

from dataclasses import dataclass
from typing import Any

from gpu_seg.backends import Backend
from gpu_seg.core.sources import ImageSource
from gpu_seg.methods.protocols import Detector, Estimate
from gpu_seg.pipeline.detection import extract_fragments, segment_tiles
from gpu_seg.pipeline.tile_results import TileResults
from gpu_seg.pipeline.workflows.base import Workflow
from gpu_seg.tiling.grid import Grid, Tiling
from gpu_seg.tiling.tile_batch import TileBatch


@dataclass(frozen=True)
class SegmentationWorkflow(Workflow[Estimate[Any]]):
    """Applies any detector. Its runs stay in the back end's memory."""

    detector: Detector[Any]

    @property
    def channels(self) -> tuple[int, ...]:
        return self.detector.channels

    def estimate(self, backend: Backend, source: ImageSource) -> Estimate[Any]:
        return self.detector.estimate_parameters(backend, source)

    def get_tiling(self, plan: Estimate[Any]) -> Tiling:
        return self.detector.get_tiling(plan.parameters)

    def process_batch(self, plan: Estimate[Any], grid: Grid, batch: TileBatch) -> TileResults:
        fragments = extract_fragments(batch, segment_tiles(self.detector, plan, batch))
        return fragments._replace(borders=batch.backend.download(fragments.borders)).to_results()
