"""`run --parameters`."""

import logging
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpu_seg
from tests.cli.test_commands import invoke
from tests.helpers.files import write_ome_tiff
from tests.helpers.scenes import make_two_channel_scene

pytestmark = pytest.mark.xdist_group("reuse")

FORMAT_1 = Path(__file__).parents[1] / "data" / "format1"
IMAGE, CENTRES = make_two_channel_scene((200, 250))


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    directory = tmp_path_factory.mktemp("reference")
    path = write_ome_tiff(directory / "a.ome.tif", IMAGE)
    gpu_seg.run(path, directory / "out", probes="FITC", report=False)
    return gpu_seg.open_results(directory / "out")[0]


def get_fits(result):
    fitted = result.description["fitted"]
    return [estimate["fit"] for estimate in (fitted["nuclei"], *fitted["probes"])]


@pytest.mark.parametrize("method", ["adaptive", "restif"])
def test_own_parameters_reproduce_a_result(tmp_path, method):
    path = write_ome_tiff(tmp_path / "a.ome.tif", IMAGE)
    options = {"probes": "FITC", "method": method, "report": False}
    gpu_seg.run(path, tmp_path / "first", **options)
    gpu_seg.run(path, tmp_path / "second", parameters=tmp_path / "first", **options)
    first, second = (gpu_seg.open_results(tmp_path / name)[0] for name in ("first", "second"))
    assert len(first.nuclei) == len(CENTRES)
    pd.testing.assert_frame_equal(second.nuclei, first.nuclei)
    pd.testing.assert_frame_equal(second.probes, first.probes)


def test_every_field_of_a_batch_gets_the_same_parameters(reference, tmp_path):
    write_ome_tiff(tmp_path / "one.ome.tif", make_two_channel_scene((50, 50), seed=1)[0])
    write_ome_tiff(tmp_path / "none.ome.tif", make_two_channel_scene((60, 60), seed=2, step=200)[0])
    arguments = "run", tmp_path / "*.tif", "-o", tmp_path / "out", "--probes=FITC", "--no-report"
    assert invoke(*arguments, "--parameters", reference.folder).exit_code == 0
    results = gpu_seg.open_results(tmp_path / "out")
    assert [get_fits(result) for result in results] == [get_fits(reference)] * 2
    assert {r.name: (len(r.nuclei), len(r.probes)) for r in results} == {
        "none": (0, 0),
        "one": (1, 1),
    }


def test_results_are_redone_only_when_the_parameters_change(reference, tmp_path):
    arguments = write_ome_tiff(tmp_path / "b.ome.tif", IMAGE[:, :100]), tmp_path / "out"
    gpu_seg.run(*arguments, parameters=reference, report=False)
    assert gpu_seg.run(*arguments, parameters=reference, report=False)[0].status == "skipped"
    with pytest.raises(gpu_seg.GpuSegError, match="--overwrite"):
        gpu_seg.run(*arguments, report=False)


def test_format_1_result_gives_its_sizes(tmp_path, caplog):
    stored = gpu_seg.open_results(FORMAT_1)["field"]
    with caplog.at_level(logging.WARNING, "gpu_seg"):
        (outcome,) = gpu_seg.run(
            write_ome_tiff(tmp_path / "a.ome.tif", IMAGE),
            tmp_path / "out",
            probes="FITC",
            parameters=stored,
            report=False,
        )
    assert "only their size is reused" in caplog.text
    metadata = gpu_seg.open_results(outcome.folder)[0].metadata
    assert metadata.nucleus_radius == pytest.approx(stored.metadata.nucleus_radius)
    assert metadata.probe_sigmas == pytest.approx(stored.metadata.probe_sigmas)
    assert outcome.counts["nuclei"] == len(CENTRES)


@pytest.mark.parametrize(
    ("image", "options", "cause"),
    [
        (IMAGE.astype(np.float32), {}, "pixel type uint16, but this field has float32"),
        (IMAGE, {"pixel_size": 0.25}, "pixel size in um 0.5, but this field has 0.25"),
        (IMAGE, {"nuclei": "FITC"}, "nuclear channel 0, but this field has 1"),
        (IMAGE, {"dark_nuclei": True}, "dark_nuclei False, but this field has True"),
        (IMAGE, {"probes": "DAPI"}, "no estimate for probes in channel DAPI"),
        (IMAGE, {"diameter": 20}, "sets the diameter and the probe width"),
        (IMAGE, {"parameters": FORMAT_1}, "takes one result, but 2 were given"),
        (IMAGE, {"parameters": FORMAT_1 / "biopsy"}, "is of tissue"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unsuitable_parameters_raise_an_error(reference, tmp_path, image, options, cause):
    path = write_ome_tiff(tmp_path / "a.ome.tif", image)
    with pytest.raises(gpu_seg.GpuSegError, match=cause):
        gpu_seg.run(path, tmp_path / "out", **{"parameters": reference, "report": False} | options)
