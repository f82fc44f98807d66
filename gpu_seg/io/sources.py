"""From files, directories, globs and URLs to the data sets that they hold."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from gpu_seg.core.errors import InputError
from gpu_seg.io.filesets import FileSet, group_files
from gpu_seg.io.filesets.containers import COMPANION_SUFFIX, find_container
from gpu_seg.io.fingerprints import compute_content_digest, compute_fingerprint
from gpu_seg.io.listing import expand_glob, is_zarr, normalize_path, walk_directory
from gpu_seg.io.names import format_names
from gpu_seg.io.readers import SUFFIXES, UNSUPPORTED_SUFFIXES
from gpu_seg.io.signatures import is_written_by_gpu_seg
from gpu_seg.io.urls import is_url, redact_url

type Inputs = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

_SUFFIX = re.compile(
    rf"(\.ome)?({'|'.join(map(re.escape, (*SUFFIXES, '.zarr', COMPANION_SUFFIX)))})$", re.IGNORECASE
)
_EXPORTED_IMAGE_SUFFIXES = ("_labels.ome.tif", "_labels.tif", ".png")
NOT_AN_IMAGE = "unsupported file type"


@dataclass(frozen=True, repr=False)
class Source:
    """One data set: a file, a zarr store, or a set of files.

    Attributes
    ----------
    location
        An absolute path or a URL, with any credentials. For a set, its first or its main file.
    fingerprint
        A hash that changes whenever any of the files does.
    members
        All files of a set, and empty otherwise.
    file_set
        The layout of a set that was grouped by file names.
    as_labels
        Whether pixels are labels, so that a palette or an inverted grey scale is not applied.
    """

    location: str
    fingerprint: str
    members: tuple[str, ...] = field(default=(), compare=False)
    file_set: FileSet | None = None
    as_labels: bool = False

    def __repr__(self) -> str:
        """Omit credentials, since Dask logs the arguments of a failed task."""
        return f"Source({self.redacted_location!r}, {self.fingerprint!r})"

    @classmethod
    def from_location(cls, location: str | os.PathLike[str]) -> "Source":
        """Return the data set at `location`, or the one that its header says it is a part of."""
        text = os.fspath(location)
        if is_url(text):
            from gpu_seg.io.remote import compute_remote_fingerprint

            return cls(text, compute_remote_fingerprint(text))
        return cls.from_path(normalize_path(text))

    @classmethod
    def from_path(cls, path: Path) -> "Source":
        """As `from_location`, for a path that is already normalized."""
        main_file, members = find_container(path)
        return cls(main_file, compute_fingerprint(members or [main_file]), members)

    @classmethod
    def from_file_set(cls, file_set: FileSet) -> "Source":
        members = file_set.members
        return cls(members[0], compute_fingerprint(members), members, file_set)

    @property
    def paths(self) -> tuple[str, ...]:
        """The local files and directories that hold the data."""
        return () if is_url(self.location) else self.members or (self.location,)

    @property
    def redacted_location(self) -> str:
        """The location without a URL's user information or query."""
        return redact_url(self.location)

    @property
    def path(self) -> Path:
        return Path(unquote(self.redacted_location) if is_url(self.location) else self.location)

    @property
    def stem(self) -> str:
        """The name of the data set, without a suffix."""
        if self.file_set and self.file_set.image_count > 1:
            return self.file_set.name
        return _SUFFIX.sub("", self.path.name) or self.path.name

    @cached_property
    def content_digest(self) -> str:
        """A hash by which a moved or copied input is recognised. It is "" for a URL."""
        return compute_content_digest(self.paths)

    def has_changed(self) -> bool:
        """Return whether the input was moved or modified since it was fingerprinted."""
        if self.paths and compute_fingerprint(self.paths) == self.fingerprint:
            return False
        # A stored result does not list the members that the main file's header names.
        return (
            bool(self.members)
            or Source.from_location(self.location).fingerprint != self.fingerprint
        )


@dataclass(frozen=True)
class InputListing:
    """What became of every file among the inputs.

    Attributes
    ----------
    sources
        Each data set once, in input order.
    ignored
        The reason, for each file that is neither a source nor a part of a set.
    """

    sources: list[Source]
    ignored: dict[str, str]

    def describe_ignored(self) -> list[str]:
        """Return a sentence for each reason, which names the first files that it applies to."""
        paths_by_reason = defaultdict(list)
        for path, reason in self.ignored.items():
            paths_by_reason[reason].append(path)
        return [
            f"Ignored ({why}): {format_names(paths)}." for why, paths in paths_by_reason.items()
        ]


def find_sources(inputs: Inputs) -> list[Source]:
    """Return each data set once, in input order. Directories are searched recursively."""
    return list_inputs(inputs).sources


def list_inputs(
    inputs: Inputs, output_directory: Path | None = None, pattern: str | None = None
) -> InputListing:
    """Group the files of `inputs` into data sets.

    Parameters
    ----------
    output_directory
        A resolved path, which is not searched.
    pattern
        The keyword of `gpu_seg.run`. Without it, known naming schemes are grouped.
    """
    is_explicit, unmatched = _expand_inputs(inputs, output_directory)
    paths = [Path(text) for text in is_explicit if not is_url(text) and text not in unmatched]
    file_sets, auxiliary = group_files(paths, pattern)
    set_by_member = {member: file_set for file_set in file_sets for member in file_set.images}
    sources: dict[str, Source] = {}
    ignored: dict[str, str] = {}
    claimed = set(auxiliary)
    ancestors = (output_directory, *output_directory.parents) if output_directory else ()
    output_ancestors = set(map(str, ancestors))
    for text, explicit in is_explicit.items():
        if text in claimed:
            continue
        if is_url(text) or text in unmatched:
            source = Source.from_location(text)  # what is missing fails by its own name, and alone
        elif text in set_by_member:
            source = Source.from_file_set(set_by_member[text])
        elif reason := _find_exclusion_reason(Path(text), explicit, pattern):
            ignored[text] = reason
            continue
        else:
            source = Source.from_path(Path(text))
        if sources.setdefault(source.redacted_location, source).location != source.location:
            raise InputError(
                f"{source.redacted_location} is given twice, with different credentials or queries"
            )
        if text in output_ancestors and is_zarr(Path(text)):
            raise InputError(f"the output {output_directory} is inside the input {text}")
        claimed.update(source.members)
    ignored = {
        text: reason
        for text, reason in ignored.items()
        if text not in claimed
        and not (reason == NOT_AN_IMAGE and is_written_by_gpu_seg(Path(text)))
    }
    listing = InputListing(list(sources.values()), ignored)
    if not sources:
        raise InputError(" ".join(["the inputs hold no image.", *listing.describe_ignored()]))
    return listing


def _expand_inputs(
    inputs: Inputs, output_directory: Path | None
) -> tuple[dict[str, bool], set[str]]:
    """Return whether each location was named itself, and the inputs that match no file."""
    is_explicit: dict[str, bool] = {}
    unmatched = set()
    for item in [inputs] if isinstance(inputs, str | os.PathLike) else inputs:
        text = os.fspath(item)
        found = {text: True} if is_url(text) else {}
        for match in () if found else expand_glob(text):
            if match.is_dir() and not is_zarr(match):
                found |= dict.fromkeys(map(str, walk_directory(match, output_directory)), False)
            else:
                found[str(match)] = True
        if not found:
            unmatched.add(text := str(normalize_path(text)))
        for location, explicit in (found or {text: True}).items():
            is_explicit[location] = explicit or is_explicit.get(location, False)
    if not is_explicit:
        raise InputError("no input was given")
    return is_explicit, unmatched


def _find_exclusion_reason(path: Path, is_explicit: bool, pattern: str | None) -> str | None:
    name = path.name.lower()
    is_image = path.suffix.lower() in SUFFIXES or name.endswith(COMPANION_SUFFIX) or path.is_dir()
    if not (is_image or is_explicit):
        if path.suffix.lower() in UNSUPPORTED_SUFFIXES:
            return "unsupported image format; convert it to OME-TIFF"
        return NOT_AN_IMAGE
    if pattern:
        return f"does not match the pattern {pattern}"
    if not is_explicit and name.endswith(_EXPORTED_IMAGE_SUFFIXES) and is_written_by_gpu_seg(path):
        return "an output of gpu-seg"
    return None
