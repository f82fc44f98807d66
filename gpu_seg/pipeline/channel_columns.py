"""The intensity columns of the nucleus table, from whichever pass has measured each channel."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from gpu_seg.core.columns import Columns
from gpu_seg.measure import intensity
from gpu_seg.pipeline.workflows.base import Frame, Objects

if TYPE_CHECKING:
    from gpu_seg.pipeline.compartments import CompartmentPass


def get_channel_columns(
    frame: Frame, objects: Objects, measured: Sequence[int], second_pass: "CompartmentPass | None"
) -> Columns:
    """Return the columns of every channel in the nucleus, followed by those of the cells.

    `measured` has the channels in the columns of `objects`, in their order.
    """
    # Blocks without a fragment skip the extra channels, so a part without objects lacks them.
    by_channel = dict.fromkeys(measured, intensity.Intensities(*np.empty((3, 0))))
    by_channel |= zip(measured, intensity.list_intensities(objects.columns), strict=False)
    if second_pass:
        nuclei, cytoplasms = second_pass.load_compartments(objects)
        by_channel = nuclei.intensities | by_channel
    area = objects.columns["moments"][:, 0]
    columns: Columns = {}
    for channel, name in enumerate(frame.channel_names):
        columns |= intensity.get_nucleus_columns(name, by_channel[channel], area)
    if not second_pass or second_pass.expansion is None:
        return columns

    areas = {"cell_area": area + cytoplasms.area, "cytoplasm_area": cytoplasms.area}
    columns |= areas
    if frame.pixel_size:
        columns |= {f"{key}_um2": value * np.prod(frame.pixel_size) for key, value in areas.items()}
    for channel, name in enumerate(frame.channel_names):
        parts = by_channel[channel], cytoplasms.intensities[channel]
        columns |= intensity.get_cell_columns(name, *parts, *areas.values())
    return columns
