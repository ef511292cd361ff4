"""What a run found, as its results folder stores it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import numpy.typing as npt
import pandas as pd

if TYPE_CHECKING:
    from gpuhet.analysis.design.result import Design
    from gpuhet.analysis.effects.result import Effects
    from gpuhet.analysis.normalise.result import PlateGains
    from gpuhet.analysis.panel.result import Panel
    from gpuhet.analysis.pca import Pca
    from gpuhet.analysis.s3.result import S3Result
    from gpuhet.analysis.states.result import States
    from gpuhet.analysis.subpopulations.model import SubpopulationModel
    from gpuhet.analysis.subtypes.result import Subtypes


@dataclass(frozen=True)
class Picture:
    """Part of a field, or all of it in small, scaled for display."""

    title: str  # the field, and its population
    markers: tuple[str, ...]  # the nuclear marker first
    pixels: npt.NDArray[np.uint8]  # (markers, y, x)
    outlines: npt.NDArray[np.uint8] | None = None  # (y, x): 1 on nuclei's edges, 2 on cells'


@dataclass(frozen=True)
class Pictures:
    """What a report shows of the images and of the single cells."""

    outlines: tuple[Picture, ...] = ()
    # Of excluded fields, by their row in `Results.fields`.
    thumbnails: dict[int, Picture] = field(default_factory=dict)
    # Per marker and subpopulation: (cells, y, x, 3) outlined crops, on one scale per marker.
    # Formats 1 and 2 have them in grey, without the last axis.
    galleries: dict[str, tuple[npt.NDArray[np.uint8], ...]] = field(default_factory=dict)
    # Per dose series: the stain of its leading curve, and such crops for each dose.
    dose_crops: dict[str, tuple[str, dict[float, npt.NDArray[np.uint8]]]] = field(
        default_factory=dict
    )
    # A sample of the cells x each marker's first column, then the findings' and states' features.
    cells: pd.DataFrame | None = None
    # (plate, population) x marker: the mean of that column once transformed, as a z-score among
    # the cells. Where plates were normalised, `raw_levels` has them as measured, on the same scale.
    levels: pd.DataFrame | None = None
    raw_levels: pd.DataFrame | None = None
    # The rows of `cells`: population, compared (it, or its class), plate, well (with its plate),
    # state (-1 for none), and for those that were mapped, their places x and y.
    cell_labels: pd.DataFrame | None = None
    # By stain: (cells, y, x) crops on one scale, in random order; black where it was not applied.
    crops: dict[str, npt.NDArray[np.uint8]] = field(default_factory=dict)
    # (cells, y, x) over `crops`: 1 on the nucleus's edge, 2 on the cell's.
    crop_outlines: npt.NDArray[np.uint8] | None = None
    crop_labels: pd.DataFrame | None = None  # their rows, as in `cell_labels`


@dataclass(frozen=True, repr=False)
class Findings:
    """What a run found. An analysis that could not be done is None, and `notes` says why."""

    settings: dict[str, Any]
    provenance: dict[str, Any]  # version, finished, device, seed, libraries, inputs
    notes: tuple[str, ...]
    # One row per field: plate, well, site, time, population, status, reason, cells, and quality
    # figures named <marker>_<figure>. A run on a cell table has none.
    fields: pd.DataFrame
    # One row per plate and well, where those are known: plate, well, population, control, cells.
    wells: pd.DataFrame
    # Each marker's median in the rows of `wells`, before normalisation.
    well_medians: pd.DataFrame
    # Indexed by population: cells (as analysed), control, positive, unusual.
    populations: pd.DataFrame
    features: pd.DataFrame  # indexed by column: meaning, unit, family, marker, gain_power ...
    gains: PlateGains | None  # None where no controls are named
    texture: dict[str, Pca]
    model: SubpopulationModel | None
    s3: S3Result | None
    mutual_information: pd.DataFrame | None
    panel: Panel | None
    subtypes: Subtypes | None
    pictures: Pictures | None
    states: States | None = None
    found_states: States | None = None  # before `state_names` renamed and merged any
    effects: Effects | None = None
    # A row for each well, or each sample where there are none: its design, its number of `cells`,
    # then its mean features and its shares of the states, as `state_<number>_share`.
    well_profiles: pd.DataFrame | None = None
    lost_populations: dict[str, str] = field(default_factory=dict)  # with no analysed cell, and why
    set_aside: dict[str, str] = field(default_factory=dict)  # columns that are no markers, and why
    skipped: tuple[tuple[str, str], ...] = ()  # files that were not read, and why
    design: Design | None = None  # formats 1 and 2 have none
    of_wells: bool = False  # whether each row of the table was a well, and not a cell
