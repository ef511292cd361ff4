"""Which populations two markers share, and the shuffles that their null allows."""

from dataclasses import dataclass
from functools import cached_property

from gpuhet.analysis.strata import stratify
from gpuhet.analysis.subpopulations.model import Profiles


@dataclass(frozen=True)
class Strata:
    """Populations in strata. A shuffle keeps each population within its stratum."""

    populations: tuple[str, ...]
    codes: tuple[int, ...]  # each population's stratum

    @cached_property
    def _hash(self) -> int:
        return hash((self.populations, self.codes))

    def __hash__(self) -> int:
        return self._hash


def shared_strata(first: Profiles, second: Profiles, *, within_plates: bool) -> tuple[Strata, bool]:
    """The strata of a pair, and whether its plates are too entangled with populations to use.

    A stratum is the populations that are on the same plates, for both markers.
    """
    plates = [
        dict(zip(marker.populations, marker.plates or [()] * len(marker.populations), strict=True))
        for marker in (first, second)
    ]
    populations = tuple(name for name in first.populations if name in plates[1])
    codes, entangled = stratify(
        [(plates[0][name], plates[1][name]) if within_plates else () for name in populations]
    )
    return Strata(populations, codes), entangled
