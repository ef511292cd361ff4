"""Progress on standard error: a bar on a terminal or in a notebook, plain lines in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

QUIET_SECONDS = 2  # a stage that is quicker gets no estimate
LOG_SECONDS = 15  # between lines in a log
BAR = "{percentage:3.0f}%|{bar:30}| {elapsed} so far{postfix}"

OnProgress = Callable[[float], None]  # takes the share of a stage that is done


@dataclass(frozen=True)
class Progress:
    shown: bool

    def say(self, message: str) -> None:
        if self.shown:
            print(message, file=sys.stderr, flush=True)

    @contextmanager
    def stage(self, title: str) -> Iterator[OnProgress]:
        """Name a stage, and estimate the time that is left from what it reports.

        The pace is taken from the first report on, since the work before it may have compiled.
        """
        from tqdm import tqdm

        if title:
            self.say(title)
        live = self.shown and (sys.stderr.isatty() or "ipykernel" in sys.modules)
        first: tuple[float, float] | None = None  # the time and the share
        next_line = 0.0

        def report(share: float) -> None:
            nonlocal first, next_line
            now = time.monotonic()
            first = first or (now, share)
            seconds, gained = now - first[0], share - first[1]
            if seconds >= QUIET_SECONDS and gained > 0 and share < 1:
                left = f"{tqdm.format_interval(seconds * (1 - share) / gained)} left"
                bar.set_postfix_str(left, refresh=False)
                if not live and now >= next_line:
                    self.say(f"  {share:.0%} done, {left}")
                    next_line = now + LOG_SECONDS
            bar.update(min(share, 1) - bar.n)

        style = {"bar_format": BAR, "leave": False, "delay": QUIET_SECONDS}
        with tqdm(total=1, disable=not live, **style) as bar:
            yield report
