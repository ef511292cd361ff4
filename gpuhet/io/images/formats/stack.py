"""The one shape in which every image format is opened."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

_MICROMETRES = {
    **dict.fromkeys(("um", "µm", "μm", "\\u00b5m", "micron", "microns", "micrometer"), 1.0),
    **dict.fromkeys(("nm", "nanometer"), 1e-3),
    **dict.fromkeys(("mm", "millimeter"), 1e3),
    **dict.fromkeys(("m", "meter"), 1e6),
}


@dataclass(frozen=True)
class Stack:
    """One stage position of an open file, described from its header alone."""

    # C channel, T time, Z depth, S colour sample, Y, X; Q where the file does not say.
    axes: str
    shape: tuple[int, ...]
    outer: int  # how many leading axes `read` takes an index for
    read: Callable[[tuple[int, ...]], NDArray[Any]]  # decodes the remaining axes
    channel_names: tuple[str, ...] = ()
    pixel_size: float | None = None  # micrometres
    alpha: bool = False  # whether the last colour sample is opacity
    # In a set spread over several files: the axes on which this file holds one index, and which.
    own: dict[str, int] = field(default_factory=dict)

    def size(self, axis: str) -> int:
        """The length of an axis; 1 if there is none."""
        return self.shape[self.axes.index(axis)] if axis in self.axes else 1

    @property
    def channel_axis(self) -> str:
        """The axis that parts channels, in a file whose name gives no channel."""
        return next((axis for axis in "CSQ" if self.size(axis) > 1), "C")


def micrometres(size: object, unit: object) -> float | None:
    """Convert a pixel size. None for a missing size, or a unit such as pixels or inches."""
    scale = _MICROMETRES.get(str(unit).lower())
    return float(str(size)) * scale or None if size and scale else None
