"""Cell bodies by scikit-image's watershed."""

import numpy as np
from skimage import filters, segmentation


def segment_cells(nuclei, stain, diameter):
    """Flood evenly from the nuclei, wherever a background-free stain clears a global threshold.

    On the simulated cells, this is far more accurate than flooding the stain or its gradient.
    """
    smooth = filters.gaussian(stain.astype(np.float32), sigma=diameter / 14)
    mask = (smooth > filters.threshold_triangle(smooth)) | (nuclei > 0)
    return segmentation.watershed(np.zeros(mask.shape, np.uint8), nuclei, mask=mask)
