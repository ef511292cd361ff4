"""How far two devices' answers lie apart, stage by stage, on the same simulated input."""

from collections.abc import Callable
from typing import Any

import numpy as np
import numpy.typing as npt
import pandas as pd

from gpuhet.analysis.effects.compare import compare_to_controls
from gpuhet.analysis.s3.score import s3
from gpuhet.analysis.states.find import find_states
from gpuhet.analysis.subpopulations.fit import fit_subpopulations
from gpuhet.analysis.subtypes.find import subtype
from gpuhet.backend.device import Device, resolve_device
from gpuhet.features.measure import measure
from gpuhet.image.bodies.segment import segment_cells
from gpuhet.image.corrections.background import subtract_background
from gpuhet.image.nuclei.find import segment_nuclei
from gpuhet.simulation.fields import simulate_field
from gpuhet.simulation.tables import simulate_cells

SAME_OBJECT = 0.9  # intersection over union


def mismatch(first: npt.NDArray[Any], second: npt.NDArray[Any]) -> float:
    """One minus the F1 score of two label images."""
    areas = np.bincount(first.ravel()), np.bincount(second.ravel())
    both = (first > 0) & (second > 0)
    (a, b), shared = np.unique([first[both], second[both]], axis=1, return_counts=True)
    matches = np.sum(shared / (areas[0][a] + areas[1][b] - shared) >= SAME_OBJECT)
    return float(1 - 2 * matches / sum(np.count_nonzero(area[1:]) for area in areas))


def _dose_series() -> pd.DataFrame:
    """Three wells at each of nine doses of a drug that raises a signal."""
    wells = pd.DataFrame({"well": range(27), "dose": np.tile(2.0 ** np.arange(9), 3)})
    cells = wells.loc[wells.index.repeat(100)].reset_index(drop=True)
    noise = np.random.default_rng(0).normal(0, 0.2, len(cells))
    signal = np.exp(cells["dose"] / (cells["dose"] + 16) + noise)
    return cells.assign(population=cells["dose"], compound="drug", signal=signal)


def compare_devices(*devices: Device) -> pd.DataFrame:
    """Each stage's difference between two devices, beside the largest that is allowed."""
    for device in devices:
        resolve_device(device)

    def both(stage: Callable[..., Any], *args: Any, **options: Any) -> list[Any]:
        return [stage(*args, **options, device=device) for device in devices]

    images = simulate_field(600, shape=(1024, 1024), diameter=20, vignetting=0.3).images
    flat = both(subtract_background, images["marker"])
    nuclei = both(segment_nuclei, images["DNA"])
    bodies = both(segment_cells, nuclei[0], images["marker"])
    tables = [table.astype(float) for table in both(measure, images, nuclei[0], bodies[0])]
    sizes = tables[0].abs() + tables[0].std() + np.finfo(float).tiny
    errors = ((tables[0] - tables[1]).abs() / sizes).mask(tables[0].isna() != tables[1].isna(), 1)

    markers = {"A": "x", "B": "x", "C": "y", "D": "y"}
    cells = simulate_cells(markers=markers, n_features=8, n_groups=3).cells
    models = both(fit_subpopulations, cells, markers=list(markers))
    likelihoods = [model.log_likelihood(cells) for model in models]
    scores = both(s3, models[0])
    gaps = (scores[0].scores - scores[1].scores).abs() / scores[0].stderr.clip(lower=1e-6)
    groups = both(subtype, cells, features=list(cells.filter(like="feature_")))
    states = [result.assign(cells) for result in both(find_states, cells, markers=list(markers))]
    effects = both(compare_to_controls, _dose_series(), features=["signal"])
    ec50s = [result.curves["ec50"].iloc[0] for result in effects]

    rows = {
        "background": (np.abs(flat[0].astype(int) - flat[1]).max(), 1, "grey levels"),
        "nuclei": (mismatch(*nuclei), 0.01, "1 - F1"),
        "cells": (mismatch(*bodies), 0.01, "1 - F1"),
        "features": (errors.max(axis=None), 1e-3, "relative"),
        "subpopulations": ((likelihoods[0] - likelihoods[1]).abs().max(), 5e-3, "log-likelihood"),
        "S3": (gaps.max(axis=None), 1, "Monte Carlo errors"),
        "subtypes": ((groups[0].groups != groups[1].groups).sum(), 0, "populations"),
        "states": ((states[0] != states[1]).mean(), 0.01, "share of cells"),
        "EC50": (abs(ec50s[0] / ec50s[1] - 1), 1e-3, "relative"),
    }
    table = pd.DataFrame.from_dict(rows, orient="index", columns=["difference", "limit", "unit"])
    return table.assign(agrees=table["difference"] <= table["limit"])
