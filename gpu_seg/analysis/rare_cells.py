"""Nuclei whose probes are unusually bright for their own slide.

A nucleus's signal is the geometric mean of its probes' intensities, without the brightest.
So a clump cannot raise it, and two merged nuclei have the signal of one.
"""

from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pandas as pd

from gpu_seg.analysis.histograms import StreamingHistogram
from gpu_seg.core.errors import InputError
from gpu_seg.io.channels import Channel
from gpu_seg.io.results import Result
from gpu_seg.io.writers.summary import escape_surrogates

TRIMMED_FRACTION = 0.1  # of a nucleus's probes, rounded up, as long as one remains
MIN_PROBES_FRACTION = 0.5  # of the field's mean count
MIN_BASELINE_NUCLEI = 30  # a field with fewer uses the baseline of its file, or of the batch
MIN_LOG_SIGMA = 0.02
IQR_SIGMAS = 1.349
ALLOWED_REASONS = ("", "concave")
"""The usability reasons that do not indicate debris, a merged pair or a fragment."""
COLUMNS = [
    *("rank", "input", "field", "result", "id", "y", "x"),
    *("score", "brightness_ratio", "probes"),
]


class Baseline(NamedTuple):
    median: float
    log_sigma: float
    """A robust standard deviation of the signal's natural logarithm."""


def select_channel(result: Result, channel: Channel | None) -> str:
    """Return the name of the probe channel to score: `channel`, or else the only one."""
    if channel is not None:
        return result.find_probe_channel(channel)
    match result.probe_channels:
        case [only]:
            return only
        case []:
            raise InputError(f"{result.folder} has no probes: run with --probes (probes=)")
        case several:
            raise InputError(
                f"{result.folder} has probes in {several}: choose with --probes (probes=)"
            )


def find_candidates(channels: Mapping[Result, str], top: int) -> pd.DataFrame:
    """Return the `top` scores over the results in `channels`. Each table is read twice."""
    field_baselines, file_baselines, batch_signals = {}, {}, StreamingHistogram()
    results = sorted(channels, key=lambda result: result.input)
    for location, members in groupby(results, key=lambda result: result.input):
        file_signals = StreamingHistogram()
        for result in members:
            field_signals = StreamingHistogram()
            for nuclei in _iter_signals(result, channels[result]):
                for histogram in field_signals, file_signals, batch_signals:
                    histogram.add(nuclei["signal"])
            field_baselines[result] = _compute_baseline(field_signals, MIN_BASELINE_NUCLEI)
        file_baselines[location] = _compute_baseline(file_signals, MIN_BASELINE_NUCLEI)

    batch_baseline = _compute_baseline(batch_signals, 1)
    if batch_baseline is None:
        return pd.DataFrame(columns=COLUMNS)
    best: list[pd.DataFrame] = []
    for result in results:
        baseline = field_baselines[result] or file_baselines[result.input] or batch_baseline
        for nuclei in _iter_signals(result, channels[result]):
            ratio = nuclei["signal"] / baseline.median
            scored = nuclei.assign(
                score=np.log(ratio) / baseline.log_sigma * nuclei["weight"],
                brightness_ratio=ratio,
                input=escape_surrogates(result.input),
                field=result.field.name,
                result=result.name,
            )
            best = [pd.concat([*best, scored], ignore_index=True).nlargest(top, "score")]
    table = best[0].reset_index(drop=True)
    return table.assign(rank=table.index + 1)[COLUMNS]


def _compute_baseline(signals: StreamingHistogram, min_count: int) -> Baseline | None:
    if signals.count < min_count:
        return None
    low, median, high = map(signals.compute_quantile, (0.25, 0.5, 0.75))
    return Baseline(median, max(float(np.log(high / low)) / IQR_SIGMAS, MIN_LOG_SIGMA))


def _iter_signals(result: Result, channel: str) -> Iterator[pd.DataFrame]:
    """Yield batches of the eligible nuclei, with their `signal`, `probes` and `weight`.

    Fewer probes than the mean give a noisier signal, and so a weight below 1.
    """
    mean_count = max(result.metadata.means.get(f"probes_{channel}", 1), 1)
    min_count = max(MIN_PROBES_FRACTION * mean_count, min(round(mean_count), 2))
    batches = result.iter_nuclei_with_probes(["y", "x", "reason"], ["channel", "intensity"])
    for nuclei, probes in batches:
        probes = probes[(probes["channel"] == channel) & (probes["intensity"] > 0)]
        rows = np.searchsorted(nuclei["id"], probes["nucleus"])
        logarithms = np.log(probes["intensity"].to_numpy())
        logarithms = logarithms[np.lexsort((logarithms, rows))]
        counts = np.bincount(rows, minlength=len(nuclei))
        retained_counts = np.maximum(counts - np.ceil(TRIMMED_FRACTION * counts), 1)
        ranks = np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]
        sums = np.bincount(rows, logarithms * (ranks < retained_counts[rows]), len(nuclei))
        table = nuclei[["id", "y", "x"]].assign(
            signal=np.exp(sums / retained_counts),
            probes=counts,
            weight=np.sqrt(np.minimum(counts / mean_count, 1)),
        )
        yield table[nuclei["reason"].isin(ALLOWED_REASONS) & (counts >= min_count)]
