import itertools
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pandas as pd
import pytest
import tifffile

import gpu_seg
from gpu_seg.io.output_directory import OutputDirectory
from tests.helpers import results
from tests.helpers.files import write_ome_tiff
from tests.helpers.pipeline import fail_renames_after
from tests.helpers.results import assert_identical, read_run_json, read_table
from tests.helpers.scenes import make_two_channel_scene


def wait_for_checkpoint(output, process):
    while not any(output.glob(".gpu-seg/work/*/block-*.arrow")):
        assert process.poll() is None
        time.sleep(0.002)


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT], ids=["kill", "Ctrl-C"])
def test_resume_after_a_signal_reuses_checkpoints(slide, result, tmp_path, stop):
    command = [*results.COMMAND, "run", slide, "-o", tmp_path, "--probes=FITC", "--workers=1"]
    # A background job ignores SIGINT, and its children would inherit that.
    with subprocess.Popen(
        command,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        wait_for_checkpoint(tmp_path, process)
        process.send_signal(stop)
        assert "Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode in (-signal.SIGKILL, 130)
    assert not (tmp_path / "slide").exists()
    gpu_seg.run(slide, tmp_path, probes="FITC")
    assert read_run_json(tmp_path / "slide")["tiles_reused"] > 0
    assert_identical(tmp_path / "slide", result)


@pytest.mark.parametrize("writes", [2, 4, 7])
def test_resume_after_a_full_disk_reuses_checkpoints(slide, result, tmp_path, writes):
    with pytest.MonkeyPatch.context() as patch:
        fail_renames_after(patch, writes)
        with pytest.raises((OSError, gpu_seg.BatchError), match="No space left"):
            gpu_seg.run(slide, tmp_path, probes="FITC", workers=1)
    gpu_seg.run(slide, tmp_path, probes="FITC")
    assert read_run_json(tmp_path / "slide")["tiles_reused"] == min(2 * (writes - 1), 8)
    assert_identical(tmp_path / "slide", result)


def test_a_failure_at_any_write_leaves_the_old_result_or_the_new(field, tmp_path):
    (old,) = gpu_seg.run(field, tmp_path / "old")
    (old.folder / "my notes.txt").write_text("keep")
    for writes in itertools.count():
        output = shutil.copytree(tmp_path / "old", tmp_path / str(writes))
        with pytest.MonkeyPatch.context() as patch:
            fail_renames_after(patch, writes)
            try:
                gpu_seg.run(field, output, probes=1, overwrite=True)
                break
            except (OSError, gpu_seg.BatchError):
                pass
        with OutputDirectory.open(output):
            counted = read_run_json(output / "field")["counts"]["probes"]
        assert len(read_table(output / "field", "probes")) == counted
        assert (output / "field" / "my notes.txt").read_text() == "keep"
    assert writes > 5


def test_damaged_and_foreign_checkpoints_are_not_reused(slide, result, tmp_path):
    for options, reused in ({"diameter": 30}, 0), ({}, 4):
        with pytest.MonkeyPatch.context() as patch:
            fail_renames_after(patch, 4)
            with pytest.raises((OSError, gpu_seg.BatchError)):
                gpu_seg.run(slide, tmp_path / str(reused), probes="FITC", workers=1, **options)
        checkpoint = next(tmp_path.glob(f"{reused}/.gpu-seg/work/*/block-*.arrow"))
        data = checkpoint.read_bytes()
        checkpoint.write_bytes(data[:9000] + bytes(4096) + data[9000 + 4096 :])
        (outcome,) = gpu_seg.run(slide, tmp_path / str(reused), probes="FITC")
        assert read_run_json(outcome.folder)["tiles_reused"] == reused
        assert_identical(outcome.folder, result)


def test_changes_need_overwrite(field, tmp_path):
    output = tmp_path / "out"
    assert [gpu_seg.run(field, output)[0].status for _ in range(2)] == ["done", "skipped"]
    before = read_table(output / "field")
    with pytest.raises(gpu_seg.BatchError, match=r"other options \(probes\).*--overwrite"):
        gpu_seg.run(field, output, probes=1)
    write_ome_tiff(field, make_two_channel_scene((150, 300))[0])
    with pytest.raises(gpu_seg.BatchError, match="input changed"):
        gpu_seg.run(field, output)
    pd.testing.assert_frame_equal(read_table(output / "field"), before)
    assert gpu_seg.run(field, output, overwrite=True)[0].counts["nuclei"] > len(before)


def test_unrelated_directory_is_never_replaced(field, tmp_path):
    (tmp_path / "out" / "field").mkdir(parents=True)
    (tmp_path / "out" / "field" / "thesis.txt").write_text("keep")
    (outcome,) = gpu_seg.run(field, tmp_path / "out", overwrite=True)
    assert outcome.folder.name == "in_field"
    assert (tmp_path / "out" / "field" / "thesis.txt").read_text() == "keep"


def test_concurrent_run_into_one_directory_is_refused(field, tmp_path):
    with OutputDirectory.open(tmp_path / "out"):
        process = results.run_command("run", field, "-o", tmp_path / "out")
    assert process.returncode == 1
    assert "another run is writing" in process.stderr


def test_bad_files_fail_alone(slide, result, field, tmp_path):
    directory, whole = field.parent, slide.read_bytes()
    with tifffile.TiffFile(slide) as tiff:
        offset = tiff.pages[0].dataoffsets[40]
    (directory / "damaged.tif").write_bytes(whole[:offset] + bytes(99) + whole[offset + 99 :])
    (directory / "empty.tif").touch()
    (directory / "prose.png").write_text("not an image")
    (directory / "=truncated.tif").write_bytes(whole[: len(whole) // 3])
    output = tmp_path / "out"
    process = results.run_command(
        "run", directory, slide, "gone.tif", "-o", output, "--probes=1", "--nuclei=0"
    )
    assert process.returncode == 1
    summary = pd.read_csv(output / "summary.csv", keep_default_na=False)
    causes = {Path(row.input).stem: (row.status, row.error) for row in summary.itertuples()}
    assert causes.pop("field.ome") == causes.pop("slide.ome") == ("done", "")
    expected = {"damaged": "damaged near y=", "empty": "empty", "prose": "not a TIFF"}
    for name, cause in (expected | {"gone": "No such file", "=truncated": "truncated"}).items():
        assert causes[name][0] == "failed"
        assert cause in causes[name][1]
        assert f"{name}." in process.stderr
    assert_identical(output / "slide", result)
