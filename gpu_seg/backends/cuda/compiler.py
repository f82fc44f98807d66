"""Turn a Numba kernel into a CuPy raw kernel, by rebinding the names that it calls."""

import types
import warnings
from functools import cache
from importlib.resources import files
from typing import Any

import cupy
import numpy as np
from cupyx import jit
from cupyx.jit import _compile, _cuda_types
from numba.extending import is_jitted

from gpu_seg.backends.cuda.backend import Dimensions
from gpu_seg.backends.cuda.intrinsics import UNSTRIDED_STEP, get_bindings
from gpu_seg.kernels.device import Kernel

type Signature = tuple[tuple[np.dtype[Any], int | None], ...]
"""Each argument's type and its number of axes, which is None for a scalar."""

OPTIONS = ("--std=c++17",)

# NVRTC does not infer that such a loop runs once, and would spend most of a short
# kernel's instructions on it.
_UNSTRIDED_LOOP = f"__step = {UNSTRIDED_STEP}; __it < __stop; __it += __step)"
_SINGLE_ITERATION = "__done = 0; !__done && __it < __stop; __done = 1)"


@cache
def _rebind(function: Any, unstrided_axes: str) -> Any:
    """Return the `cupyx.jit` function with the code of a Numba `function`."""
    code, scope = function.py_func.__code__, dict(function.py_func.__globals__)
    bindings = get_bindings(unstrided_axes)
    for name in code.co_names:
        if (value := bindings.get(name, scope.get(name))) is not None:
            scope[name] = _rebind(value, unstrided_axes) if is_jitted(value) else value
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # "experimental"
        return jit.rawkernel(device=True)(types.FunctionType(code, scope))


def get_signature(arguments: tuple[Any, ...]) -> Signature:
    assert all(a.flags.c_contiguous for a in arguments), "kernels take contiguous arrays"
    return tuple((a.dtype, None if isinstance(a, np.generic) else a.ndim) for a in arguments)


def generate_source(
    kernel: Kernel | str, unstrided_axes: str, signature: Signature
) -> tuple[str, str]:
    """Return C++ that follows the prelude, and the kernel's name. A string is in filters.cu."""
    if isinstance(kernel, str):
        return files(__package__).joinpath("filters.cu").read_text(), kernel
    argument_types = [
        _cuda_types.Scalar(dtype) if axes is None else _cuda_types.CArray(dtype, axes, True, True)
        for dtype, axes in signature
    ]
    function = _rebind(kernel, unstrided_axes)._func
    result = _compile.transpile(function, ["__global__"], "cuda", argument_types, _cuda_types.void)
    code = result.code.replace('#include "cupy/float16.cuh"', "")
    return code.replace(_UNSTRIDED_LOOP, _SINGLE_ITERATION), result.func_name


def read_prelude() -> str:
    return files(__package__).joinpath("prelude.cuh").read_text()


@cache
def _compile_kernel(kernel: Kernel | str, unstrided_axes: str, signature: Signature) -> Any:
    """CuPy keeps the machine code on disk, and loads it once for each device."""
    code, name = generate_source(kernel, unstrided_axes, signature)
    module = cupy.RawModule(code=read_prelude() + code, options=OPTIONS, name_expressions=[name])
    return module.get_function(name)


def launch(
    kernel: Kernel | str,
    unstrided_axes: str,
    grid: Dimensions,
    block: Dimensions,
    arguments: tuple[Any, ...],
) -> None:
    """A call through `cupyx.jit` would spend most of its time on hashing the arguments' types."""
    _compile_kernel(kernel, unstrided_axes, get_signature(arguments))(grid, block, arguments)
