"""Are groups apart, or stretches of one gradient?

The gap statistic shows only that the populations are no even cloud. A curved or branched gradient
is none either, so each two groups must also have a gap or a valley between them.
"""

from itertools import combinations

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.csgraph import connected_components
from scipy.special import bdtr

from gpuhet.analysis.arrays import Floats

GAP = 0.5  # of the way between two centres: normal groups leave this empty from 6.6 SDs apart
SMALL_GAP = 0.4  # more, over the smaller group's size: a few points leave wide gaps by chance
STRAYS = 0.05  # of a group, which may lie in the gap
VALLEY = 0.5  # of the density around the sparser centre
VALLEY_P = 0.25  # over all pairs of groups; lenient, as the gap statistic has been passed


def _between(first: Floats, second: Floats, n_pairs: int) -> tuple[bool, bool]:
    """Whether the line from one group's centre to the other's crosses a gap, and a valley."""
    start, way = first.mean(0), second.mean(0) - first.mean(0)
    near, far = ((points - start) @ way / (way @ way) for points in (first, second))
    empty = np.quantile(far, STRAYS) - np.quantile(near, 1 - STRAYS)
    gap = empty >= GAP + SMALL_GAP / min(len(first), len(second))
    # Three equal stretches: around each centre, and between them.
    before, middle, after = np.histogram(np.r_[near, far], 3, (-0.25, 1.25))[0]
    end = min(before, after)
    chance = bdtr(middle, middle + 2 * end, 1 / 3)
    return gap, middle <= VALLEY * end and chance <= VALLEY_P / n_pairs


def join_touching(points: Floats, labels: NDArray[np.intp]) -> tuple[NDArray[np.intp], bool]:
    """Join the groups that neither a gap nor a valley parts, and say if all are one gradient.

    They are if no gap parts any, though valleys may, as between the two plateaus of a response.
    """
    count = labels.max() + 1
    gaps, valleys = np.ones((2, count, count), bool)
    pairs = list(combinations(range(count), 2))
    for a, b in pairs:
        gaps[a, b], valleys[a, b] = _between(points[labels == a], points[labels == b], len(pairs))
    joined = connected_components(~gaps & ~valleys, directed=False)[1]
    return joined[labels], bool(count > 1 and connected_components(~gaps, directed=False)[0] == 1)
