import numpy as np
import pandas as pd
import pytest
from PIL import Image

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


def test_bright_nucleus_outranks_clumps_pairs_and_debris(tmp_path):
    """The second slide is uniformly brighter, so none of its nuclei is a candidate."""
    shape, rng = (600, 900), np.random.default_rng(0)
    centers = make_lattice(shape, 60, jitter=0.05)
    rare, clumped, paired, debris = 40, 50, 60, 70
    labels = draw_ellipses(shape, np.delete(centers, [paired, debris], axis=0), 18)
    labels += draw_ellipses(shape, centers[[paired]], 16, 2.2) + draw_ellipses(
        shape, centers[[debris]], 8
    )
    probes = np.zeros(shape, np.float32)
    for index, center in enumerate(centers):
        offsets = {
            paired: [*CORNERS, *CORNERS * (0, 3) + (5, 0) * np.sign(CORNERS)],
            debris: CORNERS // 2.5,
        }
        for offset in offsets.get(index, CORNERS):
            gain = {rare: 2.5, debris: 5}.get(index, 1) * rng.lognormal(0, 0.2)
            probes += render_spots(shape, center + offset, 200 * gain)
    probes += render_spots(shape, centers[clumped], 3000, 2)
    write_ome_tiff(
        tmp_path / "in" / "a.ome.tif", add_camera_noise(np.stack([render_nuclei(labels), probes]))
    )
    bright = render_spots(shape, (centers[:, None] + CORNERS).reshape(-1, 2), 1500)
    write_ome_tiff(
        tmp_path / "in" / "b.ome.tif", add_camera_noise(np.stack([render_nuclei(labels), bright]))
    )
    gpu_seg.run(tmp_path / "in", tmp_path / "out", probes="FITC")

    invoke("rank", tmp_path / "out", "--top=10", "-o", tmp_path / "top.csv")
    table = pd.read_csv(tmp_path / "top.csv")
    assert table["input"][0].endswith("a.ome.tif")
    assert table.loc[0, ["y", "x"]].tolist() == pytest.approx(centers[rare], abs=1)
    assert table["score"].is_monotonic_decreasing
    assert table["score"][0] > 1.5 * table["score"][1]
    with Image.open(tmp_path / "top.png") as gallery:
        assert np.asarray(gallery)[30:190, :170].mean() > 10

    (tmp_path / "in" / "a.ome.tif").unlink()
    assert (
        "has moved or changed"
        in invoke("rank", tmp_path / "out", "-o", tmp_path / "top.csv").output
    )
