"""The detectors of nuclei."""

from gpu_seg.methods.nuclei.adaptive import AdaptiveDetector
from gpu_seg.methods.nuclei.restif import RestifDetector

NUCLEUS_DETECTORS: dict[str, type[AdaptiveDetector | RestifDetector]] = {
    detector.name: detector for detector in (AdaptiveDetector, RestifDetector)
}
