"""Data sets that are stored as several files."""

from collections.abc import Sequence
from pathlib import Path

from gpu_seg.io.filesets import harmony, metamorph, micromanager
from gpu_seg.io.filesets.grouping import Acquisition, ChannelFiles, FileSet
from gpu_seg.io.filesets.pattern import match_pattern

__all__ = ["ChannelFiles", "FileSet", "group_files"]

_RECOGNISERS = (
    harmony.find_acquisitions,
    micromanager.find_acquisitions,
    metamorph.find_nd_acquisitions,
    metamorph.find_plates,
)


def group_files(paths: Sequence[Path], pattern: str | None) -> tuple[list[FileSet], set[str]]:
    """Group `paths` by `pattern`, or else by the naming schemes of known instruments.

    Return a set for each field, and the auxiliary files: thumbnails, projections and metadata.
    """
    acquisitions: list[Acquisition] = match_pattern(paths, pattern) if pattern else []
    for recognise in () if pattern else _RECOGNISERS:
        found = recognise(paths)
        claimed = {plane.path for acquisition in found for plane in acquisition.planes}
        paths = [path for path in paths if str(path) not in claimed]
        acquisitions += found
    file_sets = [file_set for each in acquisitions for file_set in each.split_into_fields()]
    auxiliary = {path for each in acquisitions for path in (*each.auxiliary, *each.metadata_files)}
    return file_sets, auxiliary
