"""Where the time goes, and how near each stage comes to the memory's bandwidth."""

from collections import Counter
from functools import partial

import numpy as np

import gpu_seg
from benchmarks import data
from benchmarks.tables import print_table
from benchmarks.timing import time_call, time_in_turns
from gpu_seg.backends import get_backend
from gpu_seg.backends.instrumented import instrument_backend
from gpu_seg.simulate import simulate_tissue

COPIED_BYTES = 2**28
MIN_FRACTION = 0.02


def run(root, directory):
    source, target = np.ones((2, COPIED_BYTES), np.uint8)
    bandwidth = 2 * COPIED_BYTES / time_in_turns(partial(np.copyto, target, source))[0]
    print(f"\nOne thread copies memory at {bandwidth / 1e9:.0f} GB/s, read and written.")
    biopsy = data.load_bone(root)[4].image if root else simulate_tissue(0)[0]
    for function, image in (
        (gpu_seg.segment_nuclei, data.make_mosaic(data.load_fields(root), 8, 6).image),
        (gpu_seg.find_probes, data.make_probe_image(root, 3000)),
        (gpu_seg.segment_tissue, data.mirror(biopsy, 3000)),
    ):
        print_table(f"{function.__name__}, on one thread", _stages(function, image, bandwidth))


def _stages(function, image, bandwidth):
    """A stage's bytes are those of its arguments and results, whether or not it skips some."""
    cpu, spent, moved = get_backend("cpu"), Counter(), Counter()

    def intercept(stage, *arguments):
        results = []
        spent[stage] += time_call(lambda: results.append(getattr(cpu, stage)(*arguments)))
        outputs = results[0] if isinstance(results[0], tuple) else results
        moved[stage] += sum(getattr(each, "nbytes", 0) for each in (*arguments, *outputs))
        return results[0]

    function(image, backend=cpu)
    with cpu.thread_context():
        total = time_call(partial(function, image, backend=instrument_backend(cpu, intercept)))
    shown = [(stage, time) for stage, time in spent.most_common() if time > MIN_FRACTION * total]
    return [
        *(
            {
                "stage": stage,
                "share of time": f"{time / total:.0%}",
                "ns a pixel": f"{time / image.size * 1e9:.2f}",
                "share of bandwidth": f"{moved[stage] / time / bandwidth:.0%}",
            }
            for stage, time in shown
        ),
        {"stage": "the rest", "share of time": f"{1 - sum(time for _, time in shown) / total:.0%}"},
    ]
