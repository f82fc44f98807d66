"""Each vendor format and file set beside its library's own read, and the listing of a plate."""

import os
import time
import tracemalloc
from functools import partial

import h5py
import mrc
import numpy as np
import tifffile

from benchmarks.tables import print_table
from benchmarks.timing import time_in_turns
from gpu_seg.core.geometry import Box
from gpu_seg.io.field_reader import FieldReader, close_all
from gpu_seg.io.fields import list_fields
from gpu_seg.io.sources import find_sources
from tests.helpers import formats

STACK_SHAPE = 2, 3, 2048, 2048
WINDOW = Box(512, 512, 1024, 1024)
PLATE_SHAPE = 16, 24, 7, 4  # rows, columns, sites and channels: 10,752 files


def run(root, directory):
    stacks = np.random.default_rng(0).poisson(200, STACK_SHAPE).astype(np.uint16)
    print_table("Readers: 2 channels of 3 planes of 2048 x 2048", _time_readers(stacks, directory))
    print_table("Listing a plate", _time_plates(directory))


def _time_readers(stacks, directory):
    planes = stacks.reshape(-1, *stacks.shape[2:])
    macro = np.zeros((64, 64, 3), np.uint8)
    by_name = dict(zip(("DAPI", "FITC"), stacks, strict=True))
    formats.write_ome_set(directory / "ome", [planes], list("abcdef"), companion=True)
    inputs = {
        "LSM": (formats.write_lsm(directory / "a.lsm", stacks.swapaxes(0, 1)), tifffile.imread),
        "STK": (formats.write_stk(directory / "a.stk", planes), tifffile.imread),
        "SCN": (
            formats.write_scn(directory / "a.scn", planes, macro),
            partial(tifffile.imread, series=1),
        ),
        "DeltaVision": (formats.write_deltavision(directory / "a.dv", stacks), _read_deltavision),
        "Imaris": (
            formats.write_imaris(directory / "a.ims", stacks, (3, 256, 256), compression="gzip"),
            _read_imaris,
        ),
        "OME companion set": (directory / "ome", _read_tiffs),
        "Micro-Manager": (
            formats.write_micromanager_position(directory / "Pos0", by_name),
            _read_tiffs,
        ),
        "Operetta": (formats.write_harmony_plate(directory / "op", stacks, [(1, 1)]), _read_tiffs),
    }
    for name, (path, read_with_library) in inputs.items():
        own, peer = time_in_turns(partial(_read_field, path), partial(read_with_library, path))
        tracemalloc.start()
        _read_field(path, WINDOW)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        yield {
            "format": name,
            "open, read and project (ms)": f"{1000 * own:.0f}",
            "library, read only (ms)": f"{1000 * peer:.0f}",
            "memory for 512 x 512 (MiB)": f"{peak / 2**20:.0f}",
        }


def _read_field(path, box=None):
    close_all()
    (field,) = list_fields(*find_sources(path))
    reader, box, count = FieldReader(field), box or field.box, len(field.channels)
    return reader.read_into(np.empty((count, *box.shape), reader.dtype), range(count), box, 0)


def _read_deltavision(path):
    with mrc.DVFile(path) as file:
        return file.asarray()


def _read_imaris(path):
    with h5py.File(path) as file:
        return [
            group["Data"][:] for group in file["DataSet/ResolutionLevel 0/TimePoint 0"].values()
        ]


def _read_tiffs(directory):
    return [tifffile.imread(path, key=0) for path in directory.glob("*.tif*")]


def _time_plates(directory):
    templates = {
        "ImageXpress": "Plate_{letter}{column:02}_s{site}_w{channel}.tif",
        "Operetta": "r{row:02}c{column:02}f{site:02}p01-ch{channel}sk1fk1fl1.tiff",
    }
    plane = np.zeros((8, 8), np.uint16)
    originals = [formats.write_metaseries(directory / f"{c}.tif", plane, c) for c in "abcd"]
    for name, template in templates.items():
        (plate := directory / name).mkdir()
        for row, column, site, channel in np.argwhere(np.ones(PLATE_SHAPE)) + 1:
            indices = {"row": row, "column": column, "site": site, "channel": channel}
            os.link(
                originals[channel - 1], plate / template.format(letter=chr(64 + row), **indices)
            )
        started = time.process_time()
        sources = find_sources(plate)
        grouped = time.process_time()
        field_count = sum(len(list_fields(source)) for source in sources)
        yield {
            "layout": name,
            "files": f"{np.prod(PLATE_SHAPE):,}",
            "fields": f"{field_count:,}",
            "grouping (CPU s)": f"{grouped - started:.1f}",
            "with every header (CPU s)": f"{time.process_time() - started:.1f}",
        }
