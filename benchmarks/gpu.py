"""The CUDA back end: timed beside cuCIM and CuPy on a GPU, or else counted on the emulator."""

import os
import resource
from functools import partial
from itertools import count

import gpu_seg
from benchmarks import data, peers
from benchmarks.tables import print_table
from benchmarks.timing import time_call, time_in_turns
from gpu_seg.backends import get_backend
from gpu_seg.pipeline.job import Job
from gpu_seg.validation.metrics import score_nuclei

DEVICE_SIDE_PX = 16_384
SLIDE_SIDE_PX = 32_768
FIELD_COUNT = 2_000
EMULATED_SIDE_PX = 3_072


def run(root, directory):
    mosaic = data.make_mosaic(data.load_fields(root), 8, 6)
    image, backend = data.add_probe_channel(mosaic), get_backend()
    if backend.name != "cuda":
        print_table("No GPU: one block of run, on the emulator", [_count_block(image, directory)])
        return
    print_table(f"From disk, on {backend.describe()}", _time_slides(image, directory))
    large = data.mirror(image, DEVICE_SIDE_PX)
    print_table("On the device", _time_on_device(backend, large, mosaic.truth))
    print_table("Small fields", _time_fields(image, directory))


def _format_rate(pixel_count, seconds):
    return f"{pixel_count / seconds / 1e9:.2f}"


def _time_slides(image, directory):
    """The inputs are in the page cache, and the results are synced to the disk."""
    side, outputs = SLIDE_SIDE_PX, (directory / f"out-{index}" for index in count())
    for name, write in {"a.ome.tif": data.write_slide, "a.zarr": data.write_zarr_slide}.items():
        path = write(directory / name, image, side, side)
        os.sync()

        def run_slide(report, path=path):
            gpu_seg.run(path, next(outputs), nuclei=0, probes=1, report=report)

        with_report, without = time_in_turns(
            partial(run_slide, True), partial(run_slide, False), rounds=3
        )
        yield {
            "input": f"{name.partition('.')[2]}, {side:,} px square",
            "Gpx/s": _format_rate(side**2, with_report),
            "without the report": _format_rate(side**2, without),
            "peak host memory (MiB)": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10,
        }


def _time_on_device(backend, image, truth):
    def time_pair(name, pixels, ours, theirs):
        jobs = (lambda f=f: (f(pixels), backend.synchronize()) for f in (ours, theirs))
        our_seconds, their_seconds = time_in_turns(*jobs, rounds=7)
        return {
            "work": f"{name}, {pixels.size / 1e6:.0f} Mpx",
            "ours (Gpx/s)": _format_rate(pixels.size, our_seconds),
            "cuCIM and CuPy (Gpx/s)": _format_rate(pixels.size, their_seconds),
            "ratio": f"{their_seconds / our_seconds:.1f}x",
        }

    radius = peers.get_true_radius(truth)
    recipes = gpu_seg.segment_nuclei, partial(peers.segment_with_cucim, radius=radius)
    for side in DEVICE_SIDE_PX, DEVICE_SIDE_PX // 4:
        nuclei, probes = (backend.upload(channel[:side, :side]) for channel in image)
        known = truth[:side, :side]
        found = (f(nuclei)[: known.shape[0], : known.shape[1]].get() for f in recipes)
        scores = " / ".join(f"{score_nuclei(labels, known).f1.mean():.3f}" for labels in found)
        yield time_pair("nuclei", nuclei, *recipes) | {"mean F1, ours / theirs": scores}
        yield time_pair("probes", probes, gpu_seg.find_probes, peers.detect_with_cupy)


def _time_fields(image, directory):
    fields = data.write_fields(directory / "fields", image, FIELD_COUNT)
    seconds = time_call(partial(gpu_seg.run, fields, directory / "out", probes=1))
    yield {"input": f"{FIELD_COUNT:,} fields of 520 x 696", "seconds": f"{seconds:.1f}"}


def _count_block(image, directory):
    """A kernel's bytes are the 32-byte sectors that it touches.

    A library call's are the size of its arguments and its result.
    """
    from tests.emulator import emulated_backend, host_kernels
    from tests.emulator.fake_cupy import counters

    side, process_block, row = EMULATED_SIDE_PX, Job.process_block, {}

    def count_block(job, block):
        counters.clear()
        summary = process_block(job, block)
        row.update({name: counters[name] for name in ("launches", "synchronisations")})
        for name in "uploaded bytes", "downloaded bytes", "bytes":
            row[f"{name} a pixel"] = f"{counters[name] / side**2:.1f}"
        return summary

    host_kernels.count_bytes, Job.process_block = True, count_block
    path = data.write_slide(directory / "a.ome.tif", image, side, side)
    try:
        gpu_seg.run(path, directory / "out", probes=1, backend=emulated_backend())
    finally:
        Job.process_block = process_block
    return row
