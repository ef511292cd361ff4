"""A folder of images as a source: its fields are the samples, and their cells are measured."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np
import pandas as pd

from gpuhet.core.errors import InputError
from gpuhet.core.keys import make_key
from gpuhet.core.names import listed, match_column
from gpuhet.core.notes import Notes
from gpuhet.experiment.design import Assignment, Samples
from gpuhet.experiment.joining import list_samples
from gpuhet.experiment.platemap import make_platemap
from gpuhet.pipeline.analyses.questions import SourceColumns
from gpuhet.pipeline.cells.images import ImageCells, field_samples
from gpuhet.pipeline.earlier import EarlierResults
from gpuhet.pipeline.images.archive import recall
from gpuhet.pipeline.images.columns import image_dictionary, image_offer
from gpuhet.pipeline.images.feed.crew import ImageWorkers
from gpuhet.pipeline.images.fields import describe_fields, field_notes, named_fields
from gpuhet.pipeline.images.masks.saved import SavedLabels
from gpuhet.pipeline.images.recipe import METHOD, background_radius, measured_families
from gpuhet.pipeline.images.resume import FORGET, Catalogue, measure_missing
from gpuhet.pipeline.images.survey import Key, Staining, find_staining
from gpuhet.pipeline.progress import Progress
from gpuhet.pipeline.source import Measured, Source, counted
from gpuhet.pipeline.workers import Workers
from gpuhet.settings import Settings
from gpuhet.store.folder import Store, make_inventory
from gpuhet.store.records import Contents, TableRecord
from gpuhet.store.shards import read_shard

KEY_COLUMNS = ["plate", "well", "site", "time"]


class ImageSource(Source):
    staining: Staining  # once `offer` has been given the design

    def __init__(self, settings: Settings, earlier: EarlierResults, notes: Notes) -> None:
        self.earlier, self.notes, self.recalled = earlier, notes, recall(settings, earlier)
        self.listing = listing = self.recalled.listing
        self.settings, self.skipped = settings, listing.skipped
        self._refuse_to_lose(field.key for field in listing.fields)
        notes.add(*listing.notes)
        table = pd.DataFrame([field.key for field in listing.fields], columns=KEY_COLUMNS)
        if len(gone := table[[field.key in self.recalled.archived for field in listing.fields]]):
            notes.add(
                f"The images of {len(gone):,} fields have gone, in {list_samples(gone)}. Their "
                "cells are kept; --drop-missing forgets them."
            )
        if wells := listing.well_metadata:  # as a file list gives it
            entries = [{**more, "plate": key[0], "well": key[1]} for key, more in wells.items()]
            described = make_platemap(entries).drop(columns=KEY_COLUMNS[2:], errors="ignore")
            table = table.merge(described, how="left", on=KEY_COLUMNS[:2])
        self.samples = Samples(
            table, tuple(table.columns[len(KEY_COLUMNS) :]), listing.plate_aliases
        )

    def _refuse_to_lose(self, recoverable: Iterable[Key]) -> None:
        """Stop if a shard that cannot be read may hold the only cells of some field."""
        findings, contents = self.earlier.findings, self.earlier.contents
        unreadable = self.recalled.store.unreadable
        if self.settings.drop_missing or not unreadable or findings is None or contents is None:
            return
        assert contents.placement is not None  # shards of images have one
        fields = findings.fields.assign(shard=contents.placement["shard"])
        safe = pd.MultiIndex.from_frame(fields[KEY_COLUMNS]).isin(set(recoverable))
        if len(lost := fields[fields["shard"].isin(unreadable) & ~safe]):
            raise InputError(
                f"The stored cells of {list_samples(lost)} cannot be read, and nor can their "
                f"images. Check store/shards/{lost['shard'].iloc[0]}.h5 and its permissions, "
                f"restore it or the images, {FORGET}"
            )

    def describe(self) -> list[str]:
        listing, fields = self.listing, self.samples.table
        markers = listing.channel_names | (self.settings.channels or {})
        names = (f"{c} ({markers[c]})" if c in markers else c for c in listing.channel_ids)
        sites = Counter((field.plate, field.well, field.time) for field in listing.fields)
        lines = [
            f"Layout: {listing.layout}",
            counted("Plates", listing.plates),
            f"Wells: {len(listing.wells):,} ({listed(fields['well'].unique())})",
            f"Sites per well: up to {max(sites.values())}",
            f"Fields: {len(fields):,}",
            f"Channels: {', '.join(names)}",
        ]
        if (times := fields["time"].nunique()) > 1:
            lines.append(f"Time points: {times}")
        if listing.pixel_size:
            lines.append(f"Pixel size: {listing.pixel_size:.4g} micrometres")
        return lines

    def offer(self, design: Assignment, features: pd.DataFrame | None = None) -> SourceColumns:
        if features is None:
            self._find_staining(design)
            features = image_dictionary(self.settings, self.staining)
        labels = (*design.samples, "staining_set", "label", "on_edge")
        return image_offer(features, self.staining, labels)

    def _find_staining(self, design: Assignment) -> None:
        settings = self.settings
        self.staining = staining = find_staining(self.listing, design, settings, self.notes)

        def stain(name: str) -> str:
            return match_column(name, staining.markers, where="the stains")

        self.settings = settings = replace(
            settings,
            nuclei=staining.nuclei,
            pixel_size=settings.pixel_size or self.listing.pixel_size,
            cytoplasm=settings.cytoplasm and tuple(map(stain, settings.cytoplasm)),
            membrane=settings.membrane and stain(settings.membrane),
        )
        for setting in ("keep_fields", "exclude_fields"):
            named_fields(self.listing.fields, getattr(settings, setting), setting)

    def measure(
        self, design: Assignment, store: Store, workers: Callable[[], Workers], progress: Progress
    ) -> Measured:
        settings, recalled, staining = self.settings, self.recalled, self.staining
        labels = SavedLabels(store, self.listing.fields)
        labels.check_unread(self.listing)
        if settings.save_labels:
            labels.check_free()
        with ImageWorkers(workers, self.listing.root) as crew:
            catalogue = measure_missing(
                settings, store, self.earlier, recalled, staining, labels, crew, progress
            )
        self._refuse_to_lose(catalogue.places)
        inventory = self._inventory(catalogue)
        labels.keep_only({(name, index) for name, kept in inventory.items() for index in kept})
        if settings.save_labels:
            self._note_missing_labels(labels, catalogue)
        diameter = catalogue.estimates.diameter
        settings = replace(
            settings,
            diameter=diameter,
            background_radius=background_radius(settings, diameter),
            features=measured_families(settings, catalogue.method),
        )
        fields, placement = describe_fields(
            settings, self.listing.fields, design, staining, catalogue
        )
        self.notes.add(*field_notes(fields, placement))
        contents = Contents(
            inventory=inventory,
            settings={},
            platemap=None,
            placement=placement,
            metadata=design.samples.drop(columns=[*KEY_COLUMNS, "population", "control"]),
        )
        features = image_dictionary(settings, staining, self._stored_columns(store, catalogue))
        cells = ImageCells(
            store=store,
            samples=field_samples(fields, contents, features),
            analysed=np.asarray(fields["status"] == "ok"),
            features=features,
            placement=placement,
            edge_cells=settings.edge_cells,
            pixel_size=settings.pixel_size,
        )
        files = {
            stamp for place in catalogue.places.values() for stamp in catalogue.stored[place].stamps
        }
        lit = (c for c, flat in catalogue.estimates.flat_fields.items() if flat is not None)
        inputs = {
            "source": settings.source[0].name,
            "layout": self.listing.layout,
            "files": len(files),
            "bytes": sum(size for _, size, _ in files),
            "population column": design.population_column,
            "channels corrected for illumination": tuple(lit),
        }
        key = make_key(placement, settings.edge_cells, settings.pixel_size)
        left_out = fields["reason"].where(~cells.analysed, "")
        return Measured(cells, key, contents, settings, fields, left_out, inputs)

    def _note_missing_labels(self, labels: SavedLabels, catalogue: Catalogue) -> None:
        missing = [key for key, place in catalogue.places.items() if not labels.has(key, place)]
        if missing:
            why = "their images have gone, or cannot be read"
            self.notes.add(
                f"No labels were saved for {len(missing):,} fields, in "
                f"{list_samples(pd.DataFrame(sorted(missing), columns=KEY_COLUMNS))}: "
                f"{why if catalogue.method == METHOD else 'an earlier gpuhet measured them'}."
            )

    def _inventory(self, catalogue: Catalogue) -> dict[str, tuple[int, ...]]:
        """A field that is out of the plate map for now, or unreadable for now, keeps its cells."""
        latest, before = self.recalled.latest, self.earlier
        places = {f.key: latest[f.key] for f in self.listing.fields if f.key in latest}
        known = [*self.recalled.store.readable]
        known += before.source.shards if isinstance(before.source, TableRecord) else ()
        return make_inventory(known, (places | catalogue.places).values())

    def _stored_columns(self, store: Store, catalogue: Catalogue) -> set[str] | None:
        """What an earlier method measured; None for today's."""
        if catalogue.method == METHOD:
            return None
        self.notes.add(
            "The cells were measured by an earlier gpuhet, and some of their images have gone. "
            "They are analysed as they are, without the features that have been added since."
        )
        shards = {catalogue.stored[place].recipe: place[0] for place in catalogue.places.values()}
        columns = (read_shard(store.shard_path(name), "columns")[0] for name in shards.values())
        return {column for of_shard in columns for column in of_shard}
