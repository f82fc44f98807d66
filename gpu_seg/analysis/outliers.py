"""Fields whose summary statistics are outliers in their batch."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from gpu_seg.core.statistics import MAD_SIGMAS
from gpu_seg.io.results import Result

MIN_FIELDS = 3
MIN_NUCLEI = 5  # the means of fewer are too noisy
OUTLIER_SIGMAS = 4.0
MIN_LOG_SIGMA = 0.12  # so that a very uniform batch flags no ratio under 1.6


def flag_outliers(results: Sequence[Result]) -> dict[Result, list[str]]:
    """Return, for each outlier, the statistics whose ratio to the batch's median is extreme."""
    statistics: dict[str, dict[Result, float]] = defaultdict(dict)
    for result in results if len(results) >= MIN_FIELDS else ():
        for name, value in _get_statistics(result).items():
            statistics[name][result] = value
    flags = defaultdict(list)
    for name, values in statistics.items():
        median = np.median(list(values.values()))
        if len(values) < MIN_FIELDS or median <= 0:
            continue
        ratios = np.array(list(values.values())) / median
        deviations = np.abs(np.log(np.maximum(ratios, 1e-3)))
        threshold = OUTLIER_SIGMAS * max(MAD_SIGMAS * float(np.median(deviations)), MIN_LOG_SIGMA)
        for result, ratio, deviation in zip(values, ratios, deviations, strict=True):
            if deviation > threshold:
                flags[result].append(f"{name} is {ratio:.2g} times the median")
    return dict(flags)


def _get_statistics(result: Result) -> dict[str, float]:
    counts = result.metadata.counts
    table = result.object_table if result.has_objects else "probes"
    statistics = {f"density of {table}": counts[table] / result.field.pixel_count}
    if result.is_tissue:
        statistics["object fraction"] = counts["object_share"]
    elif counts.get("nuclei", 0) >= MIN_NUCLEI:
        statistics["usable fraction"] = counts["usable"] / counts["nuclei"]
    if counts.get("usable", MIN_NUCLEI) >= MIN_NUCLEI:
        statistics |= {f"mean {name}": mean for name, mean in result.metadata.means.items()}
    return statistics
