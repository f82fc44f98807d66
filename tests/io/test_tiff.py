import numpy as np
import pytest
import tifffile

from gpu_seg import InputError
from gpu_seg.io.channels import find_channels, find_nuclear_channel
from gpu_seg.io.missing_chunks import check_stored_chunks
from tests.helpers.fields import IMAGE, RGB, assert_pixels_equal, read_fields, read_pixels
from tests.helpers.files import write_ome_tiff
from tests.helpers.formats import format_ome, format_ome_image, write_plain_tiff


def remove_segments(path, page_index, segments):
    """Set the offsets and byte counts of `segments`, a slice, to 0."""
    with tifffile.TiffFile(path, mode="r+") as tiff:
        page = tiff.pages[page_index].aspage()
        prefix = "Tile" if page.is_tiled else "Strip"
        for tag in page.tags[f"{prefix}Offsets"], page.tags[f"{prefix}ByteCounts"]:
            values = np.array(tag.value)
            values[segments] = 0
            tag.overwrite(values.tolist())


def write_named_images(path, images):
    with tifffile.TiffWriter(path, ome=True) as tiff:
        for name, image in images.items():
            tiff.write(image, metadata={"Name": name})
    return path


@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"bigtiff": True, "byteorder": ">"},
        {"rowsperstrip": 8, "compression": "lzw", "predictor": True},
        {"tile": (32, 48), "compression": "zstd"},
        {"tile": (32, 32), "bigtiff": True},
    ],
    ids=str,
)
@pytest.mark.parametrize("count", [2, 3, 5])
def test_ome_tiff_has_pixels_names_and_pixel_size(tmp_path, layout, count):
    names = [*["Cy5", "Cy3", "a", "b"][: count - 1], "hOeChSt 33342"]
    (field,) = read_fields(write_ome_tiff(tmp_path / "a.ome.tif", IMAGE[:count], names, **layout))
    assert_pixels_equal(field, IMAGE[:count])
    assert (field.channels, field.pixel_size) == (tuple(names), (0.5, 0.5))
    assert find_nuclear_channel(field) == count - 1


@pytest.mark.parametrize("planar", [False, True])
def test_fluorescence_tagged_as_rgb_has_colour_channels(tmp_path, planar):
    image = IMAGE[:3] if planar else np.moveaxis(IMAGE[:3], 0, 2)
    config = "separate" if planar else "contig"
    tifffile.imwrite(tmp_path / "a.tif", image, photometric="rgb", planarconfig=config)
    (field,) = read_fields(tmp_path / "a.tif")
    assert_pixels_equal(field, IMAGE[:3])
    assert find_channels(field, "Blue, r") == (2, 0)


def test_only_colour_of_a_jpeg_slide_is_the_nuclear_channel(tmp_path):
    blue = np.kron(RGB[:8, :8], np.ones((32, 32, 1), np.uint8)) * np.array([0, 0, 1], np.uint8)
    tifffile.imwrite(tmp_path / "a.tif", blue, tile=(64, 64), compression="jpeg")
    (field,) = read_fields(tmp_path / "a.tif")
    assert find_nuclear_channel(field) == 2
    assert np.abs(read_pixels(field)[2] - blue[..., 2].astype(int)).mean() < 3


def test_z_planes_are_projected_or_separate_fields(tmp_path):
    path, metadata = tmp_path / "a.tif", {"axes": "ZYX", "unit": "um", "spacing": 2}
    tifffile.imwrite(path, IMAGE[:3], imagej=True, metadata=metadata, resolution=(4, 4))
    (field,) = read_fields(path)
    assert_pixels_equal(field, IMAGE[:3].max(axis=0, keepdims=True))
    assert (field.pixel_size, field.z_spacing) == ((0.25, 0.25), 2)
    planes = read_fields(path, z="each")
    assert [field.name for field in planes] == ["z0", "z1", "z2"]
    assert_pixels_equal(planes[2], IMAGE[2:3])


def test_time_points_are_fields(tmp_path):
    path = write_ome_tiff(tmp_path / "a.ome.tif", IMAGE[:4].reshape(2, 2, 70, 90), axes="TCYX")
    first, second = read_fields(path)
    assert (first.name, second.name) == ("t0", "t1")
    assert_pixels_equal(second, IMAGE[2:4])


def test_offsets_above_2_to_the_31_are_read(tmp_path):
    image = tifffile.memmap(tmp_path / "a.tif", shape=(50_000, 50_000), dtype="u1", bigtiff=True)
    image[-70:, -90:] = RGB[..., 0]
    del image
    (field,) = read_fields(tmp_path / "a.tif")
    np.testing.assert_array_equal(field.get_channel(0)[49_930:50_000, 49_910:50_000], RGB[..., 0])


@pytest.mark.parametrize(
    ("resolution", "unit", "expected"),
    [
        ((40_000, 20_000), "centimeter", (0.5, 0.25)),
        ((50_800, 50_800), "inch", (0.5, 0.5)),
        ((40_000, 20_000), "none", None),
        ((72, 72), "inch", None),
        ((2400, 2400), "inch", None),
        ((944.88, 944.88), "centimeter", None),
    ],
)
def test_resolution_is_a_pixel_size_unless_it_is_a_printers(tmp_path, resolution, unit, expected):
    path = write_plain_tiff(
        tmp_path / "a.tif", IMAGE[0], resolution=resolution, resolutionunit=unit
    )
    shaped = tmp_path / "shaped.tif"
    tifffile.imwrite(shaped, IMAGE[0], resolution=resolution, resolutionunit=unit)
    for (field,) in map(read_fields, (path, shaped)):
        assert field.pixel_size == (expected and pytest.approx(expected))


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["DAPI\nexposure 20", "FITC"] * 2, ("DAPI", "FITC")),
        ([f"c:{c}/2 z:{z}/2 - a.nd2 #1" for z in (1, 2) for c in (1, 2)], ("0", "1")),
        (["c:1/2 z:1/2 - DAPI", "c:2/2 z:1/2 - FITC"] * 2, ("DAPI", "FITC")),
    ],
)
def test_imagej_slice_positions_are_not_channel_names(tmp_path, labels, expected):
    metadata = {"axes": "ZCYX", "Labels": labels}
    image = IMAGE[:4].reshape(2, 2, 70, 90)
    tifffile.imwrite(tmp_path / "a.tif", image, imagej=True, metadata=metadata)
    assert read_fields(tmp_path / "a.tif")[0].channels == expected


def test_ome_image_after_one_without_pixels_has_its_own_channel_names(tmp_path):
    body = format_ome_image(0, (70, 90), ("Cy5", "Cy3"), "<MetadataOnly/>")
    body += format_ome_image(1, (70, 90), ("DAPI", "FITC"), "<TiffData/>")
    path = write_plain_tiff(tmp_path / "a.ome.tif", IMAGE[:2], description=format_ome(body))
    assert [field.channels for field in read_fields(path)] == [("DAPI", "FITC")]


def test_ome_plate_fields_are_named_by_well(tmp_path):
    body = '<Plate ID="Plate:0"><Well Row="1" Column="2">'
    body += "".join(f'<WellSample><ImageRef ID="Image:{n}"/></WellSample>' for n in range(2))
    body += "</Well></Plate>"
    body += "".join(format_ome_image(n, (70, 90), "a", f'<TiffData IFD="{n}"/>') for n in range(2))
    path = write_plain_tiff(tmp_path / "a.ome.tif", IMAGE[:2], description=format_ome(body))
    second = read_fields(path)[1]
    assert (second.name, second.well, second.site) == ("B03_s2", "B03", "2")


def test_users_overview_is_a_field_and_scanners_label_is_not(tmp_path):
    own = write_named_images(tmp_path / "a.tif", {"Overview": IMAGE[0], "detail": IMAGE[1]})
    assert len(read_fields(own)) == 2
    images = {"a.vsi [label]": RGB, "overview": RGB, "20x": IMAGE[1], "macro image": RGB}
    assert_pixels_equal(*read_fields(write_named_images(tmp_path / "b.tif", images)), IMAGE[1:2])


def test_flattened_pyramid_levels_are_not_fields_and_smaller_images_are(tmp_path):
    level = IMAGE[0].reshape(35, 2, 45, 2).mean(axis=(1, 3)).astype(np.uint16)
    images = [IMAGE[0], level, level[::2, ::2], IMAGE[1], IMAGE[2, ::2, ::2]]
    path = write_named_images(tmp_path / "a.tif", {f"a #{n}": x for n, x in enumerate(images)})
    assert [field.name for field in read_fields(path)] == ["0", "3", "4"]


@pytest.mark.parametrize("kept_planes", [1, 2.5])
def test_cut_imagej_stack_with_one_page_is_an_error(tmp_path, kept_planes):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, IMAGE, imagej=True, truncate=True, metadata={"axes": "ZYX"})
    path.write_bytes(path.read_bytes()[: -int((6 - kept_planes) * IMAGE[0].nbytes)])
    with pytest.raises(InputError, match=r"declares 6 planes.*missing"):
        read_fields(path)


@pytest.mark.parametrize("page_index", [0, 1])
@pytest.mark.parametrize("layout", [{}, {"rowsperstrip": 8}, {"compression": "zlib"}], ids=str)
def test_absent_plane_is_an_error(tmp_path, layout, page_index):
    path = write_ome_tiff(tmp_path / "a.ome.tif", IMAGE[:2], **layout)
    remove_segments(path, page_index, slice(None))
    with pytest.raises(InputError, match=rf"plane {page_index} \(c={page_index}\) is missing"):
        read_pixels(*read_fields(path))


def test_absent_tiles_are_counted(tmp_path):
    path = write_ome_tiff(tmp_path / "a.ome.tif", IMAGE[:2], tile=(32, 32))
    remove_segments(path, 1, slice(2))
    field = check_stored_chunks(*read_fields(path), [0, 1])
    assert field.warnings[0].startswith("2 of 18 chunks are missing")
    assert not read_pixels(field)[1, :32, :64].any()


def test_logged_warning_of_the_library_is_kept(tmp_path):
    path = write_plain_tiff(tmp_path / "a.tif", IMAGE[0], description="<OME><Image></OME>")
    assert "tifffile reports: OME series raised" in read_fields(path)[0].warnings[0]
