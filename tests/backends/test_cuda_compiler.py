"""NVRTC compiles every kernel, with each signature that the methods launch it with."""

import importlib
import pkgutil
import re
from importlib.resources import files

import numpy as np
import pytest
from numba.extending import is_jitted

from gpu_seg import kernels
from gpu_seg.simulate import simulate_field
from gpu_seg.validation.workloads import create_workloads
from tests.emulator import emulated_backend, faulty_kernels, host_kernels

pytestmark = [pytest.mark.emulated, pytest.mark.xdist_group("nvrtc")]


@pytest.fixture(scope="module")
def launches():
    image = simulate_field(3, nuclei=1, shape=(170, 170)).image
    for dtype in np.uint8, np.uint16, np.float32, np.float64:
        for workload in create_workloads(*image.astype(dtype)):
            if dtype == np.uint8 or workload.name.endswith(("adaptive", "measurement", "cells")):
                workload.run(emulated_backend())
    return [each for each in host_kernels.launched if each[0] not in vars(faulty_kernels).values()]


def test_workloads_launch_every_kernel(launches):
    modules = pkgutil.iter_modules(kernels.__path__, f"{kernels.__name__}.")
    expected = {
        value
        for module in modules
        for value in vars(importlib.import_module(module.name)).values()
        if is_jitted(value) and value.targetoptions.get("nogil")
    }
    source = files("gpu_seg.backends.cuda").joinpath("filters.cu").read_text()
    expected |= set(re.findall(r"__global__ void (\w+)", source))
    assert expected == {k.partition("<")[0] if isinstance(k, str) else k for k, *_ in launches}


@pytest.mark.parametrize("architecture", [75, 80, 90, 120])
def test_kernels_compile_without_spills(launches, architecture):
    from tests.emulator.nvrtc import compile_for
    from tests.emulator.transpile import transpile

    for launch in launches:
        cubin, report = compile_for(*transpile(*launch), architecture)
        assert cubin
        assert set(re.findall(r"(\d+) bytes spill", report)) == {"0"}, launch


def test_arrays_start_as_cupy_declares_them():
    """The prelude reads the first members of the structure that CuPy passes for an array."""
    header = files("cupy").joinpath("_core/include/cupy/carray.cuh").read_text()
    members = r"T\* data_;\s+ptrdiff_t size_;\s+ptrdiff_t shape_\[ndim\];"
    assert re.search(r"class CArray \{[^{}]*private:\s+" + members, header)


def test_loops_along_unstrided_axes_run_once(launches):
    from tests.emulator.transpile import transpile

    for kernel, unstrided_axes, signature in launches:
        code, _ = transpile(kernel, unstrided_axes, signature)
        assert ("__done" in code) == bool(unstrided_axes)
