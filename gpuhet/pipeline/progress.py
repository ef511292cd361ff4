"""Progress on standard error: a bar on a terminal or in a notebook, plain lines in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

QUIET_SECONDS = 2  # a stage that is quicker gets no estimate
LOG_SECONDS = 15  # between lines in a log
BAR = "{percentage:3.0f}%|{bar:30}| {elapsed} so far, {remaining} left"

OnProgress = Callable[[float], None]  # takes the share of a stage that is done


@dataclass(frozen=True)
class Progress:
    shown: bool

    def say(self, message: str) -> None:
        if self.shown:
            print(message, file=sys.stderr, flush=True)

    @contextmanager
    def stage(self, title: str) -> Iterator[OnProgress]:
        """Name a stage, and estimate the time that is left from what it reports."""
        from tqdm import tqdm

        if title:
            self.say(title)
        live = self.shown and (sys.stderr.isatty() or "ipykernel" in sys.modules)
        started = time.monotonic()
        due = started + QUIET_SECONDS

        def report(share: float) -> None:
            nonlocal due
            bar.update(min(share, 1) - bar.n)
            if not live and 0 < share < 1 and (now := time.monotonic()) >= due:
                left = tqdm.format_interval((now - started) * (1 - share) / share)
                self.say(f"  {share:.0%} done, {left} left")
                due = now + LOG_SECONDS

        style = {"bar_format": BAR, "leave": False, "delay": QUIET_SECONDS, "smoothing": 0}
        with tqdm(total=1, disable=not live, **style) as bar:
            yield report
