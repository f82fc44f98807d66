"""Check a back end against `cpu_reference`: each stage on the same input, then end to end."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

import cpu_reference
from gpu_seg.backends import STAGES, Backend, get_backend
from gpu_seg.backends.instrumented import instrument_backend
from gpu_seg.core.images import to_host
from gpu_seg.validation.metrics import match_spots, score_nuclei
from gpu_seg.validation.tolerances import Tolerance, iter_outputs
from gpu_seg.validation.workloads import (
    Workload,
    create_fluorescence_workloads,
    create_tissue_workloads,
)

MIN_AGREEMENT_FRACTION = 0.999
MIN_LABEL_IOU = 0.95
MAX_POSITION_ERROR_PX = 0.01
COLUMN_TOLERANCE = Tolerance(rtol=1e-3, atol=1e-6)
"""For a table's other columns. End to end, rounding in the filters reaches every measure."""


@dataclass
class OutputCheck:
    """One output of one stage, compared over all calls of that stage."""

    stage: str
    name: str
    tolerance: Tolerance
    value_count: int = 0
    mismatch_count: int = 0
    max_difference: float = 0.0
    """The largest absolute difference, in the output's units."""

    @property
    def failed(self) -> bool:
        return self.mismatch_count > 0

    def update(self, actual: NDArray[Any], expected: NDArray[Any]) -> None:
        """Compare two host arrays. If their shapes or dtypes differ, every element mismatches."""
        self.value_count += expected.size
        if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
            self.mismatch_count += max(expected.size, 1)
            self.max_difference = np.inf
        elif not np.array_equal(actual, expected, equal_nan=True):
            differences = _compute_differences(actual, expected)
            bounds = self.tolerance.compute_bounds(expected.astype(np.float64))
            self.mismatch_count += int(np.count_nonzero(differences > bounds))
            self.max_difference = max(self.max_difference, float(differences.max()))


@dataclass
class WorkloadCheck:
    """The objects that one method finds end to end, compared over all images."""

    name: str
    object_count: int = 0
    mismatch_count: int = 0

    @property
    def failed(self) -> bool:
        return self.mismatch_count > (1 - MIN_AGREEMENT_FRACTION) * self.object_count

    def update(self, actual: Any, expected: Any) -> None:
        """Compare two label images, or two tables with the columns `y` and `x`."""
        if isinstance(expected, pd.DataFrame):
            object_count = max(len(actual), len(expected))
            match_count = _count_matching_rows(actual, expected)
        else:
            score = score_nuclei(to_host(actual), expected, MIN_LABEL_IOU)
            object_count, match_count = max(score.true, score.found), score.correct
        self.object_count += object_count
        self.mismatch_count += object_count - match_count


@dataclass
class Verification:
    """The checks of one back end, by name."""

    outputs: dict[str, OutputCheck] = field(default_factory=dict)
    workloads: dict[str, WorkloadCheck] = field(default_factory=dict)
    input_object_count: int = 0
    """Objects found in the given images. The simulated biopsy does not count."""

    @property
    def passed(self) -> bool:
        """Whether no check failed, and the images had objects to compare."""
        return not self.failures and self.input_object_count > 0

    @property
    def check_count(self) -> int:
        """The number of checks that had something to compare."""
        output_count = sum(bool(c.value_count or c.failed) for c in self.outputs.values())
        return output_count + len(self.workloads) - len(self.empty_workloads)

    @property
    def failures(self) -> list[OutputCheck | WorkloadCheck]:
        checks: list[OutputCheck | WorkloadCheck]
        checks = [*self.outputs.values(), *self.workloads.values()]
        return [check for check in checks if check.failed]

    @property
    def unchecked_stages(self) -> list[str]:
        """The stages that never ran, or that returned only empty arrays."""
        checked = {c.stage for c in self.outputs.values() if c.value_count or c.failed}
        return [stage for stage in STAGES if stage not in checked]

    @property
    def empty_workloads(self) -> list[str]:
        """The methods that found no object on either back end, and so were not checked."""
        return [name for name, check in self.workloads.items() if not check.object_count]

    def instrument(self, backend: Backend) -> Backend:
        """Return a copy of `backend` that compares each call of a stage with the reference."""

        def copy_to_host(value: Any) -> Any:
            if isinstance(value, tuple) and any(map(backend.is_resident, value)):
                return tuple(map(copy_to_host, value))
            return backend.download(value).copy() if backend.is_resident(value) else value

        def compare_stage(stage: str, *arguments: Any) -> Any:
            expected = getattr(cpu_reference, stage)(*map(copy_to_host, arguments))
            actual = getattr(backend, stage)(*arguments)
            actual_outputs = iter_outputs(stage, copy_to_host(actual))
            actual_values = {name: values for name, _, values in actual_outputs}
            for name, tolerance, expected_values in iter_outputs(stage, expected):
                check = self.outputs.setdefault(name, OutputCheck(stage, name, tolerance))
                check.update(actual_values[name], expected_values)
            return actual

        return instrument_backend(backend, compare_stage)


def verify_backend(backend: Backend, images: Iterable[NDArray[Any]]) -> Verification:
    """Run every method on `backend` and on the reference, and compare stages and results.

    Each of `images` has shape (2, height, width): a nuclear channel and a probe channel. The
    tissue methods run once, on a simulated biopsy with the first image's size and dtype. Only the
    first image is given to `restif`, whose reference takes a second for each nucleus.
    """
    verification = Verification()
    instrumented, reference = verification.instrument(backend), get_backend("reference")

    def compare_workloads(workloads: Iterable[Workload]) -> None:
        for workload in workloads:
            check = verification.workloads.setdefault(workload.name, WorkloadCheck(workload.name))
            check.update(workload.run(instrumented), workload.run(reference))

    first, *others = images
    compare_workloads(create_fluorescence_workloads(*first))
    for image in others:
        workloads = create_fluorescence_workloads(*image)
        compare_workloads(workload for workload in workloads if "restif" not in workload.name)
    verification.input_object_count = sum(c.object_count for c in verification.workloads.values())
    compare_workloads(create_tissue_workloads(first.shape[1:], first.dtype))
    return verification


def _compute_differences(actual: NDArray[Any], expected: NDArray[Any]) -> NDArray[np.float64]:
    """Return absolute differences: 0 for equal values or two NaNs, infinity for a single NaN."""
    if expected.dtype.kind in "iu":  # float64 cannot hold every 64-bit integer
        return np.abs((actual.astype(np.int64) - expected.astype(np.int64)).astype(np.float64))
    with np.errstate(invalid="ignore"):
        differences = np.abs(actual.astype(np.float64) - expected)
    equal = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
    return np.select([equal, np.isnan(differences)], [0, np.inf], differences)


def _count_matching_rows(actual: pd.DataFrame, expected: pd.DataFrame) -> int:
    """Count the rows that have a partner at the same position, and agree in every column."""
    first, second = (table[["y", "x"]].to_numpy() for table in (actual, expected))
    partners = match_spots(first, second, MAX_POSITION_ERROR_PX)
    actual, expected = actual[partners >= 0], expected.iloc[partners[partners >= 0]]
    matches = np.ones(len(actual), bool)
    for column in expected.columns.drop(["id", "y", "x"], errors="ignore"):
        actual_values, expected_values = actual[column].to_numpy(), expected[column].to_numpy()
        if expected_values.dtype.kind == "f":
            bounds = COLUMN_TOLERANCE.compute_bounds(expected_values)
            matches &= _compute_differences(actual_values, expected_values) <= bounds
        else:
            both_missing = pd.isna(actual_values) & pd.isna(expected_values)
            matches &= (actual_values == expected_values) | both_missing
    return int(matches.sum())
