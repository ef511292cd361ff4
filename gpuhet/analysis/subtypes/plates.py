"""Which plates the populations are on, and whether groups merely follow them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuhet.analysis.subtypes.result import Subtypes
from gpuhet.analysis.table import Names, group_rows
from gpuhet.core.notes import Note

FOLLOWS_P = 0.01
FOLLOWS_INDEX = 0.7  # adjusted Rand: enough by itself, in a panel too small to reach `FOLLOWS_P`


def place_populations(
    plates: Names, populations: Names, chosen: NDArray[Any]
) -> tuple[NDArray[np.object_], float]:
    """The plates of each `chosen` population in words, which are empty for all of the plates.

    Also gives the fewest cells that a plate has of the populations on every plate; inf with none.
    """
    rows = dict(zip(populations.names, group_rows(populations, plates.codes >= 0), strict=True))
    bins = len(plates.names)
    counts = np.array([np.bincount(plates.codes[rows[name]], minlength=bins) for name in chosen])
    used, counts = np.array(plates.names, object)[counts.any(0)], counts[:, counts.any(0)]
    bridges = counts[counts.all(1)]
    names = ["" if row.all() else " + ".join(used[row > 0]) for row in counts]
    return np.array(names, object), float(bridges.sum(0).min()) if bridges.size else np.inf


def plate_notes(subtypes: Subtypes) -> list[str]:
    """Say so if the groups coincide with plates."""
    if subtypes.plates is None:
        return []
    plates, agreement = subtypes.plates[subtypes.plates != ""], subtypes.plate_agreement
    if subtypes.groups[plates.index].nunique() < 2:
        return []
    if plates.is_unique:
        return ["Each population has its own plates, so plate and group cannot be told apart."]
    if not agreement or (agreement.p_value > FOLLOWS_P and agreement.adjusted_rand < FOLLOWS_INDEX):
        return []
    sentence = (
        f"The groups coincide with plates (adjusted Rand index {agreement.adjusted_rand:.2f}, "
        f"p = {agreement.p_value:.2g}), so they may be a plate effect. Normalising to controls on "
        "every plate would remove one."
    )
    return [Note(sentence, "groups follow plates")]
