"""Probes through `run`: inside and outside nuclei, unmixed, and with a fixed threshold."""

import numpy as np
import pytest
import tifffile

import gpu_seg
from gpu_seg.methods.probes import adaptive
from gpu_seg.methods.probes.parameters import AdaptiveProbeParameters
from gpu_seg.simulate_fish import simulate_dna_fish
from gpu_seg.tiling import grid
from tests.helpers.scenes import add_camera_noise, draw_ellipses, render_spots

CHANNELS = ["red", "green", "DAPI"]


def run_image(tmp_path, image, **options):
    path = tmp_path / "field.ome.tif"
    tifffile.imwrite(
        path,
        image,
        photometric="minisblack",
        metadata={"axes": "CYX", "Channel": {"Name": CHANNELS}},
    )
    gpu_seg.run(path, tmp_path / "out", overwrite=True, **{"probes": "red,green"} | options)
    return gpu_seg.open_results(tmp_path / "out")[0]


def test_run_unmixes_and_stores_cuts_across_seams(tmp_path, monkeypatch):
    monkeypatch.setattr(grid, "TILE_PX", 50)
    scene = simulate_dna_fish(0, signals=(3, 2, 0), texture=3, bleed_through=0.3, crosstalk=0.4)
    result = run_image(tmp_path, scene.image, probes="red")
    nuclei, probes = result.nuclei, result.probes
    assert nuclei["probes_red"].tolist() == nuclei["probe_copies_red"].tolist() == [3] * 16
    thresholds = nuclei.set_index("id")["probe_threshold_red"]
    assert thresholds.between(10, 70).all()
    assert (probes["amplitude"].to_numpy() >= thresholds[probes["nucleus"]]).all()

    stored = result.description["fitted"]["probes"][0]["fit"]
    assert (probes["significance"] >= stored["significance"]).all()
    assert stored["leaks"][0]["coefficient"] == pytest.approx(0.4, abs=0.03)
    assert AdaptiveProbeParameters.from_json(stored).to_json() == stored


def test_specks_on_glass_are_listed_outside_nuclei_and_change_no_count(tmp_path):
    scene = simulate_dna_fish(1)
    image = scene.image.astype(np.uint16)
    specks = 68 * (1 + np.argwhere(np.ones((3, 3))))
    image[0] += render_spots(image.shape[1:], specks, 1500, 2.0).astype(np.uint16)
    result = run_image(tmp_path, image)
    assert result.nuclei["probes_red"].tolist() == [2] * 16
    assert (result.probes["nucleus"] == 0).sum() == len(specks)


@pytest.mark.parametrize(("texture", "has_warning"), [(3, False), (19, True)])
def test_report_plots_the_cut_and_poor_separation_warns(tmp_path, texture, has_warning):
    scene = simulate_dna_fish(3, grid=(6, 6), texture=texture)
    result = run_image(tmp_path, scene.image, probes="red")
    warnings = [each for each in result.metadata.warnings if "do not separate" in each]
    assert len(warnings) == has_warning
    assert "amplitude, channel red" in (tmp_path / "out" / "report.html").read_text()


def test_threshold_applies_to_its_channel_alone(tmp_path):
    result = run_image(tmp_path, simulate_dna_fish(2).image, probe_threshold=["red=240"])
    assert result.nuclei["probe_threshold_red"].tolist() == [240] * 16
    assert result.nuclei[["probes_red", "probes_green"]].sum().tolist() == [0, 32]


@pytest.mark.parametrize(
    ("threshold", "message"),
    [
        ("DAPI=5", "is for 'DAPI', but the probes are in red, green"),
        ([5, 6], "two values, 5 and 6"),
    ],
)
def test_ambiguous_threshold_is_refused(tmp_path, threshold, message):
    with pytest.raises(gpu_seg.GpuSegError, match=message):
        run_image(tmp_path, simulate_dna_fish(2, grid=(1, 1)).image, probe_threshold=threshold)


def test_tiles_estimate_alone_if_the_sample_misses_every_nucleus(monkeypatch):
    monkeypatch.setattr(adaptive, "ROUND_STOPS", (1,))
    shape, centers = (1100, 1100), [(40, 40), (40, 100), (1050, 1060)]
    image = add_camera_noise(render_spots(shape, centers, 200, 3.0))
    table = gpu_seg.find_probes(image, draw_ellipses(shape, centers, 25) * 1000)
    assert table["nucleus"].tolist() == [1000, 2000, 3000]
