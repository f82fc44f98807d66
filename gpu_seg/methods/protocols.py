"""What the pipeline needs of a detector. `docs/architecture.md` shows how to add one."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from gpu_seg.backends import Backend
from gpu_seg.core.sources import ImageSource
from gpu_seg.kernels.intrinsics import Array
from gpu_seg.tiling.grid import Tiling
from gpu_seg.tiling.tile_batch import TileBatch

UNESTIMATED_HALO_PX = 192  # for a field whose sample held nothing, so that tiles estimate alone


class Parameters(Protocol):
    """What a detector has estimated of a field. It is small and frozen, and it pickles."""

    @property
    def crops_unscanned(self) -> bool:
        """Whether windows lose their margins of zeros before the detector sees them."""

    def to_json(self) -> dict[str, Any]:
        """Return the values for `run.json`, under keys that do not change."""


@dataclass(frozen=True)
class Estimate[P: Parameters]:
    """The outcome of parameter estimation."""

    parameters: P | None
    """None if the sample held nothing to detect."""
    is_complete: bool
    """Whether the sample was the whole field. If not, tiles without parameters estimate theirs."""

    def to_json(self) -> dict[str, Any]:
        return {"fit": self.parameters and self.parameters.to_json(), "complete": self.is_complete}


class Labels(NamedTuple):
    """The objects in a batch of windows."""

    labels: Array
    """int32, in the batch's shape, with 0 for background."""
    max_label: int | None
    """An upper bound, given that no two windows share a label. None for arbitrary labels."""
    regional_radii: tuple[tuple[int, int, float], ...] = ()
    """Ranges of labels that were found at another radius than the field's: start, stop, radius."""

    def get_typical_radii(self, labels: NDArray[Any], radius: float | None) -> NDArray[np.float64]:
        """Return the radius at which each of `labels` was found, given the field's. NaN if none."""
        radii = np.full(len(labels), radius or np.nan)
        for start, stop, regional in self.regional_radii:
            radii[(labels >= start) & (labels < stop)] = regional
        return radii


class Probes(NamedTuple):
    """The probe candidates in a batch of windows."""

    tiles: Array
    """The index of each candidate's window."""
    table: Array
    """float64, with a row for each of `probes.table.COLUMNS`. y and x are within the window."""
    is_kept: Array
    """Boolean. A mask spares the device the synchronisation that dropping columns would cost."""
    thresholds: Array | None = None
    """The least amplitude in each nucleus, by label, in the file's units."""


class NucleusFinder(NamedTuple):
    """Gives a probe detector the nuclei of the windows that it samples."""

    channels: tuple[int, ...]
    segment: Callable[[TileBatch], Labels]
    """Takes a batch with those channels. `max_label` is the count of nuclei."""


class Method[P: Parameters](Protocol):
    """The part that all detectors share. A detector is frozen, and it pickles."""

    @property
    def name(self) -> str: ...

    @property
    def version(self) -> int:
        """Rises whenever the results change, so that stored ones are known to be stale."""

    @property
    def channels(self) -> tuple[int, ...]:
        """The channels that it reads. The first one decides which margins were not scanned."""

    def estimate_parameters(self, backend: Backend, source: ImageSource) -> Estimate[P]:
        """Estimate what all tiles share, from any windows of `source`."""

    def get_tiling(self, parameters: P | None) -> Tiling:
        """Return the halo and the alignment that the windows need."""


class Detector[P: Parameters](Method[P], Protocol):
    """Finds objects that have an area: nuclei or regions of tissue."""

    def segment(self, batch: TileBatch, parameters: P) -> Labels:
        """Label every window. No label may depend on which other tiles are in the batch."""


class ProbeDetector[P: Parameters](Method[P], Protocol):
    """Finds points."""

    @property
    def uses_nuclei(self) -> bool:
        """Whether it judges a probe within its nucleus. If not, it is never given nuclei."""

    def estimate_parameters(
        self, backend: Backend, source: ImageSource, nuclei: NucleusFinder | None = None
    ) -> Estimate[P]:
        """Estimate from any windows of `source`, and with `nuclei` from what lies in those."""

    def detect(
        self,
        batch: TileBatch,
        parameters: P,
        nuclei: Labels | None = None,
        *,
        excluded: Array | None = None,
    ) -> Probes:
        """List the probes of every window, or those in `nuclei`, which has a `max_label`.

        Probes on a label of `excluded` need not be listed.
        """


def split_batch[P: Parameters](
    method: Method[P], estimate: Estimate[P], batch: TileBatch
) -> Iterator[tuple[NDArray[Any], TileBatch, P]]:
    """Yield the parts of `batch` that `method` can take at once: indices, tiles and parameters.

    That is the whole batch, unless tiles estimate their own parameters or have unscanned margins.
    Tiles in which nothing can be found are left out.
    """
    indices = np.arange(len(batch))
    if estimate.parameters is None:
        for index in () if estimate.is_complete else indices.tolist():
            own = method.estimate_parameters(batch.backend, batch.get_source(index))
            for _, part, parameters in split_batch(
                method, Estimate(own.parameters, True), batch.select(indices[[index]])
            ):
                yield indices[[index]], part, parameters
    elif estimate.parameters.crops_unscanned:
        for selected, part in batch.crop_unscanned(method.channels[0]):
            yield selected, part, estimate.parameters
    else:
        yield indices, batch, estimate.parameters
