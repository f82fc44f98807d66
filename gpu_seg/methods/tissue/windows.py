"""The windows of a slide to which the tissue methods are fitted, chosen by their content."""

import numpy as np

from gpu_seg.core.geometry import Box
from gpu_seg.methods.tissue.content import CELL_PX
from gpu_seg.methods.tissue.stain import StainMap

WINDOW_CELLS = 12
MAX_COMPLETE_PIXELS = 4 * (WINDOW_CELLS * CELL_PX) ** 2  # content of this size is taken whole
SAMPLED_FRACTION = 1 / 8  # of the stained area
MIN_WINDOW_COUNT, MAX_WINDOW_COUNT = 4, 16


def select_windows(shape: tuple[int, int], stain_map: StainMap) -> list[Box]:
    """Return boxes of an image of `shape`, each cropped to the stained cells in it.

    A window's chance follows its stained area and its solid object area in equal parts, so that
    neither glass nor debris can displace the specimen.
    """
    bounds, is_tissue = Box(0, 0, *shape), stain_map.is_stained & ~stain_map.is_ink

    def crop_to_tissue(cells: Box) -> Box:
        rows, columns = (
            np.flatnonzero(is_tissue[cells.slices].any(axis)).tolist() for axis in (1, 0)
        )
        if rows:
            cells = Box(rows[0], columns[0], rows[-1] + 1, columns[-1] + 1).translate(*cells[:2])
        return Box(*(edge * CELL_PX for edge in cells)).intersect(bounds)

    if (content_box := crop_to_tissue(Box(0, 0, *is_tissue.shape))).area <= MAX_COMPLETE_PIXELS:
        return [content_box]

    weights = np.sum([m / max(int(m.sum()), 1) for m in (is_tissue, stain_map.is_anchor)], axis=0)
    for axis, size in enumerate(is_tissue.shape):
        weights = np.add.reduceat(weights, np.arange(0, size, WINDOW_CELLS), axis)
    count = round(
        np.clip(
            SAMPLED_FRACTION * is_tissue.sum() / WINDOW_CELLS**2, MIN_WINDOW_COUNT, MAX_WINDOW_COUNT
        )
    )
    totals = np.cumsum(weights)
    indices = np.unique(np.searchsorted(totals, (np.arange(count) + 0.5) / count * totals[-1]))
    corners = np.transpose(np.unravel_index(indices, np.shape(weights))) * WINDOW_CELLS
    return [
        crop_to_tissue(Box(y, x, y + WINDOW_CELLS, x + WINDOW_CELLS)) for y, x in corners.tolist()
    ]
