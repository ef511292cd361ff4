"""The peak of unstained cells about zero, which is one subpopulation whatever its shape."""

import numpy as np
from scipy.special import ndtri

from gpuhet.analysis.arrays import Floats
from gpuhet.analysis.scale import MAD_TO_SD, NEGATIVE_SHARE, noise_level

CEILING = 3.0  # noise levels: the top of a peak that is centred on zero
PEAK_REACH = 2.5  # of its own standard deviations: the top of a peak
MAX_OFFSET = 3.5  # of its own standard deviations: the farthest a negative peak lies from zero
BRIGHT_TAIL = 10.0  # noise levels: only a stain puts the brightest 0.5% of the cells above this
MAX_FAINT_OFFSET = 1.6  # the same as `MAX_OFFSET`, in a column without such a tail
MIN_SLIDE = 0.2  # log size of the negatives per probit of their share; a sliding normal has 0.45
MAX_NEGATIVE_SHARE = 0.95  # noise about zero has positive values too
MIN_NEGATIVES = 30  # for a population to show its noise
LITTLE_SIGNAL = 0.95  # of the typical population's cells are negative


def negative_ceiling(values: Floats) -> float:
    """The value up to which cells are negative, or NaN if they have no peak about zero.

    `values` is (populations, cells) of one column.
    """
    ordered = np.sort(values, axis=None)
    if not (noise := noise_level(ordered)):
        zeros, positive = np.count_nonzero(ordered == 0), ordered[ordered > 0]
        return positive[0] / 2 if len(positive) and zeros > NEGATIVE_SHARE * values.size else np.nan
    if np.mean(ordered < 0) > MAX_NEGATIVE_SHARE:
        return np.nan
    centre, width = _lowest_peak(ordered, noise)
    faint = ordered[int(0.995 * len(ordered))] < BRIGHT_TAIL * noise
    farthest = (MAX_FAINT_OFFSET if faint else MAX_OFFSET) * width
    if abs(centre) > farthest or (faint and _slides(values)):
        return np.nan
    return max(CEILING * noise, centre + PEAK_REACH * width)


def _lowest_peak(ordered: Floats, noise: float) -> tuple[float, float]:
    """The mode of the peak that holds the negative values, and the spread of its left flank."""
    step = noise / 4
    edges = np.arange(-12, 49) * step
    counts = np.convolve(np.diff(np.searchsorted(ordered, edges)), np.hanning(7), "same")
    place = int(np.searchsorted(edges, -noise / MAD_TO_SD)) - 1  # at the median negative value
    while (uphill := place - 2 + int(counts[max(place - 2, 0) : place + 3].argmax())) != place:
        if uphill < 2:
            break
        place = uphill
    mode = edges[place] + step / 2
    flank = ordered[: np.searchsorted(ordered, mode, "right")]
    if not len(flank):
        return mode, 0.0
    return mode, MAD_TO_SD * float(mode - np.median(flank))


def _slides(values: Floats) -> bool:
    """Whether the populations with more negative values also have larger ones.

    That is so in a signed feature, such as a z-score. The size of noise does not follow its share.
    """
    counts = (values < 0).sum(1)
    values, counts = values[counts >= MIN_NEGATIVES], counts[counts >= MIN_NEGATIVES]
    if len(set(counts)) < 2:
        return False
    sizes = np.log(-values.clip(max=0).sum(1) / counts)
    shares = ndtri(counts / (values.shape[1] + 1))
    sizes, shares = sizes - sizes.mean(), shares - shares.mean()
    slope = sizes @ shares / (shares @ shares)
    # The mean of n half-normal values has a squared relative error of about 0.6 / n.
    scatter = max(
        np.mean(0.6 / counts), ((sizes - slope * shares) ** 2).sum() / max(len(sizes) - 2, 1)
    )
    return bool(slope > max(MIN_SLIDE, 3 * np.sqrt(scatter / (shares @ shares))))


def has_little_signal(values: Floats, ceiling: Floats | None) -> bool:
    """Whether the typical population is nearly all negative, given (features, populations, n)."""
    if ceiling is None:
        return False
    shares = (values <= ceiling[:, None, None]).all(0).mean(1)
    return bool(np.median(shares) >= LITTLE_SIGNAL)
