"""What a run assumed, set aside or could not do."""

from collections.abc import Callable, Iterator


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
