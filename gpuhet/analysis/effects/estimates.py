"""Each population's difference from the controls, with an error that matches the design.

The same estimate is made at each level at which a treatment is repeated: its wells, its units, and
its blocks. The widest interval holds.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from gpuhet.analysis.arrays import Codes, Floats, Mask, by_columns
from gpuhet.analysis.design.structure import combine, count_within, first_of_each
from gpuhet.analysis.effects import inference
from gpuhet.analysis.effects.layout import Layout
from gpuhet.analysis.effects.position import shown_terms
from gpuhet.analysis.linear import MAX_ALIASING, LinearModel, indicator

NO_CELLS, NO_CONTROL_CELLS, CONFOUNDED, NO_REPLICATES, NO_SPREAD = range(1, 6)
PRIOR_FREEDOM = 3.0  # a population's own spread is shrunk as if by so many ordinary replicates
WIDER = 0.1  # the p-value at which a population's own spread counts as wider than the others'
CONFIRMED = 0.05  # a finding keeps this p-value without any one of its replicates
ODD = 0.01  # the chance that any sample of an experiment is called unlike its replicates


@dataclass(frozen=True)
class Estimates:
    """Arrays are (populations, outcomes), and NaN where `reason` says why."""

    effect: Floats
    variance: Floats
    freedom: Floats
    reason: NDArray[np.int8]
    # 0 where the effect holds without any one replicate, and else the largest p-value without one.
    fragility: Floats
    agreeing: NDArray[np.int32]  # the replicates that move the same way

    @classmethod
    def missing(cls, *shape: int) -> "Estimates":
        """With no cells yet."""
        effect, variance, freedom = np.full((3, *shape), np.nan)
        reason, agreeing = np.full(shape, NO_CELLS, np.int8), np.zeros(shape, np.int32)
        return cls(effect, variance, freedom, reason, np.zeros(shape), agreeing)

    @classmethod
    def join(cls, stack: Callable[[Any], Any], parts: Sequence["Estimates"]) -> "Estimates":
        """`stack` the arrays of the parts."""
        return cls(*map(stack, zip(*(vars(part).values() for part in parts), strict=True)))

    def map(self, change: Callable[[Any], Any]) -> "Estimates":
        return Estimates(*map(change, vars(self).values()))

    def margin(self) -> Floats:
        return np.asarray(inference.margin(self.variance, self.freedom))

    def withhold(self, populations: Mask, reason: int) -> None:
        self.effect[populations] = self.variance[populations] = np.nan
        self.reason[populations], self.agreeing[populations] = reason, 0


class Differences:
    """The populations' mean levels less the controls', in one model."""

    def __init__(self, layout: Layout, model: LinearModel, count: int) -> None:
        """There are `count` populations besides the controls."""
        group_of = layout.groups[first_of_each(model.treatments)]
        sizes = np.bincount(group_of, minlength=count + 1)
        self._average = indicator(group_of, count + 1, 1 / sizes[group_of])
        # Each row's share in its group's level.
        self.shares = model.weights / model.weight[model.treatments] / sizes[layout.groups]
        # In units of the residual variance: each group's level's, and what the offsets add to it.
        self.own = self._average @ (1 / sizes[group_of] / model.weight)
        self.shared = np.square(self.of(model.loadings)).sum(axis=1)
        self.unscaled = self.own[1:] + self.own[0] + self.shared
        confounded = (np.abs(self.of(model.aliasing)) > MAX_ALIASING).any(axis=1)
        self.reason = np.select(
            [sizes[1:] == 0, sizes[:1] == 0, confounded], [NO_CELLS, NO_CONTROL_CELLS, CONFOUNDED]
        )

    def of(self, levels: Floats) -> Floats:
        means = self._average @ levels
        return np.asarray(means[1:] - means[0])


class _Level:
    """The fit to one kind of row: samples, units, or a treatment's samples in each block."""

    def __init__(self, layout: Layout, model: LinearModel, values: Floats, count: int) -> None:
        self.layout, self.model, self.fit = layout, model, model.fit(values)
        self.differences = Differences(layout, model, count)
        self.noise = inference.pooled_noise(model, self.fit.residuals)
        self._total = indicator(layout.groups, count + 1)

    def estimates(self) -> Estimates:
        reason = self.differences.reason[:, None]
        effect = np.where(reason == 0, self.differences.of(self.fit.levels), np.nan)
        judged = self.noise.variance > inference.MIN_VARIANCE
        unjudged = NO_SPREAD if self.noise.freedom else NO_REPLICATES
        reason = np.where(reason > 0, reason, np.where(judged, 0, unjudged)).astype(np.int8)
        pooled = np.where(judged, self.noise.variance, np.nan)
        usual = np.where(reason == 0, self.differences.unscaled[:, None] * pooled, np.nan)
        excess, own_freedom = self._own_spread(pooled)
        excess *= self.differences.own[:, None] * pooled
        excess, pooled_freedom = excess[1:] + excess[0], self.noise.freedom or np.nan
        own_freedom = np.minimum(own_freedom[1:, None] + PRIOR_FREEDOM, pooled_freedom)
        freedom = inference.joint_freedom(usual, pooled_freedom, excess, own_freedom)
        # What each row says of its own treatment, less what the other rows say.
        scale = np.sqrt(self.model.weights) * self.model.row_freedom
        surprise = self.fit.residuals / np.where(scale > 0, scale, np.inf)[:, None]
        fragility = by_columns(self._without_one, effect, surprise, pooled)
        agreeing = by_columns(self._agreeing, effect, surprise)
        freedom = np.minimum(freedom, pooled_freedom)
        return Estimates(effect, usual + excess, freedom, reason, fragility, agreeing)

    def _agreeing(self, effect: Floats, surprise: Floats) -> NDArray[np.int32]:
        """`Estimates.agreeing`."""
        of_row = np.pad(effect, ((1, 0), (0, 0)))[self.layout.groups]
        own = of_row + (1 - self.differences.shares[:, None]) * surprise
        return np.asarray((self._total @ (of_row * own > 0))[1:], np.int32)

    def _own_spread(self, pooled: Floats) -> tuple[Floats, Floats]:
        """By how many pooled variances each group's own exceeds it, and its degrees of freedom.

        A group that is noisy in the other outcomes is expected to be so in this one.
        """
        freedom = self._total @ self.model.row_freedom
        excess = np.zeros((len(freedom), len(pooled)))
        repeated, judged = freedom > 0, np.isfinite(pooled)
        if not repeated.any() or not judged.any():
            return excess, freedom
        in_one = freedom[repeated, None]
        ratio = (self._total @ np.square(self.fit.residuals))[repeated] / in_one / pooled
        overall = ratio[:, judged].mean(axis=1, keepdims=True)
        in_all = in_one * self.noise.independent
        wider = ratio > special.chdtri(in_one, WIDER) / in_one
        wider |= overall > special.chdtri(in_all, WIDER) / in_all
        expected = (in_all * overall + PRIOR_FREEDOM) / (in_all + PRIOR_FREEDOM)
        shrunk = (in_one * ratio + PRIOR_FREEDOM * expected) / (in_one + PRIOR_FREEDOM)
        excess[repeated] = np.where(wider, np.maximum(shrunk - 1, 0), 0)
        return excess, freedom

    def _without_one(self, effect: Floats, surprise: Floats, pooled: Floats) -> Floats:
        """`Estimates.fragility`. The replicate that is left out may be a control."""
        groups, shares, model = self.layout.groups, self.differences.shares, self.model
        order = np.argsort(groups, kind="stable")
        present, starts = np.unique(groups[order], return_index=True)

        def largest(values: Floats) -> Floats:
            of_group = np.zeros((len(effect) + 1, values.shape[1]))
            of_group[present] = np.maximum.reduceat(values[order], starts)
            return of_group

        influence = shares[:, None] * surprise
        raising, lowering = largest(influence), largest(-influence)
        freedom = np.where(model.row_freedom > 0, model.row_freedom, np.inf)
        added = largest((shares**2 / model.weights / freedom)[:, None])
        ratios = []
        for side, (up, down) in ((slice(1, None), (raising, lowering)), (0, (lowering, raising))):
            left = np.maximum(np.abs(effect) - np.where(effect > 0, up[side], down[side]), 0)
            ratios.append(
                left / np.sqrt((self.differences.unscaled[:, None] + added[side]) * pooled)
            )
        weakest, fragility = np.minimum(*ratios), np.zeros_like(effect)
        fragile = weakest < special.stdtrit(self.noise.freedom, 1 - CONFIRMED / 2)
        fragility[fragile] = inference.p_value(weakest[fragile], 1, self.noise.freedom)
        return fragility

    def odd_rows(self) -> Mask:
        """The rows that lie far from their treatment's others, in some outcome."""
        freedom, judged = self.model.row_freedom, self.noise.variance > inference.MIN_VARIANCE
        squares = np.square(self.fit.residuals[:, judged]) / self.noise.variance[judged]
        own = squares / np.where(freedom > 0, freedom, np.inf)[:, None]
        # Where the others of its group differ much among themselves, it takes more.
        groups = self.layout.groups
        others = np.maximum((self._total @ freedom)[groups, None] - 1, 1)
        spread = ((self._total @ squares)[groups] - own) / others
        worst = (own / np.maximum(spread, 1)).max(axis=1, initial=0)
        of_treatment = np.zeros(len(self.model.weight))
        np.maximum.at(of_treatment, self.model.treatments, worst)
        chance = ODD / max(np.count_nonzero(freedom) * judged.sum(), 1)
        far = worst > special.stdtrit(self.noise.freedom, chance / 2) ** 2
        return np.asarray(far & np.isclose(worst, of_treatment[self.model.treatments]))


@dataclass(frozen=True)
class Comparison:
    """What one set of outcomes shows."""

    estimates: Estimates
    terms: list[int]  # of position, that were fitted
    odd: Mask  # by sample: whether it is unlike its replicates


def compare(layout: Layout, values: Floats, weights: Floats, count: int) -> Comparison:
    """Compare `count` populations with the controls in (samples, outcomes) `values`."""
    # Units that lie side by side would pass for position, so it is told only within them.
    pooled_units = len(np.unique(layout.units)) < len(values)
    inner = (
        replace(layout, dosings=combine(layout.dosings, layout.units)) if pooled_units else layout
    )
    terms = shown_terms(inner, values, weights)
    by_position: Any = 0.0
    if terms:
        model, plain = inner.model(weights, terms), layout.model(weights)
        fit, places = model.fit(values), layout.places[:, terms]
        apart = Differences(layout, plain, count).of(plain.fit(places).levels)
        unscaled = np.square(apart @ model.root[-len(terms) :]).sum(axis=1)
        by_position = unscaled[:, None] * model.variance(fit)
        if pooled_units:
            values = values - places @ fit.coefficients[-len(terms) :]
    samples = _Level(layout, layout.model(weights, () if pooled_units else terms), values, count)
    estimates = samples.estimates()
    for rows, codes, kind in _repeats(layout):
        merged, sizes = layout.take(rows).merged(codes), np.bincount(codes, weights[rows])
        average = indicator(codes, len(sizes), weights[rows] / sizes[codes])
        means = average @ (values - samples.fit.offsets)[rows]
        model = merged.model(merged.weigh(means, sizes, np.nan_to_num(samples.noise.variance)))
        outer = _Level(merged, model, means, count).estimates()
        outer = replace(outer, variance=outer.variance + by_position)
        estimates = kind(estimates, outer)
    return Comparison(estimates, terms, samples.odd_rows())


def _repeats(layout: Layout) -> Iterator[tuple[Codes, Codes, Any]]:
    """The levels above the samples: their samples, each one's row there, and how they count."""
    treatments = layout.treatments
    units = combine(treatments, layout.units)
    if units.max() + 1 < len(units):
        yield np.arange(len(units)), units, _of_units
    for block in layout.blocks:
        repeated = (count_within(layout.groups, block) > 1) & (layout.groups > 0)
        repeated &= count_within(treatments, block) > 1
        rows = np.flatnonzero(repeated | (layout.groups == 0))
        codes = combine(treatments[rows], block[rows])
        if repeated.any() and codes.max() + 1 < len(rows):
            yield rows, codes, _of_blocks if len(np.unique(block[repeated])) > 2 else _of_two_blocks


def _of_blocks(inner: Estimates, outer: Estimates) -> Estimates:
    """Where blocks repeat a treatment, its effect is their average, with the larger error."""
    known = (outer.reason == 0) & (inner.reason == 0)
    wider = known & (outer.margin() > inner.margin())
    return replace(
        inner,
        effect=np.where(known, outer.effect, inner.effect),
        variance=np.where(wider, outer.variance, inner.variance),
        freedom=np.where(wider, outer.freedom, inner.freedom),
        fragility=np.maximum(inner.fragility, known * outer.fragility),
    )


def _of_units(inner: Estimates, outer: Estimates) -> Estimates:
    """More samples of a unit are no more evidence, so without several units there is none."""
    both = _of_blocks(inner, outer)
    reason = np.where(inner.reason > 0, inner.reason, outer.reason)
    variance = np.where(reason == 0, both.variance, np.nan)
    return replace(both, variance=variance, reason=reason, agreeing=outer.agreeing)


def _of_two_blocks(inner: Estimates, outer: Estimates) -> Estimates:
    """Two blocks hardly tell how blocks vary, so they add to the error only where they disagree."""
    excess = np.nan_to_num(np.maximum(outer.variance - inner.variance, 0))
    freedom = inference.joint_freedom(inner.variance, inner.freedom, excess, outer.freedom)
    freedom = np.where(excess > 0, np.minimum(freedom, inner.freedom), inner.freedom)
    return replace(inner, variance=inner.variance + excess, freedom=freedom)
