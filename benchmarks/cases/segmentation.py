"""Nuclei and cell bodies beside scikit-image's recipes, on one core each."""

from functools import partial

import numpy as np

from benchmarks.accuracy import mean_f1, median_diameter
from benchmarks.harness import Case
from benchmarks.inputs import real_cells, real_nuclei, simulated_fields
from benchmarks.reference import background, cells, nuclei
from gpuhet import segment_cells, segment_nuclei

CORES = 1


def accuracies(truths, ours, theirs):
    scores = [
        np.mean([mean_f1(*pair) for pair in zip(found, truths, strict=True)])
        for found in (ours, theirs)
    ]
    assert scores[0] >= scores[1] - 0.01, scores
    return "F1 {:.2f}, against {:.2f}".format(*scores)


def cases(device):
    def nuclei_case(name, images, truths, diameter, given):
        options = nuclei.BEST.get(name.split(",")[0].lower(), {})
        return Case(
            "nuclei",
            f"{name}, diameter {'given' if given else 'estimated'}",
            "scikit-image",
            partial(segment_nuclei, images, diameter=diameter if given else None, device=device),
            lambda: [nuclei.segment_nuclei(image, diameter, **options) for image in images],
            partial(accuracies, truths),
            work=(images.size / 1e6, "megapixels"),
        )

    def cells_case(name, stains, seeds, bodies, valleys=False):
        grow = partial(cells.segment_cells, valleys=valleys)
        diameters = [median_diameter(labels) for labels in seeds]
        return Case(
            "cell bodies",
            name,
            "scikit-image",
            partial(segment_cells, seeds, stains, device=device),
            lambda: [
                grow(labels, background.subtract_background(stain, 5 * size), size)
                for labels, stain, size in zip(seeds, stains, diameters, strict=True)
            ],
            partial(accuracies, bodies),
            work=(stains.size / 1e6, "megapixels"),
        )

    yield from (cells_case(*real, valleys=True) for real in real_cells())
    for real in real_nuclei():
        yield from (nuclei_case(*real, given) for given in (True, False))
    for name, images, seeds, bodies, diameter in simulated_fields():
        yield nuclei_case(name, images["DNA"][None], [seeds], diameter, given=False)
        yield cells_case(name, images["marker"][None], seeds[None], [bodies])
