import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from tests.helpers.fields import RGB, assert_pixels_equal, read_fields, read_pixels
from tests.helpers.formats import write_plain_tiff

INDICES = RGB[..., 0]
RAMP = np.arange(256, dtype=np.uint8)
SHUFFLED = np.random.default_rng(0).integers(0, 256, (256, 3), np.uint8)
BLUE = np.stack([0 * RAMP, 0 * RAMP, RAMP], axis=1)
HI_LO = np.vstack([(0, 0, 255), np.stack([RAMP[1:-1]] * 3, axis=1), (255, 0, 0)]).astype(np.uint8)
# Blue rises and falls, as in ImageJ's Fire, but the luma only rises.
FIRE = np.stack([RAMP, RAMP // 2, np.minimum(RAMP, 255 - RAMP)], axis=1)


def write_indexed(path, palette):
    if path.suffix == ".tif":
        return write_plain_tiff(path, INDICES, colormap=palette.T.astype(np.uint16) * 257)
    image = Image.fromarray(INDICES)
    image.putpalette(palette.tobytes())
    image.save(path)
    return path


def convert_to_ycbcr(rgb):
    return np.asarray(Image.fromarray(rgb).convert("YCbCr"))


def assert_colors_match(path, rgb):
    (field,) = read_fields(path)
    assert field.channels == ("red", "green", "blue")
    np.testing.assert_allclose(np.moveaxis(read_pixels(field), 0, 2), rgb, atol=3)


@pytest.mark.parametrize("name", ["a.png", "a.bmp", "a.tif"])
def test_unordered_palette_gives_colors_except_for_labels(tmp_path, name):
    path = write_indexed(tmp_path / name, SHUFFLED)
    assert_pixels_equal(*read_fields(path), np.moveaxis(SHUFFLED[INDICES], 2, 0))
    assert_pixels_equal(*read_fields(path, as_labels=True), INDICES[None])


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("palette", [BLUE, HI_LO, FIRE], ids=["blue", "HiLo", "fire"])
def test_indices_of_a_monotonic_palette_are_intensities(tmp_path, name, palette):
    assert_pixels_equal(*read_fields(write_indexed(tmp_path / name, palette)), INDICES[None])


@pytest.mark.parametrize("name", ["a.png", "a.bmp", "a.tif"])
def test_unordered_grey_palette_gives_one_channel(tmp_path, name):
    path = write_indexed(tmp_path / name, SHUFFLED[:, [0, 0, 0]])
    assert_pixels_equal(*read_fields(path), SHUFFLED[INDICES, 0][None])


@pytest.mark.parametrize(
    ("pixels", "expected"),
    [
        (INDICES, 255 - INDICES),
        (INDICES.astype("u2"), 65535 - INDICES.astype("u2")),
        (INDICES > 99, INDICES <= 99),
    ],
    ids=["uint8", "uint16", "bool"],
)
def test_min_is_white_is_inverted(tmp_path, pixels, expected):
    path = write_plain_tiff(tmp_path / "a.tif", pixels, photometric="miniswhite")
    assert_pixels_equal(*read_fields(path), expected[None])


@pytest.mark.parametrize(
    "options",
    [{}, {"compression": "lzw", "tile": (32, 32)}, {"planarconfig": "separate"}],
    ids=str,
)
def test_ycbcr_without_jpeg_is_converted(tmp_path, options):
    samples = convert_to_ycbcr(RGB)
    samples = np.moveaxis(samples, 2, 0) if "planarconfig" in options else samples
    path = write_plain_tiff(tmp_path / "a.tif", samples, photometric="ycbcr", **options)
    assert_colors_match(path, RGB)


def test_subsampled_ycbcr_without_jpeg_is_unpacked(tmp_path):
    samples = convert_to_ycbcr(RGB // 2 + 64)
    luma = samples[..., :1] + np.array([0, 4, 8, 12], np.uint8)
    data = imagecodecs.zlib_encode(np.dstack([luma, samples[..., 1:]]))
    options = {"shape": (140, 180, 3), "dtype": "u1", "rowsperstrip": 140, "compression": "zlib"}
    path = write_plain_tiff(tmp_path / "a.tif", iter([data]), photometric="ycbcr", **options)
    with tifffile.TiffFile(path, mode="r+") as tiff:
        tiff.pages.first.tags["YCbCrSubSampling"].overwrite((2, 2))
    offsets = np.tile([[0, 4], [8, 12]], (70, 90))[..., None]
    assert_colors_match(path, (RGB // 2 + 64).repeat(2, axis=0).repeat(2, axis=1) + offsets)


def test_aperio_33003_without_subsampling_is_converted(tmp_path):
    rgb = RGB[:64, :64]
    tile = imagecodecs.jpeg2k_encode(convert_to_ycbcr(rgb), codecformat="j2k", mct=False)
    options = {"shape": rgb.shape, "dtype": "u1", "tile": (64, 64), "compression": 33003}
    path = tmp_path / "a.svs"
    write_plain_tiff(path, iter([tile]), description="Aperio Image Library|MPP = 0.5", **options)
    assert_colors_match(path, rgb)


def test_compression_33003_outside_an_aperio_file_is_rgb(tmp_path):
    assert_colors_match(write_plain_tiff(tmp_path / "a.tif", RGB, compression=33003), RGB)


def test_cmyk_is_converted(tmp_path):
    cmyk = np.dstack([255 - RGB, np.full_like(INDICES, 51)])
    assert_colors_match(
        write_plain_tiff(tmp_path / "a.tif", cmyk, photometric="separated"), 0.8 * RGB
    )
