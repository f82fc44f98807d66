from hypothesis import given
from hypothesis import strategies as st

from gpu_seg.core.geometry import Box
from gpu_seg.tiling.grid import Grid, Tiling


@given(st.integers(1, 9000), st.integers(0, 8), st.integers(1, 40), st.integers(0, 200))
def test_windows_have_one_shape_and_their_halo(size, halo_steps, alignment, other_halo):
    grid = Grid.cover((size, 1), Tiling(halo_steps * alignment, alignment))
    boxes = grid.get_interiors(grid.tiles)
    interiors = [Box(*box) for box in boxes.tolist()]
    assert [box.top for box in interiors] == [0, *(box.bottom for box in interiors[:-1])]
    assert interiors[-1].bottom == size
    for halo in other_halo, grid.halo:
        windows = [Box(*box) for box in grid.get_windows(boxes, halo).tolist()]
        assert len({window.shape for window in windows}) == 1
        assert grid.get_window_box(grid.tiles, halo) == grid.bounds
        for row, (interior, window) in enumerate(zip(interiors, windows, strict=True)):
            tile, expanded = Box(row, 0, row + 1, 1), interior.expand(halo)
            assert window == window.intersect(grid.bounds) == grid.get_window_box(tile, halo)
            assert expanded.intersect(window) == expanded.intersect(grid.bounds)
            assert grid.find_tiles(interior) == tile
    assert not any(box.top % alignment for box in (*interiors, *windows))
