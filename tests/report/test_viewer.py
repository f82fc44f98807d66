import importlib.util
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile

import gpu_seg
from gpu_seg.report import viewer
from tests.cli.test_commands import invoke

pytestmark = pytest.mark.xdist_group("answers")


def test_layers_are_lazy_and_aligned(edge_case_result, tmp_path):
    (outcome,) = gpu_seg.run(edge_case_result.input, tmp_path, probes=1, roi=(100, 200, 1000, 1100))
    image, _, labels, probes = viewer.create_layers(gpu_seg.open_results(outcome.folder)[0])
    assert [kind for *_, kind in (image, labels, probes)] == ["image", "labels", "points"]
    assert image[1]["scale"] == labels[1]["scale"] == probes[1]["scale"] == (0.5, 0.5)
    assert image[1]["translate"] == (50, 100)
    pixels = tifffile.imread(edge_case_result.input)[0, 100:, 200:]
    for level, data in enumerate(image[0]):
        np.testing.assert_array_equal(data.compute(), pixels[:: 2**level, :: 2**level])
    y, x = np.rint(probes[0].T).astype(int)
    np.testing.assert_array_equal(labels[0][0].compute()[y, x], probes[1]["features"]["nucleus"])
    assert labels[1]["features"]["index"].max() == labels[0][0].max().compute()


def test_probe_limit_keeps_the_nearest(edge_case_result, monkeypatch, small_batches):
    monkeypatch.setattr(viewer, "MAX_PROBES", 2)
    for positions, _, _ in viewer.create_layers(edge_case_result, (1070, 1270))[-2:]:
        np.testing.assert_allclose(positions, [(1070, 1270)], atol=6)


def test_missing_napari_names_the_install_command(edge_case_result, monkeypatch):
    monkeypatch.setitem(sys.modules, "napari", None)
    with pytest.raises(gpu_seg.GpuSegError, match=r'pip install "\.\[view\]"'):
        invoke("view", edge_case_result.folder)


@pytest.mark.skipif(
    not (shutil.which("xvfb-run") and importlib.util.find_spec("napari")),
    reason="needs xvfb-run and napari",
)
def test_double_click_in_napari_saves_exclusions(experiment):
    script = Path(__file__).with_name("click_in_viewer.py")
    command = ["xvfb-run", "--auto-servernum", "--server-args=-screen 0 1280x900x24"]
    command += [sys.executable, script, "out/0/s1", "7", "8", "9", "8"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert done.stdout.endswith("Restored id 8. Rejected: 2, saved in exclusions.csv.\n")
    assert gpu_seg.open_results("out/0")["s1"].excluded_ids == (7, 9)
