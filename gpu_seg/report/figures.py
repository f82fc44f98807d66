"""SVG figures of an experiment, at the size and in the font of a journal's column."""

import io
import re
import textwrap
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy.special import stdtrit

from gpu_seg import __version__
from gpu_seg.analysis.comparison import Comparison
from gpu_seg.analysis.measures import PROBE_COUNT, PROBE_INTENSITY, TOTAL_INTENSITY, Measure
from gpu_seg.analysis.populations import SIGNIFICANCE_LEVEL, Population
from gpu_seg.io.signatures import SOFTWARE

GROUP_COLORS = ("#555555", "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
"""Gray for the first group, then colors that stay distinct under color blindness."""
LINE_STYLES = ("-", "--", ":", "-.")
HEIGHT_INCHES = 2.5
GROUP_WIDTH_INCHES = 0.6
POINT_SPREAD = 0.22  # of the distance between groups
MAX_BRACKETS = 6
MAX_CURVE_SIGNALS = 60
MAX_FILE_STEM_LENGTH = 60
STYLE = {
    "font.family": "sans-serif",
    "font.sans-serif": ["Arial", "Helvetica", "Liberation Sans", "DejaVu Sans"],
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "svg.fonttype": "none",  # text stays editable
    "svg.hashsalt": SOFTWARE,  # the same figure gives the same bytes
    "text.parse_math": False,  # a name with dollar signs stays text
    "text.usetex": False,
}


def plan_figures(comparison: Comparison) -> dict[str, Callable[[], bytes]]:
    """Return a function that renders each figure of a sheet's `comparison`, by file name."""
    if comparison.sample_values is None:
        return {}
    figures: dict[str, Callable[[], bytes]] = {}

    def add_figure(title: str, width_inches: float, draw: Callable[[Axes], None]) -> None:
        stem = re.sub(r"[\W_]+", "_", title.lower()).strip("_")[:MAX_FILE_STEM_LENGTH]
        name = f"{stem}_{len(figures)}.svg" if f"{stem}.svg" in figures else f"{stem}.svg"
        figures[name] = partial(_render_svg, name, width_inches, draw)

    groups, keys = [each.name for each in comparison.populations], ["measure", "channel", "region"]
    contrasts = dict(iter(comparison.table.groupby(keys)))
    for key, samples in comparison.sample_values.groupby(keys, sort=False):
        measure = Measure(*map(str, key))
        if samples["mean"].isna().all():
            continue
        draw = partial(
            _draw_samples, measure, groups, samples.dropna(subset="mean"), contrasts[key]
        )
        add_figure(" ".join(measure), 1.0 + GROUP_WIDTH_INCHES * len(groups), draw)
        if measure.name == PROBE_COUNT and not measure.region:
            draw_curves = partial(_draw_fraction_curves, measure, comparison.populations)
            add_figure(f"fraction by signal count {measure.channel}", 3.5, draw_curves)
    return figures


def _render_svg(file_name: str, width_inches: float, draw: Callable[[Axes], None]) -> bytes:
    svg = io.BytesIO()
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        # The viewer's fonts draw the text, so a glyph that Matplotlib's lack is not lost.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure = Figure(figsize=(width_inches, HEIGHT_INCHES))
        draw(figure.add_subplot())
        metadata = {"Creator": f"{SOFTWARE} {__version__}", "Date": None, "Title": file_name}
        figure.savefig(svg, format="svg", metadata=metadata, bbox_inches="tight", pad_inches=0.04)
    return svg.getvalue()


def _draw_samples(
    measure: Measure,
    groups: Sequence[str],
    samples: pd.DataFrame,
    contrasts: pd.DataFrame,
    axes: Axes,
) -> None:
    """Draw each sample's mean as a point, and each group's mean with its 95% interval."""
    samples, labels = samples.assign(position=0.0), []
    for index, group in enumerate(groups):
        rows = samples["group"] == group
        values, color = samples.loc[rows, "mean"].to_numpy(), _get_group_color(index)
        spread = POINT_SPREAD * min((len(values) - 1) / 4, 1)
        positions = index - 0.06 + np.linspace(-spread, spread, len(values))
        samples.loc[rows, "position"] = positions
        style: dict[str, Any] = {
            "markersize": 4.5,
            "markeredgewidth": 0.4,
            "markeredgecolor": "white",
        }
        axes.plot(
            positions, values, "o", color=color, clip_on=False, gid=f"samples_{index}", **style
        )
        if len(values) > 1:
            error = values.std(ddof=1) / np.sqrt(len(values))
            half_width = error * stdtrit(len(values) - 1, 1 - SIGNIFICANCE_LEVEL / 2)
            position = index + spread + 0.1
            axes.errorbar(
                position, values.mean(), half_width, None, "_k", elinewidth=0.8, capsize=0
            )
        labels.append(f"{textwrap.fill(group, 11, break_long_words=False)}\nn = {len(values)}")
    for _, pair in samples[samples["pair"] != ""].groupby("pair"):
        axes.plot(pair["position"], pair["mean"], color="#bbbbbb", linewidth=0.6, zorder=1)
    is_crowded = max(len(line) for label in labels for line in label.splitlines()) > 11
    rotation: dict[str, Any] = (
        {"rotation": 35, "ha": "right", "rotation_mode": "anchor"} if is_crowded else {}
    )
    axes.set_xticks(range(len(groups)), labels, **rotation)
    axes.set_xlim(-0.55, len(groups) - 0.45)
    low, high = axes.get_ylim()
    if samples["mean"].min() >= 0:
        low, high = 0, 1.06 * high
    if measure.name.startswith("fraction") or measure.name == "dab_positive":
        high = min(max(high, 0.1), 1)
    axes.set_ylim(low, high)
    axes.set_ylabel(_get_axis_label(measure))
    _draw_p_values(groups, contrasts, axes)


def _draw_p_values(groups: Sequence[str], contrasts: pd.DataFrame, axes: Axes) -> None:
    """Draw a bracket with the adjusted p above the axes, for each contrast that was tested."""
    tested, transform = contrasts.dropna(subset="p_adjusted"), axes.get_xaxis_transform()
    for level, row in enumerate(tested.to_dict("records") if len(tested) <= MAX_BRACKETS else ()):
        left, right = groups.index(row["group_a"]), groups.index(row["group_b"])
        y, p = 1.05 + 0.09 * level, row["p_adjusted"]
        corners = [left, left, right, right], [y - 0.015, y, y, y - 0.015]
        axes.plot(*corners, "k", linewidth=0.6, transform=transform, clip_on=False)
        text = "adj. p < 0.001" if p < 0.001 else f"adj. p = {p:.2g}"
        axes.text((left + right) / 2, y + 0.015, text, transform=transform, ha="center", size=7)


def _draw_fraction_curves(measure: Measure, populations: Sequence[Population], axes: Axes) -> None:
    """Draw the fraction of nuclei with at least N signals against N, by sample and by group."""
    fractions = []
    for population in populations:
        counts = population.histograms[measure].histograms
        at_least = np.cumsum(counts[counts.any(axis=1), ::-1], axis=1)[:, ::-1]
        fractions.append(at_least / at_least[:, :1])
    max_signals = np.count_nonzero(np.concatenate(fractions).max(axis=0) > 0.01)
    signals, lines, names = np.arange(1, np.clip(max_signals, 3, MAX_CURVE_SIGNALS) + 1), [], []
    for index, (population, own) in enumerate(zip(populations, fractions, strict=True)):
        if len(own):
            color, values = _get_group_color(index), own[:, signals]
            style = LINE_STYLES[index // len(GROUP_COLORS) % len(LINE_STYLES)]
            axes.plot(signals, values.T, ".", color=color, markersize=3.5, alpha=0.6, clip_on=False)
            lines += axes.plot(signals, values.mean(axis=0), style, color=color, linewidth=1.1)
            names.append(f"{population.name} (n = {len(own)})")
    axes.legend(lines, names, frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel=f"N, {measure.channel} signals", ylim=(0, 1))
    axes.set_ylabel("Fraction of nuclei with at least N signals")


def _get_group_color(index: int) -> str:
    return GROUP_COLORS[index % len(GROUP_COLORS)]


def _get_axis_label(measure: Measure) -> str:
    name = Measure(measure.name).title.replace("fraction with", "fraction of nuclei with")
    if measure.name.startswith("area ("):
        name = f"nuclear {name}"
    if measure.name in (PROBE_INTENSITY, TOTAL_INTENSITY):
        name += " (a.u.)"
    context = ", ".join(filter(None, (measure.channel, measure.region)))
    name = name if "_" in name else name[0].upper() + name[1:]
    return textwrap.fill(f"{name}, {context}" if context else name, 34)
