"""The probes of one channel in a batch of tiles: those inside nuclei, and those outside."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpu_seg.backends import Backend
from gpu_seg.core.columns import Columns
from gpu_seg.core.sources import LABEL_CHANNEL, ArraySource, ImageSource
from gpu_seg.kernels.fragments import DROPPED
from gpu_seg.kernels.intrinsics import Array
from gpu_seg.kernels.probe_selection import X
from gpu_seg.methods.probes.table import COLUMNS
from gpu_seg.methods.protocols import (
    Detector,
    Estimate,
    Labels,
    NucleusFinder,
    ProbeDetector,
    Probes,
    split_batch,
)
from gpu_seg.pipeline.detection import Fragments, segment_tiles, upload_boxes
from gpu_seg.tiling.grid import Grid
from gpu_seg.tiling.tile_batch import TileBatch

MIN_HALO_FRACTION = 0.6  # of the probes' halo: the nuclei's windows then serve outside nuclei too
MAX_MARGINAL_FRACTION = 0.4  # of the count of signals
MIN_MARGINAL_COUNT = 8
MIN_SHARED_SIGNALS = 10  # with this many in nuclei, their parameters serve outside them too


@dataclass(frozen=True)
class ProbePlan:
    """The estimates for one channel. A part that is not searched has none."""

    inside: Estimate[Any] | None
    outside: Estimate[Any] | None
    """Without `inside`, this one is for the whole image."""

    def to_json(self) -> dict[str, Any]:
        """Return the estimate for the nuclei, unless only the other one saw signals."""
        estimates = [each for each in (self.inside, self.outside) if each]
        fitted = [each for each in estimates if each.parameters]
        if len(fitted) == 2:
            fitted = [
                each for each in fitted if each.parameters and each.parameters.signal_count
            ] or fitted
        return (fitted or estimates)[0].to_json()

    def check_separation(self, channel_name: str) -> list[str]:
        """Return a warning if many of the sampled candidates lie close to their threshold."""
        candidates = (self.to_json()["fit"] or {}).get("candidates")
        if not candidates:
            return []
        count, marginal_count = sum(candidates["kept"]), candidates["marginal_count"]
        if not count or marginal_count < max(MIN_MARGINAL_COUNT, MAX_MARGINAL_FRACTION * count):
            return []
        return [
            f"In channel {channel_name}, signal and clutter do not separate: "
            f"{marginal_count:,} sampled peaks lie close to the cut, at an amplitude of about "
            f"{candidates['threshold']:.3g}, and {count:,} are above it. Check the report's "
            "histogram, and fix the cut with --probe-threshold (probe_threshold=)."
        ]


class NumberedNuclei(NamedTuple):
    """The nuclei of a batch, with numbers that no two windows share."""

    source: Array
    """The labels as the detector gave them."""
    numbered: Labels
    keys: Array | None
    """For each number from 1, `tile << 32 | label`, sorted. None if the numbers are the labels."""


class LocatedProbes(NamedTuple):
    """Some probe candidates of one channel, in the field's coordinates."""

    tile_indices: NDArray[Any]
    """On the host: the index in the whole batch of each window that `tiles` refers to."""
    tiles: Array
    table: Array
    owners: Array
    """From the stage `assign_probes`."""
    thresholds: Array | None
    """As in `Probes`. It holds for the nuclei of the tiles in `tile_indices`."""
    is_outside_only: bool
    """Whether a probe in a nucleus is to be dropped, since another part has those."""


def number_nuclei(backend: Backend, found: Labels) -> NumberedNuclei:
    """Give small numbers to arbitrary labels. Those with a `max_label` stay as they are."""
    if found.max_label is not None:
        return NumberedNuclei(found.labels, found, None)
    xp, (count, height, width) = backend.xp, found.labels.shape
    spans = backend.encode_runs(found.labels)
    starts, lengths, labels = (spans[:, column] for column in range(3))
    tiles = starts.astype(np.int64) // (height * width)
    keys, indices = xp.unique(tiles * 2**32 + labels, return_inverse=True)
    runs = xp.stack([starts // width, starts % width, lengths, indices.astype(np.int32)], axis=1)
    numbers = backend.upload(np.arange(1, keys.size + 1, dtype=np.uint32))
    image = backend.zeros((count * height, width), np.uint32)
    image = backend.rasterize_runs(runs, numbers, 0, 0, 0, 0, image)
    numbered = Labels(image.view(np.int32).reshape(found.labels.shape), keys.size)
    return NumberedNuclei(found.labels, numbered, keys)


def create_nucleus_finder(detector: Detector[Any], estimate: Estimate[Any]) -> NucleusFinder:
    """Return what segments the windows from which a probe detector estimates."""

    def segment(batch: TileBatch) -> Labels:
        found = segment_tiles(detector, estimate, batch)
        return number_nuclei(batch.backend, found._replace(max_label=None)).numbered

    return NucleusFinder(detector.channels, segment)


def _load_labels(batch: TileBatch) -> Labels:
    labels = batch.load(LABEL_CHANNEL)
    labels = labels.view(np.int32) if labels.dtype.itemsize == 4 else labels.astype(np.int32)
    return number_nuclei(batch.backend, Labels(labels, None)).numbered


def estimate_probes(
    backend: Backend,
    source: ImageSource,
    detector: ProbeDetector[Any],
    nuclei: NucleusFinder | None,
    *,
    searches_outside: bool,
) -> ProbePlan:
    """Estimate the parameters inside `nuclei`, if there are any, and those outside them."""
    if nuclei is None or not detector.uses_nuclei:
        return ProbePlan(None, detector.estimate_parameters(backend, source))
    inside = detector.estimate_parameters(backend, source, nuclei)
    if not searches_outside:
        return ProbePlan(inside, None)
    if inside.parameters and inside.parameters.signal_count >= MIN_SHARED_SIGNALS:
        return ProbePlan(inside, inside)
    return ProbePlan(inside, detector.estimate_parameters(backend, source))


def get_probe_halo(detector: ProbeDetector[Any], plan: ProbePlan) -> int:
    """Return the halo of the windows in which probes outside nuclei are found."""
    return detector.get_tiling(plan.outside.parameters).halo if plan.outside else 0


def locate_probes(
    detector: ProbeDetector[Any],
    plan: ProbePlan,
    grid: Grid,
    batch: TileBatch,
    nuclei: NumberedNuclei | None,
) -> list[LocatedProbes]:
    """Detect the probes of `batch`, and look each one up in `nuclei`, which has its windows."""
    backend = batch.backend
    labels = nuclei.source if nuclei else backend.zeros((len(batch), 1, 1), np.int32)

    def locate(
        indices: NDArray[Any], part: TileBatch, probes: Probes, is_outside_only: bool
    ) -> LocatedProbes:
        tiles, table, is_kept, thresholds = probes
        table[: X + 1], owners = backend.assign_probes(
            table[: X + 1],
            tiles,
            is_kept,
            upload_boxes(part),
            labels if len(indices) == len(batch) else labels[indices],
            backend.upload(batch.windows[indices, :2].copy()),
        )
        return LocatedProbes(indices, tiles, table, owners, thresholds, is_outside_only)

    located = []
    if plan.inside and nuclei and nuclei.numbered.max_label:
        for found in _detect_in_nuclei(detector, plan.inside, batch, nuclei.numbered):
            located.append(locate(*found, is_outside_only=False))
    if (
        plan.inside
        and nuclei
        and plan.outside
        and plan.outside.parameters
        and (grid.halo >= MIN_HALO_FRACTION * get_probe_halo(detector, plan))
    ):
        probes = detector.detect(batch, plan.outside.parameters, excluded=nuclei.numbered.labels)
        located.append(locate(np.arange(len(batch)), batch, probes, is_outside_only=True))
    elif plan.outside:
        windows = grid.get_windows(batch.interiors, get_probe_halo(detector, plan))
        parts = split_batch(detector, plan.outside, replace(batch, windows=windows))
        for indices, part, parameters in parts:
            probes = detector.detect(part, parameters)
            located.append(locate(indices, part, probes, plan.inside is not None))
    return located


def _detect_in_nuclei(
    detector: ProbeDetector[Any], estimate: Estimate[Any], batch: TileBatch, nuclei: Labels
) -> Iterator[tuple[NDArray[Any], TileBatch, Probes]]:
    """Yield the whole batch, or each tile by itself if the field's sample missed every nucleus."""
    indices = np.arange(len(batch))
    if estimate.parameters:
        yield indices, batch, detector.detect(batch, estimate.parameters, nuclei)
        return
    finder = NucleusFinder((LABEL_CHANNEL,), _load_labels)
    for index in () if estimate.is_complete else indices.tolist():
        source = ArraySource(
            {**batch.get_source(index).images, LABEL_CHANNEL: nuclei.labels[index]}
        )
        if parameters := detector.estimate_parameters(batch.backend, source, finder).parameters:
            tile = batch.select(indices[[index]])
            own = nuclei._replace(labels=nuclei.labels[index : index + 1])
            yield indices[[index]], tile, detector.detect(tile, parameters, own)


def collect_probes(by_channel: Mapping[int, Sequence[LocatedProbes]]) -> Columns:
    """Return the kept probes, which are on the host, sorted by tile and then by channel.

    The columns are `tile`, `channel`, `owner`, and `table`, which has a column for each of
    `COLUMNS`.
    """
    tiles, channels, owners = ([np.empty(0, dtype)] for dtype in (np.int64, np.int32, np.int64))
    tables = [np.empty((0, len(COLUMNS)))]
    for channel, parts in by_channel.items():
        for part in parts:
            rows = np.flatnonzero(
                part.owners == 0 if part.is_outside_only else part.owners != DROPPED
            )
            tiles.append(part.tile_indices[part.tiles[rows]])
            channels.append(np.full(len(rows), channel, np.int32))
            owners.append(part.owners[rows])
            tables.append(part.table.T[rows])
    lists: dict[str, list[NDArray[Any]]] = {
        "tile": tiles,
        "channel": channels,
        "owner": owners,
        "table": tables,
    }
    columns = {name: np.concatenate(parts) for name, parts in lists.items()}
    if (np.diff(columns["tile"]) >= 0).all():
        return columns
    order = np.argsort(columns["tile"], kind="stable")
    return {name: column[order] for name, column in columns.items()}


def get_probe_columns(table: NDArray[np.float64]) -> Columns:
    """Return the columns of `collect_probes`' table by name, in their stored dtypes."""
    return {
        name: column.astype(dtype)
        for (name, dtype), column in zip(COLUMNS.items(), table.T, strict=True)
    }


def get_fragment_thresholds(
    fragments: Fragments, keys: NDArray[np.int64] | None, parts: Sequence[LocatedProbes]
) -> NDArray[np.float64]:
    """Return the amplitude threshold of each fragment's nucleus, or NaN. All is on the host."""
    tiles, numbers = fragments.get_tiles(), fragments.source_labels
    if keys is not None:
        numbers = 1 + np.searchsorted(keys, tiles << 32 | numbers)
    thresholds = np.full(fragments.size, np.nan)
    for part in parts:
        if part.thresholds is not None:
            rows = np.isin(tiles, part.tile_indices, kind="table")
            thresholds[rows] = part.thresholds[numbers[rows]]
    return thresholds
