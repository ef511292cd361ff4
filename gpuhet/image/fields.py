"""The image stages in their order, on one batch of fields that stays on the device."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from gpuhet.backend.base import Array, Backend
from gpuhet.image.arrays import Floats
from gpuhet.image.bodies.grow import grow_cells
from gpuhet.image.corrections.background import remove_background
from gpuhet.image.corrections.flatten import evenly_lit
from gpuhet.image.labels import match_cells, renumber
from gpuhet.image.nuclei.find import find_nuclei


@dataclass(frozen=True)
class Segmented:
    """Device batches, (field, y, x)."""

    raw: dict[str, Array]  # by marker, as read
    flat: dict[str, Array]  # evenly lit, without background
    nuclei: Array  # int32, from 1 in each field; joined and rejected nuclei leave gaps
    bodies: Array  # each has its nucleus's label
    original: npt.NDArray[np.int64] | None  # users' own number for each nucleus


def segment_fields(
    backend: Backend,
    raw: Mapping[str, Array],
    *,
    diameter: float,
    radius: float,
    height: float = 0.0,
    flat_fields: Mapping[str, Floats | None] | None = None,
    cytoplasm: Sequence[str] = (),
    membrane: str | None = None,
    cell_distance: float | None = None,
    nuclei_labels: Array | None = None,
    cell_labels: Array | None = None,
) -> Segmented:
    """Correct a batch of fields, and find its nuclei and cells.

    Args:
        raw: A device batch for each marker, the nuclear one first.
        radius, height: Of the rolling ball. A radius of 0 leaves the background.
        flat_fields: By marker, for those whose light is corrected.
        cytoplasm, membrane: The markers that cells grow on, and the one that bounds them.
        nuclei_labels, cell_labels: Users' own, in any numbering. Their nuclei are all kept.
    """
    lit = {m: evenly_lit(backend, batch, (flat_fields or {}).get(m)) for m, batch in raw.items()}
    flat = {
        marker: remove_background(backend, batch, radius, grey_level=height) if radius else batch
        for marker, batch in lit.items()
    }
    if nuclei_labels is None:
        nuclei, original = find_nuclei(backend, next(iter(lit.values())), diameter), None
    else:
        numbered = renumber(backend, nuclei_labels)
        nuclei, original = numbered.labels, numbered.original
    if cell_labels is not None:
        bodies = match_cells(backend, renumber(backend, nuclei), cell_labels)
        return Segmented(dict(raw), flat, nuclei, bodies, original)
    bodies = grow_cells(
        backend,
        nuclei,
        [flat[marker] for marker in cytoplasm if marker != membrane],
        diameter,
        membrane=flat.get(membrane) if membrane else None,
        distance=cell_distance,
        keep_nuclei=nuclei_labels is not None,
    )
    return Segmented(dict(raw), flat, bodies * (nuclei != 0), bodies, original)
