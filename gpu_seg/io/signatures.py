"""Recognition of the files that gpu-seg wrote, in this release or an earlier one, by content.

A file that another program has saved again no longer matches, so a user's edits are kept.
"""

import re
import zlib
from pathlib import Path

SOFTWARE = "gpu-seg"
"""The marker in every format that can store the name of its writer."""

SAMPLE_BYTES = 2**16
PNG_HEADER_BYTES = 33
DEMO_FILES = "slide.ome.tif", "slide_labels.tif", "slide_probes.csv"
GALLERY_CELL_SHAPE = 198, 178  # of release 0.2.0, whose PNG files have no marker

# Arrow quotes every column name, and spreadsheets and pandas do not.
_CSV_COLUMNS = (
    "input field folder status",
    "id y x area top left bottom right",
    "channel nucleus y x area intensity",
    "channel measure n_a n_b",
    "rank input field result id",
    "ignored_file reason",
    "result id usable pattern",
    "result pattern nuclei share",
    "result channels fusion_px",
    "sample group pattern nuclei share",
    "sample group fields channels",
    "group sample pair channel measure",
    "result region region_area",
)
_HEAD = re.compile(
    b"|".join(
        [
            rb'\{\s*"software": ?"gpu-seg',
            rb'<\?xml [^>]*>\n(<slide input=["\']|<!-- The output of `gpu-seg export`)',
            rb'\{"type":"FeatureCollection","features":\[\n\n\]\}\n\Z',
            rb"\x89PNG.{29}.{4}tEXtSoftware\0gpu-seg",
            rb"<\?xml [^>]*>\n<!DOCTYPE svg.{0,1200}?<dc:title>gpu-seg \d",
            # The JSON files of compare, evaluate and bench in release 0.2.0.
            rb'\[\n \{\n  "channel":.*?\n  "measure":.*?\n  "n_a":',
            rb'\{\n "true": \d+,\n "found": \d+,\n "matches": ',
            rb'\{\n "iou": \S+,\n "symmetric_difference": ',
            rb'\{\n "backend": "\w+",\n "hardware": ',
        ]
    ),
    re.DOTALL,
)
_TAIL = re.compile(
    rb"<footer>gpu-seg \d\S* Research software.*</footer>\s*</body>\s*</html>\s*\Z"
    rb'|\},"measurements":\{"(id|nucleus)":\d.*\}\}\}\n\]\}\n\Z'
)


def is_written_by_gpu_seg(path: Path) -> bool:
    """Return whether gpu-seg wrote the file, or the zarr directory, at `path`."""
    try:
        if path.is_dir():
            return f'"{SOFTWARE}'.encode() in (path / "zarr.json").read_bytes()
        if not path.is_file():  # opening a named pipe would block
            return False
        with path.open("rb") as file:
            head = file.read(SAMPLE_BYTES)
            file.seek(max(path.stat().st_size - SAMPLE_BYTES, 0))
            tail = file.read()
        if _HEAD.match(head) or _TAIL.search(tail) or _has_csv_header(head):
            return True
        if path.name in DEMO_FILES and _is_demo_directory(path.parent):
            return True
        if head.startswith((b"II", b"MM")):
            return _is_label_tiff(path)
        if head.startswith(b"\x89HDF"):
            return _is_marked_hdf5(path)
        return head.startswith(b"\x89PNG") and _is_unmarked_gallery(path, head)
    except Exception:  # whatever cannot be parsed is not known to be gpu-seg's
        return False


def add_png_marker(png: bytes) -> bytes:
    """Return an encoded PNG with a Software text chunk after its header chunk."""
    chunk = b"tEXtSoftware\0" + SOFTWARE.encode()
    encoded = (len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4)
    return png[:PNG_HEADER_BYTES] + encoded + png[PNG_HEADER_BYTES:]


def _has_csv_header(head: bytes) -> bool:
    header = head.partition(b"\n")[0].decode(errors="replace")
    if not re.fullmatch(r'"([^"]|"")+"(,"([^"]|"")+")*', header):
        return False
    columns = set(header[1:-1].split('","'))
    return any(columns.issuperset(expected.split()) for expected in _CSV_COLUMNS)


def _is_label_tiff(path: Path) -> bool:
    import tifffile

    with tifffile.TiffFile(path) as tiff:
        page = tiff.pages.first
        if page.software.startswith(SOFTWARE):
            return True
        # Release 0.2.0 left no marker, so its exact layout stands in.
        tile_side = min(1024, -(-max(page.shape) // 16) * 16)
        return (
            path.name.endswith("_labels.ome.tif")
            and len(tiff.pages) == 1
            and page.software == "tifffile.py"
            and page.dtype in ("uint16", "uint32")
            and page.chunks == (tile_side, tile_side)
            and page.is_tiled
            and page.compression == tifffile.COMPRESSION.ADOBE_DEFLATE
            and 'Name="Image0"' in page.description
            and '<Channel ID="Channel:0:0" SamplesPerPixel="1">' in page.description
        )


def _is_demo_directory(directory: Path) -> bool:
    """The demo's files imitate a microscope's and have no marker, so their layout stands in."""
    import tifffile

    if directory.name != "simulated" or not (directory / DEMO_FILES[0]).is_file():
        return False
    with tifffile.TiffFile(directory / DEMO_FILES[0]) as tiff:
        page = tiff.pages.first
        return (
            (page.software, page.chunks, len(tiff.pages)) == ("tifffile.py", (512, 512), 2)
            and page.compression == tifffile.COMPRESSION.ZSTD
            and all(f'"{value}"' in page.description for value in ("DAPI", "FITC", "0.1"))
        )


def _is_marked_hdf5(path: Path) -> bool:
    import h5py

    with h5py.File(path) as file:
        return str(file.attrs.get("software", "")).startswith(SOFTWARE)


def _is_unmarked_gallery(path: Path, head: bytes) -> bool:
    """Return whether a PNG is a grid of gallery cells beside its table of candidates."""
    width, height = int.from_bytes(head[16:20]), int.from_bytes(head[20:24])
    if height % GALLERY_CELL_SHAPE[0] or width % GALLERY_CELL_SHAPE[1]:
        return False
    return is_written_by_gpu_seg(path.with_suffix(".csv"))
