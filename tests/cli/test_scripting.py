import logging
from pathlib import Path

import pandas as pd
import pytest

import gpu_seg
from tests.cli.test_commands import invoke
from tests.helpers.files import write_ome_tiff
from tests.helpers.scenes import make_two_channel_scene

CONFIG = """\ufeff# Shared by both commands
pixel-size = 0.25
no-report = true

[run]
probes = ["FITC"]
roi = "0, 0, 100, 150"
diameter = "6um"

[tissue]
classes = 3
"""


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_ome_tiff(tmp_path / "a.ome.tif", make_two_channel_scene((150, 200))[0])


def test_quiet_prints_only_errors():
    done = invoke("run", "a.ome.tif", "-o", "out", "--quiet")
    assert (done.exit_code, done.output) == (0, "")
    Path("b.tif").touch()
    done = invoke("run", "a.ome.tif", "b.tif", "-o", "out", "-q")
    (line,) = done.output.splitlines()
    assert done.exit_code == 1
    assert line.startswith("Error: ")
    assert "b.tif" in line


def test_python_messages_go_to_the_logger(caplog, capsys):
    caplog.set_level(logging.INFO)
    gpu_seg.run("a.ome.tif", "out")
    assert "a: 12 nuclei" in caplog.text
    caplog.clear()
    gpu_seg.run("a.ome.tif", "out", quiet=True)
    assert [record for record in caplog.records if record.name.startswith("gpu_seg")] == []
    assert capsys.readouterr() == ("", "")


def test_no_report_leaves_no_outdated_report():
    gpu_seg.run("a.ome.tif", "out")
    invoke("run", "a.ome.tif", "-o", "out", "--probes=1", "--overwrite", "--no-report")
    assert not Path("out/report.html").exists()
    invoke("report", "out")
    assert "probes per nucleus" in Path("out/report.html").read_text()


def test_config_gives_the_same_result_from_the_command_line_and_from_python():
    Path("c.toml").write_text(CONFIG)
    invoke("run", "a.ome.tif", "-o", "out", "--config", "c.toml", "--pixel-size=0.3")
    (outcome,) = gpu_seg.run("a.ome.tif", "out", config="c.toml", pixel_size=0.3)
    assert outcome.status == "skipped"
    result = gpu_seg.open_results("out")[0]
    assert (result.field.pixel_size, result.field.box) == ((0.3, 0.3), (0, 0, 100, 150))
    assert result.probe_channels == ["FITC"]
    assert not Path("out/report.html").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('probe = "FITC"', "'probe' is not an option of run; did you mean 'probes'"),
        ('overwrite = "no"', "overwrite must be true or false"),
        ("probes = FITC", "line 1"),
    ],
)
def test_invalid_config_names_the_key_or_line(content, message):
    Path("c.toml").write_text(content)
    with pytest.raises(gpu_seg.InputError, match=message):
        invoke("run", "a.ome.tif", "-o", "out", "--config", "c.toml")


def test_exclusions_follow_their_nuclei_when_a_result_is_replaced(caplog):
    gpu_seg.run("a.ome.tif", "out", report=False)
    nuclei = gpu_seg.open_results("out").nuclei
    first, last = nuclei.iloc[nuclei["y"].argmin()], nuclei.iloc[nuclei["y"].argmax()]
    Path("out/exclusions.csv").write_text(f"result,id\na,{first['id']}\na,{last['id']}\n")
    gpu_seg.run("a.ome.tif", "out", roi=(50, 0, 100, 200), overwrite=True)
    (row,) = gpu_seg.open_results("out")[0].excluded_objects.to_dict("records")
    assert row["id"] != last["id"]
    assert [row["y"], row["x"]] == pytest.approx([last["y"], last["x"]], abs=0.5)
    assert len(pd.read_csv("out/exclusions.csv")) == 1
    assert "now has no object at" in caplog.text
