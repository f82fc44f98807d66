import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest
import tifffile
from typer.testing import CliRunner

from gpu_seg import InputError
from gpu_seg.backends import get_backend
from gpu_seg.cli import app
from tests.helpers.files import write_ome_tiff
from tests.helpers.results import run_command
from tests.helpers.scenes import make_two_channel_scene


def invoke(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.mark.parametrize("command", [each.callback.__name__ for each in app.registered_commands])
def test_every_option_has_help(command):
    from typer.main import get_command

    assert all(each.help for each in get_command(app).commands[command].params)
    assert invoke(command, "--help").exit_code == 0


def test_help_imports_no_heavy_library():
    code = "import sys, gpu_seg.cli; print({'numpy', 'numba', 'dask'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_demo_scores_the_slide_and_writes_an_overlay(tmp_path):
    result = run_command("demo", "-o", tmp_path)
    assert result.returncode == 0
    assert "Back end: " in result.stderr
    assert "\x1b" not in result.stderr  # a log gets plain lines
    assert float(result.stdout.partition("px: F1 ")[2][:5]) > 0.99
    assert (tmp_path / "slide" / "overlay.png").stat().st_size > 10_000


def test_info_prints_axes_channels_and_pixel_size(tmp_path):
    path = write_ome_tiff(tmp_path / "a.ome.tif", np.zeros((3, 2, 9, 11), np.uint16), axes="ZCYX")
    text = invoke("info", path).output
    for fact in "ZCYX, 3 x 2 x 9 x 11", "projected", "0 DAPI, 1 FITC", "0.5 um", "channel DAPI":
        assert fact in text


def test_run_reports_a_missing_pixel_size(tmp_path):
    tifffile.imwrite(
        tmp_path / "a.tif", make_two_channel_scene((90, 90))[0][0], resolution=(72, 72)
    )
    assert "No pixel size" in invoke("run", tmp_path / "a.tif", "-o", tmp_path / "out").output


def test_verify_exits_with_1_on_a_wrong_stage(tmp_path, monkeypatch):
    path = write_ome_tiff(tmp_path / "a.ome.tif", make_two_channel_scene((50, 90))[0])
    assert invoke("verify", path, "--backend=cpu").exit_code == 0
    monkeypatch.setattr(get_backend("cpu"), "despeckle", lambda values: values, raising=False)
    result = invoke("verify", path, "--backend=cpu")
    assert result.exit_code == 1
    assert re.search("despeckle .* MISMATCH", result.output)


def test_verify_fails_on_a_blank_input_and_names_unchecked_stages(tmp_path):
    path = write_ome_tiff(tmp_path / "a.ome.tif", np.full((2, 50, 90), 100, np.uint16))
    result = invoke("verify", path, "--backend=cpu")
    assert result.exit_code == 1
    assert re.search("nuclei, adaptive .* no objects", result.output)
    assert re.search("did not run.* measure_probes", result.output)
    assert "Not verified: the input has no nuclei and no probes" in result.output


def test_bench_writes_json(tmp_path):
    assert invoke("bench", "--size=256", "--json", tmp_path / "b.json").exit_code == 0
    report = json.loads((tmp_path / "b.json").read_text())
    assert report["hardware"] == get_backend().describe()
    assert {"label_basins", "EM, six orders", "nuclei, adaptive"} <= {
        t["name"] for t in report["timings"]
    }


@pytest.mark.parametrize(
    "cupy",
    [
        None,
        "raise ModuleNotFoundError(\"No module named 'cupy'\")",
        "raise ImportError('libcudart.so.12: cannot open shared object file')",
    ],
    ids=["no driver or GPU", "CuPy missing", "wrong CUDA"],
)
def test_an_unusable_gpu_gives_one_message_with_the_fix(tmp_path, cupy):
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    if cupy:
        (tmp_path / "cupy.py").write_text(cupy)
        environment["PYTHONPATH"] = os.pathsep.join([str(tmp_path), *sys.path])
    result = run_command("demo", "-o", tmp_path / "out", "--backend=cuda", env=environment)
    assert result.returncode == 1
    (message,) = result.stderr.splitlines()
    assert 'pip install ".[cu13]"' in message
    assert "--backend cpu" in message


@pytest.mark.parametrize("command", [("bench", "--json", "report.html"), ("demo", "-o", ".")])
def test_foreign_file_is_not_replaced_without_overwrite(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "report.html").write_text("notes")
    with pytest.raises(InputError, match=r"report.html exists.*--overwrite"):
        invoke(*command)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["notes"]
