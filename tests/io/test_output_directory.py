"""The policy for stored results, with a workflow that writes placeholders and computes nothing."""

import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pytest
import tifffile
from filelock import SoftFileLock

from gpu_seg import BatchError, GpuSegError, InputError, open_results
from gpu_seg.io import lock, publisher
from gpu_seg.io.metadata import MethodVersion, ResultSpec, ResultStatistics, read_metadata
from gpu_seg.io.output_directory import OutputDirectory
from gpu_seg.io.output_guard import OutputGuard
from gpu_seg.io.read_options import ReadOptions
from tests.helpers import formats
from tests.helpers.fields import IMAGE, STACKS, assert_pixels_equal
from tests.helpers.files import write_ome_tiff, write_ome_zarr

STATISTICS = ResultStatistics(
    backend="cpu",
    fitted={},
    counts={"nuclei": 1},
    means={},
    left_out={},
    tiles=1,
    tiles_reused=0,
    times={},
)


@dataclass
class Workflow:
    probes: tuple
    version: int

    def get_result_spec(self):
        options = {"command": "run", "nuclei": 0, "probes": self.probes, "method": "adaptive"}
        return ResultSpec(options, {"nuclei": MethodVersion("adaptive", self.version)})


class Runner:
    """Runs batches into one output directory."""

    def __init__(self, directory):
        self.inputs, self.output = directory / "in", directory / "out"

    def run(self, inputs=None, *, probes=(), version=1, on_compute=None, read=None, **options):
        read_options = ReadOptions(**read or {})
        listing = read_options.find_sources(inputs or self.inputs, self.output)
        with OutputDirectory.open(self.output, **options) as output:
            for _, pending in output.plan(
                listing, read_options, lambda _: Workflow(probes, version)
            ):
                pending.prepare()
                (pending.paths.staging_directory / "nuclei.ome.zarr").mkdir()
                for name in "nuclei.parquet", "nuclei.ome.zarr/zarr.json":
                    (pending.paths.staging_directory / name).write_text("data")
                if on_compute and (error := on_compute()):
                    output.record_failure(pending, error)
                else:
                    output.publish(pending, STATISTICS)
        return [outcome.status for outcome in output.get_outcomes()]

    def list_results(self):
        return sorted(path.parent.name for path in self.output.glob("*/run.json"))

    def read_summary(self):
        return pd.read_csv(self.output / "summary.csv", keep_default_na=False, dtype=str)


@pytest.fixture
def runner(tmp_path):
    """A runner whose input directory has the images a and b."""
    runner = Runner(tmp_path)
    for index, name in enumerate("ab"):
        write_ome_tiff(runner.inputs / f"{name}.ome.tif", IMAGE[index : index + 2])
    return runner


def convert_to_format_1(result_directory):
    document = json.loads((result_directory / "run.json").read_text())
    document["input"].pop("content_digest")
    (result_directory / "run.json").write_text(json.dumps(document | {"format_version": 1}))


def test_other_method_version_is_stale_and_needs_overwrite(runner):
    assert runner.run() == ["done"] * 2
    with pytest.raises(BatchError, match=r"stale.*version 1, and this is adaptive version 2"):
        runner.run(version=2)
    assert runner.run(version=2, overwrite=True) == ["done"] * 2
    assert runner.run(version=2, overwrite=True) == ["skipped"] * 2


def test_refused_rerun_leaves_the_summary(runner):
    runner.run()
    before = (runner.output / "summary.csv").read_bytes()
    with pytest.raises(BatchError, match=r"other options \(probes\)"):
        runner.run(probes=(1,))
    assert (runner.output / "summary.csv").read_bytes() == before
    write_ome_tiff(runner.inputs / "c.ome.tif", IMAGE[4:])
    with pytest.raises(BatchError):
        runner.run(probes=(1,))
    assert runner.read_summary()["status"].tolist() == ["done"] * 3


@pytest.mark.parametrize("format_version", [1, 2])
@pytest.mark.parametrize("name", ["nuclei.parquet", "nuclei.ome.zarr/zarr.json", "run.json"])
def test_emptied_file_is_damage_that_overwrite_repairs(runner, name, format_version):
    runner.run()
    if format_version == 1:
        convert_to_format_1(runner.output / "a")
    (runner.output / "a" / name).write_bytes(b"")
    with pytest.raises(BatchError, match="damaged result"):
        runner.run()
    assert runner.read_summary()["status"].tolist() == ["failed", "skipped"]
    assert runner.run(overwrite=True) == ["done", "skipped"]
    assert runner.list_results() == ["a", "b"]


def test_result_is_synced_before_it_is_published(runner, monkeypatch):
    synced, result = [], runner.output / "a"
    monkeypatch.setattr(
        publisher, "sync_path", lambda path: synced.append((path.name, result.exists()))
    )
    runner.run(runner.inputs / "a.ome.tif")
    staged = {"staging", "run.json", "nuclei.parquet", "nuclei.ome.zarr", "zarr.json"}
    assert set(synced) == {*((name, False) for name in staged), ("out", True)}


@pytest.mark.parametrize("error", [None, "unreadable"])
def test_input_that_changes_during_the_run_fails_and_keeps_no_checkpoint(runner, error):
    path = runner.inputs / "a.ome.tif"
    with pytest.raises(BatchError, match="changed during the run"):
        runner.run(path, on_compute=lambda: os.utime(path, ns=(0, 0)) or error)
    assert not list(runner.output.glob(".gpu-seg/work/*"))
    assert runner.run(path) == ["done"]


@pytest.mark.parametrize("format_version", [1, 2])
def test_moved_inputs_keep_their_results(runner, tmp_path, format_version):
    runner.run()
    if format_version == 1:
        convert_to_format_1(runner.output / "a")
    moved = runner.inputs.rename(tmp_path / "moved")
    assert runner.run(moved) == ["skipped"] * 2
    assert runner.list_results() == ["a", "b"]
    assert read_metadata(runner.output / "a").location == str(moved / "a.ome.tif")


def test_result_that_0_2_duplicated_after_a_move_is_named_and_removed(runner, caplog):
    runner.run()
    convert_to_format_1(runner.output / "a")
    path = shutil.copytree(runner.output / "a", runner.output / "first_a") / "run.json"
    path.write_text(path.read_text().replace("/in/a.ome", "/gone/a.ome"))
    assert runner.run() == ["skipped"] * 2
    assert "counts again in the stale results first_a" in caplog.text
    assert runner.run(overwrite=True) == ["skipped"] * 2
    assert runner.list_results() == ["a", "b"]


def test_labels_with_an_absent_file_are_not_read_as_background(runner):
    runner.run()
    (runner.output / "a" / "nuclei.ome.zarr" / "zarr.json").unlink()
    with pytest.raises(InputError, match=r"damaged.*zarr\.json is missing"):
        open_results(runner.output / "a")[0].open_label_image("nuclei")


def test_every_member_of_a_set_is_protected_as_an_input(tmp_path):
    runner = Runner(tmp_path)
    files = formats.write_ome_set(runner.inputs, [IMAGE[:2]])
    assert runner.run() == ["done"]
    with pytest.raises(InputError, match="is an input"):
        OutputGuard(overwrite=True, results=open_results(runner.output)).check(files[1])


def test_copied_or_renamed_inputs_replace_their_results(runner, tmp_path):
    runner.run()
    copied = shutil.copytree(runner.inputs, tmp_path / "copied", copy_function=shutil.copy)
    assert runner.run(copied) == ["done"] * 2
    (copied / "a.ome.tif").rename(copied / "c.ome.tif")
    assert runner.run(copied) == ["skipped", "done"]
    assert runner.list_results() == ["a", "b"]
    assert len(runner.read_summary()) == 2


@pytest.mark.parametrize("is_gone", [False, True])
def test_other_image_with_the_same_name_size_and_time_is_another_specimen(
    runner, tmp_path, is_gone
):
    first, second = (
        runner.inputs / "a.ome.tif",
        write_ome_tiff(tmp_path / "day2/a.ome.tif", IMAGE[4:]),
    )
    shutil.copystat(first, second)
    runner.run(first)
    if is_gone:
        first.unlink()
    assert runner.run(second) == ["done"]
    assert runner.list_results() == ["a", "day2_a"]


def test_result_whose_input_is_gone_is_named_and_still_counts(runner, caplog):
    runner.run()
    (runner.inputs / "a.ome.tif").unlink()
    with pytest.raises(BatchError, match="No such file"):
        runner.run([runner.inputs, runner.inputs / "a.ome.tif"])
    assert caplog.messages == ["These results still count, though their input is gone: a."]
    rows = runner.read_summary()[["folder", "status", "warnings"]].to_numpy().tolist()
    assert rows == [["a", "done", "The input is gone."], ["b", "skipped", ""]]
    os.utime(runner.inputs / "b.ome.tif", ns=(0, 0))
    assert len(open_results(runner.output)) == 2
    assert "input is gone: a." in caplog.text
    assert "input has changed: b." in caplog.text


def test_failed_rerun_of_a_changed_input_removes_it_from_the_statistics(runner, caplog):
    runner.run()
    path = runner.inputs / "a.ome.tif"
    original = shutil.copy2(path, runner.inputs / ".original")
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(BatchError, match="stale results no longer count: a"):
        runner.run(overwrite=True)
    assert [result.name for result in open_results(runner.output)] == ["b"]
    assert f"stale, and do not count: {runner.output / 'a'}" in caplog.text
    assert runner.read_summary()["status"].tolist() == ["failed", "skipped"]
    Path(original).replace(path)
    assert runner.run() == ["skipped"] * 2
    assert len(open_results(runner.output)) == 2


def test_other_z_option_replaces_the_planes_and_keeps_users_files(runner):
    path = runner.inputs / "stack.tif"
    tifffile.imwrite(path, IMAGE[:2], imagej=True, metadata={"axes": "ZYX"})
    runner.run(path, read={"z": "each"})
    (runner.output / "stack__z0" / "notes.txt").touch()
    with pytest.raises(BatchError, match=r"other options \(stack__z0, stack__z1\)"):
        runner.run(path)
    with pytest.raises(BatchError, match="out of memory"):
        runner.run(path, overwrite=True, on_compute=lambda: "out of memory")
    assert runner.list_results() == ["stack__z0", "stack__z1"]
    runner.run(path, overwrite=True)
    assert runner.list_results() == runner.read_summary()["folder"].tolist() == ["stack"]
    assert [entry.name for entry in runner.output.glob("stack__*/*")] == ["notes.txt"]


def test_set_replaces_the_results_of_its_files_and_is_redone_when_one_changes(tmp_path):
    runner = Runner(tmp_path)
    files = [formats.write_plain_tiff(runner.inputs / f"a_{n}.tif", IMAGE[n]) for n in range(2)]
    assert runner.run() == ["done"] * 2
    options = {"read": {"pattern": "{well}_{channel}.tif"}, "overwrite": True}
    assert [runner.run(**options) for _ in range(2)] == [["done"], ["skipped"]]
    (name,) = runner.list_results()
    assert_pixels_equal(read_metadata(runner.output / name).to_field(), IMAGE[:2])
    os.utime(files[1], ns=(0, 0))
    assert runner.run(**options) == ["done"]
    assert runner.run(overwrite=True) == ["done"] * 2
    assert len(runner.list_results()) == 2


def test_plate_has_wells_in_the_summary_and_other_files_are_listed(tmp_path, caplog):
    runner = Runner(tmp_path)
    formats.write_harmony_plate(runner.inputs, STACKS, [(1, 1), (2, 3)])
    (runner.inputs / "scan.vsi").touch()
    runner.run()
    rows = runner.read_summary()[["folder", "well", "site"]].to_numpy().tolist()
    assert rows == [["in_A01_s1", "A01", "1"], ["in_B03_s1", "B03", "1"]]
    assert "scan.vsi" in caplog.messages[0]
    assert "scan.vsi" in (runner.output / "ignored_files.csv").read_text()
    (runner.inputs / "scan.vsi").unlink()
    assert runner.run() == ["skipped"] * 2
    assert not (runner.output / "ignored_files.csv").exists()


def test_absent_chunks_reach_the_warnings(runner):
    path = write_ome_zarr(runner.inputs / "c.zarr", IMAGE[:2], chunks=(1, 35, 90))
    (path / "0/c/1/0/0").unlink()
    runner.run(path)
    assert runner.read_summary()["warnings"][0].startswith("1 of 4 chunks are missing")
    assert runner.run(path) == ["skipped"]


@pytest.mark.parametrize("name", ["summary.csv", "report.html"])
def test_users_file_in_the_output_directory_needs_overwrite(runner, name):
    runner.output.mkdir()
    (runner.output / name).write_text("mine")
    with pytest.raises(InputError, match="gpu-seg did not write it"):
        runner.run()
    assert [path.read_text() for path in runner.output.iterdir()] == ["mine"]
    assert runner.run(overwrite=True) == ["done"] * 2


def test_output_directory_may_be_the_input_directory(runner, caplog):
    runner.output = runner.inputs
    assert [runner.run() for _ in range(2)] == [["done"] * 2, ["skipped"] * 2]
    assert caplog.messages == []


def test_dry_run_writes_nothing(runner):
    assert runner.run(dry_run=True) == ["pending"] * 2
    assert not runner.output.exists()
    runner.run(runner.inputs / "a.ome.tif")
    before = {path: path.stat().st_mtime_ns for path in runner.output.rglob("*")}
    assert runner.run(dry_run=True) == ["skipped", "pending"]
    assert {path: path.stat().st_mtime_ns for path in runner.output.rglob("*")} == before


def test_stale_lock_without_flock_says_how_to_clear_it(runner, monkeypatch):
    monkeypatch.setattr(lock, "FileLock", SoftFileLock)
    lock_path = runner.output / ".gpu-seg" / "lock"
    lock_path.parent.mkdir(parents=True)
    lock_path.write_text("4242\nanother-node\n")
    with pytest.raises(GpuSegError, match=f"stale: delete {lock_path}"):
        runner.run()
    lock_path.unlink()
    assert runner.run() == ["done"] * 2
