"""Do each analysis only if its own inputs or settings have changed."""

from collections.abc import Callable
from typing import Any

from gpuhet import __version__
from gpuhet.core.errors import InputError
from gpuhet.core.keys import make_key
from gpuhet.core.notes import Notes
from gpuhet.pipeline.earlier import EarlierResults
from gpuhet.store.codec import UnreadableError


class KeptAnalyses:
    """The parts of `Findings` so far, each with the key of what it was made from."""

    def __init__(self, earlier: EarlierResults, notes: Notes) -> None:
        self.earlier, self.notes = earlier, notes
        self.parts: dict[str, Any] = {}
        self.entries: dict[str, tuple[str, str]] = {}  # the key, and why there is no answer

    def key(self, name: str) -> str:
        return self.entries[name][0]

    def holds(self, name: str, inputs: Any) -> bool:
        """Whether the last run made that part from these `inputs`."""
        stored = self.earlier.contents.analyses if self.earlier.contents else {}
        return name in stored and stored[name][0] == make_key(__version__, inputs)

    def answer(self, name: str, inputs: Any, compute: Callable[[], Any], what: str = "") -> Any:
        """The last run's part of that name if it had these `inputs`, and else a new one.

        An analysis that says `what` it gives may refuse: it is then None, and a note says why.
        """
        if self.earlier.contents and self.holds(name, inputs):
            answer = getattr(self.earlier.findings, name)
            _, refusal = self.earlier.contents.analyses[name]
        else:
            try:
                answer, refusal = compute(), ""
            except InputError as error:
                if not what or isinstance(error, UnreadableError):
                    raise
                answer, refusal = None, f"There are no {what}: {error}"
        self.parts[name], self.entries[name] = answer, (make_key(__version__, inputs), refusal)
        remarks = vars(answer).get("notes", ()) if hasattr(answer, "__dataclass_fields__") else ()
        self.notes.add(*filter(None, (refusal, *remarks)))
        return answer
