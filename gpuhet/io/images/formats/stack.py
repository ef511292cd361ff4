"""The one shape in which every image format is opened.

Each format has `open_stacks(path, series)`, which yields stacks by the number of their series. With
`series` None it describes them all; with a number it need only make that one readable.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from numpy.typing import NDArray

from gpuhet.core.errors import InputError

_MICROMETRES = {
    **dict.fromkeys(("um", "µm", "μm", "\\u00b5m", "micron", "microns", "micrometer"), 1.0),
    **dict.fromkeys(("nm", "nanometer"), 1e-3),
    **dict.fromkeys(("mm", "millimeter"), 1e3),
    **dict.fromkeys(("m", "meter"), 1e6),
}
_KNOWN_AXES = {**{axis: axis for axis in "CTZSYX"}, **dict.fromkeys("PMR", "P")}


@dataclass(frozen=True)
class Stack:
    """One series of an open file, described from its header alone."""

    # C channel, T time, Z depth, P stage position or tile, S colour sample, Y and X.
    # Q is for pages of which the file does not say what they are.
    axes: str
    shape: tuple[int, ...]
    outer: int  # how many leading axes `read` takes an index for
    read: Callable[[tuple[int, ...]], NDArray[Any]]  # decodes the remaining axes
    channel_names: tuple[str, ...] = ()
    pixel_size: float | None = None  # micrometres
    alpha: bool = False  # whether the last colour sample is opacity
    transmitted: tuple[int, ...] = ()  # the channels, from 0, that are said to be transmitted light
    name: str = ""  # of the series or its stage position
    preview: bool = False  # whether the file marks it as a reduced copy
    # Where the file's own description of a plate puts it.
    plate: str = ""
    well: str | None = None
    site: int | None = None
    # An OME set is spread over several files.
    has_siblings: bool = False  # other files hold other series
    continued: bool = False  # this series begins in another file
    held: Mapping[str, int] = field(default_factory=dict)  # axes of which this file has one index

    def size(self, axis: str) -> int:
        """The length of an axis; 1 if there is none."""
        return self.shape[self.axes.index(axis)] if axis in self.axes else 1

    def size_here(self, axis: str) -> int:
        """How much of an axis lies in this very file."""
        return 1 if axis in self.held else self.size(axis)

    @property
    def channel_axis(self) -> str:
        """The axis that parts channels, in a file whose name gives no channel."""
        return next((axis for axis in "CSQ" if self.size(axis) > 1), "C")

    @property
    def is_picture(self) -> bool:
        """Whether it is saved as red, green and blue, and so may have been made to be looked at."""
        return self.axes.endswith("S") and self.channel_axis == "S"

    def with_pages_as(self, axis: str) -> "Stack":
        """Give the unlabelled pages the meaning that the user says they have, if any."""
        if not axis:
            return self
        # tifffile saves any three or four unlabelled pages as the planes of one colour image.
        pages = "Q" if self.size("Q") > 1 or self.axes.endswith("S") else "S"
        if self.size(pages) == 1:
            return self
        if self.size(axis) > 1:
            raise InputError("its pages cannot be what the pattern says: it has that axis already")
        return replace(self, axes=self.axes.replace(axis, "1").replace(pages, axis))


def axis_letters(names: Iterable[str], shape: Sequence[int]) -> str:
    """Spell a library's axes as `Stack.axes` does. An unknown axis of length one becomes "1"."""
    letters = "".join(
        _KNOWN_AXES.get(name, "Q") if size > 1 or name in "YX" else "1"
        for name, size in zip(names, shape, strict=True)
    )
    if any(letters.count(axis) > 1 for axis in "QP"):
        raise InputError(
            f"it does not say what its axes ({' x '.join(map(str, shape))}) are. Save it as an "
            "ImageJ hyperstack or as OME-TIFF"
        )
    return letters


def micrometres(size: object, unit: object) -> float | None:
    """Convert a pixel size. None for a missing size, or a unit such as pixels or inches."""
    scale = _MICROMETRES.get(str(unit).lower())
    return float(str(size)) * scale or None if size and scale else None


def widest(stacks: Mapping[int, Stack]) -> int:
    """Return the number of a file's widest series, which is no thumbnail or reduced copy."""
    return max(stacks, key=lambda series: stacks[series].size("X"))
