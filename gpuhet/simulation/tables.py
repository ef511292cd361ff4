"""Cell tables with known subpopulations, marker relations and groups."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gpuhet.simulation.truth import (
    Truth,
    draw_levels,
    lay_out_wells,
    place_populations,
    plant_truth,
)

DIM_LEVEL = 100.0  # a marker's typical value in its dimmest subpopulation


@dataclass(frozen=True)
class SimulatedCells:
    """A cell table and what was planted in it."""

    cells: pd.DataFrame  # population, plate, well, control, the markers, the features
    states: pd.DataFrame  # cell x marker: its subpopulation, or -1 where it was not stained
    truth: Truth


def simulate_cells(
    n_populations: int = 33,
    n_cells: int | Sequence[int] = 600,
    *,
    markers: Mapping[str, str | None] | None = None,
    staining_sets: Sequence[Sequence[str]] | None = None,
    n_states: int = 3,
    n_features: int = 0,
    n_groups: int = 1,
    separation: float = 1.5,
    spread: float = 0.1,
    gradient: float = 0.0,
    n_plates: int = 1,
    plate_gain: float = 0.0,
    n_controls: int = 0,
    n_wells: int = 1,
    seed: int = 0,
) -> SimulatedCells:
    """Simulate a table of cells.

    Parameters
    ----------
    n_cells
        Cells per well, for all populations or for each. A population has `n_wells` wells per
        staining set, and a control has as many on every plate.
    markers
        Each marker's pathway. Markers of one pathway are related, and one of pathway None is the
        same in every population. Each has `n_states` log-normal subpopulations.
    staining_sets
        The markers that are stained together; the others are NaN there. By default, all are.
    n_features
        How many columns feature_01, feature_02, ... carry the groups. Cells vary by 1 in each.
    separation, spread, gradient
        In that unit: the distance between the groups' centres, the SD per feature of the
        populations about them, and the length of a line along which they lie at random.
    plate_gain
        The markers' log gains run from about -plate_gain to +plate_gain over the plates.
    """
    rng = np.random.default_rng(seed)
    markers = markers or {}
    truth = plant_truth(
        rng,
        n_populations=n_populations,
        markers=markers,
        n_states=n_states,
        n_groups=n_groups,
        n_plates=n_plates,
        plate_gain=plate_gain,
        n_controls=n_controls,
    )
    means = place_populations(
        truth, n_features, rng, separation=separation, spread=spread, gradient=gradient
    )
    sets = staining_sets or [list(markers)]
    wells = lay_out_wells(truth, len(sets), n_wells)
    wells["control"] = np.where(wells["population"].isin(truth.controls), "yes", "")
    sizes = np.broadcast_to(n_cells, n_populations)[means.index.get_indexer(wells["population"])]

    features = rng.standard_normal((n_features, sizes.sum()), np.float32)
    levels = {marker: np.full(sizes.sum(), np.nan, np.float32) for marker in markers}
    states = {marker: np.full(sizes.sum(), -1, np.int8) for marker in markers}
    for well, stop, size in zip(wells.itertuples(), sizes.cumsum(), sizes, strict=True):
        rows = slice(stop - size, stop)
        features[:, rows] += means.loc[well.population].to_numpy(np.float32)[:, None]
        drawn = truth.draw_states(well.population, sets[well.staining_set], size, rng)
        for marker, state in drawn.items():
            gain = truth.gains.at[well.plate, marker]
            states[marker][rows] = state
            levels[marker][rows] = DIM_LEVEL * gain * draw_levels(state, rng)

    labels = ("population", "plate", "well", "control")
    columns = {name: pd.Categorical(wells[name]).repeat(sizes) for name in labels}
    columns |= levels | {f"feature_{i + 1:02}": values for i, values in enumerate(features)}
    cells = pd.DataFrame(columns, copy=False)
    return SimulatedCells(cells, pd.DataFrame(states, index=cells.index, copy=False), truth)
