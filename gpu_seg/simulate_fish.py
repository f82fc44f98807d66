"""Simulated two-colour DNA-FISH, with the artefacts that real fields have.

Each artefact is an option, and is absent by default.
"""

import cv2
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpu_seg.simulate import Scene, draw_spots

NUCLEUS_RADIUS_PX = 26
NUCLEUS_PITCH_PX = 68
NUCLEUS_LEVEL = 120.0
CHROMATIN = (1.5, 0.15)  # the sigma of the stain's texture in px, and its contrast
BACKGROUND_LEVEL = 12.0
GLOW_LEVEL = 20.0  # of a probe channel inside nuclei
TEXTURE_SIGMA_PX = 1.0
SIGNAL_AMPLITUDE = 110.0
AMPLITUDE_LOG_SIGMA = 0.15
SIGNAL_RING_RADII = 0.6  # signals lie around a circle of this many nuclear radii
FRAGMENTS_PER_SIGNAL = 3
NOISE_SIGMA = 2.0


def simulate_dna_fish(
    seed: int,
    *,
    grid: tuple[int, int] = (4, 4),
    signals: tuple[int, int, int] = (2, 2, 0),
    sigma: float = 1.5,
    texture: float = 0.0,
    bleed_through: float = 0.0,
    crosstalk: float = 0.0,
    irregularity: float = 0.0,
    jpeg_quality: int | None = None,
) -> Scene:
    """Simulate an 8-bit field whose channels are red, green and blue, with the nuclei in blue.

    Parameters
    ----------
    seed
        Equal seeds give equal scenes.
    grid
        The rows and columns of nuclei.
    signals
        How many red, green and fused signals each nucleus has.
    sigma
        Of a signal, in px.
    texture
        The standard deviation, in grey levels, of non-specific staining inside nuclei.
    bleed_through
        The fraction of the nuclear stain that appears in both probe channels.
    crosstalk
        The fraction of the green signals that appears in red.
    irregularity
        A signal is three fragments, scattered by this many sigmas.
    jpeg_quality
        From 1 to 100, to compress the image as a colour JPEG with subsampled chroma.

    Returns
    -------
    scene
        Its `image` has shape (3, height, width), and its `probes` have a `channel`, 0 or 1.
    """
    rng = np.random.default_rng(seed)
    shape = grid[0] * NUCLEUS_PITCH_PX, grid[1] * NUCLEUS_PITCH_PX
    centers = (np.argwhere(np.ones(grid)) + 0.5) * NUCLEUS_PITCH_PX
    centers += rng.uniform(-4, 4, centers.shape)
    labels = np.zeros(shape, np.int32)
    for label, (y, x) in enumerate(np.rint(centers).astype(int).tolist(), 1):
        cv2.circle(labels, (x, y), NUCLEUS_RADIUS_PX, (label,), -1)
    inside = cv2.GaussianBlur((labels > 0).astype(np.float32), (0, 0), 1.0)

    def draw_texture(sigma_px: float) -> NDArray[np.float64]:
        noise = np.asarray(cv2.GaussianBlur(rng.normal(size=shape), (0, 0), sigma_px), np.float64)
        return noise / noise.std()

    probes = _place_signals(rng, centers, signals, sigma)
    fragments = probes.loc[probes.index.repeat(FRAGMENTS_PER_SIGNAL)].copy()
    shifts = rng.normal(0, irregularity * sigma, (len(probes), FRAGMENTS_PER_SIGNAL, 2))
    fragments[["y", "x"]] += (shifts - shifts.mean(axis=1, keepdims=True)).reshape(-1, 2)
    fragments["intensity"] /= FRAGMENTS_PER_SIGNAL
    red, green = (draw_spots(shape, fragments[fragments["channel"] == c], sigma) for c in (0, 1))

    stain = NUCLEUS_LEVEL * inside * (1 + CHROMATIN[1] * draw_texture(CHROMATIN[0]))
    channels = [
        own
        + bleed_through * stain
        + inside * (GLOW_LEVEL + texture * draw_texture(TEXTURE_SIGMA_PX))
        for own in (red + crosstalk * green, green)
    ]
    noisy = rng.normal(BACKGROUND_LEVEL + np.stack([*channels, stain]), NOISE_SIGMA)
    image = np.clip(np.rint(noisy), 0, 255).astype(np.uint8)
    if jpeg_quality is not None:
        image = _compress_jpeg(image, jpeg_quality)
    return Scene(image, labels.astype(np.uint32), probes)


def _place_signals(
    rng: np.random.Generator,
    centers: NDArray[np.float64],
    signals: tuple[int, int, int],
    sigma: float,
) -> pd.DataFrame:
    """Return the table of `Scene.probes`. A fused signal has a row in each channel."""
    kinds = [(0,)] * signals[0] + [(1,)] * signals[1] + [(0, 1)] * signals[2]
    rows = []
    for label, center in enumerate(centers, 1):
        turns = (rng.random() + rng.permutation(len(kinds))) / max(len(kinds), 1)
        for channels, angle in zip(kinds, 2 * np.pi * turns, strict=True):
            direction = np.array([np.sin(angle), np.cos(angle)])
            y, x = center + SIGNAL_RING_RADII * NUCLEUS_RADIUS_PX * direction
            for channel in channels:
                amplitude = SIGNAL_AMPLITUDE * rng.lognormal(0, AMPLITUDE_LOG_SIGMA)
                rows.append((channel, label, y, x, amplitude * 2 * np.pi * sigma**2))
    table = pd.DataFrame(rows, columns=["channel", "nucleus", "y", "x", "intensity"], dtype=float)
    return table.astype({"channel": np.int64, "nucleus": np.int64})


def _compress_jpeg(image: NDArray[np.uint8], quality: int) -> NDArray[np.uint8]:
    """Return a (3, height, width) RGB `image` as it is after saving with `quality`."""
    blue_first = np.dstack(list(image[::-1]))
    _, encoded = cv2.imencode(".jpg", blue_first, (cv2.IMWRITE_JPEG_QUALITY, quality))
    decoded = np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR), np.uint8)
    return np.ascontiguousarray(np.moveaxis(decoded, -1, 0)[::-1])
