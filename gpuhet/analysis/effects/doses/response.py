"""Whether half a response is every cell responding by half, or half the cells responding fully."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from gpuhet.analysis.arrays import Codes, Floats, blocks
from gpuhet.analysis.effects.doses.scores import AdjustedScores
from gpuhet.analysis.effects.doses.series import DoseSeries
from gpuhet.analysis.effects.summaries import CELL_COUNT, Summaries
from gpuhet.analysis.scale import on_scale
from gpuhet.analysis.table import numeric_column, rows_by_code

CELLS_PER_DOSE = 3000  # more would sharpen the quantiles less than wells differ
MIN_CELLS = 50  # at each of the three doses
GRID = 256  # quantiles kept of each dose
COMPARED = 48  # quantiles that the two models are compared on
RESAMPLINGS = 24
PARTIAL = 0.15  # a middle dose gives at least this share of the response, and lacks as much
MARGIN = 2.0  # the better model must win by this many standard deviations of resampling ...
ERROR_RATIO = 0.7  # ... and have at most this share of the other's error
BATCH = 64  # curves resampled at a time
DRAWN_FEATURES, DRAWN_CURVES = 4, 200  # whose quantiles are kept: of each series, and in all
DRAWN_LEVELS = np.arange(1, 50) / 50


class DoseCells:
    """A draw of the cells at each dose of each series. Series share the draw of their controls."""

    def __init__(
        self,
        cells: pd.DataFrame,
        sample_of_cell: NDArray[np.int32],
        series: Sequence[DoseSeries],
        summaries: Summaries,
        scores: AdjustedScores,
        seed: int,
    ) -> None:
        self.cells, self.summaries, count = cells, summaries, len(scores.values)
        self.scores = summaries.means[0].T - scores.offsets[:, : len(summaries.features)]
        self.scales = summaries.scales.to_numpy()
        rng = np.random.default_rng(seed)
        rows = rows_by_code(sample_of_cell, count) if series else []
        self.series: dict[str, tuple[Floats, Codes]] = {}  # its doses, and each one's draw
        self.draws: list[tuple[Codes, Codes]] = []  # the rows of the cells, and their replicates
        numbers: dict[bytes, int] = {}
        for one in series:
            doses = np.unique(one.doses)
            groups = [one.replicates[one.doses == dose] for dose in doses]
            for group in groups:
                if numbers.setdefault(group.tobytes(), len(numbers)) == len(self.draws):
                    drawn = np.concatenate([rows[replicate] for replicate in group])
                    if len(drawn) > CELLS_PER_DOSE:
                        drawn = np.sort(rng.choice(drawn, CELLS_PER_DOSE, replace=False))
                    self.draws.append((drawn, sample_of_cell[drawn].astype(np.intp)))
            self.series[one.name] = doses, np.array([numbers[g.tobytes()] for g in groups], np.intp)
        of_draws = [replicates for _, replicates in self.draws]
        replicates = np.concatenate([np.empty(0, np.intp), *of_draws])
        draw = np.repeat(np.arange(len(of_draws)), list(map(len, of_draws)))
        # (draws, replicates): how many cells each gave
        self.counts = sparse.csr_array(
            (np.ones(len(draw)), (draw, replicates)), (len(self.draws), count)
        )

    def reader(self, feature: int, levels: Floats) -> Callable[[int], tuple[int, Floats]]:
        """A function from a draw to its number of stained cells and their scores' quantiles.

        Each replicate is moved to its dose's mean, or replicates that differ would look like
        cells that differ.
        """
        column = numeric_column(self.cells, self.summaries.features[feature])
        cofactor, centre, sd = self.scales[feature]
        means = centre + sd * self.summaries.means[0, feature].astype(float)
        dose_means = self.counts @ np.nan_to_num(self.scores[:, feature])
        dose_means /= np.maximum(self.sizes(feature), 1)

        @cache
        def read(draw: int) -> tuple[int, Floats]:
            rows, replicates = self.draws[draw]
            values = on_scale(column[rows], cofactor) - means[replicates]
            values = np.sort(values[np.isfinite(values)])
            if not len(values):
                return 0, np.full(len(levels), np.nan)
            quantiles = values[(levels * len(values)).astype(np.intp)]
            return len(values), quantiles / sd + dose_means[draw]

        return read

    def sizes(self, feature: int) -> Floats:
        """Each draw's number of cells from replicates that have the feature."""
        return np.asarray(self.counts @ np.isfinite(self.scores[:, feature]))


def judge_responses(curves: pd.DataFrame, cells: DoseCells, seed: int) -> pd.DataFrame:
    """Add `response`, its reason, the two models' errors and `responding` to the curves."""
    reason = np.where(curves["ec50"].isna(), "the curve has no EC50", "").astype(object)
    features = pd.Index(cells.summaries.features).get_indexer(curves["feature"])
    reason[(features < 0) & (reason == "")] = f"{CELL_COUNT} is not measured on single cells"
    names, ec50s, slopes = (curves[name].to_numpy() for name in ("series", "ec50", "hill"))
    candidates = np.flatnonzero(reason == "")
    reason[candidates] = f"it needs {MIN_CELLS} cells at each of three doses"
    tested, grids, sizes = [], [], []
    for feature, group in pd.Series(candidates).groupby(features[candidates]):
        read, usable = cells.reader(feature, _middles(GRID)), cells.sizes(feature) >= MIN_CELLS
        for curve in group:
            doses, draws = cells.series[names[curve]]
            doses, draws = doses[usable[draws]], draws[usable[draws]]
            if len(doses) < 3:
                continue
            progress = 1 - 1 / (1 + (doses / ec50s[curve]) ** slopes[curve])
            middle = 1 + np.abs(progress[1:-1] - (progress[0] + progress[-1]) / 2).argmin()
            size, grid = zip(*(read(draws[index]) for index in (0, middle, -1)), strict=True)
            if min(size) >= MIN_CELLS:
                tested.append(curve)
                sizes.append(size)
                grids.append(np.array(grid, np.float32))

    errors = np.full((len(curves), 2), np.nan)
    response = np.full(len(curves), "cannot tell", object)
    bridges = _bridges(seed)
    for batch in blocks(len(tested), BATCH):
        share, slide, blend = _model_errors(np.array(grids[batch]), np.array(sizes[batch]), bridges)
        lead = blend - slide
        clear = np.abs(lead[:, 0]) > MARGIN * lead[:, 1:].std(axis=1, ddof=1)
        both = errors[tested[batch]] = np.c_[slide[:, 0], blend[:, 0]]
        clear &= both.min(axis=1) < ERROR_RATIO * both.max(axis=1)
        partial = (share > PARTIAL) & (share < 1 - PARTIAL)
        winner = np.where(lead[:, 0] > 0, "graded", "all-or-none")
        response[tested[batch]] = np.where(clear & partial, winner, "cannot tell")
        reason[tested[batch]] = np.select(
            [~partial, ~clear],
            ["no dose gives a partial response", "both models fit the cells about as well"],
            "",
        )
    responding = np.full(len(curves), np.nan)
    for curve, (lowest, _, highest) in zip(tested, grids, strict=True):
        if response[curve] == "all-or-none":
            responding[curve] = _share_responding(lowest, highest)
    return curves.assign(
        response=response,
        responding=responding,
        response_reason=reason,
        graded_error=errors[:, 0],
        all_or_none_error=errors[:, 1],
    )


def _share_responding(untreated: Floats, treated: Floats) -> float:
    """The share of the `treated` cells that responded, from the two doses' quantiles.

    Responders leave the half of the untreated cells' range that lies away from the response, and
    the other cells stay in it as often as before.
    """
    sign = np.sign(treated.mean() - untreated.mean())
    median = sign * np.median(untreated)
    stayed = (sign * treated <= median).mean() / (sign * untreated <= median).mean()
    return max(1 - float(stayed), 0)


def _middles(count: int) -> Floats:
    return (np.arange(count) + 0.5) / count


def _bridges(seed: int) -> NDArray[np.float32]:
    """Brownian bridges, (3 doses, 1 + resamplings, GRID); the first of each dose is zero.

    Resampling n cells moves the level of each quantile by such a bridge over the root of n.
    """
    steps = np.random.default_rng(seed).normal(size=(3, 1 + RESAMPLINGS, GRID)) / np.sqrt(GRID)
    steps[:, 0] = 0
    return np.cumsum(steps - steps.mean(axis=2, keepdims=True), axis=2).astype(np.float32)


def _model_errors(grids: Floats, sizes: Codes, bridges: NDArray[Any]) -> tuple[Floats, ...]:
    """Fit the middle of (curves, 3 doses, GRID) quantiles from the outer two, both ways.

    Returns the middle dose's share of the response, and the mean quantile errors of the slide and
    of the blend, each (curves, 1 + resamplings).
    """
    curves, draws = np.arange(len(grids))[:, None, None], np.arange(bridges.shape[1])[:, None]
    jitter = GRID / np.sqrt(sizes)

    def quantiles(dose: Any, levels: Any) -> Floats:
        places = (levels * GRID).astype(np.intp)
        moves = bridges.take((dose * len(draws) + draws) * GRID + places)
        moved = np.clip(levels * GRID + moves * jitter.take(curves * 3 + dose), 0, GRID - 1)
        return np.asarray(grids.take((curves * 3 + dose) * GRID + moved.astype(np.intp)))

    low, middle, high = (quantiles(dose, _middles(COMPARED)) for dose in range(3))
    whole = (high - low).mean(axis=2, keepdims=True)
    share = (middle - low).mean(axis=2, keepdims=True) / np.where(whole == 0, np.inf, whole)
    responding = np.clip(np.rint(share * COMPARED), 1, COMPARED - 1)
    slots = np.arange(COMPARED) + 0.5
    responds = slots < responding
    levels = np.where(responds, slots / responding, (slots - responding) / (COMPARED - responding))
    blend = np.sort(quantiles(2 * responds, levels), axis=2)
    slide = low + share * (high - low)
    return share[:, 0, 0], np.abs(middle - slide).mean(axis=2), np.abs(middle - blend).mean(axis=2)


def leading_quantiles(curves: pd.DataFrame, cells: DoseCells) -> pd.DataFrame:
    """The quantiles of the cells at each dose, for the clearest curves of each series."""
    features = pd.Index(cells.summaries.features)
    ranked = curves[curves["feature"].isin(features) & curves["p_value"].notna()]
    ranked = ranked.assign(no_ec50=ranked["ec50"].isna()).sort_values(["no_ec50", "p_value"])
    leading = ranked.groupby("series").head(DRAWN_FEATURES).head(DRAWN_CURVES).sort_index()
    keys, rows = [], []
    for series, name in zip(leading["series"], leading["feature"], strict=True):
        read = cells.reader(features.get_loc(name), DRAWN_LEVELS)
        for dose, draw in zip(*cells.series[series], strict=True):
            size, quantiles = read(draw)
            if size:
                keys.append((series, name, dose))
                rows.append(quantiles)
    index = pd.MultiIndex.from_tuples(keys, names=["series", "feature", "dose"])
    return pd.DataFrame(np.reshape(rows, (len(rows), len(DRAWN_LEVELS))), index, DRAWN_LEVELS)
