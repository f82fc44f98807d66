"""The geometry of the pages' charts, which the template `chart.html` turns into SVG.

Importing Matplotlib would take longer than a whole slide does on a GPU.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpu_seg.analysis.histograms import StreamingHistogram

WIDTH, HEIGHT = 340, 170  # of the plot area, in SVG units
MAX_BARS = 48
SI_PREFIXES = ((1e9, "G"), (1e6, "M"), (1e3, "k"))
SHOWN_FRACTION = 0.998  # of the values; the tails would compress the axis
PIXEL_HISTOGRAM_BINS = 64


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    length: int
    logarithmic: bool = False

    def to_position(self, values: Any) -> Any:
        """Map data `values` to distances along the axis, clipped to its length."""
        limits = np.array([self.low, self.high])
        values = np.clip(values, *limits)
        if self.logarithmic:
            values, limits = np.log(values), np.log(limits)
        return (values - limits[0]) / (limits[1] - limits[0]) * self.length

    def compute_ticks(self, min_step: float = 0.0) -> list[tuple[float, str]]:
        """Return the position and label of at most seven round values."""
        if self.logarithmic and self.high > 5 * self.low:
            powers = 10.0 ** np.arange(math.floor(math.log10(self.low)), math.log10(self.high))
            values = np.outer(powers, (1, 2, 5) if self.high < 200 * self.low else (1,)).ravel()
        else:
            min_step = max((self.high - self.low) / 6, min_step)
            power = 10.0 ** math.floor(math.log10(min_step))
            step = next(power * n for n in (1, 2, 5, 10) if power * n >= min_step)
            values = np.arange(math.ceil(self.low / step), self.high / step + 1) * step
        values = values[(values >= self.low) & (values <= self.high)]
        values = values[:: len(values) // 8 + 1]
        return list(
            zip(self.to_position(values).tolist(), map(_format_tick, values.tolist()), strict=True)
        )


def _format_tick(value: float) -> str:
    scale, prefix = next((p for p in SI_PREFIXES if abs(value) >= max(p[0], 1e4)), (1, ""))
    return f"{value / scale:,.6g}{prefix}"


class Polyline(NamedTuple):
    css_class: str
    legend_name: str
    points: str


@dataclass
class Chart:
    x_title: str
    y_title: str
    x: Axis
    y: Axis
    has_integer_x: bool = False
    polylines: list[Polyline] = field(default_factory=list)
    marks: list[tuple[float, str]] = field(default_factory=list)
    """The position and label of each vertical line."""

    def add_line(self, css_class: str, name: str, x: NDArray[Any], y: NDArray[Any]) -> None:
        points = np.stack([self.x.to_position(x), HEIGHT - self.y.to_position(y)], axis=1)
        text = "%.1f,%.1f " * len(points) % tuple(points.ravel().tolist())
        self.polylines.append(Polyline(css_class, name, text))

    def add_bars(self, css_class: str, name: str, edges: NDArray[Any], y: NDArray[Any]) -> None:
        self.add_line(css_class, name, np.repeat(edges, 2), np.r_[0, np.repeat(y, 2), 0])


def create_distribution_chart(
    title: str, histograms: Mapping[str, StreamingHistogram]
) -> Chart | None:
    """Overlay one or two `histograms`, each in percent of its own count. None if all are empty."""
    fractions = {name: h.histograms.sum(axis=0) / max(h.count, 1) for name, h in histograms.items()}
    reference = next(iter(histograms.values()))
    is_integer, pooled = reference.is_integer, sum(fractions.values(), np.zeros(1))
    pooled[0] *= is_integer  # a logarithmic axis cannot show values that are not positive
    if not pooled.any():
        return None
    cumulative = np.cumsum(pooled) / pooled.sum()
    tails = [(1 - SHOWN_FRACTION) / 2, (1 + SHOWN_FRACTION) / 2]
    first, last = np.searchsorted(cumulative, tails).tolist()
    bar_count = np.clip(2 * max(h.count for h in histograms.values()) ** 0.4, 8, MAX_BARS)
    width = math.ceil((last + 1 - first) / (MAX_BARS if is_integer else bar_count))
    starts = np.arange(first - width, last + 2 * width + 1, width)
    starts = np.unique(starts.clip(0, len(cumulative) - 1))
    heights = {name: 100 * np.add.reduceat(each, starts)[:-1] for name, each in fractions.items()}
    edges = reference.compute_bin_edges(starts)
    x = Axis(edges[0], edges[-1], WIDTH, logarithmic=not is_integer)
    y = Axis(0, 1.08 * max(1, *(each.max() for each in heights.values())), HEIGHT)
    chart = Chart(title, "fraction (%)", x, y, is_integer)
    for css_class, (name, each) in zip(("first", "second"), heights.items(), strict=False):
        chart.add_bars(css_class, name, edges, each)
    return chart


def create_amplitude_chart(title: str, candidates: Mapping[str, Any]) -> Chart | None:
    """Overlay the histograms of the kept and rejected `candidates` of a probe estimate."""
    edges, threshold = np.array(candidates["edges"]), candidates["threshold"]
    if not len(edges):
        return None
    x = Axis(min(edges[0], 0.8 * threshold), max(edges[-1], 1.25 * threshold), WIDTH, True)
    y = Axis(0, 1.08 * max(5, *candidates["kept"], *candidates["rejected"]), HEIGHT)
    chart = Chart(title, "sampled candidates", x, y, marks=[(x.to_position(threshold), "cut")])
    chart.add_bars("counts", "clutter", edges, candidates["rejected"])
    chart.add_bars("first", "signals", edges, candidates["kept"])
    return chart


def create_pixel_chart(title: str, pixels: NDArray[Any], is_inside: NDArray[Any]) -> Chart | None:
    """Overlay the histograms of the `pixels` outside and inside nuclei. None for a flat image."""
    values = pixels[is_finite := np.isfinite(pixels)].astype(np.float64)
    if not values.size or values.min() == values.max():
        return None
    width = float(values.max() - values.min()) / PIXEL_HISTOGRAM_BINS
    if pixels.dtype.kind in "iu":
        width = math.ceil(width)  # bins that span unequal numbers of gray levels make a comb
    bins = ((values - values.min()) / width).astype(np.intp)
    counts = np.bincount(2 * bins + is_inside[is_finite], minlength=2 * bins.max() + 2)
    edges = values.min() + width * np.arange(len(counts) // 2 + 1)
    y = Axis(0.5, 2.0 * counts.max(), HEIGHT, logarithmic=True)
    chart = Chart(title, "sampled pixels", Axis(edges[0], edges[-1], WIDTH), y)
    chart.add_bars("counts", "outside nuclei", edges, counts[0::2])
    chart.add_bars("first", "inside nuclei", edges, counts[1::2])
    return chart
