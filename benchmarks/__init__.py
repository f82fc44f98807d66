"""Accuracy, speed and memory beside other tools. `python -m benchmarks --help` lists the parts."""
