"""Dose response: a Hill curve for each series and feature, and whether its EC50 can be told."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import special

from gpuhet.analysis.arrays import Codes, Floats, Mask
from gpuhet.analysis.discovery import q_values
from gpuhet.analysis.effects import inference
from gpuhet.analysis.effects.doses.response import PARTIAL
from gpuhet.analysis.effects.doses.scores import AdjustedScores
from gpuhet.analysis.effects.doses.series import DoseSeries
from gpuhet.analysis.effects.summaries import DISCOVERY
from gpuhet.analysis.linear import MAX_ALIASING, LinearModel, indicator
from gpuhet.analysis.scale import MAD_TO_SD, off_scale

PARAMETERS = 4  # baseline, plateau, EC50 and slope
MIN_DOSES = 4  # above zero; with fewer, a curve passes through any means
TURN_BACK = 0.3  # a response that loses this share of its height again is bell-shaped ...
TURN_BACK_P = 0.001  # ... if noise would do that so seldom; small, as the peak is picked
OVERHANG = np.log(3)  # an EC50's interval may reach one usual dilution beyond the doses
MIN_CHANGE = 0.1  # of its level: a smaller response is none, unless it exceeds the cells' spread
WHOLE_SERIES = 0.75  # of a series' doses: a block that has so many has a curve of its own
FIGURES = ["ec50", "low", "high", "hill", "baseline", "plateau", "p_value", "q_value"]


class DoseMeans(NamedTuple):
    """What a fit needs of its replicates, with a row for each curve."""

    doses: Floats  # (curves, doses), rising; padded with zero weights
    means: Floats
    weights: Floats
    scatter: Floats  # the sum of squares of the replicates about their doses' means
    freedom: Floats  # the replicates, less what the blocks' offsets have used of them


def fit_curves(
    series: Sequence[DoseSeries], scores: AdjustedScores, blocks: Sequence[Codes], device: str
) -> pd.DataFrame:
    """`Effects.curves`, as yet without the verdicts on single cells."""
    features, treatments = scores.scales.index, scores.treatments
    curves = pd.DataFrame(
        {
            "series": np.repeat([one.name for one in series], len(features)).astype(object),
            "feature": np.tile(np.array(features, object), len(series)),
            "unit": np.repeat([one.unit for one in series], len(features)).astype(object),
        }
    ).assign(**dict.fromkeys(FIGURES, np.nan), reason="")
    if not series:
        return curves
    layout = LinearModel(treatments, blocks)
    # Each offset costs a degree of freedom, shared among the replicates that have a say in it.
    repeated = np.bincount(treatments)[treatments] > 1
    freedom = 1 - repeated * layout.loadings.shape[1] / max(repeated.sum(), 1)
    width = max(len(np.unique(one.doses)) for one in series)
    data = _dose_means(series, scores, freedom, width)
    scales = np.tile(scores.scales.to_numpy(), (len(series), 1))

    problems = [one.problem or _confounding(layout.aliasing[treatments], one) for one in series]
    reason = np.repeat(np.array(problems, object), len(features))
    dosed = ((data.doses > 0) & (data.weights > 0)).sum(axis=1)
    reason[(reason == "") & (dosed < MIN_DOSES)] = f"a curve needs {MIN_DOSES} doses above zero"
    reason[(reason == "") & (data.freedom < PARAMETERS + 1)] = "it has too few replicates"
    if (fitted := reason == "").any():
        data = DoseMeans(*(part[fitted] for part in data))
        curves.loc[fitted, FIGURES], reason[fitted] = _fit_and_judge(data, scales[fitted], device)
        for block in blocks:
            _allow_for_blocks(curves, series, scores, block, width, device)
    return curves.assign(reason=reason)


def _allow_for_blocks(
    curves: pd.DataFrame,
    series: Sequence[DoseSeries],
    scores: AdjustedScores,
    block: Codes,
    width: int,
    device: str,
) -> None:
    """Widen the intervals to how much the EC50 differs between the blocks that repeat a series."""
    from gpuhet.analysis.effects.doses.hill import fit_hill

    parts, count = [], len(scores.scales)
    owners: list[int] = []  # for each curve of `parts`, its row of `curves`
    for index, one in enumerate(series):
        members = [block[one.replicates] == level for level in np.unique(block[one.replicates])]
        least = max(WHOLE_SERIES * len(set(one.doses)), MIN_DOSES)
        members = [inside for inside in members if len(set(one.doses[inside])) >= least]
        for inside in members if len(members) > 1 else ():
            parts.append(replace(one, replicates=one.replicates[inside], doses=one.doses[inside]))
            owners.extend(range(index * count, (index + 1) * count))
    if not parts:
        return
    data = _dose_means(parts, scores, np.ones(len(block)), width)
    wanted = curves["ec50"].notna().to_numpy()[owners]
    wanted &= (data.weights > 0).sum(axis=1) >= MIN_DOSES
    if not wanted.any():
        return
    doses, means, weights, scatter, _ = (part[wanted] for part in data)
    midpoints = fit_hill(doses, means, weights, scatter, 0 * scatter, device=device).midpoint
    spread = pd.Series(midpoints).groupby(np.array(owners)[wanted]).agg(["var", "size"]).dropna()
    ec50, low, high = np.log(curves.loc[spread.index, ["ec50", "low", "high"]].to_numpy(float).T)
    variance, freedom = (spread["var"] / spread["size"]).to_numpy(), spread["size"].to_numpy() - 1.0
    # As with the effects, two blocks add to the error only as far as they disagree.
    within = np.minimum(((high - low) / 2 / special.ndtri(inference.UPPER)) ** 2, variance)
    with np.errstate(divide="ignore", invalid="ignore"):
        joint = inference.joint_freedom(within, np.inf, variance - within, freedom)
    margin = inference.margin(variance, np.where(freedom > 1, freedom, joint))
    ends = np.fmin(low, ec50 - margin), np.fmax(high, ec50 + margin)
    curves.loc[spread.index, ["low", "high"]] = np.exp(np.transpose(ends))


def _confounding(aliasing: Floats, series: DoseSeries) -> str:
    members = aliasing[series.replicates]
    apart = (np.abs(members - members[:1]) > MAX_ALIASING).any()
    return "its doses are confounded with their plates or blocks" if apart else ""


def _dose_means(
    series: Sequence[DoseSeries], scores: AdjustedScores, freedom: Floats, width: int
) -> DoseMeans:
    """The means in the table's units, with the weights that their noise calls for.

    `freedom` is what each replicate adds to the degrees of freedom; `width` pads the doses.
    """
    cofactor, centre, sd = scores.scales.to_numpy().T
    parts = []
    for one in series:
        doses, level = np.unique(one.doses, return_inverse=True)
        values = np.nan_to_num(off_scale(centre + sd * scores.values[one.replicates], cofactor))
        weights, add = scores.weights[one.replicates], indicator(level, width)
        totals = add @ weights
        means = (add @ (weights * values)) / np.where(totals > 0, totals, 1)
        squares = add @ (weights * np.square(values - means[level]))
        precision = (
            _precision(means, squares, add @ (weights > 0), cofactor)
            / np.nan_to_num(sd, nan=1) ** 2
        )
        scatter = (precision * squares).sum(axis=0)
        padded = np.broadcast_to(np.pad(doses, (0, width - len(doses))), means.T.shape)
        counted = freedom[one.replicates] @ (weights > 0)
        parts.append((padded, means.T, (totals * precision).T, scatter, counted))
    return DoseMeans(*map(np.concatenate, zip(*parts, strict=True)))


def _precision(means: Floats, squares: Floats, counts: Floats, cofactor: Floats) -> Floats:
    """How much a unit of the table weighs at each of (doses, features) `means`.

    Noise is taken to be even on the transformed scale, or else in proportion to the mean,
    whichever makes the replicates' `squares` about their means the likelier.
    """
    even = np.where(np.isnan(cofactor), 1, 1 / (cofactor**2 + means**2))
    positive = ((means > 0) | (counts == 0)).all(axis=0) & ~np.isnan(cofactor)
    proportional = 1 / np.where(positive & (counts > 0), means, 1) ** 2
    freedom = np.maximum(counts - 1, 0)

    def deviance(precision: Floats) -> Floats:
        total = np.log((precision * squares).sum(axis=0) + np.finfo(float).tiny)
        return np.asarray(freedom.sum(axis=0) * total - (freedom * np.log(precision)).sum(axis=0))

    return np.where(positive & (deviance(proportional) < deviance(even)), proportional, even)


def _fit_and_judge(data: DoseMeans, scales: Floats, device: str) -> tuple[Floats, NDArray[Any]]:
    """Return each curve's `FIGURES`, and why it has no EC50. `scales` has a row for each."""
    from gpuhet.analysis.effects.doses.hill import SLOPES, fit_hill  # which loads JAX

    freedom = data.freedom - PARAMETERS
    tolerance = special.stdtrit(freedom, inference.UPPER) ** 2 / freedom
    fit = fit_hill(data.doses, data.means, data.weights, data.scatter, tolerance, device=device)
    mean = np.average(data.means, axis=1, weights=data.weights)
    flat = (data.weights * np.square(data.means - mean[:, None])).sum(axis=1)
    variance = np.maximum((fit.misfit + data.scatter) / freedom, inference.MIN_VARIANCE)
    explained = np.maximum(flat - fit.misfit, 0) / (PARAMETERS - 1)
    p_value = special.fdtrc(PARAMETERS - 1, freedom, explained / variance)
    q_value = q_values(p_value)

    dosed = np.where((data.doses > 0) & (data.weights > 0), data.doses, np.nan)
    first, last = np.log(np.nanmin(dosed, axis=1)), np.log(np.nanmax(dosed, axis=1))
    cofactor, centre, sd = scales.T
    ends = np.array([fit.baseline, fit.plateau])
    baseline, plateau = (
        np.where(np.isnan(cofactor), ends, np.arcsinh(ends / cofactor)) - centre
    ) / sd
    small = np.ptp(ends, axis=0) < MIN_CHANGE * np.abs(ends).max(axis=0)
    progress = special.expit(fit.slope[:, None] * (np.log(dosed) - fit.midpoint[:, None]))
    partial = (np.abs(progress - 0.5) < 0.5 - PARTIAL).any(axis=1)
    verdicts = {
        "the response is bell-shaped: it turns back at high doses": _turns_back(data),
        "the response is flat, within the noise": ~(q_value < DISCOVERY),
        "the response is only a few percent": small & (np.abs(plateau - baseline) < 1),
        "the response does not level off by the highest dose": (fit.midpoint > last)
        | np.isclose(fit.slope, SLOPES[0])
        | (fit.high > last + OVERHANG),
        "the response may be half complete below the lowest dose": (fit.midpoint < first)
        | (fit.low < first - OVERHANG),
        "the response is a step between two doses": np.isclose(fit.slope, SLOPES[1]) & ~partial,
    }
    reason = np.select(list(verdicts.values()), list(verdicts), "").astype(object)
    ec50 = np.exp([fit.midpoint, fit.low, fit.high])
    figures = np.where(reason == "", [*ec50, fit.slope, baseline, plateau], np.nan)
    return np.c_[figures.T, p_value, q_value], reason


def _turns_back(data: DoseMeans) -> Mask:
    """Whether some dose lies clearly above, or below, both the lowest and the highest dose."""
    order = np.argsort(data.weights == 0, axis=1, kind="stable")  # gaps go last
    weights = np.take_along_axis(np.where(data.weights > 0, data.weights, np.nan), order, axis=1)
    means = np.where(weights > 0, np.take_along_axis(data.means, order, axis=1), np.nan)
    levels = (data.weights > 0).sum(axis=1)
    freedom = data.freedom - levels
    variance = data.scatter / np.maximum(freedom, 1)
    if (single := freedom < 2).any():  # without replicates, the roughness of the curve must do
        bends = np.abs(np.diff(means[single], 2)) * np.sqrt(weights[single, 1:-1])
        roughness = np.nanmedian(bends, axis=1)
        variance[single] = (MAD_TO_SD * roughness) ** 2 / 6
        freedom = np.where(single, levels - 2, freedom)
    ends = np.c_[np.zeros_like(levels), levels - 1]
    end_means, end_weights = (np.take_along_axis(a, ends, axis=1).T for a in (means, weights))
    heights = means - end_means[:, :, None]  # (2, curves, doses)
    errors = np.sqrt(variance[:, None] * (1 / weights + 1 / end_weights[:, :, None]))
    clear = np.abs(heights) > special.stdtrit(freedom, 1 - TURN_BACK_P)[:, None] * errors
    span = np.nanmax(means, axis=1) - np.nanmin(means, axis=1)
    clear &= np.abs(heights) > TURN_BACK * span[:, None]
    return np.asarray((clear.all(axis=0) & (heights[0] * heights[1] > 0)).any(axis=1))
