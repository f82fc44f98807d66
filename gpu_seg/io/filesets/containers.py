"""Sets whose headers name their members: OME-TIFF, companion files, Micro-Manager stacks."""

from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

import tifffile

from gpu_seg.io.listing import normalize_path

COMPANION_SUFFIX = ".companion.ome"
TIFF_SUFFIXES = (".tif", ".tiff", ".btf", ".tf2", ".tf8")
_STACK_NAMES = ("_MMStack", "_NDTiffStack")


def find_container(path: Path) -> tuple[str, tuple[str, ...]]:
    """Return the file that opens the set to which `path` belongs, and all of its members.

    Members that are absent are included. A file that stands alone has none.
    """
    if path.name.lower().endswith((*TIFF_SUFFIXES, COMPANION_SUFFIX)):
        with suppress(Exception):  # opening the file names the cause
            is_stack = any(name in path.name for name in _STACK_NAMES)
            if is_stack and len(members := _list_stack_files(path)) > 1:
                return members[0], members
            return _find_ome_container(path)
    return str(path), ()


def list_referenced_files(element: ElementTree.Element, own_uuid: str | None = None) -> list[str]:
    """Return the file names in the `TiffData` below `element`, except that of `own_uuid`.

    A file that was renamed still refers to itself by its old name.
    """
    return list(
        dict.fromkeys(
            name
            for uuid in element.iterfind(".//{*}TiffData/{*}UUID")
            if (name := uuid.get("FileName")) and (uuid.text or "").strip() != own_uuid
        )
    )


def _find_ome_container(path: Path) -> tuple[str, tuple[str, ...]]:
    main_file, members = _read_references(path)
    if main_file != path:
        if not main_file.exists():
            return str(path), ()
        return str(main_file), _read_references(main_file)[1]
    if members and not path.name.lower().endswith(COMPANION_SUFFIX):
        # Any member with the full metadata opens the set, so all of them choose the first.
        first = next(filter(Path.exists, map(Path, members)))
        if first != path and _read_references(first) == (first, members):
            return str(first), members
    return str(path), members


def _read_references(path: Path) -> tuple[Path, tuple[str, ...]]:
    """Return the file with the full OME-XML, and if that is `path`, the members of its set."""
    if path.name.lower().endswith(TIFF_SUFFIXES):
        with tifffile.TiffFile(path) as tiff:
            xml = (tiff.ome_metadata or "").encode()
    else:
        xml = path.read_bytes()
    if b"FileName" not in xml and b"BinaryOnly" not in xml:
        return path, ()
    root = ElementTree.fromstring(xml)
    if (binary_only := root.find("{*}BinaryOnly")) is not None:
        return _join_path(path.parent, binary_only.attrib["MetadataFile"]), ()
    names = list_referenced_files(root, root.get("UUID"))
    members = {str(path), *(str(_join_path(path.parent, name)) for name in names)}
    return path, tuple(sorted(members)) if len(members) > 1 else ()


def _join_path(directory: Path, name: str) -> Path:
    return normalize_path(directory / name) if "/" in name else directory / name


def _list_stack_files(path: Path) -> tuple[str, ...]:
    with tifffile.TiffFile(path) as tiff:
        series = tiff.series[0]
        if series.kind not in ("mmstack", "ndtiff") or not series.is_multifile:
            return ()
        names = {page.parent.filename for page in series if page is not None}
    return tuple(sorted({str(path), *(str(path.parent / name) for name in names)}))
