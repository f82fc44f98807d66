import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
import pytest

import gpu_seg
from tests.cli.test_commands import invoke

pytestmark = pytest.mark.xdist_group("experiment")
SVG = "{http://www.w3.org/2000/svg}"


def edit_metadata(result_directory, edit):
    path = Path(result_directory) / "run.json"
    document = json.loads(path.read_text())
    edit(document)
    path.write_text(json.dumps(document))


def test_two_directories_from_the_command_line(experiment):
    done = invoke("compare", "out/0", "out/2", "-o", "c")
    assert "3 slides, resampled by slide. 72 of 75 nuclei count; left out: 3 edge" in done.output
    table = pd.read_csv("c/comparison.csv").set_index("measure")
    assert table.loc["probe intensity", "ratio"] == pytest.approx(610 / 310, rel=0.03)
    assert table["different"].tolist() == [True, True, True, False]
    assert Path("c/comparison.html").read_text().count("<svg") == 4
    assert gpu_seg.compare("out/0", "out/2", "c", usable_only=False)["n_a"].iloc[0] == 75


def test_sheet_gives_one_table_and_figures_with_a_point_for_each_sample(experiment):
    done = invoke("compare", "out", "--samples=samples.csv", "-o", "c")
    assert "low dose: 3 samples in 3 fields" in done.output
    table = pd.read_csv("c/comparison.csv").set_index(["group_b", "measure"])
    assert set(table["group_a"]) == {"control"}
    fractions = table.xs("fraction with at least 3 signals", level="measure")
    assert fractions["mean_b"].tolist() == pytest.approx([7 / 24, 19 / 24])
    assert table.loc[("low dose", "area (um2)"), "mean_a"] == pytest.approx(154, rel=0.04)
    assert table.xs("probe intensity", level="measure")["different"].tolist() == [False, True]
    assert len(pd.read_csv("c/sample_values.csv")) == 9 * 5

    figure = ElementTree.parse("c/area_um2.svg")
    texts = {text.text for text in figure.iter(f"{SVG}text")}
    assert {"control", "low dose", "high $dose$", "Nuclear area (µm²)"} <= texts
    for index in range(3):
        assert len(figure.findall(f".//*[@id='samples_{index}']//{SVG}use")) == 3

    shutil.copy("c/fraction_with_at_least_3_signals_fitc.svg", "c/figure_2.svg")
    gpu_seg.compare("out/0", "out/1", "c")
    assert [path.name for path in Path("c").glob("*.svg")] == ["figure_2.svg"]


def test_files_of_one_sample_are_not_replicates(experiment):
    Path("s.csv").write_text("input,sample,group\nin/0,a,control\nin/2,b,treated\n")
    table = gpu_seg.compare(["out/0", "out/1", "out/2"], samples="s.csv")
    assert (table["n_a"][0], table["units_a"][0]) == (72, 1)
    assert table["different"].isna().all()
    assert "Not in s.csv, so left out: 1_s0, 1_s1, 1_s2." in table.attrs["notes"]
    assert "not tested" in invoke("compare", "out", "--samples", "s.csv").output


def test_pairing_removes_the_variation_between_pairs(experiment):
    rows = [f"{group}/s{n}.ome.tif,p{n},g{group},p{n}" for group in range(3) for n in range(3)]
    Path("s.csv").write_text("\n".join(["input,sample,group,pair", *rows[:-1]]))
    paired = gpu_seg.compare("out", samples="s.csv", all_pairs=True, columns="mean_FITC")
    unpaired = gpu_seg.compare("out", samples="samples.csv", columns=["mean_FITC"])
    rows = paired[paired["measure"] == "mean_FITC"]
    assert rows["units_b"].tolist() == [3, 2, 2]
    assert rows["p"].iloc[0] < unpaired["p"][rows.index[0]] / 5
    assert "g2 against g0 leaves out incomplete pairs: p2." in paired.attrs["notes"]


def test_missing_channel_and_different_options_are_reported(experiment):
    edit_metadata("out/2/s0", lambda run: run["options"].update(probes=[], nucleus_radius=9))
    notes = []
    table = gpu_seg.compare("out/0", "out/2", tell=notes.append)
    assert table["units_b"].tolist() == [2, 2, 2, 3]
    assert any("FITC has no probe results in s0" in note for note in notes)
    assert any("options differ" in note and "nucleus_radius" in note for note in notes)


def test_one_slide_against_itself_is_never_different(experiment):
    shutil.copytree("out/0/s0", "other/s0")
    nuclei = pd.read_parquet("other/s0/nuclei.parquet")
    nuclei.assign(area=2 * nuclei["area"]).to_parquet("other/s0/nuclei.parquet")
    edit_metadata("other/s0", lambda run: run.update(file_sizes={}))
    table = gpu_seg.compare("out/0/s0", "other")
    assert table["different"].tolist() == [False, False, False, pd.NA]
    assert "same pixels" in " ".join(table.attrs["notes"])
    with pytest.raises(gpu_seg.InputError, match="would count twice"):
        gpu_seg.rank(["out", "other"])


@pytest.mark.parametrize(
    "statistic",
    [
        lambda: gpu_seg.compare("out/0", "out/1"),
        lambda: gpu_seg.compare("out", samples="samples.csv"),
        lambda: gpu_seg.rank("out"),
        lambda: gpu_seg.summarize("out"),
        lambda: gpu_seg.export("out", "cells.csv"),
    ],
    ids=["compare", "samples", "rank", "summarize", "export"],
)
def test_different_method_versions_are_not_pooled(experiment, statistic):
    edit_metadata("out/1/s1", lambda run: run["methods"]["probes"].update(version=99))
    with pytest.raises(gpu_seg.InputError, match="different method versions"):
        statistic()


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"b": "out/1", "output": "figure.png"}, r"must end in \.html"),
        ({}, "two populations"),
        ({"b": "out/1", "columns": "aera"}, "no column 'aera'; similar: area"),
        ({"b": "out/1", "columns": "reason"}, "not numeric"),
        ({"b": "out/1", "output": "samples.csv"}, "gpu-seg did not write it"),
        ({"samples": "samples.csv", "output": "samples.csv", "overwrite": True}, "is an input"),
        ({"samples": "samples.csv"}, "line 5: input 'in/1/s0.ome.tif' matches no result"),
    ],
)
def test_invalid_arguments_are_named(experiment, keywords, message):
    with pytest.raises(gpu_seg.InputError, match=message):
        gpu_seg.compare("out/0", **keywords)
