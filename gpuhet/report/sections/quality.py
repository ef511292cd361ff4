"""The evidence on the samples and the images: levels, normalisation, plates and fields."""

from gpuhet.report.charts import quality as quality_charts
from gpuhet.report.charts import samples as sample_charts
from gpuhet.report.sections.blocks import Block, Listing, Section, View, listing, notes_of
from gpuhet.report.subjects import flagged, plate_words
from gpuhet.store.findings import Findings

MAX_WELL_VALUES = 300_000  # keeps the page small enough to mail; fields.csv holds the rest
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


def samples(results: Findings) -> Section | None:
    """Each population's marker levels, and the plates before and after normalisation."""
    markers = results.model.markers if results.model else ()
    wells = {marker: sample_charts.normalisation(results, marker) for marker in markers}
    unusual = " An asterisk marks those that are high or low in nearly everything."
    blocks: list[Block] = [
        View(
            [sample_charts.levels(results)],
            guide="Each population's mean level, against the typical population's."
            + unusual * bool(flagged(results, "unusual")),
        ),
        View(
            sample_charts.batches(results),
            heading=f"The {plate_words(results)[1]}",
            guide="Each dot is a population. Where the colours part, the "
            f"{plate_words(results)[1]} differ.",
        ),
        View(
            {marker: [chart] for marker, chart in wells.items() if chart},
            ("Marker",),
            "Normalisation to the controls",
        ),
    ]
    return (
        Section("Samples", blocks, notes=notes_of(results, results.gains)) if any(blocks) else None
    )


def quality(results: Findings) -> Section | None:
    """Outlines, plate maps, and the fields that were left out."""
    plates = quality_charts.Plates(results)
    values = min(len(plates.names), quality_charts.MAX_PLATES) * plates.shape[0] * plates.shape[1]
    measures = plates.measures[: max(MAX_WELL_VALUES // max(values, 1), 1)]
    pictures = results.pictures.outlines if results.pictures else ()
    outlines = quality_charts.outlines(pictures, "Outlines on sample fields") if pictures else None
    lost = results.fields[results.fields["status"] != "ok"]
    headings = {
        name: name.title()
        for name in ("plate", "well", "site", "population", "status", "reason")
        if name in lost
    }
    checked = len(results.fields) and results.settings.get("quality", True)
    limits = Listing(
        "The checks", ["Check", "What is measured", "A field is left out at"], [*map(list, CHECKS)]
    )
    blocks: list[Block] = [
        View([outlines]),
        View({name: plates.charts(name) for name in measures}, ("Show",), "Plates"),
        listing("Fields left out", lost, headings),
        "To overrule an exclusion, run again with --keep-field PLATE/WELL/SITE." * bool(len(lost)),
        View([quality_charts.excluded(results)]),
        limits if checked else None,
    ]
    return Section("Quality", blocks) if any(blocks) else None
