"""Checks of one field's result, which need no other field to compare it with.

Each check returns a warning for the user, or None. They read only a `FieldSummary`, so their cost
does not grow with the slide.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpu_seg.measure.spatial import (
    AREA,
    COUNT,
    FOCUS,
    FOCUS_COUNT,
    INTENSITY,
    LOG_AREA,
    FieldSummary,
)

MIN_NUCLEUS_COUNT = 10  # fewer support no statistic

MAX_UNLABELLED_FRACTION = 0.4
MAX_EMPTY_CELL_FRACTION = 0.1  # of the stained area is in cells with no nucleus at all
MIN_UNLABELLED_AREA_PX = 5000
STAIN_CONTRAST_FRACTION = 0.6  # of the way from the background to the mean of nearby nuclei
STAIN_SIGMAS = 10.0  # above the background, in a cell with no nucleus
MIN_RELATIVE_CONTRAST = 0.03  # of the mean nucleus, in a cell with no nucleus
MIN_STAINED_FRACTION = 0.03  # of a cell with no nucleus; less is debris
BACKGROUND_QUANTILES = (0.07, 0.31)  # one sigma apart, and half a sigma below a Gaussian's mean
CELL_SAMPLES_PER_SIDE = 32
UNSCANNED_FILL = 65535

MIN_UNUSABLE_COUNT = 3  # suffice if they are all
MAX_UNUSABLE_FRACTION = 0.5  # it must be exceeded by two standard errors
AREA_RATIOS = (0.25, 2.5)  # the least and most, of the mean nucleus to the estimate
MAX_SPOT_RADIUS_PX = 3.5

MIN_CELL_NUCLEUS_COUNT = 5
SHARP_QUANTILE = 0.75
MAX_BLURRED_FOCUS_FRACTION = 0.35  # of the focus of the sharp cells
MIN_BLURRED_FRACTION = 0.01  # of all nuclei


@dataclass(frozen=True)
class QualityCheck:
    """All checks of a result of `run`.

    Parameters
    ----------
    dark_nuclei
        Whether nuclei are darker than the background.
    covers_field
        Whether every nucleus of the field should be in the result, which `--regions` prevents.
    """

    dark_nuclei: bool = False
    covers_field: bool = True

    def __call__(self, field: FieldSummary) -> list[str]:
        warnings = (
            check_binary_mask(field),
            check_unlabelled_stain(field, self.dark_nuclei) if self.covers_field else None,
            check_usability(field),
            check_sizes(field),
            check_focus(field),
        )
        return [warning for warning in warnings if warning]


def check_binary_mask(field: FieldSummary) -> str | None:
    """Warn if the nuclear channel has only two values, of which one is 0."""
    pixels = field.thumbnail
    if (
        pixels.min() != 0
        or not (maximum := pixels.max()) > 0
        or ((pixels > 0) & (pixels < maximum)).any()
    ):
        return None
    return (
        f"The nuclear channel has only the values 0 and {maximum:g}, so it looks like a mask. "
        "Its intensities measure no stain."
    )


def check_unlabelled_stain(field: FieldSummary, dark_nuclei: bool) -> str | None:
    """Warn if the area that is as bright as nuclei is far larger than the nuclei."""
    sums = field.cell_sums
    stained = _estimate_stained_areas(field, -1 if dark_nuclei else 1)
    # A nucleus counts in its centroid's cell, so only cells with none can be compared singly.
    is_empty = sums[COUNT] == 0
    empty_area, labelled_area = stained[is_empty].sum(), sums[AREA].sum()
    total_area = max(empty_area + max(stained[~is_empty].sum(), labelled_area), 1)
    fraction = 1 - labelled_area / total_area
    min_area = max(MIN_UNLABELLED_AREA_PX, MIN_NUCLEUS_COUNT * math.pi * (field.radius or 0) ** 2)
    if total_area - labelled_area <= max(MAX_UNLABELLED_FRACTION * total_area, min_area) and (
        empty_area <= max(MAX_EMPTY_CELL_FRACTION * total_area, min_area)
    ):
        return None
    return (
        f"About {fraction:.0%} of the stained area is in no nucleus, most of all "
        f"{_format_location(field, stained - sums[AREA])}. Check the channel and the diameter."
    )


def check_usability(field: FieldSummary) -> str | None:
    """Warn if most nuclei that do not touch the field's edge are unusable."""
    reasons = {name: count for name, count in field.exclusion_counts.items() if name != "edge"}
    count = int(field.cell_sums[COUNT].sum())
    inner_count = count - field.exclusion_counts.get("edge", 0)
    unusable_count = sum(reasons.values())
    is_majority = unusable_count > MAX_UNUSABLE_FRACTION * inner_count + math.sqrt(inner_count)
    if not (is_majority or MIN_UNUSABLE_COUNT <= unusable_count == inner_count):
        return None
    return (
        f"{unusable_count:,} of {inner_count:,} nuclei inside the field are unusable, most often "
        f"as {max(reasons, key=reasons.__getitem__)}, so statistics rest on a minority."
    )


def check_sizes(field: FieldSummary) -> str | None:
    """Warn if the geometric mean area disagrees with the radius, or is that of probe signals."""
    count, log_area = field.cell_sums[[COUNT, LOG_AREA]].sum(axis=(1, 2))
    if count < MIN_NUCLEUS_COUNT:
        return None
    radius = math.sqrt(math.exp(log_area / count) / math.pi)
    if field.radius and not AREA_RATIOS[0] <= (radius / field.radius) ** 2 <= AREA_RATIOS[1]:
        return (
            f"The objects are typically {2 * radius:.0f} px across, but were segmented for a "
            f"diameter of {2 * field.radius:.0f} px. Check the channel, "
            "or set --diameter (diameter=)."
        )
    if radius < MAX_SPOT_RADIUS_PX:
        return (
            f"The objects are typically {2 * radius:.1f} px across, which is the size of probe "
            "signals. Check that --nuclei (nuclei=) names the nuclear stain."
        )
    return None


def check_focus(field: FieldSummary) -> str | None:
    """Warn if the nuclei of some cells are far less sharp than those of the others."""
    counts = field.cell_sums[FOCUS_COUNT]
    is_measured = counts >= MIN_CELL_NUCLEUS_COUNT
    if np.count_nonzero(is_measured) < 2:
        return None
    focus = field.cell_sums[FOCUS] / np.maximum(counts, 1)
    sharp_focus = np.sort(focus[is_measured])[int(SHARP_QUANTILE * np.count_nonzero(is_measured))]
    blurred_counts = counts * (is_measured & (focus < MAX_BLURRED_FOCUS_FRACTION * sharp_focus))
    if blurred_counts.sum() < max(MIN_NUCLEUS_COUNT, MIN_BLURRED_FRACTION * counts.sum()):
        return None
    return (
        f"A region {_format_location(field, blurred_counts)} is out of focus: "
        f"{blurred_counts.sum():,.0f} nuclei have a mean focus of "
        f"{np.average(focus, weights=blurred_counts):.2f}, against {sharp_focus:.2f} elsewhere."
    )


def _estimate_stained_areas(field: FieldSummary, sign: int) -> NDArray[np.float64]:
    """Return each cell's area in px that is stained like nuclei. `sign` is -1 for dark ones."""
    sums = field.cell_sums
    samples = _sample_cells(field)
    # Unscanned areas hold an extreme value, and would count as stain or make the background do so.
    is_extreme = (samples == samples.min()) | (samples == UNSCANNED_FILL)
    values = np.sort(np.where(is_extreme, np.nan, sign * samples), axis=-1)
    valid_counts = np.count_nonzero(values == values, axis=-1)
    has_nuclei = sums[COUNT] > 0
    low, background = (
        np.take_along_axis(values, (quantile * valid_counts).astype(np.intp)[..., None], -1)[..., 0]
        for quantile in BACKGROUND_QUANTILES
    )
    contrasts = sign * sums[INTENSITY] / np.maximum(sums[AREA], 1) - low
    typical_contrast = np.nansum(contrasts * sums[AREA]) / max(sums[AREA].sum(), 1)
    quantization_step = float(field.thumbnail.dtype.kind in "iu")
    sigma = np.maximum(background - low, quantization_step)
    thresholds = np.where(
        has_nuclei,
        low + STAIN_CONTRAST_FRACTION * np.maximum(contrasts, 0),
        background
        + np.maximum(
            STAIN_SIGMAS * sigma,
            MIN_RELATIVE_CONTRAST * typical_contrast,
        ),
    )
    fractions = np.mean(values > thresholds[..., None], axis=-1)
    fractions *= has_nuclei | (fractions >= MIN_STAINED_FRACTION)
    return fractions * field.box.area / fractions.size


def _sample_cells(field: FieldSummary) -> NDArray[np.float32]:
    """Return (rows, columns, n) evenly spaced pixels of the thumbnail in each cell."""
    rows, columns = field.cell_sums.shape[1:]
    y, x = (
        np.linspace(0, size - 1, count * CELL_SAMPLES_PER_SIDE).astype(np.intp).reshape(count, -1)
        for size, count in zip(field.thumbnail.shape, (rows, columns), strict=True)
    )
    samples = field.thumbnail[y[:, None, :, None], x[None, :, None, :]]
    return samples.reshape(rows, columns, -1).astype(np.float32)


def _format_location(field: FieldSummary, scores: NDArray[np.float64]) -> str:
    """Return the centre of the cell with the highest of `scores`, in the slide's coordinates."""
    row, column = np.unravel_index(scores.argmax(), scores.shape)
    height, width = field.box.shape
    y = field.box.top + (row + 0.5) * height / scores.shape[0]
    x = field.box.left + (column + 0.5) * width / scores.shape[1]
    return f"near y {y:.0f}, x {x:.0f}"
