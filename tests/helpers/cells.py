"""Runs with supplied labels, regions and cells, on tiles that are small enough to test seams."""

import json

import numpy as np
import tifffile
from lxml import etree
from shapely.geometry import mapping

import gpu_seg
from gpu_seg.backends import get_backend
from tests.helpers.pipeline import limit_blocks
from tests.helpers.results import read_stored_labels, read_table
from tests.helpers.scenes import draw_ellipses, make_two_channel_scene

TILE_PX = 96
SHAPE = (300, 410)


def make_labeled_scene(shape=SHAPE):
    """Return a (2, height, width) image of nuclei with one probe each, and their labels."""
    image, centres = make_two_channel_scene(shape, step=37)
    return image, draw_ellipses(shape, centres)


def write_labels(path, labels):
    path.parent.mkdir(parents=True, exist_ok=True)
    tifffile.imwrite(path, labels, photometric="minisblack")
    return path


def write_annotations(path, *features):
    """Write pairs of a shapely geometry and its properties, as QuPath does."""
    items = [
        {
            "type": "Feature",
            "geometry": mapping(geometry),
            "properties": {"objectType": "annotation"} | properties,
        }
        for geometry, properties in features
    ]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": items}))
    return path


def run_field(image_path, output_directory, block_tiles=None, **options):
    """Return the result directory of one field, from blocks of up to `block_tiles` tiles."""
    if block_tiles:
        options["backend"] = limit_blocks(get_backend("cpu"), block_tiles * TILE_PX**2)
    (outcome,) = gpu_seg.run(image_path, output_directory, **{"report": False} | options)
    return outcome.folder


def restore_source_ids(directory):
    """Return a result's labels with each nucleus's `source_id`."""
    ids = read_table(directory)["source_id"].to_numpy()
    return np.append(np.zeros(1, ids.dtype), ids)[read_stored_labels(directory)]


def export_valid_xml(directory, output_directory):
    """Export a result as XML, assert that it matches the schema, and return its root."""
    path, schema = gpu_seg.export(directory, output_directory, format="xml")
    tree = etree.parse(path)
    etree.XMLSchema(file=schema).assertValid(tree)
    return tree.getroot()
