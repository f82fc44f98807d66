"""The results in an output directory, and which of them belong to an input."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from gpu_seg.core.errors import InputError
from gpu_seg.io.fields import Field
from gpu_seg.io.listing import has_result_layout
from gpu_seg.io.metadata import RunMetadata, read_metadata
from gpu_seg.io.sources import Source
from gpu_seg.io.urls import is_url

SUMMARY_FILE = "summary.csv"
REPORT_FILE = "report.html"
IGNORED_FILE = "ignored_files.csv"
BATCH_FILES = (SUMMARY_FILE, REPORT_FILE, IGNORED_FILE, "exclusions.csv")
MAX_NAME_BYTES = 180


class Catalog:
    """The stored results of an output directory.

    Attributes
    ----------
    command
        "run" or "tissue". Only its results belong to an input.
    results
        Metadata by the name of the result's directory.
    unreadable
        The names of directories that have a result's files, but no valid `run.json`.
    """

    def __init__(self, directory: Path, command: str = "run") -> None:
        self.directory, self.command = directory, command
        entries = sorted(entry for entry in directory.glob("*") if not entry.name.startswith("."))
        self.results: dict[str, RunMetadata] = {
            entry.name: metadata for entry in entries if (metadata := read_metadata(entry))
        }
        others = (entry for entry in entries if entry.name not in self.results)
        self.unreadable = {entry.name for entry in others if _has_unreadable_metadata(entry)}
        self._used_names = {
            name.casefold()
            for name in (*BATCH_FILES, *(entry.name for entry in entries))
            if name not in self.unreadable
        }

    def match_sources(self, sources: Sequence[Source]) -> dict[Source, list[str]]:
        """Return the names of each source's stored results.

        A result is a source's if it was made from any of the source's images. Failing that, it
        is if its own input was moved, renamed or copied to there.
        """
        by_image = defaultdict(list)
        unmatched = {name: m for name, m in self.results.items() if m.command == self.command}
        for name, metadata in unmatched.items():
            for image in metadata.image_locations:
                by_image[image].append(name)
        matches: dict[Source, list[str]] = {source: [] for source in sources}
        for is_main_file in True, False:
            for source in sources:
                others = source.file_set.images if source.file_set else source.members
                for image in [source.redacted_location] if is_main_file else others:
                    names = by_image.get(image, ())
                    matches[source] += [name for name in names if unmatched.pop(name, None)]
        new_sources = [source for source, names in matches.items() if not names]
        self._match_duplicates(matches, unmatched)
        return matches | _match_moved_inputs(new_sources, unmatched)

    def _match_duplicates(
        self, matches: dict[Source, list[str]], unmatched: dict[str, RunMetadata]
    ) -> None:
        """Move to `matches` the first result of an input that 0.2.0 ran again after a move."""
        owners = {
            _get_duplicate_key(self.results[name]): source
            for source, names in matches.items()
            for name in names
        }
        for name, metadata in list(unmatched.items()):
            source = owners.get(_get_duplicate_key(metadata))
            if source and source.paths and not Path(metadata.location).exists():
                matches[source].append(name)
                del unmatched[name]

    def create_name(self, field: Field) -> str:
        """Reserve and return a name for a new result.

        A name that is in use gets the name of the input's directory as a prefix, or else a hash
        as a suffix. Beside a result of the other command, it gets this command as a suffix.
        """
        source, stem = field.source, field.source.stem
        digest = hashlib.sha256(ascii((source.redacted_location, field.name)).encode()).hexdigest()[
            :8
        ]
        directory = source.path.parent
        directory = directory.parent if directory.name == stem else directory
        for prefix in stem, f"{directory.name}_{stem}", f"{stem}_{digest}":
            name = _sanitize_name(f"{prefix}__{field.name}" if field.name else prefix, digest)
            if name in self.results and self.results[name].command != self.command:
                name = f"{name}_{self.command}"
            if name.casefold() not in self._used_names:
                self._used_names.add(name.casefold())
                return name
        raise InputError(f"{self.directory / name} exists, and is not this input's result")


def _get_duplicate_key(metadata: RunMetadata) -> tuple[str, ...]:
    """Two acquisitions can agree in name, size and time, but then hardly in their means."""
    stored = metadata.document["input"]
    contents = stored["content_digest"] or repr((metadata.counts, metadata.means))
    return stored["stamp"], metadata.field_name, contents


def _has_unreadable_metadata(directory: Path) -> bool:
    return has_result_layout(directory) and any(directory.glob("*.ome.zarr"))


def _match_moved_inputs(
    sources: Sequence[Source], results: dict[str, RunMetadata]
) -> dict[Source, list[str]]:
    """Pair `sources` with the earlier inputs that had the same contents, one to one.

    An earlier input that still exists must have the same file name too. Format 1 has no content
    digest, so there the fingerprint stands in, but only for an input that is gone.
    """
    by_identity: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for name, metadata in results.items():
        stored = metadata.document["input"]
        if not is_url(metadata.location):
            by_identity[stored["content_digest"] or stored["stamp"]][metadata.location].append(name)
    matches: dict[Source, list[str]] = {}
    for needs_same_name in (True, False) if by_identity else ():
        for source in sources:
            for identity in (
                () if source in matches else (source.content_digest, source.fingerprint)
            ):
                candidates = by_identity.get(identity, {})
                for location in candidates:
                    has_same_name = Path(location).name == source.path.name
                    is_copy = has_same_name and identity != source.fingerprint
                    if is_copy or (
                        (has_same_name or not needs_same_name) and not Path(location).exists()
                    ):
                        matches.setdefault(source, []).extend(candidates.pop(location))
                        break
    return matches


def _sanitize_name(name: str, digest: str) -> str:
    """Return a name that every file system accepts, and that is not hidden."""
    encoded = re.sub(r'^[. ]|[<>:"/\\|?*\x00-\x1f]|[. ]$', "_", name).encode(errors="replace")
    short = encoded[:MAX_NAME_BYTES].decode(errors="ignore").replace("?", "_")
    return short if len(encoded) <= MAX_NAME_BYTES else f"{short}_{digest}"
