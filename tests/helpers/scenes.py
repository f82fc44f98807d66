"""Small synthetic images with known ground truth."""

import numpy as np
import pandas as pd
from scipy import ndimage

from gpu_seg.simulate import draw_spots
from gpu_seg.validation.metrics import score_nuclei, score_spots


def draw_ellipses(shape, centres, radius=12, ratio=1.0):
    """Return uint32 labels from 1, one for each (y, x). `ratio` is width over height."""
    labels = np.zeros(shape, np.uint32)
    extent = int(radius * max(ratio, 1)) + 1
    for label, (y, x) in enumerate(centres, 1):
        box = np.s_[max(y - extent, 0) : y + extent + 1, max(x - extent, 0) : x + extent + 1]
        dy, dx = np.indices(labels[box].shape)
        dy, dx = dy + box[0].start - y, dx + box[1].start - x
        labels[box][dy**2 + (dx / ratio) ** 2 <= radius**2] = label
    return labels


def make_lattice(shape, step, seed=0, jitter=0.15):
    """Return (n, 2) integer centres `step` px apart, each moved by up to `jitter` steps."""
    y, x = np.mgrid[
        step // 2 : shape[0] - step // 3 : step, step // 2 : shape[1] - step // 3 : step
    ]
    centres = np.stack([y.ravel(), x.ravel()], axis=1)
    max_shift = int(jitter * step)
    return centres + np.random.default_rng(seed).integers(-max_shift, max_shift + 1, centres.shape)


def add_camera_noise(signal, seed=0, background=200, noise=12):
    """Return `signal` plus an offset and Gaussian noise of sigma `noise`, as 12-bit uint16."""
    deviates = np.random.default_rng(seed).standard_normal(signal.shape, np.float32)
    return np.clip(np.rint(background + signal + noise * deviates), 1, 4095).astype(np.uint16)


def render_nuclei(labels, level=1000):
    """Return a noise-free float32 image with intensity `level` on `labels`, blurred by 1 px."""
    return ndimage.gaussian_filter((labels > 0).astype(np.float32), 1.0) * level


def render_spots(shape, centres, peak=300, sigma=1.3):
    """Return a noise-free float32 image with a Gaussian of amplitude `peak` at each (y, x)."""
    table = pd.DataFrame(np.reshape(centres, (-1, 2)), columns=["y", "x"], dtype=float)
    return draw_spots(shape, table.assign(intensity=peak * 2 * np.pi * sigma**2), sigma)


def make_nuclei_scene(shape=(300, 400), step=50, radius=12, seed=0):
    """Return a noisy image of round nuclei on a lattice, and its labels."""
    labels = draw_ellipses(shape, make_lattice(shape, step, seed), radius)
    return add_camera_noise(render_nuclei(labels), seed), labels


def make_two_channel_scene(shape=(300, 400), seed=0, step=50):
    """Return a (2, height, width) image of nuclei with one central probe each, and the centres."""
    centres = make_lattice(shape, step, seed)
    nuclei = add_camera_noise(render_nuclei(draw_ellipses(shape, centres)), seed)
    return np.stack([nuclei, add_camera_noise(render_spots(shape, centres), seed + 1)]), centres


def compute_match_fraction(actual, expected, iou=0.9):
    """Return the objects that match above `iou`, as a fraction of the larger object count."""
    score = score_nuclei(np.asarray(actual), np.asarray(expected), iou)
    return score.correct / max(score.true, score.found)


def score_probe_table(table, centres, radius=1.5):
    """Return the `SpotScore` of the columns y and x of `table` against `centres`."""
    return score_spots(table[["y", "x"]].to_numpy(), np.reshape(centres, (-1, 2)), radius)
