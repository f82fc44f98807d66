import logging
import re

import numpy as np
import pandas as pd
import pytest
import tifffile
from scipy import ndimage

import gpu_seg
from gpu_seg.analysis.quality import QualityCheck
from gpu_seg.core.geometry import Box
from gpu_seg.measure.spatial import FieldSummary, sum_by_cell
from gpu_seg.simulate import simulate_tissue
from tests.helpers.scenes import (
    add_camera_noise,
    draw_ellipses,
    make_lattice,
    make_nuclei_scene,
    render_nuclei,
)

SHAPE = (512, 1024)
CENTRES = make_lattice(SHAPE, 45)
SIGNAL = render_nuclei(draw_ellipses(SHAPE, CENTRES))
AREA = np.pi * 12**2


def check_field(
    signal=SIGNAL, centres=CENTRES, exclusion_counts=(), radius=12, area=AREA, **options
):
    """Return the warnings about a field in which nuclei were found at `centres`."""
    box = Box(1000, 2000, 1000 + SHAPE[0], 2000 + SHAPE[1])
    y, x = (centres + box[:2]).T
    ones = np.ones(len(y))
    nuclei = {"y": y, "x": x, "area": area * ones, "total": 1150 * area * ones, "focus": 0.6 * ones}
    thumbnail = add_camera_noise(signal)[::4, ::4]
    if options.get("dark_nuclei"):
        thumbnail, nuclei["total"] = 4095 - thumbnail, 4095 * area - nuclei["total"]
    sums = sum_by_cell(nuclei, "total", box)
    return QualityCheck(**options)(
        FieldSummary(box, thumbnail, sums, dict(exclusion_counts), radius)
    )


def run_file(image, directory, function=gpu_seg.run, **options):
    tifffile.imwrite(directory / "a.tif", image)
    (outcome,) = function(directory / "a.tif", directory / "out", **options)
    return outcome


@pytest.mark.parametrize("dark_nuclei", [False, True])
def test_complete_result_has_no_warnings(dark_nuclei):
    assert check_field(exclusion_counts={"edge": 200, "small": 9}, dark_nuclei=dark_nuclei) == []


def test_empty_field_with_an_unscanned_part_has_no_warnings():
    signal = np.where(np.arange(SHAPE[1]) < 400, -1000.0, np.zeros(SHAPE))
    assert check_field(signal, CENTRES[:0], radius=None) == []


@pytest.mark.parametrize("dark_nuclei", [False, True])
def test_half_of_the_nuclei_missing_is_reported(dark_nuclei):
    (warning,) = check_field(centres=CENTRES[::2], dark_nuclei=dark_nuclei)
    assert re.match(r"About (4[5-9]|5[0-5])% of the stained area is in no nucleus", warning)


def test_dim_region_without_nuclei_is_located_in_slide_coordinates():
    signal = SIGNAL * np.where(np.arange(SHAPE[1]) < 768, 1, 0.2)
    centres = CENTRES[CENTRES[:, 1] < 768]
    (warning,) = check_field(signal, centres)
    assert re.search(r"in no nucleus, most of all near y 1(128|384), x 2896", warning)
    assert check_field(signal, centres, covers_field=False) == []


def test_unusable_majority_is_reported_with_its_main_reason():
    (warning,) = check_field(exclusion_counts={"edge": 3, "merged": 40, "saturated": 160})
    assert f"200 of {len(CENTRES) - 3} nuclei" in warning
    assert "most often as saturated" in warning


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"radius": 30}, "24 px across, but were segmented for a diameter of 60 px"),
        ({"radius": 6}, "24 px across, but were segmented for a diameter of 12 px"),
        ({"radius": 2.5, "area": 20, "covers_field": False}, "size of probe signals"),
    ],
)
def test_implausible_sizes_are_reported(options, expected):
    (warning,) = check_field(**options)
    assert expected in warning


def test_defocused_region_is_reported_in_every_output(tmp_path, caplog):
    signal = SIGNAL.copy()
    signal[:, 768:] = ndimage.gaussian_filter(SIGNAL, 6)[:, 768:]
    with caplog.at_level(logging.WARNING, "gpu_seg"):
        outcome = run_file(add_camera_noise(signal), tmp_path)
    (warning,) = gpu_seg.open_results(outcome.folder)[0].metadata.warnings
    assert re.match(r"A region near y \d+, x 896 is out of focus", warning)
    assert warning in caplog.text
    assert warning in (tmp_path / "out" / "report.html").read_text()
    assert pd.read_csv(tmp_path / "out" / "summary.csv")["warnings"].item() == warning


def test_sharp_field_has_no_warnings(tmp_path):
    assert run_file(add_camera_noise(SIGNAL), tmp_path, report=False).description["warnings"] == []


NUCLEI, LABELS = make_nuclei_scene((150, 200))
BIOPSY = np.pad(simulate_tissue(1, (200, 260))[0], 40, constant_values=240)


@pytest.mark.parametrize(
    ("function", "image", "kind", "explicit"),
    [
        (gpu_seg.run, 4095 - NUCLEI, "brightfield.*--dark-nuclei", {"nuclei": 0}),
        (gpu_seg.run, LABELS, "a label image.*--labels", {"nuclei": 0}),
        (gpu_seg.run_tissue, NUCLEI, "fluorescence.*gpu-seg run", {"channel": 0}),
        (gpu_seg.run_tissue, LABELS, "a label image", {"object_class": 1}),
    ],
)
def test_wrong_kind_is_refused_unless_an_option_is_explicit(
    tmp_path, function, image, kind, explicit
):
    with pytest.raises(gpu_seg.BatchError, match=f"looks like {kind}"):
        run_file(image, tmp_path, function, report=False)
    outcome = run_file(image, tmp_path, function, report=False, **explicit)
    assert re.search(f"looks like {kind}", outcome.description["warnings"][0])


@pytest.mark.parametrize(
    ("image", "options", "expected"),
    [
        (4095 - NUCLEI, {"dark_nuclei": True}, None),
        (NUCLEI, {"dark_nuclei": True}, "looks like fluorescence"),
        ((LABELS > 0).astype(np.uint8) * 255, {}, "only the values 0 and 255"),
    ],
    ids=["dark nuclei", "bright nuclei as dark", "binary mask"],
)
def test_accepted_input_of_a_doubtful_kind_gets_a_warning(tmp_path, image, options, expected):
    warnings = run_file(image, tmp_path, report=False, **options).description["warnings"]
    assert expected in warnings[0] if expected else warnings == []


def test_color_brightfield_is_named_in_place_of_an_unclear_channel(tmp_path):
    section = (240 * (BIOPSY[..., None] / 240) ** np.array([0.6, 1.2, 0.8])).astype(np.uint8)
    with pytest.raises(gpu_seg.BatchError, match="looks like brightfield"):
        run_file(section, tmp_path, report=False)
    outcome = run_file(section, tmp_path, report=False, nuclei="red", dark_nuclei=True)
    assert "stained section in brightfield" in outcome.description["warnings"][0]
