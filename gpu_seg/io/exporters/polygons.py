"""Stored labels as GeoJSON geometries, along the sides of their pixels."""

from collections.abc import Iterable, Iterator
from itertools import product

import numpy as np
import pandas as pd
import pyarrow as pa
import shapely
from pyarrow import compute

from gpu_seg.backends import get_backend
from gpu_seg.core import rle
from gpu_seg.core.geometry import Box
from gpu_seg.core.threads import stream_map
from gpu_seg.io.exporters.text import StringArray, concatenate_strings, format_column, join_groups
from gpu_seg.io.results import Result
from gpu_seg.io.writers.ome_zarr import CHUNK_PX


def attach_runs(
    result: Result, batches: Iterable[pd.DataFrame]
) -> Iterator[tuple[pd.DataFrame, rle.Runs]]:
    """Yield each batch of rows with its objects' runs. The labels are read once, top down."""
    cpu, labels, box = get_backend("cpu"), result.pyramid[0], result.field.box
    top, pending = box.top // CHUNK_PX * CHUNK_PX, rle.create_empty_runs()
    lefts = range(box.left // CHUNK_PX * CHUNK_PX, box.right, CHUNK_PX)

    def read_runs(corner: tuple[int, int]) -> rle.Runs:
        chunk = Box(0, 0, CHUNK_PX, CHUNK_PX).translate(*corner).intersect(box)
        stack = cpu.stack([np.asarray(labels[chunk.slices]).view(np.int32)])
        return rle.from_spans(cpu.encode_runs(stack), chunk)

    for rows in batches:
        tops = range(top, rows["bottom"].max(), CHUNK_PX)
        top += len(tops) * CHUNK_PX
        runs = np.concatenate([pending, *stream_map(read_runs, product(tops, lefts))])
        in_batch = runs[:, rle.LABEL] <= rows["id"].max()
        yield rows, rle.sort_by_label(runs.compress(in_batch, axis=0))
        pending = runs.compress(~in_batch, axis=0)


def format_geometries(runs: rle.Runs) -> StringArray:
    """Return a valid polygon or multipolygon for each object, whose area is its pixel count."""
    end, ring = get_backend("cpu").trace_outlines(runs, rle.get_label_offsets(runs)).T
    y, x, length, label = runs.take(end // 2, axis=0).T
    is_right = end % 2
    x = x + is_right * length
    # An end is one pixel's side. Those that follow each other in a line need no corner between.
    straight = (np.diff(x) == 0) & (np.diff(ring) == 0)
    is_corner = np.stack([np.append(True, ~straight), np.append(~straight, True)], axis=1).ravel()
    corners = np.stack([x, y + is_right, x, y + 1 - is_right], axis=1).reshape(-1, 2)[is_corner]
    rings = np.repeat(np.cumsum(end == ring) - 1, 2)[is_corner]
    owners = np.unique(label[end == ring], return_inverse=True)[1]
    polygons = shapely.polygons(shapely.linearrings(corners, indices=rings), indices=owners)

    points = concatenate_strings(
        "[", format_column(corners[:, 0]), ",", format_column(corners[:, 1]), "]"
    )
    starts = np.searchsorted(rings, np.arange(len(owners) + 1))
    closed = concatenate_strings(
        "[", join_groups(points, starts, ","), ",", points.take(starts[:-1]), "]"
    )
    nested = join_groups(closed, np.searchsorted(owners, np.arange(len(polygons) + 1)), ",")
    formatted = concatenate_strings('{"type":"Polygon","coordinates":[', nested, "]}")
    # Pixels that touch by a corner, or an object in several parts, need other rings.
    invalid = ~shapely.is_valid(polygons)
    repaired = shapely.to_geojson(shapely.make_valid(polygons[invalid]))
    return compute.replace_with_mask(formatted, invalid, pa.array(repaired, pa.large_string()))
