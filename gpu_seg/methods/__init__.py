"""The detectors of nuclei, probes and tissue, each written once against a back end."""
