from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import tifffile
import zarr
from zarr.codecs import BloscCodec, BytesCodec, GzipCodec

from gpu_seg import InputError
from gpu_seg.core.geometry import Box
from gpu_seg.io import field_reader
from gpu_seg.io.field_reader import FieldReader
from gpu_seg.io.fields import list_fields
from gpu_seg.io.readers import tiff_pages
from gpu_seg.io.readers.zarr_chunks import create_chunk_decoder
from gpu_seg.io.sources import Source

PIXELS = np.random.default_rng(0).integers(1, 4000, (3, 5, 70, 90), np.uint16)


def write_zarr(path, **options):
    options = {"chunks": (2, 2, 16, 32), "fill_value": 7} | options
    array = zarr.create_array(path, shape=PIXELS.shape, dtype=options.pop("dtype", "u2"), **options)
    array[:, :, :48] = PIXELS[:, :, :48]
    return array


def open_reader(path):
    return FieldReader(*list_fields(Source.from_location(path), axes="CZYX"))


@pytest.mark.parametrize(
    ("options", "is_direct"),
    [
        ({}, True),
        ({"shards": (2, 4, 32, 64)}, True),
        ({"compressors": BloscCodec(), "serializer": BytesCodec(endian="big")}, True),
        ({"compressors": None}, True),
        ({"zarr_format": 2, "dtype": ">u2", "compressors": {"id": "blosc"}}, True),
        ({"zarr_format": 2, "order": "F"}, False),
        ({"compressors": GzipCodec()}, False),
    ],
)
def test_zarr_layouts_read_as_zarr_reads_them(tmp_path, options, is_direct):
    array = write_zarr(tmp_path / "a.zarr", **options)
    assert (create_chunk_decoder(array) is not None) == is_direct
    box = Box(5, 20, 70, 90)
    out = open_reader(tmp_path / "a.zarr").read_into(np.empty((2, *box.shape), "u2"), (2, 1), box)
    np.testing.assert_array_equal(out, array[:].max(axis=1)[[2, 1], *box.slices])


def test_damaged_shard_index_is_an_error(tmp_path):
    write_zarr(tmp_path / "a.zarr", shards=(2, 4, 32, 64))
    shard = tmp_path / "a.zarr/c/0/0/0/0"
    shard.write_bytes(shard.read_bytes()[:-9] + bytes(9))
    with pytest.raises(InputError, match=r"damaged near y=0, x=0.*checksum"):
        open_reader(tmp_path / "a.zarr").get_channel(0)[0:9, 0:9]


def test_overlapping_blocks_decode_each_chunk_once_for_all_channels(tmp_path, monkeypatch):
    write_zarr(tmp_path / "a.zarr", chunks=(3, 5, 16, 16))
    reader, counts = open_reader(tmp_path / "a.zarr"), Counter()
    (series,) = field_reader.get_series(reader.field.source)

    def decode(region):
        counts[region] += 1
        return series.decode(region)

    counted = [replace(series, decode=decode)]
    monkeypatch.setattr(field_reader, "get_series", lambda *_: counted)
    for box in Box(0, 0, 40, 52), Box(0, 44, 40, 90), Box(32, 0, 70, 52), Box(32, 44, 70, 90):
        reader.read_channels((0, 1, 2), box, np.empty, overlap=8)
    assert list(counts.values()) == [1] * 5 * 6


def write_tiled_tiff(path, pixels, axes, **options):
    tifffile.imwrite(path, pixels, tile=(16, 16), metadata={"axes": axes}, **options)
    (field,) = list_fields(Source.from_location(path))
    return FieldReader(field)


@pytest.mark.parametrize("predictor", [False, True])
@pytest.mark.parametrize("compression", ["zstd", "lzw", "zlib"])
@pytest.mark.parametrize("axes", ["CYX", "YXS", "SYX"])
def test_large_box_is_decoded_by_rows(tmp_path, monkeypatch, axes, compression, predictor):
    pixels = np.random.default_rng(0).integers(0, 4000, (3, 300, 310), np.uint16)
    reader = write_tiled_tiff(
        tmp_path / "a.tif",
        np.moveaxis(pixels, 0, -1) if axes == "YXS" else pixels,
        axes,
        compression=compression,
        predictor=predictor,
        photometric="minisblack" if axes == "CYX" else "rgb",
    )
    monkeypatch.delattr(tiff_pages, "_decode_segment")
    for box in Box(0, 0, 300, 310), Box(5, 21, 290, 283):
        out = reader.read_into(np.empty((2, *box.shape), np.float32), (2, 0), box)
        np.testing.assert_array_equal(out, pixels[[2, 0]][:, *box.slices])


@pytest.mark.parametrize("options", [{"byteorder": ">"}, {"photometric": "miniswhite"}], ids=str)
def test_large_box_equals_small_ones_in_a_layout_without_rows(tmp_path, options):
    pixels = np.random.default_rng(0).integers(0, 4000, (300, 310), np.uint16)
    reader = write_tiled_tiff(tmp_path / "a.tif", pixels, "YX", compression="zstd", **options)
    image = reader.get_channel(0)
    np.testing.assert_array_equal(image[0:300, 0:310][:100], image[0:100, 0:310])


def test_damaged_tile_in_a_large_box_is_named(tmp_path):
    path = tmp_path / "a.tif"
    pixels = np.random.default_rng(0).integers(0, 4000, (320, 320), np.uint16)
    reader = write_tiled_tiff(path, pixels, "YX", compression="zstd")
    with tifffile.TiffFile(path) as tiff, path.open("r+b") as file:
        file.seek(tiff.pages.first.dataoffsets[2 * 20 + 3])
        file.write(bytes(8))
    with pytest.raises(InputError, match="damaged near y=32, x=48"):
        reader.get_channel(0)[0:320, 0:320]
