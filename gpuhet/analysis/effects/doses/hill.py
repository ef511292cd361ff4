"""Least-squares Hill curves in batches, with profile-likelihood intervals for the EC50.

Given the midpoint (the log of the EC50) and the slope, a curve is linear in its baseline and its
plateau. So only the midpoint and the slope are searched for (variable projection).
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from gpuhet.backend.programs import program
from gpuhet.backend.threads import parallel_map

BATCH = {"cpu": 256, "cuda": 16384}  # curves at a time; one shape serves every experiment
MIN_PADDED_DOSES = 12
ZERO_DOSE = -1e3  # stands for the log of dose zero
SLOPES = (0.3, 10.0)  # beyond these, a curve is a line or a step on any usual dilution series
REACH = 5.0  # how far the midpoint may lie outside the doses, in natural logs
START_MIDPOINTS, START_SLOPES = 17, (0.7, 1.5, 4.0)
FIT_STEPS, PROFILE_STEPS, BISECTIONS = 24, 4, 10
WIDTHS = (1e-3, 20.0)  # the range of an interval's arm, in natural logs


class HillFit(NamedTuple):
    """Each field has an entry for each curve. Doses are natural logs."""

    midpoint: Any
    low: Any
    high: Any
    slope: Any
    baseline: Any
    plateau: Any
    misfit: Any  # the weighted sum of squares of the doses' means about the curve


@program
def _fit(x: Any, y: Any, weight: Any, scatter: Any, tolerance: Any) -> HillFit:
    """x, y and weight are (doses, curves). See `fit_hill`."""

    def dot(a: Any, b: Any) -> Any:
        return (weight * a * b).sum(axis=0)

    total = weight.sum(axis=0)
    mean = dot(y, 1) / total
    y = y - mean
    dosed = (weight > 0) & (x > ZERO_DOSE)
    first, last = jnp.where(dosed, x, jnp.inf).min(0), jnp.where(dosed, x, -jnp.inf).max(0)

    def project(midpoint: Any, log_slope: Any) -> tuple[Any, Any, Any, Any]:
        """The curve's shape, the same centred, its best height, and the residuals."""
        shape = jax.nn.sigmoid(jnp.exp(log_slope) * (x - midpoint))
        centred = shape - dot(shape, 1) / total
        height = dot(centred, y) / (dot(centred, centred) + 1e-30)
        return shape, centred, height, y - height * centred

    def descend(midpoint: Any, log_slope: Any, steps: int, free: bool) -> tuple[Any, Any, Any]:
        """Gauss-Newton steps, halved where they fail. The midpoint moves only if `free`."""

        def step(_: Any, state: Any) -> Any:
            best, misfit, move = state
            trial = (
                jnp.clip(best[0] + move[0], first - REACH, last + REACH) if free else best[0],
                jnp.clip(best[1] + move[1], *np.log(SLOPES)),
            )
            shape, centred, height, residual = project(*trial)

            def tangent(change: Any) -> Any:
                change = change - dot(change, 1) / total
                return change - centred * dot(change, centred) / (dot(centred, centred) + 1e-30)

            rate = height * shape * (1 - shape) * jnp.exp(trial[1])
            by_slope = tangent(rate * (x - trial[0]))
            slope_curvature = dot(by_slope, by_slope) * (1 + 1e-6) + 1e-30
            slope_move, midpoint_move = dot(by_slope, residual) / slope_curvature, 0 * height
            if free:
                by_midpoint = tangent(-rate)
                curvature, cross = dot(by_midpoint, by_midpoint) + 1e-30, dot(by_midpoint, by_slope)
                gradient = dot(by_midpoint, residual)
                joint = (gradient - cross * slope_move) / (curvature - cross**2 / slope_curvature)
                # The slope's move is cut short first; the midpoint then makes up for it.
                target = trial[1] + jnp.clip(slope_move - cross * joint / slope_curvature, -1, 1)
                slope_move = jnp.clip(target, *np.log(SLOPES)) - trial[1]
                midpoint_move = (gradient - cross * slope_move) / curvature
            proposal = jnp.clip(jnp.stack([midpoint_move, slope_move]), -1, 1)
            tried = dot(residual, residual)
            better = tried < misfit
            return (
                jnp.where(better, jnp.stack(trial), best),
                jnp.where(better, tried, misfit),
                jnp.where(better, proposal, move / 2),
            )

        start = jnp.stack([midpoint, log_slope])
        state = (start, jnp.full_like(midpoint, jnp.inf), jnp.zeros_like(start))
        best, misfit, _ = jax.lax.fori_loop(0, steps, step, state)
        return best[0], best[1], misfit

    def try_start(index: Any, state: Any) -> Any:
        place, slope = jnp.divmod(index, len(START_SLOPES))
        midpoint = first + (last - first) * place / (START_MIDPOINTS - 1)
        log_slope = jnp.full_like(midpoint, jnp.log(jnp.array(START_SLOPES))[slope])
        residual = project(midpoint, log_slope)[3]
        trial = jnp.stack([midpoint, log_slope, dot(residual, residual)])
        return jnp.where(trial[2] < state[2], trial, state)

    starts = START_MIDPOINTS * len(START_SLOPES)
    start = jax.lax.fori_loop(0, starts, try_start, jnp.full((3, len(total)), jnp.inf))
    midpoint, log_slope, misfit = descend(start[0], start[1], FIT_STEPS, True)
    limit = misfit + tolerance * (misfit + scatter)

    def interval_end(side: Any) -> Any:
        def bisect(_: Any, state: Any) -> Any:
            inner, outer, slope = state
            width = (inner + outer) / 2
            _, refitted_slope, refitted_misfit = descend(
                midpoint + side * jnp.exp(width), slope, PROFILE_STEPS, False
            )
            inside = refitted_misfit <= limit
            return jnp.where(
                inside, jnp.stack([width, outer, refitted_slope]), jnp.stack([inner, width, slope])
            )

        bounds = [jnp.full_like(midpoint, np.log(width)) for width in WIDTHS]
        inner, outer, _ = jax.lax.fori_loop(0, BISECTIONS, bisect, jnp.stack([*bounds, log_slope]))
        return midpoint + side * jnp.exp((inner + outer) / 2)

    low, high = jax.lax.map(interval_end, jnp.array([-1.0, 1.0]))
    shape, _, height, _ = project(midpoint, log_slope)
    baseline = mean - height * dot(shape, 1) / total
    return HillFit(midpoint, low, high, jnp.exp(log_slope), baseline, baseline + height, misfit)


def fit_hill(
    doses: NDArray[Any],
    means: NDArray[Any],
    weights: NDArray[Any],
    scatter: NDArray[Any],
    tolerance: NDArray[Any],
    *,
    device: str,
) -> HillFit:
    """Fit a curve to each row of (curves, doses) `means`; a weight of 0 marks a gap.

    `scatter` is the sum of squares of the replicates about their doses' means. The interval holds
    the midpoints at which the whole sum of squares grows by less than the share `tolerance`.
    """
    count, size = len(means), BATCH[device]
    padded = MIN_PADDED_DOSES
    while padded < means.shape[1]:
        padded *= 2
    logs = np.log(doses, out=np.full(doses.shape, ZERO_DOSE), where=doses > 0)
    units = np.sqrt(weights.max(axis=1))  # so that no table's units come near the guards' 1e-30
    means, weights = means * units[:, None], weights / units[:, None] ** 2
    tables = [np.pad(a, ((0, 0), (0, padded - a.shape[1]))) for a in (logs, means, weights)]

    def fit_batch(start: int) -> HillFit:
        rows = np.arange(start, start + size) % count
        arrays = [np.ascontiguousarray(a[rows].T) for a in (*tables, scatter, tolerance)]
        return HillFit(*_fit(*arrays, device=device))

    batches = parallel_map(fit_batch, range(0, count, size))
    fit = HillFit(*(np.concatenate(field)[:count] for field in zip(*batches, strict=True)))
    return fit._replace(baseline=fit.baseline / units, plateau=fit.plateau / units)
