"""From images in memory to a table of features, beside the peers, on all cores."""

import numpy as np
from joblib import Parallel, delayed

import gpuhet
from benchmarks.harness import Case
from benchmarks.reference.job import measure_images

CORES = None
DIAMETER, FIELDS, SAMPLED_FIELDS = 14, 128, 16


def cases(device):
    fields = [
        gpuhet.simulate_field(470, shape=(640, 640), diameter=DIAMETER, seed=seed).images
        for seed in range(FIELDS)
    ]
    images = {marker: np.stack([field[marker] for field in fields]) for marker in fields[0]}

    def ours():
        raw = images
        if device == "cuda":
            import cupy

            raw = {marker: cupy.asarray(batch) for marker, batch in images.items()}
        flat = {
            marker: gpuhet.subtract_background(batch, radius=5 * DIAMETER, device=device)
            for marker, batch in raw.items()
        }
        nuclei = gpuhet.segment_nuclei(raw["DNA"], diameter=DIAMETER, device=device)
        bodies = gpuhet.segment_cells(nuclei, raw["marker"], device=device)
        return gpuhet.measure(flat, nuclei, bodies, device=device)

    def theirs():
        sample = fields[:SAMPLED_FIELDS]
        return Parallel(-1)(delayed(measure_images)(field, DIAMETER) for field in sample)

    def agree(table, tables):
        found, expected = (table["field"] < SAMPLED_FIELDS).sum(), sum(map(len, tables))
        assert 0.75 < found / expected < 1.33, (found, expected)
        return f"{found:,} and {expected:,} cells in the sample"

    theirs()  # starts the processes
    yield Case(
        "images in memory to features",
        f"simulated, {FIELDS} fields of 640 px, 2 channels",
        "the peers together",
        ours,
        theirs,
        agree,
        SAMPLED_FIELDS / FIELDS,
        work=(len(ours()), "cells"),
    )
