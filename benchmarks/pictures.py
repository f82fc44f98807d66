"""Draw the manual's pictures from simulated fields: `python -m benchmarks.pictures`."""

from pathlib import Path

import numpy as np
from scipy import ndimage

from benchmarks.accuracy import simulated_fields
from gpu_seg import find_probes, segment_nuclei
from gpu_seg.io import rendering
from gpu_seg.simulate import simulate_field
from gpu_seg.validation.metrics import CORRECT_IOU

FOLDER = Path(__file__).parents[1] / "docs" / "pictures"
CROP_PX = 240
FAILURES = 4


def _outlined(channels, labels):
    picture = rendering.blend_channels(list(map(rendering.scale_intensity, channels)))
    picture[rendering.find_boundaries(labels)] = rendering.OUTLINE_COLOR
    return picture


def _result():
    image = simulate_field(7, nuclei=12, shape=(360, 1100)).image
    labels = segment_nuclei(image[0])
    picture, probes = _outlined(image, labels), find_probes(image[1], labels)
    rendering.draw_rings(picture, probes[["y", "x"]].to_numpy(), rendering.GREEN)
    return picture


def _failures():
    """The first wrong nucleus of each field, with its truth above what was found."""
    for scene in simulated_fields():
        labels = segment_nuclei(scene.image[0])
        for nucleus in range(1, scene.labels.max() + 1):
            true = scene.labels == nucleus
            found = (labels == np.bincount(labels[true]).argmax()) & (labels > 0)
            if np.sum(true & found) <= CORRECT_IOU * np.sum(true | found):
                corner = np.array(ndimage.center_of_mass(true | found), int) - CROP_PX // 2
                y, x = np.clip(corner, 0, np.subtract(labels.shape, CROP_PX))
                both = (_outlined(scene.image[:1], each) for each in (scene.labels, labels))
                crops = [each[y : y + CROP_PX, x : x + CROP_PX] for each in both]
                yield np.vstack([np.pad(crop, ((2, 2), (2, 2), (0, 0))) for crop in crops])
                break


if __name__ == "__main__":
    rendering.save_image(FOLDER / "result.jpg", _result())
    rendering.save_image(FOLDER / "failures.jpg", np.hstack(list(_failures())[:FAILURES]))
