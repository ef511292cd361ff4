"""Which S3 scores mean something, and how far chance moves them."""

import numpy as np
from numpy.typing import NDArray

from gpuhet.analysis.s3.result import S3Result


def usable_markers(result: S3Result) -> NDArray[np.bool_]:
    """The markers whose scores mean something: all but those known to be uninformative."""
    return np.asarray(result.informative.to_numpy(bool, na_value=True))


def chance_scatter(result: S3Result) -> float:
    """How far from 0 chance takes the score of unrelated markers: two SDs, for a typical pair.

    A score is z over the mean of the two markers' own z, and by chance z has an SD of 1.
    """
    return 2 / float(np.nanmedian(np.diag(result.z)[usable_markers(result)]))
