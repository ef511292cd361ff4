"""Flow and mass cytometry's FCS: what the stored values mean."""

import re
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuhet.core.errors import InputError
from gpuhet.core.names import fold, listed
from gpuhet.core.wells import normalise_well
from gpuhet.io.tables.formats.fcs_segments import (
    DataSet,
    Keywords,
    number,
    read_data_sets,
    read_events,
    stored_values,
)
from gpuhet.io.tables.table import (
    Columns,
    EmptyFileError,
    Reading,
    Table,
    from_numpy,
    header_name,
    places,
    with_constants,
)

_COMPENSATED = re.compile(r"(?:FJ)?Comp-|<.*>$")  # how FlowJo renames the channels that it exports
# The standard's keywords, then BD's, Guava's and Beckman Coulter's.
_WELL = ("$WELLID", "$LOCATIONID", "WELL ID", "WELL_ID", "WELLID", "BDPM$WELL", "GTI$WELL")
_PLATE = ("$PLATENAME", "PLATE NAME", "PLATENAME", "$PLATEID", "$CARRIERID", "PLATE ID", "PLATEID")
_SPILLOVER = ("$SPILLOVER", "SPILL", "$SPILL", "SPILLOVER")
_REMEDY = "Export it again, or turn compensation off (--no-compensate)."
_EXACT_IN_FLOAT32 = 1 << 24


class _Compensation(NamedTuple):
    channels: list[int]  # numbered from 1
    inverse: NDArray[Any]  # of the spillover matrix


def open_tables(path: Path, reading: Reading) -> dict[str, Table]:
    """Open a file's data sets, by name. The name is "" where there is only one."""
    data_sets = read_data_sets(path)
    newest = max(data_set.version for data_set in data_sets)
    if any(data_set.version != newest for data_set in data_sets):
        # Beckman Coulter saves each acquisition twice, and the FCS 2.0 copy is the coarser.
        data_sets = [data_set for data_set in data_sets if data_set.version == newest]
        reading.note(
            f"Only the FCS {newest} data of {{}} were read, not the older copy.", path.name
        )
    if not any(data_set.events for data_set in data_sets):
        raise EmptyFileError("it has no events.")
    if len(data_sets) == 1:
        return {"": _open(path, data_sets[0], reading)}
    names = [_well(d.keywords) or _first(d.keywords, ("$SMNO", "TUBE NAME")) for d in data_sets]
    if not all(names) or len(set(names)) < len(names):
        names = [f"data set {count + 1}" for count in range(len(names))]
    return {name: _open(path, d, reading) for name, d in zip(names, data_sets, strict=True)}


def _first(keywords: Keywords, names: tuple[str, ...]) -> str:
    return next(filter(None, map(keywords.get, names)), "")


def _well(keywords: Keywords) -> str | None:
    return next(filter(None, (normalise_well(keywords.get(name, "")) for name in _WELL)), None)


def _open(path: Path, data_set: DataSet, reading: Reading) -> Table:
    """Columns are named for their stain ($PnS), or else their detector ($PnN)."""
    keywords = data_set.keywords
    channels = range(1, len(data_set.record.names or ()) + 1)
    detectors = [header_name(keywords.get(f"$P{c}N") or f"P{c}") for c in channels]
    stains = [header_name(keywords.get(f"$P{c}S", "")) or detectors[c - 1] for c in channels]
    uses = Counter(stains)
    names = [s if uses[s] == 1 else f"{s} ({d})" for s, d in zip(stains, detectors, strict=True)]

    def read(wanted: list[str]) -> Columns:
        chosen = {name: place + 1 for name, place in places(names, wanted).items()}
        mixed = _compensation(path, keywords, detectors, reading)
        if mixed and set(mixed.channels).isdisjoint(chosen.values()):
            mixed = None
        needed = sorted({*chosen.values(), *(mixed.channels if mixed else ())})
        amplifiers = {c: _amplifier(keywords, c, detectors[c - 1]) for c in needed}
        if any(
            amplifiers[c].decades_per_step and data_set.record[c - 1].kind == "f" for c in needed
        ):
            reading.note(
                "In {}, floating-point values are marked as logarithmic ($PnE), which the standard "
                "forbids. They were made linear: check their range.",
                path.name,
            )
        values: dict[int, NDArray[Any]] = {
            c: np.empty(data_set.events, _exact_type(data_set, c)) for c in needed
        }
        start = 0
        for records in read_events(path, data_set):
            rows = slice(start, start := start + len(records))
            for channel in needed:
                values[channel][rows] = amplifiers[channel].linear(
                    stored_values(records, channel, keywords)
                )
            if mixed:
                block = mixed.inverse.T @ [values[channel][rows] for channel in mixed.channels]
                for channel, compensated in zip(mixed.channels, block, strict=True):
                    values[channel][rows] = compensated
        return {name: from_numpy(values[channel]) for name, channel in chosen.items()}

    well = _well(keywords)
    place = {"plate": _first(keywords, _PLATE), "well": well} if well else {}
    table = Table(names, read, frozenset(names))
    return with_constants(table, {role: name for role, name in place.items() if name})


def _exact_type(data_set: DataSet, channel: int) -> type:
    """Return float32, unless that would round the stored values."""
    stored = data_set.record[str(channel)]
    if stored.kind == "f":
        return np.float32 if stored.itemsize == 4 else np.float64
    top = number(data_set.keywords, f"$P{channel}R", 256.0**stored.itemsize)
    return np.float32 if top <= _EXACT_IN_FLOAT32 else np.float64


class _Amplifier(NamedTuple):
    """A logarithmic amplifier stores x for the value ``scale * 10 ** (decades_per_step * x)``."""

    decades_per_step: float  # 0 for a linear one, which stores x for ``scale * x``
    scale: float

    def linear(self, stored: NDArray[Any]) -> NDArray[Any]:
        values = 10 ** (self.decades_per_step * stored) if self.decades_per_step else stored
        return values if self.scale == 1 else self.scale * values


def _amplifier(keywords: Keywords, channel: int, detector: str) -> _Amplifier:
    written = keywords.get(f"$P{channel}E") or "0,0"
    try:
        decades, lowest = map(float, written.split(","))
    except ValueError:
        raise InputError(f"its keyword $P{channel}E is {written!r}, not two numbers.") from None
    if decades:  # the standard reads a lowest value of 0 as 1
        return _Amplifier(decades / number(keywords, f"$P{channel}R"), lowest or 1.0)
    gain = 1.0 if fold(detector) == "time" else number(keywords, f"$P{channel}G", 1.0)
    return _Amplifier(0.0, 1 / (gain or 1.0))


def _compensation(
    path: Path, keywords: Keywords, detectors: list[str], reading: Reading
) -> _Compensation | None:
    """Return how to undo the spillover; None, with a note, if it is not to be undone."""
    count, *entries = [
        entry.strip() for entry in _first(keywords, _SPILLOVER).rstrip(",").split(",")
    ]
    size = int(count) if count.isdecimal() else 0
    if not reading.compensate:
        reading.note("FCS values were not compensated, as asked.")
    elif count in ("", "0"):
        if keywords.get("$COMP") or keywords.get("$DFC1TO2"):
            reading.note("The older kind of compensation matrix in {} was not applied.", path.name)
    elif size and len(entries) == size:
        reading.note("Not compensated, as the spillover matrix has no values: {}.", path.name)
    elif any(map(_COMPENSATED.match, detectors)):
        reading.note("Compensated when exported, and so not again: {}.", path.name)
    else:
        matrix = _matrix(entries[size:], size)
        if np.array_equal(matrix, np.eye(size)):
            return None
        channels = {str(channel): channel for channel in range(1, len(detectors) + 1)}
        channels |= {detector: place + 1 for place, detector in enumerate(detectors)}
        names = list(map(header_name, entries[:size]))
        if absent := [name for name in names if name not in channels]:
            raise InputError(
                f"its spillover matrix needs the channels {listed(absent)}, which it lacks. "
                + _REMEDY
            )
        reading.note("Compensated with the file's own spillover matrix: {}.", path.name)
        return _Compensation([channels[name] for name in names], np.linalg.inv(matrix))
    return None


def _matrix(entries: list[str], size: int) -> NDArray[np.float64]:
    try:
        matrix = np.array(entries, float).reshape(size, size)
    except ValueError:
        raise InputError(
            f"its spillover matrix is not {size} by {size} numbers, as it should be. {_REMEDY}"
        ) from None
    if not np.isfinite(matrix).all() or np.linalg.matrix_rank(matrix) < size:
        raise InputError(f"its spillover matrix cannot be inverted. {_REMEDY}")
    # A dye's share in its own detector is 1, so 100 throughout means percentages.
    return matrix / 100 if (matrix.diagonal() == 100).all() else matrix
