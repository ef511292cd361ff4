"""The granular spectrum of one compartment: the signal that openings of growing size remove."""

import numpy as np

from gpuhet_kernels.compiler.dialect import Array, helper, sync, team_kernel
from gpuhet_kernels.compiler.packs import (
    first_aligned,
    keep_rolled,
    larger,
    load,
    smaller,
    splat,
    store,
    total,
    where,
    width,
)
from gpuhet_kernels.features.windows import OUTSIDE, clear, cut_out, inside, window_shape

SIZES = 3  # openings by diamonds whose radii are 1, 2 and 4 steps
PLANES = 4  # the pixels, their erosion, and two that the dilations take turns with


@helper
def _erode(work: Array, source: int, target: int, count: int, across: int, down: int) -> None:
    """The least of each pixel and its four neighbours in the compartment."""
    sync()
    for at in range(source, source + count, width()):
        keep_rolled()
        least = smaller(load(work, at - across), load(work, at + across))
        least = smaller(least, smaller(load(work, at - down), load(work, at + down)))
        least = where(inside(work, at), smaller(least, load(work, at)), splat(OUTSIDE))
        store(work, at + target - source, least)
    sync()


@team_kernel
def measure_granularity(
    item: int,
    pixels: Array,
    labels: Array,
    holes: Array,
    hollow: bool,
    pitch: int,
    regions: Array,
    step: int,
    work: Array,
    table: Array,
    column: int,
) -> None:
    """Write the percentage of the signal above zero that each opening adds to the loss."""
    region, zero = regions[item], splat(0)
    stride, start, stop, size = window_shape(region, step)
    origin, count = first_aligned(work), stop - start
    for plane in range(origin, origin + PLANES * size, size):
        keep_rolled()
        clear(work, plane, plane + start)
        clear(work, plane + stop, plane + size)
    image = origin + start
    cut_out(pixels, labels, holes, hollow, pitch, region, work, image, stride)
    signals, areas = zero, zero
    for at in range(image, image + count, width()):
        keep_rolled()
        store(work, at, larger(load(work, at), zero))
        signals += where(inside(work, at), load(work, at), zero)
        areas += inside(work, at)
    signal, area = total(signals), total(areas)
    percent = np.float32(100) / signal if signal > 0 else np.float32(0)

    eroded, opened, spare = image + size, image + 2 * size, image + 3 * size
    source, radius, lost = image, 0, np.float32(0)
    for k in range(SIZES):
        keep_rolled()
        while radius < 1 << k:
            _erode(work, source, spare, count, step, step * stride)
            eroded, spare = spare, eroded
            source = eroded
            radius += 1
        # A dilation is the erosion of the negative.
        for i in range(0, count, width()):
            keep_rolled()
            negative = zero - load(work, eroded + i)
            store(work, opened + i, where(inside(work, image + i), negative, splat(OUTSIDE)))
        for _ in range(radius):
            _erode(work, opened, spare, count, step, step * stride)
            opened, spare = spare, opened
        losses = zero
        for i in range(0, count, width()):
            keep_rolled()
            loss = load(work, image + i) + load(work, opened + i)
            losses += where(inside(work, image + i), loss, zero)
        before, lost = lost, total(losses)
        table[item, column + k] = (lost - before) * percent if area > 0 else np.float32(np.nan)
