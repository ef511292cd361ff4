"""Rank the populations by their signatures, call the hits, and group them by phenotype."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from gpuhet.analysis.arrays import Codes, Floats, Mask, blocks
from gpuhet.analysis.design.structure import combine, first_of_each
from gpuhet.analysis.discovery import q_values
from gpuhet.analysis.effects.contrasts import Contrasts
from gpuhet.analysis.effects.estimates import CONFIRMED
from gpuhet.analysis.effects.screen.bulk import Bulk
from gpuhet.analysis.effects.screen.faults import TOXIC
from gpuhet.analysis.effects.screen.whitening import InactiveDistances, Whitening
from gpuhet.analysis.effects.summaries import ALL, DISCOVERY, counting_margin
from gpuhet.analysis.linear import indicator

HIT = 0.01  # the false discovery rate of a screen's hits, below DISCOVERY as its null is fitted
CUTS = np.linspace(0.55, 0.3, 6)  # one less the cosine, at which average linkage may be cut
MAX_GROUPED = 5000  # populations, the best hits first, that get a phenotype and a neighbour
SPOILT = 1e-9  # the weight of a well in a faulty row or column
MIN_SIGNAL = 0.25  # of a signature's squared length is taken to be more than noise


class Scored(NamedTuple):
    """Arrays have a row for each population."""

    signatures: Floats
    noise: Floats  # the squared length that noise alone would give each
    score: Floats
    hit: Mask


def score_against_controls(contrasts: Contrasts, effects: Floats, differs: Mask) -> Scored:
    """The (populations, features) `effects`, whitened by how replicates differ."""
    layout, values = contrasts.layout, contrasts.summaries.means[0].T.astype(float)
    model = layout.model()
    filled = pd.DataFrame(values).groupby(model.treatments).transform("mean").fillna(0).to_numpy()
    residuals = model.fit(np.where(np.isnan(values), filled, values)).residuals
    repeated = model.row_freedom > 0
    if model.freedom > 1:
        whiten = Whitening.of(residuals[repeated] / np.sqrt(model.row_freedom[repeated, None]))
        effects = whiten(effects)
    signatures = np.nan_to_num(effects)
    score = np.sqrt(np.square(signatures).mean(axis=1))
    return Scored(signatures, np.zeros(len(score)), score, differs)


def score_against_bulk(contrasts: Contrasts, bulk: Bulk, all_wells: np.ndarray) -> Scored:
    """The mean of each population's replicates. `all_wells` has the bulk's row of each sample."""
    treated = contrasts.groups > 0
    wells, units = all_wells[treated], combine(contrasts.layout.units[treated])
    groups, count = contrasts.groups[treated][first_of_each(units)] - 1, len(contrasts.names)
    weights = np.where(bulk.faulty[wells], SPOILT, bulk.weights[wells])
    unit_weights = np.bincount(units, weights)
    replicates = indicator(units, len(groups), weights / unit_weights[units]) @ bulk.white[wells]
    totals = np.bincount(groups, unit_weights, count)
    signatures = indicator(groups, count, unit_weights / totals[groups]) @ replicates
    # Replicates share their place and their reagent, so more than usual count for no more.
    sizes = np.bincount(contrasts.groups[treated])[1:]
    precision = np.minimum(totals, np.median(sizes) * np.maximum(totals / sizes, 1))
    squares = np.square(signatures).sum(axis=1) * precision
    # A plate that varies much may be noisy or rich in hits. That costs a hit, but not a score.
    noise = contrasts.total(bulk.plate_noise[all_wells])[0] / sizes
    null = InactiveDistances.of(squares / noise)
    null = InactiveDistances.of((squares / noise)[q_values(null.p_values(squares / noise)) >= HIT])
    hit = q_values(null.p_values(squares / noise)) < HIT

    rest = totals[groups] - unit_weights  # without one replicate
    checked = np.flatnonzero(hit[groups] & (rest > 2 * SPOILT * sizes[groups]))
    others = signatures[groups[checked]] * totals[groups[checked], None]
    others -= replicates[checked] * unit_weights[checked, None]
    left = np.square(others).sum(axis=1) / rest[checked]
    left *= (precision / totals / noise)[groups[checked]]
    hit[groups[checked][null.p_values(left) >= CONFIRMED]] = False
    return Scored(signatures, null.median / precision, np.sqrt(squares / null.median), hit)


def with_hits(
    populations: pd.DataFrame, abundances: pd.DataFrame, scored: Scored, compounds: np.ndarray
) -> pd.DataFrame:
    """Add the columns score, hit, toxic, phenotype and nearest.

    The nearest population is the most alike of those with another of the `compounds`.
    """
    counts = abundances[abundances["state"] == ALL]
    toxic = np.zeros(len(populations), bool)
    if len(counts):
        ratio, cells = (counts[column].to_numpy() for column in ("log2_ratio", "cells"))
        toxic = (ratio < TOXIC) & (-ratio > counting_margin(cells, ratio))
        toxic &= ~(counts["p_value"].to_numpy() >= DISCOVERY)
    hit = scored.hit & ~toxic
    squares = np.square(scored.signatures).sum(axis=1)
    units = scored.signatures / np.sqrt(np.where(squares > 0, squares, np.inf))[:, None]
    ranked = np.lexsort((-scored.score, ~hit))[:MAX_GROUPED]
    ranked, codes = ranked[squares[ranked] > 0], combine(compounds)
    nearest = np.full(len(hit), "", object)
    for block in blocks(len(ranked), 512):
        rows = ranked[block]
        cosines = np.where(
            codes[rows, None] == codes[ranked], -np.inf, units[rows] @ units[ranked].T
        )
        names = populations.index.to_numpy(object)[ranked[cosines.argmax(axis=1)]]
        nearest[rows] = np.where(np.isfinite(cosines.max(axis=1)), names, "")
    phenotype = pd.array([None] * len(hit), "Int32")
    if len(rows := ranked[hit[ranked]]):
        signal = np.maximum(1 - scored.noise[rows] / squares[rows], MIN_SIGNAL)
        phenotype[rows] = _phenotypes(units[rows] / np.sqrt(signal)[:, None])
    return populations.assign(
        score=scored.score, hit=hit, toxic=toxic, phenotype=phenotype, nearest=nearest
    )


def _phenotypes(directions: Floats) -> np.ndarray:
    """Number the groups from 1, the largest first. Lengths above 1 make up for noise."""
    from scipy.cluster.hierarchy import fcluster, linkage

    if len(directions) < 2:
        return np.ones(len(directions), int)
    distances = np.maximum(1 - directions @ directions.T, 0)
    np.fill_diagonal(distances, 0)
    tree = linkage(distances[~np.tri(len(directions), dtype=bool)], "average")
    cuts = (combine(fcluster(tree, cut, "distance")) for cut in CUTS)
    groups = max(cuts, key=lambda groups: _silhouette(distances, groups))
    return np.asarray(1 + np.argsort(np.argsort(-np.bincount(groups), kind="stable"))[groups])


def _silhouette(distances: Floats, groups: Codes) -> float:
    """How much nearer the hits are to their own group than to the next (Rousseeuw 1987)."""
    sizes, hits = np.bincount(groups), np.arange(len(groups))
    means = indicator(groups, len(sizes), 1 / sizes[groups]) @ distances
    own = means[groups, hits] * sizes[groups] / np.maximum(sizes[groups] - 1, 1)
    means[groups, hits] = 1  # with no other group, that of unrelated signatures
    nearest = means.min(axis=0)
    return float(np.mean((sizes[groups] > 1) * (nearest - own) / np.maximum(nearest, own + 1e-9)))
