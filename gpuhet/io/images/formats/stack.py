"""The one shape in which every image format is opened.

Each format has `open_stacks(path, series)`, which yields its stacks once, by series, while the file
is open. It describes them all if `series` is None, and else need only make that one readable.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from numpy.typing import NDArray

from gpuhet.core.errors import InputError

_UNITS = dict.fromkeys(("um", "µm", "μm", "\\u00b5m", "micron", "microns", "micrometer"), 1.0)
_UNITS |= {"nm": 1e-3, "nanometer": 1e-3, "mm": 1e3, "millimeter": 1e3, "m": 1e6, "meter": 1e6}
# The libraries' names for axes. I, Q and U stand for pages or loops that have no name.
_AXES = {axis: axis for axis in "CTZSYX"} | dict.fromkeys("PMR", "P") | dict.fromkeys("IQU", "Q")
_SCANS = dict.fromkeys("EλΛ", "wavelengths") | {"A": "angles", "H": "phases or lifetimes"}
# In what a file gives as a channel's contrast method, detector or lamp; not in its name.
TRANSMITTED = re.compile(
    r"^(?!.*fluo).*(?:trans|(?:bright|dark) ?field|phase|contrast|hoffman|oblique|polari"
    r"|dia[-_ ]?(?:lamp|shut)|\b(?:tl|bf|dic|dpc)\b)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Stack:
    """One series of an open file, described from its header alone."""

    # C channel, T time, Z depth, P stage position or tile, S colour sample, Y and X.
    # Q is for pages of which the file does not say what they are, and 1 for an axis of length one.
    axes: str
    shape: tuple[int, ...]
    outer: int  # how many leading axes `read` takes an index for
    read: Any  # decodes the remaining axes from that index; None once the file is closed
    scan: str = ""  # what it is instead of a field, such as "a scan of 3 wavelengths"
    missing: NDArray[Any] | None = None  # by those leading axes: planned, but never acquired
    channel_names: tuple[str, ...] = ()
    transmitted: tuple[bool, ...] = ()  # for each channel, whether the file says that it is
    pixel_size: float | None = None  # micrometres
    origins: Sequence[tuple[float, float]] = ()  # each tile's y and x on the stage, in pixels
    alpha: bool = False  # whether the last colour sample is opacity
    name: str = ""  # of the series or its stage position
    preview: bool = False  # whether the file marks it as a reduced copy
    # Where the file's own description of a plate puts it.
    plate: str = ""
    well: str | None = None
    site: int | None = None
    time: int | None = None
    # An OME set is spread over several files.
    has_siblings: bool = False  # other files hold other series
    continued: bool = False  # this series begins in another file
    fixed: Mapping[str, int] = field(default_factory=dict)  # its one index, on split axes

    def size(self, axis: str) -> int:
        """The length of an axis; 1 if there is none."""
        return self.shape[self.axes.index(axis)] if axis in self.axes else 1

    @property
    def channel_axis(self) -> str:
        """The axis that parts channels, in a file whose name gives no channel."""
        return next((axis for axis in "CSQ" if self.size(axis) > 1), "C")

    @property
    def is_picture(self) -> bool:
        """Whether it is saved as red, green and blue, and so may have been made to be looked at."""
        return self.axes.endswith("S") and self.channel_axis == "S"

    def channel(self, number: int) -> tuple[str, bool]:
        """A channel's name, and whether it is transmitted light, as far as the file says."""
        return "".join(self.channel_names[number:][:1]), any(self.transmitted[number:][:1])

    def was_acquired(self, time: int | None, tile: int | None) -> bool:
        """Whether the file holds any plane of this time point and tile."""
        index = ({"T": time, "P": tile}.get(axis) for axis in self.axes[: self.outer])
        planes = tuple(slice(None) if number is None else number for number in index)
        return self.missing is None or not self.missing[planes].all()

    def with_pages_as(self, axis: str) -> "Stack":
        """Give the unlabelled pages the meaning that the user says they have, if any."""
        # tifffile saves any three or four unlabelled pages as the planes of one colour image.
        pages = "Q" if self.size("Q") > 1 or self.axes.endswith("S") else "S"
        if not axis or self.size(pages) == 1 or self.axes.count(pages) > 1:
            return self
        if self.size(axis) > 1:
            raise InputError("its pages cannot be what the pattern says: it has that axis already")
        return replace(self, axes=self.axes.replace(axis, "1").replace(pages, axis), scan="")


def make_stack(sizes: Collection[tuple[str, int]], outer: int, read: Any, **about: Any) -> Stack:
    """Make a stack from a library's axes and their lengths. The rest is as in `Stack`."""
    shape = tuple(size for _, size in sizes)
    axes = "".join(_AXES.get(name, "Q") if n > 1 or name in "YX" else "1" for name, n in sizes)
    scans = [
        f"a scan of {size} {_SCANS.get(name, f'steps along its axis {name}')}"
        for name, size in sizes
        if size > 1 and name not in _AXES
    ]
    if any(axes.count(axis) > 1 for axis in "QP") or "YX" not in axes:
        scans.append(f"an array ({' x '.join(map(str, shape))}) whose axes are not a field's")
    return Stack(axes, shape, outer, read, next(iter(scans), ""), **about)


def is_transmitted(channel: Mapping[str, str | None]) -> bool:
    """Tell from the properties that OME and CZI give a channel. A dye overrules its method."""
    method, light = channel.get("ContrastMethod") or "", channel.get("IlluminationType")
    if light == "Transmitted":
        return method != "Fluorescence"
    has_dye = any(map(channel.get, ("Fluor", "ExcitationWavelength", "EmissionWavelength")))
    # A confocal's detector of transmitted light has the method "Other".
    return bool(TRANSMITTED.search(method) or method == "Other") and not has_dye


def micrometres(size: object, unit: object) -> float | None:
    """Convert a length. None for a missing one, or a unit such as pixels or inches."""
    scale = _UNITS.get(str(unit).lower())
    return float(str(size)) * scale or None if size and scale else None


def widest(stacks: Mapping[int, Stack]) -> int:
    """Return the number of a file's widest series, which is no thumbnail or reduced copy."""
    return max(stacks, key=lambda series: (not stacks[series].scan, stacks[series].size("X")))
