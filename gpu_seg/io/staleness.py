"""Whether a stored result is still the result of its input."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from gpu_seg.io.fields import Field
from gpu_seg.io.metadata import ResultSpec, RunMetadata, serialize_field
from gpu_seg.io.names import format_names
from gpu_seg.io.sources import Source
from gpu_seg.io.store import find_damage
from gpu_seg.io.urls import is_url

INPUT_CHANGED = "stale result from before the input changed"

_LAYOUT_KEYS = (
    "axes",
    "shape",
    "dtype",
    "index",
    "channels",
    "colour",
    "pixel_size",
    "origin",
    "box",
)


def find_stale_reason(
    directory: Path, stored: RunMetadata, field: Field, spec: ResultSpec
) -> str | None:
    """Return why the result in `directory` is not that of `field` under `spec`, or None."""
    previous, current = dict(stored.document["input"]), dict(serialize_field(field))
    has_gained_chunks = stored.document["input"]["missing_chunks"] > field.missing_chunks
    if has_input_changed(stored, field.source) or has_gained_chunks:
        return INPUT_CHANGED
    changed = [key for key in _LAYOUT_KEYS if previous[key] != current[key]]
    changed += stored.find_changed_options(spec)
    for role in "labels", "regions":
        if f"{role}_stamp" in changed:
            if role not in changed:
                return f"stale result from before its {role} changed"
            changed.remove(f"{role}_stamp")
    if changed:
        return f"result with other options ({', '.join(changed)})"
    for role, method in spec.methods.items():
        if (stored_method := stored.methods.get(role)) != method:
            return f"stale result: its {role} method is {stored_method}, and this is {method}"
    if damage := find_damage(directory, stored):
        return f"damaged result ({damage})"
    return None


def has_input_changed(stored: RunMetadata, source: Source) -> bool:
    """Return whether `source` was modified. A copy elsewhere has new times, but is unchanged."""
    previous = stored.document["input"]
    if previous["stamp"] == source.fingerprint:
        return False
    return (
        stored.location == source.redacted_location
        or previous["content_digest"] != source.content_digest
    )


def describe_input_problems(results: Iterable[tuple[str, RunMetadata]]) -> list[str]:
    """Return sentences that name the results whose local input is gone or has changed.

    `results` are pairs of a name and the result's metadata.
    """
    names_by_source: dict[Source, list[str]] = defaultdict(list)
    for name, metadata in results:
        if not is_url(metadata.location):
            names_by_source[metadata.to_field().source].append(name)
    gone, changed = [], []
    for source, names in names_by_source.items():
        if not source.path.exists():
            gone += names
        elif source.has_changed():
            changed += names
    return [
        f"{sentence}: {format_names(names)}."
        for sentence, names in (
            ("These results still count, though their input is gone", gone),
            ("These results still count, but are stale, since their input has changed", changed),
        )
        if names
    ]
