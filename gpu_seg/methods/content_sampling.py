"""A sample of the windows that hold the specimen, wherever it lies on the slide."""

import math

import cv2
import numpy as np

from gpu_seg.backends import Backend
from gpu_seg.core.geometry import SAMPLE_WINDOW_PX, spread_windows
from gpu_seg.core.images import Image, read_windows, to_host
from gpu_seg.methods.protocols import Estimate, Parameters
from gpu_seg.methods.sampling import (
    MAX_COMPLETE_PIXELS,
    SAMPLED_FRACTION,
    WINDOWS_PER_ROUND,
    Estimator,
    Sample,
    Window,
    estimate_from_sample,
)

MAX_SEARCHED_WINDOWS = 1024
MIN_SPECIMEN_CONTENT = 0.03  # the search ends once enough windows have this much
MIN_RELATIVE_CONTENT = 0.3  # of the best window's, for a window to be in the sample

BLOCK_PX = 4
EDGE_SIGMAS = 6.0
QUIET_QUANTILE = 0.25
QUIET_SIGMAS = 0.319  # that quantile of the magnitude of a standard normal variable
MAX_CORRELATION_GAIN = 4.0  # blocks that differ by more multiples of white noise show texture
NOISE_STRIDE = 7


def measure_content(window: Window) -> float:
    """Return the fraction of adjacent blocks of `window` that differ by more than noise would.

    It does not depend on the brightness, so dim tissue outweighs a few bright specks on glass.
    """
    pixels = to_host(window)
    if pixels.dtype.kind == "f":
        pixels = np.where(np.isfinite(pixels), pixels, 0)
    height, width = (size // BLOCK_PX for size in pixels.shape)
    if min(height, width) < 2:
        return 0.0
    pixels = pixels[: height * BLOCK_PX, : width * BLOCK_PX].astype(np.float32)
    blocks = cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA)
    steps = np.abs(np.concatenate([np.diff(blocks, axis=axis).ravel() for axis in (0, 1)]))
    varying = steps[::NOISE_STRIDE][steps[::NOISE_STRIDE] > 0]
    if not varying.size:
        return float(np.mean(steps > 0))
    index = int(QUIET_QUANTILE * varying.size)
    quiet = np.partition(varying, index)[index] / QUIET_SIGMAS
    white = np.abs(np.diff(pixels[::NOISE_STRIDE])).mean() * math.sqrt(math.pi / 2) / BLOCK_PX
    return float(np.mean(steps > EDGE_SIGMAS * min(quiet, MAX_CORRELATION_GAIN * white)))


def estimate_from_content[P: Parameters](
    backend: Backend, image: Image, estimator: Estimator[P]
) -> Estimate[P]:
    """Apply `estimator` to the windows of `image` that have the most content.

    Windows are read in an evenly spread order until enough hold a specimen, so a full slide costs
    no more reading than its sample. Only the best are kept in memory.
    """
    height, width = image.shape
    if height * width <= MAX_COMPLETE_PIXELS:
        return estimate_from_sample(backend, image, estimator)
    size = int(np.clip(SAMPLED_FRACTION * height * width / SAMPLE_WINDOW_PX**2, *WINDOWS_PER_ROUND))
    boxes = spread_windows(height, width, MAX_SEARCHED_WINDOWS + 1)
    best: list[tuple[float, Window]] = []
    nonempty_count = 0
    for start in range(0, min(len(boxes), MAX_SEARCHED_WINDOWS), size):
        windows = read_windows(image, boxes[start : start + size])
        contents = list(map(measure_content, windows))
        nonempty_count += sum(content > 0 for content in contents)
        best = sorted([*best, *zip(contents, windows, strict=True)], key=lambda pair: -pair[0])
        del best[2 * size :]
        if sum(content >= MIN_SPECIMEN_CONTENT for content, _ in best) >= size:
            break

    # If the best windows hold only a scratch or the edge of the coverslip, the next best follow.
    is_complete = len(boxes) <= MAX_SEARCHED_WINDOWS and start + size >= len(boxes)
    is_complete &= nonempty_count <= len(best)
    while best:
        limit = MIN_RELATIVE_CONTENT * best[0][0]
        windows = [window for content, window in best[:size] if content >= limit]
        parameters, _ = estimator(Sample.from_windows(backend, windows))
        if parameters is not None:
            return Estimate(parameters, is_complete=False)
        del best[: len(windows)]
    return Estimate(None, is_complete)
