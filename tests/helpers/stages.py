"""Call single stages with host arrays, and compare them with `cpu_reference`."""

import numpy as np

import cpu_reference
from gpu_seg.validation.verify import Verification


def encode_spans(mask):
    """Return the runs of the nonzero pixels of `mask`, as stages take them in `spans`."""
    return cpu_reference.encode_runs(np.asarray(mask) != 0)


def run_stage(backend, stage, *arguments):
    """Upload the array `arguments`, call `stage`, and download its results."""
    uploaded = [backend.upload(a) if isinstance(a, np.ndarray) else a for a in arguments]
    result = getattr(backend, stage)(*uploaded)
    if isinstance(result, tuple):
        return tuple(backend.download(r) if backend.is_resident(r) else r for r in result)
    return backend.download(result)


def assert_matches_reference(backend, function):
    """Assert that every stage that `function(backend)` calls is within its tolerances.

    Returns the result of `function`.
    """
    verification = Verification()
    result = function(verification.instrument(backend))
    assert verification.outputs, "no stage was called"
    assert not verification.failures, verification.failures
    return result


def assert_stage_matches(backend, stage, *arguments):
    """Assert that one call of `stage` is within its tolerances, and return its host results."""
    return assert_matches_reference(backend, lambda each: run_stage(each, stage, *arguments))
