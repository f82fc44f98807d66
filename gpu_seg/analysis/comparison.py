"""Comparison of two output directories, or of the groups of a sample sheet."""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from gpu_seg.analysis.counts import count_left_out, describe_counts
from gpu_seg.analysis.histograms import StreamingHistogram
from gpu_seg.analysis.measures import Measure, MeasureSet
from gpu_seg.analysis.populations import Population, Unit, adjust_p_values, compare_populations
from gpu_seg.analysis.regions import compute_densities, find_shared_regions
from gpu_seg.core.errors import InputError
from gpu_seg.io.names import format_names
from gpu_seg.io.results import Result, Results, check_poolable
from gpu_seg.io.sample_sheet import Sample, SampleSheet

DEFAULT_MIN_SIGNALS = (3,)
UNITS_IN_ONE_FIELD = 20
MAX_UNITS = 200  # more slides than this are left out several at a time
MAX_REGIONS = 24
DEFAULT_COLUMNS = ("dab_positive",)
PER_INPUT_OPTIONS = ("labels", "regions")
"""Stored options whose value differs between inputs that were processed alike."""


@dataclass(frozen=True)
class ComparisonOptions:
    """The keywords of `gpu_seg.compare` that decide its statistics."""

    usable_only: bool = True
    min_signals: Sequence[int] | None = None
    columns: Sequence[str] = ()
    all_pairs: bool = False


@dataclass(frozen=True)
class Comparison:
    """The statistics of `gpu_seg.compare`.

    Attributes
    ----------
    table
        A row for each measure of each contrast.
    sample_values
        With a sample sheet, a row for each measure of each sample. Otherwise None.
    notes
        What the statistics include and leave out.
    warnings
        What makes them less reliable.
    """

    populations: list[Population]
    table: pd.DataFrame
    sample_values: pd.DataFrame | None
    notes: list[str]
    warnings: list[str]


def compare_directories(a: Results, b: Results, options: ComparisonOptions) -> Comparison:
    """Compare `b` with `a`. The unit is the input file, or else its fields or nuclei."""
    sides = {"A": a.select_with_table("nuclei"), "B": b.select_with_table("nuclei")}
    results = [*sides["A"], *sides["B"]]
    check_poolable(results, allow_duplicates=True)
    measures, warnings = _choose_measures(list(sides.values()), options, has_sheet=False)
    populations, notes = [], []
    for (name, members), opened in zip(sides.items(), (a, b), strict=True):
        check_poolable(members)
        counts = describe_counts(members, () if options.usable_only else None)
        nonempty = [result for result in members if _count_included(result, options)]
        if not nonempty:
            raise InputError(f"{opened.folder} has nothing to compare: {counts}")
        populations.append(_pool_slides(name, nonempty, measures, options))
        slides = _format_count(len({result.metadata.specimen for result in nonempty}), "slide")
        notes.append(
            f"{name}, {opened.folder}: {slides}, resampled by {populations[-1].unit}. {counts}."
        )
    if not any(each.is_replicated for each in populations):
        warnings.append(
            "With one slide a side, a difference may be one of slides, not of populations."
        )
    table = compare_populations(populations[0], populations[1])
    if shared := _find_shared_fields(*sides.values()):
        table["p"] = table["p"].where(table["p"] == 1)
        warnings.append(
            f"Both sides hold the same pixels ({_format_results(shared)}), so they are not "
            "independent, and no difference is tested."
        )
    table = adjust_p_values(table)
    return Comparison(populations, table, None, notes, warnings + _describe_untested(table))


def compare_samples(sheet: SampleSheet, options: ComparisonOptions) -> Comparison:
    """Compare each group of `sheet` with its first, or all pairs. The unit is the sample."""
    if len(sheet.groups) < 2:
        raise InputError(f"{sheet.path} has one group, {sheet.groups[0]!r}; two or more are needed")
    groups = {name: [s for s in sheet.samples if s.group == name] for name in sheet.groups}
    members = [[r for sample in samples for r in sample.results] for samples in groups.values()]
    check_poolable(result for results in members for result in results)
    measures, warnings = _choose_measures(members, options, has_sheet=True)
    warnings += filter(None, [sheet.describe_unlisted()])
    pairs = {pair: n for n, pair in enumerate(dict.fromkeys(s.pair for s in sheet.samples))}
    populations, notes, sample_values = [], [], []
    for (name, samples), results in zip(groups.items(), members, strict=True):
        counts = describe_counts(results, () if options.usable_only else None)
        if not any(_count_included(result, options) for result in results):
            raise InputError(f"group {name!r} has nothing to compare: {counts}")
        histograms = measures.create_histograms(len(pairs) if sheet.is_paired else len(samples))
        for index, sample in enumerate(samples):
            unit = pairs[sample.pair] if sheet.is_paired else index
            _add_results(histograms, sample.results, unit, measures, options)
            sample_values += _list_sample_values(sample, unit, histograms)
            if not any(_count_included(result, options) for result in sample.results):
                warnings.append(f"Sample {sample.name} has no nuclei that count, and is left out.")
        populations.append(Population(name, histograms, "sample"))
        sizes = _format_count(len(samples), "sample"), _format_count(len(results), "field")
        notes.append(f"{name}: {sizes[0]} in {sizes[1]}. {counts}.")
    contrasts = [
        (a, b) for a, b in combinations(populations, 2) if options.all_pairs or a is populations[0]
    ]
    tables = []
    for a, b in contrasts:
        table = compare_populations(a, b, sheet.is_paired)
        tables.append(table.assign(group_a=a.name, group_b=b.name))
        own_pairs = [{sample.pair for sample in groups[each.name]} for each in (a, b)]
        if incomplete := sorted(own_pairs[0] ^ own_pairs[1]):
            warnings.append(
                f"{b.name} against {a.name} leaves out incomplete pairs: {', '.join(incomplete)}."
            )
    notes.append(
        f"Each sample has equal weight, and the tests are {'' if sheet.is_paired else 'un'}paired."
    )
    table = adjust_p_values(pd.concat(tables, ignore_index=True))
    warnings += _describe_untested(table)
    return Comparison(populations, table, pd.DataFrame(sample_values), notes, warnings)


def _count_included(result: Result, options: ComparisonOptions) -> int:
    left_out = count_left_out(result, () if options.usable_only else None)
    return result.metadata.counts["nuclei"] - left_out.total()


def _format_results(results: Sequence[Result]) -> str:
    return format_names(result.name for result in results)


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _pool_slides(
    name: str, results: Sequence[Result], measures: MeasureSet, options: ComparisonOptions
) -> Population:
    slides: dict[str, list[Result]] = {}
    for result in results:
        slides.setdefault(result.metadata.specimen, []).append(result)
    if len(results) == 1:
        histograms = measures.create_histograms(UNITS_IN_ONE_FIELD)
        _add_results(histograms, results, None, measures, options)
        return Population(name, histograms, "nucleus")
    unit: Unit = "slide" if len(slides) > 1 else "field"
    units = list(slides.values()) if unit == "slide" else [[result] for result in results]
    histograms = measures.create_histograms(min(len(units), MAX_UNITS))
    for index, members in enumerate(units):
        _add_results(histograms, members, index % MAX_UNITS, measures, options)
    return Population(name, histograms, unit)


def _add_results(
    histograms: dict[Measure, StreamingHistogram],
    results: Sequence[Result],
    unit: int | None,
    measures: MeasureSet,
    options: ComparisonOptions,
) -> None:
    """Add `results` to `histograms` as one `unit`, or with None as units of nuclei by id."""
    for result in results:
        for measure, values, ids in measures.iter_values(result, options.usable_only):
            histograms[measure].add(values, ids % UNITS_IN_ONE_FIELD if unit is None else unit)
    densities = compute_densities(results, measures.in_micrometers) if measures.regions else {}
    for region in densities.keys() & measures.regions:
        histograms[Measure(measures.density_name, "", region)].add([densities[region]], unit or 0)


def _list_sample_values(
    sample: Sample, unit: int, histograms: dict[Measure, StreamingHistogram]
) -> list[dict[str, object]]:
    rows = []
    for measure, histogram in histograms.items():
        count, total, _ = histogram.moments[unit]
        rows.append(
            {"group": sample.group, "sample": sample.name, "pair": sample.pair}
            | {"channel": measure.channel, "measure": measure.name, "region": measure.region}
            | {"n": int(count), "mean": total / count if count else np.nan}
            | {"excluded": sum(len(result.excluded_ids) for result in sample.results)}
        )
    return rows


def _choose_measures(
    groups: Sequence[Sequence[Result]], options: ComparisonOptions, has_sheet: bool
) -> tuple[MeasureSet, list[str]]:
    """Return the measures of `groups`, and warnings about results that are not alike."""
    results = [result for group in groups for result in group]
    channels = list(dict.fromkeys(name for result in results for name in result.probe_channels))
    by_group = [{name for result in group for name in result.probe_channels} for group in groups]
    if channels and not any(sum(name in each for each in by_group) > 1 for name in channels):
        listing = " and ".join(", ".join(map(repr, sorted(each))) or "none" for each in by_group)
        raise InputError(f"no probe channel is in more than one group: they have {listing}")
    warnings = [
        f"Channel {name} has no probe results in {_format_results(lacking)}: its rows omit those."
        for name in channels
        if (lacking := [result for result in results if name not in result.probe_channels])
    ]
    warnings += _describe_option_differences(results)
    pixel_sizes = {r.field.pixel_side and round(r.field.pixel_side, 3) for r in results}
    in_micrometers = has_sheet and None not in pixel_sizes
    if has_sheet and not in_micrometers:
        lacking = [result for result in results if not result.field.pixel_side]
        warnings.append(f"Areas are in pixels, since {_format_results(lacking)} has no pixel size.")
    if len(pixel_sizes) > 1:
        affected = "intensities" if in_micrometers else "areas and intensities"
        warnings.append(f"Pixel sizes differ, so {affected} may not be comparable.")
    regions = find_shared_regions(groups)
    if len(regions) > MAX_REGIONS:
        warnings.append(f"Only the first {MAX_REGIONS} of {len(regions)} regions are compared.")
    min_signals = options.min_signals
    if min_signals is None:
        min_signals = DEFAULT_MIN_SIGNALS if has_sheet else ()
    columns, column_warnings = _choose_columns(results, options.columns)
    measures = MeasureSet(channels, in_micrometers, min_signals, columns, regions[:MAX_REGIONS])
    return measures, warnings + column_warnings


def _choose_columns(
    results: Sequence[Result], requested: Sequence[str]
) -> tuple[list[str], list[str]]:
    """Return the `requested` columns and the stored `DEFAULT_COLUMNS`, and warnings of gaps."""
    stored = {result: result.get_column_names("nuclei") for result in results}
    available = list(dict.fromkeys(name for names in stored.values() for name in names))
    columns, warnings = [], []
    for name in dict.fromkeys([*requested, *filter(available.__contains__, DEFAULT_COLUMNS)]):
        lacking = [result for result in results if name not in stored[result]]
        if len(lacking) == len(results):
            similar = difflib.get_close_matches(name, available, cutoff=0.3) or available[:5]
            raise InputError(f"the nuclei have no column {name!r}; similar: {', '.join(similar)}")
        example = next(result for result in results if name in stored[result])
        if not pd.api.types.is_numeric_dtype(next(example.iter_batches("nuclei", [name]))[name]):
            raise InputError(f"the column {name!r} is not numeric, so it cannot be compared")
        if lacking:
            warnings.append(f"{_format_results(lacking)} has no {name}, so its rows omit those.")
        columns.append(name)
    return columns, warnings


def _describe_option_differences(results: Sequence[Result]) -> list[str]:
    settings = {}
    for result in results:
        options = dict(result.metadata.options)
        if isinstance(index := result.metadata.nuclear_channel, int):
            options["nuclei"] = result.field.channels[index]
        settings[result] = options | {k: bool(options.get(k)) for k in PER_INPUT_OPTIONS}
    warnings = []
    for name in dict.fromkeys(name for options in settings.values() for name in options):
        examples = {repr(options[name]): r for r, options in settings.items() if name in options}
        if len(examples) > 1 and name != "probes":
            listing = " but ".join(f"{v} in {r.folder}" for v, r in list(examples.items())[:2])
            warnings.append(
                f"The options differ, which alone can cause a difference: {name} is {listing}."
            )
    return warnings


def _find_shared_fields(a: Sequence[Result], b: Sequence[Result]) -> list[Result]:
    """Return the results of `b` that overlap one of `a` in the same field of the same input."""
    boxes = {(result.input, result.field.name): result.field.box for result in a}
    return [
        result
        for result in b
        if (box := boxes.get((result.input, result.field.name)))
        and 0 not in box.intersect(result.field.box).shape
    ]


def _describe_untested(table: pd.DataFrame) -> list[str]:
    has_too_few = table["p"].isna() & (table[["units_a", "units_b"]].min(axis=1) < 2)
    rows = table.loc[has_too_few, ["measure", "channel", "region"]].drop_duplicates()
    titles = [Measure(*row).title for row in rows.itertuples(index=False)]
    listing = "; ".join(titles[:6]) + "; ..." * (len(titles) > 6)
    return [f"Not tested, for lack of values or of replicates: {listing}."] if titles else []
