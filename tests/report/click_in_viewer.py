"""Usage: RESULT ID... Double-clicks each nucleus in napari, then saves `viewer.png`."""

import sys

import numpy as np

import gpu_seg
from gpu_seg.report.viewer import open_viewer


def click_nuclei(result_directory, *ids):
    from qtpy.QtCore import QPoint, Qt
    from qtpy.QtTest import QTest

    result = gpu_seg.open_results(result_directory)[0]
    viewer = open_viewer(result, int(ids[0]))
    canvas = viewer.window._qt_viewer.canvas.native
    QTest.qWait(300)
    for nucleus_id in ids:
        camera = viewer.scene.camera
        position = result.nuclei.set_index("id").loc[int(nucleus_id), ["y", "x"]].to_numpy(float)
        y, x = (position * result.field.pixel_size - camera.center[-2:]) * camera.zoom
        point = canvas.rect().center() + QPoint(*np.rint([x, y]).astype(int).tolist())
        QTest.mouseDClick(canvas, Qt.MouseButton.LeftButton, pos=point)
    QTest.qWait(300)
    viewer.screenshot("viewer.png", canvas_only=False, flash=False)
    print(viewer.window.dock_widgets["review"].text())
    viewer.close()


if __name__ == "__main__":
    click_nuclei(*sys.argv[1:])
