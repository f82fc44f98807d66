"""Columns in micrometres."""

from gpu_seg.core.columns import Columns


def convert_to_micrometres(columns: Columns, pixel_size: tuple[float, float] | None) -> Columns:
    """Return `<name>_um` for each length in `columns`, and `area_um2`. None without a size.

    Where pixels are not square, a length with no direction uses the square of equal area.
    """
    if not pixel_size:
        return {}
    size_y, size_x = pixel_size
    scales = {
        **dict.fromkeys(("y", "top", "bottom"), size_y),
        **dict.fromkeys(("x", "left", "right"), size_x),
        **dict.fromkeys(
            ("perimeter", "concavity_depth", "mean_thickness"), (size_y * size_x) ** 0.5
        ),
    }
    lengths = {f"{name}_um": columns[name] * scales[name] for name in columns if name in scales}
    return lengths | {"area_um2": columns["area"] * (size_y * size_x)}
