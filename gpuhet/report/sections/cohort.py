"""The evidence on populations: their classes and batches, their states, and their groups."""

import pandas as pd

from gpuhet.report.charts import groups as group_charts
from gpuhet.report.charts import pictures
from gpuhet.report.charts import states as state_charts
from gpuhet.report.charts.cells import CellCharts
from gpuhet.report.drawing.layout import pages
from gpuhet.report.facts import classes_of, flagged, normalised
from gpuhet.report.ranking import in_dose_order
from gpuhet.report.sections.blocks import Block, Fold, PageTable, Section, View
from gpuhet.report.vocabulary import Vocabulary
from gpuhet.store.findings import Findings


def classes(results: Findings, words: Vocabulary) -> Section:
    """The map of the populations, by class and by plate."""
    if (subtypes := results.subtypes) is None:
        return Section("Classes", [])
    known = classes_of(results)
    labels = {"class": known, words.plate: subtypes.plates if subtypes.plate_agreement else None}
    maps = [
        group_charts.population_map(subtypes, words, values, by)
        for by, values in labels.items()
        if values is not None
    ]
    aligned = f", after the {words.plates} were aligned" if normalised(results) else ""
    guide = f"Each dot is one {words.population}{aligned}. Closer dots are more alike."
    shares = results.states and state_charts.by_class(results.states, known, words)
    blocks: list[Block] = [
        View(maps, guide=guide),
        Fold("The states in each class", [View([shares])]),
    ]
    if subtypes.agreement is None:
        return Section(words.plates.capitalize(), blocks)
    return Section("Classes", blocks, subtypes.agreement.notes)


def states(results: Findings, words: Vocabulary) -> Section:
    """What each state is, its cells, and each population's shares of them."""
    cell_states = results.states
    assert cell_states is not None
    order = in_dose_order(cell_states.counts.index, results.effects)
    if (known := classes_of(results)) is not None:
        order.sort(key=lambda name: known.get(name, ""))
    shares = {
        title: [state_charts.shares(cell_states, names, words, known)]
        for title, names in pages(order).items()
    }
    names, kept = cell_states.names, results.pictures
    lots = {
        names[state]: rows for state, rows in pictures.lots_by(kept, "state").items() if state >= 0
    }
    pictured = {name: [pictures.cells(kept, {name: rows})] for name, rows in lots.items()}
    guide = f"Cells were drawn at random, about equally from the {words.populations}."
    blocks: list[Block] = [
        View([state_charts.levels(cell_states, words)]),
        View(CellCharts(results, words).scatter(), ("Across", "Up", "Colour by"), guide, id="dots"),
        Fold("Pictures of each state", [View(pictured, ("State",))]),
        Fold(
            f"The states in each {words.population}",
            [View(shares, (words.populations.capitalize(),), printed=True)],
        ),
    ]
    return Section("Cell states", blocks, cell_states.notes)


def groups(results: Findings, words: Vocabulary) -> Section:
    """The consensus, what sets the groups apart, and the evidence for their number."""
    subtypes = results.subtypes
    assert subtypes is not None
    grouped = subtypes.n_groups > 1
    if subtypes.p_value is None and not grouped:
        return Section("Groups", [], notes=subtypes.notes)
    members = pd.DataFrame({"group": subtypes.groups, "firmness": 100 * subtypes.firmness})
    members = members.loc[in_dose_order(members.index, results.effects)]
    members = members.sort_values("group", kind="stable").reset_index(names="name")
    headings = {"name": words.population.capitalize(), "group": "Group"}
    headings["firmness"] = "Confidence (% of resamplings)"
    controls = [*flagged(results, "control"), *flagged(results, "positive")]
    population_map = group_charts.population_map(subtypes, words, controls=controls)
    traits = group_charts.differences(subtypes, words) or group_charts.main_axis(subtypes, words)
    agreement = group_charts.classes(subtypes.agreement) if subtypes.agreement and grouped else None
    consensus = (
        f"Cells were drawn and clustered again and again. Two {words.populations} have a high "
        "consensus when their cells share out alike among the clusters."
    )
    gap = (
        f"The number comes from the gap, which compares the {words.populations} with one "
        "continuous cloud. If the largest gap is beyond chance, the fewest groups within 1 SD "
        "of it are taken, and those that run into each other are joined. "
        "The other two charts describe the clusters of cells."
    )
    diagnostics = [
        View([group_charts.consensus(subtypes)], guide=consensus),
        View([group_charts.gap(subtypes), *group_charts.cdfs(subtypes)], guide=gap),
    ]
    blocks: list[Block] = [
        View([population_map, traits, agreement]),
        Fold("The members", [PageTable.of("Each one's group", members, headings)] * grouped),
        Fold("Consensus, and the number of groups", diagnostics),
    ]
    return Section("Groups", blocks, subtypes.notes)
