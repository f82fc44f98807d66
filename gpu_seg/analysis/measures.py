"""The measures that statistics describe, and their values in stored results."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpu_seg.analysis.histograms import StreamingHistogram
from gpu_seg.analysis.regions import group_regions
from gpu_seg.io.results import Result

AREA_PX, AREA_UM2 = "area (px)", "area (um2)"
PROBE_COUNT = "probes per nucleus"
PROBE_INTENSITY = "probe intensity"
TOTAL_INTENSITY = "probe intensity per nucleus"
DENSITY_MPX, DENSITY_MM2 = "nuclei per Mpx", "nuclei per mm2"


class Measure(NamedTuple):
    name: str
    channel: str = ""
    region: str = ""
    """Empty for all of a result's nuclei."""

    @property
    def title(self) -> str:
        name = self.name.replace("um2", "µm²").replace("mm2", "mm²")
        channel, region = f", channel {self.channel}", f", region {self.region}"
        return name + channel * bool(self.channel) + region * bool(self.region)


def get_fraction_name(min_count: int) -> str:
    return f"fraction with at least {min_count} signal{'s' * (min_count != 1)}"


@dataclass(frozen=True)
class MeasureSet:
    """The measures of one comparison.

    Attributes
    ----------
    channels
        The probe channels.
    in_micrometers
        Whether areas are in um2. Every result must then have a pixel size.
    min_signals
        The values of N for the fraction of nuclei with at least N signals.
    columns
        Further numeric columns of the nuclei table.
    regions
        Up to 31 region names or classes, in which each measure is also taken separately.
    """

    channels: Sequence[str]
    in_micrometers: bool = False
    min_signals: Sequence[int] = ()
    columns: Sequence[str] = ()
    regions: Sequence[str] = ()

    @property
    def area(self) -> Measure:
        return Measure(AREA_UM2 if self.in_micrometers else AREA_PX)

    @property
    def density_name(self) -> str:
        return DENSITY_MM2 if self.in_micrometers else DENSITY_MPX

    def create_histograms(self, unit_count: int = 1) -> dict[Measure, StreamingHistogram]:
        """Return an empty histogram for each measure, in the order of a table's rows."""
        fractions = list(map(get_fraction_name, self.min_signals))
        names = PROBE_COUNT, PROBE_INTENSITY, TOTAL_INTENSITY, *fractions
        overall = [Measure(name, channel) for channel in self.channels for name in names]
        overall += [self.area, *map(Measure, self.columns)]
        regional = [
            measure._replace(region=region)
            for region in self.regions
            for measure in (*overall, Measure(self.density_name))
        ]
        return {
            measure: StreamingHistogram(unit_count, measure.name in (PROBE_COUNT, *fractions))
            for measure in (*overall, *regional)
        }

    def iter_values(
        self, result: Result, usable_only: bool
    ) -> Iterator[tuple[Measure, NDArray[Any], NDArray[Any]]]:
        """Yield batches of a measure's values in `result`, with the ids of their nuclei."""
        channels = [name for name in self.channels if name in result.probe_channels]
        stored = result.get_column_names("nuclei") if self.columns else []
        columns = {self.area: "area_um2" if self.in_micrometers else "area"}
        columns |= {Measure(name): name for name in self.columns if name in stored}
        for channel in channels:
            columns[Measure(PROBE_COUNT, channel)] = f"probes_{channel}"
            columns[Measure(TOTAL_INTENSITY, channel)] = f"probe_intensity_{channel}"
        groups = group_regions(result) if self.regions else {}
        members = {name: [r.name for r in groups[name]] for name in self.regions if name in groups}
        # By id: bit 0 is set if the nucleus is included, and bit n if it is in member n.
        flags = np.zeros(result.metadata.counts["nuclei"] + 1, np.uint32)

        def split_by_region(
            measure: Measure, values: NDArray[Any], ids: NDArray[Any]
        ) -> Iterator[tuple[Measure, NDArray[Any], NDArray[Any]]]:
            own_flags = flags[ids]
            for bit, region in enumerate(["", *members]):
                inside = (own_flags & (1 << bit)) > 0
                yield measure._replace(region=region), values[inside], ids[inside]

        names = dict.fromkeys(["id", "usable", *columns.values(), *["region"] * bool(members)])
        for nuclei in result.iter_batches("nuclei", list(names)):
            ids = nuclei["id"].to_numpy()
            flags[ids] = 1
            for bit, region_names in enumerate(members.values(), 1):
                flags[ids[nuclei["region"].isin(region_names).to_numpy()]] |= 1 << bit
            flags[ids] *= nuclei["usable"].to_numpy() | (not usable_only)
            for measure, column in columns.items():
                values = nuclei[column].to_numpy(np.float64, na_value=np.nan)
                yield from split_by_region(measure, values, ids)
                for count in self.min_signals if measure.name == PROBE_COUNT else ():
                    fraction = Measure(get_fraction_name(count), measure.channel)
                    yield from split_by_region(fraction, values >= count, ids)
        probe_columns = ["channel", "nucleus", "intensity"]
        for probes in result.iter_batches("probes", probe_columns) if channels else ():
            ids, intensities = probes["nucleus"].to_numpy(), probes["intensity"].to_numpy()
            for channel in channels:
                own = (probes["channel"] == channel).to_numpy()
                measure = Measure(PROBE_INTENSITY, channel)
                yield from split_by_region(measure, intensities[own], ids[own])
