import numpy as np
import pytest

import gpu_seg
from gpu_seg.io import results
from tests.helpers.files import write_ome_tiff
from tests.helpers.scenes import (
    add_camera_noise,
    draw_ellipses,
    make_lattice,
    render_nuclei,
    render_spots,
)

SCRIPT = "<script>document.title='ran'<" + "/script>"


@pytest.fixture(scope="session")
def edge_case_result(tmp_path_factory):
    """A slide of four tiles with a marked corner, whose names would run as code."""
    directory, shape = tmp_path_factory.mktemp("edge_case_result"), (1100, 1300)
    centres = np.vstack([make_lattice((1000, 1300), 50), (1070, 1270)])
    planes = (
        render_nuclei(draw_ellipses(shape, centres)),
        render_spots(shape, centres),
        render_spots(shape, [*centres + 5, (1090, 9)]),
    )
    image = np.stack([add_camera_noise(plane, seed) for seed, plane in enumerate(planes)])
    path = write_ome_tiff(
        directory / "=1+1 <img src=x onerror=alert(1)>&.ome.tif", image, ("DAPI", "=1+1", SCRIPT)
    )
    (outcome,) = gpu_seg.run(path, directory / "out", probes=[1, 2])
    return gpu_seg.open_results(outcome.folder)[0]


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(results, "BATCH_ROWS", 97)
