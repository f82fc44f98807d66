"""Scores against ground truth, checks against the reference, and timings."""
