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


def for_cp_measure(images, nuclei, bodies):
    """Images from 0 to 1, and for each part its labels and their consecutive numbering."""
    parts = {"nucleus": nuclei, "cytoplasm": bodies * (nuclei == 0)}
    scaled = {marker: np.clip(image / WHITE, 0, 1) for marker, image in images.items()}
    numbered = {part: np.unique(labels, return_inverse=True) for part, labels in parts.items()}
    return scaled, {
        part: (numbers[1:], dense.astype(np.int32)) for part, (numbers, dense) in numbered.items()
    }


def by_cp_measure(images, parts, families=THEIRS, accelerator="numba"):
    """Its defaults, for each marker in each part. The input is from `for_cp_measure`."""
    from cp_measure import set_accelerator
    from cp_measure.bulk import get_core_measurements

    set_accelerator(accelerator)
    functions = get_core_measurements(sanitize=False)
    tables = [
        pd.DataFrame(functions[family](dense, image), numbers).add_prefix(f"{marker}_{part}_")
        for part, (numbers, dense) in parts.items()
        for marker, image in images.items()
        for family in families
    ]
    return pd.concat(tables, axis=1)


def all_of_cp_measure(*field):
    return by_cp_measure(*for_cp_measure(*field), families=("intensity", *THEIRS))


def without_background(images, nuclei, bodies):
    return {marker: image - np.float32(DARK) for marker, image in images.items()}, nuclei, bodies


def five_channels(device, peer, accelerator, families=FAMILIES):
    """Converting the input for cp_measure is not timed."""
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
        "simulated, 1,080 px, five channels" + ("" if "spots" in families else ", without spots"),
        peer,
        partial(by_gpuhet, images, nuclei, bodies, features=families, device=device),
        partial(by_cp_measure, *for_cp_measure(images, nuclei, bodies), accelerator=accelerator),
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
    theirs = partial(shifts, all_of_cp_measure)
    return Case("patterns", change, "cp_measure, Numba", ours, theirs, compare)


def cases(device):
    if find_spec("cp_measure"):
        field = without_background(*organelle_field("tubes", 0))
        all_of_cp_measure(*field)  # so that no case times its compiler
        yield five_channels(device, "cp_measure, NumPy", None)
        yield five_channels(device, "cp_measure, Numba", "numba")
        shared = [family for family in FAMILIES if family != "spots"]  # it counts none
        yield five_channels(device, "cp_measure, Numba", "numba", shared)
        yield from (change_case(change, device) for change in CHANGES)
