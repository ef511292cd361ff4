"""The share of the distances between populations that known classes explain (Anderson 2001)."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuhet.analysis.arrays import Floats, blocks
from gpuhet.analysis.strata import shuffle_within

PERMUTATIONS = 1999  # resolves p down to 0.0005
FEWEST_PERMUTATIONS = 199
MAX_WORK = 1 << 33  # multiplications, beyond which a large panel gets fewer permutations
BLOCK_VALUES = 1 << 22
TIE = 1e-9  # of the total: shares this close are the same


class Permanova(NamedTuple):
    explained: float  # the share of the squared distances that lies between classes
    p_value: float


def permanova(
    distances: Floats, classes: NDArray[Any], strata: NDArray[Any], seed: int
) -> Permanova:
    """Test `classes`, coded from 0, against shuffles of them within the `strata`."""
    squared, sizes, n = distances**2, np.bincount(classes), len(classes)
    if not (total := squared.sum() / n):
        return Permanova(0.0, 1.0)

    def explained(codings: NDArray[Any]) -> Floats:
        members = (codings[:, None] == np.arange(len(sizes))[:, None]).astype(float)
        within = ((members.reshape(-1, n) @ squared).reshape(members.shape) * members).sum(2)
        return np.asarray(1 - within @ (1 / sizes) / total)

    count = int(np.clip(MAX_WORK // (n * n * len(sizes)), FEWEST_PERMUTATIONS, PERMUTATIONS))
    shuffled = classes[shuffle_within(strata, count, seed)]
    spans = blocks(count, max(BLOCK_VALUES // (n * len(sizes)), 1))
    null = np.concatenate([explained(shuffled[span]) for span in spans])
    observed = float(explained(classes[None])[0])
    return Permanova(observed, float((1 + (null >= observed - TIE).sum()) / (1 + count)))
