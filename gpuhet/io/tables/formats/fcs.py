"""Flow and mass cytometry's FCS."""

import re
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import flowio
import numpy as np
from numpy.typing import NDArray

from gpuhet.core.errors import InputError
from gpuhet.core.names import listed
from gpuhet.core.wells import normalise_well
from gpuhet.io.tables.table import (
    Columns,
    Reading,
    Table,
    from_numpy,
    header_name,
    places,
    with_constants,
)

_BLOCK_EVENTS = 1 << 13  # transposed at a time, within the processor's cache
_COMPENSATED = re.compile(r"(?:FJ)?Comp-|<.*>$")  # how FlowJo renames the channels that it exports


def open_table(path: Path, reading: Reading) -> Table:
    """Open an FCS file. Columns are named for their stain ($PnS), or else their detector ($PnN)."""
    header = _load(path, only_text=True)
    detectors = [header_name(name) for name in header.pnn_labels]
    stains = [header_name(s) or d for s, d in zip(header.pns_labels, detectors, strict=True)]
    uses = Counter(stains)
    names = [s if uses[s] == 1 else f"{s} ({d})" for s, d in zip(stains, detectors, strict=True)]
    spillover = _spillover(path, header.text, detectors, reading) if reading.compensate else None

    def read(wanted: list[str]) -> Columns:
        events = _events(_load(path, only_text=False))[: reading.rows]
        at = places(names, wanted)
        values = np.empty((len(at), len(events)), np.result_type(events.dtype, np.float32))
        for start in range(0, len(events), _BLOCK_EVENTS):
            block = events[start : start + _BLOCK_EVENTS].T.astype(values.dtype, order="C")
            if spillover is not None:
                channels, inverse = spillover
                block[channels] = inverse.T @ block[channels]
            values[:, start : start + _BLOCK_EVENTS] = block[list(at.values())]
        return dict(zip(at, map(from_numpy, values), strict=True))

    text = header.text
    constants = {}
    if well := normalise_well(text.get("wellid") or text.get("well id") or ""):
        plate = (text.get(key, "").strip() for key in ("platename", "plate name", "plateid"))
        constants = {"plate": next(filter(None, plate), ""), "well": well}
    return with_constants(
        Table(names, read, frozenset(names)), {k: v for k, v in constants.items() if v}
    )


def _load(path: Path, *, only_text: bool) -> Any:
    # Many cytometers count the data's last byte one too far. `_events` checks the number of events.
    with warnings.catch_warnings(), path.open("rb") as file:
        warnings.filterwarnings("ignore", ".*incorrect data offset")
        try:
            return flowio.FlowData(file, ignore_offset_error=True, only_text=only_text)
        except flowio.exceptions.MultipleDataSetsError:
            raise InputError("it holds several data sets. Export one file for each.") from None


def _events(data: Any) -> NDArray[Any]:
    """Return linear values, shaped (events, channels)."""
    if data.events is None or len(data.events) != data.event_count * data.channel_count:
        raise InputError(f"it does not hold the {data.event_count:,} events that it says it has.")
    if any(channel["pne"][0] or channel["png"] != 1 for channel in data.channels.values()):
        return np.asarray(data.as_array(preprocess=True))
    return np.asarray(data.events).reshape(-1, data.channel_count)


def _spillover(
    path: Path, text: dict[str, str], detectors: list[str], reading: Reading
) -> tuple[list[int], NDArray[np.float64]] | None:
    """Return the channels to compensate, and the inverse of their spillover matrix."""
    entries = (text.get("spillover") or text.get("spill") or "0").strip().split(",")
    size = int(entries[0] or 0)
    if not size:
        if text.get("comp"):
            reading.note(f"{path.name} has an old $COMP matrix, which was not applied.")
        return None
    if len(entries) != 1 + size + size * size:
        raise InputError(f"its spillover matrix is not {size} by {size}, as it says it is.")
    matrix = np.array(entries[1 + size :], float).reshape(size, size)
    if np.array_equal(matrix, np.eye(size)):
        return None
    if any(map(_COMPENSATED.match, detectors)):
        reading.note(f"{path.name} was compensated when it was exported, so was not again.")
        return None
    place = {str(number + 1): number for number in range(len(detectors))}
    place |= {detector: number for number, detector in enumerate(detectors)}
    channels = [header_name(entry) for entry in entries[1 : 1 + size]]
    if absent := [channel for channel in channels if channel not in place]:
        raise InputError(
            f"its spillover matrix needs the channels {listed(absent)}, which it lacks."
        )
    if np.linalg.matrix_rank(matrix) < size:
        raise InputError("its spillover matrix cannot be inverted.")
    reading.note("FCS values were compensated with each file's own spillover matrix.")
    return [place[channel] for channel in channels], np.linalg.inv(matrix)
