"""Divide cells at the valleys of their density, and join what no valley divides."""

from collections.abc import Callable

import numpy as np

from gpuhet.analysis.states.boundaries import Boundaries, Floats, members
from gpuhet.analysis.states.valleys import deepest_valleys, histograms

MAX_STATES = 48
MIN_STATE_CELLS = 15
SPLIT_DEPTH = 0.05
MERGE_DEPTH = 0.03
ROUNDS = 12
REFINED = 3
REFINEMENTS = 3
STEPS = 8
SETTLED = 0.002


def _moments(points: Floats, groups, blur):
    means, covariances = [], []
    for rows in groups:
        cells = points.take(rows, 0)
        mean = np.ones(len(rows), np.float32) @ cells / len(rows)
        cells -= mean
        means.append(mean)
        covariances.append(cells.T @ cells / len(rows) + blur)
    return np.array(means, float), np.array(covariances, float)


def _spreads(directions, covariance):
    return np.sqrt(((directions @ covariance) * directions).sum(-1))


def _valleys_along(cells, directions, blur):
    places = directions.astype(np.float32) @ cells.T
    low, high = places.min(1), places.max(1)
    span = np.maximum(high - low, 1e-6)
    places -= low[:, None]
    places /= span[:, None] * 1.0001
    valleys = deepest_valleys(histograms(places), _spreads(directions, blur) / span, cells.shape[1])
    return valleys.depth, places > valleys.place[:, None].astype(np.float32)


def best_split(cells, landmarks, blur):
    d = cells.shape[1]
    (mean,), (covariance,) = _moments(cells, [np.arange(len(cells))], blur)
    cells = cells - mean.astype(np.float32)
    precision = np.linalg.inv(covariance)
    axes = np.linalg.eigh(covariance)[1].T[-3:]
    directions = np.concatenate([np.eye(d), axes, (landmarks - mean) @ precision])
    best_depth, best_side = -np.inf, None
    for _ in range(REFINEMENTS + 1):
        depths, sides = _valleys_along(cells, directions, blur)
        top = np.argsort(-depths)[:REFINED]
        if depths[top[0]] > best_depth:
            best_depth, best_side = depths[top[0]], sides[top[0]]
        directions = (sides[top].astype(np.float32) @ cells) @ precision
    return best_depth, best_side


def fit_boundaries(points, labels, blur):
    k = labels.max() + 1
    groups = members(labels, k)
    means, covariances = _moments(points, groups, blur)
    a, b = np.triu_indices(k, 1)
    steps = means[b] - means[a]
    w = np.linalg.solve(covariances[a] + covariances[b], steps[..., None])[..., 0]
    w /= 3 * (w * steps).sum(1, keepdims=True).clip(1e-12)
    start = (w * means[a]).sum(1) - 1 / 3
    counts = np.zeros((len(a), 128), np.float32)
    for state, rows in enumerate(groups):
        pairs = np.flatnonzero((a == state) | (b == state))
        places = w[pairs].astype(np.float32) @ points.take(rows, 0).T
        counts[pairs] += histograms(places - start[pairs, None].astype(np.float32))
    valleys = deepest_valleys(counts, _spreads(w, blur), points.shape[1], (1 / 3, 2 / 3))
    normals, offsets, depths = np.zeros((k, k, points.shape[1])), np.zeros((k, k)), np.ones((k, k))
    normals[a, b], offsets[a, b] = w, start + valleys.place
    normals[b, a], offsets[b, a] = -w, -offsets[a, b]
    depths[a, b] = depths[b, a] = valleys.depth
    return Boundaries(means, normals, offsets), depths


def _renumber(labels):
    return (np.cumsum(np.bincount(labels) > 0) - 1).astype(np.int16)[labels]


def settle(points, labels, blur):
    steps = 0
    while True:
        labels = _renumber(labels)
        if not labels.any():
            d = points.shape[1]
            return labels, Boundaries(points.mean(0)[None], np.zeros((1, 1, d)), np.zeros((1, 1)))
        boundaries, depths = fit_boundaries(points, labels, blur)
        distance = 1 / _spreads(boundaries.normals, np.eye(points.shape[1])).clip(1e-12)
        distance[depths > MERGE_DEPTH] = np.inf
        if np.isfinite(distance).any():
            partner = distance.argmin(1)
            each = np.arange(len(partner))
            mutual = np.isfinite(distance.min(1)) & (partner[partner] == each)
            labels = np.where(mutual, np.minimum(each, partner), each).astype(np.int16)[labels]
            continue
        moved = boundaries.label(points, labels)
        steps += 1
        if steps >= STEPS or (moved != labels).mean() < SETTLED:
            return _renumber(moved), boundaries.take(np.flatnonzero(np.bincount(moved)))
        labels = moved


def search(
    points: Floats, landmarks: Floats, blur: Floats, progress: Callable[[float], None]
) -> Boundaries:
    labels, boundaries = settle(points, np.zeros(len(points), np.int16), blur)
    tried = []
    for done in range(ROUNDS):
        k = len(boundaries.centres)
        homes = boundaries.label(landmarks)
        for state, rows in enumerate(members(labels, k)):
            if len(rows) < 2 * MIN_STATE_CELLS or k >= MAX_STATES:
                continue
            if any(
                abs(len(rows) - len(t)) < 0.05 * len(rows) and np.isin(rows, t).mean() > 0.95
                for t in tried
            ):
                continue
            tried.append(rows)
            depth, side = best_split(points.take(rows, 0), landmarks[homes == state], blur)
            if depth > SPLIT_DEPTH:
                labels[rows[side]] = k
                k += 1
        if k == len(boundaries.centres):
            break
        labels, boundaries = settle(points, labels, blur)
        progress((done + 1) / ROUNDS)
    return boundaries
