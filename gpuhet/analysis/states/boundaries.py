"""The rule that gives a cell its state: regions, and scores within them."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuhet.analysis.table import rows_by_code

Reals = NDArray[np.floating[Any]]  # float32 where there is a row for each cell
Labels = NDArray[np.int16]

MAX_CROSSINGS = 4  # only where three boundaries meet would a cell go on, round in a circle


class Boundaries(NamedTuple):
    """Format 2's regions: x is in b rather than a where `x @ normals[a, b] > offsets[a, b]`."""

    centres: Reals  # (regions, d)
    normals: Reals  # (regions, regions, d)
    offsets: Reals  # (regions, regions)

    def label(self, points: Reals) -> Labels:
        """The region of (n, d) points: from the nearest centre, across any boundary."""
        centres, normals, offsets = (np.asarray(part, points.dtype) for part in self)
        labels = (points @ centres.T - (centres**2).sum(1) / 2).argmax(1).astype(np.int16)
        moved = np.arange(len(points))
        for _ in range(MAX_CROSSINGS):
            before = labels[moved]
            for region, places in enumerate(rows_by_code(before, len(centres))):
                rows = moved[places]
                beyond = normals[region] @ points.take(rows, 0).T - offsets[region, :, None]
                crossed = beyond.max(0) > 0
                labels[rows[crossed]] = beyond[:, crossed].argmax(0)
            moved = moved[labels[moved] != before]
            if not len(moved):
                break
        return np.asarray(labels)


class Partition(NamedTuple):
    """A point x in region b is in the state for which `slopes @ x + intercepts[b]` is highest."""

    regions: Any  # `Boundaries`, or the `Gaussians` of a mixture
    slopes: Reals  # (states, d)
    intercepts: Reals  # (regions, states): minus infinity where a region has no part in a state

    def label(self, points: Reals) -> Labels:
        """The state of each of (n, d) points."""
        regions = self.regions.label(points)
        if not self.slopes.any():
            return np.asarray(self.intercepts.argmax(1).astype(np.int16)[regions])
        scores = points @ self.slopes.T.astype(points.dtype)
        scores += self.intercepts.astype(points.dtype).take(regions, 0)
        return np.asarray(scores.argmax(1), np.int16)
