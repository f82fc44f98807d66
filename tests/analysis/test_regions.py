from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from shapely import box

import gpu_seg
from tests.cli.test_commands import invoke
from tests.helpers.cells import write_annotations

pytestmark = pytest.mark.xdist_group("experiment")
TUMOR = {"classification": {"name": "Tumor"}}


@pytest.fixture(scope="module")
def directory(processed_experiment, tmp_path_factory):
    """The experiment with cells, in two tumors of 8 and 4 nuclei and a stroma of 12."""
    directory = tmp_path_factory.mktemp("regions")
    annotations = write_annotations(
        directory / "regions.geojson",
        (box(0, 10, 100, 200), TUMOR | {"name": "core"}),
        (box(100, 10, 150, 200), TUMOR | {"name": "margin"}),
        (box(150, 10, 300, 200), {"classification": {"name": "Stroma"}}),
    )
    inputs = processed_experiment / "in"
    gpu_seg.run(inputs, directory / "out", probes=1, regions=annotations, cell_expansion=4)
    result = gpu_seg.open_results(directory / "out")["s0"]
    excluded_id = result.nuclei.query("region == 'core'")["id"].iloc[0]
    (directory / "out" / "exclusions.csv").write_text(f"result,id\n{result.name},{excluded_id}\n")
    return directory


def test_summary_has_area_counts_density_and_means_by_region(directory):
    result = gpu_seg.open_results(directory / "out")["s0"]
    for _ in range(2):
        invoke("summarize", result.folder, "-o", directory / "regions.csv")
    table = pd.read_csv(directory / "regions.csv", keep_default_na=False).set_index("region")
    assert table["nuclei"].to_dict() == {"": 23, "core": 7, "margin": 4, "Stroma": 12}
    assert table["excluded"].tolist() == [1, 1, 0, 0]
    expected_probes = result.probes["region"].value_counts().to_dict()
    assert table["probes"].to_dict() == {"": len(result.probes)} | expected_probes
    assert table.loc["core", "nuclei_per_mm2"] == pytest.approx(7 / (0.05 * 0.095))
    expected = result.nuclei.groupby("region")["cell_mean_FITC"].mean()
    np.testing.assert_allclose(table.loc[expected.index, "mean_cell_mean_FITC"], expected)
    report = gpu_seg.write_report(result, directory / "report.html").read_text()
    assert f"<td>7</td><td>{7 / (0.05 * 0.095):,.0f}</td>" in report


def test_comparison_has_rows_for_each_region_class_and_name(directory, processed_experiment):
    sheet = Path(processed_experiment, "samples.csv")
    table = gpu_seg.compare(directory / "out", samples=sheet).query("group_b == 'low dose'")
    counts = table[table["measure"] == "probes per nucleus"].set_index("region")
    assert counts["n_b"].to_dict() == {"": 72, "Tumor": 36, "Stroma": 36, "core": 24, "margin": 12}
    assert counts.loc["Tumor", "n_a"] == 35
    nuclei = gpu_seg.open_results(directory / "out").nuclei
    stroma = nuclei[(nuclei["region"] == "Stroma") & nuclei["input"].str.contains("/in/1/")]
    assert counts.loc["Stroma", "mean_b"] == pytest.approx(stroma["probes_FITC"].mean())
    densities = table[table["measure"] == "nuclei per mm2"].set_index("region")
    assert densities.loc["Tumor", "mean_b"] == pytest.approx(12 / (0.075 * 0.095))


def test_anndata_of_cells_has_cell_means_and_every_compartment(directory):
    anndata = pytest.importorskip("anndata")
    (path,) = gpu_seg.export(directory / "out", directory / "cells.h5ad")
    data, nuclei = anndata.read_h5ad(path), gpu_seg.open_results(directory / "out").nuclei
    np.testing.assert_allclose(data.X[:, 1], nuclei["cell_mean_FITC"], rtol=1e-6)
    np.testing.assert_allclose(data.layers["cytoplasm_max"][:, 0], nuclei["cytoplasm_max_DAPI"])
    assert data.obs["region"].tolist() == nuclei["region"].tolist()
