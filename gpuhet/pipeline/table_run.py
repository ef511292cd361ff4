"""A run on a cell table: keep a copy of it in the store, and analyse it."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from gpuhet.analysis.normalise.gains import gains_from_cells
from gpuhet.core.columns import measurement_columns
from gpuhet.core.errors import InputError
from gpuhet.core.names import match_column
from gpuhet.io.images.fields import file_stamp
from gpuhet.io.tables.read import read_table, table_files
from gpuhet.pipeline.analyse import Questions, analyse, describe_wells
from gpuhet.pipeline.job import Findings, Job
from gpuhet.pipeline.progress import Progress
from gpuhet.pipeline.survey import has_gone, load_platemap
from gpuhet.pipeline.table_cells import normalise, with_populations
from gpuhet.settings import IMAGE_OPTIONS, Settings
from gpuhet.store.folder import Contents, Store
from gpuhet.store.shards import read_table_shards, table_shards

MAX_MARKERS = 64  # taken unasked. S3 compares every pair, and no panel of antibodies is larger


def table_has_gone(settings: Settings, earlier: Contents | None) -> bool:
    """Whether the source is a table that only the store still has."""
    if earlier is None or not earlier.table_shards:
        return False
    now, then = (
        s if isinstance(s, tuple | list) else [s]
        for s in (settings.source, earlier.settings["source"])
    )
    same = len(now) == len(then) and all(map(has_gone, now, then))
    return same and not any(Path(path).exists() for path, _, _ in earlier.table_stamps)


def prepare_table(
    settings: Settings, store: Store, earlier: Contents | None, progress: Progress
) -> Job:
    """Find the table's files, and return the analysis."""
    defaults = Settings(source=settings.source)
    if unused := [n for n in IMAGE_OPTIONS if getattr(settings, n) != getattr(defaults, n)]:
        raise InputError(f"{unused[0]} is a setting for images, and the source is a cell table.")
    if store.source() and not settings.drop_missing:
        raise InputError(
            f"{settings.out} holds cells that were measured in images. Name another folder for "
            "the results, or replace those cells with --drop-missing."
        )
    platemap = load_platemap(settings, earlier)
    gone = table_has_gone(settings, earlier)
    if earlier and gone:
        stamps, notes = earlier.table_stamps, ["The table has gone, so its stored copy is used."]
    else:
        stamps, notes = tuple((str(p), *file_stamp(p)) for p in table_files(settings.source)), []

    def finish(device: str) -> Findings:
        if earlier and gone:
            shards = earlier.table_shards
            table = read_table_shards([store.shard_path(name) for name in shards])
        else:
            progress.say("Reading the table")
            table, shards = _read(settings), ()
        cells, source, remarks = with_populations(
            table, platemap, settings.population, settings.controls
        )
        remarks = [*table.attrs.get("notes", ()), *remarks]
        questions = _questions(settings, table, cells, source, remarks)
        shards = shards or tuple(map(store.add_shard, table_shards(table)))
        del table  # so that normalising a column frees the raw one
        contents = Contents(
            store.inventory([(name, 0) for name in shards]),
            {},
            platemap,
            table_shards=shards,
            table_stamps=stamps,
        )
        inputs = {
            "source": ", ".join(path for path, _, _ in stamps[:3]) + ", ..." * (len(stamps) > 3),
            "files": len(stamps),
            "bytes": sum(size for _, size, _ in stamps),
            "population column": source,
        }
        parts = _analyse(cells, questions, settings, device, progress, remarks)
        return Findings(cells, parts, remarks, contents, inputs)

    return Job(settings, notes, repr((stamps, platemap is None or platemap.to_csv())), finish)


def _read(settings: Settings) -> pd.DataFrame:
    """Read the table, with the columns that name populations and classes as text."""
    names = [name for name in (settings.population, settings.classes) if name]
    markers = (settings.markers or {}).items()
    used = [*(c for name, own in markers for c in (name, *own)), *(settings.subtype_features or ())]
    table = read_table(settings.source, text=names, measured=used if markers else None)
    if not len(table):
        raise InputError(f"{settings.source} has no cells.")
    return table


def _questions(
    settings: Settings, table: pd.DataFrame, cells: pd.DataFrame, source: str, notes: list[str]
) -> Questions:
    def numeric(names: Sequence[str]) -> list[str]:
        columns = [match_column(name, table.columns) for name in names]
        if texts := [column for column in columns if table[column].dtype.kind not in "biuf"]:
            raise InputError(f"The column {texts[0]!r} holds text, and not numbers.")
        return columns

    classes = match_column(settings.classes, cells.columns) if settings.classes else None
    if settings.markers:
        markers = {}
        for name, columns in settings.markers.items():
            if (typed := f"{name}={','.join(columns)}") in table:  # a column with = in its name
                name, columns = typed, ()
            found = numeric(columns or [name])
            markers[name if columns else found[0]] = found
    else:
        markers = {c: [c] for c in measurement_columns(table) if c not in (source, classes)}
        if not markers:
            raise InputError("The table has no column of measurements. Name them with --marker.")
    features = numeric(settings.subtype_features or ()) or _columns(markers)
    if not settings.markers and len(markers) > MAX_MARKERS:
        notes.append(
            f"The table has {len(markers):,} measurements, too many to take each for a marker. "
            "For subpopulations and S3, name the markers with --marker."
        )
        markers = {}
    return Questions(markers, features, classes)


def _columns(markers: dict[str, list[str]]) -> list[str]:
    return list(dict.fromkeys(column for columns in markers.values() for column in columns))


def _analyse(
    cells: pd.DataFrame,
    questions: Questions,
    settings: Settings,
    device: str,
    progress: Progress,
    notes: list[str],
) -> dict[str, object]:
    marker_of = {c: name for name, columns in questions.markers.items() for c in columns}
    columns = list(dict.fromkeys([*marker_of, *questions.subtype_features]))
    wells, medians = describe_wells(cells, questions.markers)
    gains = None
    if "plate" in cells and cells["control"].any():
        controls = list(cells["population"][cells["control"]].dropna().unique())
        gains = gains_from_cells(
            cells, columns, plate="plate", population="population", controls=controls
        )
        normalise(cells, gains)
    answers, remarks = analyse(cells, questions, settings, device, progress)
    if answers["model"] is None and answers["subtypes"] is None:
        raise InputError(" ".join(remarks))
    notes += remarks
    features = pd.DataFrame(
        {"meaning": "A column of the table", "unit": "", "family": "table"},
        index=pd.Index(columns, name="column"),
    ).assign(
        marker=[marker_of.get(column) for column in columns],
        gain_power=1,
        clustered=[column in set(questions.subtype_features) for column in columns],
    )
    return answers | {
        "fields": pd.DataFrame(columns=["plate", "well", "site", "status", "reason"]),
        "wells": wells,
        "well_medians": medians,
        "features": features,
        "gains": gains,
        "texture": {},
        "pictures": None,
    }
