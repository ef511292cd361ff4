"""Cell bodies by scikit-image's watershed."""

import numpy as np
from skimage import filters, segmentation

from benchmarks.reference.nuclei import li_threshold


def segment_cells(nuclei, stain, diameter, *, valleys=False):
    """Flood from the nuclei, wherever a background-free stain clears a global threshold.

    An even flood within the triangle threshold is the most accurate on simulated cells. On the
    drawn cells of CCDB:6843, it is a flood down the stain to its `valleys`, within Li's threshold.
    """
    smooth = filters.gaussian(stain.astype(np.float32), sigma=diameter / 14)
    threshold = li_threshold(smooth) if valleys else filters.threshold_triangle(smooth)
    relief = -smooth if valleys else np.zeros(smooth.shape, np.uint8)
    return segmentation.watershed(relief, nuclei, mask=(smooth > threshold) | (nuclei > 0))
