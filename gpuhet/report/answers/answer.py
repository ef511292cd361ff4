"""One question of a report, with its answer."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Answer:
    """A headline that can stand alone, and the sentences that qualify it."""

    section: str  # the id of the page's section that holds the evidence
    question: str
    headline: str
    details: Sequence[str] = ()
    rule: str = ""  # how the verdict was reached, and what its terms mean
    leading: bool = True  # whether it is on the first screen and in the terminal
    restates: Sequence[str] = ()  # the codes of the run's notes that it says in its own words
