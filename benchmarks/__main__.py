"""Accuracy, speed and memory beside other tools, as Markdown tables."""

import argparse
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

from gpu_seg.backends import get_backend

PARTS = (
    "accuracy",
    "robustness",
    "tissue",
    "rare_cells",
    "speed",
    "stages",
    "features",
    "readers",
    "channels",
    "scale",
    "host",
    "gpu",
    "gpu_kernels",
)

parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
parser.add_argument("parts", nargs="*", choices=PARTS, help="by default, all of them")
parser.add_argument(
    "--data", type=Path, help="the public data sets; without them, simulated images"
)
options = parser.parse_args()
print(f"CPU: {get_backend('cpu').describe()}. Default back end: {get_backend().name}.")
for part in options.parts or PARTS:
    with TemporaryDirectory() as directory:
        import_module(f"benchmarks.{part}").run(options.data, Path(directory))
