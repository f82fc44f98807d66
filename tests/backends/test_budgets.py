"""What the CUDA back end does for one block on the path that `run` takes, as absolute counts."""

from collections import Counter

import numpy as np
import pytest

import gpu_seg
from gpu_seg.pipeline.job import Job
from gpu_seg.tiling import grid
from tests.helpers.files import write_ome_tiff
from tests.helpers.scenes import make_two_channel_scene

pytestmark = pytest.mark.emulated

MAX_LAUNCHES = 300
MAX_SYNCHRONISATIONS = 10
SHAPE = (380, 380)


def count_block(tmp_path, monkeypatch, tile_px, step):
    """Run one block of nuclei, one probe channel and measures. Return counts and outcome."""
    from tests.emulator import emulated_backend
    from tests.emulator.fake_cupy import counters

    counts, process_block = Counter(), Job.process_block

    def count(job, block):
        counters.clear()
        summary = process_block(job, block)
        counts.update(counters, blocks=1, runs=len(job.store.load(block).runs))
        return summary

    image, centres = make_two_channel_scene(SHAPE, step=step)
    path = write_ome_tiff(tmp_path / f"{tile_px}-{step}.ome.tif", image, tile=(64, 64))
    with monkeypatch.context() as patch:
        patch.setattr(grid, "TILE_PX", tile_px)
        patch.setattr(Job, "process_block", count)
        (outcome,) = gpu_seg.run(path, tmp_path / "out", probes="FITC", backend=emulated_backend())
    assert (counts["blocks"], outcome.counts["nuclei"]) == (1, len(centres))
    return counts, outcome


def test_block_is_within_the_budgets_for_any_tile_and_object_count(tmp_path, monkeypatch):
    few, _ = count_block(tmp_path, monkeypatch, tile_px=200, step=120)
    many, outcome = count_block(tmp_path, monkeypatch, tile_px=100, step=34)
    assert outcome.description["tiles"] == 16
    for counts in few, many:
        assert counts["launches"] <= MAX_LAUNCHES
        assert counts["synchronisations"] <= MAX_SYNCHRONISATIONS
        # The pixels go up once, and the labels come down once, as runs.
        pixel_bytes, label_bytes = 2 * 2 * np.prod(SHAPE), 4 * np.prod(SHAPE)
        assert pixel_bytes <= counts["uploaded bytes"] < 1.1 * pixel_bytes
        assert 16 * counts["runs"] <= counts["downloaded bytes"] < label_bytes / 3
    for name in "synchronisations", "uploads", "downloads":
        assert many[name] == few[name]
