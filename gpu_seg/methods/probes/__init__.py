"""The detectors of probes."""

from collections.abc import Sequence

from gpu_seg.core.options import NucleiOptions
from gpu_seg.methods.probes.adaptive import AdaptiveProbeDetector
from gpu_seg.methods.probes.restif import RestifProbeDetector

PROBE_DETECTORS: dict[str, type[AdaptiveProbeDetector | RestifProbeDetector]] = {
    detector.name: detector for detector in (AdaptiveProbeDetector, RestifProbeDetector)
}
MAX_UNMIXED_CHANNELS = 5  # with more channels, only the probe channels are examined for crosstalk


def create_probe_detectors(
    options: NucleiOptions, channels: Sequence[int], nuclear_channel: int | None, channel_count: int
) -> tuple[AdaptiveProbeDetector | RestifProbeDetector, ...]:
    """Return a detector for each of the probe `channels` of a field with `channel_count`."""
    others = tuple(range(channel_count) if channel_count <= MAX_UNMIXED_CHANNELS else channels)
    create = PROBE_DETECTORS[options.method]
    return tuple(
        create(channel, options, nuclear_channel, others if channel != nuclear_channel else ())
        for channel in channels
    )
