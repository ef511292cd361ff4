"""Streams that are as lazy as CUDA allows: nothing runs until something waits for it."""

import threading
from collections import deque
from dataclasses import dataclass

MACHINE = threading.RLock()  # it does one thing at a time


class Stream:
    def __init__(self):
        self._queue = deque()

    def add(self, work):
        self._queue.append(work)

    def record(self):
        """An event that will have happened when the work that is queued now has run."""
        event = Event(self)
        self.add(lambda: setattr(event, "happened", True))
        return event

    def run_until(self, event):
        with MACHINE:
            while not event.happened:
                self._queue.popleft()()

    def synchronise(self):
        self.record().wait()


@dataclass
class Event:
    stream: Stream
    happened: bool = False

    def wait(self):
        self.stream.run_until(self)
