"""Files as microscopes and other programs write them."""

import tifffile
import zarr


def write_ome_tiff(path, image, names=("DAPI", "FITC"), pixel_size=0.5, axes="CYX", **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    metadata = {"axes": axes, "Channel": {"Name": list(names)}}
    if pixel_size:
        metadata |= {"PhysicalSizeX": pixel_size, "PhysicalSizeY": pixel_size}
    tifffile.imwrite(path, image, ome=True, photometric="minisblack", metadata=metadata, **options)
    return path


def write_ome_zarr(path, image, version="0.5", names=("DAPI", "FITC"), level="0", **layout):
    """A CYX image with pixels of 0.5 um, written by hand from the specification."""
    space = [{"name": name, "type": "space", "unit": "micrometer"} for name in "yx"]
    steps = [{"type": "scale", "scale": [1, 0.5, 0.5]}]
    pyramid = {
        "axes": [{"name": "c", "type": "channel"}, *space],
        "datasets": [{"path": level, "coordinateTransformations": steps}],
    }
    ome = {"multiscales": [pyramid], "omero": {"channels": [{"label": name} for name in names]}}
    group = create_zarr_group(path, ome, version)
    group.create_array(level, data=image, **layout)
    return path


def create_zarr_group(path, ome, version="0.5"):
    if version == "0.4":
        return zarr.open_group(path, mode="a", zarr_format=2, attributes=ome)
    return zarr.open_group(path, mode="a", attributes={"ome": ome | {"version": version}})
