"""What a workflow supplies, to be tiled, resumed and distributed."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpu_seg.backends import Backend
from gpu_seg.core.columns import Columns
from gpu_seg.core.geometry import Box
from gpu_seg.core.rle import Runs
from gpu_seg.core.sources import ImageSource
from gpu_seg.pipeline.tile_results import TileResults
from gpu_seg.tiling.grid import Grid, Tiling
from gpu_seg.tiling.tile_batch import Region, TileBatch

if TYPE_CHECKING:
    from gpu_seg.io.metadata import ResultSpec
    from gpu_seg.pipeline.regions import RegionSelection

type Totals = dict[str, Any]
"""Numbers or arrays that add up over the parts of a field."""


class Frame(NamedTuple):
    """What the tables need to know of a field."""

    box: Box
    """The part of the slide that the source shows."""
    pixel_size: tuple[float, float] | None
    """Along y and x, in micrometres."""
    channel_names: tuple[str, ...]


class SecondPass(NamedTuple):
    """What is measured once all nuclei have their ids. `pipeline.compartments` does it."""

    channels: tuple[int, ...]
    expansion: float | None
    """How far nuclei grow into cells, in pixels."""


@dataclass(frozen=True)
class Objects:
    """The whole objects that start in a range of tiles, and the points in those tiles."""

    ids: NDArray[np.uint32]
    columns: Columns
    """A row for each of `ids`: its fragments' rows, merged by `Workflow.accumulators`."""
    joined_rows: NDArray[np.int64]
    """The rows of the objects that have several fragments, in ascending order."""
    load_joined_runs: Callable[[], Runs]
    """Returns the runs of those objects, labelled by their index in `joined_rows`."""
    points: Columns
    """With the id under each point as `id`, where they had a `fragment`."""
    tile_sums: Columns


class Workflow[Plan](ABC):
    """The computation on one field. It and its plan go to the workers, so they hold no pixels."""

    table_names: ClassVar[tuple[str, ...]] = ()
    accumulators: ClassVar[Mapping[str, np.ufunc]] = {}
    """How a fragment column merges across seams. Any other keeps the first fragment's row."""

    @property
    @abstractmethod
    def channels(self) -> tuple[int, ...]:
        """The channels that `process_batch` needs."""

    @property
    def extra_channels(self) -> tuple[int, ...]:
        """Channels that are only measured: in `process_batch` if they fit, or else afterwards."""
        return ()

    def is_joined_by_label(self, plan: Plan) -> bool:
        """Whether fragments with an equal `source_label` are one object, wherever they lie."""
        return False

    def get_selection(self, plan: Plan) -> "RegionSelection | None":
        """Return the regions to which the field is limited. Fragments then need `moments`."""
        return None

    @abstractmethod
    def estimate(self, backend: Backend, source: ImageSource) -> Plan:
        """Return what all tiles share. Its `repr` identifies the checkpoints."""

    @abstractmethod
    def get_tiling(self, plan: Plan) -> Tiling: ...

    def get_max_halo(self, plan: Plan) -> int:
        """Return the widest halo that `process_batch` reads."""
        return self.get_tiling(plan).halo

    @abstractmethod
    def process_batch(self, plan: Plan, grid: Grid, batch: TileBatch) -> TileResults:
        """Process a rectangle of tiles, whose windows have the halo of `get_tiling`."""

    def measure_extra_channels(
        self, backend: Backend, region: Region, results: TileResults
    ) -> TileResults:
        """Return a block's `results` with the measures of the next `extra_channels` added."""
        return results

    def build_tables(
        self, backend: Backend, plan: Plan, objects: Objects
    ) -> tuple[dict[str, Columns], Totals]:
        """Return the rows of each of `table_names` for `objects`."""
        return {}, {}


class Summary(NamedTuple):
    """A field's figures for `run.json`."""

    fitted: dict[str, Any]
    counts: dict[str, Any]
    means: dict[str, float]
    left_out: dict[str, Any]
    warnings: Sequence[str] = ()
    regions: Sequence[dict[str, Any]] = ()


class StoredWorkflow[Plan](Workflow[Plan]):
    """A workflow whose results can be written to an output directory."""

    labels_name: ClassVar[str]

    @property
    def second_pass(self) -> SecondPass | None:
        """With one, `build_tables` gets a plan whose `compartments` are its results."""
        return None

    def restrict_source(self, source: ImageSource) -> ImageSource:
        """Return the part of `source` from which samples may be taken."""
        return source

    def extend_source(self, source: ImageSource) -> ImageSource:
        """Return the field's `source` with whatever else the workflow reads."""
        return source

    @abstractmethod
    def get_result_spec(self) -> "ResultSpec":
        """Return everything but the input that determines the result."""

    @abstractmethod
    def finalize(
        self, plan: Plan, totals: Totals, thumbnail: NDArray[Any], directory: Path
    ) -> Summary:
        """Write the field's preview images to `directory`, and summarise it."""


def get_thumbnail(batch: TileBatch, channels: Sequence[int], stride: int) -> NDArray[Any]:
    """Return the (channel, y, x) pixels of the batch's interiors at multiples of `stride`."""
    region = batch.source_region
    slices = batch.interior_box.get_strided_slices(stride, region.box)
    return np.stack([batch.backend.download(region.get_channel(c)[slices]) for c in channels])
