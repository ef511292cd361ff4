"""Clumps among the cells that fit their groups worst.

A rare state that lies between common ones is shared out among them, and no share is large enough to
show a valley. Gathered again, they are.
"""

import math

import numpy as np

from gpuhet.analysis.states.boundaries import Labels, Reals
from gpuhet.analysis.table import rows_by_code

OUTLYING_SHARE = 0.015  # of the cells: a commoner state shows its valley in any case
NEIGHBOURS = 12  # whose distance measures the density at an outlying cell
CLUMPS = 4


def mark_clumps(points: Reals, labels: Labels, blur: Reals) -> Labels:
    """Give new labels, after those in use, to the cells around the densest clumps of outliers."""
    k = int(labels.max()) + 1
    centres = np.array([points.take(rows, 0).mean(0) for rows in rows_by_code(labels, k)])
    residuals = points - centres[labels]
    within = residuals.T @ residuals / len(points) + blur
    whitening = np.linalg.cholesky(np.linalg.inv(within)).astype(np.float32)
    points, misfits = points @ whitening, ((residuals @ whitening) ** 2).sum(1)
    outliers = points[np.argsort(-misfits)[: math.ceil(OUTLYING_SHARE * len(points))]]
    marked = labels.copy()
    for clump in range(k, k + CLUMPS):
        if len(outliers) <= NEIGHBOURS:
            break
        norms = (outliers**2).sum(1)
        distances = norms[:, None] + norms - 2 * outliers @ outliers.T
        densest = np.partition(distances, NEIGHBOURS, axis=1)[:, NEIGHBOURS].argmin()
        centre = outliers[np.argsort(distances[densest])[:NEIGHBOURS]].mean(0)
        closer = ((points - centre) ** 2).sum(1) < misfits
        marked[closer & (marked < k)] = clump
        # The next clump is sought among the outliers that this one does not explain.
        nearest = np.argsort(((outliers - centre) ** 2).sum(1))
        outliers = outliers[nearest[max(min(closer.sum(), len(outliers) // 3), NEIGHBOURS) :]]
    return marked
