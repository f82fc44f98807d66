"""`report.html`. The limits below bound its size and its time, for any fields and nuclei."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

from gpu_seg.analysis.counts import describe_counts
from gpu_seg.analysis.histograms import StreamingHistogram
from gpu_seg.analysis.measures import (
    PROBE_COUNT,
    PROBE_INTENSITY,
    TOTAL_INTENSITY,
    Measure,
    MeasureSet,
)
from gpu_seg.analysis.outliers import flag_outliers
from gpu_seg.core.errors import InputError
from gpu_seg.core.threads import parallel_map
from gpu_seg.io.catalog import REPORT_FILE
from gpu_seg.io.crops import CropReader
from gpu_seg.io.output_guard import OutputGuard
from gpu_seg.io.results import Result, Results, apply_exclusions
from gpu_seg.io.writers.summary import Outcome
from gpu_seg.report.charts import Chart, create_distribution_chart
from gpu_seg.report.gallery import select_evenly
from gpu_seg.report.pages import get_environment, render_page
from gpu_seg.report.sections import Section, create_section
from gpu_seg.report.table_sample import TableSample, read_table_sample

MAX_ROWS = 300
MAX_SECTIONS = 6
MAX_SAMPLED_FIELDS = 40
MAX_SAMPLED_OBJECTS = 16384  # over all fields
MIN_SAMPLED_OBJECTS = 1024  # of each sampled field, if it has as many
MAX_CHANNELS = 6
MAX_WARNINGS = 1000  # distinct texts
THICKNESS = Measure("mean thickness (px)")


def load_templates() -> None:
    """Compile the report's templates, so that a caller can overlap that with other work."""
    for name in "report.html", "page.html", "chart.html":
        get_environment().get_template(name)


def write_report(
    output_directory: Path, outcomes: Sequence[Outcome], overwrite: bool = False
) -> None:
    """Write the report of a run. An invalid `exclusions.csv` becomes one of its warnings."""
    results = [Result(each.folder, each.description) for each in outcomes if each.folder]
    batch_warnings = []
    try:
        results = apply_exclusions(results, output_directory) if results else []
    except InputError as error:
        batch_warnings.append(f"No exclusions are applied: {error}")
    recent = {each.folder for each in outcomes if each.status == "done"}
    page = _render_report(output_directory.name, outcomes, results, recent, batch_warnings)
    with OutputGuard(overwrite=overwrite).open(output_directory / REPORT_FILE) as file:
        file.write(page)


def render_results_report(results: Results) -> bytes:
    """Return the report of stored `results`, which has no rows for inputs that failed."""
    outcomes = [Outcome.from_metadata("done", each.folder, each.metadata) for each in results]
    return _render_report(results.folder.resolve().name, outcomes, list(results), (), [])


def _render_report(
    title: str,
    outcomes: Sequence[Outcome],
    results: list[Result],
    checked_directories: Collection[Path | None],
    batch_warnings: list[str],
) -> bytes:
    """`checked_directories` are the results whose inputs are known to be unchanged."""
    flags, by_directory = flag_outliers(results), {result.folder: result for result in results}
    issue_counts = {r: len(flags.get(r, ())) + len(r.metadata.warnings) for r in results}
    rows = [(each, by_directory[each.folder] if each.folder else None) for each in outcomes]
    rows.sort(key=lambda row: (not row[0].error, not (row[1] and issue_counts[row[1]])))

    flagged = sorted(filter(issue_counts.__getitem__, results), key=lambda r: -issue_counts[r])
    shown = flagged[: MAX_SECTIONS // 2]
    shown += select_evenly([r for r in results if r not in shown], MAX_SECTIONS - len(shown))
    sampled = select_evenly([r for r in results if not r.is_tissue] or results, MAX_SAMPLED_FIELDS)
    sample_size = max(MAX_SAMPLED_OBJECTS // max(len(sampled), 1), MIN_SAMPLED_OBJECTS)

    def read_result(result: Result) -> tuple[TableSample | None, Section | None]:
        reader = CropReader(result)
        try:
            sample = read_table_sample(reader, sample_size)
        except InputError as error:  # one damaged result must not prevent the report
            sample = None
            batch_warnings.append(str(error))
        if result not in shown:
            return sample, None
        is_checked = result.folder in checked_directories
        return sample, create_section(reader, sample, flags.get(result, []), is_checked)

    needed = list(dict.fromkeys([*shown, *sampled]))
    parts = dict(zip(needed, parallel_map(read_result, needed), strict=True))
    samples = {result: sample for result in sampled if (sample := parts[result][0])}
    with_nuclei = [result for result in results if "nuclei" in result.metadata.tables]
    warnings = _group_warnings(results)
    return render_page(
        "report.html",
        title=title,
        rows=rows[:MAX_ROWS],
        flags=flags,
        field_count=len(rows),
        result_count=len(results),
        columns=list(dict.fromkeys(name for each in outcomes for name in each.counts)),
        has_exclusions=any(result.excluded_ids for result in results),
        nucleus_counts=describe_counts(with_nuclei) if with_nuclei else "",
        batch_warnings=sorted(batch_warnings),
        warnings=warnings[:MAX_WARNINGS],
        warning_count=len(warnings),
        sampled_field_count=len(samples),
        is_sample_complete=all(sample.is_complete for sample in samples.values()),
        charts=_create_charts(samples),
        sections=[parts[result][1] for result in shown],
    )


def _group_warnings(results: Sequence[Result]) -> list[tuple[str, list[str]]]:
    """Return each distinct warning with the names of its results, the most frequent first."""
    names: dict[str, list[str]] = defaultdict(list)
    for result in results:
        for warning in filter(None, [*result.metadata.warnings, result.description.get("stale")]):
            names[warning].append(result.name)
    return sorted(names.items(), key=lambda item: -len(item[1]))


def _create_charts(samples: dict[Result, TableSample]) -> list[Chart]:
    channels = list(dict.fromkeys(name for r in samples for name in r.probe_channels))
    measures = MeasureSet(channels[:MAX_CHANNELS], all(r.field.pixel_side for r in samples))
    histograms = measures.create_histograms() | {THICKNESS: StreamingHistogram()}
    for result, sample in samples.items():
        objects, probes = sample.objects, sample.probes
        included = objects.get("usable", slice(None))
        pixel_area = (result.field.pixel_side or 1) ** 2 if measures.in_micrometers else 1
        if result.has_objects:
            histograms[measures.area].add(objects["area"][included] * pixel_area)
        if result.is_tissue:
            histograms[THICKNESS].add(objects["mean_thickness"])
        for index, channel in enumerate(result.probe_channels):
            if probes is None or channel not in measures.channels:
                continue
            intensities = probes["intensity"][probes["channel"] == index]
            histograms[Measure(PROBE_INTENSITY, channel)].add(intensities)
            for name, prefix in (PROBE_COUNT, "probes"), (TOTAL_INTENSITY, "probe_intensity"):
                if result.has_objects:
                    histograms[Measure(name, channel)].add(objects[f"{prefix}_{channel}"][included])
    charts = [create_distribution_chart(m.title, {"": h}) for m, h in histograms.items() if h.count]
    return [chart for chart in charts if chart]
