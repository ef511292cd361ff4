"""What image files, and the index files beside them, say about themselves."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from xml.etree.ElementTree import ParseError

from gpuhet.core.errors import InputError, MissingExtraError
from gpuhet.io.images.fields import Folders, Placed
from gpuhet.io.images.formats.sidecars import IndexEntry, read_index
from gpuhet.io.images.formats.stack import Stack, widest
from gpuhet.io.images.read import is_grey, open_image

# Files opened to learn what a group of files is like; more than one, as some are blank or damaged.
_SAMPLED_FILES = 5
# More unlabelled pages than this are not taken for channels unless the user says so.
_MAX_UNLABELLED_CHANNELS = 8


def sampled_paths(items: list[str]) -> list[str]:
    """Return the first few of `items`, and a few from all along them."""
    return [*items[:_SAMPLED_FILES], *items[:: max(1, len(items) // _SAMPLED_FILES)]]


class Headers:
    """Reads each header below `root` at most once, and collects what the user is to be told."""

    def __init__(self, root: Path, folders: Folders) -> None:
        self.root = root
        self.folders = folders
        self.notes: list[str] = []
        self.skipped: dict[str, str] = {}  # why a file, or a part of one, is not used
        self.in_colour: dict[str, bool] = {}  # for a sample of the files that are saved as RGB
        self._stacks: dict[tuple[str, str], dict[int, Stack] | str] = {}

    def read(self, path: str, pages: str = "") -> dict[int, Stack] | str:
        """Return a file's series, closed by now, or why it cannot be read."""
        if (path, pages) not in self._stacks:
            try:
                with open_image(self.root, path) as stacks:
                    # Without its reader, a stack no longer keeps the parsed file in memory.
                    self._stacks[path, pages] = {
                        n: replace(s.with_pages_as(pages), read=None) for n, s in stacks.items()
                    }
            except MissingExtraError:
                raise
            except InputError as error:
                self._stacks[path, pages] = str(error)
        return self._stacks[path, pages]

    def sample(self, images: list[Placed]) -> list[dict[int, Stack]]:
        """Return the series of the first and the last of `images` that can be read."""
        ends = images[:_SAMPLED_FILES], images[: -_SAMPLED_FILES - 1 : -1]
        return [stacks for end in ends for stacks in islice(self.readable(end), 1)]

    def readable(self, images: list[Placed]) -> Iterator[dict[int, Stack]]:
        """Yield the series of each of `images` that can be read."""
        headers = (self.read(image.path, image.pages) for image in images)
        return (stacks for stacks in headers if not isinstance(stacks, str))

    def index(self, image: str, channel: str = "") -> IndexEntry:
        """Return what the instrument's index says about the plate that `image` is of."""
        try:
            return read_index(self.root, self.folders, image, channel)
        except (OSError, ParseError, ValueError) as error:
            self.notes.append(f"The instrument's index could not be read: {error}.")
            return IndexEntry()

    def is_colour(self, path: str) -> bool | None:
        """Whether a file's red, green and blue are different images. None if it is not RGB."""
        stacks = self.read(path)
        if not isinstance(stacks, str) and stacks[series := widest(stacks)].channel_axis == "S":
            with suppress(InputError), open_image(self.root, path, series) as opened:
                return not is_grey(opened[series])
        return None  # a damaged file's own field fails when it is read

    def learn_colour(self, paths: list[str]) -> None:
        """Decide from a few files whether RGB holds three channels here, or one grey image."""
        for path in set(sampled_paths(paths)).difference(self.in_colour):
            if (is_colour := self.is_colour(path)) is not None:
                self.in_colour[path] = is_colour

    def channels(self, stack: Stack) -> int:
        """How many channels a series holds, if its file's name gives none."""
        axis = stack.channel_axis
        if axis == "S":
            return stack.size(axis) - stack.alpha if any(self.in_colour.values()) else 1
        too_many = axis == "Q" and stack.size(axis) > _MAX_UNLABELLED_CHANNELS
        return 1 if too_many else stack.size(axis)
