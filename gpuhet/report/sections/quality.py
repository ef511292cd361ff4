"""The evidence on the samples and the images: levels, normalisation, plates and fields."""

from gpuhet.report.charts import pictures, samples
from gpuhet.report.charts.plates import WELL, PlateCharts
from gpuhet.report.drawing.chart import Chart, Gallery
from gpuhet.report.facts import flagged, lost_fields
from gpuhet.report.sections.blocks import Block, Fold, Link, PageTable, Section, View
from gpuhet.report.vocabulary import Vocabulary
from gpuhet.report.wording import counted
from gpuhet.store.findings import Findings

MAX_WELL_VALUES = 250_000  # keeps the page small enough to mail; fields.csv holds the rest
MAX_WELL_STRIPS = 400  # likewise, of pictures of wells' cells
OUTLINED = 3  # fields in a row
SCALING = (
    "The first three stains are shown. Each field is scaled to its own brightest pixels, so the "
    "background of a dim one looks hazy."
)


def _samples(results: Findings, words: Vocabulary, *, first: bool) -> list[Block]:
    """Each population's marker levels, and the plates before and after normalisation."""
    markers = results.model.markers if results.model else ()
    wells = {m: [chart] for m in markers if (chart := samples.normalisation(results, m, words))}
    guide = f"Each {words.population}'s mean level, against the typical {words.population}'s."
    if flagged(results, "unusual"):
        guide += " An asterisk marks those that are high or low in nearly everything."
    parted = (
        f"Each dot is one {words.population}. Where the colours part, the {words.plates} differ."
    )
    views = {
        f"The {words.plates}": View(samples.batches(results, words), guide=parted),
        "Marker levels": View([samples.levels(results, words)], guide=guide),
        "Normalisation to the controls": View(wells, ("Marker",)),
    }
    folds = [Fold(title, [view]) for title, view in views.items() if view]
    return [*folds[0].blocks, *folds[1:]] if first and folds else [*folds]


def _with_the_next(plates: dict[str, list[Chart]]) -> dict[str, list[Chart]]:
    """A plate that has one map is shown beside the next plate, for comparison."""
    following = iter(list(plates.values())[1:])
    return {name: (charts + next(following, []))[:2] for name, charts in plates.items()}


def _cells_of_wells(results: Findings) -> dict[str, list[Gallery]]:
    """Where not all wells fit, those of the leading populations."""
    if not (kept := results.pictures) or kept.crop_labels is None:
        return {}
    names = kept.crop_labels.groupby("well")["population"].first()
    lots, most = pictures.lots_by(kept, "well"), MAX_WELL_STRIPS // len(kept.crops)
    ranked = results.effects.ranked_populations().index if results.effects else []
    places = names.map({name: place for place, name in enumerate(ranked)})
    shown = names[places.rank(method="first", na_option="bottom") <= most]
    return {str(w): [pictures.cells(kept, {f"{w}, {name}": lots[w]})] for w, name in shown.items()}


def _plates(results: Findings, words: Vocabulary) -> list[Block]:
    """The plate maps, whose wells open onto their cells."""
    plates = PlateCharts(results, words)
    values = len(plates.plates) * plates.shape[0] * plates.shape[1]
    measures = list(plates.measures)[: max(MAX_WELL_VALUES // max(values, 1), 1)]
    wells = _cells_of_wells(results) if measures else {}
    guide = f"Click a well to see its cells, which are kept for {counted(len(wells), 'well')}."
    maps = {name: _with_the_next(plates.by_plate(name)) for name in measures}
    return [
        View(
            maps, ("Show", "Plate"), guide * bool(wells), id="plates", opens=Link("well", (WELL,))
        ),
        Fold("The cells of a well", [View(wells, ("Well",), id="well")]),
    ]


def quality(results: Findings, words: Vocabulary) -> Section | None:
    """Outlines, plate maps, levels, and the fields that were left out."""
    fields = results.pictures.outlines if results.pictures else ()
    # Every other field, since they run from the controls to the highest doses.
    lots = [fields[::2], fields[1::2]] if len(fields) > OUTLINED else [fields] * bool(fields)
    title = "Outlines on sample fields"
    outlines = {f"Set {n}": [pictures.outlines(lot, title, 378)] for n, lot in enumerate(lots, 1)}
    blocks: list[Block] = [View(outlines, ("Fields",), SCALING, printed=True)]
    blocks += _plates(results, words) if len(results.wells) else []
    blocks += _samples(results, words, first=not any(blocks))
    if len(lost := lost_fields(results)):
        columns = ("plate", "well", "site", "population", "status", "reason")
        headings = {c: (words.population if c == "population" else c).capitalize() for c in columns}
        left_out: list[Block] = [
            PageTable.of("Fields left out", lost, headings),
            "To overrule an exclusion, run again with --keep-field PLATE/WELL/SITE.",
            View([pictures.excluded(results)]),
        ]
        blocks.append(Fold("The fields that were left out", left_out))
    notes = results.gains.notes if results.gains else ()
    return Section("Quality", blocks, notes) if any(blocks) else None
