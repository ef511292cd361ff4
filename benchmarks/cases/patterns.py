"""Spots, textures and rings beside cp_measure's: their time, and how well they show a change."""

from functools import partial
from importlib.util import find_spec

import numpy as np
import pandas as pd

from benchmarks.harness import Case
from benchmarks.organelles import CHANGES, DIAMETER, organelle_field, separation
from benchmarks.reference.patterns import grey_levels
from gpuhet import measure

CORES = 1
FAMILIES = ("radial", "spots", "cooccurrence", "granularity")
THEIRS = ("radial_distribution", "texture", "granularity")
DARK, WHITE = 140, 4095  # the simulated camera's background, and the range of its twelve bits
FIELDS = 4  # of each pattern


def by_gpuhet(images, nuclei, bodies, **options):
    return measure(images, nuclei, bodies, diameter=DIAMETER, **options).set_index("label")


def by_cp_measure(images, nuclei, bodies, families=THEIRS, accelerator="numba"):
    """Its defaults, for each marker in the nucleus and the cytoplasm."""
    from cp_measure import set_accelerator
    from cp_measure.bulk import get_core_measurements

    set_accelerator(accelerator)
    functions, tables = get_core_measurements(), []
    for part, labels in (("nucleus", nuclei), ("cytoplasm", bodies * (nuclei == 0))):
        numbers, dense = np.unique(labels, return_inverse=True)
        for marker, image in images.items():
            for family in families:
                columns = functions[family](dense, np.clip(image / WHITE, 0, 1))
                tables.append(pd.DataFrame(columns, numbers[1:]).add_prefix(f"{marker}_{part}_"))
    return pd.concat(tables, axis=1)


def without_background(images, nuclei, bodies):
    return {marker: image - np.float32(DARK) for marker, image in images.items()}, nuclei, bodies


def five_channels(device, peer, accelerator):
    field = partial(organelle_field, seed=0, n_cells=130, shape=(1080, 1080))
    images, nuclei, bodies = without_background(*field("tubes"))
    for pattern in ("foci", "vesicles", "membrane"):
        images[pattern] = without_background(*field(pattern))[0]["stain"]

    def same_contrast(ours, _theirs):
        """cp_measure is given gpuhet's grey levels of one nucleus, as its own span a field's."""
        from cp_measure.core.measuretexture import get_texture

        mask, step = nuclei == ours.index[0], DIAMETER // 8
        found = get_texture(mask.astype(int), grey_levels(images["DNA"], mask), scale=step)
        contrasts = [found[f"Contrast_{step}_{direction:02}_256"][0] for direction in range(4)]
        shifts = (0, step), (step, step), (step, 0), (step, -step)
        pairs = [(mask & np.roll(mask, shift, (0, 1))).sum() for shift in shifts]
        expected = np.average(contrasts, weights=pairs)
        error = abs(ours["DNA_nucleus_haralick_contrast"].iloc[0] / expected - 1)
        assert error < 1e-4, error
        return f"Haralick's contrast within {error:.0e}, on the same grey levels"

    return Case(
        "patterns",
        "simulated, 1,080 px, five channels",
        peer,
        partial(by_gpuhet, images, nuclei, bodies, features=FAMILIES, device=device),
        partial(by_cp_measure, images, nuclei, bodies, accelerator=accelerator),
        same_contrast,
        work=(nuclei.max(), "cells"),
    )


def change_case(change, device):
    """Each side has all its measurements of the stain, and the same outlines."""
    groups = [
        [without_background(*organelle_field(pattern, FIELDS * k + i)) for i in range(FIELDS)]
        for k, pattern in enumerate(CHANGES[change])
    ]

    def shifts(method):
        def cells(images, nuclei, bodies):
            cut = np.r_[bodies[[0, -1]].ravel(), bodies[:, [0, -1]].ravel()]
            table = method({"stain": images["stain"]}, nuclei, bodies)
            return table.filter(like="stain_").drop(cut, errors="ignore")

        return separation(*(pd.concat(cells(*field) for field in group) for group in groups)).abs()

    def compare(ours, theirs):
        assert ours.max() >= theirs.max(), f"{theirs.idxmax()} separates the cells better"
        return "; ".join(
            f"{found.idxmax().removeprefix('stain_')} moves {found.max():.1f} SD"
            for found in (ours, theirs)
        )

    ours = partial(shifts, partial(by_gpuhet, device=device))
    theirs = partial(shifts, partial(by_cp_measure, families=("intensity", *THEIRS)))
    return Case("patterns", change, "cp_measure, Numba", ours, theirs, compare)


def cases(device):
    if find_spec("cp_measure"):
        field = without_background(*organelle_field("tubes", 0))
        by_cp_measure(*field, families=("intensity", *THEIRS))  # so that no case times its compiler
        yield five_channels(device, "cp_measure, NumPy", None)
        yield five_channels(device, "cp_measure, Numba", "numba")
        yield from (change_case(change, device) for change in CHANGES)
