"""Kernels, each written once for Numba and CuPy, beside the stages that launch them.

A stage is a function of a `Device` and of stacks: arrays of planes by y by x, each plane a
tile or a field. `cpu_reference` has a function of the same name and arguments for each stage.

Most of a tile is background. A stage that takes `spans`, the rows of `encode_runs` for the
pixels that matter to it, visits those and never looks at the rest.
"""
