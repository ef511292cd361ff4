"""What a folder of images holds: fields, and where each one's planes are."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from gpuhet.core.names import tidy

# For images that name no plate. Never the folder's own name, which changes when it is moved.
DEFAULT_PLATE = "plate1"
DEFAULT_WELL = "A01"

Well = tuple[str, str]  # with its plate first
ByWell = dict[Well, dict[str, str]]
Key = tuple[str, str, int, int]  # a field's plate, well, site and time
Folders = dict[str, list[str] | None]  # their files, as `sources.walk` yields them


class Plane(NamedTuple):
    """One channel of one file. Whatever z-planes it has there are projected."""

    path: str  # from the listing's root, with forward slashes
    series: int = 0  # the stage position, in files that hold several
    channel: int | None = None  # from 0; None where the file is expected to hold one channel
    time: int | None = None  # likewise
    tile: int | None = None  # likewise, for a series that holds several tiles
    frame: int | None = None  # one plane of the series, from 0, as a file list may name it
    pages: str = ""  # the axis (C, T, Z or P) that the user says the unlabelled pages are
    # For a tile of a mosaic: the y and x of its corner in the field, and the field's size.
    window: tuple[int, int, int, int] | None = None


class Placed(NamedTuple):
    """An image with its place in the experiment. None is for what only its header can say."""

    path: str
    folder: str  # the subfolders that name a plate
    plate: str  # the plate, as the file's name has it
    well: str  # or the sample; "" if nothing names either
    site: int | None = None
    time: int | None = None
    channel: str | None = None
    z: int | None = None
    on_plate: bool = True  # whether `well` is a well
    stain: str = ""  # the channel's name, where the file's name has that and its number
    action: str = ""  # the step of the imaging protocol, where the file's name has it
    pages: str = ""  # as in `Plane`
    series: int | None = None  # None while the file is unopened, and taken to hold one image
    tile: int | None = None
    plane: Plane | None = None  # where a file list says exactly what to read
    problem: str = ""


@dataclass(frozen=True, order=True, slots=True)
class Field:
    """One site's images at one time point."""

    plate: str
    well: str  # "A01"; the file's path without its suffix, where nothing names a well
    site: int
    time: int
    planes: tuple[tuple[str, tuple[Plane, ...]], ...]  # for each channel id
    problem: str = ""  # why the field's header could not be read

    @property
    def key(self) -> Key:
        """Plate, well, site and time."""
        return self.plate, self.well, self.site, self.time

    @property
    def channel_ids(self) -> tuple[str, ...]:
        """The channels that this field has images of."""
        return tuple(channel for channel, _ in self.planes)

    @property
    def files(self) -> tuple[str, ...]:
        """The paths behind the field, each once."""
        return tuple(dict.fromkeys(plane.path for _, planes in self.planes for plane in planes))


@dataclass(frozen=True)
class Listing:
    """The fields found below `root`, in order of plate, well, site and time."""

    root: Path
    layout: str
    fields: tuple[Field, ...]
    channel_names: dict[str, str] = field(default_factory=dict)  # by id, where all files agree
    pixel_size: float | None = None  # micrometres, where all files that state it agree
    skipped: tuple[tuple[str, str], ...] = ()  # a file or a part of one, and why it is not used
    notes: tuple[str, ...] = ()
    # Other names that a plate map may use for a plate: parts of its folder's and its files' names.
    plate_aliases: dict[str, tuple[str, ...]] = field(default_factory=dict)
    well_channel_names: ByWell = field(default_factory=dict)  # only where the files disagree
    transmitted: tuple[str, ...] = ()  # channels that the files say are transmitted light
    well_metadata: ByWell = field(default_factory=dict)  # a file list's other Metadata_ columns

    @property
    def channel_ids(self) -> tuple[str, ...]:
        """Every channel that some field has."""
        ids = {channel for field in self.fields for channel, _ in field.planes}
        return tuple(sorted(ids, key=channel_order))

    @property
    def wells(self) -> tuple[Well, ...]:
        """Each plate and well that has images."""
        return tuple(dict.fromkeys((field.plate, field.well) for field in self.fields))

    @property
    def plates(self) -> tuple[str, ...]:
        """Each plate that has images."""
        return tuple(dict.fromkeys(field.plate for field in self.fields))


def by_plate_and_channel(placed: list[Placed]) -> dict[tuple[str, str, str | None], list[Placed]]:
    """Group images by folder, plate and channel. The files of a group are expected to be alike."""
    groups = defaultdict(list)
    for image in placed:
        groups[image.folder, image.plate, image.channel].append(image)
    return groups


def channel_id(text: object) -> str:
    """Return a channel's id, in which ``01`` and ``1`` are the same."""
    name = tidy(str(text))
    return str(int(name)) if name.isdecimal() else name


def channel_order(channel: str) -> tuple[int, str]:
    """Sort key that puts channel 2 before channel 10."""
    return (len(channel) if channel.isdecimal() else 1000), channel
