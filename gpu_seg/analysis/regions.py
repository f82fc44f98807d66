"""Area, nucleus count and density of each annotated region."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from gpu_seg.io.results import Result

AVERAGED_COLUMNS = re.compile(r"(cell_|cytoplasm_)?(area|mean_)|probe|dab_")


class Region(NamedTuple):
    name: str
    class_name: str
    area_px: float
    nucleus_count: int
    """Usable or not, without the excluded ones."""
    excluded_count: int


def list_regions(result: Result) -> list[Region]:
    """Return the regions of a run with `regions`, and otherwise none."""
    stored = result.description.get("regions", ())
    excluded = Counter(result.excluded_objects["region"] if stored and result.excluded_ids else ())
    return [
        Region(
            name := each["name"],
            each["class"] or "",
            each["area"],
            each["nuclei"] - excluded[name],
            excluded[name],
        )
        for each in stored
    ]


def group_regions(result: Result) -> dict[str, list[Region]]:
    """Return the regions of each class, and then those of each name."""
    regions, groups = list_regions(result), defaultdict(list)
    for region in regions:
        groups[region.class_name].append(region)
    for region in regions:
        if region.name != region.class_name:
            groups[region.name].append(region)
    return {name: members for name, members in groups.items() if name}


def find_shared_regions(groups: Sequence[Sequence[Result]]) -> list[str]:
    """Return the region classes and names that occur in more than one of `groups`.

    A number, such as a mask's value, counts only if every result with regions has the same
    numbers. Otherwise it is an id that means nothing in another image.
    """
    names = {result: list(group_regions(result)) for group in groups for result in group}
    numberings = {frozenset(filter(str.isdecimal, own)) for own in names.values() if own}
    group_counts = Counter(
        name for group in groups for name in dict.fromkeys(n for r in group for n in names[r])
    )
    return [
        name
        for name, count in group_counts.items()
        if count > 1 and (len(numberings) == 1 or not name.isdecimal())
    ]


def compute_densities(results: Sequence[Result], in_micrometers: bool) -> dict[str, float]:
    """Return the nuclei per mm2, or per Mpx, of each region class and name, over `results`."""
    counts: Counter[str] = Counter()
    areas: dict[str, float] = defaultdict(float)
    for result in results:
        pixel_area = (result.field.pixel_side or np.nan) ** 2 if in_micrometers else 1.0
        for name, regions in group_regions(result).items():
            counts[name] += sum(region.nucleus_count for region in regions)
            areas[name] += sum(region.area_px for region in regions) * pixel_area / 1e6
    return {name: counts[name] / area for name, area in areas.items() if area > 0}


def summarize_result(result: Result, usable_only: bool) -> pd.DataFrame:
    """Return a row for all of `result`, then one for each region. `docs/use.md` has the columns."""
    regions = list_regions(result)
    areas = {region.name: region.area_px for region in regions}
    areas = {"": sum(areas.values()) or result.field.pixel_count} | areas
    stored = result.get_column_names("nuclei")
    measures = [name for name in stored if AVERAGED_COLUMNS.match(name)]
    has_regions = bool(regions)
    sums = pd.DataFrame(0.0, list(areas), ["nuclei", "usable", *measures])
    value_counts = pd.DataFrame(0.0, list(areas), measures)
    for nuclei in result.iter_batches("nuclei", ["usable", *measures, *["region"] * has_regions]):
        values = nuclei[measures].astype(float)
        values.loc[~nuclei["usable"] & usable_only] = np.nan
        values = values.assign(nuclei=1.0, usable=nuclei["usable"].astype(float))
        keys = [pd.Series("", nuclei.index)]
        keys += [nuclei["region"].astype(str)] if has_regions else []
        for groups in (values.groupby(key) for key in keys):
            sums += groups.sum().reindex_like(sums).fillna(0)
            value_counts += groups.count().reindex_like(value_counts).fillna(0)
    probe_counts = {"": result.metadata.counts["probes"]}
    probe_counts |= {each["name"]: each["probes"] for each in result.description.get("regions", ())}
    for nucleus in result.excluded_objects.to_dict("records") if result.excluded_ids else ():
        for name in {"", nucleus.get("region", "")}:
            probe_counts[name] -= sum(nucleus[f"probes_{each}"] for each in result.probe_channels)
    area_px = pd.Series(areas, dtype=float)
    area_mm2 = area_px * (result.field.pixel_side or np.nan) ** 2 / 1e6
    table = pd.DataFrame(
        {
            "result": result.name,
            "region": list(areas),
            "class": ["", *(region.class_name for region in regions)],
            "region_area": area_px,
            "region_area_mm2": area_mm2,
            "nuclei": sums["nuclei"].astype(int),
            "usable": sums["usable"].astype(int),
            "excluded": [len(result.excluded_ids), *(region.excluded_count for region in regions)],
            "probes": list(probe_counts.values()),
            "nuclei_per_mpx": 1e6 * sums["nuclei"] / area_px,
            "nuclei_per_mm2": sums["nuclei"] / area_mm2,
        }
    )
    means = (sums[measures] / value_counts).add_prefix("mean_")
    return pd.concat([table, means], axis=1).reset_index(drop=True)
