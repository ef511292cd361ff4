"""The objective: mean F1 as in benchmarks/accuracy.py, with the steps at its thresholds eased."""

import numba
import numpy as np

from gpuhet.backend.cpu import CpuBackend
from gpuhet.image.bodies.grow import grow_cells
from gpuhet.image.nuclei.find import find_nuclei

BACKEND = CpuBackend()


@numba.njit(cache=True)
def overlaps(labels, truth):
    """The pixels that each pair of labels shares, with 0 for the background of either."""
    shared = np.zeros((labels.max() + 1, truth.max() + 1), np.int32)
    for y in range(labels.shape[0]):
        for x in range(labels.shape[1]):
            if labels[y, x] | truth[y, x]:
                shared[labels[y, x], truth[y, x]] += 1
    return shared


def credits(shared):
    """For each label of ours from 1, about the share of the IoU thresholds at which it matches."""
    unions = shared.sum(axis=1)[1:, None] + shared.sum(axis=0)[1:] - shared[1:, 1:]
    iou = (shared[1:, 1:] / np.maximum(unions, 1)).max(axis=1, initial=0)
    return np.clip((iou - 0.475) / 0.45, 0, 1)


def count_objects(shared):
    """Our objects and the true ones together."""
    return np.count_nonzero(shared[1:].any(axis=1)) + np.count_nonzero(shared[:, 1:].any(axis=0))


def score(example, parameters):
    """Segment an example's nuclei or cells, and score them from 0 to 1."""
    image, diameter = example.image, example.diameter
    if example.nuclei is None:
        labels = find_nuclei(BACKEND, image, diameter, parameters)
    else:
        labels = grow_cells(BACKEND, example.nuclei, [image], diameter, parameters=parameters)
    shared = overlaps(labels[0], example.truth)
    return 2 * credits(shared).sum() / max(count_objects(shared), 1)


def objective(examples, parameters):
    """The weighted mean score."""
    scores = [score(example, parameters) for example in examples]
    return np.average(scores, weights=[example.weight for example in examples])
