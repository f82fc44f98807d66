import os

import numpy as np
import pytest
import tifffile
import zarr
from PIL import Image

from gpu_seg import InputError
from gpu_seg.io.fields import list_fields
from gpu_seg.io.missing_chunks import check_stored_chunks
from gpu_seg.io.read_options import ReadOptions
from gpu_seg.io.sources import Source, find_sources, list_inputs
from tests.helpers import formats
from tests.helpers.fields import IMAGE, RGB, STACKS, assert_pixels_equal, read_pixels
from tests.helpers.formats import write_plain_tiff

GUID = "0A1B2C3D-0000-4000-8000-00000000ABCD"


def read_only_field(inputs, pattern=None):
    """Return the one field of `inputs`, which must account for every file."""
    listing = list_inputs(inputs, pattern=pattern)
    assert listing.ignored == {}
    (source,) = listing.sources
    (field,) = list_fields(source)
    return field


def create_empty_files(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()


def test_directories_and_globs_list_each_image_once(tmp_path):
    create_empty_files(tmp_path, "b.tif", "sub/a.TIF", "._b.tif", "c[1].png")
    zarr.save_array(tmp_path / "d.zarr", IMAGE)

    def list_names(*inputs):
        return [source.path.name for source in find_sources(inputs)]

    assert list_names(tmp_path) == ["b.tif", "c[1].png", "d.zarr", "a.TIF"]
    assert list_names(tmp_path / "*.tif", tmp_path / "b.tif") == ["b.tif"]
    assert list_names(tmp_path / "c[1].png") == ["c[1].png"]


def test_every_file_is_a_source_or_named_as_unsupported(tmp_path):
    images = [f"a.{suffix}" for suffix in ("bif", "dv", "ims", "lsm", "scn", "stk")]
    create_empty_files(tmp_path, *images, "b.vsi", "day/run.json", "day/Overview.tif")
    create_empty_files(tmp_path, "old/run.json", "old/nuclei.parquet", "old/overview.tif")
    listing = list_inputs(tmp_path)
    assert [source.path.name for source in listing.sources] == [*images, "Overview.tif"]
    assert listing.describe_ignored() == [
        f"Ignored (unsupported image format; convert it to OME-TIFF): {tmp_path}/b.vsi.",
        f"Ignored (unsupported file type): {tmp_path}/day/run.json.",
    ]


def test_directory_without_a_supported_image_names_its_files(tmp_path):
    create_empty_files(tmp_path, "a.oib")
    with pytest.raises(InputError, match=r"no image.*unsupported.*a\.oib"):
        find_sources(tmp_path)


@pytest.mark.parametrize("options", [{}, {"compression": "zlib", "tile": (32, 32)}], ids=str)
@pytest.mark.parametrize("companion", [False, True])
def test_ome_set_is_one_source_from_any_member(tmp_path, companion, options):
    images = IMAGE[:4].reshape(2, 2, 70, 90)
    files = formats.write_ome_set(tmp_path, images, companion=companion, **options)
    listing = list_inputs(tmp_path)
    (source,) = listing.sources
    assert listing.ignored == {}
    assert all(Source.from_location(path) == source for path in tmp_path.iterdir())
    for field, image in zip(list_fields(source), images, strict=True):
        assert_pixels_equal(field, image)
        assert (field.channels, field.pixel_size) == (("DAPI", "FITC"), (0.5, 0.5))

    stored = Source(source.location, source.fingerprint)
    assert (source.has_changed(), stored.has_changed()) == (False, False)
    os.utime(files[-1], ns=(0, 0))
    assert (source.has_changed(), stored.has_changed()) == (True, True)


def test_absent_members_of_an_ome_set_fail_their_own_fields(tmp_path):
    files = formats.write_ome_set(tmp_path, IMAGE.reshape(3, 2, 70, 90))
    for index in 0, 1, 3:
        files[index].unlink()
    absent, partial, complete = list_fields(*find_sources(tmp_path))
    assert "slide_p0_c0.ome.tif, slide_p0_c1.ome.tif" in absent.error
    with pytest.raises(InputError, match=r"\(c=1\) is missing, as is slide_p1_c1"):
        check_stored_chunks(partial, [0])
    assert_pixels_equal(complete, IMAGE[4:])


def test_absent_companion_file_is_named(tmp_path):
    first, _ = formats.write_ome_set(tmp_path, [IMAGE[:2]], companion=True)
    (tmp_path / "slide.companion.ome").unlink()
    with pytest.raises(InputError, match=r"slide\.companion\.ome is missing"):
        list_fields(Source.from_location(first))


def test_renamed_ome_tiff_that_refers_to_itself_stands_alone(tmp_path):
    (path,) = formats.write_ome_set(tmp_path, [IMAGE[:1]], ["DAPI"])
    path.rename(tmp_path / "renamed.ome.tif")
    field = read_only_field(tmp_path)
    assert field.source.members == ()
    assert_pixels_equal(field, IMAGE[:1])


@pytest.mark.parametrize("version", [1, 2])
def test_micromanager_channels_keep_their_order_and_may_differ_in_planes(tmp_path, version):
    stacks = {"Red": IMAGE[:3], "Blue": IMAGE[3:4]}
    formats.write_micromanager_position(tmp_path / "B2-Site_0", stacks, version)
    field = read_only_field(tmp_path)
    assert (field.channels, field.pixel_size, field.z_spacing) == (("Red", "Blue"), (0.2, 0.2), 0.5)
    assert (field.source.stem, field.well, field.site) == ("B2-Site_0", "B2", "0")
    assert_pixels_equal(field, [IMAGE[:3].max(axis=0), IMAGE[3]])
    assert_pixels_equal(list_fields(field.source, z="each")[2], IMAGE[2:4])


def test_micromanager_file_that_the_metadata_lists_must_exist(tmp_path):
    formats.write_micromanager_position(tmp_path, {"Blue": IMAGE[:3]})
    (tmp_path / "img_000000000_Blue_002.tif").unlink()
    with pytest.raises(InputError, match=r"missing: img_000000000_Blue_002\.tif"):
        read_only_field(tmp_path)


def test_imagexpress_planes_join_without_thumbnails_and_projections(tmp_path):
    root = tmp_path / "TimePoint_1"
    create_empty_files(tmp_path, "Plate.HTD", f"TimePoint_1/Plate_E07_s1_w1_thumb{GUID}.tif")
    formats.write_metaseries(root / f"Plate_E07_s1_w1{GUID}.tif", IMAGE[0], "DAPI")
    for z, plane in enumerate([np.full_like(IMAGE[0], 9999), *IMAGE[1:3]]):
        formats.write_metaseries(root / f"ZStep_{z}" / f"Plate_E07_s1_w2{GUID}.tif", plane, "FITC")
    field = read_only_field(tmp_path)
    assert (field.channels, field.pixel_size) == (("DAPI", "FITC"), (0.25, 0.25))
    assert (field.source.stem, field.well, field.site) == ("Plate_E07_s1", "E07", "1")
    assert_pixels_equal(field, [IMAGE[0], IMAGE[1:3].max(axis=0)])


def test_imagexpress_site_with_only_a_projection_is_a_field(tmp_path):
    for name in "P_A01_w1", "ZStep_1/P_A01_w1", "ZStep_2/P_A01_w1", "P_A02_w1":
        write_plain_tiff(tmp_path / f"{name}.tif", IMAGE[0])
    assert [list_fields(source)[0].axes for source in find_sources(tmp_path)] == ["YX", "ZYX"]


def test_sites_of_one_well_are_one_specimen(tmp_path):
    names = [f"{p}_A1_s{site}_{channel}.tif" for p in "pq" for site in (1, 2) for channel in "ab"]
    create_empty_files(tmp_path, *names)
    sources = list_inputs(tmp_path, pattern="{plate}_{well}_s{site}_{channel}.tif").sources
    specimens = [os.path.relpath(source.file_set.specimen, tmp_path) for source in sources]
    assert specimens == ["p_A1", "p_A1", "q_A1", "q_A1"]


def test_output_inside_an_input_store_is_refused(tmp_path):
    zarr.save_array(tmp_path / "a.zarr", IMAGE)
    with pytest.raises(InputError, match="inside the input"):
        list_inputs(tmp_path, tmp_path / "a.zarr" / "out")


def test_site_that_lacks_a_channel_of_the_others_fails_alone(tmp_path):
    for name in "P_A01_w1.tif", "P_A01_w2.tif", "P_A02_w2.tif":
        write_plain_tiff(tmp_path / name, IMAGE[0])
    complete, partial = find_sources(tmp_path)
    assert list_fields(complete)[0].channels == ("w1", "w2")
    with pytest.raises(InputError, match="missing: channel 1"):
        list_fields(partial)


def test_single_file_of_a_plate_keeps_its_name(tmp_path):
    path = write_plain_tiff(tmp_path / f"P_A01_s2_w1{GUID}.tif", IMAGE[0])
    field = read_only_field(tmp_path)
    assert (field.source.stem, field.source.fingerprint) == (
        path.stem,
        Source.from_location(path).fingerprint,
    )
    assert (field.well, field.site, field.channels) == ("A01", "2", ("0",))


def test_metamorph_nd_stacks_join(tmp_path):
    create_empty_files(tmp_path, "cell.nd")
    formats.write_stk(tmp_path / "cell_w1Cy5_s3.stk", IMAGE[:3])
    write_plain_tiff(tmp_path / "cell_w2DAPI_s3.TIF", IMAGE[3])
    field = read_only_field(tmp_path)
    assert (field.source.stem, field.channels) == ("cell_s3", ("Cy5", "DAPI"))
    assert_pixels_equal(field, [IMAGE[:3].max(axis=0), IMAGE[3]])


def test_operetta_plate_has_a_field_for_each_site(tmp_path):
    images = tmp_path / "screen__2020-01-01-Measurement 1" / "Images"
    formats.write_harmony_plate(images, STACKS, [(1, 1), (2, 12)])
    (images / "r01c01f01p03-ch2sk1fk1fl1.tiff").unlink()
    listing = list_inputs(tmp_path)
    partial, complete = listing.sources
    (field,) = list_fields(complete)
    assert (listing.ignored, complete.stem, field.well) == ({}, "screen_B12_s1", "B12")
    assert field.channels == ("HOECHST 33342", "Alexa 488")
    assert (field.pixel_size, field.z_spacing) == ((0.65, 0.65), 2)
    assert_pixels_equal(field, STACKS.max(axis=1))
    with pytest.raises(InputError, match="missing: r01c01f01p03-ch2"):
        list_fields(partial)


def test_micromanager_stack_files_of_two_positions_are_one_source(tmp_path):
    files = formats.write_micromanager_stacks(tmp_path, IMAGE[:4].reshape(2, 2, 70, 90))
    (source,) = find_sources(tmp_path)
    assert source.members == tuple(map(str, files))
    first, second = list_fields(source)
    assert (first.channels, first.pixel_size) == (("DAPI", "FITC"), pytest.approx((0.2, 0.2)))
    assert_pixels_equal(second, IMAGE[2:4])


def test_pattern_groups_by_channel_and_z_and_names_other_files(tmp_path):
    for channel, z in np.ndindex(2, 3):
        path = tmp_path / f"z{5 * z}" / f"B2_s10_w{channel + 1}.tif"
        write_plain_tiff(path, STACKS[channel, z], rowsperstrip=8 + z, compression="zlib")
    create_empty_files(tmp_path, "overview.tif")
    listing = list_inputs(tmp_path, pattern="z{z}/{well}_s{site}_w{channel}.tif")
    (field,) = list_fields(*listing.sources)
    assert (field.source.stem, field.well, field.site) == ("B2_s10", "B2", "10")
    assert field.channels == ("w1", "w2")
    assert_pixels_equal(field, STACKS.max(axis=1))
    assert list(listing.ignored) == [str(tmp_path / "overview.tif")]


def test_pattern_joins_tinted_pictures_and_stacks(tmp_path):
    Image.fromarray(RGB * np.array([0, 0, 1], np.uint8)).save(tmp_path / "my_cell_DAPI.png")
    tifffile.imwrite(tmp_path / "my_cell_FITC.tif", IMAGE, imagej=True, metadata={"axes": "ZYX"})
    field = read_only_field(tmp_path, "{name}_{channel}.*")
    assert (field.source.stem, field.channels) == ("my_cell", ("DAPI", "FITC"))
    assert_pixels_equal(field, [RGB[..., 2], IMAGE.max(axis=0)])


def test_pattern_joins_planes_that_hold_all_channels(tmp_path):
    for z in range(2):
        write_plain_tiff(tmp_path / f"a{z}.tif", RGB // (z + 1))
    field = read_only_field(tmp_path, "a{z}.tif")
    assert field.channels == ("red", "green", "blue")
    assert_pixels_equal(field, np.moveaxis(RGB, 2, 0))


def test_absent_chunks_of_a_member_are_counted(tmp_path):
    for name, image in ("DAPI", IMAGE[0]), ("FITC", 0 * IMAGE[0]):
        zarr.create_array(tmp_path / f"a_{name}.zarr", data=image)
    with pytest.raises(InputError, match="channel FITC are missing"):
        check_stored_chunks(read_only_field(tmp_path, "a_{channel}.zarr"), [1])


@pytest.mark.parametrize(
    ("heights", "cause"),
    [
        ({"a_z1": 70, "a_z2": 70, "a_z4": 70}, "missing: z 3"),
        ({"a_z1": 70, "a_z01": 70}, "same channel and z"),
        ({"a_z1": 70, "a_z2": 60}, r"a_z2\.tif has the axes"),
    ],
)
def test_inconsistent_set_is_an_error(tmp_path, heights, cause):
    for name, height in heights.items():
        write_plain_tiff(tmp_path / f"{name}.tif", IMAGE[0, :height])
    with pytest.raises(InputError, match=cause):
        read_pixels(read_only_field(tmp_path, "{name}_z{z}.tif"))


@pytest.mark.parametrize("pattern", ["a.tif", "{well", "{}_{channel}.tif"])
def test_malformed_pattern_is_refused(pattern):
    with pytest.raises(InputError, match="pattern"):
        ReadOptions(pattern=pattern)
