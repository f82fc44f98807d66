"""The difference of two blurs on the CPU, a row at a time, so that no blur leaves the cache."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from gpu_seg.kernels.intrinsics import Array, compile_cached, f32

TAP_PAIRS = 3  # added in one pass along a row

# A multiplication and an addition may be fused, as in OpenCV.
_OPTIONS: dict[str, Any] = {"fastmath": {"contract"}, "error_model": "numpy", "_nrt": False}

type _Triple[T] = tuple[T, T, T]


def _compile[F: Callable[..., Any]](**options: bool) -> Callable[[F], F]:
    return numba.njit(**_OPTIONS, **options)


@_compile(forceinline=True)
def _reflect_index(index: int, length: int) -> int:
    while index < 0 or index >= length:
        index = -1 - index if index < 0 else 2 * length - 1 - index
    return index


@_compile(forceinline=True)
def _add_tap_pairs(
    out: Array, before: _Triple[Array], after: _Triple[Array], taps: Array, sign: float
) -> None:
    (a, b, c), (d, e, f) = before, after
    near, middle, far = sign * taps[0], sign * taps[1], sign * taps[2]
    for x in range(len(out)):
        out[x] += (a[x] + d[x]) * near + (b[x] + e[x]) * middle + (c[x] + f[x]) * far


@_compile(forceinline=True)
def _get_rows(image: Array, y: int, step: int) -> _Triple[Array]:
    return (
        image[_reflect_index(y, len(image))],
        image[_reflect_index(y + step, len(image))],
        image[_reflect_index(y + 2 * step, len(image))],
    )


@_compile()
def _add_blur(image: Array, y: int, taps: Array, sign: float, line: Array, out: Array) -> None:
    """Blur along y into the middle of `line`, mirror that to either side, and blur along x."""
    radius, width, pixels, centre = len(taps) - 1, image.shape[1], image[y], taps[0]
    row = line[radius : radius + width]
    for x in range(width):
        row[x] = pixels[x] * centre
    for k in range(1, radius, TAP_PAIRS):
        _add_tap_pairs(
            row, _get_rows(image, y - k, -1), _get_rows(image, y + k, 1), taps[k:], f32(1)
        )
    for k in range(radius):
        line[k] = row[_reflect_index(k - radius, width)]
        line[radius + width + k] = row[_reflect_index(width + k, width)]
    for x in range(width):
        out[x] = row[x] * centre if sign > 0 else out[x] - row[x] * centre
    for k in range(1, radius, TAP_PAIRS):
        before = line[radius - k :], line[radius - k - 1 :], line[radius - k - 2 :]
        after = line[radius + k :], line[radius + k + 1 :], line[radius + k + 2 :]
        _add_tap_pairs(out, before, after, taps[k:], sign)


def _band_pass_rows(batch: Array, fine: Array, broad: Array, line: Array, out: Array) -> None:
    for index in range(batch.shape[0]):
        for y in range(batch.shape[1]):
            _add_blur(batch[index], y, fine, f32(1), line, out[index, y])
            _add_blur(batch[index], y, broad, f32(-1), line, out[index, y])


_band_pass = compile_cached(_band_pass_rows, **_OPTIONS)


def band_pass(
    batch: Array, fine: NDArray[np.float32], broad: NDArray[np.float32], out: Array
) -> Array:
    fine, broad = _get_half_taps(fine), _get_half_taps(broad)
    _band_pass(batch, fine, broad, np.empty(batch.shape[2] + 2 * len(broad), np.float32), out)
    return out


def _get_half_taps(taps: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return the centre tap and those after it, zero-padded to whole groups of `TAP_PAIRS`."""
    radius = len(taps) // 2
    return np.append(taps[radius:], np.zeros(-radius % TAP_PAIRS, np.float32))
