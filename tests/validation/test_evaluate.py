import json

import numpy as np
import pandas as pd
import pytest
import tifffile

import gpu_seg
from gpu_seg import InputError
from tests.cli.test_commands import invoke
from tests.helpers.files import write_ome_tiff
from tests.helpers.scenes import (
    add_camera_noise,
    make_nuclei_scene,
    make_two_channel_scene,
    render_spots,
)


@pytest.fixture(scope="module")
def two_probe_result(tmp_path_factory):
    """A result with the probe channels FITC and Cy3, and the true table of each."""
    directory = tmp_path_factory.mktemp("two_probes")
    image, centres = make_two_channel_scene((100, 150))
    third_channel = add_camera_noise(render_spots((100, 150), centres + 5), seed=2)
    path = write_ome_tiff(
        directory / "a.ome.tif", np.stack([*image, third_channel]), ("DAPI", "FITC", "Cy3")
    )
    gpu_seg.run(path, directory / "out", probes="FITC,Cy3")
    tables = (pd.DataFrame(points, columns=["y", "x"]) for points in (centres, centres + 5))
    return gpu_seg.open_results(directory / "out")[0], *tables


def test_output_directory_is_scored_against_a_directory_of_labels(tmp_path):
    images, truth, output = (tmp_path / name for name in ("images", "truth", "out"))
    for directory in images, truth:
        directory.mkdir()
    for seed in range(2):
        image, labels = make_nuclei_scene((100, 150), seed=seed)
        tifffile.imwrite(images / f"{seed}.tif", image)
        tifffile.imwrite(truth / f"{seed}_mask.tif", labels)
    gpu_seg.run(images, output)
    for _ in range(2):  # its own JSON file needs no --overwrite
        result = invoke("evaluate", output, truth, "--json", tmp_path / "s.json")
        assert "True objects: 12. Found: 12." in result.output
    evaluation = gpu_seg.evaluate(output, truth)
    assert evaluation.to_frame()["correct"].to_dict() == {"0": 6, "1": 6}
    stored = json.loads((tmp_path / "s.json").read_text())
    assert stored == {"software": "gpu-seg", **evaluation.to_dict()}
    assert gpu_seg.evaluate(gpu_seg.open_results(output)["1"], labels).pooled.correct == 6

    (truth / "0_mask.tif").rename(truth / "other.tif")
    with pytest.raises(InputError, match=r"no match for 1 of the 2 items .* such as other.tif"):
        gpu_seg.evaluate(output, truth)


def test_several_probe_channels_need_a_selection(two_probe_result):
    result, fitc, _ = two_probe_result
    with pytest.raises(InputError, match=r"FITC, Cy3.*--probes \(probes=\)"):
        gpu_seg.evaluate(result, fitc)
    assert gpu_seg.evaluate(result, fitc, probes="fitc").pooled.f1 == 1
    assert gpu_seg.evaluate(result, fitc, probes=2).pooled.f1 == 0


def test_channel_column_is_scored_channel_by_channel(two_probe_result):
    result, fitc, cy3 = two_probe_result
    assert gpu_seg.evaluate(result, cy3.assign(channel="Cy3")).pooled.f1 == 1
    for names, expected_f1 in (("FITC", "Cy3"), 1), (("Cy3", "FITC"), 0):
        truth = pd.concat([fitc.assign(channel=names[0]), cy3.assign(channel=names[1])])
        score = gpu_seg.evaluate(result, truth).pooled
        assert (score.true, score.found, score.f1) == (12, 12, expected_f1)
    with pytest.raises(InputError, match="no channel 'red', only FITC, Cy3"):
        gpu_seg.evaluate(result, cy3.assign(channel="red"))


def test_json_replaces_a_foreign_file_only_with_overwrite_and_never_an_input(tmp_path):
    table, notes = tmp_path / "spots.csv", tmp_path / "notes.json"
    table.write_text("y,x\n1,2\n")
    notes.write_text("{}")
    with pytest.raises(InputError, match="--overwrite"):
        invoke("evaluate", table, table, "--json", notes)
    with pytest.raises(InputError, match="is an input"):
        invoke("evaluate", table, table, "--json", table, "--overwrite")
    assert (table.read_text(), notes.read_text()) == ("y,x\n1,2\n", "{}")
    invoke("evaluate", table, table, "--json", notes, "--overwrite")
    assert json.loads(notes.read_text())["f1"] == 1


def test_binary_ground_truth_is_scored_as_a_mask():
    evaluation = gpu_seg.evaluate(np.array([[1, 2, 0, 0]]), np.array([[True, True, True, False]]))
    assert evaluation.to_dict()["iou"] == 2 / 3


@pytest.mark.parametrize(
    ("predicted", "options", "cause"),
    [
        (np.zeros((2, 2)), {}, "predicted must be a 2D image of integer labels.*float64"),
        (np.zeros((2, 3), int), {}, r"shape \(2, 3\), but ground truth has \(2, 2\)"),
        (pd.DataFrame({"y": [1], "x": [1]}), {}, "the array is an image"),
        (np.zeros((2, 2), int), {"iou": 0.3}, "iou must be from 0.5 to 0.99, not 0.3"),
    ],
)
def test_invalid_arguments_raise_input_error(predicted, options, cause):
    with pytest.raises(InputError, match=cause):
        gpu_seg.evaluate(predicted, np.zeros((2, 2), int), **options)
