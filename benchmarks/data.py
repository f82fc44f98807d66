"""Public data sets from a directory, and mosaics of them. `docs/accuracy.md` has the layout."""

import shutil
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import imagecodecs
import numpy as np
import pandas as pd
import tifffile
import zarr

from gpu_seg.core.images import LUMA
from gpu_seg.io.fields import list_fields
from gpu_seg.io.sources import Source
from gpu_seg.simulate import draw_spots, simulate_field, simulate_slide
from gpu_seg.validation.pairing import read_labels
from gpu_seg.validation.spot_tables import read_spots

NUCLEUS_SETS = ("bbbc039", "dsb2018", "sbsst265")


@dataclass(frozen=True)
class Example:
    name: str
    image: np.ndarray
    truth: np.ndarray
    held_out: bool = False


def read_channels(path):
    field = list_fields(Source.from_location(path), has_channels=True)[0]
    return np.array([field.get_channel(n)[field.box.slices] for n in range(len(field.channels))])


def _pairs(directory, truths):
    named = {path.stem: path for path in (directory / truths).iterdir()}
    return [(path, named[path.stem]) for path in sorted((directory / "images").iterdir())]


def load_nuclei(root: Path, name):
    """Every third image, in the order of their names, was never used to choose a constant."""
    return [
        Example(image.stem, read_channels(image)[0], read_labels(truth), index % 3 == 2)
        for index, (image, truth) in enumerate(_pairs(root / "nuclei" / name, "labels"))
    ]


def load_probes(root: Path):
    return [
        Example(image.stem, read_channels(image)[1], read_spots(truth).to_numpy())
        for image, truth in _pairs(root / "probes" / "piscis", "spots")
    ]


def load_masked_probes(root: Path):
    """Return SpotLearn's crops, which are 0 outside the nucleus, if they are there."""
    directory = root / "probes" / "spotlearn"
    return [
        Example(image.stem, read_channels(image)[0], read_spots(truth).to_numpy())
        for image, truth in (_pairs(directory, "spots") if directory.exists() else ())
    ]


def load_bone(root: Path):
    """In grey, since the model-labelled masks came from a colour rule."""
    return [
        Example(
            image.stem,
            np.rint(np.tensordot(LUMA, read_channels(image), 1)).astype(np.uint8),
            read_labels(truth) > 0,
        )
        for image, truth in _pairs(root / "tissue" / "bone", "masks")
    ]


def make_mosaic(examples, rows, columns):
    """The examples of the commonest shape, side by side and over again."""
    shapes = [each.image.shape for each in examples]
    alike = [each for each in examples if each.image.shape == max(shapes, key=shapes.count)]
    grid = [[alike[(r * columns + c) % len(alike)] for c in range(columns)] for r in range(rows)]
    truth = [
        [(e.truth + np.uint32((r * columns + c) << 12)) * (e.truth > 0) for c, e in enumerate(row)]
        for r, row in enumerate(grid)
    ]
    return Example("mosaic", np.block([[e.image for e in row] for row in grid]), np.block(truth))


def load_fields(root, name="bbbc039"):
    """Real fields with nuclei, or simulated ones where there is no data directory."""
    if root:
        return [each for each in load_nuclei(root, name) if each.truth.any()]
    scenes = map(simulate_field, range(12))
    return [Example("", scene.image[0], scene.labels) for scene in scenes]


def make_probe_image(root, side):
    return mirror(load_probes(root)[0].image if root else simulate_slide(0, 2, 2).image[1], side)


def add_probe_channel(example, per_nucleus=4):
    """A second channel for real nuclei: noise, with simulated probes inside them."""
    rng, inside = np.random.default_rng(0), np.flatnonzero(example.truth)
    count = per_nucleus * (len(np.unique(example.truth)) - 1)
    y, x = np.unravel_index(rng.choice(inside, count), example.truth.shape)
    spots = pd.DataFrame({"y": y, "x": x, "intensity": rng.uniform(1500, 6000, count)})
    light = 200 + draw_spots(example.truth.shape, spots, 1.3)
    light += 10 * rng.standard_normal(light.shape, np.float32)
    return np.stack([example.image, light]).astype(np.uint16)


def write_slide(path, image, height, width, names=("DAPI", "FITC")):
    """An OME-TIFF of any size that repeats an image and its channels, written a tile at a time."""
    side = 512
    rows, columns = (size // side for size in image.shape[1:])

    @cache
    def tile(channel, row, column):
        pixels = image[channel, row * side : (row + 1) * side, column * side : (column + 1) * side]
        return imagecodecs.zstd_encode(np.ascontiguousarray(pixels), 1)

    indices = np.ndindex(len(names), -(-height // side), -(-width // side))
    tifffile.imwrite(
        path,
        (tile(c % len(image), row % rows, column % columns) for c, row, column in indices),
        shape=(len(names), height, width),
        dtype=image.dtype,
        tile=(side, side),
        compression="zstd",
        bigtiff=True,
        metadata={"axes": "CYX", "Channel": {"Name": list(names)}},
    )
    return path


def write_zarr_slide(path, image, height, width):
    """The same slide as a zarr array in chunks of 1024 px, with each distinct one encoded once."""
    side = 1024
    rows, columns = (size // side for size in image.shape[1:])
    array = zarr.create_array(
        path,
        shape=(2, height, width),
        dtype=image.dtype,
        chunks=(1, side, side),
        dimension_names="cyx",
    )
    array[:, : rows * side, : columns * side] = image[:, : rows * side, : columns * side]
    for channel, row, column in np.ndindex(array.cdata_shape):
        if row >= rows or column >= columns:
            target = path / f"c/{channel}/{row}/{column}"
            target.parent.mkdir(exist_ok=True)
            shutil.copyfile(path / f"c/{channel}/{row % rows}/{column % columns}", target)
    return path


def write_fields(directory, image, count, shape=(520, 696)):
    """Small OME-TIFFs, cut from all over a two-channel image."""
    directory.mkdir()
    rng = np.random.default_rng(0)
    for number in range(count):
        y, x = (
            rng.integers(whole - part) for whole, part in zip(image.shape[1:], shape, strict=True)
        )
        metadata = {"axes": "CYX", "Channel": {"Name": ["DAPI", "FITC"]}}
        field = image[:, y : y + shape[0], x : x + shape[1]]
        tifffile.imwrite(directory / f"{number:04}.ome.tif", field, metadata=metadata)
    return directory


def mirror(image, side):
    """A square of any size, with no steps at the joins."""
    margins = [(0, 0)] * (image.ndim - 2) + [(0, max(side - size, 0)) for size in image.shape[-2:]]
    return np.ascontiguousarray(np.pad(image, margins, mode="symmetric")[..., :side, :side])
