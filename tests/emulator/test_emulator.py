"""The emulator must detect the bugs of `faulty_kernels`."""

import numpy as np
import pytest

from tests.emulator import emulated_backend, faulty_kernels, host_kernels
from tests.emulator.host_kernels import KernelFault

pytestmark = pytest.mark.emulated


def run_kernel(kernel):
    backend = emulated_backend()
    values = backend.upload(np.zeros(300, np.int32))
    backend.launch_per_item(kernel, 300, values)
    return backend.download(values)


def test_index_out_of_range_is_a_fault():
    with pytest.raises(KernelFault, match="index 300 on an axis of 300"):
        run_kernel(faulty_kernels.read_out_of_bounds)


def test_threads_do_not_run_in_order():
    assert run_kernel(faulty_kernels.depend_on_thread_order)[-1] < 20


def test_threads_interleave_at_atomics():
    assert run_kernel(faulty_kernels.check_then_set)[1] > 1


def test_shuffle_that_lanes_skip_is_a_fault():
    with pytest.raises(KernelFault, match="deadlock"):
        run_kernel(faulty_kernels.sum_on_one_lane)


def test_missing_barrier_changes_the_result(monkeypatch):
    from gpu_seg.backends.cuda.compiler import generate_source

    backend, taps = emulated_backend(), np.full(3, 1 / 3, np.float32)
    batch = backend.upload(np.ones((1, 8, 8), np.float32))
    np.testing.assert_allclose(backend.download(backend.blur(batch, taps)), 1, rtol=1e-6)
    code, name = generate_source("blur<1>", "", ())
    broken = code.replace("__syncthreads();", ""), name
    monkeypatch.setattr("tests.emulator.transpile.transpile", lambda *_: broken)
    monkeypatch.setattr(
        host_kernels, "_build_entry_point", host_kernels._build_entry_point.__wrapped__
    )
    assert backend.download(backend.blur(batch, taps)).min() < 0.9


def test_host_and_device_arrays_do_not_mix():
    backend = emulated_backend()
    on_device = backend.upload(np.ones((1, 2, 2), np.float32))
    with pytest.raises(TypeError, match="host"):
        on_device + np.ones(2)
    with pytest.raises(TypeError, match="host"):
        np.asarray(on_device)
    with pytest.raises(TypeError, match="host"):
        backend.despeckle(np.ones((1, 2, 2), np.float32))


def test_calls_are_checked_against_the_installed_cupy():
    xp = emulated_backend().xp
    with pytest.raises(TypeError, match="like"):
        xp.zeros(3, like=None)
    with pytest.raises(AttributeError):
        xp.median  # noqa: B018
