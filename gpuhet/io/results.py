"""What a run found, and the saved models that outlive it."""

from __future__ import annotations

import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import numpy.typing as npt
import pandas as pd

from gpuhet.errors import InputError
from gpuhet.io.files import replacing
from gpuhet.io.hdf5 import open_record, record_bytes

if TYPE_CHECKING:
    from gpuhet.analysis.model import SubpopulationModel
    from gpuhet.analysis.normalise import PlateGains
    from gpuhet.analysis.panel import Panel
    from gpuhet.analysis.pca import Pca
    from gpuhet.analysis.s3_result import S3Result
    from gpuhet.analysis.subtypes_result import Subtypes

RESULTS_FILE = Path("store", "results.h5")


@dataclass(frozen=True)
class Picture:
    """Part of a field, or all of it in small, scaled for display."""

    title: str  # the field, and its population
    markers: tuple[str, ...]  # the nuclear marker first
    pixels: npt.NDArray[np.uint8]  # (markers, y, x)
    outlines: npt.NDArray[np.uint8] | None = None  # (y, x): 1 on nuclei's edges, 2 on cells'


@dataclass(frozen=True)
class Pictures:
    """What a report shows of the images."""

    outlines: tuple[Picture, ...]
    thumbnails: dict[int, Picture]  # of excluded fields, by their row in `Results.fields`
    # Per marker and subpopulation: (cells, y, x) crops around nuclei, on one scale per marker.
    galleries: dict[str, tuple[npt.NDArray[np.uint8], ...]]


@dataclass(frozen=True, repr=False)
class Results:
    """A results folder. An analysis that could not be done is None, and `notes` says why."""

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
    populations: pd.DataFrame  # indexed by population: cells (as analysed), control
    features: pd.DataFrame  # indexed by column: meaning, unit, family, marker, gain_power ...
    gains: PlateGains | None  # None where no controls are named
    texture: dict[str, Pca]
    model: SubpopulationModel | None
    s3: S3Result | None
    mutual_information: pd.DataFrame | None
    panel: Panel | None
    subtypes: Subtypes | None
    pictures: Pictures | None
    path: Path = field(default=Path(), metadata={"stored": False})

    def __repr__(self) -> str:
        lines = [
            f"Results in {self.path}: {self.populations['cells'].sum():,} cells of "
            f"{len(self.populations)} populations"
        ]
        if len(self.fields):
            counts = self.fields["status"].value_counts()
            lines.append("Fields: " + ", ".join(f"{n} {status}" for status, n in counts.items()))
        if self.model is not None:
            sizes = self.model.n_subpopulations.items()
            lines.append("Subpopulations: " + ", ".join(f"{name} {k}" for name, k in sizes))
        if self.panel is not None and self.panel.markers:
            lines.append("Suggested panel: " + ", ".join(self.panel.markers))
        if self.subtypes is not None:
            lines.append(f"Groups of populations: {self.subtypes.n_groups}")
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        from gpuhet.report.summary import summary_html

        return summary_html(self)


def results_file(folder: Path) -> Path:
    """The file that holds a folder's results, or an error that says why there is none."""
    path = folder / RESULTS_FILE
    if path.is_file():
        return path
    if path.parent.is_dir():
        raise InputError(f"The run in {folder} has not finished. Run it again to resume it.")
    raise InputError(f"{folder} is not a results folder: it has no {RESULTS_FILE}.")


def open_results(path: str | os.PathLike[str]) -> Results:
    """Open a results folder. It needs neither the images nor its first location."""
    path = Path(path).expanduser()
    with open_record(results_file(path), "results") as record:
        results: Results = record.read("results")
    return replace(results, path=path)


def save_model(model: SubpopulationModel, path: str | os.PathLike[str]) -> None:
    """Save a fitted model as one HDF5 file."""
    from gpuhet.analysis.model import SubpopulationModel

    if not isinstance(model, SubpopulationModel):
        raise InputError(f"save_model takes a fitted model, not a {type(model).__name__}.")
    with replacing(Path(path).expanduser()) as draft:
        draft.write_bytes(record_bytes("model", model=model))


def load_model(path: str | os.PathLike[str]) -> SubpopulationModel:
    """Load what `save_model` wrote."""
    with open_record(Path(path).expanduser(), "model") as record:
        model: SubpopulationModel = record.read("model")
    return model
