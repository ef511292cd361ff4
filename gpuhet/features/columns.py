"""What is known about a column of the cell table."""

from typing import Literal, NamedTuple

LENGTH, AREA = "pixels", "square pixels"
SIGNAL = "pixel value"
# The labels that a table was measured from, innermost first: either of these, or both.
LabelKinds = tuple[Literal["nucleus", "cell"], ...]
PartName = Literal["nucleus", "cytoplasm", "cell"]


def parts_of(kinds: LabelKinds) -> tuple[PartName, ...]:
    """The parts of a cell that these labels give, which do not overlap."""
    return ("nucleus", "cytoplasm") if len(kinds) == 2 else kinds


class Column(NamedTuple):
    """An entry of the feature dictionary."""

    name: str
    meaning: str
    unit: str
    family: str
    marker: str | None = None
    gain_power: int = 0  # multiplying the marker's pixels by g multiplies this by g ** gain_power
    clustered: bool = True  # whether it belongs in the morphometric index
    partner: str | None = None  # the second marker, in a column about a pair
    cellprofiler: str = ""  # the nearest of CellProfiler's measurements, if it has one
    label: str = ""  # a short phrase for it, as in "raises the ..."; by default its name in words
