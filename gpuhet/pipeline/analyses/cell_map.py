"""A map of cells in two dimensions, on which cells that are alike lie together.

It is UMAP (McInnes et al. 2018) at its plainest: neighbours attract each other with equal weights,
random pairs repel, and all cells move at once. Only nearness means something on it.
"""

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gpuhet.analysis.arrays import Floats

NEIGHBOURS = 10
STEPS = 150
REPELLERS = 20  # random cells that push each cell in a step
PUSH = 3.0  # of one of them, against the pull of one neighbour
START_WIDTH = 3.0  # SD of the first principal component, from which the map starts


def map_cells(values: Floats) -> Floats:
    """The (cells, 2) places of (cells, features) values, for a few thousand in random order."""
    values = (values - values.mean(axis=0)).astype(np.float32)
    count, rng = len(values), np.random.default_rng(0)
    _, nearest = cv2.batchDistance(values, values, cv2.CV_32F, K=NEIGHBOURS + 1)
    neighbours = nearest[:, 1:].ravel().astype(np.intp)  # the first is the cell itself
    cells = np.arange(count).repeat(NEIGHBOURS)
    components = values @ np.linalg.eigh(values.T @ values)[1][:, [-1, -2]]
    places = START_WIDTH * components.T / (components[:, 0].std() or 1)  # (2, cells)
    for rate in np.linspace(0.5, 0, STEPS, endpoint=False).tolist():
        apart = places.take(neighbours, axis=1) - places.take(cells, axis=1)
        pulls = apart / (1 + np.square(apart).sum(axis=0))
        moves = [np.bincount(cells, p, count) - np.bincount(neighbours, p, count) for p in pulls]
        shifted = sliding_window_view(np.tile(places, 2), count, axis=1)
        apart = places[:, None] - shifted[:, rng.integers(1, count, REPELLERS)]
        squares = np.square(apart).sum(axis=0)
        pushes = (apart / ((0.1 + squares) * (1 + squares))).sum(axis=1)
        places += rate * (moves + PUSH * pushes)
    return np.asarray(places.T, float)
