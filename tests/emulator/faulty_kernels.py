"""Kernels with bugs that only a GPU would show."""

from gpu_seg.kernels.intrinsics import (
    atomic_add,
    atomic_min,
    f64,
    first_item,
    first_lane,
    i32,
    item_step,
    rawkernel,
    warp_sum,
)


@rawkernel
def read_out_of_bounds(values):
    for index in range(first_item(), values.shape[0], item_step()):
        values[index] = values[index + 1]


@rawkernel
def depend_on_thread_order(values):
    for index in range(first_item() + 1, values.shape[0], item_step()):
        values[index] = values[index - 1] + 1


@rawkernel
def check_then_set(values):
    for _ in range(first_item(), values.shape[0], item_step()):
        if values[0] == 0:
            atomic_min(values, 0, i32(-1))
            atomic_add(values, 1, i32(1))


@rawkernel
def sum_on_one_lane(values):
    if first_lane() == 0:
        values[0] = i32(warp_sum(f64(1.0)))
