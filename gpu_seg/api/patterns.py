"""Signal patterns of stored results."""

import logging
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from gpu_seg.analysis import patterns
from gpu_seg.analysis.counts import describe_counts
from gpu_seg.core.errors import InputError
from gpu_seg.core.options import Length
from gpu_seg.io.channels import Channel
from gpu_seg.io.output_guard import OutputGuard
from gpu_seg.io.results import ResultsLike, check_poolable, open_results
from gpu_seg.io.sample_sheet import SampleSheet, read_sample_sheet
from gpu_seg.io.writers.csv import write_csv

OUTPUT_FILES = "nucleus_patterns.csv", "pattern_frequencies.csv", "pattern_summary.csv"
SAMPLE_FILES = "sample_pattern_frequencies.csv", "sample_pattern_summary.csv"
FREQUENCY_COLUMNS = "pattern", "nuclei", "share", "share_low", "share_high"

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Patterns:
    frequencies: pd.DataFrame
    """A row for each pattern of each field, the commonest first, with its share and interval."""
    fields: pd.DataFrame
    """A row for each field: the shares with a fusion and with a pair apart, and mean counts."""
    nuclei: pd.DataFrame | None
    """A row for each nucleus, unless they were streamed to a file."""
    sample_frequencies: pd.DataFrame | None = None
    samples: pd.DataFrame | None = None
    """These two are as `frequencies` and `fields`, pooled for each sample of a sheet."""


def signal_patterns(
    results: ResultsLike,
    output: str | os.PathLike[str] | None = None,
    *,
    channels: Mapping[str, Channel] | None = None,
    fusion: Length | None = None,
    merge_splits: bool = False,
    split_distance: Length | None = None,
    samples: str | os.PathLike[str] | None = None,
    usable_only: bool = True,
    overwrite: bool = False,
) -> Patterns:
    """Count patterns such as 2R2G and 1R1G1F, as `gpu-seg patterns` does.

    Parameters
    ----------
    output
        A directory for the tables.
    channels
        Probe channels by their letters, such as {"R": "Cy3", "G": "FITC"}. The first two can
        fuse, and the ratio is the first's count over the second's.
    fusion
        Signals closer than this are one fusion, in pixels or as "0.5um". 0 counts none. By
        default it is one signal's diameter.
    merge_splits
        Whether signals of one channel that are closer than one signal's diameter count once.
    split_distance
        That distance, in pixels or as "0.5um". It implies `merge_splits`.
    samples
        A sample sheet, as for `compare`. The fields of each sample are then pooled as well.
    usable_only
        Whether the frequencies leave out the nuclei that are not `usable`.
    overwrite
        Whether to replace files that gpu-seg did not write.
    """
    fields = open_results(results).select_with_table("nuclei")
    check_poolable(fields)
    sheet = None if samples is None else read_sample_sheet(samples, fields)
    guard = OutputGuard(overwrite=overwrite, results=fields, inputs=[sheet.path] if sheet else [])
    names = OUTPUT_FILES + SAMPLE_FILES if sheet else OUTPUT_FILES
    paths = [] if output is None else [Path(output).expanduser() / name for name in names]
    guard.check(*paths)
    letters = {result.name: patterns.assign_letters(result, channels) for result in fields}
    if sheet:
        _check_sample_channels(sheet, letters)
    fusion_px = {r.name: patterns.get_fusion_distance(r, letters[r.name], fusion) for r in fields}
    split_px = {
        result.name: patterns.get_split_distances(result, letters[result.name], split_distance)
        for result in (fields if merge_splits or split_distance is not None else ())
    }
    counts = {name: patterns.PatternCounts(own) for name, own in letters.items()}

    def iter_batches() -> Iterator[pd.DataFrame]:
        for result in fields:
            name = result.name
            for nuclei in patterns.iter_nucleus_patterns(
                result, letters[name], fusion_px[name], split_px.get(name)
            ):
                counts[name].add_nuclei(nuclei[nuclei["usable"]] if usable_only else nuclei)
                yield nuclei.assign(result=name)[["result", "id", "usable", "pattern"]]

    nuclei = pd.concat(iter_batches(), ignore_index=True) if output is None else None
    if paths:
        with guard.stage(paths[0]) as temporary:
            write_csv(temporary, iter_batches())
    frequencies: list[dict[str, Any]] = []
    summaries = []
    for name, own in counts.items():
        frequencies.extend({"result": name} | row for row in own.get_frequencies())
        row = {
            "result": name,
            "channels": _format_letters(letters[name]),
            "fusion_px": fusion_px[name],
        }
        splits = {
            f"split_px_{letter}": split_px[name][channel]
            for letter, channel in letters[name].items()
            if split_px
        }
        summaries.append(row | own.get_summary() | splits)
    tables = [
        pd.DataFrame(frequencies, columns=["result", *FREQUENCY_COLUMNS]),
        pd.DataFrame(summaries),
    ]
    if sheet:
        tables += _pool_samples(sheet, letters, counts)
        if sheet.unlisted:
            logger.warning("%s", sheet.describe_unlisted())
    for path, table in zip(paths[1:], tables, strict=False):
        with guard.stage(path) as temporary:
            write_csv(temporary, [table])
    logger.info("%s.", describe_counts(fields, () if usable_only else None))
    return Patterns(tables[0], tables[1], nuclei, *tables[2:])


def _format_letters(letters: Mapping[str, str]) -> str:
    return ", ".join(f"{letter}={name}" for letter, name in letters.items())


def _check_sample_channels(sheet: SampleSheet, letters: Mapping[str, Mapping[str, str]]) -> None:
    for sample in sheet.samples:
        first, *others = dict.fromkeys(_format_letters(letters[r.name]) for r in sample.results)
        if others:
            raise InputError(
                f"{sheet.path}: the fields of sample {sample.name!r} have different probe "
                f"channels ({first}, and {others[0]}), so they cannot be pooled"
            )


def _pool_samples(
    sheet: SampleSheet,
    letters: Mapping[str, Mapping[str, str]],
    counts: Mapping[str, patterns.PatternCounts],
) -> list[pd.DataFrame]:
    """Return the frequencies and the summary of each sample. The mappings are by result name."""
    frequencies: list[dict[str, Any]] = []
    summaries = []
    for sample in sheet.samples:
        own_letters = letters[sample.results[0].name]
        pooled, keys = (
            patterns.PatternCounts(own_letters),
            {"sample": sample.name, "group": sample.group},
        )
        for result in sample.results:
            pooled.add_counts(counts[result.name])
        frequencies.extend(keys | row for row in pooled.get_frequencies())
        described = {"fields": len(sample.results), "channels": _format_letters(own_letters)}
        summaries.append(keys | described | pooled.get_summary())
    return [
        pd.DataFrame(frequencies, columns=["sample", "group", *FREQUENCY_COLUMNS]),
        pd.DataFrame(summaries),
    ]
