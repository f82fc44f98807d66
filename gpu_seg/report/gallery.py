"""Galleries of single nuclei: the ranked candidates, and examples of each signal pattern."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpu_seg.core.errors import InputError
from gpu_seg.core.threads import parallel_map
from gpu_seg.io import rendering
from gpu_seg.io.crops import Crop, CropReader, DisplayRanges, get_box_around
from gpu_seg.io.rendering import RgbImage
from gpu_seg.io.results import Result
from gpu_seg.io.row_groups import Columns
from gpu_seg.report.pages import encode_jpeg

CROP_RADII = 1.8  # from a nucleus's center to the border of its crop
CROP_RANGE_PX = (24, 520)

CELL_SIDE_PX = 176
CAPTION_HEIGHT_PX = 22
COLUMN_COUNT = 8
MAX_CANDIDATES = 200

THUMBNAIL_SIDE_PX = 112
MAX_EXAMPLES = 6  # of each pattern
MIN_EXAMPLES = 2
MAX_EXTRA_READS = 8  # for the patterns that the report's crops hold too few examples of


@dataclass(frozen=True)
class Example:
    nucleus_id: int
    jpeg: str
    """In Base64."""


def get_typical_radius(result: Result) -> float:
    """Return the radius in pixels of a nucleus of the mean area, or 0 without nuclei."""
    area = result.metadata.means.get("area")
    return math.sqrt(area / math.pi) if area else result.metadata.nucleus_radius or 0.0


def get_crop_side(result: Result) -> int:
    """Return the side in pixels of a square that holds a typical nucleus with a margin."""
    return int(np.clip(round(2 * CROP_RADII * get_typical_radius(result)), *CROP_RANGE_PX))


def render_examples(
    reader: CropReader,
    nuclei: Columns,
    rows_by_pattern: Sequence[NDArray[np.intp]],
    crops: Sequence[Crop],
    display_ranges: DisplayRanges,
) -> list[list[Example]]:
    """Render a few of each pattern's rows of `nuclei`, from `crops` where those hold them."""
    side_px, y, x = get_crop_side(reader.result), nuclei["y"], nuclei["x"]
    crop_indices = np.full(len(y), -1)
    for index, crop in enumerate(crops):
        inner = (
            crop.box if crop.box == reader.result.field.box else crop.box.expand(-side_px // 2 - 1)
        )
        crop_indices[
            (y >= inner.top) & (y < inner.bottom) & (x >= inner.left) & (x < inner.right)
        ] = index
    chosen = [
        select_evenly(rows[crop_indices[rows] >= 0], MAX_EXAMPLES) for rows in rows_by_pattern
    ]
    extra_read_count = 0
    for min_count in range(1, MIN_EXAMPLES + 1):
        for own, rows in zip(chosen, rows_by_pattern, strict=True):
            unused = np.setdiff1d(rows, own) if len(own) < min_count else rows[:0]
            if len(unused) and extra_read_count < MAX_EXTRA_READS:
                own.append(unused[len(unused) * min_count // (MIN_EXAMPLES + 1)])
                extra_read_count += 1

    def render_example(row: int) -> Example:
        box, index = get_box_around(reader.result, y[row], x[row], side_px), crop_indices[row]
        crop = crops[index].extract(box) if index >= 0 else reader.read_crop(box)
        nucleus_id = int(nuclei["id"][row])
        image = reader.render_thumbnail(crop, nucleus_id, THUMBNAIL_SIDE_PX, display_ranges)
        return Example(nucleus_id, encode_jpeg(image))

    return parallel_map(lambda rows: list(map(render_example, rows)), chosen)


def select_evenly(items: Any, max_count: int) -> list[Any]:
    """Return at most `max_count` evenly spaced elements of the sequence `items`."""
    count = min(len(items), max_count)
    return [items[index * len(items) // count] for index in range(count)]


def render_gallery(
    candidates: pd.DataFrame, channels: Mapping[Result, str]
) -> tuple[RgbImage, list[str]]:
    """Return a grid of the crops of `candidates`, and a warning for each unreadable input."""
    rows, warnings = candidates[:MAX_CANDIDATES].to_dict("records"), []
    column_count = int(np.clip(len(rows), 1, COLUMN_COUNT))
    row_count = max(-(-len(rows) // COLUMN_COUNT), 1)
    cell_shape = CELL_SIDE_PX + CAPTION_HEIGHT_PX, CELL_SIDE_PX + 2, 3
    cells = np.zeros((row_count * column_count, *cell_shape), np.uint8)
    for result, channel in channels.items():
        if not (own := [row for row in rows if row["result"] == result.name]):
            continue
        try:
            for row, image in zip(own, _render_candidates(result, channel, own), strict=True):
                cells[row["rank"] - 1, CAPTION_HEIGHT_PX:, : image.shape[1]][: len(image)] = image
        except InputError as error:
            warnings.append(f"The gallery lacks crops: {error}")
    for cell, row in zip(cells, rows, strict=False):
        rendering.draw_text(
            cell, f"{row['rank']}: score {row['score']:.1f}", 16, 4, rendering.WHITE
        )
    grid = cells.reshape(row_count, column_count, *cell_shape).swapaxes(1, 2)
    return grid.reshape(row_count * cell_shape[0], -1, 3), warnings


def _render_candidates(result: Result, channel: str, rows: list[dict[Any, Any]]) -> list[RgbImage]:
    """Probes are scaled to the field's amplitudes, so that a brighter nucleus looks brighter."""
    result.check_input()
    names, colors = result.field.channels, result.channel_colors
    shown = dict.fromkeys([next(iter(colors)), channel])
    reader = CropReader(result, {names.index(name): colors[name] for name in shown})
    probes = next(result.iter_batches("probes", ["channel", "amplitude"]))
    amplitude = probes.loc[probes["channel"] == channel, "amplitude"].quantile(0.95)
    get_box = partial(get_box_around, result, side_px=get_crop_side(result))

    def render_candidate(row: dict[Any, Any]) -> RgbImage:
        box = get_box(row["y"], row["x"])
        crop = reader.read_crop(box)
        *stain, (low, high) = reader.compute_display_ranges([crop])
        dimmed = [(black, 2 * white - black) for black, white in stain]
        display_ranges = [*dimmed, (low, low + float(amplitude) if amplitude > 0 else high)]
        image = reader.render_thumbnail(crop, row["id"], CELL_SIDE_PX, display_ranges)
        pixel_size = result.field.pixel_size
        rendering.draw_scale_bar(image, box.shape[1], pixel_size[1] if pixel_size else None)
        return image

    return parallel_map(render_candidate, rows)
