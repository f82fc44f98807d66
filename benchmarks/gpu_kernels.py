"""The time of each stage and of each kernel in one block of `run`, on a real GPU."""

import copy
from collections import Counter

import gpu_seg
from benchmarks import data
from benchmarks.tables import print_table
from gpu_seg.backends import get_backend
from gpu_seg.backends.instrumented import instrument_backend
from gpu_seg.pipeline.job import Job

SIDE_PX = 8_192


def run(root, directory):
    cuda = get_backend()
    if cuda.name != "cuda":
        print("\nNo GPU: kernels are not timed.")
        return
    events = {"stage": [], "kernel": []}

    def record(kind, name, function, *arguments):
        start, stop = cuda.xp.cuda.Event(), cuda.xp.cuda.Event()
        start.record()
        result = function(*arguments)
        stop.record()
        events[kind].append((getattr(name, "__name__", name), start, stop))
        return result

    timed = copy.copy(cuda)
    timed.launch = lambda kernel, *rest: record("kernel", kernel, cuda.launch, kernel, *rest)
    backend = instrument_backend(
        cuda, lambda stage, *arguments: record("stage", stage, getattr(timed, stage), *arguments)
    )
    image = data.add_probe_channel(data.make_mosaic(data.load_fields(root), 8, 6))
    path = data.write_slide(directory / "a.ome.tif", image, SIDE_PX, SIDE_PX)
    process_block = Job.process_block

    def process_twice(job, block):
        process_block(job, block)  # compiles the kernels
        for recorded in events.values():
            recorded.clear()
        return process_block(job, block)

    Job.process_block = process_twice
    try:
        gpu_seg.run(path, directory / "out", probes=1, backend=backend)
    finally:
        Job.process_block = process_block
    for kind, recorded in events.items():
        milliseconds, calls = Counter(), Counter(name for name, *_ in recorded)
        for name, start, stop in recorded:
            milliseconds[name] += cuda.xp.cuda.get_elapsed_time(start, stop)
        print_table(
            f"{milliseconds.total():.1f} ms in {kind}s for {SIDE_PX**2 / 1e6:.0f} Mpx",
            (
                {kind: n, "calls": calls[n], "ms": f"{ms:.2f}"}
                for n, ms in milliseconds.most_common()
            ),
        )
