"""Flow and mass cytometry's FCS: what the stored values mean."""

import re
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gpuhet.core.errors import EmptyFileError, InputError
from gpuhet.core.names import fold, header_name, listed
from gpuhet.core.wells import normalise_well
from gpuhet.io.tables.formats import fcs_segments as segments
from gpuhet.io.tables.formats.fcs_segments import DataSet, Keywords, number
from gpuhet.io.tables.table import Columns, Reading, Table, places

_COMPENSATED = re.compile(r"(?:FJ)?Comp[-._]|<.*>$")  # how FlowJo renames what it exports
_NO_MARKER = {"time": "a time", "index": "an identifier", "classification": "a flag"}  # by $PnTYPE
_REMEDY = "Export it again, or turn compensation off (--no-compensate)."
_TRANSFORMED_TOP = 20  # logarithms, arcsinh and logicle of any instrument's range stay below this
_SHORT_RANGE = 1000  # an instrument with no more than this may itself store such small values
_OVERSHOOT = 0.25  # of what compensation subtracts: no spreading error falls so far below zero


def open_tables(path: Path, reading: Reading) -> dict[str, Table]:
    """Open a file's data sets, by name. The name is "" where there is only one."""
    data_sets = segments.read_data_sets(path)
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
    return next(filter(None, (normalise_well(keywords.get(k, "")) for k in segments.WELL)), None)


def _open(path: Path, data_set: DataSet, reading: Reading) -> Table:
    """Columns are named for their stain ($PnS), or else their detector ($PnN)."""
    keywords, well = data_set.keywords, _well(data_set.keywords)
    channels = range(1, len(data_set.record.names or ()) + 1)
    if keywords.get("TRANSFORMATION") == "custom":  # flowCore has undone the amplifiers already
        keywords.update({f"$P{channel}{scaling}": "" for channel in channels for scaling in "EG"})
    detectors = [header_name(keywords.get(f"$P{c}N") or f"P{c}") for c in channels]
    stains = [header_name(keywords.get(f"$P{c}S", "")) or detectors[c - 1] for c in channels]
    uses = Counter(stains)
    names = [s if uses[s] == 1 else f"{s} ({d})" for s, d in zip(stains, detectors, strict=True)]
    for channel, name in zip(channels, names, strict=True):
        if reason := _NO_MARKER.get(fold(keywords.get(f"$P{channel}TYPE", ""))):
            reading.no_markers[name] = reason

    def read(wanted: list[str]) -> Columns:
        chosen = {name: place + 1 for name, place in places(names, wanted).items()}
        mixed, inverse = _compensation(path, data_set, detectors, reading)
        mixed = [] if set(mixed).isdisjoint(chosen.values()) else mixed
        stored = {c: data_set.record[c - 1].base for c in (*chosen.values(), *mixed)}
        values = {c: np.empty(data_set.events, np.result_type(stored[c], "f4")) for c in stored}
        if any(stored[c].kind == "f" and _decades(keywords, c)[0] for c in values):
            reading.note("The floats in {} were made linear, as $PnE asks. Check them.", path.name)
        start = 0
        for records in segments.read_events(path, data_set):
            rows = slice(start, start := start + len(records))
            for channel, column in values.items():
                column[rows] = _linear(records, channel, keywords)
            if mixed:
                block = inverse.T @ [values[channel][rows] for channel in mixed]
                for channel, compensated in zip(mixed, block, strict=True):
                    values[channel][rows] = compensated
        return {name: pa.chunked_array([values[channel]]) for name, channel in chosen.items()}

    place = {"plate": _first(keywords, segments.PLATE), "well": well} if well else {}
    table = Table(names, read, frozenset(names)).with_constants(place)
    return table._replace(detectors=tuple(zip(detectors, names, strict=True)))


def _decades(keywords: Keywords, channel: int) -> tuple[float, float]:
    """Return the decades that a logarithmic amplifier spans, else 0, and its lowest value."""
    written = keywords.get(f"$P{channel}E") or "0,0"
    try:
        decades, lowest = map(float, written.split(","))
    except ValueError:
        raise InputError(f"its keyword $P{channel}E is {written!r}, not two numbers.") from None
    return decades, lowest or 1.0  # the standard reads 0 as 1


def _linear(records: NDArray[np.void], channel: int, keywords: Keywords) -> NDArray[Any]:
    """Return a channel's values, with its amplifier's logarithm or gain undone."""
    stored = segments.stored_values(records, channel, keywords)
    decades, lowest = _decades(keywords, channel)
    if decades:
        return np.asarray(lowest * 10 ** (decades / number(keywords, f"$P{channel}R") * stored))
    if fold(keywords.get(f"$P{channel}N")) == "time":
        return stored
    gain = number(keywords, f"$P{channel}G", 1.0)
    return stored if gain in (0, 1) else stored * (1 / gain)


def _compensation(
    path: Path, data_set: DataSet, detectors: list[str], reading: Reading
) -> tuple[list[int], NDArray[Any]]:
    """Return the channels to compensate, if any, and the inverse of their spillover matrix."""
    keywords = data_set.keywords
    count, *entries = map(header_name, _first(keywords, segments.SPILLOVER).rstrip(",").split(","))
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
    elif keywords.get("TRANSFORMATION") == "custom":
        reading.note("Transformed by flowCore, and so read as stored: {}.", path.name)
    elif not np.array_equal(matrix := _matrix(entries[size:], size), np.eye(size)):
        numbers = {n: c for c, name in enumerate(detectors, 1) for n in (str(c), name)}
        if absent := listed(name for name in entries[:size] if name not in numbers):
            raise InputError(f"it lacks the channels {absent} of its spillover matrix. {_REMEDY}")
        channels, inverse = [numbers[name] for name in entries[:size]], np.linalg.inv(matrix)
        if not _looks_processed(path, data_set, channels, inverse):
            reading.note("Compensated with the file's own spillover matrix: {}.", path.name)
            return channels, inverse
        reading.note("Not compensated, as the values have been processed already: {}.", path.name)
    return [], np.eye(0)


def _looks_processed(path: Path, data_set: DataSet, mixed: list[int], inverse: Any) -> bool:
    """Whether the first events are transformed, or else rewritten and compensated already."""
    keywords = data_set.keywords
    records = next(segments.read_events(path, data_set), None)
    if records is None or data_set.record[mixed[0] - 1].kind != "f":
        return False
    values = np.array([_linear(records, channel, keywords) for channel in mixed])
    stated_top = number(keywords, f"$P{mixed[0]}R", 0)
    if np.nanmax(values) < _TRANSFORMED_TOP and not _TRANSFORMED_TOP < stated_top <= _SHORT_RANGE:
        return True
    if "TRANSFORMATION" not in keywords and keywords.get("$ORIGINALITY") != "DataModified":
        return False
    compensated = inverse.T @ values
    subtracted = values - compensated
    most = subtracted >= np.quantile(subtracted, 0.9, axis=1, keepdims=True)
    overshot = most & (subtracted > 0) & (compensated < -_OVERSHOOT * subtracted)
    return bool((2 * overshot.sum(axis=1) > most.sum(axis=1)).any())


def _matrix(entries: list[str], size: int) -> NDArray[np.float64]:
    try:
        matrix = np.array(entries, float).reshape(size, size)
    except ValueError:
        raise InputError(f"its spillover matrix is not {size} by {size}. {_REMEDY}") from None
    if not np.isfinite(matrix).all() or np.linalg.matrix_rank(matrix) < size:
        raise InputError(f"its spillover matrix cannot be inverted. {_REMEDY}")
    # A dye's share in its own detector is 1, so 100 throughout means percentages.
    return matrix / 100 if (matrix.diagonal() == 100).all() else matrix
