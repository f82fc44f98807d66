from functools import partial

import numpy as np
import pytest
import zarr
from PIL import Image

from gpu_seg import InputError
from gpu_seg.io.channels import find_channel, find_nuclear_channel
from gpu_seg.io.read_options import ReadOptions
from tests.helpers.fields import IMAGE, RGB, assert_pixels_equal, read_fields
from tests.helpers.files import write_ome_tiff


@pytest.mark.parametrize("axes", ["YX", "CCY", "QYX"])
def test_invalid_axes_are_refused(tmp_path, axes):
    zarr.save_array(tmp_path / "a.zarr", IMAGE)
    with pytest.raises(InputError, match="--axes"):
        read_fields(tmp_path / "a.zarr", axes=axes)


def test_channel_errors_list_the_names(tmp_path):
    (field,) = read_fields(write_ome_tiff(tmp_path / "a.ome.tif", IMAGE[:2], ("405", "488")))
    assert find_channel(field, "488") == 1
    for select in partial(find_channel, field, "Cy5"), partial(find_nuclear_channel, field):
        with pytest.raises(InputError, match="0 '405', 1 '488'"):
            select()


def test_channel_names_option_replaces_every_name(tmp_path):
    (field,) = read_fields(write_ome_tiff(tmp_path / "a.ome.tif", IMAGE[:2]))
    for names in "Hoechst, Cy5", ["Hoechst", "Cy5"]:
        assert ReadOptions(channel_names=names).prepare_field(field).channels == ("Hoechst", "Cy5")
    with pytest.raises(InputError, match="3 names, but the image has 2 channels"):
        ReadOptions(channel_names="a,b,c").prepare_field(field)
    with pytest.raises(InputError, match="distinct"):
        ReadOptions(channel_names="a,A")


@pytest.mark.parametrize("name", ["a.png", "a.bmp"])
def test_rgb_picture_has_three_channels(tmp_path, name):
    Image.fromarray(RGB).save(tmp_path / name)
    assert_pixels_equal(*read_fields(tmp_path / name), np.moveaxis(RGB, 2, 0))


def test_16_bit_png_keeps_its_depth(tmp_path):
    Image.fromarray(IMAGE[0]).save(tmp_path / "a.png")
    assert_pixels_equal(*read_fields(tmp_path / "a.png"), IMAGE[:1])


def test_transparent_pixels_are_zero(tmp_path):
    alpha = np.tri(70, 90, dtype=np.uint8)[..., None]
    Image.fromarray(np.dstack([RGB, alpha * 255])).save(tmp_path / "a.png")
    assert_pixels_equal(*read_fields(tmp_path / "a.png"), np.moveaxis(RGB * alpha, 2, 0))


@pytest.mark.parametrize(
    ("shape", "cause"),
    [
        ((2_000_000, 9), "pixels on a side"),
        ((900_000,) * 2, "in a plane"),
        ((9999, 9, 9), "channels"),
    ],
)
def test_header_above_a_limit_is_refused(tmp_path, shape, cause):
    zarr.create_array(tmp_path / "a.zarr", shape=shape, dtype="u1", chunks=(9,) * len(shape))
    with pytest.raises(InputError, match=f"{cause}, above the limit"):
        read_fields(tmp_path / "a.zarr", axes="CYX"[-len(shape) :])
