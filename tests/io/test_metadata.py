import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import gpu_seg
from gpu_seg.io.metadata import (
    FORMAT_VERSION,
    MethodVersion,
    ResultSpec,
    RunJson,
    read_metadata,
    serialize_field,
)
from gpu_seg.io.results import check_poolable

FORMAT_1 = Path(__file__).parents[1] / "data" / "format1"


def copy_result(destination, **changes):
    """Copy the stored nucleus result, with `changes` to its migrated run.json."""
    shutil.copytree(FORMAT_1 / "field", destination)
    (destination / "run.json").write_text(json.dumps(read_metadata(destination).document | changes))


@pytest.mark.parametrize("name", ["field", "biopsy"])
def test_migration_keeps_every_value_of_format_1(name):
    original = json.loads((FORMAT_1 / name / "run.json").read_text())
    metadata = read_metadata(FORMAT_1 / name)
    assert metadata.document.keys() == RunJson.__required_keys__
    assert original.pop("input").items() <= metadata.document["input"].items()
    assert (original | {"format_version": FORMAT_VERSION}).items() <= metadata.document.items()
    assert serialize_field(metadata.to_field()) == metadata.document["input"]


def test_accessors_read_format_1():
    nuclei, tissue = (read_metadata(FORMAT_1 / name) for name in ("field", "biopsy"))
    assert nuclei.methods == {"nuclei": ("adaptive", 1), "probes": ("adaptive", 1)}
    assert (nuclei.label_images, nuclei.tables) == (["nuclei"], ["nuclei", "probes"])
    assert nuclei.nucleus_radius == pytest.approx(11.8345, abs=1e-4)
    assert (nuclei.probe_sigmas, nuclei.warnings) == ({"FITC": 1.3}, [])
    assert tissue.methods == {"tissue": ("clustering", 1)}
    assert (tissue.label_images, tissue.tables) == (["tissue"], ["regions"])
    assert (tissue.nucleus_radius, tissue.probe_sigmas) == (None, {})


@pytest.mark.parametrize(
    ("added", "expected"),
    [({"stain": "auto", "labels": None}, []), ({"stain": "he"}, ["stain"])],
)
def test_option_added_later_differs_only_from_its_default(added, expected):
    metadata = read_metadata(FORMAT_1 / "field")
    spec = ResultSpec(metadata.options | {"probes": (1,)} | added, {}, {"stain": "auto"})
    assert metadata.find_changed_options(spec) == expected


def test_different_method_versions_are_not_pooled(tmp_path):
    copy_result(tmp_path / "old")
    copy_result(tmp_path / "same")
    check_poolable(gpu_seg.open_results(tmp_path))
    copy_result(tmp_path / "new", methods={"nuclei": MethodVersion("adaptive", 2)._asdict()})
    with pytest.raises(gpu_seg.InputError, match=r"version 2.*version 1.*old again"):
        check_poolable(gpu_seg.open_results(tmp_path))


def test_newer_format_is_refused(tmp_path):
    copy_result(tmp_path / "a", format_version=FORMAT_VERSION + 1)
    with pytest.raises(gpu_seg.InputError, match="upgrade"):
        gpu_seg.open_results(tmp_path)


@pytest.mark.parametrize("text", ["", "[]", '{"operator": "AB"}', '{"format_version": 1}'])
def test_foreign_run_json_is_not_a_result(tmp_path, text):
    (tmp_path / "run.json").write_text(text)
    assert read_metadata(tmp_path) is None


def test_reading_results_imports_no_compute_library():
    code = "import sys, gpu_seg.io.results; print({'numba', 'cv2'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
