"""Each nucleus's pattern of signals, such as 2R2G or 1R1G1F, and their frequencies."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpu_seg.core.errors import InputError
from gpu_seg.core.options import FWHM_SIGMAS, Length, parse_length
from gpu_seg.io.results import Result

FUSED = "F"
COLOUR_NAMES = {
    "R": "red|orange|cy3|tritc|rhod|cherry|rfp|555|561|568|594",
    "G": "green|fitc|fluorescein|gfp|488",
    "A": "aqua|cyan|deac|cfp",
    "Y": "yellow|gold",
}
SIGNAL_DIAMETER_FWHMS = 2.0  # by default, signals fuse within one diameter
DOME_DIAMETER_PX = 5.0
DISTANCE_RANGE_PX = (0.0, 1000.0)
CONFIDENCE = 0.95
Z = 1.959964  # the normal quantile for that confidence


def assign_letters(result: Result, given: Mapping[str, int | str] | None) -> dict[str, str]:
    """Return probe channels by letter. A colour in a name gives one, and others get A, B, C."""
    if given:
        if invalid := [key for key in given if not re.fullmatch("[A-EG-Z]", key)]:
            raise InputError(f"a channel's letter is one capital other than F, not {invalid[0]!r}")
        letters = {letter: result.find_probe_channel(channel) for letter, channel in given.items()}
    else:
        letters = {}
        for letter, words in COLOUR_NAMES.items():
            named = [n for n in result.probe_channels if re.search(words, n, re.IGNORECASE)]
            if named and named[0] not in letters.values():
                letters[letter] = named[0]
        others = [name for name in result.probe_channels if name not in letters.values()]
        letters |= zip(
            (each for each in "ABCDEHIJKLMNOPQSTUVWXZ" if each not in letters), others, strict=False
        )
    if len(set(letters.values())) < max(len(letters), 2):
        raise InputError(
            f"{result.folder}: a pattern needs two different probe channels or more, "
            f"not {list(letters.values())}"
        )
    return letters


def get_signal_diameter(result: Result, channel: str) -> float | None:
    """Return the diameter in pixels of the signals of `channel` inside nuclei, if it is known."""
    sigma = result.metadata.probe_sigmas[channel]
    if not sigma and _has_copies(result):  # each tile estimated its own
        batches = result.iter_batches("probes", ["channel", "nucleus", "sigma"])
        owned = (b.loc[(b["channel"] == channel) & (b["nucleus"] > 0), "sigma"] for b in batches)
        sigma = next((float(each.median()) for each in owned if each.notna().any()), None)
    return SIGNAL_DIAMETER_FWHMS * FWHM_SIGMAS * sigma if sigma else None


def get_fusion_distance(result: Result, letters: dict[str, str], fusion: Length | None) -> float:
    """Return `fusion` in pixels, or by default the greater diameter of the first two channels."""
    given = parse_length("fusion distance", fusion, result.field.pixel_side, DISTANCE_RANGE_PX)
    if given is not None:
        return given
    diameters = (get_signal_diameter(result, name) for name in list(letters.values())[:2])
    return max(filter(None, diameters), default=DOME_DIAMETER_PX)


def get_split_distances(
    result: Result, letters: dict[str, str], split_distance: Length | None
) -> dict[str, float]:
    """Return `split_distance` in pixels for each channel, or by default its signals' diameter."""
    given = parse_length(
        "split distance", split_distance, result.field.pixel_side, DISTANCE_RANGE_PX
    )
    if given is not None:
        return dict.fromkeys(letters.values(), given)
    return {
        name: get_signal_diameter(result, name) or DOME_DIAMETER_PX for name in letters.values()
    }


def _has_copies(result: Result) -> bool:
    """Return whether the probes have the columns sigma, cluster and copies, as 0.2.0's do not."""
    return "copies" in result.get_column_names("probes")


def iter_nucleus_patterns(
    result: Result,
    letters: dict[str, str],
    fusion_px: float,
    split_px: Mapping[str, float] | None = None,
) -> Iterator[pd.DataFrame]:
    """Yield the table of `classify_nuclei` for each batch of nuclei in `result`."""
    columns = ["channel", "y", "x", *(["cluster", "copies"] if _has_copies(result) else [])]
    for nuclei, probes in result.iter_nuclei_with_probes(["usable"], columns):
        yield classify_nuclei(nuclei, probes, letters, fusion_px, split_px)


def classify_nuclei(
    nuclei: pd.DataFrame,
    probes: pd.DataFrame,
    letters: dict[str, str],
    fusion_px: float,
    split_px: Mapping[str, float] | None = None,
) -> pd.DataFrame:
    """Return the pattern of each of `nuclei`, which are sorted by id, from all their `probes`.

    Signals of one channel that are closer than its entry in `split_px` count once. Then signals of
    the first two channels fuse in pairs, the closest first. The columns are `id`, `usable`,
    `pattern`, the count under each letter and F, and `copies_` with each letter: the count with
    fusions included and with each cluster at its copy number.
    """
    ids = nuclei["id"].to_numpy()

    def sum_by_nucleus(owners: Any, weights: Any = None) -> NDArray[Any]:
        return np.bincount(np.searchsorted(ids, owners), weights, minlength=len(ids))

    if "copies" not in probes:
        probes = probes.assign(cluster=False, copies=1.0)
    signals = [probes[probes["channel"] == name] for name in letters.values()]
    if split_px:
        signals = list(map(_merge_splits, signals, map(split_px.__getitem__, letters.values())))
    fused = signals[0]["nucleus"].to_numpy()[_find_fusions(signals[0], signals[1], fusion_px)]
    counts = np.column_stack([sum_by_nucleus(o) for o in (*(s["nucleus"] for s in signals), fused)])
    counts[:, :2] -= counts[:, -1:]
    distinct_counts, indices = np.unique(counts, axis=0, return_inverse=True)
    names = [
        "".join(f"{n}{letter}" for n, letter in zip(row, [*letters, FUSED], strict=True) if n)
        or "0"
        for row in distinct_counts.tolist()
    ]
    columns = dict(zip([*letters, FUSED], counts.T, strict=True))
    for letter, own in zip(letters, signals, strict=True):
        columns[f"copies_{letter}"] = sum_by_nucleus(own["nucleus"], own["copies"])
    return nuclei[["id", "usable"]].assign(pattern=pd.array(names, "str").take(indices), **columns)


def _find_close_pairs(first: pd.DataFrame, second: pd.DataFrame, distance: float) -> NDArray[Any]:
    """Return the rows `i` and `j`, and the distance `v`, of close signals of the same nucleus."""
    from scipy.spatial import KDTree

    scales = (1, 1, 2 * distance + 1)
    trees = [
        KDTree(t[["y", "x", "nucleus"]].to_numpy(np.float64) * scales) for t in (first, second)
    ]
    pairs = trees[0].sparse_distance_matrix(trees[1], distance, output_type="ndarray")
    return np.asarray(pairs[pairs["v"] < distance])


def _merge_splits(signals: pd.DataFrame, distance: float) -> pd.DataFrame:
    """Return one signal at the centre of each chain of close ones. A cluster keeps its copies."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    if signals.empty:
        return signals
    pairs = _find_close_pairs(signals, signals, distance)
    graph = coo_array((np.ones(len(pairs)), (pairs["i"], pairs["j"])), (len(signals),) * 2)
    merged = signals.groupby(connected_components(graph, directed=False)[1]).agg(
        {"nucleus": "first", "y": "mean", "x": "mean", "cluster": "any", "copies": "sum"}
    )
    return merged.assign(copies=merged["copies"].where(merged["cluster"], 1.0))


def _find_fusions(first: pd.DataFrame, second: pd.DataFrame, distance: float) -> NDArray[np.int64]:
    """Return the rows of `first` that have a partner in `second`."""
    pairs = np.sort(_find_close_pairs(first, second, distance), order=["v", "i", "j"])
    fused = [np.empty(0, np.int64)]
    while len(pairs):
        ones, others = (np.unique(pairs[side], return_index=True)[1] for side in "ij")
        mutual = pairs[np.intersect1d(ones, others)]
        fused.append(mutual["i"])
        pairs = pairs[~np.isin(pairs["i"], mutual["i"]) & ~np.isin(pairs["j"], mutual["j"])]
    return np.concatenate(fused)


class PatternCounts:
    """The counts of a field or of a sample, summed over tables of `classify_nuclei`."""

    def __init__(self, letters: Iterable[str]) -> None:
        self.letters = list(letters)
        self.patterns: Counter[Any] = Counter()
        self.fused_count = self.broken_apart_count = 0
        self.moments = np.zeros((1 + 2 * len(self.letters),) * 2)
        """Sums of products, over nuclei with a signal, of 1, each count and each copy number."""

    def add_nuclei(self, nuclei: pd.DataFrame) -> None:
        counts, fused = nuclei[self.letters].to_numpy(copy=True), nuclei[FUSED].to_numpy()
        self.patterns.update(nuclei["pattern"].value_counts().to_dict())
        self.fused_count += int(np.count_nonzero(fused))
        self.broken_apart_count += int(np.count_nonzero(counts[:, 0] * counts[:, 1]))
        counts[:, :2] += fused[:, None]
        copies = nuclei[[f"copies_{letter}" for letter in self.letters]].to_numpy()
        terms = np.column_stack([counts.any(axis=1), counts, copies])
        self.moments += terms.T @ terms

    def add_counts(self, other: "PatternCounts") -> None:
        """Pool `other`, which has the same letters."""
        self.patterns.update(other.patterns)
        self.fused_count += other.fused_count
        self.broken_apart_count += other.broken_apart_count
        self.moments += other.moments

    def get_frequencies(self) -> list[dict[str, Any]]:
        """Return a row for each pattern, the commonest first."""
        total = self.patterns.total()
        return [
            {"pattern": pattern, "nuclei": count, **_estimate_proportion("share", count, total)}
            for pattern, count in self.patterns.most_common()
        ]

    def get_summary(self) -> dict[str, Any]:
        """Return one row. Its intervals take nuclei, not signals, as independent."""
        total, first_copies = self.patterns.total(), 1 + len(self.letters)
        row = {
            "nuclei": total,
            **_estimate_proportion("fused", self.fused_count, total),
            **_estimate_proportion("broken_apart", self.broken_apart_count, total),
            **self._estimate_ratio("ratio", 1, 2),
            "nuclei_with_signals": int(self.moments[0, 0]),
        }
        for index, letter in enumerate(self.letters):
            row |= self._estimate_mean(f"mean_{letter}", 1 + index)
        row |= self._estimate_ratio("copy_ratio", first_copies, first_copies + 1)
        for index, letter in enumerate(self.letters):
            row |= self._estimate_mean(f"mean_copies_{letter}", first_copies + index)
        return row

    def _estimate_mean(self, name: str, term: int) -> dict[str, float]:
        """Return the mean of a term of `moments`, with Student's interval."""
        from scipy.special import stdtrit

        count, total = self.moments[0, [0, term]].tolist()
        mean, half_width = total / count if count else np.nan, np.nan
        if count > 1:
            variance = max(self.moments[term, term] - total * mean, 0) / (count - 1)
            half_width = stdtrit(count - 1, (1 + CONFIDENCE) / 2) * np.sqrt(variance / count)
        return _get_interval_columns(name, mean, half_width)

    def _estimate_ratio(self, name: str, numerator: int, denominator: int) -> dict[str, float]:
        """Return the ratio of the sums of two terms of `moments`, by the delta method."""
        terms = [numerator, denominator]
        first, second = self.moments[0, terms].tolist()
        if not second:
            return _get_interval_columns(name, np.nan, np.nan)
        weights = np.array([1, -first / second])
        variance = abs(weights @ self.moments[np.ix_(terms, terms)] @ weights)
        return _get_interval_columns(name, first / second, Z * np.sqrt(variance) / second)


def _get_interval_columns(name: str, value: float, half_width: float) -> dict[str, float]:
    low = float(np.maximum(value - half_width, 0))
    return {name: value, f"{name}_low": low, f"{name}_high": float(value + half_width)}


def _estimate_proportion(name: str, count: int, total: int) -> dict[str, float]:
    """Return `count / total` with Wilson's interval, which holds for small counts too."""
    center = (count + Z**2 / 2) / (total + Z**2)
    half_width = Z * (count * (total - count) / max(total, 1) + Z**2 / 4) ** 0.5 / (total + Z**2)
    return {
        name: count / total if total else np.nan,
        f"{name}_low": max(center - half_width, 0),
        f"{name}_high": min(center + half_width, 1),
    }
