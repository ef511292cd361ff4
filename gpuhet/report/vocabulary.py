"""What the features, the populations and the plates of a run are called, in a reader's words."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from gpuhet.analysis.effects.summaries import CELL_COUNT
from gpuhet.core.names import column_key, find_roles
from gpuhet.report.wording import plural
from gpuhet.store.findings import Findings

# To a cytometrist a population is a type of cell. A column of one of these names has a better word.
NOUNS = {
    column_key(noun): noun
    for noun in (
        *("cell line", "clone", "strain", "genotype", "tissue", "animal", "patient", "donor"),
        *("subject", "sample", "condition", "treatment", "well", "file"),
    )
} | {"line": "cell line", "compound": "treatment", "drug": "treatment"}
FAMILIES = {"cooccurrence": "texture", "radial": "radial distribution"}  # others go by their names


class ImageFeature(NamedTuple):
    """A row of the dictionary of features. Formats 1 and 2 have no labels."""

    label: str
    marker: str
    unit: str
    family: str


def population_column(results: Findings) -> str | None:
    """The user's column that names the populations, if it is known to be one."""
    column = results.provenance["inputs"].get("population column")
    if column not in (None, "population", "well", "file"):  # a reader may have made those
        return str(column)
    if (wells := results.well_profiles) is not None:
        copied = find_roles([name for name in wells if name != "population"]).get("population")
        if copied and (wells[copied].astype(str) == wells["population"].astype(str)).all():
            return copied
    return results.settings.get("population")


def _population_noun(results: Findings, *, treated: bool) -> str:
    column = population_column(results) or results.provenance["inputs"].get("population column")
    name = re.sub(r"s?(?:name|id)?$", "", column_key(column or ""))
    wells = results.well_profiles
    timed = wells is not None and "time" in wells and wells["time"].nunique() > 1
    if name in NOUNS and not timed:  # one patient at three times is three populations
        return NOUNS[name]
    return "condition" if treated else "sample"


@dataclass(frozen=True)
class Vocabulary:
    """The words of one run. The defaults suit a part of the results, which has no design."""

    population: str = "population"
    compared: str = "population"  # what is compared with the controls: a population, or a class
    plate: str = "plate"  # the unit that is normalised
    row: str = "cell"  # of the table, or else "well"
    # The columns that were measured in images. A table's columns keep their own names.
    measured: dict[object, ImageFeature] = field(default_factory=dict)

    @classmethod
    def of(cls, results: Findings) -> "Vocabulary":
        """The words that the design of `results` gives."""
        effects, features = results.effects, results.features
        by_class = bool(
            results.settings.get("classes")
            and effects is not None
            and not effects.populations.index.isin(results.populations.index).all()
        )
        compared = effects is not None and bool(len(effects.populations) or len(effects.curves))
        noun = _population_noun(results, treated=compared and not by_class)
        rows = features[features["family"] != "table"].reindex(columns=ImageFeature._fields)
        return cls(
            noun,
            "class" if by_class else noun,
            "plate" if results.wells["well"].ne("").any() else "batch",
            "well" if results.of_wells else "cell",
            dict(
                zip(
                    rows.index,
                    map(ImageFeature._make, rows.to_numpy(object, na_value="")),
                    strict=True,
                )
            ),
        )

    @property
    def populations(self) -> str:
        return plural(self.population)

    @property
    def plates(self) -> str:
        return plural(self.plate)

    def feature(self, column: object) -> str:
        """As "mean FKHR in the nucleus" or "nuclear area"."""
        if column in self.measured:
            return self.measured[column].label or str(column).replace("_", " ")
        return "number of cells" if column == CELL_COUNT else str(column)

    def the_feature(self, column: str) -> str:
        """As "the nuclear area", but "pS6"."""
        return column if (name := self.feature(column)) == column else f"the {name}"

    def with_unit(self, column: object) -> str:
        """The label of an axis."""
        unit = self.measured[column].unit if column in self.measured else ""
        return self.feature(column) + (f" ({unit})" if unit and unit != "ratio" else "")
