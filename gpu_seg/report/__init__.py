"""Display of results: HTML pages, SVG figures, image galleries and the napari viewer."""
