"""Cell bodies by scikit-image's watershed."""

import numpy as np
from skimage import filters, segmentation


def segment_cells(nuclei, stain, diameter):
    """Flood a background-free stain from the nuclei, wherever it clears a global threshold."""
    smooth = filters.gaussian(np.log1p(np.maximum(stain, 0), dtype=np.float32), sigma=diameter / 14)
    mask = (smooth > filters.threshold_otsu(smooth)) | (nuclei > 0)
    return segmentation.watershed(-smooth, nuclei, mask=mask)
