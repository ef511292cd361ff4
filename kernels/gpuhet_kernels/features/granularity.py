"""The granular spectrum of one compartment: the signal that openings of growing size remove."""

import numpy as np

from gpuhet_kernels.compiler.dialect import Array, helper, sync, team_kernel
from gpuhet_kernels.compiler.packs import larger, load, smaller, splat, store, total, where, width
from gpuhet_kernels.features.geometry import Part, region_of
from gpuhet_kernels.features.windows import OUTSIDE, cut_out, fill, inside, window_of

SIZES = 3  # openings by diamonds whose radii are 1, 2 and 4 steps
PLANES = 4  # the pixels, their erosion, and two that the dilations take turns with


@helper
def _erode(work: Array, source: int, target: int, count: int, across: int, down: int) -> None:
    """The least of each pixel and its four neighbours in the compartment."""
    sync()
    for at in range(source, source + count, width()):
        least = smaller(load(work, at - across), load(work, at + across))
        least = smaller(least, smaller(load(work, at - down), load(work, at + down)))
        least = where(inside(work, at), smaller(least, load(work, at)), splat(OUTSIDE))
        store(work, at + target - source, least)
    sync()


@team_kernel
def measure_granularity(
    item: int, pixels: Array, part: Part, step: int, work: Array, table: Array
) -> None:
    """Write the percentage of the signal above zero that each opening adds to the loss."""
    region = region_of(part, item)
    window = window_of(region, step)
    image, count, size, stride = window.start, window.length, window.size, window.stride
    cut_out(pixels, region, window, work)
    for plane in range(1, PLANES + 1):  # the rows between the planes' boxes
        fill(work, plane * size - image, 2 * image if plane < PLANES else image, OUTSIDE)
    zero = splat(0)
    signals, areas = zero, zero
    for at in range(image, image + count, width()):
        store(work, at, larger(load(work, at), zero))
        signals += where(inside(work, at), load(work, at), zero)
        areas += inside(work, at)
    signal, area = total(signals), total(areas)
    percent = np.float32(100) / signal if signal > 0 else np.float32(0)

    eroded, opened, spare = image + size, image + 2 * size, image + 3 * size
    source, radius, lost = image, 0, np.float32(0)
    for k in range(SIZES):
        while radius < 1 << k:
            _erode(work, source, spare, count, step, step * stride)
            eroded, spare = spare, eroded
            source = eroded
            radius += 1
        # A dilation is the erosion of the negative.
        for i in range(0, count, width()):
            negative = zero - load(work, eroded + i)
            store(work, opened + i, where(inside(work, image + i), negative, splat(OUTSIDE)))
        for _ in range(radius):
            _erode(work, opened, spare, count, step, step * stride)
            opened, spare = spare, opened
        losses = zero
        for i in range(0, count, width()):
            loss = load(work, image + i) + load(work, opened + i)
            losses += where(inside(work, image + i), loss, zero)
        before, lost = lost, total(losses)
        table[item, k] = (lost - before) * percent if area > 0 else np.float32(np.nan)
