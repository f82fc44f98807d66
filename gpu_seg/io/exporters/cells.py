"""The cells of several results as one table: CSV, or AnnData."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpu_seg import __version__
from gpu_seg.core.errors import GpuSegError
from gpu_seg.io.results import Result
from gpu_seg.io.signatures import SOFTWARE
from gpu_seg.io.writers.csv import write_csv
from gpu_seg.io.writers.summary import escape_surrogates

type Annotations = Mapping[Result, Mapping[str, str]]
"""The results to export, each with the constant columns that its rows get."""

IDS_PER_CHUNK = 65536
LAYERS = [
    f"{compartment}{statistic}"
    for compartment in ("", "cell_", "cytoplasm_")
    for statistic in ("mean", "total", "std", "max")
]
"""The prefixes of the columns that every channel has."""


def import_extra(module_name: str, extra: str) -> Any:
    try:
        return import_module(module_name)
    except ImportError as error:
        raise GpuSegError(
            f'this format needs {module_name} ({error}): pip install ".[{extra}]" in the gpu-seg '
            "directory"
        ) from None


def sanitize_names(names: Sequence[str]) -> list[str]:
    """Return `names` as keys that HDF5 and SpatialData accept, unique in any case."""
    sanitized: dict[str, str] = {}
    for name in names:
        stem = re.sub(r"^[_.]+", "_", re.sub(r"[^\w.-]", "_", name))
        candidate, number = stem, 1
        while candidate.casefold() in sanitized:
            number += 1
            candidate = f"{stem}_{number}"
        sanitized[candidate.casefold()] = candidate
    return list(sanitized.values())


def write_combined_csv(path: Path, annotations: Annotations) -> None:
    """Write a row for each object. A column that a result lacks is empty in its rows."""
    columns = _list_columns(annotations)

    def iter_rows() -> Iterator[pd.DataFrame]:
        for result, constants in annotations.items():
            for batch in result.iter_batches(result.object_table):
                yield batch.assign(**constants).reindex(columns=[*constants, *columns])

    write_csv(path, iter_rows())


def write_h5ad(path: Path, annotations: Annotations) -> None:
    create_anndata(annotations).write_h5ad(path)
    import h5py  # AnnData requires it

    with h5py.File(path, "r+") as file:
        file.attrs["software"] = f"{SOFTWARE} {__version__}"


def create_anndata(annotations: Annotations) -> Any:
    """Return an AnnData with a row for each cell and a variable for each channel.

    `X` is the mean over the cell where every result has cells, and else over the nucleus. It and
    the layers are lazy float32 arrays, so only `obs` is in memory.
    """
    anndata = import_extra("anndata", "anndata")
    results, columns = list(annotations), _list_columns(annotations)
    stored = {result: set(result.get_column_names("nuclei")) for result in results}
    channels = list(dict.fromkeys(name for result in results for name in result.field.channels))
    layers = {
        layer: names
        for layer in LAYERS
        if not set(columns).isdisjoint(names := [f"{layer}_{name}" for name in channels])
    }
    layer_columns = {name for names in layers.values() for name in names}
    obs_columns = [name for name in columns if name not in layer_columns]
    tables, ids = [], {}
    for result, constants in annotations.items():
        table = result.table("nuclei", columns=[n for n in obs_columns if n in stored[result]])
        table.index = pd.Index(
            f"{escape_surrogates(result.name)}:" + table["id"].astype(str)
        ).rename(None)
        tables.append(table.assign(**constants)[[*constants, *table]])
        ids[result] = table["id"].to_numpy()
    obs = pd.concat(tables)
    for name, column in obs.items():
        if pd.api.types.is_string_dtype(column.dtype):  # or object, for booleans with gaps
            is_boolean = pd.api.types.infer_dtype(column) == "boolean"
            obs[name] = column.astype("boolean" if is_boolean else "category")
    in_micrometers = all(result.field.pixel_size for result in results)
    positions = obs[["x_um", "y_um"] if in_micrometers else ["x", "y"]].to_numpy(np.float64)
    obs.columns = pd.Index(sanitize_names(list(obs.columns)))
    arrays = {layer: _create_lazy_layer(ids, stored, names) for layer, names in layers.items()}
    has_cells = all("cell_area" in names for names in stored.values())
    x_layer = "cell_mean" if has_cells else "mean"
    return anndata.AnnData(
        X=arrays[x_layer],
        obs=obs,
        var=pd.DataFrame(index=pd.Index(channels)),
        obsm={"spatial": positions},
        layers=arrays,
        uns={
            "gpu_seg": {
                "version": __version__,
                "X": x_layer,
                "spatial_unit": "um" if in_micrometers else "px",
                "excluded": sum(len(result.excluded_ids) for result in results),
            }
        },
    )


def _list_columns(annotations: Annotations) -> list[str]:
    names = (
        name for result in annotations for name in result.get_column_names(result.object_table)
    )
    return list(dict.fromkeys(names))


def _create_lazy_layer(
    ids: Mapping[Result, NDArray[Any]], stored: Mapping[Result, set[str]], columns: list[str]
) -> Any:
    """Return a Dask array of `columns` for `ids`, with NaN where a result lacks a column."""
    import dask.array
    from dask.delayed import delayed

    def read_chunk(result: Result, first_id: int, last_id: int) -> NDArray[np.float32]:
        filters = [("id", ">=", first_id), ("id", "<=", last_id)]
        present = ["id", *(name for name in columns if name in stored[result])]
        table = result.table("nuclei", filters, columns=present)
        return table.reindex(columns=columns).to_numpy(np.float32)

    chunks = [
        dask.array.from_delayed(
            delayed(partial(read_chunk, result, int(part[0]), int(part[-1])), pure=False)(),
            (len(part), len(columns)),
            np.float32,
        )
        for result, own in ids.items()
        for part in np.split(own, range(IDS_PER_CHUNK, len(own), IDS_PER_CHUNK))
        if len(part)
    ]
    if not chunks:
        return np.empty((0, len(columns)), np.float32)
    return dask.array.concatenate(chunks).rechunk((IDS_PER_CHUNK, -1))
