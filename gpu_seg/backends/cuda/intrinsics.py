"""The GPU's definitions of the names in `kernels.intrinsics`."""

from functools import reduce
from typing import Any

import cupy
from cupyx import jit
from cupyx.jit import _compile, _cuda_types
from cupyx.jit._internal_types import BuiltinFunc, Constant, Data

from gpu_seg.backends.cuda.backend import CudaBackend
from gpu_seg.kernels.intrinsics import i32, i64, rawkernel_helper

WARP_LANES = 32
UNSTRIDED_STEP = 2**30
"""The step along an axis that has a thread for every index."""
SECTOR_PX = 8  # floats that one request brings from memory
_ALL_LANES = 0xFFFFFFFF


@rawkernel_helper
def first_image() -> int:
    return i64(jit.blockIdx.z)


@rawkernel_helper
def image_step() -> int:
    return i64(jit.gridDim.z)


@rawkernel_helper
def first_row() -> int:
    return i64(jit.blockIdx.y) * i64(jit.blockDim.y) + i64(jit.threadIdx.y)


@rawkernel_helper
def row_step() -> int:
    return i64(jit.gridDim.y) * i64(jit.blockDim.y)


@rawkernel_helper
def first_column() -> int:
    return i64(jit.blockIdx.x) * i64(jit.blockDim.x) + i64(jit.threadIdx.x)


@rawkernel_helper
def column_step() -> int:
    return i64(jit.gridDim.x) * i64(jit.blockDim.x)


@rawkernel_helper
def first_warp() -> int:
    return i64(jit.blockIdx.x)


@rawkernel_helper
def warp_step() -> int:
    return i64(jit.gridDim.x)


@rawkernel_helper
def first_lane() -> int:
    return i64(jit.threadIdx.x)


@rawkernel_helper
def lane_step() -> int:
    return i64(WARP_LANES)


@rawkernel_helper
def warp_sum(value: float) -> float:
    """A butterfly: every lane adds the same pairs, so all get the same bits."""
    for stage in range(5):
        value += jit.shfl_xor_sync(_ALL_LANES, value, 1 << stage)
    return value


@rawkernel_helper
def prefetch(batch: Any, position: int) -> None:
    """While one warp waits for memory, a GPU runs others."""


class _Prefetch(BuiltinFunc):  # type: ignore[misc]
    def call(self, _: Any, row: Any, index: Any) -> Any:
        return Data(f"prefetch({row.code}, {index.code})", _cuda_types.void)


class _Extremum(BuiltinFunc):  # type: ignore[misc]
    """CuPy's `min` and `max` propagate NaN, at five times the instructions. Numba's do not."""

    def __init__(self, ufunc: Any) -> None:
        self._ufunc = ufunc

    def call(self, scope: Any, *values: Any) -> Any:
        return reduce(lambda a, b: _compile._call_ufunc(self._ufunc, (a, b), None, scope), values)


class _UnstridedStep(BuiltinFunc):  # type: ignore[misc]
    def call(self, _: Any) -> Any:
        return Constant(UNSTRIDED_STEP)


_prefetch = _Prefetch()


@rawkernel_helper
def prefetch_row(row: Any) -> None:
    threads = i32(jit.gridDim.x * jit.blockDim.x)
    for x in range(i32(first_column()) * SECTOR_PX, i32(row.shape[0]), threads * SECTOR_PX):
        _prefetch(row, x)


_BINDINGS: dict[str, Any] = {
    "WORD_PX": CudaBackend.word_px,
    "first_image": first_image,
    "image_step": image_step,
    "first_row": first_row,
    "row_step": row_step,
    "first_column": first_column,
    "column_step": column_step,
    "first_item": first_column,
    "item_step": column_step,
    "first_span": first_row,
    "span_step": row_step,
    "first_warp": first_warp,
    "warp_step": warp_step,
    "first_lane": first_lane,
    "lane_step": lane_step,
    "warp_sum": warp_sum,
    "prefetch": prefetch,
    "prefetch_row": prefetch_row,
    "atomic_add": jit.atomic_add,
    "atomic_min": jit.atomic_min,
    "atomic_max": jit.atomic_max,
    "atomic_cas": jit.atomic_cas,
    "min": _Extremum(cupy.fmin),
    "max": _Extremum(cupy.fmax),
    "cos": cupy.cos,
    "sin": cupy.sin,
    "exp": cupy.exp,
    "log": cupy.log,
    "sqrt": cupy.sqrt,
    "fabs": cupy.fabs,
    "rint": cupy.rint,
}
_STEPS = {"p": "image_step", "y": "row_step", "x": "column_step"}


def get_bindings(unstrided_axes: str) -> dict[str, Any]:
    """`unstrided_axes` has a letter for each axis with a thread for every index."""
    return _BINDINGS | {_STEPS[axis]: _UnstridedStep() for axis in unstrided_axes}
