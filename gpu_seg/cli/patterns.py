"""`patterns`."""

import math
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from gpu_seg.cli import options
from gpu_seg.cli.tables import MAX_ROWS_SHOWN, format_interval, print_table
from gpu_seg.core.errors import InputError


def patterns(
    results: options.Results,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="DIR", help="A directory for the tables.")
    ] = None,
    channels: Annotated[
        str | None,
        Option(metavar="R=CH,G=CH", help="Letters and their channels. The first two can fuse."),
    ] = None,
    fusion: Annotated[
        str | None,
        Option(
            metavar="LENGTH",
            help="Closer signals are one fusion, such as 4 or 0.5um, or 0 for none. "
            "By default, one signal's diameter.",
        ),
    ] = None,
    merge_splits: Annotated[
        bool,
        Option(
            "--merge-splits",
            help="Count signals of one channel once if they are closer than one diameter.",
        ),
    ] = False,
    split_distance: Annotated[
        str | None, Option(metavar="LENGTH", help="That distance, such as 6 or 0.6um.")
    ] = None,
    samples: options.Samples = None,
    all_nuclei: options.AllNuclei = False,
    overwrite: options.OverwriteFiles = False,
) -> None:
    """Count signal patterns such as 2R2G and 1R1G1F, and mean signals, with 95% intervals."""
    from gpu_seg.analysis.counts import describe_counts
    from gpu_seg.api.patterns import signal_patterns
    from gpu_seg.io.results import open_results

    pairs = [part.partition("=") for part in channels.split(",")] if channels else []
    letters = {letter.strip().upper(): channel for letter, _, channel in pairs if channel}
    if len(letters) < len(pairs):
        raise InputError(
            f"--channels takes different letters, as in R=Cy3,G=FITC, not {channels!r}"
        )
    opened = open_results(results)
    found = signal_patterns(
        opened,
        output,
        channels=letters,
        fusion=fusion,
        merge_splits=merge_splits,
        split_distance=split_distance,
        samples=samples,
        usable_only=not all_nuclei,
        overwrite=overwrite,
    )
    key, summaries, frequencies = "result", found.fields, found.frequencies
    if found.samples is not None and found.sample_frequencies is not None:
        key, summaries, frequencies = "sample", found.samples, found.sample_frequencies
    for summary in summaries[:MAX_ROWS_SHOWN].to_dict("records"):
        if key == "sample":
            print(f"{summary[key]}: {summary['nuclei']:,} nuclei. Fields: {summary['fields']}.")
            print(f"{summary['channels']}.")
        else:
            exclusions = describe_counts([opened[summary[key]]], None if all_nuclei else ())
            print(f"{summary[key]}: {exclusions}.")
            print(f"{summary['channels']}, fused within {summary['fusion_px']:.1f} px.")
        _print_enumeration(summary)
        own = frequencies[frequencies[key] == summary[key]]
        rows = [
            (row["pattern"], row["nuclei"], format_interval(row, "share", ".1%"))
            for row in own[: MAX_ROWS_SHOWN // 2].to_dict("records")
        ]
        print_table([("pattern", "nuclei", "share"), *rows])
    if output:
        print(f"See {output}")
    elif len(summaries) > MAX_ROWS_SHOWN:
        print(f"These are {MAX_ROWS_SHOWN} of {len(summaries)} {key}s: -o writes them all.")


def _print_enumeration(summary: dict[Any, Any]) -> None:
    """Print the mean counts and their ratio, and the copy numbers where clusters raise them."""
    letters = [
        name[-1]
        for name, value in summary.items()
        if name[:-1] == "mean_" and not math.isnan(value)
    ]

    def format_means(prefix: str) -> str:
        return ", ".join(f"{each} {format_interval(summary, prefix + each)}" for each in letters)

    if letters:
        count = summary["nuclei_with_signals"]
        print(f"Mean signals in the {count:,} nuclei that have any: {format_means('mean_')}.")
    print(f"Ratio of the first two: {format_interval(summary, 'ratio')}.")
    if any(summary[f"mean_copies_{each}"] > summary[f"mean_{each}"] for each in letters):
        ratio = format_interval(summary, "copy_ratio")
        print(f"With clusters at their copy number: {format_means('mean_copies_')}, ratio {ratio}.")
