"""Which label image or annotation file belongs to each input."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from gpu_seg.core.errors import InputError
from gpu_seg.io.annotations import ANNOTATION_SUFFIXES, is_annotation_file
from gpu_seg.io.fields import Field
from gpu_seg.io.listing import is_zarr, normalize_path, walk_directory
from gpu_seg.io.metadata import read_metadata
from gpu_seg.io.names import format_names
from gpu_seg.io.readers import SUFFIXES
from gpu_seg.io.sources import InputListing, Source

_EXTENSIONS = re.compile(
    f"({'|'.join(map(re.escape, (*SUFFIXES, *ANNOTATION_SUFFIXES, '.zarr', '.ome')))})+$"
)
_ROLE_SUFFIXES = {
    "labels": re.compile(r"[_ .-](cp_masks?|labels?|masks?|seg|segmentation|nuclei|stardist)$"),
    "regions": re.compile(r"[_ .-](annotations?|regions?|rois?|masks?|tissue)$"),
}
_LABEL_IMAGES = {"labels": "nuclei", "regions": "tissue"}


class Partner(NamedTuple):
    path: Path
    is_for_field: bool
    """Whether it belongs to this field alone, and not to all fields of an input."""


class PartnerFinder:
    """The files of the option `role`, "labels" or "regions", for a batch of `sources`.

    `path` is a file, a zarr store or a result, or a directory of those. A file's name is the
    input's, optionally followed by the field's and by a suffix such as `_mask`. A result belongs
    to the input from which it was made, or else goes by its name too.
    """

    def __init__(self, role: str, path: str | os.PathLike[str], sources: Sequence[Source]) -> None:
        self._role, self._path = role, normalize_path(path)
        self._option = f"--{role} ({role}=) {self._path}"
        if not self._path.exists():
            raise InputError(f"{self._option} does not exist")
        self._by_input: dict[tuple[str, str], Path] = {}
        self._by_name: dict[str, list[Path]] = defaultdict(list)
        self._is_single = self._path.is_file() or is_zarr(self._path)
        self._items = [self._path] if self._is_single else list(self._list_files())
        for item in self._items:
            self._add_item(item.name, item)
        if not self._is_single:
            self._add_results()
        if not self._items:
            kind = "label image" if role == "labels" else "GeoJSON file, mask or tissue result"
            raise InputError(f"{self._option} holds no {kind}")
        # Cellpose, for one, saves its masks among the images.
        partners = {str(p) for source in sources for p in self._list_named(source, source.stem)}
        partners |= {str(self._path)} if len(sources) > 1 else set()
        self.sources = [source for source in sources if source.location not in partners]
        if not self.sources:
            raise InputError(
                f"{self._option} holds the inputs themselves, so it is not clear which files are "
                f"the images: end the names of the others in _{role}, or move them"
            )
        # A file that is named after one input is not meant for the others.
        is_named = any(self._list_named(source, source.stem) for source in self.sources)
        self._is_shared = role == "regions" and self._path.is_file() and not is_named
        self._stem_counts = Counter(source.stem.casefold() for source in self.sources)

    def find(self, field: Field) -> Partner:
        """Return the partner of `field`, or raise `InputError` if it has none or several."""
        source = field.source
        if stored := self._by_input.get((source.redacted_location, field.name)):
            return Partner(stored, is_for_field=True)
        names = [f"{source.stem}{mark}{field.name}" for mark in ("__", "_") if field.name]
        for name in *names, source.stem:
            if candidates := self._list_named(source, name):
                return Partner(self._select(source, candidates), not names or name in names)
        if self._is_shared or (self._is_single and len(self.sources) == 1):
            return Partner(self._items[0], not names or self._is_shared)
        raise InputError(
            f"{self._option} has no partner for {source.path.name}: expected a name like "
            f"{(names or [source.stem])[0]}, but found {format_names(p.name for p in self._items)}"
        )

    def _list_files(self) -> Iterator[Path]:
        for path in () if read_metadata(self._path) else walk_directory(self._path, None):
            is_image = path.suffix.lower() in SUFFIXES or path.is_dir()
            if is_image or (self._role == "regions" and is_annotation_file(path)):
                yield path

    def _add_results(self) -> None:
        name = _LABEL_IMAGES[self._role]
        for directory in self._path, *sorted(self._path.iterdir()):
            metadata = read_metadata(directory)
            if metadata and name in metadata.label_images:
                item = directory / f"{name}.ome.zarr"
                self._items.append(item)
                self._by_input[metadata.location, metadata.field_name] = item
                self._add_item(directory.name, item)
                self._is_single |= directory == self._path

    def _add_item(self, file_name: str, item: Path) -> None:
        name = _EXTENSIONS.sub("", file_name.casefold())
        without_role = _EXTENSIONS.sub("", _ROLE_SUFFIXES[self._role].sub("", name))
        for key in dict.fromkeys((name, without_role)):
            self._by_name[key].append(item)

    def _list_named(self, source: Source, name: str) -> list[Path]:
        items = self._by_name.get(name.casefold(), ())
        return [item for item in items if str(item) not in source.paths]

    def _select(self, source: Source, candidates: list[Path]) -> Path:
        """Where names repeat, the name of the directory decides."""
        if len(candidates) == self._stem_counts[source.stem.casefold()] == 1:
            return candidates[0]
        nearby = [path for path in candidates if path.parent.name == source.path.parent.name]
        if len(nearby) == 1:
            return nearby[0]
        raise InputError(
            f"{self._option} is ambiguous for {source.redacted_location}: several inputs or "
            f"files have its name ({format_names(map(str, candidates))}). Put the files into "
            "subdirectories that are named like those of the inputs"
        )


def pair_inputs(
    role: str, path: str | os.PathLike[str] | None, listing: InputListing
) -> tuple[PartnerFinder | None, InputListing]:
    """Return the finder for `path`, if there is one, and the inputs without its files."""
    if path is None:
        return None, listing
    finder = PartnerFinder(role, path, listing.sources)
    dropped = {source.location for source in set(listing.sources) - set(finder.sources)}
    ignored = listing.ignored | dict.fromkeys(sorted(dropped), f"the {role} of another input")
    return finder, InputListing(finder.sources, ignored)
