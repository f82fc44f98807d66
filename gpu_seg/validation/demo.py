"""The demo: simulate a slide, process it, and score the result against the simulation."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gpu_seg
from gpu_seg.backends import get_backend
from gpu_seg.io import rendering
from gpu_seg.io.catalog import REPORT_FILE, SUMMARY_FILE
from gpu_seg.io.crops import draw_crop
from gpu_seg.io.output_guard import OutputGuard
from gpu_seg.io.scenes import save_scene
from gpu_seg.simulate import simulate_slide
from gpu_seg.validation.metrics import NucleusScore, SpotScore, score_nuclei, score_spots
from gpu_seg.validation.pairing import read_labels

FIELD_GRID = (4, 4)
PIXEL_SIZE_UM = 0.1
MATCH_RADIUS_PX = 2.0


@dataclass(frozen=True)
class DemoResult:
    nuclei: NucleusScore
    probes: SpotScore
    overlay_path: Path


def run_demo(output_directory: Path, *, backend: str, overwrite: bool, progress: Any) -> DemoResult:
    """Write the simulated slide, its result, the report and an overlay to `output_directory`.

    `overwrite` permits replacing files that gpu-seg did not write. `backend` and `progress` go
    to `gpu_seg.run`.
    """
    get_backend(backend)  # an unusable back end fails before anything is written
    guard = OutputGuard(overwrite=overwrite)
    guard.check(output_directory / SUMMARY_FILE, output_directory / REPORT_FILE)
    scene = simulate_slide(0, *FIELD_GRID)
    slide_path = save_scene(output_directory / "simulated", scene, PIXEL_SIZE_UM, guard)
    # The slide was just written again, so an earlier demo's result is always stale.
    (outcome,) = gpu_seg.run(
        slide_path,
        output_directory,
        probes="FITC",
        backend=backend,
        overwrite=True,
        progress=progress,
    )
    assert outcome.folder is not None
    result = gpu_seg.open_results(outcome.folder)[0]
    overlay_path = result.folder / "overlay.png"
    with guard.stage(overlay_path) as temporary:
        rendering.save_image(temporary, draw_crop(result, result.field.box))
    predicted, simulated = (table[["y", "x"]].to_numpy() for table in (result.probes, scene.probes))
    return DemoResult(
        nuclei=score_nuclei(read_labels(result.labels_path), scene.labels),
        probes=score_spots(predicted, simulated, MATCH_RADIUS_PX),
        overlay_path=overlay_path,
    )
