import shutil
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

import gpu_seg
from gpu_seg.io.crops import CropReader
from gpu_seg.io.writers.summary import Outcome
from gpu_seg.report import table_sample
from gpu_seg.report.batch import write_report
from tests.helpers.files import write_ome_tiff
from tests.helpers.fixtures import SCRIPT
from tests.helpers.scenes import make_two_channel_scene

pytestmark = pytest.mark.xdist_group("answers")
CHROMIUM = shutil.which("chromium")
CHROMIUM_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture
def open_page():
    """A function that opens a page offline, and fails on any request, dialog or console output."""
    if not CHROMIUM:
        pytest.skip("chromium is not on PATH")
    events = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=CHROMIUM_FLAGS)
        page = browser.new_page(offline=True)
        for event in "console", "pageerror", "dialog", "requestfailed":
            page.on(event, lambda payload: events.append(payload))

        def visit(path):
            page.goto(path.as_uri())
            assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
            assert page.evaluate("document.body.scrollWidth <= innerWidth")
            assert events == []
            return page

        yield visit
        browser.close()


def test_report_escapes_names_and_shows_scale_bars_legend_and_gallery(edge_case_result, open_page):
    page = open_page(edge_case_result.folder.parent / "report.html")
    assert page.locator("script").count() == page.locator("img[onerror]").count() == 0
    assert edge_case_result.input in page.inner_text("#batch")
    assert f"probes per nucleus, channel {SCRIPT}" in page.inner_text("body")
    assert page.locator("section img").count() >= 3
    assert SCRIPT in page.inner_text(".legend")
    assert page.locator(".gallery img").count() >= 6
    overview = page.locator("section .image").first
    assert overview.inner_text() == "100 µm"
    widths = [each.bounding_box()["width"] for each in (overview.locator(".scale-bar"), overview)]
    assert widths[0] / widths[1] == pytest.approx(100 / (1300 * 0.5), rel=0.01)


def test_failures_and_outliers_are_listed_first(tmp_path, open_page):
    for seed in range(5):
        image = make_two_channel_scene((150, 200), seed)[0]
        write_ome_tiff(
            tmp_path / "in" / f"{seed}.ome.tif", image // np.uint16(5 if seed == 3 else 1)
        )
    (tmp_path / "in" / "z.tif").touch()
    with suppress(gpu_seg.BatchError):
        gpu_seg.run(tmp_path / "in", tmp_path / "out", probes="FITC", method="restif")
    page = open_page(tmp_path / "out" / "report.html")
    for term in "background", "glow", "nuclei", "model":
        assert page.locator(f"section polyline.{term}").count()
    assert page.locator("section").first.locator(".mark").count() == 2
    rows = page.locator("#batch tr").all_inner_texts()
    assert "z.tif" in rows[1]
    assert "the file is empty" in rows[1]
    assert "3.ome.tif" in rows[2]
    assert "mean brightness is 0.2 times the median" in rows[2]
    assert not any("median" in row for row in rows[3:])


def test_report_size_is_bounded_for_2000_fields(edge_case_result, tmp_path):
    first = Outcome.from_metadata("done", edge_case_result.folder, edge_case_result.metadata)
    outcomes = [replace(first, folder=tmp_path / str(n)) for n in range(2000)]
    for outcome in outcomes:
        outcome.folder.symlink_to(edge_case_result.folder)
    warned = first.description | {"warnings": ["A warning of one field."]}
    outcomes[1234] = replace(outcomes[1234], description=warned)
    write_report(tmp_path, outcomes)
    assert "A warning of one field." in (tmp_path / "report.html").read_text()
    assert "Fields: 2,000" in (tmp_path / "report.html").read_text()
    assert (tmp_path / "report.html").stat().st_size < 5_000_000


def test_table_sample_is_bounded_and_holds_all_probes_of_its_nuclei(edge_case_result, monkeypatch):
    monkeypatch.setattr(table_sample, "MIN_RANGE_SIZE", 10)
    sample = table_sample.read_table_sample(CropReader(edge_case_result), 100)
    ids = sample.objects["id"]
    assert not sample.is_complete
    assert 90 < len(ids) <= 100
    assert np.count_nonzero(np.diff(ids) > 1) == table_sample.MAX_ID_RANGES - 1
    expected = edge_case_result.probes[
        edge_case_result.probes["nucleus"].isin(ids[sample.objects["usable"]])
    ]
    assert sorted(sample.probes["y"]) == sorted(expected["y"])
