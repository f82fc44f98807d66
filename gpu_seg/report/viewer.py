"""A result as napari layers, with controls for its review. Only `open_viewer` needs napari."""

import logging
from dataclasses import dataclass, replace
from typing import Any

import dask.array
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpu_seg.core.errors import GpuSegError
from gpu_seg.core.geometry import Box
from gpu_seg.core.images import read_window
from gpu_seg.io import rendering
from gpu_seg.io.crops import CropReader
from gpu_seg.io.results import Result
from gpu_seg.io.writers.overview import read_overview
from gpu_seg.report.gallery import get_typical_radius
from gpu_seg.report.review import Review

type Layer = tuple[Any, dict[str, Any], str]
"""Data, keywords and layer type, as napari's plugins give them."""

MAX_READ_STRIDE = 8  # a view of a coarser level would decode most of a slide
MAX_PROBES = 200_000  # napari slows down with more points
IMAGE_CHUNK_PX = 512
TOP_LEVEL_SIDE_PX = 1024
RING_DIAMETER_PX = 9
CLOSE_UP_SIDE_PX = 400

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _ImageLevel:
    """Every `stride`-th pixel of a channel's box, from the input or from the stored overview."""

    result: Result
    channel: int
    stride: int
    overview: NDArray[Any]
    overview_stride: int

    ndim = 2

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.overview.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(-(-side // self.stride) for side in self.result.field.box.shape)

    def __getitem__(self, slices: tuple[slice, slice]) -> NDArray[Any]:
        stride = self.stride
        y, x = (np.arange(n)[part] * stride for n, part in zip(self.shape, slices, strict=True))
        if stride > MAX_READ_STRIDE or stride >= self.overview_stride or not y.size * x.size:
            rows, columns = y // self.overview_stride, x // self.overview_stride
            return self.overview.take(rows, 0, mode="clip").take(columns, 1, mode="clip")
        box = Box(int(y[0]), int(x[0]), int(y[-1]) + 1, int(x[-1]) + 1)
        return read_window(self.result.field.get_channel(self.channel), box)[
            ::stride, ::stride
        ].copy()


def create_layers(result: Result, center: tuple[float, float] | None = None) -> list[Layer]:
    """Return the lazy image pyramids, the labels with their measures, and the probes.

    Excluded objects are shown too. Of more than `MAX_PROBES`, those nearest to `center` are.
    """
    result = replace(result, excluded_ids=())
    result.check_input()
    field, frame = result.field, _get_frame(result)
    layers = _create_image_layers(result)
    if "cells" in result.metadata.label_images:
        levels = [level.to_dask() for level in result.open_label_image("cells")]
        layers.append(
            (levels, {"name": "cells", "multiscale": True, "opacity": 0.15, **frame}, "labels")
        )
    if result.has_objects:
        features = result.table(result.object_table).drop(columns="field")
        keywords = {"name": result.object_table, "multiscale": True, "opacity": 0.3, **frame}
        keywords["features"] = features.rename(columns={"id": "index"})
        layers.append(([level.to_dask() for level in result.pyramid], keywords, "labels"))
    if not result.probe_channels:
        return layers
    probes = _read_nearest_probes(result, center or field.box.middle)
    for name in result.probe_channels:
        own = probes[probes["channel"] == name].drop(columns=["channel", "field"])
        keywords = {
            "name": f"probes {name}",
            "features": own.reset_index(drop=True),
            "size": RING_DIAMETER_PX,
            "face_color": "transparent",
            "border_color": _to_hex(result.channel_colors[name]),
            "canvas_size_limits": (0, 10_000),  # napari's minimum size would hide a whole slide
            **frame,
        }
        layers.append((own[["y", "x"]].to_numpy(), keywords, "points"))
    return layers


def _get_frame(result: Result) -> dict[str, Any]:
    pixel_size = result.field.pixel_size
    return {"scale": pixel_size or (1.0, 1.0), "units": "um" if pixel_size else "px"}


def _to_hex(color: rendering.Color) -> str:
    return f"#{bytes(color).hex()}"


def _create_image_layers(result: Result) -> list[Layer]:
    field, frame, reader = result.field, _get_frame(result), CropReader(result)
    overviews, overview_stride = read_overview(result.folder)
    colormaps = {index: _to_hex(color) for index, color in reader.colors.items()}
    if reader.is_brightfield:
        names = ("red", "green", "blue") if len(overviews) > 2 else ("gray",)
        colormaps = dict(zip(overviews, names, strict=False))
    level_count = ((max(field.image_shape) - 1) // TOP_LEVEL_SIDE_PX).bit_length() + 1
    layers: list[Layer] = []
    for channel, overview in overviews.items():
        levels = [
            _ImageLevel(result, channel, 2**index, overview, overview_stride)
            for index in range(level_count)
        ]
        is_8_bit_color = reader.is_brightfield and overview.dtype == np.uint8
        keywords = {
            "name": field.channels[channel],
            "multiscale": True,
            "colormap": colormaps.get(channel, "gray"),
            "blending": "additive",
            "contrast_limits": (0, 255)
            if is_8_bit_color
            else reader.compute_display_range(channel, overview),
            "translate": tuple(np.multiply(field.box[:2], frame["scale"])),
            **frame,
        }
        arrays = [
            dask.array.from_array(each, IMAGE_CHUNK_PX, name=False, fancy=False) for each in levels
        ]
        layers.append((arrays, keywords, "image"))
    return layers


def _read_nearest_probes(result: Result, center: tuple[float, float]) -> pd.DataFrame:
    nearest: list[pd.DataFrame] = []
    for batch in result.iter_batches("probes"):
        distances = np.hypot(batch["y"] - center[0], batch["x"] - center[1])
        nearest.append(batch.assign(distance=distances))
        if sum(map(len, nearest)) > 2 * MAX_PROBES:
            nearest = [pd.concat(nearest, ignore_index=True).nsmallest(MAX_PROBES, "distance")]
    probes = pd.concat(nearest, ignore_index=True)
    return probes.nsmallest(MAX_PROBES, "distance").drop(columns="distance")


def import_napari() -> Any:
    try:
        import napari
    except ImportError:
        raise GpuSegError(
            'view needs napari: pip install ".[view]" in the gpu-seg directory'
        ) from None
    return napari


def open_viewer(result: Result, object_id: int | None = None) -> Any:
    """Return a napari viewer of `result`, centered on `object_id` if that is given."""
    review = Review(result)
    center = None if object_id is None else review.find_centroid(object_id)
    layers = create_layers(result, center)
    if result.metadata.counts.get("probes", 0) > MAX_PROBES:
        logger.info("Showing the %s probes nearest to the center of the view.", f"{MAX_PROBES:,}")
    viewer = import_napari().Viewer(title=f"gpu-seg: {result.name}")
    added = {}
    for data, keywords, layer_type in layers:
        if keywords.get("multiscale") and len(data) == 1:  # napari rejects labels of one level
            data, keywords = data[0], keywords | {"multiscale": False}
        added[keywords["name"], layer_type] = getattr(viewer, f"add_{layer_type}")(data, **keywords)
    viewer.canvas.overlays.scale_bar.visible = True
    if result.has_objects:
        labels = added[result.object_table, "labels"]
        _add_review_controls(viewer, review)
        viewer.layers.selection.active, labels.editable = labels, False
        viewer.reset_view()
        if center:
            labels.selected_label = object_id
            camera = viewer.scene.camera
            camera.center = tuple(np.multiply(center, labels.scale))
            camera.zoom = min(viewer.window.geometry()[2:]) / (CLOSE_UP_SIDE_PX * labels.scale[0])
    return viewer


def _add_review_controls(viewer: Any, review: Review) -> None:
    """Add a layer that marks the rejected objects, a status panel and the double-click action."""
    from qtpy.QtCore import Qt
    from qtpy.QtWidgets import QLabel

    result = review.result
    marks = viewer.add_points(
        ndim=2,
        name="rejected",
        symbol="x",
        size=max(1.5 * get_typical_radius(result), RING_DIAMETER_PX),
        face_color=_to_hex(rendering.EXCLUDED_COLOR),
        border_color="black",
        **_get_frame(result),
    )
    status = QLabel(wordWrap=True, textFormat=Qt.TextFormat.PlainText, margin=6)

    def update_display(message: str) -> None:
        marks.data = review.read_rejected()[["y", "x"]].to_numpy(np.float64)
        marks.selected_data, marks.editable = set(), False
        status.setText(f"{message} Rejected: {len(marks.data):,}, saved in {review.path.name}.")

    def toggle_clicked_object(_: Any, event: Any) -> None:
        try:
            if object_id := review.find_object(*marks.world_to_data(event.position)):
                action = "Rejected" if review.toggle(object_id) else "Restored"
                update_display(f"{action} id {object_id}.")
        except (GpuSegError, OSError) as error:
            status.setText(f"Error: {error}")

    update_display("Double-click a nucleus to reject it, and again to restore it.")
    viewer.mouse_double_click_callbacks[:] = [toggle_clicked_object]  # in place of napari's zoom
    viewer.window.add_dock_widget(status, name="review", area="bottom")
