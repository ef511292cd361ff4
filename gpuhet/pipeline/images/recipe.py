"""Everything but its files that a field's measurements depend on."""

import hashlib
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from gpuhet.image.corrections.background import RADIUS_IN_DIAMETERS
from gpuhet.pipeline.images.survey import Staining, label_channels
from gpuhet.settings import Settings

METHOD = 3  # raised when a stage's results change, so that old and new cells never mix
EARLIER_FEATURES = ("intensity", "shape", "radial", "texture")  # the default until method 3


@dataclass(frozen=True, eq=False)
class Recipe:
    """How the wells of one staining set are measured."""

    stains: dict[str, str]  # channel id to marker, the nuclear one first
    labels: tuple[str, ...]  # the channels that hold users' labels
    diameter: float
    radius: float  # of the rolling ball; 0 for none
    height: float  # of the ball, in grey levels per pixel: ImageJ's is 1, and a flat one's 0
    flat_fields: dict[str, Any]  # by channel id, for those that are corrected
    cytoplasm: tuple[str, ...]  # the markers that cells grow on
    cell_distance: float | None
    features: tuple[str, ...]
    method: int = METHOD
    membrane: str | None = None  # the marker that cells stop at
    segmenter: str | None = None  # the key of the user's function

    @property
    def channels(self) -> tuple[str, ...]:
        """All that is read of a field."""
        return (*self.stains, *self.labels)

    @cached_property
    def digest(self) -> str:
        """A stored field's key.

        Stores of format 1 hold this key. Changing how it is built would make them measure every
        field again.
        """
        lighting = {c: np.asarray(flat).tobytes() for c, flat in self.flat_fields.items()}
        unset = {field.name for field in fields(self) if field.default is None}
        parts = {
            field.name: value
            for field in fields(self)
            if (value := getattr(self, field.name)) is not None or field.name not in unset
        }
        parts |= {"flat_fields": lighting, "features": sorted(self.features)}
        return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def background_radius(settings: Settings, diameter: float) -> float:
    if settings.background_radius is None:
        return round(RADIUS_IN_DIAMETERS * diameter, 2)
    return settings.background_radius


def measured_families(settings: Settings, method: int) -> tuple[str, ...]:
    """The families of features that the settings mean, for cells that `method` measured."""
    is_default = settings.features == Settings.features
    return EARLIER_FEATURES if is_default and method < 3 else settings.features


def make_recipes(
    settings: Settings,
    staining: Staining,
    diameter: float,
    flat_fields: dict[str, Any],
    method: int = METHOD,
) -> dict[tuple[str, str], Recipe]:
    """The recipe of each plate and well. Wells that are stained alike share one."""
    guides = set(staining.markers[1:])
    if settings.cytoplasm is not None:
        guides = set(settings.cytoplasm)
    if settings.cell_distance or settings.cell_labels:
        guides = set()
    corrected = {c for c, flat in flat_fields.items() if flat is not None}
    shared = {
        stains: Recipe(
            stains=dict(stains),
            labels=label_channels(settings),
            diameter=diameter,
            radius=background_radius(settings, diameter),
            height=float(settings.background == "imagej"),
            flat_fields={c: flat_fields[c] for c, _ in stains if c in corrected},
            cytoplasm=tuple(marker for _, marker in stains if marker in guides),
            cell_distance=settings.cell_distance,
            features=measured_families(settings, method),
            method=method,
            membrane=next((marker for _, marker in stains if marker == settings.membrane), None),
            segmenter=settings.segmenter.key if settings.segmenter else None,
        )
        for stains in {tuple(well.items()) for well in staining.wells.values()}
    }
    return {key: shared[tuple(well.items())] for key, well in staining.wells.items()}
