import shutil

import numpy as np
import pytest
import zarr

from gpu_seg import InputError
from gpu_seg.io.missing_chunks import check_stored_chunks
from tests.helpers.fields import IMAGE, assert_pixels_equal, read_fields, read_pixels
from tests.helpers.files import create_zarr_group, write_ome_zarr


def write_plate(path, version="0.5", wells=("A/1", "B/2")):
    create_zarr_group(path, {"plate": {"wells": [{"path": well} for well in wells]}}, version)
    for index, well in enumerate(wells):
        create_zarr_group(path / well, {"well": {"images": [{"path": "0"}]}}, version)
        write_ome_zarr(path / well / "0", IMAGE[index : index + 2], version)
    return path


def write_multiscale(path, version="0.5", image=IMAGE[0], **pyramid):
    create_zarr_group(path, {"multiscales": [pyramid]}, version).create_array("0", data=image)
    return path


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_images_plates_and_collections_are_read(tmp_path, version):
    (field,) = read_fields(write_ome_zarr(tmp_path / "a.zarr", IMAGE[:2], version, level="2"))
    assert (field.channels, field.pixel_size) == (("DAPI", "FITC"), (0.5, 0.5))
    assert_pixels_equal(field, IMAGE[:2])

    fields = read_fields(write_plate(tmp_path / "plate.zarr", version))
    assert [(f.name, f.well, f.site) for f in fields] == [("A1_0", "A1", "0"), ("B2_0", "B2", "0")]
    assert_pixels_equal(fields[1], IMAGE[1:3])

    create_zarr_group(tmp_path / "b.zarr", {"bioformats2raw.layout": 3}, version)
    for index, name in enumerate(("a", "b", "label image", "macro image")):
        axes, datasets = ["y", "x"], [{"path": "0"}]
        path = tmp_path / "b.zarr" / str(index)
        write_multiscale(path, version, IMAGE[index], name=name, axes=axes, datasets=datasets)
    fields = read_fields(tmp_path / "b.zarr")
    assert [field.name for field in fields] == ["0", "1"]
    assert_pixels_equal(fields[1], IMAGE[1:2])


def test_ome_xml_of_a_collection_reveals_labels_and_absent_images(tmp_path):
    path = tmp_path / "a.zarr"
    create_zarr_group(path, {"bioformats2raw.layout": 3})
    for index in 1, 2:
        write_ome_zarr(path / str(index), IMAGE[index : index + 2])
    images = "".join(f'<Image Name="{name}"/>' for name in ("first", "second", "label image"))
    (path / "OME").mkdir()
    (path / "OME" / "METADATA.ome.xml").write_text(f"<OME>{images}</OME>")
    absent, present = read_fields(path)
    assert absent.error == "0 is listed in the metadata, but is missing"
    assert_pixels_equal(present, IMAGE[1:3])


def test_levels_of_a_plain_group_are_not_fields(tmp_path):
    group = zarr.open_group(tmp_path / "a.zarr")
    for level in range(3):
        group.create_array(f"s{level}", data=IMAGE[0, :: 2**level, :: 2**level].copy())
    assert_pixels_equal(*read_fields(tmp_path / "a.zarr"), IMAGE[:1])


def test_absent_well_fails_alone(tmp_path):
    shutil.rmtree(write_plate(tmp_path / "plate.zarr") / "A" / "1")
    absent, present = read_fields(tmp_path / "plate.zarr")
    assert (absent.name, absent.error) == ("A1", "A/1 is listed in the metadata, but is missing")
    assert_pixels_equal(present, IMAGE[1:3])


@pytest.mark.parametrize(
    ("units", "scale", "expected"),
    [
        (("µm", "μm"), [0.5, 0.25], (0.5, 0.25)),
        (("centimeter", "angstrom"), [5e-5, 2500], (0.5, 0.25)),
        (("nanometer", "micrometer"), [500, 0.25], (0.5, 0.25)),
        (("micrometer", "pixel"), [0.5, 0.25], None),
    ],
)
def test_each_axis_has_its_own_unit(tmp_path, units, scale, expected):
    axes = [{"name": name, "unit": unit} for name, unit in zip("yx", units, strict=True)]
    dataset = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": scale}]}
    (field,) = read_fields(write_multiscale(tmp_path / "a.zarr", axes=axes, datasets=[dataset]))
    assert field.pixel_size == (expected and pytest.approx(expected))


def test_version_0_6_is_read_and_unknown_version_is_refused(tmp_path):
    systems = [
        {"name": name, "axes": [{"name": axis, "type": "space", "unit": unit} for axis in "yx"]}
        for name, unit in (("stage", "millimeter"), ("physical", "micrometer"))
    ]
    steps = [
        {"type": "scale", "scale": [0.5, 0.25]},
        {"type": "translation", "translation": [3, 4]},
    ]
    transform = {"type": "sequence", "transformations": steps, "output": {"name": "physical"}}
    datasets = [{"path": "0", "coordinateTransformations": [transform]}]
    pyramid = {"coordinateSystems": systems, "datasets": datasets}
    (field,) = read_fields(write_multiscale(tmp_path / "a.zarr", "0.6", **pyramid))
    assert (field.pixel_size, field.origin) == ((0.5, 0.25), (3, 4))
    with pytest.raises(InputError, match=r"unsupported OME-Zarr version 0\.7"):
        read_fields(write_multiscale(tmp_path / "b.zarr", "0.7", **pyramid))


@pytest.mark.parametrize(
    "layout",
    [{"chunks": (1, 32, 32)}, {"chunks": (1, 16, 16), "shards": (1, 32, 32)}],
    ids=["chunks", "shards"],
)
def test_absent_chunks_are_counted_and_requested_channel_needs_one(tmp_path, layout):
    path = write_ome_zarr(tmp_path / "a.zarr", IMAGE[:2], **layout)
    assert check_stored_chunks(*read_fields(path), [0, 1]).warnings == ()
    shutil.rmtree(path / "0" / "c" / "1")
    (field,) = read_fields(path)
    assert check_stored_chunks(field, [0]).warnings[0].startswith("9 of 18 chunks are missing")
    with pytest.raises(InputError, match=r"channel FITC .* blank, or .* not copied"):
        check_stored_chunks(field, [0, 1])


@pytest.mark.parametrize("compressor", [zarr.codecs.ZstdCodec(), zarr.codecs.GzipCodec()], ids=str)
def test_store_that_is_moved_while_open_does_not_read_as_zeros(tmp_path, compressor):
    (field,) = read_fields(write_ome_zarr(tmp_path / "a.zarr", IMAGE[:2], compressors=compressor))
    (tmp_path / "a.zarr").rename(tmp_path / "b.zarr")
    with pytest.raises(InputError, match="no longer there"):
        read_pixels(field)


@pytest.mark.parametrize("axes", ["CYX", "YXC"])
def test_unnamed_axes_need_the_axes_option(tmp_path, axes):
    zarr.save_array(tmp_path / "a.zarr", IMAGE if axes == "CYX" else np.moveaxis(IMAGE, 0, 2))
    with pytest.raises(InputError, match=f"--axes {axes}"):
        read_fields(tmp_path / "a.zarr")
    assert_pixels_equal(*read_fields(tmp_path / "a.zarr", axes=axes), IMAGE)
