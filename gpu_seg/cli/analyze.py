"""`compare`, `rank`, `summarize`, `export`, `report` and `view`."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from gpu_seg.cli import options
from gpu_seg.cli.messages import show_messages
from gpu_seg.cli.tables import MAX_ROWS_SHOWN, format_interval, print_table
from gpu_seg.core.errors import InputError

ScoredChannel = Annotated[
    str | None, Option(metavar="CH", help="The probe channel to rank by, where there are several.")
]


def _create_output_option(metavar: str, help_text: str) -> Any:
    return Option("--output", "-o", metavar=metavar, help=help_text)


def compare(
    results: Annotated[
        list[Path],
        Argument(
            metavar="DIR...",
            help="Two output directories of run. With --samples, any number, or their parent.",
        ),
    ],
    output: Annotated[
        Path | None,
        _create_output_option("PATH", "A .html, .csv or .json file, or a directory for all files."),
    ] = None,
    samples: options.Samples = None,
    min_signals: Annotated[
        list[int] | None,
        Option(
            metavar="N",
            min=1,
            help="Compare the fraction of nuclei with at least N signals. Repeatable. "
            "The default with --samples is 3.",
        ),
    ] = None,
    columns: Annotated[
        list[str] | None,
        Option("--column", metavar="NAME", help="Also compare this column. Repeatable."),
    ] = None,
    all_pairs: Annotated[
        bool, Option("--all-pairs", help="Compare all pairs of groups, not each with the first.")
    ] = False,
    all_nuclei: options.AllNuclei = False,
    overwrite: options.OverwriteFiles = False,
) -> None:
    """Compare two populations, or the groups of a sample sheet, with effect sizes and intervals.

    Example: gpu-seg compare out --samples samples.csv -o comparison
    """
    from gpu_seg.api import results as api

    if samples is None and len(results) != 2:
        raise InputError(f"compare takes two directories or --samples, not {len(results)} alone")
    with show_messages():
        table = api.compare(
            results if samples else results[0],
            None if samples else results[1],
            output,
            samples=samples,
            usable_only=not all_nuclei,
            min_signals=min_signals,
            columns=columns or (),
            all_pairs=all_pairs,
            overwrite=overwrite,
        )
    contrasts = table.groupby(["group_a", "group_b"], sort=False) if samples else [((), table)]
    for groups, contrast in contrasts:
        if groups:
            print(f"\nA is {groups[0]}, and B is {groups[1]}.")
        header = "measure", "A", "B", "B / A", "Cohen's d", "overlap", "different"
        print_table([header, *map(_format_effects, contrast.to_dict("records"))])
    if output:
        print(f"See {output}")


def _format_effects(row: dict[Any, Any]) -> list[str]:
    region = f"{row['region']}:" if row["region"] else ""
    return [
        " ".join(filter(None, (region, row["channel"], row["measure"]))),
        *(_format_number(row[name], ".4g") for name in ("mean_a", "mean_b")),
        *(format_interval(row, name, ".2f") for name in ("ratio", "cohens_d")),
        _format_number(row["overlap"], ".2f"),
        "not tested" if row["p"] != row["p"] else "yes" if row["different"] else "no",
    ]


def _format_number(value: float, style: str) -> str:
    return format(value, style) if value == value else "-"


def rank(
    results: options.Results,
    top: Annotated[int, Option(metavar="N", min=1, help="How many candidates to list.")] = 20,
    output: Annotated[
        Path | None, _create_output_option("FILE.csv", "The list. A gallery goes beside it.")
    ] = None,
    probes: ScoredChannel = None,
    overwrite: options.OverwriteFiles = False,
) -> None:
    """List the nuclei whose probes are brightest for their slide, best first."""
    from gpu_seg.api import results as api

    with show_messages():
        table = api.rank(results, top, output, probes=probes, overwrite=overwrite)
    rows = [
        (row["result"], row["id"], f"{row['y']:.0f}", f"{row['x']:.0f}", f"{row['score']:.1f}")
        for row in table[: MAX_ROWS_SHOWN if output else top].to_dict("records")
    ]
    print_table([("result", "id", "y", "x", "score"), *rows])
    if output:
        print(f"See {output} and {output.with_suffix('.png')}")


def summarize(
    results: options.Results,
    output: Annotated[
        Path | None, _create_output_option("FILE.csv", "The table, with the mean of each measure.")
    ] = None,
    all_nuclei: options.AllNuclei = False,
    overwrite: options.OverwriteFiles = False,
) -> None:
    """Give the area, counts, density and means of each field and of each of its regions."""
    from gpu_seg.api import results as api

    with show_messages():
        table = api.summarize(results, output, usable_only=not all_nuclei, overwrite=overwrite)
    in_mm2 = table["region_area_mm2"].notna().all()
    area, density = (
        ("region_area_mm2", "nuclei_per_mm2") if in_mm2 else ("region_area", "nuclei_per_mpx")
    )
    counts = "nuclei", "usable", "excluded"
    rows = [
        (
            *(
                row["result"],
                row["region"] or "(all)",
                f"{row[area]:,.4g}" if in_mm2 else f"{row[area]:,.0f}",
            ),
            *(f"{row[name]:,}" for name in counts),
            _format_number(row[density], ",.0f"),
        )
        for row in table[: MAX_ROWS_SHOWN if output else None].to_dict("records")
    ]
    print_table([("result", "region", area, *counts, density), *rows])
    if output:
        print(f"See {output}")


def export(
    results: options.Results,
    output: Annotated[
        Path,
        _create_output_option(
            "PATH", "A directory, or one .csv, .h5ad or .zarr file for the cells of all results."
        ),
    ],
    format: Annotated[
        Literal["csv", "xml", "geojson", "tiff", "imagej", "h5ad", "spatialdata"] | None,
        Option(
            help="geojson is for QuPath, tiff for Fiji, and imagej for ImageJ without plugins. "
            "The default follows the output's suffix, or is csv."
        ),
    ] = None,
    split: Annotated[
        int | None, Option(metavar="N", min=1, help="For geojson, the maximum objects in one file.")
    ] = None,
    samples: options.Samples = None,
    images: Annotated[
        bool, Option("--images", help="For spatialdata, also copy the input images.")
    ] = False,
    overwrite: options.OverwriteFiles = False,
) -> None:
    """Write results in another program's format."""
    from gpu_seg.io import exporters

    with show_messages():
        paths = exporters.export(
            results,
            output,
            format=format,
            split=split,
            samples=samples,
            images=images,
            overwrite=overwrite,
        )
    print(f"Wrote {paths[0]}" if len(paths) == 1 else f"Wrote {len(paths):,} files to {output}")


def report(
    results: options.Results,
    output: Annotated[
        Path | None, _create_output_option("FILE.html", "By default, report.html in the directory.")
    ] = None,
    overwrite: options.OverwriteFiles = False,
) -> None:
    """Write the report of stored results, after a review or a run with --no-report."""
    from gpu_seg.api import results as api

    print(f"See {api.write_report(results, output, overwrite=overwrite)}")


def view(
    results: options.Results,
    candidate: Annotated[
        int | None, Option(metavar="N", min=1, help="Go to the candidate that rank lists as N.")
    ] = None,
    object_id: Annotated[
        int | None, Option("--id", metavar="N", min=1, help="Go to this nucleus or region.")
    ] = None,
    probes: ScoredChannel = None,
) -> None:
    """Open a result in napari. Double-click a nucleus to reject it, or to restore it.

    Each change is saved to exclusions.csv in the output directory.
    """
    from gpu_seg.api import results as api
    from gpu_seg.io.results import open_results
    from gpu_seg.report import viewer

    napari = viewer.import_napari()
    opened = open_results(results)
    result = opened[0]
    with show_messages():
        if candidate:
            ranked = api.rank(opened, candidate, probes=probes)
            if len(ranked) < candidate:
                raise InputError(f"{opened.folder} has only {len(ranked)} candidates")
            result, object_id = opened[ranked["result"].iloc[-1]], int(ranked["id"].iloc[-1])
        elif len(opened) > 1:
            print(f"Showing {result.folder}, the first of {len(opened)}. Name another to see it.")
        viewer.open_viewer(result, object_id)
        napari.run()
