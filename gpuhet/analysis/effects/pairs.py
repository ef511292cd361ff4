"""Any two populations or classes against each other, by the model of the effects."""

from dataclasses import replace

import numpy as np
import pandas as pd

from gpuhet.analysis.design.choice import choose
from gpuhet.analysis.design.result import ANNOTATION, TREATMENT, UNIT, Design
from gpuhet.analysis.design.structure import combine, count_within, joined
from gpuhet.analysis.effects.contrasts import Contrasts, rates
from gpuhet.analysis.effects.doses.series import find_series
from gpuhet.analysis.effects.summaries import ALL, Summaries
from gpuhet.analysis.effects.tables import shift_table
from gpuhet.core.errors import InputError
from gpuhet.core.names import as_name

MEMBER = "\t"  # starts a name that no user's has, since those are stripped


def contrast(design: Design, summaries: Summaries, first: object, second: object) -> pd.DataFrame:
    """See `Effects.contrast`. The other populations still show the offsets and the noise."""
    known = [design.label(name) for name in ("compared", "treatment", "population")]
    chosen = [choose("contrast", [name], design.samples, known) for name in (first, second)]
    treated, control = (choice.samples for choice in chosen)
    if (treated & control).any():
        raise InputError(f"{first!r} and {second!r} share samples, so they cannot be compared.")
    compared, context = design.label("compared"), design.label("context")
    if not set(context[treated]) & set(context[control]):  # the contexts are what is compared
        context = np.full(len(design), "", object)
    names = np.full(len(design), as_name(first), object)
    if len(set(context[treated])) > 1:
        names = joined([names, context], " / ", len(design))

    # A block that is itself compared, as one batch with another, pairs nothing.
    roles = design.roles.mask(design.roles.index.isin(chosen[0].columns), TREATMENT)
    samples, sides = design.samples, combine(treated, control, context)
    in_class = (treated | control) & (count_within(sides, compared) > 1)
    if in_class.any():  # whose populations are its replicates
        samples = samples.assign(**{MEMBER: np.where(in_class, compared, design.names(UNIT))})
        roles = pd.concat([roles.replace(UNIT, ANNOTATION), pd.Series({MEMBER: UNIT})])
    others = np.where(control, MEMBER, MEMBER + compared)
    labels = design.labels.assign(
        compared=np.where(treated, names, others), context=context, control=control
    )
    regrouped = replace(design, roles=roles, samples=samples, labels=labels)
    dosings = np.where(in_class, 0, find_series(design, [])[1])
    contrasts = Contrasts(regrouped, summaries, dosings)
    table, tests = shift_table(contrasts, contrasts.shifts())
    wanted = table["population"].isin(names[treated]).to_numpy()
    table = table[wanted].reset_index(drop=True)
    table["q_value"] = rates(tests.ravel()[wanted], (table["state"] != ALL).to_numpy())
    return table.assign(population=table["population"].cat.remove_unused_categories())
