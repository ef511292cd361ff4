"""What is known about a column of the cell table."""

from typing import NamedTuple

LENGTH, AREA = "pixels", "square pixels"
SIGNAL = "pixel value"


class Column(NamedTuple):
    """An entry of the feature dictionary."""

    name: str
    meaning: str
    unit: str
    family: str
    marker: str | None = None
    gain_power: int = 0  # multiplying the marker's pixels by g multiplies this by g ** gain_power
    clustered: bool = True  # whether it belongs in the morphometric index
