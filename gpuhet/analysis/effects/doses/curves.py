"""Dose response: a Hill curve for each series and feature, and whether its EC50 can be told."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import special

from gpuhet.analysis.arrays import Codes, Floats, Mask
from gpuhet.analysis.discovery import q_values
from gpuhet.analysis.effects import inference
from gpuhet.analysis.effects.doses.scores import AdjustedScores
from gpuhet.analysis.effects.doses.series import DoseSeries
from gpuhet.analysis.effects.linear import MAX_ALIASING, fit_linear, indicator
from gpuhet.analysis.effects.result import DISCOVERY
from gpuhet.analysis.scale import MAD_TO_SD

PARAMETERS = 4  # baseline, plateau, EC50 and slope
MIN_DOSES = 4  # above zero; with fewer, a curve passes through any means
TURN_BACK = 0.3  # a response that loses this share of its height again is bell-shaped ...
TURN_BACK_P = 0.001  # ... if noise would do that so seldom; small, as the peak is picked
OVERHANG = np.log(3)  # an EC50's interval may reach one usual dilution beyond the doses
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
    count = len(treatments)
    layout = fit_linear(np.zeros((count, 1)), np.ones(count), treatments, count, blocks)
    # Each offset costs a degree of freedom, shared among the replicates that have a say in it.
    repeated = np.bincount(treatments)[treatments] > 1
    freedom = 1 - repeated * layout.loadings.shape[1] / max(repeated.sum(), 1)
    width = max(len(np.unique(one.doses)) for one in series)
    parts = [_dose_means(one, scores, freedom, width) for one in series]
    data = DoseMeans(*map(np.concatenate, zip(*parts, strict=True)))

    problems = [one.problem or _confounding(layout.aliasing[treatments], one) for one in series]
    reason = np.repeat(np.array(problems, object), len(features))
    dosed = ((data.doses > 0) & (data.weights > 0)).sum(axis=1)
    reason[(reason == "") & (dosed < MIN_DOSES)] = f"a curve needs {MIN_DOSES} doses above zero"
    reason[(reason == "") & (data.freedom < PARAMETERS + 1)] = "it has too few replicates"
    if (fitted := reason == "").any():
        figures, reason[fitted] = _fit_and_judge(DoseMeans(*(a[fitted] for a in data)), device)
        curves.loc[fitted, FIGURES] = figures
    return curves.assign(reason=reason)


def _confounding(aliasing: Floats, series: DoseSeries) -> str:
    members = aliasing[series.replicates]
    apart = (np.abs(members - members[:1]) > MAX_ALIASING).any()
    return "its doses are confounded with their plates or blocks" if apart else ""


def _dose_means(
    series: DoseSeries, scores: AdjustedScores, freedom: Floats, width: int
) -> DoseMeans:
    """`freedom` is what each replicate adds to the degrees of freedom; `width` pads the doses."""
    doses, level = np.unique(series.doses, return_inverse=True)
    values = np.nan_to_num(scores.values[series.replicates])
    weights = scores.weights[series.replicates]
    add = indicator(level, width)
    totals = add @ weights
    means = (add @ (weights * values)) / np.where(totals > 0, totals, 1)
    scatter = (weights * np.square(values - means[level])).sum(axis=0)
    padded = np.broadcast_to(np.pad(doses, (0, width - len(doses))), means.T.shape)
    return DoseMeans(padded, means.T, totals.T, scatter, freedom[series.replicates] @ (weights > 0))


def _fit_and_judge(data: DoseMeans, device: str) -> tuple[Floats, NDArray[Any]]:
    """Return each curve's `FIGURES`, and why it has no EC50."""
    from gpuhet.analysis.effects.doses.hill import fit_hill  # which loads JAX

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
    verdicts = {
        "the response is bell-shaped: it turns back at high doses": _turns_back(data),
        "the response is flat, within the noise": ~(q_value < DISCOVERY),
        "the response does not level off by the highest dose": (fit.midpoint > last)
        | (fit.high > last + OVERHANG),
        "the response may be half complete below the lowest dose": (fit.midpoint < first)
        | (fit.low < first - OVERHANG),
    }
    reason = np.select(list(verdicts.values()), list(verdicts), "").astype(object)
    ec50 = np.exp([fit.midpoint, fit.low, fit.high])
    figures = np.where(reason == "", [*ec50, fit.slope, fit.baseline, fit.plateau], np.nan)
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
        roughness = np.nanmedian(np.abs(np.diff(means[single], 2)), axis=1)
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
