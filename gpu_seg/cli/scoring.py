"""`evaluate` and `demo`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from gpu_seg.cli import options
from gpu_seg.cli.tables import print_table

if TYPE_CHECKING:
    from gpu_seg.validation.evaluate import Score
    from gpu_seg.validation.metrics import NucleusScore, SpotScore

CATEGORY_TITLES = {
    "correct": "correct",
    "over": "over-segmented",
    "under": "under-segmented",
    "missed": "missed",
    "misshapen": "misshapen",
    "non_existing": "non-existing",
}


def evaluate(
    predicted: Annotated[
        Path, Argument(help="Labels, a spot table, a directory of either, or the output of run.")
    ],
    ground_truth: Annotated[
        Path, Argument(help="The same, known to be right. Directories are paired by file name.")
    ],
    iou: Annotated[
        float, Option(min=0.5, max=0.99, help="A nucleus is correct above this IoU.")
    ] = 0.7,
    radius: Annotated[
        float, Option(min=0, help="A spot is correct within this many pixels.")
    ] = 3.0,
    masks: Annotated[
        bool | None,
        Option(
            "--masks/--objects",
            help="Score the pixels that are not 0, or each label. By default, masks are scored "
            "for the output of tissue, and where every truth has just one value beside 0.",
        ),
    ] = None,
    probes: Annotated[
        str | None, Option(metavar="CH", help="The probe channel to score, if there are several.")
    ] = None,
    decimal: Annotated[
        Literal[".", ","] | None,
        Option(help="The decimal mark of spot tables, if a value such as 1,234 is ambiguous."),
    ] = None,
    json_path: Annotated[
        Path | None, Option("--json", metavar="FILE", help="Also write the scores here.")
    ] = None,
    overwrite: options.OverwriteFiles = False,
) -> None:
    """Score label images, masks or spot tables against ground truth, pooled over all images."""
    import gpu_seg
    from gpu_seg.io.output_guard import OutputGuard
    from gpu_seg.io.writers.json import write_json
    from gpu_seg.validation.metrics import MaskScore

    evaluation = gpu_seg.evaluate(
        predicted, ground_truth, iou=iou, radius=radius, masks=masks, probes=probes, decimal=decimal
    )
    pooled, image_count = evaluation.pooled, len(evaluation.images)
    if isinstance(pooled, MaskScore):
        print(f"Masks: {image_count}.", end=" ")
    else:
        print(f"Images: {image_count}. True objects: {pooled.true:,}. Found: {pooled.found:,}.")
    _print_score(pooled, iou, radius)
    if json_path:
        guard = OutputGuard(
            overwrite=overwrite, inputs=evaluation.paths, results=evaluation.results
        )
        with guard.stage(json_path) as temporary:
            write_json(temporary, evaluation.to_dict())


def demo(
    output: options.Output = Path("demo"),
    backend: options.Backend = "auto",
    overwrite: options.OverwriteFiles = False,
) -> None:
    """Simulate a slide with known truth, process it, score it and write the report."""
    from gpu_seg.cli.progress import show_progress
    from gpu_seg.validation.demo import MATCH_RADIUS_PX, run_demo
    from gpu_seg.validation.metrics import CORRECT_IOU

    with show_progress(output) as progress:
        result = run_demo(output, backend=backend, overwrite=overwrite, progress=progress)
    print(f"\nNuclei, of {result.nuclei.true:,} simulated:")
    _print_nucleus_score(result.nuclei, CORRECT_IOU)
    print(f"\nProbes, of {result.probes.true:,} simulated:")
    _print_spot_score(result.probes, MATCH_RADIUS_PX)
    print(f"\nOverlay: {result.overlay_path}")


def _print_score(score: "Score", iou: float, radius: float) -> None:
    from gpu_seg.validation.metrics import NucleusScore, SpotScore

    if isinstance(score, NucleusScore):
        _print_nucleus_score(score, iou)
    elif isinstance(score, SpotScore):
        _print_spot_score(score, radius)
    else:
        means = score.compute_means()
        print(
            f"Mean IoU {means['iou']:.3f}, symmetric difference "
            f"{means['symmetric_difference']:.3f}, Hausdorff distance {means['hausdorff']:.1f} px."
        )


def _print_nucleus_score(score: "NucleusScore", iou: float) -> None:
    from gpu_seg.validation.metrics import IOU_LEVELS

    print_table(
        [
            ("IoU", *(f"{level:.2f}" for level in IOU_LEVELS), "mean"),
            ("F1", *(f"{f1:.3f}" for f1 in (*score.f1, score.f1.mean()))),
        ]
    )
    counts = {title: getattr(score, name) for name, title in CATEGORY_TITLES.items()}
    rows = [(title, count, f"{count / max(score.true, 1):.1%}") for title, count in counts.items()]
    print_table([(f"At IoU {iou:g}", "nuclei", "share"), *rows])


def _print_spot_score(score: "SpotScore", radius: float) -> None:
    precision, recall = (score.matches / max(count, 1) for count in (score.found, score.true))
    print(
        f"Within {radius:g} px: F1 {score.f1:.3f}, precision {precision:.3f}, recall {recall:.3f}"
    )
    print(
        f"correct {score.matches}, missed {score.true - score.matches}, "
        f"non-existing {score.found - score.matches}"
    )
