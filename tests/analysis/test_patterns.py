import numpy as np
import pandas as pd
import pytest
from scipy import stats

import gpu_seg
from tests.cli.test_commands import invoke
from tests.helpers.files import write_ome_tiff
from tests.helpers.scenes import (
    add_camera_noise,
    draw_ellipses,
    make_lattice,
    render_nuclei,
    render_spots,
)

CORNERS = np.array([(-8, -8), (-8, 8), (8, -8), (8, 8)])
CORNER_INDICES = {
    "2R2G": ([0, 1], [2, 3]),
    "1R1G1F": ([0, 1], [0, 3]),
    "2F": ([0, 1], [0, 1]),
    "3R1G": ([0, 1, 2], [3]),
}
MIX = {"2R2G": 0.6, "1R1G1F": 0.25, "2F": 0.1, "3R1G": 0.05}


@pytest.fixture(scope="module")
def mixture(tmp_path_factory):
    """400 nuclei of known patterns over four tiles. Fused signals are 2 px apart."""
    directory, shape = tmp_path_factory.mktemp("mixture"), (1100, 1100)
    centres = make_lattice(shape, 55, jitter=0.1)
    truth = np.random.default_rng(0).permutation(
        np.repeat(list(MIX), [round(400 * n) for n in MIX.values()])
    )
    red, green = (
        np.vstack(
            [
                centre + CORNERS[CORNER_INDICES[name][side]]
                for centre, name in zip(centres, truth, strict=True)
            ]
        )
        for side in range(2)
    )
    signals = (
        render_nuclei(draw_ellipses(shape, centres, 18)),
        render_spots(shape, green + np.array([0, 2])),
        render_spots(shape, red),
    )
    path = write_ome_tiff(
        directory / "a.ome.tif", add_camera_noise(np.stack(signals)), ("DAPI", "FITC", "Cy3")
    )
    gpu_seg.run(path, directory / "out", probes="FITC,Cy3")
    result = gpu_seg.open_results(directory / "out")[0]
    return result, pd.Series(truth, np.asarray(result.labels)[tuple(centres.T)]).sort_index()


def test_known_pattern_frequencies_are_recovered(mixture, small_batches):
    result, truth = mixture
    found = gpu_seg.signal_patterns(result)
    assert found.nuclei["pattern"].tolist() == truth.tolist()
    assert dict(zip(found.frequencies["pattern"], found.frequencies["share"], strict=True)) == MIX
    rarest, (summary,) = found.frequencies.iloc[-1], found.fields.itertuples()
    assert [rarest["share_low"], rarest["share_high"]] == pytest.approx([0.0326, 0.0760], abs=1e-4)
    assert (summary.fused, summary.broken_apart) == (0.35, 0.9)
    assert summary.ratio_low < summary.ratio == pytest.approx(2.05 / 1.95)
    assert summary.ratio_high < 1.1


def test_fusion_distance_and_letters_are_options(mixture, tmp_path):
    result, _ = mixture
    invoke("patterns", result.folder, "-o", tmp_path, "--fusion=0.5um", "--channels=x=FITC,y=2")
    assert pd.read_csv(tmp_path / "pattern_frequencies.csv")["pattern"].tolist() == ["2X2Y", "1X3Y"]
    assert len(pd.read_csv(tmp_path / "nucleus_patterns.csv")) == 400
    assert set(gpu_seg.signal_patterns(result, fusion=40).frequencies["pattern"]) == {"2F", "2R1F"}


def test_error_names_a_missing_channel(mixture):
    with pytest.raises(gpu_seg.InputError, match="no probes of channel DAPI"):
        gpu_seg.signal_patterns(mixture[0], channels={"R": "DAPI", "G": "FITC"})
    with pytest.raises(gpu_seg.InputError, match="choose with --probes"):
        gpu_seg.rank(mixture[0])


@pytest.fixture(scope="module")
def enumeration(tmp_path_factory):
    """Fields a, b and c of 9 nuclei. Nucleus 0 is empty, and the others have 2 green signals.

    Those have 2 red signals in a, 2 of which one is split in b, and 1 and a cluster of 12 in c.
    """
    directory, shape = tmp_path_factory.mktemp("enumeration"), (210, 210)
    centres = make_lattice(shape, 70, jitter=0)
    cluster = np.random.default_rng(0).normal(0, 2.5, (12, 2)) + np.array([-12, 12])
    red_offsets = {
        "a": [(-12, -12), (-12, 12)],
        "b": [(-12, -12), (-12, 7), (-12, 12)],
        "c": [(-12, -12), (0, 0), *cluster],
    }
    for name, offsets in red_offsets.items():
        signals = [
            render_nuclei(draw_ellipses(shape, centres, 27)),
            render_spots(shape, centres[1:, None] + np.array([(12, -12), (12, 12)])),
            render_spots(shape, centres[1:, None] + np.array(offsets)),
        ]
        image = add_camera_noise(np.stack(signals), ord(name))
        write_ome_tiff(directory / f"{name}.ome.tif", image, ("DAPI", "FITC", "Cy3"))
    gpu_seg.run(directory, directory / "out", probes="FITC,Cy3", report=False)
    (directory / "sheet.csv").write_text("input,sample,group\na,s1,g\nb,s1,g\nc,s2,g\n")
    return directory


def test_means_leave_out_empty_nuclei_and_count_cluster_copies(enumeration):
    a, b, c = gpu_seg.signal_patterns(enumeration / "out").fields.itertuples()
    assert (a.nuclei, a.nuclei_with_signals, a.mean_R, a.mean_G, a.copy_ratio) == (9, 8, 2, 2, 1)
    assert (b.mean_R, b.ratio) == (3, 1.5)
    assert c.mean_R < 7
    assert (c.mean_copies_R, c.copy_ratio) == pytest.approx((14, 7), rel=0.15)


@pytest.mark.parametrize(
    ("options", "expected"),
    [({"merge_splits": True}, 2), ({"split_distance": 4}, 3), ({"split_distance": "6px"}, 2)],
)
def test_split_signals_count_once(enumeration, options, expected):
    fields = gpu_seg.signal_patterns(enumeration / "out", **options).fields
    assert fields["mean_R"][:2].tolist() == [2, expected]
    assert fields["mean_copies_R"][2] == pytest.approx(14, rel=0.15)


def test_sample_sheet_pools_fields(enumeration, tmp_path):
    for _ in range(2):
        invoke(
            "patterns", enumeration / "out", "--samples", enumeration / "sheet.csv", "-o", tmp_path
        )
    first, second = pd.read_csv(tmp_path / "sample_pattern_summary.csv").itertuples()
    assert (first.sample, first.fields, first.nuclei, second.nuclei) == ("s1", 2, 18, 9)
    interval = stats.ttest_1samp([2] * 8 + [3] * 8, 0).confidence_interval()
    assert (first.mean_R_low, first.mean_R_high) == pytest.approx(interval)
    assert first.ratio_low < first.ratio == 1.25 < first.ratio_high
    frequencies = pd.read_csv(tmp_path / "sample_pattern_frequencies.csv")
    assert frequencies["nuclei"][:3].tolist() == [8, 8, 2]
