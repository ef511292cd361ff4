"""What a treatment does to a feature, as a verb with its object."""

import numpy as np

from gpuhet.analysis.effects.result import Effects
from gpuhet.report.vocabulary import Vocabulary

BALANCE = 3  # what one compartment gains and the other loses agree within this factor


def _has_moved(effects: Effects, marker: str, samples: np.ndarray) -> bool:
    """Whether the nucleus gained about what the cytoplasm lost, or the other way round.

    The amounts are those in cells of the controls' size, since larger cells hold more of anything.
    """
    gains, controls = [], (effects.replicates["role"] == "control").to_numpy()

    def level(feature: str, rows: np.ndarray) -> float:
        scores = effects.summaries[feature][rows]
        return float(effects.in_table_units(feature, [scores.mean() if len(scores) else 0])[0])

    for part in ("nucleus", "cytoplasm"):
        mean, total = f"{marker}_{part}_mean", f"{marker}_{part}_total"
        if mean not in effects.summaries or total not in effects.summaries:
            return False
        before, after = level(mean, controls), level(mean, samples)
        gains.append(level(total, controls) * (after - before) / (before or np.nan))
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
