"""What a run assumed, set aside or could not do."""

from collections.abc import Callable, Iterator
from typing import Literal, Self

Code = Literal[
    "",
    "odd replicates",
    "lost populations",
    "little signal",
    "unusual populations",
    "no controls",
    "groups follow plates",
    "flat profiles",
]


class Note(str):
    """A sentence with a code, so that the report can leave it out if an answer says the same."""

    code: Code

    def __new__(cls, sentence: str, code: Code = "") -> Self:
        note = super().__new__(cls, sentence)
        note.code = code
        return note


def code_of(note: str) -> Code:
    return note.code if isinstance(note, Note) else ""


class Notes:
    """Collects each sentence once, in order. A note names the wells, files or markers concerned."""

    def __init__(self) -> None:
        self._sentences: dict[str, None] = {}
        self._announce: Callable[[str], object] | None = None

    def announce_with(self, say: Callable[[str], object]) -> None:
        """Say the notes so far, and each new one as it comes."""
        sentences, self._sentences, self._announce = self._sentences, {}, say
        self.add(*sentences)

    def add(self, *sentences: str) -> None:
        for sentence in sentences:
            if self._announce and sentence not in self._sentences:
                self._announce(f"Note: {sentence}")
            self._sentences[sentence] = None

    def __iter__(self) -> Iterator[str]:
        return iter(self._sentences)
