"""The files of a comparison: its table, its page and its figures."""

from base64 import b64encode
from collections.abc import Callable
from pathlib import Path

from gpu_seg.analysis.comparison import Comparison
from gpu_seg.core.errors import InputError
from gpu_seg.io.output_guard import OutputGuard
from gpu_seg.io.writers.csv import write_csv
from gpu_seg.report.charts import create_distribution_chart
from gpu_seg.report.pages import render_page

SUFFIXES = (".html", ".csv", ".json")
UNSUPPORTED_SUFFIXES = (".png", ".jpg", ".svg", ".pdf", ".txt", ".xlsx", ".parquet")
SAMPLE_VALUES_FILE = "sample_values.csv"


def list_output_paths(output: Path) -> list[Path]:
    """Return `output` if it is a file name, or else the table's three files in that directory."""
    if output.suffix.lower() in UNSUPPORTED_SUFFIXES:
        raise InputError(f"output {output} must end in {', '.join(SUFFIXES)}, or be a directory")
    is_file = output.suffix.lower() in SUFFIXES
    return [output] if is_file else [output / f"comparison{suffix}" for suffix in SUFFIXES]


def write_comparison(output: Path, comparison: Comparison, guard: OutputGuard) -> None:
    """Write the file `output`, or all files to that directory, in place of earlier figures."""
    paths = list_output_paths(output)
    is_directory, renderers = paths != [output], dict[str, Callable[[], bytes]]()
    if comparison.sample_values is not None and paths[0].suffix.lower() == ".html":
        from gpu_seg.report.figures import plan_figures

        renderers = plan_figures(comparison)
    extra_paths = [output / name for name in (*renderers, SAMPLE_VALUES_FILE)]
    guard.check(*paths, *(extra_paths if is_directory and renderers else ()))
    figures = {name: render() for name, render in renderers.items()}
    for path in paths:
        with guard.stage(path) as temporary:
            match path.suffix.lower():
                case ".html":
                    temporary.write_bytes(_render_html(comparison, figures))
                case ".csv":
                    write_csv(temporary, [comparison.table])
                case ".json":
                    comparison.table.to_json(
                        temporary, orient="records", indent=1, double_precision=15
                    )
    if not is_directory:
        return
    for name, svg in figures.items():
        with guard.open(output / name) as file:
            file.write(svg)
    if comparison.sample_values is None:
        guard.remove_obsolete(output / SAMPLE_VALUES_FILE)
    else:
        with guard.stage(output / SAMPLE_VALUES_FILE) as temporary:
            write_csv(temporary, [comparison.sample_values])
    for path in output.glob("*.svg"):
        if path.name not in figures and _has_generated_name(path):
            guard.remove_obsolete(path)


def _has_generated_name(path: Path) -> bool:
    """Return False for a figure that the user has kept under another name."""
    return f"<dc:title>{path.name}</dc:title>".encode() in path.read_bytes()


def _render_html(comparison: Comparison, figures: dict[str, bytes]) -> bytes:
    charts = []
    if comparison.sample_values is None:
        a, b = (population.histograms for population in comparison.populations)
        charts = [create_distribution_chart(m.title, {"A": a[m], "B": b[m]}) for m in a]
    table = comparison.table.assign(different=comparison.table["different"].fillna(False))
    return render_page(
        "comparison.html",
        comparison=comparison,
        charts=charts,
        figures={name: b64encode(svg).decode() for name, svg in figures.items()},
        rows=table.to_dict("records"),
        has_groups="group_a" in table,
        has_regions=table["region"].any(),
    )
