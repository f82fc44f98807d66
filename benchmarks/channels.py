"""What forty channels, cells, supplied labels and regions add to a run."""

import json
import statistics
import time
from functools import partial

import numpy as np
import shapely

import gpu_seg
from benchmarks import data
from benchmarks.tables import print_table
from benchmarks.timing import GPU_SEG, remove_directory, time_command
from gpu_seg.core.geometry import Box
from gpu_seg.io.field_reader import FieldReader, close_all
from gpu_seg.io.fields import list_fields
from gpu_seg.io.sources import Source

NAMES = ("DAPI", *(f"CD{index}" for index in range(1, 40)))
SIDE_PX = 4096
WINDOW_PX = 1024
EXPANSION_PX = 8
REGION_FRACTION = 0.2  # of the side


def run(root, directory, side=SIDE_PX):
    image = data.make_mosaic(data.load_fields(root), 4, 3).image[None]
    single = data.write_slide(directory / "single.ome.tif", image, side, side, NAMES[:1])
    many = data.write_slide(directory / "many.ome.tif", image, side, side, NAMES)
    output = directory / "out"
    print_table(
        f"Forty channels of {side**2 / 1e6:.0f} Mpx, in seconds of all cores",
        [_compare_channels(single, many, output, expansion) for expansion in (None, EXPANSION_PX)],
    )
    (outcome,) = gpu_seg.run(single, directory / "first", report=False)
    annotations = directory / "region.geojson"
    disc = shapely.Point(side / 2, side / 2).buffer(REGION_FRACTION * side / 2)
    annotations.write_text(json.dumps(shapely.geometry.mapping(disc)))
    options = {
        "none": {},
        "labels": {"labels": outcome.folder},
        f"a region of {disc.area / side**2:.0%} of the area": {"regions": annotations},
    }
    times = _time_cores(*(partial(_run_field, single, output, **o) for o in options.values()))
    rows = zip(options, times, strict=True)
    print_table("One channel", [{"option": name, "seconds": f"{t:.2f}"} for name, t in rows])


def _compare_channels(single, many, output, expansion):
    run_field = partial(_run_field, output=output, cell_expansion=expansion)
    one, forty, decoding = _time_cores(
        partial(run_field, single), partial(run_field, many), partial(_decode_channels, many)
    )
    options = [f"--cell-expansion={expansion}"] if expansion else []
    _, peak = time_command(*GPU_SEG, "run", many, "-o", remove_directory(output), *options)
    return {
        "cell expansion (px)": expansion or "none",
        "one channel": f"{one:.2f}",
        "forty channels": f"{forty:.2f}",
        "decoding them": f"{decoding:.2f}",
        "extra time over decoding": f"{(forty - one) / decoding:.2f}",
        "peak memory (MiB)": f"{peak:.0f}",
    }


def _run_field(path, output, **options):
    gpu_seg.run(path, remove_directory(output), report=False, quiet=True, **options)


def _decode_channels(path):
    """Decode every chunk once, into one buffer that is reused."""
    (field,) = list_fields(Source.from_location(path))
    buffer = np.empty((len(field.channels), WINDOW_PX, WINDOW_PX), field.dtype)
    for row, column in np.ndindex(field.box.downsample(WINDOW_PX).shape):
        box = Box(row, column, row + 1, column + 1).upsample(WINDOW_PX)
        FieldReader(field).read_into(buffer, range(len(buffer)), box, overlap=0)


def _time_cores(*jobs, rounds=5):
    """Return each job's median processor time. They take turns, after a round to warm up."""

    def time_job(job):
        close_all()
        started = time.process_time()
        job()
        return time.process_time() - started

    times = [list(map(time_job, jobs)) for _ in range(rounds + 1)]
    return [statistics.median(each) for each in zip(*times[1:], strict=True)]
