"""The evidence on the samples and the images: levels, normalisation, plates and fields."""

from gpuhet.report.charts import quality as quality_charts
from gpuhet.report.charts import samples as sample_charts
from gpuhet.report.charts.crops import CropCharts
from gpuhet.report.charts.plates import MAX_PLATES, WELL, PlateCharts
from gpuhet.report.drawing.chart import Chart, Gallery
from gpuhet.report.facts import flagged, lost_fields
from gpuhet.report.ranking import ranked_populations
from gpuhet.report.sections.blocks import Block, Fold, Link, PageTable, Section, View
from gpuhet.report.vocabulary import Vocabulary
from gpuhet.report.wording import counted
from gpuhet.store.findings import Findings

MAX_WELL_VALUES = 250_000  # keeps the page small enough to mail; fields.csv holds the rest
MAX_WELL_STRIPS = 400  # likewise, of pictures of wells' cells
OUTLINED = 3  # fields in a row
# Each check, what it measures, and the limit that pipeline/images/faults.py applies.
CHECKS = (
    (
        "Blur",
        "The width of edges in the nuclear stain, in nuclear diameters",
        "Over 1.5 times the usual for the plate and the population, and 0.07 diameters of defocus",
    ),
    (
        "Saturation",
        "The share of the cells' pixels at the camera's highest value",
        "Over 3% plus 3 times the usual for the plate",
    ),
    (
        "Debris",
        "The share of the field that lies outside the cells and is brighter than they are",
        "Over 1% plus 3 times the usual",
    ),
    (
        "Bright patch",
        "The highest level that fills a square of 2.5 nuclear diameters",
        "Over 1.5 times the brightness of nuclei, and 3 times the usual",
    ),
    ("Empty", "The number of cells", "No cells"),
)


def _samples(results: Findings, words: Vocabulary, *, first: bool) -> list[Block]:
    """Each population's marker levels, and the plates before and after normalisation."""
    markers = results.model.markers if results.model else ()
    wells = {marker: sample_charts.normalisation(results, marker, words) for marker in markers}
    guide = f"Each {words.population}'s mean level, against the typical {words.population}'s."
    if flagged(results, "unusual"):
        guide += " An asterisk marks those that are high or low in nearly everything."
    parted = (
        f"Each dot is one {words.population}. Where the colours part, the {words.plates} differ."
    )
    views = {
        f"The {words.plates}": View(sample_charts.batches(results, words), guide=parted),
        "Marker levels": View([sample_charts.levels(results, words)], guide=guide),
        "Normalisation to the controls": View({m: [c] for m, c in wells.items() if c}, ("Marker",)),
    }
    folds = [Fold(title, [view]) for title, view in views.items() if view]
    return [*folds[0].blocks, *folds[1:]] if first and folds else [*folds]


def _with_the_next(plates: dict[str, list[Chart]]) -> dict[str, list[Chart]]:
    """A plate that has one map is shown beside the next plate, for comparison."""
    following = [*list(plates.values())[1:], []]
    return {
        name: (own + after)[:2]
        for (name, own), after in zip(plates.items(), following, strict=True)
    }


def _cells_of_wells(results: Findings) -> dict[str, list[Gallery]]:
    """Where not all wells fit, those of the leading populations."""
    crops, ranked = (
        CropCharts(results),
        ranked_populations(results.effects) if results.effects else [],
    )
    ranks, lots = {name: rank for rank, name in enumerate(ranked)}, crops.lots("well")
    names = {well: crops.labels["population"].iloc[rows[0]] for well, rows in lots.items()}
    most = MAX_WELL_STRIPS // max(results.features["marker"].nunique(), 1)
    wells = sorted(sorted(lots, key=lambda well: ranks.get(names[well], len(ranks)))[:most])
    return {well: [crops.gallery({f"{well}, {names[well]}": lots[well]})] for well in wells}


def _plates(results: Findings, words: Vocabulary) -> list[Block]:
    """The plate maps, whose wells open onto their cells."""
    plates = PlateCharts(results, words)
    values = min(len(plates.names), MAX_PLATES) * plates.shape[0] * plates.shape[1]
    measures = plates.measures[: max(MAX_WELL_VALUES // max(values, 1), 1)]
    wells = _cells_of_wells(results) if measures else {}
    guide, link = "", Link("well", (WELL,))
    if wells:
        guide = f"Click a well to see its cells, which are kept for {counted(len(wells), 'well')}."
    maps = {name: _with_the_next(plates.by_plate(name)) for name in measures}
    return [
        View(maps, ("Show", "Plate"), guide, id="plates", opens=link),
        Fold("The cells of a well", [View(wells, ("Well",), id="well")]),
    ]


def quality(results: Findings, words: Vocabulary) -> Section | None:
    """Outlines, plate maps, levels, and the fields that were left out."""
    pictures = results.pictures.outlines if results.pictures else ()
    # Every other field, since they run from the controls to the highest doses.
    lots = [pictures[::2], pictures[1::2]] if len(pictures) > OUTLINED else [pictures]
    outlines = {
        f"Set {number}": [quality_charts.outlines(lot, "Outlines on sample fields", 378)]
        for number, lot in enumerate(lots, 1)
        if lot
    }
    blocks: list[Block] = [View(outlines, ("Fields",), printed=True)]
    blocks += _plates(results, words) if len(results.wells) else []
    blocks += _samples(results, words, first=not any(blocks))
    if len(lost := lost_fields(results)):
        columns = ("plate", "well", "site", "population", "status", "reason")
        headings = {name: name.capitalize() for name in columns}
        headings["population"] = words.population.capitalize()
        left_out: list[Block] = [
            PageTable.of("Fields left out", lost, headings),
            "To overrule an exclusion, run again with --keep-field PLATE/WELL/SITE.",
            View([quality_charts.excluded(results)]),
        ]
        blocks.append(Fold("The fields that were left out", left_out))
    if len(results.fields) and results.settings.get("quality", True):
        limits = PageTable(
            "Limits", ("Check", "What is measured", "A field is left out at"), CHECKS
        )
        blocks.append(Fold("The checks", [limits]))
    notes = results.gains.notes if results.gains else ()
    return Section("Quality", blocks, notes) if any(blocks) else None
