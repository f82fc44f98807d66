"""The intrinsics that let one Python function compile under both Numba and CuPy.

The definitions here are the CPU's: one thread visits every index, a warp has one lane, and
an atomic is a plain write. `backends.cuda.intrinsics` rebinds each name for the GPU.
`docs/architecture.md` lists the rules that a kernel must follow.
"""

import math
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, event
from numba.extending import intrinsic

type Array = Any
"""A C-contiguous array in the memory of the back end that runs the kernel."""

# The two compilers promote types differently, so kernels cast wherever it matters.
f32: Callable[[Any], float] = cast(Any, np.float32)
f64: Callable[[Any], float] = cast(Any, np.float64)
i16: Callable[[Any], int] = cast(Any, np.int16)
i32: Callable[[Any], int] = cast(Any, np.int32)
i64: Callable[[Any], int] = cast(Any, np.int64)
u32: Callable[[Any], int] = cast(Any, np.uint32)
u64: Callable[[Any], int] = cast(Any, np.uint64)

WORD_PX = 32  # pixels that are tested at once, each for one bit of a word
PREFETCH_SPANS = 24  # the prefetch distance: past the next row, which some kernels read
HUGE = 1e30  # CuPy cannot write infinity as a literal

cos = math.cos
sin = math.sin
exp = math.exp
log = math.log
sqrt = math.sqrt
fabs = math.fabs
rint = np.rint

# Kernels never raise or allocate, so they need neither division checks nor reference counts.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False}

# Numba's cache watches only a kernel's own file, so the cached name carries this file's digest.
_DIGEST = zlib.crc32(Path(__file__).read_bytes())


def rawkernel[F: Callable[..., None]](function: F) -> F:
    """Mark a kernel. Numba compiles it on first use and keeps the result on disk."""
    function.__qualname__ += f"_{_DIGEST:x}"
    return compile_cached(function, **_OPTIONS)


def compile_cached[F: Callable[..., Any]](function: F, **options: Any) -> F:
    """Apply `numba.njit` without the GIL, with a cache on disk wherever one can be written."""
    try:
        return cast(F, numba.njit(cache=True, nogil=True, **options)(function))
    except RuntimeError:  # both the installation and the home directory are read-only
        return cast(F, numba.njit(nogil=True, **options)(function))


@contextmanager
def watch_compilation(on_first_compile: Callable[[], None]) -> Iterator[None]:
    """Within this context, call `on_first_compile` once if a kernel is not in Numba's cache."""
    notify = cache(on_first_compile)

    class Listener(event.Listener):  # type: ignore[misc]
        def on_start(self, _: object) -> None:
            notify()

        def on_end(self, _: object) -> None:
            pass

    with event.install_listener("numba:compile", Listener()):
        yield


def rawkernel_helper[F: Callable[..., Any]](function: F) -> F:
    """Mark a function that kernels call. It lives in their file or in this one."""
    return cast(F, numba.njit(forceinline=True, **_OPTIONS)(function))


def rawkernel_reduction[F: Callable[..., Any]](function: F) -> F:
    """A helper whose sums the CPU may reorder, so that it can add several at once."""
    return cast(F, numba.njit(forceinline=True, fastmath={"reassoc"}, **_OPTIONS)(function))


def _get_zero() -> int:
    return 0


def _get_one() -> int:
    return 1


# Starts and steps of grid-stride loops. A kernel loops over pixels (image, row, column), or spans
# and their columns, or items, or gives each task to a warp whose lanes share it.
first_image = first_row = first_column = rawkernel_helper(_get_zero)
first_span = first_item = first_warp = first_lane = first_image
image_step = row_step = column_step = rawkernel_helper(_get_one)
span_step = item_step = warp_step = lane_step = image_step


@rawkernel_helper
def warp_sum(value: float) -> float:
    """Return the sum of `value` over the warp's lanes, in every lane."""
    return value


@rawkernel_helper
def atomic_add(array: Array, index: Any, value: int) -> int:
    """Add to an element and return its previous value."""
    previous: int = array[index]
    array[index] = previous + value
    return previous


@rawkernel_helper
def atomic_min(array: Array, index: Any, value: int) -> int:
    """Lower an element to `value` and return its previous value."""
    previous: int = array[index]
    array[index] = min(previous, value)
    return previous


@rawkernel_helper
def atomic_max(array: Array, index: Any, value: int) -> int:
    """Raise an element to `value` and return its previous value."""
    previous: int = array[index]
    array[index] = max(previous, value)
    return previous


@rawkernel_helper
def atomic_cas(array: Array, index: Any, expected: int, value: int) -> int:
    """Store `value` if the element holds `expected`, and return its previous value."""
    previous: int = array[index]
    if previous == expected:
        array[index] = value
    return previous


@rawkernel_helper
def unravel_index(batch: Array, position: int) -> tuple[int, int, int]:
    """Return the image, y and x of a flat `position`. 32-bit division is the faster."""
    line = u32(position) // u32(batch.shape[2])
    image = u32(line) // u32(batch.shape[1])
    return (
        i64(image),
        i64(line) - i64(image) * i64(batch.shape[1]),
        i64(position) - i64(line) * i64(batch.shape[2]),
    )


@rawkernel_helper
def get_span(spans: Array, index: int) -> tuple[int, int]:
    """Return a span's flat start and stop. The unsigned casts remove Numba's wraparound checks."""
    start = i64(u32(spans[index, 0]))
    return start, start + i64(u32(spans[index, 1]))


def _type_prefetch(_: Any, array: Any, position: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        function_type = ir.FunctionType(ir.VoidType(), [address.type, *[cgutils.int32_t] * 3])
        function = builder.module.declare_intrinsic("llvm.prefetch", [address.type], function_type)
        for_reading, into_every_cache, as_data = map(cgutils.int32_t, (0, 3, 1))
        builder.call(function, [address, for_reading, into_every_cache, as_data])
        return context.get_dummy_value()

    return numba.void(array, numba.int64), emit


prefetch: Callable[[Array, int], None] = intrinsic(_type_prefetch)
"""Prefetch a flat position of a batch. One out of bounds is harmless."""


@rawkernel_helper
def prefetch_span(batch: Array, spans: Array, index: int) -> None:
    """Prefetch span `index`, whose address the hardware prefetcher cannot predict."""
    start, stop = get_span(spans, clamp_index(index, spans.shape[0]))
    prefetch(batch, start)
    prefetch(batch, (start + stop) >> 1)
    prefetch(batch, stop)


@rawkernel_helper
def prefetch_patch(batch: Array, peaks: Array, index: int, radius: int) -> None:
    """Prefetch the pixels within `radius` of peak `index`."""
    centre = i64(peaks[clamp_index(index, peaks.shape[0]), 0])
    for step in range(2 * radius + 1):
        position = centre + (step - radius) * i64(batch.shape[2])
        prefetch(batch, position - radius)
        prefetch(batch, position + radius)


@rawkernel_helper
def prefetch_row(row: Array) -> None:
    """Prefetch `row` on a GPU, whose threads would stall on each load. A CPU needs no hint."""


@rawkernel_helper
def get_neighbor(position: int, side: int, width: int) -> int:
    """Return the flat position above, left, right or below, for `side` from 0 to 3."""
    down = i64(side == 3) - i64(side == 0)
    return u32(i64(position) + down * width + i64(side == 2) - i64(side == 1))


@rawkernel_helper
def find_root(links: Array, start: int) -> int:
    root = u32(start)
    while u32(links[root]) != root:
        root = u32(links[root])
    return i64(root)


@rawkernel_helper
def join(links: Array, first: int, second: int) -> None:
    """Lock-free union. The lower root becomes the parent, and a lost race retries from its link."""
    a = find_root(links, first)
    b = find_root(links, second)
    while a != b:
        higher = max(a, b)
        b = min(a, b)
        a = i64(atomic_min(links, higher, i32(b)))
        if a == higher:
            return


@rawkernel_helper
def clamp_index(index: int, length: int) -> int:
    return u64(min(max(i64(index), i64(0)), i64(length) - 1))


@rawkernel_helper
def get_pixel(image: Array, y: int, x: int) -> float:
    """Return a pixel as float64, with `y` and `x` clamped to the image."""
    return f64(image[clamp_index(y, image.shape[0]), clamp_index(x, image.shape[1])])


@rawkernel_helper
def find_highest_neighbor(image: Array, y: int, x: int) -> tuple[int, int]:
    """Return the y and x of the 3 x 3 maximum. A tie goes to the centre, then to the first."""
    best, best_y, best_x = image[y, x], i64(y), i64(x)
    for index in range(9):
        v = i64(clamp_index(y - 1 + index // 3, image.shape[0]))
        u = i64(clamp_index(x - 1 + index % 3, image.shape[1]))
        value = image[u64(v), u64(u)]
        best_y = v if value > best else best_y
        best_x = u if value > best else best_x
        best = max(best, value)
    return best_y, best_x


@rawkernel_helper
def is_maximum(image: Array, y: int, x: int) -> bool:
    """Return whether no neighbour is higher, and none earlier in raster order is as high."""
    value = image[y, x]
    is_top, is_left = y == 0, x == 0
    above = image[u64(y - 1 + i64(is_top))]
    row = image[u64(y)]
    below = image[u64(y + i64(y + 1 < image.shape[0]))]
    west, centre, east = u64(x - 1 + i64(is_left)), u64(x), u64(x + i64(x + 1 < image.shape[1]))
    # Clamped indices repeat a pixel, so the strict comparisons are skipped at the top and left.
    exceeds_above = is_top | (max(above[west], above[centre], above[east]) < value)
    return bool(
        exceeds_above
        & (is_left | (row[west] < value))
        & (max(row[east], below[west], below[centre], below[east]) <= value)
    )


@rawkernel_helper
def count_trailing_zeros(word: int) -> int:
    """Return the index of the lowest set bit of `word`, by counting the bits below it."""
    count = (word & -word) - 1
    count -= (count >> 1) & 0x55555555
    count = (count & 0x33333333) + ((count >> 2) & 0x33333333)
    return ((((count + (count >> 4)) & 0x0F0F0F0F) * 0x01010101) >> 24) & 0xFF


@rawkernel_helper
def sharpen(value: float, blurred: float, amount: float) -> float:
    """Unsharp masking. The float64 product is exact, so a fused multiply-add changes nothing."""
    return f32(f64(value) + f64(f32(amount)) * f64(value - blurred))


@rawkernel_helper
def clamp_stop(stop: int, length: int) -> int:
    """Return `min(stop, length)` for an axis's length. CUDA's own overloads are ambiguous."""
    return i64(stop) if stop < length else i64(length)
