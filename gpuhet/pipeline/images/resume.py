"""Bring a store up to date with the images: measure only what is missing or stale."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NoReturn

from gpuhet.core.errors import InputError
from gpuhet.core.names import listed
from gpuhet.pipeline.earlier import EarlierResults
from gpuhet.pipeline.images.archive import KnownFields
from gpuhet.pipeline.images.estimates import Estimator, ImageEstimates
from gpuhet.pipeline.images.feed.crew import ImageWorkers
from gpuhet.pipeline.images.masks.saved import SavedLabels
from gpuhet.pipeline.images.masks.segmenter import check_may_run
from gpuhet.pipeline.images.recipe import METHOD, Recipe, make_recipes
from gpuhet.pipeline.images.survey import Key, Pending, Staining, field_name, only_channels
from gpuhet.pipeline.progress import Progress
from gpuhet.settings import Settings
from gpuhet.store.folder import Store
from gpuhet.store.records import Place
from gpuhet.store.shards import StoredField

FORGET = "or forget those cells with --drop-missing."


@dataclass(frozen=True)
class Catalogue:
    """Where each field's cells are, or why it has none."""

    places: dict[Key, Place]
    stored: dict[Place, StoredField]
    failures: dict[Key, str]
    estimates: ImageEstimates
    method: int  # that all the cells were measured by


def measure_missing(
    settings: Settings,
    store: Store,
    earlier: EarlierResults,
    recalled: KnownFields,
    staining: Staining,
    labels: SavedLabels,
    crew: ImageWorkers,
    progress: Progress,
) -> Catalogue:
    """Make the estimates, shards and labels that the store lacks."""
    if not recalled.store.fields:
        check_may_run(settings.segmenter, "Measuring these images")
    estimates = Estimator(settings, recalled, staining, crew, progress).estimates()
    method, recipes = _choose_method(settings, recalled, staining, estimates)
    catalogue = Catalogue({}, dict(recalled.store.fields), {}, estimates, method)
    # Labels come only with the cells that they show, so a field without them is measured again.
    needs_labels = settings.save_labels and method == METHOD
    pending = _find_pending(recalled, recipes, catalogue, labels if needs_labels else None)
    if method != METHOD or (settings.segmenter and not settings.segmenter.may_run):
        if new := _set_failures_aside(pending, catalogue, earlier):
            _refuse_to_measure(new, settings, method)
        pending = {}
    store.save_source(estimates.record)
    if pending:
        from gpuhet.pipeline.images.feed.tasks import measure_fields

        wanted = labels if settings.save_labels else None
        with progress.stage(f"Measuring {sum(map(len, pending.values())):,} fields") as report:
            for name, done in measure_fields(
                pending, crew, store, settings.segmenter, wanted, report
            ):
                for index, entry in enumerate(done.fields):
                    catalogue.places[entry.field.key] = name, index
                    catalogue.stored[name, index] = entry
                catalogue.failures.update(done.failures)
    if not catalogue.places:
        reason = catalogue.failures[min(catalogue.failures)]
        raise InputError(
            f"None of the {len(catalogue.failures):,} fields can be read. The first: {reason}"
        )
    return catalogue


def _find_pending(
    recalled: KnownFields,
    recipes: Mapping[tuple[str, str], Recipe],
    catalogue: Catalogue,
    labels: SavedLabels | None,
) -> dict[Recipe, list[Pending]]:
    """Enter the fields that the store has in `catalogue`, and return the others."""
    stored, files = recalled.store.fields, recalled.files
    files.look_up(path for entry in stored.values() for path, _, _ in entry.stamps)
    done = defaultdict(list)
    for place, entry in reversed(stored.items()):
        done[entry.field.key, entry.recipe, entry.stamps].append(place)
    pending: dict[Recipe, list[Pending]] = defaultdict(list)
    for field in recalled.listing.fields:
        if (recipe := recipes.get((field.plate, field.well))) is None:
            continue
        planes = only_channels(field, recipe.channels)
        if is_archived := field.key in recalled.archived:
            stamps = stored[recalled.archived[field.key]].stamps
        else:
            stamps = files.stamps(planes)
        places = done[field.key, recipe.digest, stamps]
        if not is_archived:  # the same place may now stand for another part of the same file
            places = [
                p for p in places if only_channels(stored[p].field, recipe.channels) == planes
            ]
            places = [p for p in places if files.have_content_of(stored[p])]
        labelled = [p for p in places if labels is None or labels.has(field.key, p)]
        if places:
            catalogue.places[field.key] = (labelled or places)[0]
        if not labelled and not is_archived:
            pending[recipe].append(Pending(field, stamps))
    return pending


def _choose_method(
    settings: Settings, recalled: KnownFields, staining: Staining, estimates: ImageEstimates
) -> tuple[int, dict[tuple[str, str], Recipe]]:
    """The newest method that the cells whose images have gone were all measured by."""
    stored = recalled.store.fields
    done = {(entry.field.key, entry.recipe, entry.stamps) for entry in stored.values()}
    archived = [
        stored[place] for key, place in recalled.archived.items() if key[:2] in staining.wells
    ]
    stale = []
    for method in range(METHOD, 0, -1):
        recipes = make_recipes(
            settings, staining, estimates.diameter, estimates.flat_fields, method
        )
        stale.append(
            [
                field_name(entry.field)
                for entry in archived
                if (entry.field.key, recipes[entry.field.key[:2]].digest, entry.stamps) not in done
            ]
        )
        if not stale[-1]:
            return method, recipes
    names = min(stale, key=len)
    raise InputError(
        f"These settings need the images again, and those of {len(names):,} fields have gone "
        f"({listed(names, 3)}). Restore the images or the earlier settings, {FORGET}"
    )


def _set_failures_aside(
    pending: Mapping[Recipe, list[Pending]], catalogue: Catalogue, earlier: EarlierResults
) -> list[str]:
    """Let the fields that failed in the last run fail again untried, and name the others."""
    failed = {}
    if earlier.findings is not None:
        rows = earlier.findings.fields.query("status == 'failed'")
        failed = rows.set_index(["plate", "well", "site", "time"])["reason"].to_dict()
    fields = [entry.field for entries in pending.values() for entry in entries]
    catalogue.failures.update(
        {field.key: failed[field.key] for field in fields if field.key in failed}
    )
    return [field_name(field) for field in fields if field.key not in failed]


def _refuse_to_measure(names: list[str], settings: Settings, method: int) -> NoReturn:
    if method == METHOD:
        check_may_run(settings.segmenter, f"Measuring {listed(names, 3)}")
    raise InputError(
        f"Some stored cells were measured by an earlier gpuhet and their images have gone, so "
        f"{listed(names, 3)} cannot be measured alike. Restore those images, name another folder "
        f"for the new ones' results, {FORGET}"
    )
