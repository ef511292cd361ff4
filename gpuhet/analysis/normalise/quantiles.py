"""Align the control quantiles of one column between plates, as far as the wells support it.

There are three nested corrections: a gain, a straight line, and the whole curve. Each is made only
if the plates differ in it by more than replicate wells do, and is then shrunk by its noise.
"""

from typing import NamedTuple

import numpy as np

from gpuhet.analysis.arrays import Floats, Mask
from gpuhet.analysis.normalise.shrinkage import PlateTest, TwoWayLayout, sum_by

LEVELS = (np.arange(25) + 0.5) / 25  # the middle one is the median
N_KNOTS = len(LEVELS) + 3  # two below the controls, and one above
P_FIRST = 0.01  # some correction must be this significant, and then ...
P_FURTHER = 0.05  # ... the others need only this
SHAPE_DIMENSIONS = 2  # neighbouring quantiles move together, so a curve counts as this many values
VALLEY_WEIGHT = 3  # one cell's error in a quantile, beside the size of the value itself
MIN_SLOPE = 0.02  # of a fitted line, which must not reverse the order of the cells
NEAR_BOUND = 0.5  # a column within -1 to 1 is bounded there if its controls reach this far
SIGNAL = 4  # times as far above zero as they reach below it: the controls are more than noise
NEAR_ZERO = 0.02  # of the lowest knot: a column that is never negative bends to the origin there

# Sampling n cells moves the quantiles' levels by a Brownian bridge over sqrt(n). This is its root.
_BRIDGE = np.linalg.cholesky(np.minimum.outer(LEVELS, LEVELS) - np.outer(LEVELS, LEVELS)).T


class Alignment(NamedTuple):
    slopes: Floats  # (plates,)
    knots: Floats  # (plates, 2, N_KNOTS), NaN where the slope is all there is
    targets: Floats  # (populations, levels): the quantiles once aligned


def log_size(quantiles: Floats) -> Floats:
    """The log of a mean that suits skewed values, zeros and negatives, and follows a gain."""
    roots = np.sqrt(np.abs(quantiles)).mean(-1, keepdims=True)
    return np.asarray(2 * np.log(np.maximum(roots, 1e-3 * roots.mean())))


def _share_to_remove(test: PlateTest) -> Floats:
    return np.asarray(test.reliability * (test.p_value < P_FURTHER))


def _fit_gains(quantiles: Floats, layout: TwoWayLayout) -> tuple[Floats, PlateTest]:
    """The plates' gains, and their test."""
    roots, sizes = np.sqrt(np.abs(quantiles)), log_size(quantiles)
    test = layout.test(sizes, float(np.mean(4 * roots.var(1) / np.exp(sizes[:, 0]))))
    return np.exp(-layout.fit(sizes)[0][:, 0] * _share_to_remove(test)), test


class _Departures:
    """How the wells depart from their targets, as a line for each plate and what that leaves.

    Departures are relative to the size of the values, so that dim controls count like bright ones.
    """

    def __init__(self, quantiles: Floats, layout: TwoWayLayout, is_control: Floats) -> None:
        means = layout.means(layout.populations, quantiles)
        units = np.hypot(means, np.exp(log_size(means)))
        # A quantile in a valley of the density is poorly known, and counts less.
        steepness = np.gradient(means, LEVELS, axis=1)
        units = np.hypot(units, VALLEY_WEIGHT * steepness * np.sqrt(LEVELS * (1 - LEVELS)))
        relative = (quantiles - means[layout.populations]) / units[layout.populations]
        self.targets = np.sort(means + units * layout.fit(relative)[1] * is_control[:, None])
        gain, offset = self.targets / units, 1 / units
        counted = is_control[:, None] * gain
        pivot = (counted * offset).sum() / (counted * gain).sum()
        tilt = offset - pivot * gain  # the part of an offset that no gain can mimic
        size = np.sqrt((tilt**2 * is_control[:, None]).sum()) or 1.0
        basis = np.stack([gain, tilt / size], axis=2)  # (populations, levels, 2)

        of_well = basis[layout.populations]
        departures = (quantiles - self.targets[layout.populations]) / units[layout.populations]
        products = np.einsum("wl,wli->wi", departures, of_well)
        grams = np.einsum("gli,glj->gij", basis, basis)
        weights = layout.weights * is_control[layout.populations]
        normal = np.einsum("pg,gij->pij", layout.table * is_control, grams)
        sums = sum_by(layout.plates, products * weights[:, None], len(normal))
        lines = (np.linalg.pinv(normal, 1e-9, hermitian=True) @ sums[..., None])[..., 0]
        self.offsets = lines[:, 1] / size
        self.slopes = np.maximum(1 + lines[:, 0] - pivot * self.offsets, MIN_SLOPE)

        # What sampling one cell would do to each population's curve: (populations, levels, levels).
        jitter = _BRIDGE * (steepness / units)[:, None]
        shares = is_control / is_control.sum()
        jitter_tilt = shares @ ((jitter @ basis[..., 1:]) ** 2).sum((1, 2))
        self.line_test = layout.test(products[:, 1:], jitter_tilt)
        inverse = np.linalg.pinv(basis)
        off_line = np.eye(len(LEVELS)) - basis @ inverse
        shapes = departures - (products[:, None] @ inverse[layout.populations])[:, 0]
        jitter_shape = shares @ ((jitter @ off_line) ** 2).sum((1, 2))
        self.shape_test = layout.test(shapes, jitter_shape, SHAPE_DIMENSIONS)


def align(
    quantiles: Floats, layout: TwoWayLayout, is_control: Floats, span: tuple[float, float]
) -> Alignment:
    """Align the plates, given each well's (wells, levels) `quantiles`.

    `is_control` is 1 or 0 by population: the others only show the noise. `span` is the lowest and
    the highest value in the whole column.
    """
    n_plates = len(layout.sets)
    knots = np.full((n_plates, 2, N_KNOTS), np.nan)
    untouched = Alignment(np.ones(n_plates), knots, layout.means(layout.populations, quantiles))
    if not layout.comparisons:
        return untouched
    gains, gain_test = _fit_gains(quantiles, layout)
    scaled = quantiles * gains[layout.plates, None]
    departures = _Departures(scaled, layout, is_control)
    line_test, shape_test, targets = departures.line_test, departures.shape_test, departures.targets
    if min(gain_test.p_value, line_test.p_value, shape_test.p_value) >= P_FIRST:
        return untouched

    line_share, shape_share = _share_to_remove(line_test), _share_to_remove(shape_test)
    slopes, offsets = 1 + line_share * (departures.slopes - 1), line_share * departures.offsets
    lowest, highest = _bounds(span, targets[is_control > 0])
    bounded = np.isfinite(highest) or lowest == -1

    observed = np.zeros((*layout.table.shape, len(LEVELS)))
    observed[layout.plates, layout.populations] = layout.means(layout.groups, scaled)[layout.groups]
    # The width of a peak of noise about zero says nothing of the gain of stained cells.
    only_noise = targets[is_control > 0].max() < -SIGNAL * targets[is_control > 0].min()
    only_noise &= targets[is_control > 0].min() > -SIGNAL * targets[is_control > 0].max()
    moved = (line_share > 0) | (shape_share > 0) | ((bounded or only_noise) & (gains != 1))
    moved &= ~layout.fixed
    line = targets * slopes[:, None, None] + offsets[:, None, None]
    before = (line + shape_share[:, None, None] * (observed - line)) / gains[:, None, None]
    pairs = _pool(np.stack([before, targets + 0 * before], 1), layout.table * is_control > 0)
    knots[moved] = _complete(pairs[moved], (gains / slopes)[moved], lowest, highest)
    return Alignment(np.where(layout.fixed | only_noise, 1, gains / slopes), knots, targets)


def _bounds(span: tuple[float, float], controls: Floats) -> tuple[float, float]:
    """What a column cannot pass, to judge by its `span` and the quantiles of its `controls`."""
    within_one = span[0] >= -1 and span[1] <= 1
    highest = 1.0 if within_one and controls.max() > NEAR_BOUND else np.inf
    if span[0] >= 0:
        return 0.0, highest
    return -1.0 if within_one and controls.min() < -NEAR_BOUND else -np.inf, highest


def _pool(quantiles: Floats, present: Mask) -> Floats:
    """Pool each plate's controls, by sorting their (plates, 2, populations, levels) together."""
    pooled = np.where(present[:, None, :, None], quantiles, np.inf).reshape(len(present), 2, -1)
    last = present.sum(1) * len(LEVELS) - 1
    picks = np.linspace(0, last, len(LEVELS), axis=1).round().astype(int)
    return np.take_along_axis(np.sort(pooled), picks[:, None], 2)


def _complete(pairs: Floats, slopes: Floats, lowest: float, highest: float) -> Floats:
    """Add the knots that keep a column within its bounds, and give tied values one image."""
    before, after = pairs.clip(lowest, highest).transpose(1, 0, 2)
    ties = (np.diff(before, prepend=np.nan) != 0).cumsum() - 1
    after = (np.bincount(ties, after.ravel()) / np.bincount(ties))[ties].reshape(before.shape)
    pairs = np.stack([before, np.where(np.isin(before, (lowest, highest)), before, after)], 1)
    bottom = bend = pairs[..., 0]
    if np.isfinite(lowest):
        bottom = np.full_like(bend, lowest)
    if lowest == 0:  # follow the line below the controls until it nearly meets an axis
        direction = np.c_[np.ones(len(slopes)), slopes]
        bend = bend - (1 - NEAR_ZERO) * (bend / direction).min(1, keepdims=True) * direction
    top = np.full_like(bend, highest) if np.isfinite(highest) else pairs[..., -1]
    return np.dstack([bottom, bend, pairs, top])
