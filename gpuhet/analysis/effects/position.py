"""Position on the plate: its edge, and trends along its rows and columns."""

from collections.abc import Collection

import numpy as np
from scipy import special

from gpuhet.analysis.arrays import Floats
from gpuhet.analysis.effects import inference
from gpuhet.analysis.effects.layout import Layout
from gpuhet.core.wells import ROWS, normalise_well

TERMS = ("the plate's edge", "a trend down the plate", "a trend across the plate")
SHOWN = 0.05  # a term is fitted where the wells show it at this p-value
MIN_FREEDOM = 4  # must be left once the terms are fitted
MIN_SPAN = 4  # rows and columns in use: in a smaller patch, nearly every well is at its edge


def well_places(wells: Collection[str]) -> Floats:
    """(wells, 2): rows and columns from 0. NaN unless every name is a well's."""
    names = {well: normalise_well(well) for well in set(wells)}
    known = {well: (ROWS.index(n[:-2]), int(n[-2:]) - 1) for well, n in names.items() if n}
    if len(known) < len(names):
        return np.full((len(wells), 2), np.nan)
    return np.array([known[well] for well in wells], float)


def position_terms(places: Floats) -> Floats:
    """(wells, TERMS), or no columns where the samples are not on a plate.

    The edge is that of the wells in use, since empty wells do not shield their neighbours.
    """
    if np.isnan(places).any():
        return places[:, :0]
    low, high = places.min(axis=0), places.max(axis=0)
    wide = high - low + 1 >= MIN_SPAN
    edge = (((places == low) | (places == high)) & wide).any(axis=1)
    return np.column_stack([edge, (places - low) / np.maximum(high - low, 1)])


def shown_terms(layout: Layout, values: Floats, weights: Floats) -> list[int]:
    """The terms that the layout can tell from the treatments, and that the `values` show."""
    terms: list[int] = []
    model = layout.model(weights)
    for term in range(layout.places.shape[1]):
        wider = layout.model(weights, [*terms, term])
        if MIN_FREEDOM <= wider.freedom < model.freedom:
            terms, model = [*terms, term], wider
    if not terms:
        return []
    fit = model.fit(values)
    noise = inference.pooled_noise(model, fit.residuals)
    if not (varying := noise.variance > inference.MIN_VARIANCE).any():
        return []
    errors = np.square(model.root[-len(terms) :]).sum(axis=1)[:, None] * noise.variance[varying]
    squares = np.square(fit.coefficients[-len(terms) :, varying]) / errors
    in_one = inference.any_effect(special.fdtrc(1, noise.freedom, squares))
    in_all = special.fdtrc(noise.independent, noise.freedom, squares.mean(axis=1))
    return [term for term, p in zip(terms, np.minimum(in_one, in_all), strict=True) if p < SHOWN]
