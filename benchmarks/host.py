"""The host's share of a GPU run, measured without a GPU.

The real pipeline runs with the CUDA back end's blocks and batches, and with the CPU's kernels,
which release the GIL, in place of the GPU's. py-spy samples the thread that holds the GIL. The
CPU's launches stand in for CuPy's, and their Python is counted. Its loops over the tiles of a
batch, which on a GPU are one launch, are not.
"""

import os
import re
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np

import gpu_seg
from benchmarks import data
from benchmarks.tables import print_table
from gpu_seg.backends.cpu.backend import CpuBackend
from gpu_seg.backends.cuda.backend import CudaBackend
from gpu_seg.core.geometry import Box
from gpu_seg.core.threads import disable_parallel_map
from gpu_seg.io.field_reader import FieldReader, close_all
from gpu_seg.io.fields import list_fields
from gpu_seg.io.sources import Source
from gpu_seg.io.writers import ome_zarr, parquet

SHAPE = (16_384, 32_768)
SAMPLES_PER_SECOND = 500
GPU_MACHINE_CORES = 16
POOLING = {"MALLOC_MMAP_MAX_": "0", "MALLOC_ARENA_MAX": "1", "MALLOC_TRIM_THRESHOLD_": str(2**40)}
"""glibc then keeps freed arrays, as CuPy's pool does. Unmapping them would hold the GIL."""
PHASES = {
    "_estimate": "estimation",
    "_copy_chunks": "reading",
    "_copy_row": "reading",
    "read_into": "reading",
    "_process_batch": "blocks",
    "process_block": "blocks",
    "write_shard": "labels",
    "encode": "labels",
    "_write_labels": "labels",
    "_build_arrow_tables": "tables",
    "_append_rows": "tables",
    "write_report": "report",
}
"""A sample belongs to the phase of the innermost of these functions on its stack."""
CPU_TILE_LOOP = re.compile(r"(_map_images|\.downsample|\.upsample|extract_windows) \(\S*backends/")


class GpuShapedBackend(CpuBackend):
    block_limits = CudaBackend.block_limits._replace(max_pending=1)
    is_threaded = False

    def get_max_batch_pixels(self):
        return 2 * self.block_limits.max_pixels


def run(root, directory):
    image = data.add_probe_channel(data.make_mosaic(data.load_fields(root), 8, 6))
    gigapixels, rows = np.prod(SHAPE) / 1e9, []
    warm_up = data.write_slide(directory / "warm-up.ome.tif", image, 9_000, 2_048)
    for name, write in {"a.ome.tif": data.write_slide, "a.zarr": data.write_zarr_slide}.items():
        path = write(directory / name, image, *SHAPE)
        held, encoding = _profile(warm_up, path, directory)
        decoding = _time_decoding(path)
        codecs = (decoding + encoding) / gigapixels
        rows.append(
            {
                "input": name.partition(".")[2],
                "GIL held (s)": f"{held.total() / gigapixels:.2f}",
                "of which": ", ".join(f"{n} {s / gigapixels:.2f}" for n, s in held.most_common()),
                "decoding (core-s)": f"{decoding / gigapixels:.1f}",
                "encoding (core-s)": f"{encoding / gigapixels:.1f}",
                f"ceiling on {GPU_MACHINE_CORES} cores (Gpx/s)": (
                    f"{min(gigapixels / held.total(), GPU_MACHINE_CORES / codecs):.1f}"
                ),
            }
        )
    print_table("The host's work for each Gpx, with the GPU's blocks", rows)


def _profile(warm_up, path, directory):
    """Return the seconds with the GIL held in each phase, and the core-seconds of encoding."""
    profile = directory / "profile.txt"
    command = [sys.executable, "-m", __name__, warm_up, path, directory / f"{path.name}-out"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=os.environ | POOLING
    ) as child:
        child.stdout.readline()
        options = ["--gil", "--nonblocking", "--format=raw", f"--rate={SAMPLES_PER_SECOND}"]
        spy = [Path(sys.executable).with_name("py-spy"), "record", *options]
        with subprocess.Popen(
            [*spy, "-o", profile, "-p", str(child.pid)], stdout=subprocess.DEVNULL
        ):
            time.sleep(1)
            encoding = float(child.communicate("\n")[0])
    held = Counter()
    for line in profile.read_text().splitlines():
        stack, _, sample_count = line.rpartition(" ")
        if CPU_TILE_LOOP.search(stack):
            continue
        functions = re.findall(r"(\w+) \(", stack)[::-1]
        phase = next((PHASES[name] for name in functions if name in PHASES), "other")
        held[phase] += int(sample_count) / SAMPLES_PER_SECOND
    return held, encoding


def _time_decoding(path):
    (field,) = list_fields(Source.from_location(path))
    reader, box = FieldReader(field), Box(0, 0, 8192, 8192)
    out = np.ones((2, *box.shape), reader.dtype)
    started = time.thread_time()
    with disable_parallel_map():
        for top, left in np.ndindex(SHAPE[0] // box.bottom, SHAPE[1] // box.right):
            reader.read_into(out, (0, 1), box.translate(top * box.bottom, left * box.right), 0)
    close_all()
    return time.thread_time() - started


def _run_profiled(warm_up, path, output):
    """Warm up, wait for the profiler, run on one worker, and print the encoding's core-seconds."""
    encoding = []

    def add_timer(owner, name):
        function = getattr(owner, name)

        def timed(*arguments):
            started = time.thread_time()
            function(*arguments)
            encoding.append(time.thread_time() - started)

        setattr(owner, name, timed)

    options = {"nuclei": 0, "probes": 1, "backend": GpuShapedBackend(), "workers": 1}
    gpu_seg.run(warm_up, output, **options)
    add_timer(ome_zarr.LabelPyramid, "write_shard")
    add_timer(parquet.TableWriter, "append")
    print(flush=True)
    input()
    gpu_seg.run(path, f"{output}-profiled", **options)
    print(sum(encoding), flush=True)
    os._exit(0)  # the interpreter's shutdown is no part of a run


if __name__ == "__main__":
    _run_profiled(*sys.argv[1:])
