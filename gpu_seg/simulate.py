"""Simulated FISH fields with known truth, drawn after the images of Restif (2006).

A field is 8 bit. It holds about six textured nuclei of radius 35 to 60 px, up to threefold
apart in brightness, each with an exponential glow. A quarter have a deep notch and a third
touch another. Each holds about 23 probes, tenfold apart in brightness, and the probe
channel has grainy clumps of unbound probe.
"""

from dataclasses import dataclass

import cv2
import numpy as np
import pandas as pd
from numpy.typing import NDArray

type Image = NDArray[np.float32]
type Mask = NDArray[np.bool_]

FIELD_SHAPE = (520, 696)
RADII_PX = (35.0, 60.0)
NUCLEUS_LEVELS = (60.0, 180.0)
LEVEL_BETA = 0.35  # the beta distribution's shape: below 1, levels lie near the two limits
GLOW_FRACTIONS = (0.3, 0.45)  # of a nucleus's level, at its boundary
GLOW_LENGTHS_PX = (8.0, 18.0)
CONTACT_FRACTIONS = (0.005, 0.035)  # of a touching nucleus's area, lost to its neighbour
DEEP_CONTACT_FRACTIONS = (0.005, 0.15)
NOTCHED_FRACTION = 0.25
TOUCHING_FRACTION = 0.2  # of added nuclei; each makes two touch, so a third touch in all
PROBES_PER_NUCLEUS = 23
PROBE_SIGMA_PX = 1.3
PROBE_PEAKS = (22.0, 220.0)
PROBE_SPACING_PX = 6.0
CLUMP_RADII_PX = (5.0, 9.0)
EMPTY_FRACTION = 0.1  # of the fields of a slide


@dataclass(frozen=True)
class Scene:
    """A simulated image and its ground truth.

    `image` has shape (2, height, width): the nuclear channel and the probe channel. `labels` has
    shape (height, width). `probes` has a row for each probe: `nucleus`, `y` and `x` in px, and
    integrated `intensity` in grey levels.
    """

    image: NDArray[np.uint8]
    labels: NDArray[np.uint32]
    probes: pd.DataFrame


def simulate_field(
    seed: int,
    *,
    nuclei: int | None = None,
    shape: tuple[int, int] = FIELD_SHAPE,
    probe_gain: float = 1.0,
    rare_gain: float = 1.0,
    deep_contacts: bool = False,
) -> Scene:
    """Simulate one field of view.

    Parameters
    ----------
    seed
        Equal seeds give equal scenes.
    nuclei
        How many nuclei to try to place; four to eight by default. One that has no room is skipped.
    shape
        Height and width in px.
    probe_gain
        A factor on the intensity of every probe.
    rare_gain
        A further factor on the probes of nucleus 1.
    deep_contacts
        The harder level: a nucleus bulges into another by up to 15% of its area, and each darkens
        by 40% over its outer 5 px.
    """
    rng = np.random.default_rng(seed)
    count = int(rng.integers(4, 9)) if nuclei is None else nuclei
    labels = _place_nuclei(rng, shape, count, deep_contacts)
    stain = _render_nuclei(rng, labels, deep_contacts)
    clumps, clump_mask = _render_clumps(rng, shape)
    probes = _place_probes(rng, labels, clump_mask)
    probes["intensity"] *= probe_gain * np.where(probes["nucleus"] == 1, rare_gain, 1)
    signal = 8 + 0.06 * stain + clumps + draw_spots(shape, probes, PROBE_SIGMA_PX)
    return Scene(_add_camera_noise(rng, np.stack([12 + stain, signal])), labels, probes)


def simulate_slide(
    seed: int, rows: int, columns: int, *, probe_gain: float = 1.0, rare_gain: float = 1.0
) -> Scene:
    """Simulate a mosaic of `rows` x `columns` fields of `FIELD_SHAPE`, about one in ten empty.

    `probe_gain` and `rare_gain` are as in `simulate_field`. The slide has one rare nucleus.
    """
    rng = np.random.default_rng(seed)
    height, width = FIELD_SHAPE
    image = np.empty((2, rows * height, columns * width), np.uint8)
    labels = np.empty(image.shape[1:], np.uint32)
    probe_tables, nucleus_count = [], 0
    for row, column in np.ndindex(rows, columns):
        empty = rng.random() < EMPTY_FRACTION
        field = simulate_field(
            int(rng.integers(2**32)),
            nuclei=0 if empty else None,
            probe_gain=probe_gain,
            rare_gain=1.0 if nucleus_count else rare_gain,
        )
        top, left = row * height, column * width
        image[:, top : top + height, left : left + width] = field.image
        labels[top : top + height, left : left + width] = (field.labels + nucleus_count) * (
            field.labels > 0
        )
        shift = {"nucleus": nucleus_count, "y": top, "x": left, "intensity": 0}
        probe_tables.append(field.probes + pd.Series(shift))
        nucleus_count += int(field.labels.max())
    return Scene(image, labels, pd.concat(probe_tables, ignore_index=True))


def simulate_tissue(
    seed: int, shape: tuple[int, int] = (480, 640)
) -> tuple[NDArray[np.uint8], Mask]:
    """Return a uint8 grey biopsy of `shape` (height, width), and the mask of its bone.

    Smooth trabeculae lie in textured marrow, with white fat cells.
    """
    rng = np.random.default_rng(seed)

    def draw_noise(sigma: float) -> Image:
        noise = _blur_image(rng.normal(size=shape), sigma)
        return noise / noise.std()

    bone, fat = draw_noise(28) > 0.8, draw_noise(9) > 0.9
    intensities = np.select([bone, fat], [140 + 4 * draw_noise(2), 240], 175 + 40 * draw_noise(1.5))
    return np.clip(_blur_image(np.minimum(intensities, 240), 0.7) + draw_noise(0.3), 1, 255).astype(
        np.uint8
    ), bone


def draw_spots(shape: tuple[int, int], spots: pd.DataFrame, sigma: float) -> Image:
    """Return a float32 image of `shape` with a Gaussian of `sigma` px for each row of `spots`.

    `spots` has the columns `y`, `x` and integrated `intensity`.
    """
    extent = int(np.ceil(4 * sigma))
    offsets = np.arange(-extent, extent + 1)
    y, x, intensity = (
        spots[name].to_numpy(float)[:, None, None] for name in ("y", "x", "intensity")
    )
    rows = np.rint(y).astype(int) + offsets[:, None]
    columns = np.rint(x).astype(int) + offsets
    intensities = intensity * np.exp(-((rows - y) ** 2 + (columns - x) ** 2) / (2 * sigma**2))
    canvas = np.zeros((shape[0] + 2 * extent + 1, shape[1] + 2 * extent + 1), np.float32)
    np.add.at(canvas, (rows + extent, columns + extent), intensities / (2 * np.pi * sigma**2))
    return canvas[extent : extent + shape[0], extent : extent + shape[1]]


def _blur_image(image: NDArray[np.generic], sigma: float) -> Image:
    return np.asarray(cv2.GaussianBlur(image.astype(np.float32), (0, 0), sigma), np.float32)


def _compute_inner_distance(mask: Mask) -> Image:
    distance = cv2.distanceTransform(mask.astype(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    return np.asarray(distance, np.float32)


def _draw_nucleus_mask(rng: np.random.Generator) -> Mask:
    """Return a perturbed ellipse, sometimes with a deep notch, centred in a square of odd side."""
    radius = rng.uniform(*RADII_PX)
    extent = int(1.5 * radius)
    y, x = np.mgrid[-extent : extent + 1, -extent : extent + 1]
    angle = np.arctan2(y, x)
    boundary_radii = np.ones(angle.shape)
    for harmonic, max_amplitude in ((2, 0.18), (3, 0.06), (4, 0.03), (5, 0.02)):
        boundary_radii += rng.uniform(0, max_amplitude) * np.cos(
            harmonic * angle + rng.uniform(0, 2 * np.pi)
        )
    if rng.random() < NOTCHED_FRACTION:
        off_axis = np.angle(np.exp(1j * (angle - rng.uniform(0, 2 * np.pi))))
        boundary_radii *= 1 - rng.uniform(0.45, 0.7) * np.exp(
            -((off_axis / rng.uniform(0.3, 0.5)) ** 2)
        )
    return np.asarray(np.hypot(y, x) <= radius * boundary_radii)


def _place_nuclei(
    rng: np.random.Generator, shape: tuple[int, int], nucleus_count: int, deep_contacts: bool
) -> NDArray[np.uint32]:
    """Return labels in which each nucleus is either apart from the others or touches one."""
    labels = np.zeros(shape, np.uint32)
    contact_fractions = DEEP_CONTACT_FRACTIONS if deep_contacts else CONTACT_FRACTIONS
    for _ in range(nucleus_count):
        mask = _draw_nucleus_mask(rng)
        if len(mask) >= min(shape):
            continue
        touching = labels.any() and rng.random() < TOUCHING_FRACTION
        footprint = mask if touching else _compute_inner_distance(~mask) <= 6
        overlap = (
            cv2.matchTemplate(
                (labels > 0).astype(np.float32), footprint.astype(np.float32), cv2.TM_CCORR
            )
            / mask.sum()
        )
        min_overlap, max_overlap = contact_fractions if touching else (-1, 5e-5)
        positions = np.argwhere((overlap > min_overlap) & (overlap < max_overlap))
        if len(positions):
            top, left = positions[rng.choice(len(positions))]
            window = labels[top : top + len(mask), left : left + len(mask)]
            window[mask & (window == 0)] = labels.max() + 1
    return labels


def _render_nuclei(
    rng: np.random.Generator, labels: NDArray[np.uint32], deep_contacts: bool
) -> Image:
    """Return textured nuclei that dim toward their boundaries, with the glow of Eq. 3."""
    texture = np.zeros(labels.shape, np.float32)
    for sigma_px, contrast in ((2.0, 0.07), (6.0, 0.08)):
        noise = _blur_image(rng.normal(size=labels.shape), sigma_px)
        texture += contrast * noise / noise.std()
    interiors, glow = np.zeros_like(texture), np.zeros_like(texture)
    for label in range(1, int(labels.max()) + 1):
        mask = labels == label
        level = np.exp(np.interp(rng.beta(LEVEL_BETA, LEVEL_BETA), (0, 1), np.log(NUCLEUS_LEVELS)))
        depth = _compute_inner_distance(mask)
        dimming = 0.4 * np.maximum(1 - depth / 5, 0) if deep_contacts else 0.35 * np.exp(-depth / 4)
        thickness = 1 - dimming
        interiors += mask * level * thickness * (1 + texture)
        glow_fraction, decay_px = rng.uniform(*GLOW_FRACTIONS), rng.uniform(*GLOW_LENGTHS_PX)
        glow += glow_fraction * level * np.exp(-_compute_inner_distance(~mask) / decay_px)
    return _blur_image(np.where(labels > 0, interiors, glow), 1.2)


def _render_clumps(rng: np.random.Generator, shape: tuple[int, int]) -> tuple[Image, Mask]:
    """Return clumps of unbound probe, with maxima 2 to 3 px apart, and a mask around them."""
    y, x = np.ogrid[: shape[0], : shape[1]]
    intensities, clump_mask = np.zeros(shape, np.float32), np.zeros(shape, bool)
    for _ in range(rng.integers(2, 7)):
        distance = np.hypot(y - rng.uniform(0, shape[0]), x - rng.uniform(0, shape[1]))
        radius = rng.uniform(*CLUMP_RADII_PX)
        intensities += rng.uniform(50, 150) * _blur_image(distance < radius, 1.0)
        clump_mask |= distance < radius + PROBE_SPACING_PX
    return intensities * rng.uniform(0.3, 1.5, shape).astype(np.float32), clump_mask


def _place_probes(
    rng: np.random.Generator, labels: NDArray[np.uint32], clump_mask: Mask
) -> pd.DataFrame:
    """Return the table of `Scene.probes`, with probes apart from each other and from clumps."""
    rows: list[tuple[float, ...]] = []
    for label in range(1, int(labels.max()) + 1):
        candidates = np.argwhere((_compute_inner_distance(labels == label) > 4) & ~clump_mask)
        for _ in range(rng.integers(PROBES_PER_NUCLEUS - 3, PROBES_PER_NUCLEUS + 4)):
            if not len(candidates):
                break
            position = rng.choice(candidates) + rng.uniform(-0.5, 0.5, 2)
            peak = np.exp(rng.uniform(*np.log(PROBE_PEAKS)))
            rows.append((label, *position, peak * 2 * np.pi * PROBE_SIGMA_PX**2))
            candidates = candidates[np.hypot(*(candidates - position).T) > PROBE_SPACING_PX]
    table = pd.DataFrame(rows, columns=["nucleus", "y", "x", "intensity"], dtype=float)
    return table.astype({"nucleus": np.int64})


def _add_camera_noise(
    rng: np.random.Generator, intensities: NDArray[np.floating]
) -> NDArray[np.uint8]:
    """Add shot noise (four photons per grey level) and read noise, and quantize to uint8."""
    counts = rng.poisson(4 * np.maximum(intensities, 0)) / 4 + rng.normal(0, 1.2, intensities.shape)
    return np.asarray(np.clip(np.rint(counts), 0, 255), np.uint8)
