"""Progress on standard error: a bar on a terminal or in a notebook, plain lines in a log."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

LOG_SECONDS = 15  # between lines in a log


@dataclass(frozen=True)
class Progress:
    shown: bool
    noted: set[str] = field(default_factory=set)

    def note(self, notes: Iterable[str]) -> None:
        """Say each note that has not been said."""
        for note in notes:
            if note not in self.noted:
                self.noted.add(note)
                self.say(f"Note: {note}")

    def say(self, message: str) -> None:
        if self.shown:
            print(message, file=sys.stderr, flush=True)

    @contextmanager
    def fields(self, total: int) -> Iterator[Callable[[int, int], None]]:
        """Yield `advance(fields, cells)`."""
        from tqdm import tqdm

        live = self.shown and (sys.stderr.isatty() or "ipykernel" in sys.modules)
        done = cells = 0
        started = logged = time.monotonic()

        def advance(more_fields: int, more_cells: int) -> None:
            nonlocal done, cells, logged
            done, cells, now = done + more_fields, cells + more_cells, time.monotonic()
            bar.set_postfix_str(f"{cells:,} cells", refresh=False)
            bar.update(more_fields)
            if not live and (done == total or now - logged > LOG_SECONDS):
                left = tqdm.format_interval((now - started) * (total - done) / done)
                self.say(f"Measured {done:,} of {total:,} fields, {cells:,} cells, {left} left")
                logged = now

        with tqdm(total=total, desc="Measuring", unit=" fields", disable=not live) as bar:
            yield advance
