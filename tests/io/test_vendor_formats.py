import h5py
import hdf5plugin
import numpy as np
import pytest

from gpu_seg import InputError
from gpu_seg.io.missing_chunks import check_stored_chunks
from tests.helpers import formats
from tests.helpers.fields import IMAGE, RGB, STACKS, assert_pixels_equal, read_fields, read_pixels


def test_lsm_has_names_and_sizes_and_no_thumbnail_field(tmp_path):
    (field,) = read_fields(formats.write_lsm(tmp_path / "a.lsm", STACKS.swapaxes(0, 1)))
    assert_pixels_equal(field, STACKS.max(axis=1))
    assert field.channels == ("DAPI", "FITC")
    assert (*field.pixel_size, field.z_spacing) == pytest.approx((0.2, 0.2, 1))


def test_stk_planes_follow_its_only_page(tmp_path):
    fields = read_fields(formats.write_stk(tmp_path / "a.stk", IMAGE), z="each")
    np.testing.assert_array_equal([read_pixels(field)[0] for field in fields], IMAGE)


def test_scn_macro_image_is_not_a_field(tmp_path):
    (field,) = read_fields(formats.write_scn(tmp_path / "a.scn", IMAGE[:2], RGB))
    assert_pixels_equal(field, IMAGE[:2])
    assert (field.channels, field.pixel_size) == (("DAPI", "FITC"), (0.5, 0.5))


def test_bif_with_overlapping_tiles_is_unsupported(tmp_path):
    xmp = b'<iScan Magnification="20"/><TileJointInfo OverlapX="12" OverlapY="0"/>'
    options = {"description": "level=0 mag=20", "software": "Ventana", "tile": (32, 32)}
    path = formats.write_plain_tiff(
        tmp_path / "a.bif", RGB, extratags=[(700, "B", len(xmp), xmp, True)], **options
    )
    with pytest.raises(InputError, match=r"unsupported.*overlap"):
        read_fields(path)


@pytest.mark.parametrize("byte_order", "<>")
def test_deltavision_rows_are_flipped_and_channels_are_wavelengths(tmp_path, byte_order):
    path = formats.write_deltavision(tmp_path / "a.dv", STACKS, byte_order)
    (field,) = read_fields(path)
    assert_pixels_equal(field, STACKS.max(axis=1))
    assert (field.channels, field.pixel_size, field.z_spacing) == (("435", "525"), (0.1, 0.1), 0.3)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(InputError, match="truncated"):
        read_fields(path)


@pytest.mark.parametrize("compression", [{"compression": "gzip"}, hdf5plugin.LZ4()], ids=str)
def test_imaris_padding_is_cropped(tmp_path, compression):
    path = formats.write_imaris(tmp_path / "a.ims", STACKS, **compression)
    (field,) = read_fields(path)
    assert_pixels_equal(field, STACKS.max(axis=1))
    assert (field.channels, field.pixel_size, field.z_spacing) == (("DAPI", "FITC"), (0.25,) * 2, 1)
    assert check_stored_chunks(field, [0, 1]).missing_chunks == 0
    assert len(read_fields(path, z="each")) == 3


def test_other_hdf5_file_is_unsupported(tmp_path):
    h5py.File(tmp_path / "a.ims", "w").close()
    with pytest.raises(InputError, match="unsupported"):
        read_fields(tmp_path / "a.ims")


def test_nd2_stores_blue_first_and_absent_frame_is_an_error(tmp_path):
    frames = np.stack([RGB[:, :88, ::-1]] * 2)
    first, second = read_fields(formats.write_nd2(tmp_path / "a.nd2", frames, absent=[1]))
    assert first.channels == ("red", "green", "blue")
    assert_pixels_equal(first, np.moveaxis(RGB[:, :88], 2, 0))
    with pytest.raises(InputError, match=r"frame 1 \(t=1\) is missing"):
        read_pixels(second)


def test_lif_images_have_their_names_and_xz_scans_fail_alone(tmp_path):
    images = {"control": IMAGE[:2], "xz": IMAGE[:1], "xzy": STACKS, "treated": IMAGE[2:, :30]}
    path = formats.write_lif(tmp_path / "a.lif", images, {"xz": (1, 3), "xzy": (1, 3, 2)})
    control, xz, xzy, treated = fields = read_fields(path)
    assert [field.name for field in fields] == list(images)
    assert_pixels_equal(control, IMAGE[:2])
    assert_pixels_equal(treated, IMAGE[2:, :30])
    assert control.pixel_size == pytest.approx((0.25, 0.25))
    assert "unsupported axes ZX" in xz.error
    assert "unsupported axes CYZX" in xzy.error


def test_czi_scenes_are_named_by_well_and_mosaics_are_joined(tmp_path):
    mosaic = [(-20, -7, IMAGE[:2, :, :50]), (-20, 33, IMAGE[:2, :, 40:])]
    xml = '<Scene Index="0" Name="P1"><Shape Name="B2"/></Scene><Scene Index="1" Name="edge"/>'
    path = formats.write_czi(tmp_path / "a.czi", [mosaic, [(500, 0, IMAGE[2:4])]], xml)
    first, second = read_fields(path)
    assert (first.name, first.well, first.site, second.name) == ("B2_P1", "B2", "P1", "edge")
    assert_pixels_equal(first, IMAGE[:2])
    assert_pixels_equal(second, IMAGE[2:4])


def test_czi_mosaic_with_an_unscanned_chunk_reads_as_zeros(tmp_path):
    tiles = [(0, 0, IMAGE[:1]), (0, 4200, IMAGE[1:2])]
    (field,) = read_fields(formats.write_czi(tmp_path / "a.czi", [tiles]))
    assert_pixels_equal(field, np.dstack([IMAGE[:1], np.zeros((1, 70, 4110)), IMAGE[1:2]]))


def test_czi_with_pixels_in_another_part_names_it(tmp_path):
    path = formats.write_czi(tmp_path / "a.czi", [[(0, 0, IMAGE[:2])]], last_part=1)
    with pytest.raises(InputError, match=r"missing.*a\(1\)\.czi"):
        read_fields(path)
