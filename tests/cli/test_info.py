import pandas as pd
import pytest
from typer.testing import CliRunner

import gpu_seg
from gpu_seg.cli import app
from tests.helpers.formats import write_plain_tiff
from tests.helpers.scenes import make_two_channel_scene

OPTIONS = ["--pattern", "{well}_s{site}_c{channel}.tif", "--channel-names", "DAPI,FITC"]


def invoke(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def plate(tmp_path):
    for seed, well in enumerate(("A1", "B2")):
        for channel, plane in enumerate(make_two_channel_scene((100, 150), seed)[0], 1):
            write_plain_tiff(tmp_path / "plate" / f"{well}_s1_c{channel}.tif", plane)
    (tmp_path / "plate" / "scan.vsi").touch()
    return tmp_path / "plate"


def test_info_shows_the_grouping_and_the_ignored_files(plate):
    text = invoke("info", plate, *OPTIONS).output
    for expected in "B2_s1_c1.tif, B2_s1_c2.tif", "0 DAPI, 1 FITC", "well:       B2", "scan.vsi":
        assert expected in text
    assert text.count("fields:     1") == 2


@pytest.mark.parametrize("command", [["run"], ["tissue", "--channel=DAPI"]], ids=["run", "tissue"])
def test_dry_run_shows_the_grouping_and_writes_nothing(plate, tmp_path, command):
    done = invoke(*command, plate, "-o", tmp_path / "out", "--dry-run", *OPTIONS)
    assert done.exit_code == 0
    assert "A1_s1_c1.tif, A1_s1_c2.tif" in done.output
    assert "Fields: 2 pending" in done.output
    assert not (tmp_path / "out").exists()


def test_dry_run_exits_with_1_if_a_field_would_fail(plate, tmp_path):
    done = invoke("run", plate, "-o", tmp_path / "out", "--dry-run", "--probes=Cy5", *OPTIONS)
    assert done.exit_code == 1
    assert "no channel 'Cy5'" in done.output


def test_run_of_a_set_has_a_result_for_each_field(plate, tmp_path):
    assert invoke("run", plate, "-o", tmp_path / "out", "--probes=FITC", *OPTIONS).exit_code == 0
    summary = pd.read_csv(tmp_path / "out" / "summary.csv")
    assert summary[["folder", "well"]].to_numpy().tolist() == [["A1_s1", "A1"], ["B2_s1", "B2"]]
    assert summary["probes"].tolist() == summary["nuclei"].tolist()
    assert summary["nuclei"].min() > 0
    keywords = {"pattern": OPTIONS[1], "channel_names": ["DAPI", "FITC"], "probes": "FITC"}
    outcomes = gpu_seg.run(plate, tmp_path / "out", **keywords)
    assert [outcome.status for outcome in outcomes] == ["skipped"] * 2
