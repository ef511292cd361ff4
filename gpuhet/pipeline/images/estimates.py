"""Estimates from a sample of fields: the nuclear diameter, and each channel's lighting.

An estimate is frozen, so that one more image does not have all the others measured again. It
lapses when what it is of changes, or when half of the images that it was made from have.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpuhet.core.errors import InputError
from gpuhet.io.images.fields import Field
from gpuhet.pipeline.images.archive import Recalled
from gpuhet.pipeline.images.survey import NUCLEI_LABELS, Probe, Staining, field_name, only_channels
from gpuhet.pipeline.progress import Progress
from gpuhet.pipeline.workers import Workers
from gpuhet.settings import Settings
from gpuhet.store.records import SourceRecord

DIAMETER_FIELDS = 12  # the median of a dozen fields is good to a few per cent
SEARCHED_FIELDS = 96  # where those hold no nuclei, as on a very sparse plate


@dataclass(frozen=True)
class Estimates:
    diameter: float
    flat_fields: dict[str, Any]  # by channel id; None where the light is left as it is
    record: SourceRecord  # with these and the earlier ones


def spread(items: Sequence[Any], count: int) -> list[Any]:
    """Up to `count` items from all over. Golden-ratio steps never fall into step with a plate."""
    places = np.argsort(np.arange(len(items)) * (5**0.5 - 1) / 2 % 1)
    return [items[place] for place in places[:count]]


class Estimator:
    """Gives the frozen estimates that still hold, and makes the others."""

    def __init__(
        self,
        settings: Settings,
        recalled: Recalled,
        staining: Staining,
        workers: Callable[[], Workers],
        progress: Progress,
    ) -> None:
        self.settings, self.recalled, self.staining = settings, recalled, staining
        self.workers, self.progress = workers, progress
        self.bases = dict(recalled.record.bases)

    def estimates(self) -> Estimates:
        record, settings, wells = self.recalled.record, self.settings, self.staining.wells
        stains = {
            field: wells[field.plate, field.well]
            for field in self.recalled.listing.fields
            if (field.plate, field.well) in wells
        }
        diameters, flat_fields, diameter = dict(record.diameters), {}, settings.diameter
        if diameter is None:
            labels = settings.nuclei_labels and NUCLEI_LABELS
            nuclear = {field: labels or next(iter(own)) for field, own in stains.items()}
            key = ",".join(sorted(set(nuclear.values())))
            if not self._holds(key, diameters, nuclear, DIAMETER_FIELDS):
                diameters[key] = self._diameter(key, nuclear)
            diameter = diameters[key]

        frozen = dict(record.flat_fields)
        channels = {channel for own in stains.values() for channel in own if settings.illumination}
        for channel in sorted(channels):
            stained = {field: channel for field, own in stains.items() if channel in own}
            key = f"light of {channel} at {diameter:g} px"
            if self.recalled.archived and channel in frozen:
                key = channel  # format 1's, which its archived cells were corrected with
            if not self._holds(key, frozen, stained, SEARCHED_FIELDS):
                frozen[key] = self._flat_field(key, stained, diameter)
            flat_fields[channel] = frozen[key]
        if not self.recalled.archived:
            frozen = {key: flat for key, flat in frozen.items() if key in self.bases}
        record = replace(record, diameters=diameters, flat_fields=frozen, bases=self.bases)
        return Estimates(diameter, flat_fields, record)

    def _content(self, field: Field, channel: str) -> str:
        files, paths = self.recalled.files, only_channels(field, (channel,)).files
        return ",".join(files.key(path) or str(files.stamp(path)) for path in paths)

    def _holds(
        self, key: str, frozen: dict[str, Any], channels: dict[Field, str], size: int
    ) -> bool:
        """Whether an estimate is there, and most of its sample of `size` fields is as it was."""
        if key not in frozen:
            return False
        archived, basis = self.recalled.archived, self.bases.get(key, {})
        if archived and not basis:
            return True  # format 1 kept no sample
        unchanged = sum(
            field.key in archived or self._content(field, channel) == basis[field_name(field)]
            for field, channel in channels.items()
            if field_name(field) in basis
        )
        # A first run that saw only a few of the fields gives way, unless that would strand cells.
        return 2 * unchanged > max(len(basis), 0 if archived else min(size, len(channels)))

    def _probes(self, channels: dict[Field, str], diameter: float = 0) -> list[Probe]:
        present = [field for field in channels if field.key not in self.recalled.archived]
        root, device = self.recalled.listing.root, self.workers().device
        return [
            Probe(root, field, channels[field], device, diameter)
            for field in spread(present, SEARCHED_FIELDS)
        ]

    def _look(self, key: str, what: str, look: Any, probes: list[Probe]) -> list[Any]:
        self.bases[key] = {field_name(p.field): self._content(p.field, p.channel) for p in probes}
        seen = {}
        with self.progress.stage(f"Looking at {what} in {len(probes)} fields") as report:
            for probe, answer in self.workers().unordered(look, probes):
                seen[probe] = answer
                report(len(seen) / len(probes))
        return [seen[probe] for probe in probes]

    def _diameter(self, key: str, channels: dict[Field, str]) -> float:
        from gpuhet.pipeline.images.stages import probe_diameter

        probes = self._probes(channels)
        for count in (DIAMETER_FIELDS, SEARCHED_FIELDS):
            answers = self._look(key, "the nuclei", probe_diameter, probes[:count])
            sizes = [size for size in answers if isinstance(size, float)]
            if len(sizes) >= DIAMETER_FIELDS / 4 or len(probes) <= count:
                break
        if sizes:
            return round(float(np.median(sizes)), 2)
        if not answers:
            raise InputError("The nuclear diameter cannot be estimated: the images have gone.")
        if None not in answers:
            raise InputError(
                f"None of the {len(answers)} fields tried can be read. The first: {answers[0]}"
            )
        raise InputError(
            f"No nuclei were found in {self.staining.nuclei!r}, in any of {len(answers)} fields. "
            "Check that it is the nuclear stain, or give the nuclei's diameter."
        )

    def _flat_field(self, key: str, channels: dict[Field, str], diameter: float) -> Any:
        from gpuhet.image.illumination import estimate_flat_field
        from gpuhet.pipeline.images.stages import probe_lighting

        what = f"the light of channel {next(iter(channels.values()))}"
        answers = self._look(key, what, probe_lighting, self._probes(channels, diameter))
        return estimate_flat_field([a for a in answers if not isinstance(a, InputError)])
