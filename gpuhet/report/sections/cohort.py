"""The evidence on populations: their classes and batches, their states, and their groups."""

import pandas as pd

from gpuhet.report.charts import groups as group_charts
from gpuhet.report.charts import states as state_charts
from gpuhet.report.drawing.layout import pages
from gpuhet.report.facts import classes_of, flagged, normalised
from gpuhet.report.ranking import in_dose_order
from gpuhet.report.sections.blocks import Block, PageTable, Section, View
from gpuhet.report.vocabulary import Vocabulary
from gpuhet.store.findings import Findings

MAX_MATRIX_VALUES = 200_000  # over the consensus matrices of all the numbers of clusters


def classes(results: Findings, words: Vocabulary) -> Section:
    """The map of the populations, by class and by plate."""
    subtypes, known = results.subtypes, classes_of(results)
    assert subtypes is not None
    labels = {"class": known, words.plate: subtypes.plates if subtypes.plate_agreement else None}
    maps, small_maps = (
        [
            group_charts.population_map(subtypes, words, values, by, small=small)
            for by, values in labels.items()
            if values is not None
        ]
        for small in (False, True)
    )
    aligned = f", after the {words.plates} were aligned" if normalised(results) else ""
    guide = f"Each dot is one {words.population}{aligned}. Closer dots are more alike."
    blocks: list[Block] = [
        View(maps, guide=guide),
        View([results.states and state_charts.by_class(results.states, known, words)]),
    ]
    if subtypes.agreement is None:
        return Section(words.plates.capitalize(), blocks, small_maps)
    return Section("Classes", blocks, small_maps, subtypes.agreement.notes)


def states(results: Findings, words: Vocabulary) -> Section:
    """What each state is, and each population's shares of them."""
    cell_states = results.states
    assert cell_states is not None
    order = in_dose_order(cell_states.counts.index, results.effects)
    if (known := classes_of(results)) is not None:
        order.sort(key=lambda name: known.get(name, ""))
    shares = {
        title: [state_charts.shares(cell_states, names, words, known)]
        for title, names in pages(order).items()
    }
    levels = state_charts.levels(cell_states, words)
    blocks = [View([levels]), View(shares, (words.populations.capitalize(),), printed=True)]
    return Section("Cell states", blocks, [levels], cell_states.notes)


def groups(results: Findings, words: Vocabulary) -> Section:
    """The consensus, what sets the groups apart, and the evidence for their number."""
    subtypes = results.subtypes
    assert subtypes is not None
    grouped = subtypes.n_groups > 1
    if subtypes.p_value is None and not grouped:
        return Section("Groups", [], notes=subtypes.notes)
    matrices = {"Mean of all": [group_charts.consensus(subtypes)]}
    if len(subtypes.consensus_by_n) * len(subtypes.groups) ** 2 <= MAX_MATRIX_VALUES:
        for n in subtypes.consensus_by_n:
            matrices[f"n = {n}"] = [group_charts.consensus(subtypes, n)]
    members = pd.DataFrame({"group": subtypes.groups, "firmness": 100 * subtypes.firmness})
    members = members.loc[in_dose_order(members.index, results.effects)]
    members = members.sort_values("group", kind="stable").reset_index(names="name")
    headings = {"name": words.population.capitalize(), "group": "Group"}
    headings["firmness"] = "Confidence (% of resamplings)"
    controls = [*flagged(results, "control"), *flagged(results, "positive")]
    population_map = group_charts.population_map(subtypes, words, controls=controls)
    traits = group_charts.differences(subtypes, words) or group_charts.main_axis(subtypes, words)
    agreement = group_charts.classes(subtypes.agreement) if subtypes.agreement and grouped else None
    blocks: list[Block] = [
        View([population_map, traits, agreement]),
        PageTable.of("The members of each group", members, headings) if grouped else None,
        View(
            matrices,
            ("Clusters of cells",),
            "Consensus",
            f"Cells were drawn and clustered again and again. Two {words.populations} have a high "
            "consensus when their cells share out alike among the clusters.",
        ),
        View(
            [f(subtypes) for f in (group_charts.gap, group_charts.cdfs, group_charts.area_change)],
            heading="How many groups",
            guide=f"The number comes from the gap, which compares the {words.populations} with one "
            "continuous cloud. If the largest gap is beyond chance, the fewest groups within 1 SD "
            "of it are taken, and those that run into each other are joined. "
            "The other two charts describe the clusters of cells.",
        ),
    ]
    return Section("Groups", blocks, [population_map], subtypes.notes)
