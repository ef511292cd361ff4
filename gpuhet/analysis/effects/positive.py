"""Markers whose cells are either positive or negative, and the states that hold the positive ones.

The spread of such a marker hides a change of its mean, and its positive cells may be divided among
many states, each too small to show anything. Their share as a whole shows it.
"""

import numpy as np
import pandas as pd

from gpuhet.analysis.arrays import Codes
from gpuhet.analysis.states.result import States

# Between the two kinds of cell, in their own standard deviations. A normal distribution that is
# cut in two gives 2.7 at most, and a uniform one 3.5.
SEPARATION = 4.0
SAME_CELLS = 0.8  # two markers' common positive cells, as a share of those positive in either


def find_positive_states(states: States | None, features: pd.Index) -> pd.DataFrame:
    """State x marker: whether the state is positive. The clearest markers come first.

    A marker's states are cut in two where that explains most of its variance (Otsu 1979).
    """
    if states is None or states.is_one_cloud:
        return pd.DataFrame()
    levels = states.scaled_levels.loc[:, states.levels.columns.isin(features)].dropna(axis=1)
    shares, order = states.profiles.mean().to_numpy(), np.argsort(levels.to_numpy(), axis=0)
    rising = np.take_along_axis(levels.to_numpy(), order, axis=0)
    below = shares[order].cumsum(axis=0)
    balance = np.maximum(below * (1 - below), 1e-9)
    gaps = (shares[order] * (rising - shares @ levels.to_numpy())).cumsum(axis=0) / balance
    between = balance * gaps**2  # of the variance, since the levels are z-scores
    cut = between.argmax(axis=0), np.arange(levels.shape[1])
    clearest = np.argsort(-between[cut], kind="stable")
    two_peaks = gaps[cut] ** 2 >= SEPARATION**2 * (1 - between[cut])
    positive = levels > rising[cut]
    two_peaks &= positive.drop(index=[*states.confined]).any().to_numpy()  # or they are one batch
    return positive.iloc[:, clearest[two_peaks[clearest]]]


def distinct_markers(positive: pd.DataFrame, sizes: Codes) -> pd.DataFrame:
    """Without the markers that mark the same cells as a clearer one. `sizes` are the states'."""
    members = positive.to_numpy(float).reshape(len(sizes), positive.shape[1])
    both = members.T * sizes @ members
    either = both.diagonal() + both.diagonal()[:, None] - both
    return positive.loc[:, ~np.triu(both >= SAME_CELLS * either, 1).any(axis=0)]
