import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile

import gpu_seg
from gpu_seg.io.exporters import cells
from tests.cli.test_commands import invoke

pytestmark = pytest.mark.xdist_group("experiment")


@pytest.fixture
def nuclei(experiment):
    Path("out/0/exclusions.csv").write_text("result,id\ns1,5\n")
    return gpu_seg.open_results("out").nuclei


def test_combined_csv_has_every_cell_with_its_sample(nuclei):
    for _ in range(2):
        done = invoke("export", "out/0", "out/1", "out/2", "-o", "a.csv", "--samples=samples.csv")
    assert "1 excluded" in done.output
    table = pd.read_csv("a.csv")
    assert list(table)[:5] == ["result", "input", "sample", "group", "id"]
    assert table["group"].value_counts()["control"] == 74
    assert table["mean_FITC"].tolist() == pytest.approx(nuclei["mean_FITC"].tolist())


def test_h5ad_reads_back_with_anndata(nuclei, monkeypatch):
    anndata = pytest.importorskip("anndata")
    monkeypatch.setattr(cells, "IDS_PER_CHUNK", 20)
    gpu_seg.export("out/0/s0", "exported", format="h5ad")
    (path,) = gpu_seg.export("out", "exported", format="h5ad", samples="samples.csv")
    data = anndata.read_h5ad(path)
    assert list(data.var_names) == ["DAPI", "FITC"]
    np.testing.assert_allclose(data.X, nuclei[["mean_DAPI", "mean_FITC"]], rtol=1e-6)
    np.testing.assert_allclose(data.layers["total"][:, 1], nuclei["total_FITC"], rtol=1e-6)
    np.testing.assert_allclose(data.obsm["spatial"], nuclei[["x_um", "y_um"]])
    assert data.obs.loc["2_s1:7", ["id", "sample"]].tolist() == [7, "g2s1"]
    assert data.uns["gpu_seg"]["excluded"] == 1


@pytest.mark.filterwarnings("ignore::Warning:(?!gpu_seg)")
def test_spatialdata_reads_back_with_aligned_elements(nuclei):
    spatialdata = pytest.importorskip("spatialdata")
    gpu_seg.export("out/0/s0", "cells.zarr")
    gpu_seg.export("out/0/s1", "cells.zarr", images=True)
    data, result = spatialdata.read_zarr("cells.zarr"), gpu_seg.open_results("out/0/s1")[0]
    assert list(data.labels) == ["s1_nuclei"]
    np.testing.assert_array_equal(data["s1_nuclei"], result.labels)
    np.testing.assert_array_equal(data["s1_image"], tifffile.imread(result.input))
    assert spatialdata.get_element_annotators(data, "s1_nuclei") == {"table"}
    centroids = spatialdata.get_centroids(data["s1_nuclei"], "s1").compute()
    table = data["table"]
    np.testing.assert_allclose(centroids.loc[table.obs["id"], ["x", "y"]], table.obsm["spatial"])
    points = spatialdata.transform(data["s1_probes"], to_coordinate_system="s1").compute()
    np.testing.assert_allclose(points[["y", "x"]], (result.probes[["y", "x"]] + 0.5) / 2)


def test_missing_extra_names_its_install_command(experiment, monkeypatch):
    monkeypatch.setitem(sys.modules, "anndata", None)
    with pytest.raises(gpu_seg.GpuSegError, match=r'pip install "\.\[anndata\]"'):
        gpu_seg.export("out", "cells.h5ad")
    assert not list(Path().glob("*.h5ad"))


def test_names_become_valid_unique_keys():
    assert cells.sanitize_names(["a/b", "A b", "__c"]) == ["a_b", "A_b_2", "_c"]
