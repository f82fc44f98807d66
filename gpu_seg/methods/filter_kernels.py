"""Taps and footprints, built once so that every back end's library filters alike."""

import math
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray


@lru_cache(maxsize=256)
def gaussian(sigma: float) -> NDArray[np.float32]:
    """Taps out to three sigmas, with a sum of one."""
    reach = max(round(3 * sigma), 1)
    taps = np.exp(-0.5 * (np.arange(-reach, reach + 1) / sigma) ** 2)
    return np.asarray(taps / taps.sum(), np.float32)


@lru_cache(maxsize=256)
def box(sigma: float) -> NDArray[np.float32]:
    """The fewest taps with this sigma and a sum of one: even, but for the two at the ends."""
    reach = max(math.ceil((math.sqrt(1 + 12 * sigma**2) - 1) / 2), 1)
    inner = np.arange(1 - reach, reach)
    end = np.sum(sigma**2 - inner**2) / (2 * (reach**2 - sigma**2))
    taps = np.pad(np.ones(len(inner)), 1, constant_values=end)
    return np.asarray(taps / taps.sum(), np.float32)


@lru_cache(maxsize=256)
def disc(radius: float) -> NDArray[np.uint8]:
    """The pixels within `radius`, and at least the four nearest."""
    limit = max(round(radius**2), 1)
    offsets = np.arange(-int(limit**0.5), int(limit**0.5) + 1)
    return np.asarray(offsets[:, None] ** 2 + offsets**2 <= limit, np.uint8)


def square(radius: float) -> NDArray[np.uint8]:
    """A square that reaches `radius` to each side, and at least one pixel."""
    side = 2 * max(round(radius), 1) + 1
    return np.ones((side, side), np.uint8)


def snap(length: float, steps_per_octave: int) -> float:
    """The nearest of a few lengths, so that similar fields get equal filters and share launches."""
    return float(2 ** (round(np.log2(length) * steps_per_octave) / steps_per_octave))
