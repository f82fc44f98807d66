"""Local stain strength, so that one model of the object serves every section of a slide.

Solid tissue, which is stained and smooth, is the gauge: its optical density varies little within a
section, whereas that of textured tissue depends on what the texture is. Adjacent cells of similar
density form components. Each component that looks like the object under another stain strength
becomes an anchor, and every cell takes the gain of its nearest anchor.

A level is the logarithm of an optical density, so that a weaker stain shifts all levels alike.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy import ndimage, sparse
from scipy.sparse.csgraph import connected_components

from gpu_seg.core.geometry import Box
from gpu_seg.core.images import to_host
from gpu_seg.kernels.intrinsics import Array
from gpu_seg.methods.tissue.content import CELL_PX, MIN_TRANSMITTANCE, Content
from gpu_seg.tiling.grid import Boxes

type Floats = NDArray[np.floating[Any]]
type Mask = NDArray[np.bool_]

MIN_SOLID_FRACTION = 0.02  # of a cell
MIN_COMPONENT_CELLS = 0.25  # of solid area
LEVEL_TOLERANCE = 0.17  # levels that differ by less are of one tissue under one stain
LEVEL_STEP = 0.05
LEVEL_SIGMA = 0.1
DARKNESS_POWER = 3  # a section's object has the greatest solid area times density to this power

CONTEXT_SIGMA_CELLS = 1.0
MIN_TEXTURE_FRACTION = 0.05  # less texture around a cell counts as proportionally weaker
MIN_CONTEXT = 0.5
"""A component's context is the density of the texture around it, over its own. Staining does not
change that ratio. It is low for ink and folds, and high for a paler tissue under the same stain."""
MIN_RELATIVE_CONTEXT = 0.75  # of the context of the section's object
CONTEXT_POWER = 0.8  # texture that follows less than a fifth of a drop in level is not paler

DOMINANCE_SIGMA_CELLS = 3.0
PRIOR_FRACTION = 0.01  # of a neighbourhood counts as solid at its section's level
MIN_DOMINANT_FRACTION = 0.25  # of a component
SMOOTHING_ROUNDS = 16
MIN_LOG_GAIN = 0.12  # within a section, smaller corrections are dropped: that much is natural

MIN_INK_DENSITY_RATIO = 1.5  # to the darkest object
MAX_INK_TEXTURE_FRACTION = 0.15  # around ink that lies on glass
MAX_EMBEDDED_INK_RATIO = 2.0  # of ink's area to the objects'; more is a black stain


SAMPLE_PX = 8  # gains are interpolated to this grid on the host, and to pixels on the device


@dataclass(frozen=True, eq=False)
class StainMap:
    """Arrays with one value for each cell of `CELL_PX`."""

    glass: float
    """The intensity of glass, in the file's units."""
    gains: NDArray[np.float32]
    """The factor on darkness that gives the local object the darkness of the slide's main one."""
    is_stained: Mask
    is_anchor: Mask
    is_ink: Mask

    @classmethod
    def create_uniform(cls, content: Content) -> "StainMap":
        """Return the map that corrects nothing."""
        is_stained, no_cells = content.is_stained, np.zeros_like(content.is_stained)
        return cls(
            content.glass, np.ones(is_stained.shape, np.float32), is_stained, no_cells, no_cells
        )

    @classmethod
    def from_content(cls, content: Content) -> "StainMap":
        if not (content.solid_fraction > MIN_SOLID_FRACTION).any():
            return cls.create_uniform(content)
        cells = _SolidCells(content)
        is_large = cells.sum_components(cells.areas) >= MIN_COMPONENT_CELLS
        min_context = MIN_CONTEXT * min(cells.context.max(where=is_large, initial=0), 1)
        if not (is_supported := is_large & (cells.context >= min_context)).any():
            return cls.create_uniform(content)
        is_ink, is_candidate = _separate_ink(cells, is_large, is_supported)
        section_levels, main_level = _find_section_levels(cells, is_candidate)
        is_object, is_other_tissue = _classify_components(
            cells, is_large & ~is_ink, is_candidate, section_levels
        )
        levels = np.where(is_object, cells.smooth_levels(), section_levels)
        return cls(
            content.glass,
            _compute_gains(cells, levels, section_levels, main_level, is_object | is_other_tissue),
            content.is_stained,
            is_anchor=cells.rasterize(is_object) > 0,
            is_ink=ndimage.maximum_filter(cells.rasterize(is_ink) > 0, 3),
        )

    def has_stain(self, windows: Boxes) -> bool:
        """Return whether the bounding box of `windows`, in px, has a stained cell."""
        return bool(self.is_stained[_get_cell_slices(windows)].any())

    def sample_gains(self, windows: Boxes) -> NDArray[np.float32] | None:
        """Return a batch of the gains in `windows` at every `SAMPLE_PX`, or None if all are 1."""
        if (self.gains[_get_cell_slices(windows)] == 1).all():
            return None
        y, x = _get_sample_positions(windows)
        return ndimage.map_coordinates(
            self.gains, np.broadcast_arrays(y - 0.5, x - 0.5), order=1, mode="nearest"
        )

    def sample_ink(self, windows: Boxes) -> Mask:
        """Return a batch of `is_ink` in `windows` at every `SAMPLE_PX`."""
        y, x = _get_sample_positions(windows)
        return self.is_ink[y.astype(np.intp), x.astype(np.intp)]

    def correct_window(self, window: Array, box: Box) -> Array:
        """Return the raw `window` at `box` with its stain corrected, and glass in place of ink."""
        gains, is_ink = self.sample_gains(np.array([box])), self.sample_ink(np.array([box]))
        if gains is None and not is_ink.any():
            return window
        samples = np.where(is_ink, np.float32(0), np.float32(1) if gains is None else gains)[0]
        pixels = to_host(window)
        factors = samples.repeat(SAMPLE_PX, 0).repeat(SAMPLE_PX, 1)[: box.shape[0], : box.shape[1]]
        corrected = np.maximum(
            self.glass - (self.glass - pixels.astype(np.float32)) * factors,
            MIN_TRANSMITTANCE * self.glass,
        )
        return np.where(pixels == 0, pixels, corrected)


def _get_cell_slices(windows: Boxes) -> tuple[slice, slice]:
    """Return the cells under the bounding box of `windows`, and one more on every side."""
    top, left = np.maximum(windows[:, :2].min(axis=0) // CELL_PX - 1, 0).tolist()
    bottom, right = (windows[:, 2:].max(axis=0) // CELL_PX + 2).tolist()
    return slice(top, bottom), slice(left, right)


def _get_sample_positions(windows: Boxes) -> tuple[Floats, Floats]:
    """Return the y and x of samples in units of cells, which broadcast to the shape of a batch."""
    y, x = (
        np.minimum(start + np.arange(0, size, SAMPLE_PX) + SAMPLE_PX / 2, start + size - 1)
        / CELL_PX
        for start, size in zip(
            windows[:, :2].T[..., None], windows[0, 2:] - windows[0, :2], strict=True
        )
    )
    return y[:, :, None], x[:, None, :]


class _SolidCells:
    """The cells that hold solid tissue. Each array attribute but `mask` has a value for each."""

    def __init__(self, content: Content) -> None:
        self.mask = content.solid_fraction > MIN_SOLID_FRACTION
        self.areas = content.solid_fraction[self.mask].astype(np.float64)
        self.levels = np.log(content.solid_density[self.mask], dtype=np.float64)
        self._graph = self._link_similar_neighbors()
        _, self._components = connected_components(self._graph, directed=False)
        self.component_levels = self.average_components(self.levels)
        sections = ndimage.label(content.is_stained | self.mask, np.ones((3, 3)))[0][self.mask]
        self.sections = np.unique(sections, return_inverse=True)[1]

        texture_fractions = self.blur(content.texture_fraction, CONTEXT_SIGMA_CELLS)
        densities = self.blur(
            content.texture_density * content.texture_fraction, CONTEXT_SIGMA_CELLS
        )
        context = (
            densities / np.maximum(texture_fractions, MIN_TEXTURE_FRACTION) / np.exp(self.levels)
        )
        cell_counts = self.sum_components(np.ones(len(context)))
        self.context = self.sum_components(context) / cell_counts
        self.texture_fractions = self.sum_components(texture_fractions) / cell_counts

    def rasterize(self, values: NDArray[Any]) -> NDArray[np.float32]:
        grid = np.zeros(self.mask.shape, np.float32)
        grid[self.mask] = values
        return grid

    def blur(self, grid: NDArray[np.float32], sigma_cells: float) -> Floats:
        return ndimage.gaussian_filter(grid, sigma_cells, mode="constant")[self.mask]

    def sum_components(self, values: NDArray[Any]) -> Floats:
        """Return, for each cell, the sum of `values` over its component."""
        return np.bincount(self._components, values)[self._components]

    def average_components(self, values: NDArray[Any]) -> Floats:
        """Return, for each cell, the area-weighted mean of `values` over its component."""
        return self.sum_components(values * self.areas) / self.sum_components(self.areas)

    def smooth_levels(self) -> Floats:
        """Return the levels after diffusion within components, which keeps gradients of stain."""
        sums = np.stack([self.levels * self.areas, self.areas], axis=1)
        for _ in range(SMOOTHING_ROUNDS):
            sums = self._graph @ sums
        return sums[:, 0] / sums[:, 1]

    def iter_level_weights(self, selected: Mask) -> Iterator[tuple[float, Floats]]:
        """Yield evenly spaced levels, and the area of each `selected` cell that is near each."""
        levels = self.levels[selected]
        for level in np.arange(levels.min(), levels.max() + LEVEL_STEP, LEVEL_STEP).tolist():
            yield (
                level,
                selected * self.areas * np.exp(-0.5 * ((self.levels - level) / LEVEL_SIGMA) ** 2),
            )

    def _link_similar_neighbors(self) -> Any:
        """Return the sparse adjacency matrix of each cell, itself and its similar 8-neighbours."""
        count = len(self.levels)
        indices = np.full(self.mask.shape, -1)
        indices[self.mask] = np.arange(count)
        neighbors = sliding_window_view(np.pad(indices, 1, constant_values=-1), (3, 3))[
            self.mask
        ].reshape(count, 9)
        is_similar = np.abs(self.levels[neighbors] - self.levels[:, None]) < LEVEL_TOLERANCE
        rows, slots = np.nonzero((neighbors >= 0) & is_similar)
        return sparse.csr_array(
            (np.ones(len(rows)), (rows, neighbors[rows, slots])), (count, count)
        )


def _compute_gains(
    cells: _SolidCells, levels: Floats, section_levels: Floats, main_level: float, is_anchor: Mask
) -> NDArray[np.float32]:
    """Return the grid of the gains that bring the nearest anchor's `levels` to `main_level`."""
    if not is_anchor.any():
        return np.ones(cells.mask.shape, np.float32)
    local, section, main = (
        np.log(-np.expm1(-np.exp(x))) for x in (levels, section_levels, main_level)
    )
    deviations = np.abs(section - local)
    corrections = np.sign(section - local) * np.clip(2 * (deviations - MIN_LOG_GAIN), 0, deviations)
    nearest = ndimage.distance_transform_edt(
        cells.rasterize(is_anchor) == 0, return_distances=False, return_indices=True
    )
    return np.exp(cells.rasterize(main - section + corrections)[*nearest])


def _separate_ink(cells: _SolidCells, is_large: Mask, is_supported: Mask) -> tuple[Mask, Mask]:
    """Return the cells of ink, and the cells that may be a section's object.

    A component that is far darker than its surroundings and than every supported one is ink,
    unless it lies in tissue and such components are most of the solid area.
    """
    max_level = cells.component_levels[is_supported].max() + np.log(MIN_INK_DENSITY_RATIO)
    is_opaque = ~is_supported & (cells.component_levels > max_level)
    is_embedded = is_opaque & is_large & (cells.texture_fractions > MAX_INK_TEXTURE_FRACTION)
    if cells.areas[is_embedded].sum() > MAX_EMBEDDED_INK_RATIO * cells.areas[is_supported].sum():
        return np.zeros_like(is_opaque), is_supported | is_embedded
    return is_opaque, is_supported


def _find_section_levels(cells: _SolidCells, is_candidate: Mask) -> tuple[Floats, float]:
    """Return the level of the object of each cell's section, and that of the main section.

    A section with no candidate takes the main level.
    """
    levels, merits = [], []
    for level, weights in cells.iter_level_weights(is_candidate):
        areas = np.bincount(cells.sections, weights)
        levels.append(
            np.bincount(cells.sections, weights * cells.levels) / np.maximum(areas, 1e-300)
        )
        merits.append(areas * np.exp(DARKNESS_POWER * level))
    best_levels = np.take_along_axis(np.array(levels), np.argmax(merits, axis=0)[None], axis=0)[0]
    best_merits = np.max(merits, axis=0)
    main_level = float(best_levels[best_merits.argmax()])
    return np.where(best_merits > 0, best_levels, main_level)[cells.sections], main_level


def _classify_components(
    cells: _SolidCells, is_large: Mask, is_candidate: Mask, section_levels: Floats
) -> tuple[Mask, Mask]:
    """Return the cells that are the object under some stain, and those of a paler tissue."""
    offsets = cells.component_levels - section_levels
    is_typical = is_large & (np.abs(offsets) < LEVEL_TOLERANCE)
    weights = cells.areas * is_typical
    section_context = (
        np.bincount(cells.sections, weights * cells.context)
        / np.maximum(np.bincount(cells.sections, weights), 1e-9)
    )[cells.sections]
    max_context = np.maximum(section_context, 1) * np.exp(-CONTEXT_POWER * offsets)
    is_other_tissue = is_large & ~is_typical & (offsets < 0) & (cells.context > max_context)
    min_context = MIN_RELATIVE_CONTEXT * np.minimum(section_context, 1)
    is_plausible = is_typical | (is_candidate & ~is_other_tissue & (cells.context >= min_context))
    if np.array_equal(is_plausible, is_typical):
        return is_typical, is_other_tissue

    dominant_levels, max_fractions = section_levels.copy(), np.full(len(offsets), PRIOR_FRACTION)
    for level, areas in cells.iter_level_weights(is_plausible):
        fractions = cells.blur(cells.rasterize(areas), DOMINANCE_SIGMA_CELLS)
        dominant_levels[fractions > max_fractions] = level
        np.maximum(max_fractions, fractions, out=max_fractions)
    is_dominant = np.abs(cells.levels - dominant_levels) < LEVEL_TOLERANCE
    return is_plausible & (
        cells.average_components(is_dominant) >= MIN_DOMINANT_FRACTION
    ), is_other_tissue
