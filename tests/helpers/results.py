"""Result directories, read without gpu-seg, and the command as a subprocess."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import zarr

COMMAND = [sys.executable, "-m", "gpu_seg"]


def run_command(*arguments, **options):
    command = [*COMMAND, *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
    assert "Traceback" not in process.stderr, process.stderr
    return process


def read_stored_labels(directory, level=0, name="nuclei"):
    return zarr.open_array(directory / f"{name}.ome.zarr" / str(level), mode="r")[:]


def read_table(directory, name="nuclei"):
    return pd.read_parquet(directory / f"{name}.parquet")


def read_run_json(directory):
    return json.loads((directory / "run.json").read_text())


def assert_identical(first, second):
    np.testing.assert_array_equal(read_stored_labels(first), read_stored_labels(second))
    for name in "nuclei", "probes":
        pd.testing.assert_frame_equal(
            read_table(first, name), read_table(second, name), check_exact=True
        )
