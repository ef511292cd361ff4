"""What image files, and the index files beside them, say about themselves."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NoReturn, TypeVar
from xml.etree.ElementTree import ParseError

from gpuhet.core.errors import InputError
from gpuhet.core.extras import MissingExtraError
from gpuhet.io.images.fields import Placed
from gpuhet.io.images.formats.sidecars import PlateIndex, read_index
from gpuhet.io.images.formats.stack import Stack, widest
from gpuhet.io.images.read import is_grey, open_image

# Files opened to learn what a group of files is like; more than one, as some are blank or damaged.
_SAMPLED_FILES = 5
# More unlabelled pages than this are not taken for channels unless the user says so.
_MAX_UNLABELLED_CHANNELS = 8

_Item = TypeVar("_Item")


def spread(items: Sequence[_Item]) -> list[_Item]:
    """Return the first few of `items`, and a few from all along them."""
    return [*items[:_SAMPLED_FILES], *items[:: max(1, len(items) // _SAMPLED_FILES)]]


class Headers:
    """Reads each header below `root` at most once. `folders` is as `sources.walk` yields it."""

    def __init__(
        self, root: Path, folders: Mapping[str, list[str] | None], notes: list[str]
    ) -> None:
        self.root = root
        self.folders = folders
        self._notes = notes
        self._stacks: dict[tuple[str, str], dict[int, Stack] | str] = {}
        self.in_colour: dict[str, bool] = {}  # for a sample of the files that are saved as RGB

    def read(self, path: str, pages: str = "") -> dict[int, Stack] | str:
        """Return a file's series, closed by now, or why it cannot be read."""
        if (path, pages) not in self._stacks:
            try:
                with open_image(self.root, path) as stacks:
                    # Without its reader, a stack no longer keeps the parsed file in memory.
                    self._stacks[path, pages] = {
                        series: replace(stack.with_pages_as(pages), read=_closed)
                        for series, stack in stacks.items()
                    }
            except MissingExtraError:
                raise
            except InputError as error:
                self._stacks[path, pages] = str(error)
        return self._stacks[path, pages]

    def sample(self, images: list[Placed]) -> list[dict[int, Stack]]:
        """Return the series of the first and the last of `images` that can be read."""
        samples = []
        for end in (images[:_SAMPLED_FILES], images[: -_SAMPLED_FILES - 1 : -1]):
            headers = (self.read(image.path, image.pages) for image in end)
            if first := next((stacks for stacks in headers if not isinstance(stacks, str)), None):
                samples.append(first)
        return samples

    def index(self, image: str, channels: Collection[str] = ()) -> PlateIndex:
        """Return what the instrument's index says about the plate that `image` is of."""
        try:
            return read_index(self.root, self.folders, image, channels)
        except (OSError, ParseError, ValueError) as error:
            self._notes.append(f"The instrument's index for {image} could not be read: {error}.")
            return PlateIndex()

    def is_colour(self, path: str) -> bool | None:
        """Whether a file's red, green and blue are different images. None if it is not RGB."""
        stacks = self.read(path)
        if isinstance(stacks, str):
            return None
        series = widest(stacks)
        if stacks[series].channel_axis != "S":
            return None
        try:
            with open_image(self.root, path, series) as opened:
                return not is_grey(opened[series])
        except InputError:
            return None  # its own field fails when it is read

    def learn_colour(self, paths: list[str]) -> None:
        """Decide from a few files whether RGB holds three channels here, or one grey image."""
        for path in spread(paths):
            if path not in self.in_colour and (is_colour := self.is_colour(path)) is not None:
                self.in_colour[path] = is_colour

    def channels(self, stack: Stack) -> int:
        """How many channels a series holds, if its file's name gives none."""
        axis = stack.channel_axis
        if axis == "S":
            return stack.size(axis) - stack.alpha if any(self.in_colour.values()) else 1
        too_many = axis == "Q" and stack.size(axis) > _MAX_UNLABELLED_CHANNELS
        return 1 if too_many else stack.size(axis)


def _closed(_: tuple[int, ...]) -> NoReturn:
    raise ValueError("the file is closed")
