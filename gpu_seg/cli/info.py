"""`info` and `--dry-run`: how the inputs are grouped and read."""

import os
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from typer import Exit

from gpu_seg.cli import options
from gpu_seg.core.errors import BatchError, GpuSegError, InputError
from gpu_seg.io.names import format_names

if TYPE_CHECKING:
    from gpu_seg.io.fields import Field
    from gpu_seg.io.sources import Source
    from gpu_seg.io.writers.summary import Outcome
    from gpu_seg.pipeline.progress import Progress


def info(
    inputs: options.Inputs,
    pattern: options.Pattern = None,
    channel_names: options.ChannelNames = None,
    axes: options.Axes = None,
    z: options.Z = "max",
) -> None:
    """Show the files, axes, channels and pixel size of each input, as they will be read."""
    from gpu_seg.io.read_options import ReadOptions

    read_options = ReadOptions(axes, z, pattern=pattern, channel_names=channel_names)
    listing, errors = read_options.find_sources(inputs), []
    for source in listing.sources:
        try:
            fields = read_options.list_fields(source)
            readable = [read_options.prepare_field(field) for field in fields if not field.error]
            print("\n".join(_describe_source(source, readable)))
            errors += [
                f"{source.redacted_location} [{f.name}]: {f.error}" for f in fields if f.error
            ]
        except GpuSegError as error:
            errors.append(f"{source.redacted_location}: {error}")
    for path, reason in listing.ignored.items():
        print(f"Ignored ({reason}): {path}")
    for message in errors:
        print(f"Error: {message}", file=sys.stderr)
    raise Exit(int(bool(errors)))


@contextmanager
def report_plan() -> Iterator["Progress"]:
    """Print each field of a dry run, then the totals. Exit with 1 if any would fail."""
    from gpu_seg.pipeline.progress import Progress

    statuses: Counter[str] = Counter()

    class PlanPrinter(Progress):
        def tell(self, note: str) -> None:
            print(note)

        def finish(self, outcome: "Outcome") -> None:
            statuses[outcome.status] += 1
            if outcome.status == "failed":
                print(f"Error: {outcome.title}: {outcome.error}", file=sys.stderr)
            else:
                print("\n".join(_describe_outcome(outcome)))

    with suppress(BatchError):  # each failure has been printed
        yield PlanPrinter()
    totals = ", ".join(f"{count} {status}" for status, count in sorted(statuses.items()))
    print(f"Fields: {totals}. This was a dry run: nothing was written.")
    if statuses["failed"]:
        raise Exit(1)


def _describe_outcome(outcome: "Outcome") -> Iterator[str]:
    stored = outcome.description["input"]
    yield f"{outcome.status}: {outcome.folder}"
    if file_set := stored["file_set"]:
        paths = [path for channel in file_set["channels"] for path in channel["files"]]
        yield _format_line("files", _format_paths(paths))
    else:
        others = f", and {stored['file_count'] - 1} more files" * (stored["file_count"] > 1)
        yield _format_line("input", outcome.title + others)
    yield _format_line("channels", _format_channels(stored["channels"]))
    yield from (_format_line("warning", warning) for warning in outcome.warnings)


def _describe_source(source: "Source", fields: Sequence["Field"]) -> Iterator[str]:
    yield source.redacted_location
    if source.file_set:
        yield _format_line("set", source.stem)
        yield _format_line("files", _format_paths(source.file_set.images))
    elif source.members:
        yield _format_line("files", _format_paths(source.members))
    yield _format_line("fields", len(fields))
    for label, values in ("well", (f.well for f in fields)), ("site", (f.site for f in fields)):
        if distinct := dict.fromkeys(filter(None, values)):
            yield _format_line(label, format_names(distinct))
    names_by_layout = defaultdict(list)
    for field in fields:
        names_by_layout[tuple(_describe_layout(field))].append(field.name)
    for layout, names in names_by_layout.items():
        if len(fields) > 1:
            yield _format_line("names", format_names(names))
        yield from layout
    yield _format_line("nuclei", _describe_nuclear_channel(fields[0]))


def _describe_layout(field: "Field") -> Iterator[str]:
    import numpy as np

    sizes = [(a, size) for a, size in zip(field.axes, field.shape, strict=True) if a != "-"]
    axes = f"{''.join(a for a, _ in sizes)}, {' x '.join(str(size) for _, size in sizes)}"
    is_projected = "Z" in field.axes and field.index[field.axes.index("Z")] is None
    yield _format_line("axes", axes + "; z is projected by its maximum" * is_projected)
    yield _format_line("type", np.dtype(field.dtype).name)
    yield _format_line("channels", _format_channels(field.channels))
    lengths = " x ".join(dict.fromkeys(f"{length:.4g}" for length in field.pixel_size or ()))
    yield _format_line("pixel size", f"{lengths} um" if lengths else "none; results are in pixels")
    if field.z_spacing:
        yield _format_line("z spacing", f"{field.z_spacing:.4g} um")
    yield from (_format_line("warning", warning) for warning in field.warnings)


def _describe_nuclear_channel(field: "Field") -> str:
    from gpu_seg.io.channels import find_nuclear_channel

    try:
        return f"channel {field.channels[find_nuclear_channel(field)]}"
    except InputError:
        return "not clear; choose with --nuclei"


def _format_channels(names: Sequence[str]) -> str:
    return ", ".join(name if name == str(i) else f"{i} {name}" for i, name in enumerate(names))


def _format_paths(paths: Sequence[str]) -> str:
    root = os.path.commonpath([Path(path).parent for path in paths])
    return f"{len(paths)} in {root}: {format_names(os.path.relpath(path, root) for path in paths)}"


def _format_line(label: str, value: object) -> str:
    return f"  {label + ':':<12}{value}"
