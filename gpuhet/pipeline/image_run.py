"""A run on images: bring the store up to date, then analyse its cells."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import pandas as pd

from gpuhet.core.errors import InputError
from gpuhet.core.names import match_column
from gpuhet.experiment.design import Design
from gpuhet.pipeline.analyse import Questions, analyse, describe_wells
from gpuhet.pipeline.field_table import describe_fields, field_notes, named_fields
from gpuhet.pipeline.images.archive import Recalled, recall
from gpuhet.pipeline.images.estimates import diameter_of
from gpuhet.pipeline.images.recipe import background_radius
from gpuhet.pipeline.images.resume import Measured, measure_missing
from gpuhet.pipeline.job import Findings, Job
from gpuhet.pipeline.progress import Progress
from gpuhet.pipeline.survey import design_of, load_platemap
from gpuhet.pipeline.workers import Workers
from gpuhet.settings import Settings
from gpuhet.store.folder import Contents, Store


def prepare_images(
    settings: Settings,
    store: Store,
    earlier: Contents | None,
    workers: Callable[[], Workers],
    progress: Progress,
) -> Job:
    """Measure what is missing, and return the analysis that remains."""
    if earlier and earlier.table_shards and not settings.drop_missing:
        raise InputError(
            f"{settings.out} holds the results of a cell table. Name another folder for the "
            "results, or replace them with --drop-missing."
        )
    stored = store.stored_fields(earlier)
    recalled = recall(settings, store.source(), stored)
    listing, platemap = recalled.listing, load_platemap(settings, earlier)
    design = design_of(listing, platemap, settings)
    settings_used = replace(
        settings, nuclei=design.nuclei, pixel_size=settings.pixel_size or listing.pixel_size
    )
    _check_names(settings_used, recalled, design)
    notes = [*listing.notes, *design.notes]
    if recalled.archived:
        notes.append(
            f"The images of {len(recalled.archived):,} fields have gone. Their cells are kept; "
            "--drop-missing forgets them."
        )
    progress.note(notes)

    measured = measure_missing(settings, store, stored, recalled, design, workers, progress)
    diameter = diameter_of(settings, design, measured.record)
    settings_used = replace(
        settings_used, diameter=diameter, background_radius=background_radius(settings, diameter)
    )
    # Wells that the plate map leaves out for now keep their cells, in case it takes them back.
    latest = {entry.field.key: place for place, entry in stored.items()}
    idle = [f.key for f in listing.fields if (f.plate, f.well) in design.unmapped]
    kept = [*measured.places.values(), *(latest[key] for key in idle if key in latest)]
    contents = Contents(store.inventory(kept), {}, platemap)
    inputs = (
        sorted(measured.places.items()),
        sorted(measured.failures.items()),
        idle,
        design.wells,
    )

    def finish(device: str) -> Findings:
        return _analyse(
            settings_used, store, contents, recalled, design, measured, device, progress
        )

    return Job(settings_used, notes, repr(inputs), finish)


def _dictionary(settings: Settings, design: Design) -> pd.DataFrame:
    from gpuhet.features.dictionary import feature_dictionary

    features = feature_dictionary(
        design.markers, features=settings.features, pixel_size=settings.pixel_size
    )
    # Outside the nucleus, the nuclear stain shows only the neighbours and the haze.
    outside = features.index.str.startswith(f"{design.nuclei}_cytoplasm_")
    return features.assign(clustered=features["clustered"] & ~outside).drop(index="field")


def _check_names(settings: Settings, recalled: Recalled, design: Design) -> None:
    """Refuse a mistyped name before the measuring, not after it."""
    for setting in ("keep_fields", "exclude_fields"):
        named_fields(recalled.listing.fields, getattr(settings, setting), setting)
    _classes(settings, design)
    if settings.markers or settings.subtype_features:
        # How many components there will be is not known yet.
        components = [f"{m}_texture_pc{n:02}" for m in design.markers for n in range(1, 325)]
        features = _dictionary(settings, design)
        _questions(settings, design, features.reindex([*features.index, *components]))


def _classes(settings: Settings, design: Design) -> str | None:
    columns = dict.fromkeys(name for well in design.wells.values() for name in well.metadata)
    if settings.classes is None:
        return None
    return match_column(settings.classes, [*columns, "plate", "control"], where="the plate map")


def _questions(settings: Settings, design: Design, features: pd.DataFrame) -> Questions:
    from gpuhet.features.dictionary import mean_column

    usable = features.index[~features["family"].isin(["identifier", "texture"])]

    def column(name: str) -> str:
        return match_column(name, usable, where="the cells as analysed")

    # Level and localisation both count, but the nuclear stain has only a level.
    defaults = {m: [mean_column(m, "nucleus"), mean_column(m, "cytoplasm")] for m in design.markers}
    defaults[design.nuclei].pop()
    markers = {}
    for name, columns in (settings.markers or defaults).items():
        if not columns:
            name = match_column(name, [*defaults, *usable], where="the markers or the cells")
        markers[name] = [column(c) for c in columns] or defaults.get(name, [name])

    everywhere = [
        m for m in design.markers if all(m in w.channels.values() for w in design.wells.values())
    ]
    shared = features["marker"].isna() | features["marker"].isin(everywhere)
    index = features.index[shared & features["clustered"].eq(True)]
    return Questions(
        markers,
        [column(name) for name in settings.subtype_features or ()] or list(index),
        _classes(settings, design),
        design.nuclei if design.nuclei in markers else None,
    )


def _analyse(
    settings: Settings,
    store: Store,
    contents: Contents,
    recalled: Recalled,
    design: Design,
    measured: Measured,
    device: str,
    progress: Progress,
) -> Findings:
    from gpuhet.pipeline.image_cells import ImageCells
    from gpuhet.pipeline.image_scales import fit_texture, plate_gains, with_components
    from gpuhet.pipeline.images.pictures import choose_pictures

    listing = recalled.listing
    fields, placement, metadata = describe_fields(settings, listing.fields, design, measured)
    features = _dictionary(settings, design)
    cells = ImageCells(
        store, fields, placement, metadata, features, settings.edge_cells, settings.pixel_size
    )
    cells = replace(cells, gains=plate_gains(cells))
    texture = fit_texture(cells, design.markers, device) if "texture" in settings.features else {}
    cells = replace(cells, texture=texture, features=with_components(features, texture))

    questions = _questions(settings, design, cells.features)
    needed = [*questions.subtype_features, *(c for cs in questions.markers.values() for c in cs)]
    rows = cells.rows(list(dict.fromkeys(needed)))
    table = cells.table(rows)
    answers, notes = analyse(table, questions, settings, device, progress)

    stains = {
        name: features["marker"].get(cs[0]) or design.nuclei
        for name, cs in questions.markers.items()
    }
    wells, medians = describe_wells(table, questions.markers)
    gains = cells.gains.gains if cells.gains else pd.DataFrame()
    for name, columns in questions.markers.items():
        if stains[name] in gains:
            by_well = gains[stains[name]].reindex(wells["plate"]).fillna(1.0).to_numpy()
            medians[name] /= by_well ** cells.features["gain_power"][columns[0]]
    parts: dict[str, Any] = answers | {
        "fields": fields,
        "wells": wells,
        "well_medians": medians,
        "features": cells.features,
        "gains": cells.gains,
        "texture": texture,
        "pictures": choose_pictures(cells, rows, table, answers["model"], stains),
    }
    files = [stamp for place in measured.places.values() for stamp in measured.stored[place].stamps]
    lit = [c for c, flat in measured.record.flat_fields.items() if flat is not None]
    inputs = {
        "source": str(settings.source),
        "layout": listing.layout,
        "files": len(set(files)),
        "bytes": sum(size for _, size, _ in set(files)),
        "channels corrected for illumination": tuple(lit if settings.illumination else ()),
    }
    contents = replace(contents, placement=placement, metadata=metadata)
    return Findings(table, parts, [*field_notes(fields, placement), *notes], contents, inputs)
