"""Statistics and reports on stored results."""

import logging
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import pandas as pd

from gpu_seg.analysis import rare_cells
from gpu_seg.analysis.counts import describe_counts
from gpu_seg.analysis.regions import summarize_result
from gpu_seg.core.errors import InputError
from gpu_seg.io.channels import Channel
from gpu_seg.io.output_guard import OutputGuard
from gpu_seg.io.results import ResultsLike, check_poolable, open_results
from gpu_seg.io.sample_sheet import read_sample_sheet
from gpu_seg.io.writers.csv import write_csv

type OutputPath = str | os.PathLike[str] | None
type MessageCallback = Callable[[str], None] | None

logger = logging.getLogger(__name__)


def compare(
    a: ResultsLike,
    b: ResultsLike | None = None,
    output: OutputPath = None,
    *,
    samples: str | os.PathLike[str] | None = None,
    usable_only: bool = True,
    min_signals: int | Sequence[int] | None = None,
    columns: str | Sequence[str] = (),
    all_pairs: bool = False,
    overwrite: bool = False,
    tell: MessageCallback = None,
) -> pd.DataFrame:
    """Compare population `b` with `a`, or the groups of a sample sheet, as `gpu-seg compare` does.

    Parameters
    ----------
    a, b
        Output directories, their parents or lists of them. With `samples`, `b` is optional, and
        only adds results.
    output
        A file ending in .html, .csv or .json, or a directory for all three and the figures.
    samples
        A CSV or XLSX sheet with the columns `input`, `sample`, `group` and optionally `pair`.
    usable_only
        Whether to leave out the nuclei that are not `usable`.
    min_signals
        Each N for which to compare the fraction of nuclei with at least N signals. The default
        is 3 with `samples`, and otherwise none.
    columns
        Further numeric columns of the nuclei table to compare.
    all_pairs
        Whether to compare all pairs of groups, rather than each with the sheet's first.
    overwrite
        Whether to replace files that gpu-seg did not write.
    tell
        Receives each message in place of the logger.

    Returns
    -------
    effects
        A row for each measure of each contrast. `attrs["notes"]` lists the messages.
    """
    from gpu_seg.analysis import comparison as statistics
    from gpu_seg.report.comparison import list_output_paths, write_comparison

    if samples is None and b is None:
        raise InputError("compare needs two populations, a and b, or a sheet as samples")
    thresholds = [min_signals] if isinstance(min_signals, int) else min_signals
    if thresholds and min(thresholds) < 1:
        raise InputError(f"min_signals must be at least 1, not {min_signals}")
    column_names = [columns] if isinstance(columns, str) else columns
    options = statistics.ComparisonOptions(
        usable_only, thresholds and sorted(set(thresholds)), column_names, all_pairs
    )
    output_path = None if output is None else Path(output).expanduser()
    output_paths = list_output_paths(output_path) if output_path else []
    sides = [open_results(side) for side in (a, b) if side is not None]
    inputs = [] if samples is None else [Path(samples).expanduser()]
    guard = OutputGuard(overwrite=overwrite, inputs=inputs, results=open_results(sides))
    guard.check(*output_paths)
    if samples is None:
        comparison = statistics.compare_directories(sides[0], sides[1], options)
    else:
        sheet = read_sample_sheet(samples, open_results(sides).select_with_table("nuclei"))
        comparison = statistics.compare_samples(sheet, options)
    _emit_messages(comparison.table, tell, comparison.notes, comparison.warnings)
    if output_path:
        write_comparison(output_path, comparison, guard)
    return comparison.table


def rank(
    results: ResultsLike,
    top: int = 20,
    output: OutputPath = None,
    *,
    probes: Channel | None = None,
    overwrite: bool = False,
    tell: MessageCallback = None,
) -> pd.DataFrame:
    """Return the `top` rare-cell candidates, best first, as `gpu-seg rank` lists them.

    Parameters
    ----------
    output
        A file ending in .csv. A gallery of crops is written beside it, ending in .png.
    probes
        The channel to score. It is required where there are several.
    overwrite, tell
        As in `compare`.

    Returns
    -------
    candidates
        `score` is in robust standard deviations above the median of the nucleus's own field.
    """
    from gpu_seg.io.rendering import save_image
    from gpu_seg.report.gallery import render_gallery

    if top < 1:
        raise InputError(f"top must be at least 1, not {top}")
    table_path = _check_csv_path(output)
    opened = open_results(results)
    fields = opened.select_with_table("nuclei")
    check_poolable(fields)
    guard = OutputGuard(overwrite=overwrite, results=opened)
    if table_path:
        guard.check(table_path, table_path.with_suffix(".png"))
    channels = {result: rare_cells.select_channel(result, probes) for result in fields}
    table, warnings = rare_cells.find_candidates(channels, top), list[str]()
    if table_path:
        gallery, warnings = render_gallery(table, channels)
        with guard.stage(table_path) as temporary:
            write_csv(temporary, [table])
        with guard.stage(table_path.with_suffix(".png")) as temporary:
            save_image(temporary, gallery)
    _emit_messages(
        table, tell, [f"{describe_counts(fields, rare_cells.ALLOWED_REASONS)}."], warnings
    )
    return table


def summarize(
    results: ResultsLike,
    output: OutputPath = None,
    *,
    usable_only: bool = True,
    overwrite: bool = False,
) -> pd.DataFrame:
    """Return the area, counts, density and means of each field and of each of its regions.

    Parameters
    ----------
    output
        A file ending in .csv.
    usable_only
        Whether the means leave out the nuclei that are not `usable`. Densities never do.
    overwrite
        As in `compare`.
    """
    table_path, opened = _check_csv_path(output), open_results(results)
    fields = opened.select_with_table("nuclei")
    check_poolable(fields)
    table = pd.concat([summarize_result(each, usable_only) for each in fields], ignore_index=True)
    if table_path:
        with OutputGuard(overwrite=overwrite, results=opened).stage(table_path) as temporary:
            write_csv(temporary, [table])
    _emit_messages(table, None, [f"{describe_counts(fields, () if usable_only else None)}."])
    return table


def write_report(
    results: ResultsLike, output: OutputPath = None, *, overwrite: bool = False
) -> Path:
    """Write the report of stored results, with their current exclusions. Return its path.

    `output` is a file ending in .html. By default it is `report.html` in the output directory.
    """
    from gpu_seg.io.catalog import REPORT_FILE
    from gpu_seg.report.batch import render_results_report

    opened = open_results(results)
    is_result_directory = opened.folder.resolve() == opened[0].folder.resolve()
    if output is None and is_result_directory:
        raise InputError(f"{opened.folder} is one result: give its report a file name as output")
    path = opened.folder / REPORT_FILE if output is None else Path(output).expanduser()
    if path.suffix.lower() != ".html":
        raise InputError(f"output must be a file ending in .html, not {output}")
    with OutputGuard(overwrite=overwrite).open(path) as file:
        file.write(render_results_report(opened))
    return path


def _check_csv_path(output: OutputPath) -> Path | None:
    if output is not None and Path(output).suffix.lower() != ".csv":
        raise InputError(f"output must be a file ending in .csv, not {output}")
    return None if output is None else Path(output).expanduser()


def _emit_messages(
    table: pd.DataFrame, tell: MessageCallback, notes: Iterable[str], warnings: Iterable[str] = ()
) -> None:
    """Log each message, or pass it to `tell`, and list it in `table.attrs["notes"]`."""
    table.attrs["notes"] = [*notes, *warnings]
    for messages, log in (notes, logger.info), (warnings, logger.warning):
        for message in messages:
            (tell or log)(message)
