"""What image files say about themselves, for a listing."""

from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from gpuhet.core.errors import InputError
from gpuhet.core.extras import MissingExtraError
from gpuhet.io.images.formats.stack import Stack
from gpuhet.io.images.read import is_grey, open_image

# Files opened to learn what a group of files is like; more than one, as some are blank or damaged.
_SAMPLED_FILES = 5
# More unlabelled pages than this, in a file whose name gives no channel, are a z-stack.
_MAX_UNLABELLED_CHANNELS = 8


class Headers:
    """Reads each file's header at most once."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._read: dict[str, list[Stack] | str] = {}
        self._colour: list[bool] = []

    def __call__(self, path: str) -> list[Stack] | str:
        """Return a file's positions, closed by now, or why it cannot be read."""
        if path not in self._read:
            try:
                with open_image(self.root, path, describe=True) as stacks:
                    # Without its reader, a stack no longer keeps the parsed file in memory.
                    self._read[path] = [replace(stack, read=_closed) for stack in stacks]
            except MissingExtraError:
                raise
            except InputError as error:
                self._read[path] = str(error)
        return self._read[path]

    def sample(self, paths: list[str]) -> list[Stack]:
        """Return the positions of the first of `paths` that can be read."""
        found = (self(path) for path in paths[:_SAMPLED_FILES])
        return next((stacks for stacks in found if not isinstance(stacks, str)), [])

    def learn_colour(self, paths: list[str]) -> None:
        """Decide from a few files whether RGB holds three channels here, or one grey image."""
        for path in paths[:: max(1, len(paths) // _SAMPLED_FILES)]:
            stacks = self(path)
            if not isinstance(stacks, str) and stacks[0].channel_axis == "S":
                try:
                    with open_image(self.root, path) as opened:
                        self._colour.append(not is_grey(opened[0]))
                except InputError:
                    continue  # its own field fails when it is read

    def channels(self, stack: Stack) -> int:
        """How many channels a file holds, if its name gives none."""
        axis = stack.channel_axis
        if axis == "S":
            return stack.size(axis) - stack.alpha if any(self._colour) else 1
        return (
            1 if axis == "Q" and stack.size(axis) > _MAX_UNLABELLED_CHANNELS else stack.size(axis)
        )

    def whole_fields(self, paths: list[str], *, alone: bool) -> list[str]:
        """Return the files that hold all of a field's channels, with those that are damaged."""
        self.learn_colour(paths)

        def whole(path: str) -> bool | None:
            stacks = self(path)
            if isinstance(stacks, str):
                return None
            return path.lower().endswith(".nd2") or self.channels(stacks[0]) > 1

        if alone:
            return paths
        sampled = [*paths[:_SAMPLED_FILES], *paths[:: max(1, len(paths) // _SAMPLED_FILES)]]
        if not any(map(whole, sampled)):
            return []
        kept = [path for path in paths if whole(path) is not False]
        # A few merged pictures among many single channels: the user must give a pattern.
        return kept if 2 * len(kept) >= len(paths) else []


def _closed(_: tuple[int, ...]) -> NoReturn:
    raise ValueError("the file is closed")
