"""What a treatment does to a feature, as a verb with its object."""

import numpy as np

from gpuhet.analysis.effects.result import Effects
from gpuhet.report.vocabulary import Vocabulary

BALANCE = 2.5  # what one compartment gains and the other loses agree within this factor


def _has_moved(effects: Effects, marker: str, samples: np.ndarray) -> bool:
    """Whether the nucleus gained about what the cytoplasm lost, or the other way round.

    The amounts are those in cells of the controls' size, since larger cells hold more of anything.
    """
    gains = []
    for part in ("nucleus", "cytoplasm"):
        mean, total = f"{marker}_{part}_mean", f"{marker}_{part}_total"
        if mean not in effects.summaries or total not in effects.summaries:
            return False
        before, after = effects.in_table_units(mean, [0, effects.summaries[mean][samples].mean()])
        gains.append(effects.in_table_units(total, [0])[0] * (after - before) / (before or np.nan))
    return bool(gains[0] * gains[1] < 0 and 1 / BALANCE < -gains[0] / gains[1] < BALANCE)


def action(
    effects: Effects,
    words: Vocabulary,
    feature: str,
    rises: bool,
    samples: np.ndarray,
    ending: str = "s",
) -> str:
    """As "raises pS6" or "moves FKHR into the nucleus", in some rows of `effects.replicates`."""
    marker = words.measured[feature].marker if feature in words.measured else ""
    if feature == f"{marker}_nucleus_over_cytoplasm" and _has_moved(effects, marker, samples):
        return f"move{ending} {marker} {'into' if rises else 'out of'} the nucleus"
    return f"{'raise' if rises else 'lower'}{ending} {words.the_feature(feature)}"
