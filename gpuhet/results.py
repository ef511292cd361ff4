"""A results folder as users open it, and the saved models that outlive it."""

import os
from dataclasses import dataclass
from pathlib import Path

from gpuhet.analysis.subpopulations.model import SubpopulationModel
from gpuhet.core.errors import InputError
from gpuhet.core.files import replacing
from gpuhet.store.codec import open_record, record_bytes
from gpuhet.store.findings import Findings
from gpuhet.store.folder import results_file


@dataclass(frozen=True, repr=False, kw_only=True)
class Results(Findings):
    """A results folder. An analysis that could not be done is None, and `notes` says why."""

    path: Path

    def __repr__(self) -> str:
        from gpuhet.report.summary import summary

        return f"Results in {self.path}: " + "\n".join(summary(self))

    def _repr_html_(self) -> str:
        from gpuhet.report.summary import summary_html

        return summary_html(self, self.path)


def open_results(path: str | os.PathLike[str]) -> Results:
    """Open a results folder. It needs neither the images nor its first location."""
    path = Path(path).expanduser()
    with open_record(results_file(path), "results") as record:
        return Results(**vars(record.read("results")), path=path)


def save_model(model: SubpopulationModel, path: str | os.PathLike[str]) -> None:
    """Save a fitted model as one HDF5 file."""
    if not isinstance(model, SubpopulationModel):
        raise InputError(f"save_model takes a fitted model, not a {type(model).__name__}.")
    with replacing(Path(path).expanduser()) as draft:
        draft.write_bytes(record_bytes("model", model=model))


def load_model(path: str | os.PathLike[str]) -> SubpopulationModel:
    """Load what `save_model` wrote."""
    with open_record(Path(path).expanduser(), "model") as record:
        model: SubpopulationModel = record.read("model")
    return model
