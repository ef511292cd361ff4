"""Estimates from a sample of fields: the nuclear diameter, and each channel's lighting."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from gpuhet.core.errors import InputError
from gpuhet.experiment.design import Design
from gpuhet.io.images.fields import Field
from gpuhet.pipeline.survey import NUCLEI_LABELS
from gpuhet.pipeline.workers import Workers
from gpuhet.settings import Settings
from gpuhet.store.folder import SourceRecord

DIAMETER_FIELDS = 12  # the median of a dozen fields is good to a few per cent
SEARCHED_FIELDS = 96  # where those hold no nuclei, as on a very sparse plate


@dataclass(frozen=True)
class Probe:
    """One channel of one field, to be looked at by a worker."""

    root: Path
    field: Field
    channel: str
    device: str
    diameter: float = 0


def spread(items: Sequence[Any], count: int) -> list[Any]:
    """Up to `count` items from all over. Golden-ratio steps never fall into step with a plate."""
    places = np.argsort(np.arange(len(items)) * (5**0.5 - 1) / 2 % 1)
    return [items[place] for place in places[:count]]


def diameter_key(settings: Settings, design: Design) -> str:
    """What the diameter is estimated from: other nuclei need another estimate."""
    channels = sorted({next(iter(well.channels)) for well in design.wells.values()})
    return NUCLEI_LABELS if settings.nuclei_labels else ",".join(channels)


def diameter_of(settings: Settings, design: Design, record: SourceRecord) -> float:
    """The diameter that is given, or else the frozen one."""
    return settings.diameter or record.diameters[diameter_key(settings, design)]


def lacks_estimates(settings: Settings, design: Design, record: SourceRecord) -> bool:
    sized = settings.diameter or diameter_key(settings, design) in record.diameters
    return not sized or bool(_unlit(settings, design, record))


def _unlit(settings: Settings, design: Design, record: SourceRecord) -> list[str]:
    stained = {channel for well in design.wells.values() for channel in well.channels}
    return sorted(stained - record.flat_fields.keys()) if settings.illumination else []


def complete_estimates(
    settings: Settings,
    design: Design,
    record: SourceRecord,
    fields: Sequence[Field],
    workers: Workers,
) -> SourceRecord:
    """Add what `record` lacks, from those of `fields` that can be read."""
    from gpuhet.image.illumination import SAMPLE_FIELDS, estimate_flat_field
    from gpuhet.pipeline.images.stages import probe_diameter, probe_lighting

    def look(function: Any, probes: list[Probe]) -> list[Any]:
        found = dict(workers.unordered(function, probes))
        return [found[probe] for probe in probes]

    def stains(field: Field) -> dict[str, str]:
        return design.wells[field.plate, field.well].channels

    root, key = Path(record.listing["root"]), diameter_key(settings, design)
    if not settings.diameter and key not in record.diameters:
        probes = [
            Probe(root, f, key if key == NUCLEI_LABELS else next(iter(stains(f))), workers.device)
            for f in spread(fields, SEARCHED_FIELDS)
        ]
        found = look(probe_diameter, probes[:DIAMETER_FIELDS])
        if sum(isinstance(size, float) for size in found) < DIAMETER_FIELDS / 4:
            found += look(probe_diameter, probes[DIAMETER_FIELDS:])
        record = replace(record, diameters=record.diameters | {key: _median(found, design)})

    diameter, flat_fields = diameter_of(settings, design, record), dict(record.flat_fields)
    for channel in _unlit(settings, design, record):
        sample = spread([field for field in fields if channel in stains(field)], SAMPLE_FIELDS)
        probes = [Probe(root, field, channel, workers.device, diameter) for field in sample]
        summaries = [s for s in look(probe_lighting, probes) if not isinstance(s, InputError)]
        flat_fields[channel] = estimate_flat_field(summaries)
    return replace(record, flat_fields=flat_fields)


def _median(found: list[float | InputError | None], design: Design) -> float:
    if sizes := [size for size in found if isinstance(size, float)]:
        return round(float(np.median(sizes)), 2)
    if not found:
        raise InputError("The nuclear diameter cannot be estimated, since the images have gone.")
    if None not in found:
        raise InputError(
            f"None of the {len(found)} fields tried can be read. The first: {found[0]}"
        )
    raise InputError(
        f"No nuclei were found in {design.nuclei!r}, in any of {len(found)} fields. Check that it "
        "is the nuclear stain, or give the nuclei's diameter."
    )
