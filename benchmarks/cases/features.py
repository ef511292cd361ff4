"""Features beside their peers, on one core each. A peer is asked only for what both compute."""

from functools import partial
from importlib.util import find_spec

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler

from benchmarks.harness import Case
from benchmarks.inputs import real_nuclei, real_plate_field, simulated_fields
from benchmarks.reference import features as reference
from gpuhet import measure
from gpuhet.analysis.pca import fit_pca, moments, project
from gpuhet.backend.device import get_backend

CORES = 1
PLAIN = ("intensity", "shape")


def by_nyxus(image, nuclei):
    """Only the columns that it defines as gpuhet does are compared."""
    table = reference.nyxus_table({"DNA": image}, nuclei, "nucleus", shape=True)
    return table[["DNA_nucleus_mean", "DNA_nucleus_max", "nucleus_area"]]


def by_cp_measure(image, nuclei):
    from cp_measure.core.measureobjectintensity import get_intensity
    from cp_measure.core.measureobjectsizeshape import get_sizeshape

    pixels = image.astype(np.float32)
    shape = get_sizeshape(nuclei, pixels, calculate_advanced=False, new_features=False)
    means = get_intensity(nuclei, pixels, edge_measurements=False)["Intensity_MeanIntensity"]
    return pd.DataFrame({"nucleus_area": shape["Area"], "DNA_nucleus_mean": means})


def agree(ours, theirs):
    """Most cells: peers differ on the axis of a round nucleus, and so on its texture."""
    names = [name for name in theirs if name in ours and "orientation" not in name]
    found, expected = ours[names].to_numpy(float), theirs[names].to_numpy(float)
    errors = np.abs(found - expected) / (np.abs(expected) + 0.01 * np.abs(expected).mean(0) + 1e-9)
    typical = np.median(errors.max(1))
    assert typical < 0.01, typical
    return f"{len(names)} columns within {typical:.0e} in the median cell"


def fields():
    for name, images, truths, diameter in real_nuclei():
        yield (
            f"{name.split(',')[0]}, one field",
            images[0],
            np.unique(truths[0], return_inverse=True)[1].astype(np.int32),
            diameter,
        )
    if real := real_plate_field():
        yield real[0], real[1]["DNA"], real[2], 15
    for name, images, nuclei, _, diameter in simulated_fields():
        yield name, images["DNA"], nuclei, diameter


def field_cases(name, image, nuclei, diameter, device):
    def case(stage, families, peer, theirs):
        ours = partial(
            measure, {"DNA": image}, nuclei, features=families, diameter=diameter, device=device
        )
        return Case(stage, name, peer, ours, theirs, agree, work=(nuclei.max(), "cells"))

    yield case(
        "intensity and shape",
        PLAIN,
        "regionprops",
        partial(reference.measure_field, {"DNA": image}, nuclei, features=PLAIN),
    )
    for peer, theirs in (("Nyxus", by_nyxus), ("cp_measure", by_cp_measure)):
        if find_spec(peer.lower()):
            yield case("intensity and shape", PLAIN, peer, partial(theirs, image, nuclei))
    yield case(
        "texture",
        ["texture"],
        "OpenCV",
        lambda: reference.texture_table({"DNA": image}, reference.Pixels(nuclei), diameter),
    )


def cases(device):
    for field in fields():
        yield from field_cases(*field, device)

    _, images, nuclei, _, _ = list(simulated_fields())[-1]
    rows = measure(images, nuclei, features=["texture"]).filter(like="DNA_texture").to_numpy()
    rows, backend = np.ascontiguousarray(np.tile(rows, (8, 1))), get_backend(device)

    def same_scores(ours, theirs):
        error = np.abs(np.abs(ours) - np.abs(theirs)).max()
        assert error < 0.05, error
        return f"scores within {error:.0e}"

    yield Case(
        "PCA",
        f"{len(rows):,} cells x 324",
        "scikit-learn",
        lambda: backend.to_host(project(backend, fit_pca(moments(backend, rows)), rows)),
        lambda: PCA(0.99).fit_transform(StandardScaler().fit_transform(rows)),
        same_scores,
    )
