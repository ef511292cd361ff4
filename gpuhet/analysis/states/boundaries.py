"""The flat boundary between every two states, and which side of them a cell is on."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Labels = NDArray[np.int16]

MAX_CROSSINGS = 4  # only where three boundaries meet would a cell go on, round in a circle


def members(labels: Labels, n_states: int) -> list[NDArray[np.intp]]:
    """The row numbers of each state."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.bincount(labels, minlength=n_states).cumsum()[:-1])


class Boundaries(NamedTuple):
    """A point x belongs to b rather than a where `x @ normals[a, b] > offsets[a, b]`."""

    centres: Floats  # (states, d)
    normals: Floats  # (states, states, d)
    offsets: Floats  # (states, states)

    def take(self, states: NDArray[np.intp]) -> "Boundaries":
        """The boundaries of some states, in a new order."""
        pairs = np.ix_(states, states)
        return Boundaries(self.centres[states], self.normals[pairs], self.offsets[pairs])

    def label(self, points: Floats, start: Labels | None = None) -> Labels:
        """The state of (n, d) points: from `start` or the nearest centre, across any boundary."""
        centres, normals, offsets = (np.asarray(part, points.dtype) for part in self)
        if start is None:
            start = (points @ centres.T - (centres**2).sum(1) / 2).argmax(1).astype(np.int16)
        labels, moved = start.copy(), np.arange(len(points))
        for _ in range(MAX_CROSSINGS):
            before = labels[moved]
            for state, places in enumerate(members(before, len(centres))):
                rows = moved[places]
                beyond = normals[state] @ points.take(rows, 0).T - offsets[state, :, None]
                crossed = beyond.max(0) > 0
                labels[rows[crossed]] = beyond[:, crossed].argmax(0)
            moved = moved[labels[moved] != before]
            if not len(moved):
                break
        return labels
