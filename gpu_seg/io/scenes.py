"""A simulated scene as the files that a microscope and its truth would be."""

from pathlib import Path
from typing import Any

import tifffile

from gpu_seg.io.output_guard import OutputGuard
from gpu_seg.io.signatures import DEMO_FILES
from gpu_seg.simulate import Scene


def save_scene(
    directory: Path, scene: Scene, pixel_size: float, guard: OutputGuard | None = None
) -> Path:
    """Write an OME-TIFF with the channels DAPI and FITC, and its ground truth. Return its path."""
    image_path, labels_path, probes_path = (directory / name for name in DEMO_FILES)
    guard = guard or OutputGuard(overwrite=True)
    guard.check(image_path, labels_path, probes_path)
    metadata = {
        "axes": "CYX",
        "Channel": {"Name": ["DAPI", "FITC"]},
        "PhysicalSizeX": pixel_size,
        "PhysicalSizeY": pixel_size,
    }
    with guard.open(image_path) as file:
        options: dict[str, Any] = {"tile": (512, 512), "compression": "zstd", "ome": True}
        tifffile.imwrite(file, scene.image, metadata=metadata, **options)
    with guard.open(labels_path) as file:
        tifffile.imwrite(file, scene.labels, compression="zlib")
    with guard.open(probes_path) as file:
        scene.probes.to_csv(file, index=False)
    return image_path
