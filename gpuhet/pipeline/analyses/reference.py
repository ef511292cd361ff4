"""A finished run whose model, states and control levels are applied to new cells."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from gpuhet.core.errors import InputError
from gpuhet.core.keys import make_key
from gpuhet.core.notes import Notes
from gpuhet.pipeline.earlier import EarlierResults
from gpuhet.settings import Settings
from gpuhet.store.folder import Store

if TYPE_CHECKING:
    from gpuhet.analysis.normalise.result import PlateGains
    from gpuhet.analysis.pca import Pca
    from gpuhet.analysis.states.result import States
    from gpuhet.analysis.subpopulations.model import SubpopulationModel

# New cells are measured and scaled as the reference's were, unless their run says otherwise.
SHARED_SETTINGS = ("population", "transform", "cofactor", "normalisation", "compensate")
SHARED_IMAGE_SETTINGS = (
    *("pattern", "channels", "nuclei", "diameter", "background_radius", "background"),
    *("illumination", "cytoplasm", "membrane", "cell_distance", "features", "edge_cells"),
)


@dataclass(frozen=True)
class Reference:
    """All is empty for a run that has none."""

    key: str = ""
    model: SubpopulationModel | None = None
    states: States | None = None
    gains: PlateGains | None = None
    texture: dict[str, Pca] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)

    def defaults(self, *, images: bool) -> dict[str, Any]:
        """The settings that a run takes from it."""
        names = (*SHARED_SETTINGS, *(SHARED_IMAGE_SETTINGS if images else ()))
        defaults = {name: self.settings[name] for name in names if name in self.settings}
        if self.model is not None:
            defaults["markers"] = {name: fit.columns for name, fit in self.model.fits.items()}
        if self.states is not None:
            defaults["state_markers"] = self.states.markers
            if self.states.column is not None:
                defaults |= {name: self.settings.get(name) for name in ("states", "state_names")}
        return defaults


def open_reference(settings: Settings, earlier: EarlierResults, notes: Notes) -> Reference:
    folder = settings.reference
    if folder is None:
        return Reference()
    if folder == settings.out:
        raise InputError("A run cannot be its own reference. Name another folder for the results.")
    findings = earlier.findings
    applied = findings and earlier.is_same_place(folder, findings.settings.get("reference"))
    if findings and applied and not folder.exists():
        notes.add(f"The reference {folder.name} has gone, so what was taken from it is used.")
        key = findings.provenance["reference"]
    else:
        findings, contents = Store(folder).finished()
        key = make_key(contents.fingerprint)
        notes.add(f"The subpopulations, states and control levels are those of {folder.name}.")
    if findings.model is None and findings.states is None:
        raise InputError(f"The reference {folder} has neither subpopulations nor states.")
    return Reference(
        key, findings.model, findings.states, findings.gains, findings.texture, findings.settings
    )
