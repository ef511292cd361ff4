"""Panel advice, as it is saved and reported."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import pandas as pd


def pair_table(rows: Sequence[tuple[object, ...]] = ()) -> pd.DataFrame:
    """Rows of `Panel.pairs` as a table."""
    kinds: dict[str, type] = {"source": object, "target": object, "costained": bool}
    kinds |= dict.fromkeys(["r2", "s3", "low", "high"], float) | {"mutual": bool, "inverse": bool}
    return pd.DataFrame(list(rows), columns=list(kinds)).astype(kinds)


@dataclass(frozen=True, repr=False)
class Panel:
    """One verdict for each marker, keep or drop, and the evidence for it."""

    markers: list[str]  # those whose verdict is "keep"
    # By marker: verdict and reason; r2, from the other kept markers in held-out populations; and
    # for a replaced marker its best single stand_in, with that one's r2_alone, its s3, the
    # interval (low, high) and the Monte Carlo stderr. status is "in panel", "covered", "not
    # covered" or "not informative".
    coverage: pd.DataFrame
    min_score: float  # the S3 from which a marker that was stained apart can stand in
    notes: tuple[str, ...]
    # Markers that go together, strongest first: source, target, costained, r2, s3, low, high,
    # mutual (does the target predict the source too?) and inverse.
    pairs: pd.DataFrame = field(default_factory=pair_table)
    variance_kept: float | None = None  # the share that `markers` hold or predict; needs the cells
    variance_by_size: pd.Series | None = None  # that share, as markers are added, these first
    unusual: tuple[str, ...] = ()  # the populations without which the advice holds too
    min_r2: float = 0.5  # from which a marker could go; releases that stored none used this

    def __repr__(self) -> str:
        table = self.coverage.drop(columns=["stderr", "status"]).dropna(axis=1, how="all")
        return "\n".join([f"Panel({self.markers})", table.round(2).to_string(), *self.notes])
