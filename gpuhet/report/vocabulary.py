"""What the features, the populations and the plates of a run are called, in a reader's words."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from gpuhet.analysis.effects.result import CELL_COUNT
from gpuhet.core.names import column_key, find_roles
from gpuhet.report.wording import plural
from gpuhet.store.findings import Findings

RATIO = "nucleus_over_cytoplasm"
# What follows the marker in the name of a measured column, and how to say it.
OF_A_MARKER = (
    (RATIO, "{marker} nucleus/cytoplasm ratio"),
    (r"(\w+)_sd", "spread of {marker} in the {0}"),
    (r"(\w+)_(mean|total|min|max)", "{1} {marker} in the {0}"),
    ("radial_1", "{marker} at the nuclear centre"),
    ("radial_5", "{marker} at the nuclear edge"),
    (r"radial_(\d)", "{marker} in nuclear ring {0} of 5"),
    ("radial_spread", "radial spread of {marker}"),
    ("cytoplasm_perinuclear", "{marker} around the nucleus"),
    ("cytoplasm_peripheral", "{marker} at the cell's periphery"),
    (r"(\w+)_spots", "number of {marker} spots in the {0}"),
    (r"(\w+)_spot_(diameter|brightness)", "{1} of {marker} spots in the {0}"),
    (r"(\w+)_fibres", "strength of {marker} fibres in the {0}"),
    (r"(\w+)_haralick_(\w+)", "{marker} texture {1} in the {0}"),
    (r"(\w+)_granularity_(\w+)", "{1} granularity of {marker} in the {0}"),
    (r"texture_pc0*(\d+)", "{marker} texture, component {0}"),
)
# To a cytometrist a population is a type of cell. A column of one of these names has a better word.
NOUNS = {
    column_key(noun): noun
    for noun in (
        *("cell line", "clone", "strain", "genotype", "tissue", "animal", "patient", "donor"),
        *("subject", "sample", "condition", "treatment", "well", "file"),
    )
} | {"line": "cell line", "compound": "treatment", "drug": "treatment"}


class ImageFeature(NamedTuple):
    """A row of the dictionary of features."""

    marker: object  # missing for a shape
    meaning: str
    unit: str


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
        rows = features.loc[features["family"] != "table", list(ImageFeature._fields)]
        return cls(
            noun,
            "class" if by_class else noun,
            "plate" if results.wells["well"].ne("").any() else "batch",
            dict(zip(rows.index, map(ImageFeature._make, rows.to_numpy()), strict=True)),
        )

    @property
    def populations(self) -> str:
        return plural(self.population)

    @property
    def plates(self) -> str:
        return plural(self.plate)

    def feature(self, column: object) -> str:
        """As "mean FKHR in the nucleus" or "nuclear area"."""
        name = str(column)
        if name not in self.measured:
            return "number of cells" if name == CELL_COUNT else name
        if not isinstance(marker := self.measured[name].marker, str):
            return name.replace("nucleus_", "nuclear_").replace("_", " ")
        for pattern, words in OF_A_MARKER:
            if match := re.fullmatch(pattern, name.removeprefix(f"{marker}_")):
                return words.format(*match.groups(), marker=marker)
        return self.measured[name].meaning

    def the_feature(self, column: str) -> str:
        """As "the nuclear area", but "pS6"."""
        return column if (name := self.feature(column)) == column else f"the {name}"

    def with_unit(self, column: object) -> str:
        """The label of an axis."""
        unit = self.measured[column].unit if column in self.measured else ""
        return self.feature(column) + (f" ({unit})" if unit and unit != "ratio" else "")

    def change(
        self, column: str, *, rises: bool, others: Mapping[str, float], several: bool = False
    ) -> str:
        """As "raises pS6", or of several treatments "move FKHR into the nucleus".

        A protein has moved only if, among the `others`, one compartment gained and the other lost.
        """
        ending = "" if several else "s"
        means = (column.replace(RATIO, f"{part}_mean") for part in ("nucleus", "cytoplasm"))
        nucleus, cytoplasm = (others.get(mean, 0) for mean in means)
        if column in self.measured and column.endswith(RATIO) and nucleus * cytoplasm < 0:
            direction = "into" if rises else "out of"
            return f"move{ending} {self.measured[column].marker} {direction} the nucleus"
        return f"{'raise' if rises else 'lower'}{ending} {self.the_feature(column)}"


def family_name(family: str) -> str:
    """A family of image features, as "texture" or "radial distribution"."""
    return re.sub("texture.*|cooccurrence", "texture", family).replace(
        "radial", "radial distribution"
    )
