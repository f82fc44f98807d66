import numpy as np
import pytest
from matplotlib.figure import Figure

import gpu_seg
from gpu_seg.io import rendering
from tests.helpers.fixtures import SCRIPT

pytestmark = pytest.mark.xdist_group("answers")


def test_summary_shows_counts_and_escapes_names(edge_case_result):
    for displayed in edge_case_result, gpu_seg.open_results(edge_case_result.folder.parent):
        html = displayed._repr_html_()
        assert f"<td>{len(edge_case_result.nuclei)}</td>" in html
        assert "<script" not in html
        assert "<img" not in html


def test_plot_shows_outlines_and_probes_in_table_coordinates(edge_case_result):
    axes = edge_case_result.plot((1000, 1200, 500, 500), ax=Figure().add_subplot())
    (image,) = axes.images
    assert image.get_extent() == [1199.5, 1299.5, 1099.5, 999.5]
    expected = rendering.find_boundaries(edge_case_result.labels[1000:, 1200:].compute())
    is_outline = (np.asarray(image.get_array()) == rendering.OUTLINE_COLOR).all(axis=2)
    assert not (is_outline & ~expected).any()
    assert is_outline.sum() > 0.7 * expected.sum() > 0  # a probe's ring crosses the outline
    assert SCRIPT in [text.get_text() for text in axes.get_legend().get_texts()]
    with pytest.raises(gpu_seg.InputError, match="has no id 9999"):
        edge_case_result.plot(id=9999)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["blue", "red", "green"], ["BLUE", "RED", "GREEN"]),
        (
            ["DAPI", "Cy5", "Cy3", "Texas Red", "FITC"],
            ["BLUE", "MAGENTA", "ORANGE", "RED", "GREEN"],
        ),
        (["0", "1", "SpectrumGreen"], ["BLUE", "RED", "GREEN"]),
    ],
)
def test_channels_get_the_color_of_their_dye(names, expected):
    assert rendering.get_channel_colors(names) == [getattr(rendering, name) for name in expected]
