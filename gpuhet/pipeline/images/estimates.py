"""Estimates from a sample of fields: the nuclear diameter, and each channel's lighting.

An estimate is frozen, so that one more image does not have all the others measured again. It
lapses when what it is of changes, or when half of the images that it was made from have.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from gpuhet.core.errors import InputError
from gpuhet.io.images.fields import Field
from gpuhet.pipeline.images.archive import KnownFields
from gpuhet.pipeline.images.feed.crew import ImageWorkers
from gpuhet.pipeline.images.survey import NUCLEI_LABELS, Staining, field_name, only_channels
from gpuhet.pipeline.progress import Progress
from gpuhet.settings import Settings
from gpuhet.store.records import SourceRecord

DIAMETER_FIELDS = 12  # the median of a dozen fields is good to a few per cent
SEARCHED_FIELDS = 96  # where those hold no nuclei, as on a very sparse plate
PROBES_PER_CORE = 8  # tasks for an estimate, so that the cores end together


@dataclass(frozen=True)
class ImageEstimates:
    diameter: float
    flat_fields: dict[str, Any]  # by channel id; None where the light is left as it is
    record: SourceRecord  # with these and the earlier ones


def pick_all_over(items: Sequence[Any], count: int) -> list[Any]:
    """Up to `count` items from all over. Golden-ratio steps never fall into step with a plate."""
    places = np.argsort(np.arange(len(items)) * (5**0.5 - 1) / 2 % 1)
    return [items[place] for place in places[:count]]


class Estimator:
    """Gives the frozen estimates that still hold, and makes the others."""

    def __init__(
        self,
        settings: Settings,
        recalled: KnownFields,
        staining: Staining,
        crew: ImageWorkers,
        progress: Progress,
    ) -> None:
        self.settings, self.recalled, self.staining = settings, recalled, staining
        self.crew, self.progress = crew, progress
        self.bases = dict(recalled.record.bases)

    def estimates(self) -> ImageEstimates:
        record, settings, wells = self.recalled.record, self.settings, self.staining.wells
        stains = {
            field: wells[field.plate, field.well]
            for field in self.recalled.listing.fields
            if (field.plate, field.well) in wells
        }
        diameters, flat_fields, diameter = dict(record.diameters), {}, settings.diameter
        if diameter is None:
            labels = settings.nuclei_labels and NUCLEI_LABELS
            nuclear = {field: labels or next(iter(well)) for field, well in stains.items()}
            key = ",".join(sorted(set(nuclear.values())))
            if not self._holds(key, diameters, nuclear, DIAMETER_FIELDS):
                diameters[key] = self._diameter(key, nuclear)
            diameter = diameters[key]

        frozen = dict(record.flat_fields)
        channels = {
            channel for well in stains.values() for channel in well if settings.illumination
        }
        for channel in sorted(channels):
            stained = {field: channel for field, well in stains.items() if channel in well}
            key = f"light of {channel} at {diameter:g} px"
            if self.recalled.archived and channel in frozen:
                key = channel  # format 1's, which its archived cells were corrected with
            if not self._holds(key, frozen, stained, SEARCHED_FIELDS):
                frozen[key] = self._flat_field(key, stained, diameter)
            flat_fields[channel] = frozen[key]
        if not self.recalled.archived:
            frozen = {key: flat for key, flat in frozen.items() if key in self.bases}
        record = replace(record, diameters=diameters, flat_fields=frozen, bases=self.bases)
        return ImageEstimates(diameter, flat_fields, record)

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
        sample = {field: c for field, c in channels.items() if field_name(field) in basis}
        self.recalled.files.look_up(path for field in sample for path in field.files)
        unchanged = sum(
            field.key in archived or self._content(field, channel) == basis[field_name(field)]
            for field, channel in sample.items()
        )
        # A first run that saw only a few of the fields gives way, unless that would strand cells.
        return 2 * unchanged > max(len(basis), 0 if archived else min(size, len(channels)))

    def _sample(self, channels: dict[Field, str]) -> list[Field]:
        present = [field for field in channels if field.key not in self.recalled.archived]
        return pick_all_over(present, SEARCHED_FIELDS)

    def _look(self, key: str, what: str, look: Any, channels: dict[Field, str]) -> list[Any]:
        """Have the workers `look` at each field's channel, and record what they were shown."""
        from gpuhet.pipeline.images.feed.tasks import tasks_at_once

        workers, files, fields = self.crew.workers, self.recalled.files, list(channels)
        for field in fields:
            files.stamps(field)  # before its pixels are read, which may be kept for measuring
        files.look_up(path for f in fields for path in only_channels(f, (channels[f],)).files)
        self.bases[key] = {field_name(f): self._content(f, channels[f]) for f in fields}
        count = tasks_at_once(workers) * (PROBES_PER_CORE if workers.device == "cpu" else 1)
        probes = (
            {f: channels[f] for f in fields[i::count]} for i in range(min(count, len(fields)))
        )
        seen: dict[Field, Any] = {}
        with self.progress.stage(f"Looking at {what} in {len(fields)} fields") as report:
            for _, answers in workers.unordered(partial(look, self.crew.feed), probes):
                seen |= answers
                report(len(seen) / len(fields))
        return [seen[field] for field in fields]

    def _diameter(self, key: str, channels: dict[Field, str]) -> float:
        from gpuhet.pipeline.images.feed.probes import probe_diameters

        sample = self._sample(channels)
        for count in (DIAMETER_FIELDS, SEARCHED_FIELDS):
            tried = {field: channels[field] for field in sample[:count]}
            answers = self._look(key, "the nuclei", probe_diameters, tried)
            sizes = [size for size in answers if isinstance(size, float)]
            if len(sizes) >= DIAMETER_FIELDS / 4 or len(sample) <= count:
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
        from gpuhet.image.corrections.illumination import estimate_flat_field
        from gpuhet.pipeline.images.feed.probes import probe_lighting

        what = f"the light of channel {next(iter(channels.values()))}"
        sample = {field: channels[field] for field in self._sample(channels)}
        answers = self._look(key, what, partial(probe_lighting, diameter=diameter), sample)
        return estimate_flat_field([a for a in answers if not isinstance(a, InputError)])
