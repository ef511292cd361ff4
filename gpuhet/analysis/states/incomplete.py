"""Give a state to the cells that lack some markers, where the other markers decide it."""

import numpy as np

from gpuhet.analysis.states.boundaries import Labels, Partition, Reals
from gpuhet.analysis.states.gaussians import DRAWS, Gaussians
from gpuhet.analysis.table import rows_by_code

DECIDED = 0.8  # of the draws of a cell's missing values must give it the same state


def label_incomplete(
    z_scores: Reals, axes: Reals, mixture: Gaussians, partition: Partition
) -> Labels:
    """The state of each of (n, markers) cells that have NaNs, or -1 where that is in doubt.

    A whole cell's point is `z_scores @ axes`. What those axes leave out is taken for noise.
    """
    present = np.isfinite(z_scores)
    seen = np.where(present, z_scores, 0) @ axes
    inverse, d = np.linalg.pinv(axes), axes.shape[1]
    patterns, numbers = np.unique(np.packbits(present, axis=1), axis=0, return_inverse=True)
    draws = np.empty((len(seen), DRAWS, d), np.float32)
    for rows in rows_by_code(numbers.ravel(), len(patterns)):
        used = axes * present[rows[0], :, None]
        view = inverse @ used
        left_out = used - axes @ view
        draws[rows] = mixture.complete(seen[rows], view, left_out.T @ left_out + 1e-6 * np.eye(d))
    votes = partition.label(draws.reshape(-1, d)).reshape(-1, DRAWS)
    majority = np.sort(votes, axis=1)[:, DRAWS // 2]
    is_decided = ((votes == majority[:, None]).mean(1) >= DECIDED) & present.any(1)
    return np.where(is_decided, majority, -1).astype(np.int16)
