"""Compile a kernel's generated C++ with g++, and run it on NumPy's memory."""

import ctypes
import hashlib
import itertools
import subprocess
from functools import cache
from pathlib import Path

import numpy as np
from filelock import FileLock

from tests.emulator.fake_cupy import DeviceArray, counters

HEADER = Path(__file__).with_name("cuda_on_host.hpp")
BUILD_DIRECTORY = Path(__file__).with_name("__pycache__")
# As on a GPU, a multiply and an add are fused wherever they can be.
FLAGS = ["-std=c++17", "-O2", "-march=native", "-ffp-contract=fast", "-U_FORTIFY_SOURCE"]
FLAGS += ["-fcf-protection=none", "-fno-gnu-unique", "-fno-strict-aliasing", "-shared", "-fPIC"]
CUDA_LIMITS = (2**31 - 1, 65535, 65535)

launched = set()
"""Every kernel and signature that has run."""
count_bytes = False
"""Whether launches add the memory that they touch to the counters, which slows them."""
_seeds = itertools.count()


class KernelFault(Exception):
    pass


def launch(kernel, unstrided_axes, grid, block, arguments):
    from gpu_seg.backends.cuda.compiler import get_signature

    assert all(0 < size <= limit for size, limit in zip(grid, CUDA_LIMITS, strict=True))
    name = getattr(kernel, "__name__", kernel)
    values = [_pack_argument(name, argument) for argument in arguments]
    signature = get_signature(arguments)
    launched.add((kernel, unstrided_axes, signature))
    counters["launches"] += 1
    touched_bytes = ctypes.c_long()
    failure = _build_entry_point(kernel, unstrided_axes, signature)(
        (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values)),
        (ctypes.c_uint * 6)(*grid, *block),
        ctypes.c_ulonglong(next(_seeds)),
        ctypes.byref(touched_bytes) if count_bytes else None,
    )
    counters["bytes"] += touched_bytes.value
    if failure:
        raise KernelFault(f"{name}: {failure.decode()}")


def _pack_argument(name, argument):
    if isinstance(argument, DeviceArray):
        return np.array([argument.data.ptr, argument.size, *argument.shape, *argument.strides])
    if isinstance(argument, np.generic | np.ndarray) and argument.size == 1:
        return np.array(argument)
    raise TypeError(f"{name} was given a {type(argument).__name__} of the host")


@cache
def _build_entry_point(kernel, unstrided_axes, signature):
    from gpu_seg.backends.cuda.compiler import read_prelude
    from tests.emulator.transpile import transpile

    code, name = transpile(kernel, unstrided_axes, signature)
    source = f"""{HEADER.read_text()}
        {read_prelude()}
        {code}
        static void** arguments;
        extern "C" const char* emulate(void** all, unsigned* sizes, size_t seed, long* bytes) {{
          std::unordered_set<size_t> sectors;
          emulator::sectors = bytes ? &sectors : nullptr;
          arguments = all;
          auto body = [] {{ call_with({name}, arguments); }};
          const char* failure = emulator::launch(body, sizes, seed);
          if (bytes) *bytes = 32 * sectors.size();
          return failure;
        }}"""
    library = (
        BUILD_DIRECTORY / f"{hashlib.sha256(repr((source, FLAGS)).encode()).hexdigest()[:20]}.so"
    )
    BUILD_DIRECTORY.mkdir(exist_ok=True)
    with FileLock(library.with_suffix(".lock")):
        if not library.exists():
            command = ["g++", *FLAGS, "-x", "c++", "-", "-o", library]
            process = subprocess.run(command, input=source, text=True, capture_output=True)
            assert process.returncode == 0, process.stderr[:3000]
    entry = ctypes.PyDLL(library).emulate  # holds the GIL: the emulator has one set of fibers
    entry.restype = ctypes.c_char_p
    return entry
