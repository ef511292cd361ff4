"""The evidence on populations: their classes and batches, their states, and their groups."""

import pandas as pd

from gpuhet.report.charts import groups as group_charts
from gpuhet.report.charts import states as state_charts
from gpuhet.report.drawing.layout import pages
from gpuhet.report.ranking import in_dose_order
from gpuhet.report.sections.blocks import Block, Section, View, listing, notes_of
from gpuhet.report.subjects import FeatureNames, classes_of, flagged, plate_words
from gpuhet.store.findings import Findings

MAX_PAGES = 20
MAX_CONTROLS = 4  # that are named on the map before any other population
MAX_MATRIX_VALUES = 200_000  # over the consensus matrices of all the numbers of clusters


def classes(results: Findings) -> Section:
    """The map of the populations, by class and by plate."""
    subtypes = results.subtypes
    assert subtypes is not None
    known, (one, several) = classes_of(results), plate_words(results)
    labels = {"class": known, one: subtypes.plates if subtypes.plate_agreement else None}
    shown = {by: values for by, values in labels.items() if values is not None}
    maps = [group_charts.population_map(subtypes, values, by) for by, values in shown.items()]
    small = [group_charts.population_map(subtypes, v, by, small=True) for by, v in shown.items()]
    shares = state_charts.by_class(results.states, known) if results.states else None
    guide = "Each dot is a population, and near means alike."
    blocks: list[Block] = [View(maps, guide=guide), View([shares])]
    notes = notes_of(results, subtypes.agreement)
    return Section("Classes" if subtypes.agreement else several.title(), blocks, small, notes)


def states(results: Findings) -> Section:
    """What each state is, and each population's shares of them."""
    cell_states = results.states
    assert cell_states is not None
    order = in_dose_order(list(cell_states.counts.index), results.effects)
    if (known := classes_of(results)) is not None:
        order.sort(key=lambda name: known.get(name, ""))
    shares = {
        title: [state_charts.shares(cell_states, lot, known)]
        for title, lot in pages(order, MAX_PAGES).items()
    }
    levels = state_charts.levels(cell_states, FeatureNames(results.features))
    blocks: list[Block] = [View([levels]), View(shares, ("Populations",), printed=True)]
    return Section("Cell states", blocks, [levels], notes_of(results, cell_states))


def groups(results: Findings) -> Section:
    """The consensus, what sets the groups apart, and the evidence for their number."""
    subtypes = results.subtypes
    assert subtypes is not None
    names, grouped = FeatureNames(results.features), subtypes.n_groups > 1
    if subtypes.p_value is None and not grouped:
        return Section("Groups", [], notes=notes_of(results, subtypes))
    ns: dict[str, int | None] = {"Mean of all": None}
    if len(subtypes.consensus_by_n) * len(subtypes.groups) ** 2 <= MAX_MATRIX_VALUES:
        ns |= {f"n = {n}": n for n in subtypes.consensus_by_n}
    members = pd.DataFrame({"group": subtypes.groups, "firmness": 100 * subtypes.firmness})
    members = members.loc[in_dose_order(list(members.index), results.effects)]
    members = members.sort_values("group", kind="stable").rename_axis("name").reset_index()
    headings = {"name": "Population", "group": "Group", "firmness": "Resamplings in it (%)"}
    controls = [*flagged(results, "control"), *flagged(results, "positive")]
    population_map = group_charts.population_map(subtypes, controls=controls[:MAX_CONTROLS])
    traits = group_charts.differences(subtypes, names) or group_charts.main_axis(subtypes, names)
    agreement = group_charts.classes(subtypes.agreement) if subtypes.agreement and grouped else None
    blocks: list[Block] = [
        View([population_map, traits, agreement]),
        listing("The populations of each group", members, headings) if grouped else None,
        View(
            {name: [group_charts.consensus(subtypes, n)] for name, n in ns.items()},
            ("Clusters of cells",),
            "Consensus",
            "Cells were drawn and clustered again and again. Two populations have a high consensus "
            "when their cells share out alike among the clusters.",
        ),
        View(
            [f(subtypes) for f in (group_charts.gap, group_charts.cdfs, group_charts.area_change)],
            heading="How many groups",
            guide="The number comes from the gap, which compares the populations with one "
            "continuous cloud. The other two charts describe the clusters of cells.",
        ),
    ]
    return Section("Groups", blocks, [population_map], notes_of(results, subtypes))
