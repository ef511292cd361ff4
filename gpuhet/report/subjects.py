"""What the features and the populations of a run are, in a reader's words."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from gpuhet.analysis.effects.result import CELL_COUNT
from gpuhet.core.names import find_column
from gpuhet.report.wording import listed
from gpuhet.store.findings import Findings

RATIO = "nucleus_over_cytoplasm"
# What follows the marker in the name of a measured column, and how to say it.
_OF_A_MARKER = (
    (RATIO, "{marker} nucleus/cytoplasm ratio"),
    (r"(\w+)_sd", "spread of {marker} in the {0}"),
    (r"(\w+)_(mean|total|min|max)", "{1} {marker} in the {0}"),
    (r"radial_(\d+)", "{marker} in nuclear ring {0}"),
    (r"radial_spread", "radial spread of {marker}"),
    (r"texture_pc0*(\d+)", "{marker} texture, component {0}"),
)


@dataclass(frozen=True)
class FeatureNames:
    """Puts the columns that were measured in images into words. A table's keep their own names."""

    dictionary: pd.DataFrame | None = None

    @cached_property
    def _measured(self) -> dict[Any, dict[Any, Any]]:
        if self.dictionary is None:
            return {}
        columns = {name: self.dictionary[name].tolist() for name in ("marker", "meaning", "unit")}
        return {
            name: {key: values[row] for key, values in columns.items()}
            for row, (name, family) in enumerate(self.dictionary["family"].items())
            if family != "table"
        }

    def __call__(self, column: object) -> str:
        """As "mean FKHR in the nucleus" or "nuclear area"."""
        name = str(column)
        if name not in self._measured:
            return "number of cells" if name == CELL_COUNT else name
        if not isinstance(marker := self._measured[name]["marker"], str):
            return name.replace("nucleus_", "nuclear_").replace("_", " ")
        for pattern, words in _OF_A_MARKER:
            if match := re.fullmatch(pattern, name.removeprefix(f"{marker}_")):
                return words.format(*match.groups(), marker=marker)
        return str(self._measured[name]["meaning"])

    def with_unit(self, column: object) -> str:
        """The label of an axis."""
        unit = self._measured.get(column, {}).get("unit")
        return self(column) + (f" ({unit})" if unit and unit != "ratio" else "")

    def change(self, column: str, rises: bool, plural: bool = False) -> str:
        """As "raises pS6" or "move FKHR into the nucleus"."""
        ending = "" if plural else "s"
        if column in self._measured and column.endswith(RATIO):
            way = "into" if rises else "out of"
            return f"move{ending} {self._measured[column]['marker']} {way} the nucleus"
        article = "the " * (self(column) != column)
        return f"{'raise' if rises else 'lower'}{ending} {article}{self(column)}"


def classes_of(results: Findings) -> pd.Series | None:
    """Each population's known class, where the results have those."""
    name, rows = results.settings.get("classes"), results.well_profiles
    if not name or rows is None or not (column := find_column(name, list(map(str, rows)))):
        return None
    classes = rows[column].groupby(rows["population"].astype(str)).first()
    return classes.dropna().astype(str)


def plate_words(results: Findings) -> tuple[str, str]:
    """The unit that is normalised, in the singular and the plural: a plate, if it has wells."""
    return ("plate", "plates") if results.wells["well"].ne("").any() else ("batch", "batches")


def replication(results: Findings) -> tuple[str, str]:
    """What a replicate is, and what replicates are compared within, if anything."""
    assert results.effects is not None
    units, blocks = results.effects.replicate, results.effects.block
    if "well" not in units:  # a batch stands in as the plate
        blocks = tuple(name for name in blocks if name != "plate") or blocks
    return units[-1] if units else "population", listed(blocks)


def flagged(results: Findings, column: str) -> list[str]:
    """The populations that are a "control", "positive" or "unusual"."""
    table = results.populations
    return list(table.index[table[column].astype(bool)]) if column in table else []
