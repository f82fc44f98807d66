"""The XML database of Restif's paper: each nucleus with its measures and its probes."""

import re
from functools import partial
from importlib.resources import files
from typing import IO
from xml.sax.saxutils import quoteattr

import numpy as np
import pandas as pd

from gpu_seg.core.threads import stream_map
from gpu_seg.io.exporters.text import (
    StringArray,
    concatenate_strings,
    format_column,
    join_groups,
    split_tables,
    write_rows,
)
from gpu_seg.io.results import Result

SCHEMA_FILE = "gpu-seg.xsd"
CHANNEL_MEASURES = (
    *(
        "mean",
        "total",
        "std",
        "max",
        "probes",
        "probe_intensity",
        "probe_copies",
        "probe_threshold",
    ),
    *(f"{part}_{name}" for part in ("cell", "cytoplasm") for name in ("mean", "std", "max")),
)

_INVALID_CHARACTERS = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def read_schema() -> bytes:
    return files(__package__).joinpath(SCHEMA_FILE).read_bytes()


def write_xml(file: IO[bytes], result: Result) -> None:
    """Write one result. Probes outside all nuclei are omitted, unless the result has only those."""
    field = result.field
    file.write(
        '<?xml version="1.0" encoding="UTF-8"?>\n'
        f"<slide input={_quote_attribute(result.input)} field={_quote_attribute(field.name)} "
        f'height="{field.image_shape[0]}" width="{field.image_shape[1]}">\n'.encode()
    )
    if result.is_tissue:
        for regions in result.iter_batches("regions"):
            write_rows(file, concatenate_strings(" <region", _format_attributes(regions), "/>\n"))
    elif not result.has_objects:
        for probes in result.iter_batches("probes"):
            attributes = _format_attributes(probes.drop(columns="nucleus"))
            write_rows(file, concatenate_strings(" <probe", attributes, "/>\n"))
    else:
        for nuclei, probes in result.iter_nuclei_with_probes():
            format_rows = partial(_format_nuclei, probes=probes, channels=field.channels)
            for rows in stream_map(format_rows, split_tables([nuclei])):
                write_rows(file, rows)
    file.write(b"</slide>\n")


def _format_nuclei(
    nuclei: pd.DataFrame, probes: pd.DataFrame, channels: tuple[str, ...]
) -> StringArray:
    children = []
    for channel in channels:
        names = {
            f"{kind}_{channel}": kind for kind in CHANNEL_MEASURES if f"{kind}_{channel}" in nuclei
        }
        measures = _format_attributes(nuclei[list(names)].rename(columns=names))
        children += [f"  <channel name={_quote_attribute(channel)}", measures, "/>\n"]
        nuclei = nuclei.drop(columns=list(names))
    ids = nuclei["id"].to_numpy()
    starts = np.searchsorted(probes["nucleus"], np.append(ids, ids[-1] + 1))
    owned_probes = probes[starts[0] : starts[-1]].drop(columns="nucleus")
    elements = join_groups(
        concatenate_strings("  <probe", _format_attributes(owned_probes), "/>\n"),
        starts - starts[0],
        "",
    )
    return concatenate_strings(
        " <nucleus", _format_attributes(nuclei), ">\n", *children, elements, " </nucleus>\n"
    )


def _format_attributes(table: pd.DataFrame) -> StringArray:
    attributes = [
        concatenate_strings(f' {name}="', format_column(column), '"')
        if pd.api.types.is_numeric_dtype(column)
        else concatenate_strings(f" {name}=", format_column(column, _quote_attribute))
        for name, column in table.items()
        if name != "field"
    ]
    return concatenate_strings(*attributes, skip_nulls=True)


def _quote_attribute(text: str) -> str:
    """Replace the control characters that XML cannot represent, and quote `text`."""
    return quoteattr(_INVALID_CHARACTERS.sub("\ufffd", text))
