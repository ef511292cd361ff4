"""scikit-image's usual recipe for nuclei, which has to be told their diameter."""

import cv2
import numpy as np
from scipy import ndimage
from skimage import feature, filters, segmentation

# The options that score best on each annotated set.
BEST = {"bbbc039": {}, "dsb2018": {}, "nih3t3": {"li": True, "top_hat": True}}


def li_threshold(image):
    """Li's threshold, from a sample of the pixels, which is many times faster than from all."""
    return filters.threshold_li(image[::4, ::4], tolerance=np.ptp(image) / 1000)


def segment_nuclei(image, diameter, *, li=False, top_hat=False):
    """Gaussian, threshold, fill holes, distance transform, peaks, watershed; then drop the specks.

    The threshold is Otsu's or Li's. A top-hat filter first removes uneven light.
    """
    smooth = filters.gaussian(image.astype(np.float32), sigma=diameter / 20)
    if top_hat:
        square = np.ones((int(2 * diameter) | 1,) * 2, np.uint8)
        smooth = cv2.morphologyEx(smooth, cv2.MORPH_TOPHAT, square)
    threshold = li_threshold(smooth) if li else filters.threshold_otsu(smooth)
    mask = ndimage.binary_fill_holes(smooth > threshold)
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
