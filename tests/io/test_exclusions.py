import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile

import gpu_seg
from gpu_seg.report.review import Review
from tests.cli.test_commands import invoke

pytestmark = pytest.mark.xdist_group("experiment")


@pytest.fixture
def excluded_ids(experiment):
    """Two usable nuclei and the unusable one of out/0/s1, typed by hand."""
    nuclei = gpu_seg.open_results("out/0/s1").nuclei
    ids = [*nuclei["id"][nuclei["usable"]].iloc[[0, -1]], *nuclei["id"][~nuclei["usable"]]]
    rows = "".join(f"S1; {id_};debris\r\n" for id_ in [*ids, ids[0]])
    Path("out/0/exclusions.csv").write_text(f"\ufeffResult;ID;note\r\n{rows}")
    return ids


def test_tables_and_labels_omit_excluded_nuclei(excluded_ids, small_batches):
    result = gpu_seg.open_results("out")["0_s1"]
    stored = gpu_seg.open_results("out/0/s1", exclusions=False)[0]
    expected = set(stored.nuclei["id"]) - set(excluded_ids)
    assert set(result.nuclei["id"]) == set(result.probes["nucleus"]) == expected
    assert set(np.unique(result.labels.compute())) == {0, *expected}
    assert list(pd.concat(result.iter_batches("probes", ["y"])).y) == list(result.probes["y"])


def test_statistics_omit_and_count_excluded_nuclei(excluded_ids):
    for arguments in ("compare", "out/0", "out/1"), ("rank", "out/0"), ("summarize", "out/0"):
        expected = "70 of 75 nuclei count; left out: 3 excluded in exclusions.csv, 2 edge"
        assert expected in invoke(*arguments).output
    assert gpu_seg.compare("out", samples="samples.csv", usable_only=False)["n_a"][0] == 72
    assert not gpu_seg.rank("out/0/s1", 100)["id"].isin(excluded_ids).any()
    row = gpu_seg.summarize("out/0/s1").iloc[0]
    assert row[["nuclei", "usable", "excluded"]].tolist() == [22, 22, 3]
    assert row["nuclei_per_mm2"] == pytest.approx(22 / (0.1 * 0.15))
    assert "3 excluded in exclusions.csv" in gpu_seg.write_report("out/0").read_text()


@pytest.mark.parametrize(
    ("format", "read_ids"),
    [
        ("csv", lambda path: pd.read_csv(path)["id"]),
        ("xml", lambda path: pd.read_xml(path, xpath="nucleus", parser="etree")["id"]),
        ("tiff", lambda path: np.unique(tifffile.imread(path))[1:]),
        (
            "geojson",
            lambda path: [
                feature["properties"]["measurements"].get("id")
                or feature["properties"]["measurements"]["nucleus"]
                for feature in json.loads(path.read_text())["features"]
            ],
        ),
    ],
)
def test_exports_omit_and_count_excluded_nuclei(excluded_ids, format, read_ids, caplog):
    path = gpu_seg.export("out/0/s1", "exported", format=format)[0]
    assert set(read_ids(path)) == set(range(1, 26)) - set(excluded_ids)
    assert "3 excluded in exclusions.csv" in caplog.text


def test_file_in_a_parent_directory_uses_prefixed_names(experiment):
    Path("out/exclusions.csv").write_text("result,id\n1_s2,4\n2/s0,5\n")
    excluded = {r.name: r.excluded_ids for r in gpu_seg.open_results("out") if r.excluded_ids}
    assert excluded == {"1_s2": (4,), "2_s0": (5,)}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("result,id\ns7,1", "line 2: .* has no result 's7'"),
        ("result,id\ns1,26", "line 2: 0_s1 has no id 26"),
        ("result,id\ns1,3-5", "line 2: id '3-5' is not a positive integer"),
        ("result,id,y,x\ns1,3,199,299", "has changed since its review"),
        ("s1,3", "needs a header row"),
    ],
)
def test_invalid_rows_are_named(experiment, content, message):
    Path("out/0/exclusions.csv").write_text(content)
    with pytest.raises(gpu_seg.InputError, match=message):
        gpu_seg.rank("out")


def test_review_toggles_rows_and_keeps_typed_columns(excluded_ids):
    review = Review(gpu_seg.open_results("out/0/s1")[0])
    assert review.toggle(12)
    assert not review.toggle(excluded_ids[0])
    assert set(gpu_seg.open_results("out/0")["s1"].excluded_ids) == {12, *excluded_ids[1:]}
    assert pd.read_csv(review.path)["note"].count() == 2
