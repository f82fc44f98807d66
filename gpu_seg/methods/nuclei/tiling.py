"""The tiles that nuclei of a given size need."""

from gpu_seg.tiling.grid import Tiling, round_up

HALO_RADII = 2.0
HALO_PX = 8
LARGE_RADIUS_PX = 18.0  # larger nuclei have a wider halo, and get tiles twice as long


def get_nucleus_tiling(radius: float, alignment: int) -> Tiling:
    """Return the tiling for nuclei of `radius` pixels."""
    halo = round_up(HALO_RADII * radius + HALO_PX, alignment)
    return Tiling(halo, alignment, tile_scale=2 if radius > LARGE_RADIUS_PX else 1)
