"""How far each output of each stage may differ from `cpu_reference`.

A stage that `TOLERANCES` does not list must equal the reference exactly. Its entry is one of:

- a `Tolerance`, for an array of one quantity;
- a `Table`, for an array with one feature at each index of an axis;
- a tuple of those, for a stage that returns a tuple.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Tolerance:
    """Each element may differ by `atol + rtol * |expected| + norm_rtol * max(|expected|)`.

    `atol` is in the output's units. `norm_rtol` is for sums of signed terms, such as filters,
    whose rounding error follows the size of the terms and not the size of the result.
    """

    rtol: float = 0.0
    atol: float = 0.0
    norm_rtol: float = 0.0

    def __str__(self) -> str:
        terms = [f"{name} {value:.0e}" for name, value in vars(self).items() if value]
        return ", ".join(terms) or "exact"

    def compute_bounds(self, expected: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return the largest permitted absolute difference for each element of `expected`."""
        magnitude = np.where(np.isfinite(expected), np.abs(expected), 0)
        return self.atol + self.rtol * magnitude + self.norm_rtol * magnitude.max(initial=0)


class Table:
    """A `Tolerance` for each feature, by name, in the order of the features along `axis`."""

    def __init__(self, *, axis: int, **features: Tolerance) -> None:
        self.axis = axis
        self.features = features


type OutputTolerance = Tolerance | Table

EXACT = Tolerance()
FLOAT64 = Tolerance(rtol=1e-9, atol=1e-12)
"""Float64 arithmetic in another order."""
FLOAT32 = Tolerance(rtol=1e-6, atol=1e-9)
"""A few float32 roundings."""
_FLOAT64_SUM = Tolerance(rtol=1e-9, norm_rtol=1e-12)
_INTENSITIES = Table(axis=2, total=_FLOAT64_SUM, squares=FLOAT64, maximum=EXACT)
_FILTER = Tolerance(rtol=2e-6, norm_rtol=2e-6)
_ROUGHNESS = Tolerance(rtol=1e-5, atol=1e-7)  # a float32 sum of second differences
_ROOT_OF_DIFFERENCE = Tolerance(rtol=1e-6, atol=1e-6)
_EM = Tolerance(rtol=1e-6, atol=1e-7)  # rounding accumulates over 100 iterations

TOLERANCES: dict[str, OutputTolerance | tuple[OutputTolerance, ...]] = {
    "blur": _FILTER,
    "band_pass": Tolerance(norm_rtol=1e-4),  # a small difference of two blurs
    "downsample": _FILTER,
    "upsample": Tolerance(norm_rtol=1e-4),  # OpenCV's interpolation weights are float32
    "measure_noise": (Tolerance(rtol=1e-5),) * 2,  # float32 sums of up to 100 terms
    "merge_basins": (EXACT, EXACT, _ROOT_OF_DIFFERENCE),
    "score_regions": (_ROOT_OF_DIFFERENCE, Tolerance(rtol=1e-9, atol=64)),  # a step for each region
    "compute_outline_thresholds": FLOAT32,
    "fit_models": Table(axis=-1, area=_EM, mean=_EM, sigma=_EM, alpha=_EM),
    "add_scaled": _FILTER,  # a GPU fuses the multiplication and the addition
    "compute_probe_thresholds": FLOAT32,
    "select_probes": (EXACT, FLOAT64, EXACT),
    "measure_clusters": FLOAT64,
    "describe_peaks": Table(
        axis=0,
        height=EXACT,
        offset_y=FLOAT64,
        offset_x=FLOAT64,
        drop=FLOAT64,
        roundness=FLOAT64,
        sharpness=FLOAT64,
        falls=EXACT,
        roughness=_ROUGHNESS,
        clipped=FLOAT64,
        plateau=EXACT,
        plateau_y=EXACT,
        plateau_x=EXACT,
        plateau_span=EXACT,
    ),
    "measure_probes": Table(
        axis=0,
        total=_FLOAT64_SUM,
        amplitude=_FLOAT64_SUM,
        area=EXACT,
        top=EXACT,
        shoulder=_FLOAT64_SUM,
        maxima=EXACT,
        coverage=FLOAT64,
    ),
    "describe_regions": Table(
        axis=1,
        area=EXACT,
        mean=FLOAT32,
        deviation=Tolerance(rtol=1e-6, atol=1e-6),  # the root of a difference of squares
    ),
    "compute_cooccurrence": Table(axis=0, contrast=FLOAT32, energy=FLOAT32, mean=FLOAT32),
    "apply_fuzzy_rules": FLOAT32,
    "sum_runs": _FLOAT64_SUM,
    "measure_intensities": _INTENSITIES,
    "measure_pixels": _INTENSITIES,
    "sum_segments": FLOAT64,
    "measure_quality": Table(
        axis=1,
        near_gradient=_FLOAT64_SUM,
        far_gradient=_FLOAT64_SUM,
        maximum=EXACT,
        maximum_count=EXACT,
    ),
    "measure_perimeters": FLOAT64,
    "measure_shapes": Table(
        axis=1,
        eccentricity=Tolerance(rtol=1e-9, atol=1e-7),  # the root of a small difference
        solidity=FLOAT64,
        concavity_depth=FLOAT64,
        concavities=EXACT,
        fourier_residual=Tolerance(rtol=1e-6, atol=1e-6),  # the root of a small difference
    ),
}


def iter_outputs(stage: str, result: Any) -> Iterator[tuple[str, Tolerance, NDArray[Any]]]:
    """Split the host `result` of `stage`, and yield the name, tolerance and values of each output.

    Names have the forms `stage`, `stage[1]` for an item of a tuple, and `stage.feature`.
    """
    declared = TOLERANCES.get(stage, EXACT)
    if isinstance(result, tuple):
        items = {f"{stage}[{index}]": item for index, item in enumerate(result)}
    else:
        items = {stage: result}
    tolerances = declared if isinstance(declared, tuple) else (declared,) * len(items)
    if len(tolerances) != len(items):
        raise ValueError(
            f"{stage} returns {len(items)} arrays, but TOLERANCES declares {len(tolerances)}"
        )
    for (name, item), tolerance in zip(items.items(), tolerances, strict=True):
        values = np.asarray(item)
        if isinstance(tolerance, Tolerance):
            yield name, tolerance, values
            continue
        if values.shape[tolerance.axis] != len(tolerance.features):
            raise ValueError(
                f"{name} has shape {values.shape}, but TOLERANCES declares "
                f"{len(tolerance.features)} features along axis {tolerance.axis}"
            )
        for index, (feature, feature_tolerance) in enumerate(tolerance.features.items()):
            yield f"{name}.{feature}", feature_tolerance, values.take(index, tolerance.axis)
