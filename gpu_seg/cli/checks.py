"""`verify` and `bench`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from gpu_seg.cli import options
from gpu_seg.cli.tables import print_table

if TYPE_CHECKING:
    from gpu_seg.validation.verify import Verification


def verify(
    image: Annotated[
        str | None,
        Argument(metavar="[INPUT]", help="An image of yours. By default, two simulated ones."),
    ] = None,
    nuclei: options.Nuclei = None,
    probes: Annotated[
        str | None, Option(metavar="CH", help="The channel for the probe stages.")
    ] = None,
    axes: options.Axes = None,
    backend: options.Backend = "auto",
) -> None:
    """Compare this machine's back end with the NumPy reference, stage by stage.

    Exits with 1 on a mismatch, or if the input has no nuclei and no probes to compare.
    """
    from rich.console import Console

    from gpu_seg.backends import get_backend
    from gpu_seg.validation.verify import verify_backend
    from gpu_seg.validation.workloads import read_central_window, simulate_images

    selected = get_backend(backend)
    if image is None:
        images = simulate_images()
    else:
        images = [read_central_window(image, nuclei=nuclei, probes=probes, axes=axes)]
    sizes = " and ".join(f"{each.shape[1]} x {each.shape[2]}" for each in images)
    print(f"Back end: {selected.name} ({selected.describe()}), on {sizes} px.")
    with Console(stderr=True).status("Running every stage twice"):
        verification = verify_backend(selected, images)
    _print_checks(verification)
    print(_format_verdict(verification))
    raise Exit(0 if verification.passed else 1)


def _print_checks(verification: "Verification") -> None:
    from gpu_seg.backends import STAGES

    outputs = sorted(verification.outputs.values(), key=lambda check: STAGES.index(check.stage))
    output_rows = [
        (
            check.name,
            check.value_count,
            f"{check.max_difference:.1e}" if check.max_difference else "0",
            check.tolerance,
            "MISMATCH" if check.failed else "ok" if check.value_count else "no values",
        )
        for check in outputs
    ]
    workload_rows = [
        (
            check.name,
            check.object_count,
            check.mismatch_count,
            "MISMATCH" if check.failed else "ok" if check.object_count else "no objects",
        )
        for check in verification.workloads.values()
    ]
    print_table([("stage output", "values", "difference", "tolerance", "result"), *output_rows])
    print()
    print_table([("end to end", "objects", "differing", "result"), *workload_rows])
    print()


def _format_verdict(verification: "Verification") -> str:
    lines = []
    if stages := verification.unchecked_stages:
        lines.append(f"Stages that did not run, or returned no values: {', '.join(stages)}.")
    if workloads := verification.empty_workloads:
        lines.append(f"Not checked end to end, with no objects: {'; '.join(workloads)}.")
    if verification.failures:
        lines.append(f"{len(verification.failures)} of {verification.check_count} checks failed.")
    elif not verification.passed:
        lines.append("Not verified: the input has no nuclei and no probes. Use another, or none.")
    elif lines:
        lines.append(f"The other {verification.check_count} checks pass.")
    else:
        lines.append(f"All {verification.check_count} checks pass.")
    return "\n".join(lines)


def bench(
    backend: options.Backend = "auto",
    size: Annotated[
        int, Option(min=256, max=16384, help="The side of the simulated image, in pixels.")
    ] = 3072,
    json_path: Annotated[
        Path | None, Option("--json", metavar="FILE", help="Also write the timings here.")
    ] = None,
    overwrite: options.OverwriteFiles = False,
) -> None:
    """Time each stage and each method on this machine, beside the NumPy reference."""
    from rich.console import Console

    from gpu_seg.backends import get_backend
    from gpu_seg.io.output_guard import OutputGuard
    from gpu_seg.io.writers.json import write_json
    from gpu_seg.validation.benchmark import run_benchmark

    guard = OutputGuard(overwrite=overwrite)
    if json_path:
        guard.check(json_path)
    selected = get_backend(backend)
    print(f"Back end: {selected.name} ({selected.describe()}), on {size} x {size} px.")
    with Console(stderr=True).status("Timing"):
        timings = run_benchmark(selected, size)
    rows = [
        (t.name, t.unit, f"{t.rate:,.1f}", f"{t.reference:,.2f}", f"{t.rate / t.reference:,.0f}x")
        for t in timings
    ]
    print_table([("stage", "unit", selected.name, "reference", "ratio"), *rows])
    print("A stage's rate counts the whole image, even if it works on a reduced copy or a sample.")
    if json_path:
        report = {
            "backend": selected.name,
            "hardware": selected.describe(),
            "size": size,
            "timings": list(map(asdict, timings)),
        }
        with guard.stage(json_path) as temporary:
            write_json(temporary, report)
