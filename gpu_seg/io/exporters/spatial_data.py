"""Results as one SpatialData store: labels, probes, the cell table and, optionally, the images."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gpu_seg import __version__
from gpu_seg.core.geometry import Box
from gpu_seg.core.images import read_window
from gpu_seg.io.exporters.cells import Annotations, create_anndata, import_extra, sanitize_names
from gpu_seg.io.results import Result
from gpu_seg.io.signatures import SOFTWARE

CHUNK_PX = 2048
PROBES_PER_PARTITION = 2**20


def write_spatialdata(path: Path, annotations: Annotations, with_images: bool) -> None:
    """Give each result a coordinate system of its name, in micrometers where those are known."""
    spatialdata = import_extra("spatialdata", "spatialdata")
    from spatialdata import models

    elements: dict[str, dict[str, Any]] = {"images": {}, "labels": {}, "points": {}, "tables": {}}
    annotated_labels = {}
    names = sanitize_names([result.name for result in annotations])
    for result, name in zip(annotations, names, strict=True):
        transform = partial(_create_transformations, result, name)
        for kind in result.metadata.label_images:
            labels = result.open_label_image(kind)[0].to_dask()
            elements["labels"][f"{name}_{kind}"] = models.Labels2DModel.parse(
                labels, dims=("y", "x"), transformations=transform(0, 0), **_get_layout(labels)
            )
        if "nuclei" in result.metadata.tables:
            kind = "cells" if "cells" in result.metadata.label_images else "nuclei"
            annotated_labels[result] = f"{name}_{kind}"
        if (probes := _create_lazy_probes(result)) is not None:
            # The center of a raster's first pixel is at 0.5, and the tables' at 0.
            elements["points"][f"{name}_probes"] = models.PointsModel.parse(
                probes, feature_key="channel", transformations=transform(0.5, 0.5)
            )
        if with_images:
            result.check_input()
            image = _create_lazy_image(result)
            elements["images"][f"{name}_image"] = models.Image2DModel.parse(
                image,
                dims=("c", "y", "x"),
                c_coords=list(result.field.channels),
                transformations=transform(*result.field.box[:2]),
                **_get_layout(image),
            )
    if annotated_labels:
        table = create_anndata(
            {r: {**annotations[r], "labels": n} for r, n in annotated_labels.items()}
        )
        if table.n_obs:
            scales = {
                annotations[r]["result"]: r.field.pixel_size or (1.0, 1.0) for r in annotated_labels
            }
            row_scales = np.array(
                [scales[name][::-1] for name in table.obs["result"].cat.categories]
            )
            centers = table.obs[["x", "y"]].to_numpy() + 0.5
            table.obsm["spatial"] = centers * row_scales[table.obs["result"].cat.codes]
            regions = list(table.obs["labels"].cat.categories)
            elements["tables"]["table"] = models.TableModel.parse(table, regions, "labels", "id")
    attributes = {"software": f"{SOFTWARE} {__version__}"}
    spatialdata.SpatialData(**elements, attrs=attributes).write(path)


def _get_layout(array: Any) -> dict[str, Any]:
    """Return the chunks of a raster, and the pyramid factors that reduce it to one chunk."""
    level_count = ((max(array.shape[-2:]) - 1) // CHUNK_PX).bit_length()
    level_count = min(level_count, min(array.shape[-2:]).bit_length() - 1)
    chunks = (1,) * (array.ndim - 2) + (CHUNK_PX, CHUNK_PX)
    return {"chunks": chunks, "scale_factors": [2] * level_count or None}


def _create_transformations(result: Result, system: str, y: float, x: float) -> dict[str, Any]:
    """Return the transformation to `system` of an element whose origin is at pixel (y, x)."""
    from spatialdata.transformations import Affine

    height, width = result.field.pixel_size or (1.0, 1.0)
    matrix = np.array([[width, 0, width * x], [0, height, height * y], [0, 0, 1]])
    return {system: Affine(matrix, ("x", "y"), ("x", "y"))}


def _create_lazy_probes(result: Result) -> Any:
    """Return the probes as a Dask DataFrame in bands of y, or None if there are none."""
    from dask.dataframe import from_map

    if not (count := result.metadata.counts.get("probes")):
        return None
    box, channel_type = result.field.box, pd.CategoricalDtype(result.probe_channels)
    edges = np.linspace(box.top, box.bottom, -(-count // PROBES_PER_PARTITION) + 1)
    edges[[0, -1]] = -np.inf, np.inf

    def read_band(top: float, bottom: float) -> pd.DataFrame:
        probes = result.table("probes", [("y", ">=", top), ("y", "<", bottom)])
        return probes.drop(columns="field").astype({"channel": channel_type})

    return from_map(read_band, edges[:-1], edges[1:], meta=read_band(np.inf, np.inf))


def _create_lazy_image(result: Result) -> Any:
    """Return the processed box of every channel as a (channel, y, x) Dask array."""
    import dask.array

    field = result.field

    def read_block(block_info: Any = None) -> Any:
        (channel, _), (top, bottom), (left, right) = block_info[None]["array-location"]
        return read_window(field.get_channel(channel), Box(top, left, bottom, right))[None]

    dtype = read_window(field.get_channel(0), Box(0, 0, 1, 1)).dtype
    shape = len(field.channels), *field.box.shape
    chunks = dask.array.core.normalize_chunks((1, CHUNK_PX, CHUNK_PX), shape)
    return dask.array.map_blocks(read_block, chunks=chunks, meta=np.empty((0, 0, 0), dtype))
