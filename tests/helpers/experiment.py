"""A small experiment with known effects, processed once for each session."""

import shutil

import numpy as np
import pytest

import gpu_seg
from tests.helpers.files import write_ome_tiff
from tests.helpers.scenes import (
    add_camera_noise,
    draw_ellipses,
    make_lattice,
    render_nuclei,
    render_spots,
)

SHAPE = (200, 300)
PROBE_OFFSETS = np.array([(-5, -5), (5, 5), (-5, 5)])
GROUPS = {"control": (300, 0), "low dose": (300, 6), "high $dose$": (600, 18)}
"""Each group's probe amplitude, and how many of its 24 usable nuclei have 3 probes, not 2."""


@pytest.fixture(scope="session")
def processed_experiment(tmp_path_factory):
    """Three groups of three samples. Each field also has one nucleus on its edge."""
    directory, rows = tmp_path_factory.mktemp("experiment"), ["input,sample,group"]
    for group_index, (group, (amplitude, triple_count)) in enumerate(GROUPS.items()):
        for index in range(3):
            centers = np.vstack([make_lattice(SHAPE, 50, index), (0, 50)])
            probes = [
                *(centers[:-1, None] + PROBE_OFFSETS[:2]).reshape(-1, 2),
                *centers[: triple_count + index] + PROBE_OFFSETS[2],
            ]
            planes = (
                render_nuclei(draw_ellipses(SHAPE, centers, 14)),
                render_spots(SHAPE, probes, amplitude + 10 * index),
            )
            image = add_camera_noise(np.stack(planes), 3 * group_index + index)
            write_ome_tiff(directory / "in" / str(group_index) / f"s{index}.ome.tif", image)
            rows.append(f"in/{group_index}/s{index}.ome.tif,g{group_index}s{index},{group}")
        inputs, output = (directory / name / str(group_index) for name in ("in", "out"))
        gpu_seg.run(inputs, output, probes="FITC")
    (directory / "samples.csv").write_text("\n".join(rows))
    return directory


@pytest.fixture
def experiment(processed_experiment, tmp_path, monkeypatch):
    """The working directory, with the sheet `samples.csv` and a copy of `out/0` to `out/2`."""
    shutil.copytree(processed_experiment / "out", tmp_path / "out")
    shutil.copy(processed_experiment / "samples.csv", tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path
