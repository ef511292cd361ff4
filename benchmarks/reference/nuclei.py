"""scikit-image's usual recipe for nuclei, which has to be told their diameter."""

import numpy as np
from scipy import ndimage
from skimage import feature, filters, segmentation


def segment_nuclei(image, diameter):
    """Gaussian, Otsu, fill holes, distance transform, peaks, watershed; then drop the specks."""
    smooth = filters.gaussian(image.astype(np.float32), sigma=diameter / 20)
    mask = ndimage.binary_fill_holes(smooth > filters.threshold_otsu(smooth))
    distance = ndimage.distance_transform_edt(mask)
    peaks = feature.peak_local_max(
        distance, min_distance=max(round(diameter / 2.5), 1), exclude_border=False
    )
    markers = np.zeros(image.shape, np.int32)
    markers[tuple(peaks.T)] = np.arange(1, len(peaks) + 1)
    labels = segmentation.watershed(-distance, markers, mask=mask)
    kept = np.bincount(labels.ravel()) >= (diameter / 5) ** 2
    kept[0] = False
    return (np.cumsum(kept) * kept).astype(np.int32)[labels]
