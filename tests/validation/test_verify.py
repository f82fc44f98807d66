"""`verify` detects small errors in any one output."""

import numpy as np
import pandas as pd
import pytest

from gpu_seg.backends import STAGES, get_backend
from gpu_seg.backends.instrumented import instrument_backend
from gpu_seg.simulate import simulate_field
from gpu_seg.validation import tolerances
from gpu_seg.validation.tolerances import EXACT, TOLERANCES, Table, Tolerance, iter_outputs
from gpu_seg.validation.verify import OutputCheck, Verification, WorkloadCheck
from gpu_seg.validation.workloads import create_workloads

RELATIVE_ERROR = 0.004


@pytest.fixture(scope="module")
def stage_results():
    """The result of every call of each inexact stage, over all methods."""
    cpu, results = get_backend("cpu"), {stage: [] for stage in TOLERANCES}

    def record(stage, *arguments):
        result = getattr(cpu, stage)(*arguments)
        if stage in results:
            results[stage] += [(n, t, v.copy()) for n, t, v in iter_outputs(stage, result)]
        return result

    for workload in create_workloads(*simulate_field(3, nuclei=3, shape=(250, 330)).image):
        workload.run(instrument_backend(cpu, record))
    return results


def test_tolerances_name_only_existing_stages():
    assert set(TOLERANCES) <= set(STAGES)


@pytest.mark.parametrize("stage", TOLERANCES)
def test_small_relative_error_is_detected_in_every_output(stage_results, stage):
    checks = {}
    for name, tolerance, values in stage_results[stage]:
        if values.dtype.kind == "f" and np.nan_to_num(values).any():
            check = checks.setdefault(name, OutputCheck(stage, name, tolerance))
            check.update(values * (1 + RELATIVE_ERROR), values)
    assert checks
    assert [name for name, check in checks.items() if not check.failed] == []


def test_error_in_a_small_feature_is_not_hidden_by_a_large_one(monkeypatch):
    table = Table(axis=1, near=Tolerance(rtol=1e-5), far=Tolerance(rtol=1e-5))
    monkeypatch.setitem(tolerances.TOLERANCES, "despeckle", table)
    faulty = instrument_backend(
        get_backend("cpu"), lambda _, values: values * np.float32([[1], [1 + RELATIVE_ERROR]])
    )
    verification = Verification()
    monkeypatch.setattr("cpu_reference.despeckle", np.copy)
    verification.instrument(faulty).despeckle(np.float32([[[1e4, 2e4], [0.01, 0.02]]]))
    assert [check.name for check in verification.failures] == ["despeckle.far"]
    assert verification.unchecked_stages == [stage for stage in STAGES if stage != "despeckle"]


def test_table_with_the_wrong_feature_count_is_rejected():
    with pytest.raises(ValueError, match=r"\(7, 2\).* 3 features along axis 1"):
        list(iter_outputs("describe_regions", np.zeros((7, 2))))


@pytest.mark.parametrize(
    ("actual", "expected", "failed"),
    [
        ([np.nan, np.inf, 1.0], [np.nan, np.inf, 1.0], False),
        ([np.nan, 1.0], [1.0, 1.0], True),
        ([1.0, 1.0], [np.inf, 1.0], True),
        ([2**60 + 1], [2**60], True),
        ([1], [1.0], True),
        ([1.0], [], True),
    ],
    ids=["equal", "NaN", "infinity", "large integer", "dtype", "shape"],
)
def test_exact_comparison_of_special_values(actual, expected, failed):
    check = OutputCheck("stage", "stage", EXACT)
    check.update(np.array(actual), np.array(expected))
    assert check.failed == failed


@pytest.mark.parametrize(
    ("change", "mismatch_count"),
    [({}, 0), ({"x": [1.0, 9.1]}, 1), ({"intensity": [100.4, 0.5]}, 1), ({"usable": False}, 2)],
)
def test_end_to_end_tables_are_compared_in_every_column(change, mismatch_count):
    expected = pd.DataFrame({"y": 2.0, "x": [1.0, 9.0], "intensity": [100, 0.5], "usable": True})
    check = WorkloadCheck("probes")
    check.update(expected.assign(**change)[::-1], expected)
    assert (check.object_count, check.mismatch_count) == (2, mismatch_count)
    assert check.failed == (mismatch_count > 0)
