"""Spots and fibres in one compartment, from the principal curvatures of the smoothed image.

A curvature is positive where the image bends down. On a spot both are large; on a fibre, one is.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuhet_kernels.compiler.dialect import Array, helper, single_on_gpu, sync, team_kernel
from gpuhet_kernels.compiler.packs import (
    Pack,
    below,
    both,
    exceeds,
    first,
    larger,
    load,
    others,
    splat,
    store,
    total,
    where,
    width,
)
from gpuhet_kernels.features.geometry import Part, region_of
from gpuhet_kernels.features.windows import Window, copy_row, cut_out, inside, window_of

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


class SpotScale(NamedTuple):
    """The size of what is sought, in pixels."""

    sigma: float  # of the smoothing
    taps: Array  # half of that Gaussian
    noise_gain: float  # the curvature's noise after it, for pixel noise of 1
    widest: float  # the largest diameter of a spot
    reach: int  # and the radius at which that one stops bending down
    margin: int  # that a window needs for all this


@helper
def _bend(work: Array, at: int, step: int) -> Pack:
    return load(work, at) * np.float32(2) - load(work, at - step) - load(work, at + step)


@helper
def _smooth(work: Array, source: int, shift: int, count: int, taps: Array, step: int) -> None:
    for at in range(source, source + count, width()):
        sums = load(work, at) * taps[0]
        for t in range(1, taps.shape[0]):
            sums += (load(work, at - t * step) + load(work, at + t * step)) * taps[t]
        store(work, at + shift, sums)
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
        curvature = _mean_curvature(work, at + i * step, stride)
        share = 1.0 if curvature > 0 else last / (last - curvature)
        last, steps, level = curvature, steps + share, level + share * (work[at + i * step] - level)
        if curvature <= 0:
            break
    return steps if last <= 0 else np.inf, work[at] - level


@helper
def _profile(work: Array, at: int, stride: int, reach: int) -> tuple[float, float]:
    """A peak's mean radius and mean drop along four axes.

    The two halves of an axis are averaged, so a slope under the peak cancels. The radius is
    infinite if any axis lacks the `CONTRAST` of a spot.
    """
    radius, drop, axis = 0.0, 0.0, 0.0
    for k in range(8):
        step = 1 if k < 2 else stride + k // 2 - 2
        steps, fall = _inflection(work, at, stride, step * (1 - 2 * (k % 2)), reach)
        radius += steps * (1.0 if step == 1 or step == stride else DIAGONAL) / 8
        drop, axis = drop + fall / 8, axis * (k % 2) + fall / 2
        if k % 2 == 1 and axis < CONTRAST * np.abs(work[at]):
            radius = np.inf
            break
    return radius, drop


@helper
def _peaks(work: Array, at: int, stride: int, least: Any) -> Pack:
    """A mask of the local maxima above `least`. Of equal neighbours, the first counts."""
    up, down, value = at - stride, at + stride, load(work, at)
    earlier = larger(larger(load(work, up - 1), load(work, up)), load(work, up + 1))
    earlier = larger(larger(earlier, load(work, at - 1)), splat(least))
    later = larger(larger(load(work, down - 1), load(work, down)), load(work, down + 1))
    return both(exceeds(value, earlier), others(exceeds(larger(later, load(work, at + 1)), value)))


@helper
def _spot(
    work: Array, at: int, window: Window, scale: SpotScale, pixel: float
) -> tuple[float, float]:
    """The diameter and the light of the spot at a peak. The first is infinite if it is no spot."""
    weak, blur = work[at + window.size], scale.sigma * scale.sigma
    diameter, light = float(np.inf), 0.0
    if weak >= ROUNDNESS * (2 * _mean_curvature(work, at, window.stride) - weak):
        radius, drop = _profile(work, at, window.stride, scale.reach)
        # A Gaussian of variance v stops bending down at sqrt(2 v), at 1/e of its peak.
        variance = max(radius * radius / 2 - SAMPLING, blur)
        light = 2 * np.pi * variance * drop / (1 - 1 / np.e)
        if pixel - work[at] <= HOT_PIXEL * light:
            diameter = FWHM * np.sqrt(variance - blur)
    return diameter, light


@single_on_gpu
@team_kernel
def measure_spots(
    item: int, pixels: Array, part: Part, scale: SpotScale, work: Array, table: Array
) -> None:
    """Write the number of spots, their mean diameter and brightness, and the fibres' strength."""
    region = region_of(part, item)
    window = window_of(region, scale.margin)
    stride, size, margin, sigma = window.stride, window.size, scale.margin, scale.sigma
    image, zero, half = window.start + size, splat(0), np.float32(0.5)
    cut_out(pixels, region, window, work)
    for y in range(-margin, region.rows + margin + 1):
        top, left, at = region.top + y, region.left - margin, image + y * stride - margin
        copy_row(pixels, part, item, top, left, stride, np.float32(0), work, at)
    sync()

    # Shot noise grows with the signal, so each compartment has its own. It is taken between pixels
    # that are a spot's radius apart, since resampling and compression make neighbours alike.
    apart = int(1.5 * sigma + 0.5)
    areas, levels, bends = zero, zero, zero
    for row in range(image, image + window.length, stride):
        for at in range(row, row + region.columns, width()):
            mask, bend, down = inside(work, at - size), _bend(work, at, apart), apart * stride
            bend += bend - _bend(work, at - down, apart) - _bend(work, at + down, apart)
            areas += mask
            levels += mask * np.abs(load(work, at))
            bends += mask * np.abs(bend)
    area, signal = total(areas), total(levels)
    noise = scale.noise_gain * max(NOISE_PER_BEND * total(bends), ROUNDING * signal) / area

    # Smooth as far around the box as a spot's profile may reach.
    rim, taps = (scale.reach + 1) * stride + margin, scale.taps
    length = window.length + 2 * (scale.reach + 1) * stride
    _smooth(work, image - rim, size, length + stride, taps, stride)
    _smooth(work, image + size - rim + taps.shape[0] - 1, -size, length, taps, 1)

    # The flank of a spot and the shoulder of an edge also bend one way, but they slope.
    ridges, per_slope, floor = zero, splat(0.5 / sigma), splat(FIBRE_NOISE * noise)
    for row in range(image - stride, image + window.length + stride, stride):
        for at in range(row - 1, row + region.columns + 1, width()):
            xx, yy = _bend(work, at, 1) * half, _bend(work, at, stride) * half
            xy = load(work, at - stride - 1) + load(work, at + stride + 1)
            xy = (xy - load(work, at - stride + 1) - load(work, at + stride - 1)) * np.float32(0.25)
            gap = np.sqrt((xx - yy) * (xx - yy) + xy * xy)
            weak, strong = xx + yy - gap, xx + yy + gap
            store(work, at + size, weak)
            dx = load(work, at + 1) - load(work, at - 1)
            dy = load(work, at + stride) - load(work, at - stride)
            ridge = strong - np.abs(weak) - np.sqrt(dx * dx + dy * dy) * per_slope - floor
            ridges += where(inside(work, at - size), larger(ridge, zero), zero)
    sync()

    spots, diameters, brightness = 0.0, 0.0, 0.0
    for y in range(region.rows):
        for start in range(0, region.columns, width()):
            pack = image + y * stride + start
            mask = both(
                inside(work, pack - size), _peaks(work, pack + size, stride, SPOT_NOISE * noise)
            )
            place = first(mask)
            while place < width():
                v, u = region.top + y, region.left + start + place
                if min(v, u) > 0 and v < part.height - 1 and u < part.pitch - 1:  # no reflection
                    pixel = pixels[region.corner + y * part.pitch + start + place]
                    diameter, light = _spot(work, pack + place, window, scale, float(pixel))
                    if diameter <= scale.widest:
                        spots += 1
                        diameters, brightness = diameters + diameter, brightness + light
                place = first(both(mask, others(below(place + 1))))
    out, fibres = table[item], sigma * sigma * total(ridges) / signal if signal > 0 else 0.0
    if area > 0:
        out[0], out[1], out[2], out[3] = spots, diameters / spots, brightness / spots, fibres
