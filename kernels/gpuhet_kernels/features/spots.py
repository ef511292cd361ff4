"""Spots and fibres in one compartment, from the principal curvatures of the smoothed image.

A curvature is positive where the image bends down. On a spot both are large; on a fibre, one is.
"""

from typing import Any

import numpy as np

from gpuhet_kernels.compiler.dialect import Array, helper, single_on_gpu, sync, team_kernel
from gpuhet_kernels.compiler.packs import (
    Pack,
    below,
    both,
    exceeds,
    first,
    first_aligned,
    keep_rolled,
    larger,
    load,
    magnitude,
    others,
    root,
    splat,
    store,
    total,
    where,
    width,
)
from gpuhet_kernels.features.geometry import LEFT, ORIGIN, TOP
from gpuhet_kernels.features.windows import copy_row, cut_out, inside, mirror, window_shape

PLANES = 3  # the compartment; the pixels, and then their smoothed image; and one to work in
SPOT_NOISE = 5.0  # noise levels that a spot's weaker curvature exceeds
FIBRE_NOISE = 2.0  # noise levels that are taken off a fibre's curvature
ROUNDNESS = 0.4  # a spot's weaker curvature over its stronger; the end of a fibre has 0.3
CONTRAST = 0.15  # of its level: a spot's drop along every axis, which mere grain does not reach
HOT_PIXEL = 0.45  # of a peak's light: more in one pixel did not come through the optics
SAMPLING = 0.45  # square pixels that differences and interpolation add to a measured variance
ROUNDING = 1e-5  # of the mean level: the noise of an image that has none but float32's
NOISE_PER_BEND = (np.pi / 2) ** 0.5 / 6  # Immerkaer's: a standard deviation from the mean size
DIAGONAL = 2**0.5
FWHM = 2.3548  # sigmas of a Gaussian


@helper
def _bend(work: Array, at: int, step: int) -> Pack:
    return load(work, at) * np.float32(2) - load(work, at - step) - load(work, at + step)


@helper
def _smooth(work: Array, source: int, target: int, count: int, taps: Array, step: int) -> None:
    for at in range(source, source + count, width()):
        keep_rolled()
        sums = load(work, at) * taps[0]
        for t in range(1, taps.shape[0]):
            keep_rolled()
            sums += (load(work, at - t * step) + load(work, at + t * step)) * taps[t]
        store(work, at + target - source, sums)
    sync()


@helper
def _mean_curvature(work: Array, at: int, stride: int) -> float:
    around = work[at - 1] + work[at + 1] + work[at - stride] + work[at + stride]
    return 2 * float(work[at]) - float(around) / 2


@helper
def _inflection(work: Array, at: int, stride: int, step: int, reach: int) -> tuple[float, float]:
    """After how many steps from a peak the image stops bending down, and its drop until there.

    The steps are infinite if it does not stop within `reach`.
    """
    last, steps, level = _mean_curvature(work, at, stride), 0.0, float(work[at])
    for i in range(1, reach + 1):
        keep_rolled()
        curvature = _mean_curvature(work, at + i * step, stride)
        share = 1.0 if curvature > 0 else last / (last - curvature)
        last, steps, level = curvature, steps + share, level + share * (work[at + i * step] - level)
        if curvature <= 0:
            break
    return steps if last <= 0 else np.inf, work[at] - level


@helper
def _profile(work: Array, at: int, stride: int, reach: int) -> tuple[float, float, float]:
    """A peak's mean radius and mean drop along four axes, and the least of the four drops.

    The two halves of an axis are averaged, so a slope under the peak cancels.
    """
    radius, drop, least, axis = 0.0, 0.0, np.inf, 0.0
    for k in range(8):
        keep_rolled()
        step = 1 if k < 2 else stride + k // 2 - 2
        steps, fall = _inflection(work, at, stride, step * (1 - 2 * (k % 2)), reach)
        radius += steps * (1.0 if step == 1 or step == stride else DIAGONAL) / 8
        drop, axis = drop + fall / 8, axis + fall / 2
        if k % 2 == 1:
            least, axis = min(least, axis), 0.0
    return radius, drop, least


@helper
def _peaks(work: Array, at: int, stride: int, least: Any) -> Pack:
    """A mask of the local maxima above `least`. Of equal neighbours, the first counts."""
    up, down, value = at - stride, at + stride, load(work, at)
    earlier = larger(larger(load(work, up - 1), load(work, up)), load(work, up + 1))
    earlier = larger(larger(earlier, load(work, at - 1)), splat(least))
    later = larger(larger(load(work, down - 1), load(work, down)), load(work, down + 1))
    return both(exceeds(value, earlier), others(exceeds(larger(later, load(work, at + 1)), value)))


@single_on_gpu
@team_kernel
def measure_spots(
    item: int,
    pixels: Array,
    labels: Array,
    holes: Array,
    hollow: bool,
    pitch: int,
    regions: Array,
    margin: int,
    height: int,
    sigma: float,
    widest: float,
    taps: Array,
    noise_gain: float,
    work: Array,
    table: Array,
    column: int,
) -> None:
    """Write the number of spots, their mean diameter and brightness, and the fibres' strength.

    `taps` is half of the Gaussian, which turns pixel noise of 1 into `noise_gain` of curvature.
    `widest` is the largest diameter of a spot.
    """
    region, out, zero, half = regions[item], table[item], splat(0), np.float32(0.5)
    stride, start, stop, size = window_shape(region, margin)
    part, count = first_aligned(work) + start, stop - start
    image, spare = part + size, part + 2 * size
    cut_out(pixels, labels, holes, hollow, pitch, region, work, part, stride)
    for y in range(-margin, count // stride + margin + 1):
        row, at = region[ORIGIN] + mirror(region[TOP] + y, height) * pitch, image + y * stride
        copy_row(
            pixels, row, pitch, region[LEFT] - margin, stride, np.float32(0), work, at - margin
        )
    sync()

    # Shot noise grows with the signal, so each compartment has its own. It is taken between pixels
    # that are a spot's radius apart, since resampling and compression make neighbours alike.
    apart = int(1.5 * sigma + 0.5)
    areas, levels, bends = zero, zero, zero
    for at in range(image, image + count, width()):
        keep_rolled()
        mask, bend = inside(work, at - size), _bend(work, at, apart) * np.float32(2)
        bend -= _bend(work, at - apart * stride, apart) + _bend(work, at + apart * stride, apart)
        areas += mask
        levels += mask * magnitude(load(work, at))
        bends += mask * magnitude(bend)
    area, signal = total(areas), total(levels)
    noise = noise_gain * max(NOISE_PER_BEND * total(bends), ROUNDING * signal) / area

    # Smooth as far around the box as a spot's profile may reach.
    reach = margin - taps.shape[0] - 1
    rim, length = (reach + 1) * stride + margin, count + 2 * (reach + 1) * stride
    _smooth(work, image - rim, spare - rim, length + stride, taps, stride)
    rim -= taps.shape[0] - 1
    _smooth(work, spare - rim, image - rim, length, taps, 1)

    # The flank of a spot and the shoulder of an edge also bend one way, but they slope.
    ridges, per_slope, floor = zero, splat(0.5 / sigma), splat(FIBRE_NOISE * noise)
    for at in range(image - stride, image + count + stride, width()):
        keep_rolled()
        xx, yy = _bend(work, at, 1) * half, _bend(work, at, stride) * half
        xy = load(work, at - stride - 1) + load(work, at + stride + 1)
        xy = (xy - load(work, at - stride + 1) - load(work, at + stride - 1)) * np.float32(0.25)
        gap = root((xx - yy) * (xx - yy) + xy * xy)
        weak, strong = xx + yy - gap, xx + yy + gap
        store(work, at + size, weak)
        if at >= image and at < image + count:
            dx = load(work, at + 1) - load(work, at - 1)
            dy = load(work, at + stride) - load(work, at - stride)
            ridge = strong - magnitude(weak) - root(dx * dx + dy * dy) * per_slope - floor
            ridges += where(inside(work, at - size), larger(ridge, zero), zero)
    sync()

    spots, diameters, brightness = 0.0, 0.0, 0.0
    for i in range(0, count, width()):
        keep_rolled()
        mask = both(inside(work, part + i), _peaks(work, spare + i, stride, SPOT_NOISE * noise))
        place = first(mask)
        while place < width():
            at, lesser = image + i + place, work[spare + i + place]
            curvature = _mean_curvature(work, at, stride)
            y, x = region[TOP] + i // stride, region[LEFT] + i % stride + place
            whole = min(y, x) > 0 and y < height - 1 and x < pitch - 1  # or it may be a reflection
            if whole and lesser >= ROUNDNESS * (2 * curvature - lesser):
                radius, drop, least = _profile(work, at, stride, reach)
                # A Gaussian of variance v stops bending down at sqrt(2 v), at 1/e of its peak.
                variance = max(radius * radius / 2 - SAMPLING, sigma * sigma)
                diameter = FWHM * np.sqrt(variance - sigma * sigma)
                light = 2 * np.pi * variance * drop / (1 - 1 / np.e)
                hot = pixels[region[ORIGIN] + y * pitch + x] - work[at] > HOT_PIXEL * light
                if least >= CONTRAST * np.abs(work[at]) and diameter <= widest and not hot:
                    spots += 1
                    diameters += diameter
                    brightness += light
            place = first(both(mask, others(below(place + 1))))
    fibres = sigma * sigma * total(ridges) / signal if signal > 0 else 0.0
    out[column] = spots if area > 0 else np.nan
    out[column + 1] = diameters / spots
    out[column + 2] = brightness / spots
    out[column + 3] = fibres if area > 0 else np.nan
