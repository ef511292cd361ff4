"""What a simulation plants: subpopulations, marker relations, groups and plate effects.

Every cell has one hidden state per *pathway*, drawn from its population's profile for that pathway.
A marker shows the state of its pathway, so markers are related exactly when they share one.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuhet.core.errors import InputError

BY_GROUP = "group"  # the pathway whose profiles follow the groups
GROUP_CONCENTRATION = 300.0  # Dirichlet: its fractions vary by about 0.03 within a group
MARKER_STEP = 2.5  # fold change between neighbouring subpopulations
MARKER_SCATTER = 0.2  # SD of the log level within one, so that neighbours overlap by about 1%


@dataclass(frozen=True)
class Truth:
    """The answers that an analysis of the simulated cells should give."""

    groups: pd.Series  # population -> group, from 1
    profiles: dict[str, pd.DataFrame]  # per marker: population x subpopulation, dim to bright
    related: pd.DataFrame  # marker x marker: do they share a pathway?
    gains: pd.DataFrame  # plate x marker: the factor on its intensities
    controls: tuple[str, ...]  # the populations that are on every plate
    pathways: dict[str, str | None]  # None: the marker is the same in every population

    def placements(self) -> list[tuple[str, str]]:
        """The (plate, population) pairs: controls on every plate, the others on one each."""
        others = self.groups.index[len(self.controls) :]
        blocks = np.array_split(others.to_numpy(), len(self.gains))
        return [
            (plate, population)
            for plate, block in zip(self.gains.index, blocks, strict=True)
            for population in (*self.controls, *block)
        ]

    def draw_states(
        self, population: str, markers: Sequence[str], n_cells: int, rng: np.random.Generator
    ) -> dict[str, NDArray[np.int8]]:
        """Draw the subpopulation of `n_cells` cells for each marker."""
        quantiles: dict[object, NDArray[np.float64]] = {}
        states = {}
        for marker in markers:
            pathway = self.pathways[marker] or (marker,)
            shared = quantiles.setdefault(pathway, rng.random(n_cells))
            edges = self.profiles[marker].loc[population].to_numpy().cumsum()[:-1]
            mirrored = _is_mirrored(self.pathways, marker)
            states[marker] = np.searchsorted(edges, 1 - shared if mirrored else shared)
        return {marker: state.astype(np.int8) for marker, state in states.items()}


def _is_mirrored(pathways: Mapping[str, str | None], marker: str) -> bool:
    """Every second marker of a pathway is bright where the first is dim."""
    peers = [name for name, pathway in pathways.items() if pathway == pathways[marker]]
    return pathways[marker] is not None and peers.index(marker) % 2 == 1


def draw_levels(
    states: NDArray[np.int8],
    rng: np.random.Generator,
    step: float = MARKER_STEP,
    scatter: float = MARKER_SCATTER,
) -> NDArray[np.float32]:
    """Log-normal marker levels, about 1 in the dimmest subpopulation."""
    noise = rng.standard_normal(len(states), np.float32)
    return np.exp(states * np.float32(np.log(step)) + np.float32(scatter) * noise)


def plant_truth(
    rng: np.random.Generator,
    *,
    n_populations: int,
    markers: Mapping[str, str | None],
    n_states: int,
    n_groups: int,
    n_plates: int,
    plate_gain: float,
    n_controls: int,
) -> Truth:
    """Draw the profiles and the gains. Groups take turns, so that they cut across the plates."""
    if not 1 <= n_groups <= n_populations or not 0 <= n_controls <= n_populations:
        raise InputError(
            f"{n_populations} populations cannot hold {n_groups} groups and {n_controls} controls."
        )
    digits = max(len(str(n_populations)), 2)
    names = pd.Index([f"line{i + 1:0{digits}}" for i in range(n_populations)], name="population")
    groups = np.arange(n_populations) % n_groups

    def draw_profiles(pathway: str | None) -> NDArray[np.float64]:
        if pathway is None:
            return np.full((n_populations, n_states), 1 / n_states)
        if pathway == BY_GROUP:
            typical = (1 + 3 * np.eye(n_states)[groups % n_states]) / (n_states + 3)
            return np.array([rng.dirichlet(GROUP_CONCENTRATION * row) for row in typical])
        return rng.dirichlet(np.ones(n_states), n_populations)

    by_pathway = {pathway: draw_profiles(pathway) for pathway in dict.fromkeys(markers.values())}
    profiles = {
        marker: pd.DataFrame(
            by_pathway[pathway][:, :: -1 if _is_mirrored(markers, marker) else 1], index=names
        )
        for marker, pathway in markers.items()
    }
    related = [
        [a == b or (markers[a] is not None and markers[a] == markers[b]) for b in markers]
        for a in markers
    ]
    # Most of a plate's gain is common to its markers, which is what makes them seem related.
    common = rng.permutation(np.linspace(-1, 1, n_plates) if n_plates > 1 else np.zeros(1))
    log_gains = common[:, None] * (1 + 0.2 * rng.standard_normal((n_plates, len(markers))))
    plates = pd.Index([f"P{i + 1}" for i in range(n_plates)], name="plate")
    return Truth(
        groups=pd.Series(groups + 1, index=names, name="group"),
        profiles=profiles,
        related=pd.DataFrame(related, index=list(markers), columns=list(markers), dtype=bool),
        gains=pd.DataFrame(np.exp(plate_gain * log_gains), index=plates, columns=list(markers)),
        controls=tuple(names[:n_controls]),
        pathways=dict(markers),
    )


def place_populations(
    truth: Truth,
    n_traits: int,
    rng: np.random.Generator,
    *,
    separation: float,
    spread: float,
    gradient: float = 0.0,
) -> pd.DataFrame:
    """Each population's mean of `n_traits` traits, in units of the SD between its cells.

    The groups' centres are all `separation` apart (in a row, with too few traits for that).
    Populations scatter about them by `spread` per trait, and lie along a line `gradient` long.
    """
    groups, n_groups = truth.groups.to_numpy() - 1, truth.groups.max()
    axes = np.linalg.qr(rng.standard_normal((n_traits, n_traits)))[0]
    if n_groups - 1 <= n_traits:
        simplex = np.linalg.svd(np.eye(n_groups) - 1 / n_groups)[0][:, : n_groups - 1] / np.sqrt(2)
        centres = simplex @ axes[: n_groups - 1]
    else:
        centres = (np.arange(n_groups) - (n_groups - 1) / 2)[:, None] * axes[:1].sum(0)
    means = separation * centres[groups] + spread * rng.standard_normal((len(groups), n_traits))
    means += gradient * rng.uniform(-0.5, 0.5, (len(groups), 1)) * axes[-1:].sum(0)
    return pd.DataFrame(means, index=truth.groups.index)


def lay_out_wells(truth: Truth, n_sets: int, n_wells: int) -> pd.DataFrame:
    """One row per well (plate, well, population, staining_set), replicate after replicate."""
    wells = pd.DataFrame(
        [
            (plate, population, staining_set)
            for _ in range(n_wells)
            for plate, population in truth.placements()
            for staining_set in range(n_sets)
        ],
        columns=["plate", "population", "staining_set"],
    )
    places = wells.groupby("plate").cumcount()
    width = 12 if places.max() < 96 else 24 if places.max() < 384 else 48
    wells.insert(1, "well", [f"{_row_name(i // width)}{i % width + 1:02}" for i in places])
    return wells


def _row_name(row: int) -> str:
    return (_row_name(row // 26 - 1) if row >= 26 else "") + chr(ord("A") + row % 26)
