"""Plain zarr arrays, and OME-Zarr up to 0.6: images, plates and the bioformats2raw layout."""

import math
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import batched, chain, count, product, repeat, takewhile
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import zarr
from numpy.typing import NDArray

from gpu_seg.core.errors import InputError
from gpu_seg.io.readers.auxiliary import drop_auxiliary_images
from gpu_seg.io.readers.zarr_chunks import check_array_exists, create_chunk_decoder
from gpu_seg.io.series import Region, Series
from gpu_seg.io.units import get_micrometres
from gpu_seg.io.urls import is_url

MIN_READ_PX = 512  # zarr itself reads smaller chunks several at a time
KEYS_PER_BATCH = 1024

_SUPPORTED_VERSION = re.compile(r"0\.[1-6](?!\d).*")
# zarr's default would copy every chunk on the one thread that all readers share.
_FUSED_DECODING = {"codec_pipeline.path": "zarr.core.codec_pipeline.FusedCodecPipeline"}
_AXIS_LETTERS = {
    **{letter: letter.upper() for letter in "tczyx"},
    "channel": "C",
    "channels": "C",
    "time": "T",
}


def open_series(location: str) -> list[Series]:
    store: Any = location
    if is_url(location):
        from gpu_seg.io.remote import RemoteDirectory, RemoteStore

        store = RemoteStore(RemoteDirectory(location))
    with zarr.config.set(_FUSED_DECODING):
        try:
            root = zarr.open(store, mode="r")
        except (FileNotFoundError, zarr.errors.BaseZarrError):
            raise InputError("there is no zarr array or group there") from None
        return list(_walk(root, ""))


def _walk(node: Any, name: str) -> Iterator[Series]:
    """Follow the metadata, since a web server cannot list a directory."""
    if isinstance(node, zarr.Array):
        names: Any = getattr(node.metadata, "dimension_names", None)
        names = names or node.attrs.get("_ARRAY_DIMENSIONS", ())
        yield _create_series(node, name, names)
        return
    ome = _get_ome_attributes(node)
    if "multiscales" in ome:
        yield _open_multiscale(node, name, ome)
    elif "plate" in ome:
        for well in ome["plate"]["wells"]:
            for series in _walk_member(node, name, well["path"]):
                yield replace(series, well=well["path"].replace("/", ""))
    elif "well" in ome:
        for image in ome["well"]["images"]:
            for series in _walk_member(node, name, image["path"]):
                yield replace(series, site=image["path"])
    else:
        yield from _walk_collection(node, name, "bioformats2raw.layout" in ome)


def _walk_collection(group: Any, name: str, is_bioformats2raw: bool) -> Iterator[Series]:
    ome_names = _read_ome_image_names(group) if is_bioformats2raw else []
    if is_bioformats2raw:
        listed = _get_ome_attributes(group["OME"]).get("series") if "OME" in group else None
        present = takewhile(group.__contains__, map(str, count(len(ome_names))))
        paths = listed or [*map(str, range(len(ome_names))), *present]
    else:
        paths = sorted(set(group.keys()) - {"labels"})
    images, titles = [], []
    for path, ome_name in zip(paths, chain(ome_names, repeat("")), strict=False):
        member = group.get(path)
        pyramids = _get_ome_attributes(member).get("multiscales") if member is not None else None
        title = ome_name or (pyramids and pyramids[0].get("name")) or path
        for series in _walk_member(group, name, path):
            images.append(series)
            titles.append(str(title))
    yield from drop_auxiliary_images(images, titles)


def _read_ome_image_names(group: Any) -> list[str]:
    """Return the name of each image in bioformats2raw's OME-XML, which is optional."""
    key = f"{group.path}/OME/METADATA.ome.xml".removeprefix("/")
    if isinstance(group.store, zarr.storage.LocalStore):
        path = Path(group.store.root, key)
        xml = path.read_bytes() if path.is_file() else None
    else:
        xml = group.store.directory.read(key)
    images = ElementTree.fromstring(xml).iterfind("{*}Image") if xml else ()
    return [image.get("Name", "") for image in images]


def _walk_member(group: Any, name: str, path: str) -> list[Series]:
    """A member that is absent or unreadable fails alone."""
    name = f"{name}_{path.replace('/', '')}".removeprefix("_")
    try:
        return list(_walk(_get_member(group, path), name))
    except InputError as error:
        return [Series.from_error(name, str(error))]


def _get_member(group: Any, path: str) -> Any:
    try:
        return group[path]
    except (KeyError, FileNotFoundError):
        member = f"{group.path}/{path}".removeprefix("/")
        raise InputError(f"{member} is listed in the metadata, but is missing") from None


def _get_ome_attributes(node: Any) -> Any:
    ome = node.attrs.get("ome", node.attrs)
    for part in ome, *ome.get("multiscales", ())[:1], ome.get("plate", {}):
        is_ome = part is not node.attrs and "version" in part
        if is_ome and not _SUPPORTED_VERSION.fullmatch(str(part["version"])):
            raise InputError(f"unsupported OME-Zarr version {part['version']}: 0.1 to 0.6 are read")
    return ome


def _open_multiscale(group: Any, name: str, ome: Any) -> Series:
    pyramid = ome["multiscales"][0]
    dataset = pyramid["datasets"][0]
    transforms = list(dataset.get("coordinateTransformations", ()))
    if systems := pyramid.get("coordinateSystems"):
        # From 0.6 on, a dataset maps to the physical system, and further transforms leave it.
        output = transforms[0].get("output") if transforms else None
        system_name = output.get("name") if isinstance(output, dict) else output
        axes = next((each for each in systems if each["name"] == system_name), systems[0])["axes"]
    else:
        axes = [a if isinstance(a, dict) else {"name": a} for a in pyramid.get("axes", "tczyx")]
        transforms += pyramid.get("coordinateTransformations", ())
    names = ["c" if axis.get("type") == "channel" else axis["name"].lower() for axis in axes]
    units = np.array([get_micrometres(axis.get("unit")) or np.nan for axis in axes])
    scale, shift = (
        {key: float(value) for key, value in zip(names, values * units, strict=True)}
        for values in _compose_transforms(transforms, len(axes))
    )
    channels = ome.get("omero", {}).get("channels", ())
    series = replace(
        _create_series(_get_member(group, dataset["path"]), name, names),
        channels=tuple(str(channel.get("label", "")) for channel in channels),
        z_spacing=scale["z"] if scale.get("z", 0) > 0 else None,
    )
    if not (scale.get("y", 0) > 0 and scale.get("x", 0) > 0):
        return series
    return replace(series, pixel_size=(scale["y"], scale["x"]), origin=(shift["y"], shift["x"]))


def _compose_transforms(transforms: Sequence[Any], ndim: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the scale and the translation along each axis. They are NaN for other transforms."""
    scale, shift = np.ones(ndim), np.zeros(ndim)
    for transform in transforms:
        if "transformations" in transform:
            factor, offset = _compose_transforms(transform["transformations"], ndim)
        elif transform.get("type") == "identity" or {"scale", "translation"} & set(transform):
            factor, offset = transform.get("scale", 1), transform.get("translation", 0)
        else:
            factor = offset = np.full(ndim, np.nan)
        scale, shift = scale * factor, shift * factor + offset
    return scale, shift


def _create_series(array: Any, name: str, axis_names: Sequence[Any]) -> Series:
    axes = "".join(_AXIS_LETTERS.get(str(axis).lower(), "?") for axis in axis_names)
    if len(axes) != array.ndim or "Y" not in axes or "X" not in axes:
        axes = ("?" * array.ndim + "YX")[2:] if array.ndim >= 2 else "?" * array.ndim
    decode = create_chunk_decoder(array)
    min_side, decode = (1, decode) if decode else (MIN_READ_PX, partial(_read_region, array))
    chunks = tuple(
        min(size * math.ceil(min_side / size) if letter in "YX" else size, max(length, 1))
        for letter, size, length in zip(axes, array.chunks, array.shape, strict=True)
    )
    return Series(
        name=name or "0",
        axes=axes,
        shape=array.shape,
        dtype=array.dtype,
        chunks=chunks,
        decode=decode,
        count_missing_chunks=partial(_count_missing_chunks, array),
    )


def _read_region(array: Any, region: Region) -> NDArray[Any]:
    pixels = np.asarray(array[region])
    check_array_exists(array)
    return pixels


def _count_missing_chunks(array: Any, region: Region) -> tuple[int, int]:
    """A shard counts as one chunk: a copy loses it whole, and only its writer omits a part."""
    indices = [
        range(span.start // size, math.ceil(span.stop / size))
        for span, size in zip(region, array.shards or array.chunks, strict=True)
    ]
    prefix, total = f"{array.path}/" if array.path else "", math.prod(map(len, indices))
    keys = (prefix + array.metadata.encode_chunk_key(index) for index in product(*indices))
    if isinstance(array.store, zarr.storage.LocalStore):
        root = os.fspath(Path(array.store.root))
        return total - sum(os.access(f"{root}/{key}", os.F_OK) for key in keys), total
    find_present = array.store.directory.find_present
    return total - sum(sum(find_present(batch)) for batch in batched(keys, KEYS_PER_BATCH)), total
