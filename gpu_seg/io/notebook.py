"""Display of results in a notebook: an HTML summary, and a Matplotlib plot."""

from collections.abc import Sequence
from html import escape
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from gpu_seg.core.errors import InputError
from gpu_seg.core.geometry import Box
from gpu_seg.io import rendering
from gpu_seg.io.channels import Channel, find_channels
from gpu_seg.io.crops import CropReader, get_box_around
from gpu_seg.io.row_groups import RowGroupReader

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from gpu_seg.io.results import Result

MAX_SUMMARY_ROWS = 20
DEFAULT_PLOT_SIDE_PX = 1024
OBJECT_PLOT_SIDE_PX = 256
MAX_PLOT_PIXELS = 2**26


def format_summary(title: str, results: Sequence["Result"]) -> str:
    """Return an HTML table with each result's size, counts, means and warnings."""
    rows = {
        result.name: {
            "input": result.input,
            "size (px)": " x ".join(map(str, result.field.box.shape)),
            "pixel size (µm)": result.field.pixel_side or "unknown",
            "channels": ", ".join(result.field.channels),
            **result.metadata.counts,
            "excluded": len(result.excluded_ids),
            **{f"mean {name}": mean for name, mean in result.metadata.means.items()},
            "warnings": " ".join(result.metadata.warnings),
        }
        for result in results[:MAX_SUMMARY_ROWS]
    }
    table = pd.DataFrame(rows, dtype=object)
    html = (table.T if len(results) > 1 else table).to_html(
        na_rep="", float_format="{:,.4g}".format, header=len(results) > 1
    )
    notes = [f"{len(results):,} field{'s' * (len(results) > 1)}"]
    if len(results) > MAX_SUMMARY_ROWS:
        notes.append(f"the first {MAX_SUMMARY_ROWS} are shown")
    if any(result.excluded_ids for result in results):
        notes.append("counts and means are those before exclusions")
    return f"<p><b>{escape(title)}</b>: {'; '.join(notes)}</p>{html}"


def plot_result(
    result: "Result",
    roi: Sequence[int] | None,
    object_id: int | None,
    channels: Sequence[Channel] | None,
    axes: "Axes | None",
) -> "Axes":
    """Implement `Result.plot`. The axes are in the pixel coordinates of the tables."""
    from matplotlib import pyplot
    from matplotlib.patches import Patch
    from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar

    box, field, colors = _choose_box(result, roi, object_id), result.field, None
    result.check_input()
    if indices := find_channels(field, channels):
        nuclear = result.metadata.nuclear_channel
        nuclear_index = indices.index(nuclear) if nuclear in indices else None
        palette = rendering.get_channel_colors([field.channels[i] for i in indices], nuclear_index)
        colors = dict(zip(indices, palette, strict=True))
    reader = CropReader(result, colors)
    image = reader.render_overlay(reader.read_crop(box))

    height_inches = np.clip(1 + 6 * box.shape[0] / box.shape[1], 3, 9)
    axes = axes or pyplot.subplots(figsize=(8.5, height_inches), layout="constrained")[1]
    axes.imshow(image, extent=(box.left - 0.5, box.right - 0.5, box.bottom - 0.5, box.top - 0.5))
    axes.set(xlabel="x (px)", ylabel="y (px)")
    axes.set_title(result.name, parse_math=False)
    fraction, label = rendering.compute_scale_bar(
        box.shape[1], field.pixel_size[1] if field.pixel_size else None
    )
    color = "black" if reader.is_brightfield else "white"
    style = {"color": color, "frameon": False, "size_vertical": 0.006, "pad": 0.6}
    axes.add_artist(AnchoredSizeBar(axes.transAxes, fraction, label, "lower right", **style))
    if entries := reader.get_legend():
        handles = [Patch(color=tuple(np.divide(color, 255))) for _, color in entries]
        names = [name.replace("$", r"\$") for name, _ in entries]
        axes.legend(handles, names, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return axes


def _choose_box(result: "Result", roi: Sequence[int] | None, object_id: int | None) -> Box:
    if roi is not None:
        if len(roi) != 4 or object_id is not None:
            raise InputError(f"roi must be y, x, height and width, and excludes id, not {roi}")
        y, x, height, width = map(int, roi)
        box = Box(y, x, y + height, x + width).intersect(result.field.box)
        if not 0 < box.shape[0] * box.shape[1] <= MAX_PLOT_PIXELS:
            raise InputError(
                f"roi {tuple(roi)} must cover 1 to {MAX_PLOT_PIXELS:,} pixels of {result.field.box}"
            )
        return box
    side_px = DEFAULT_PLOT_SIDE_PX if object_id is None else OBJECT_PLOT_SIDE_PX
    if object_id is not None or result.has_objects:
        center_id = object_id or (result.metadata.counts[result.object_table] + 1) // 2
        reader = RowGroupReader(result, result.object_table, ["id", "y", "x"])
        rows = reader.read_rows({"id": (center_id, center_id)})
        if len(rows["id"]) and object_id != 0:
            return get_box_around(result, rows["y"][0], rows["x"][0], side_px)
        if object_id is not None:
            raise InputError(f"{result.folder} has no id {object_id}")
    return get_box_around(result, *result.field.box.middle, side_px)
