"""Each population against the controls of its context: its features, states and cells."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuhet.analysis.arrays import Codes, Floats, Mask
from gpuhet.analysis.design.result import BLOCK, Design
from gpuhet.analysis.design.structure import combine, first_of_each
from gpuhet.analysis.discovery import q_values
from gpuhet.analysis.effects import inference
from gpuhet.analysis.effects.estimates import (
    NO_CELLS,
    NO_CONTROL_CELLS,
    NO_SPREAD,
    Differences,
    Estimates,
    compare,
)
from gpuhet.analysis.effects.layout import Layout, by_pattern
from gpuhet.analysis.effects.position import TERMS, position_terms, well_places
from gpuhet.analysis.effects.summaries import DISCOVERY, PSEUDO_COUNT, Summaries
from gpuhet.analysis.linear import indicator
from gpuhet.core.names import listed

# On each side of an effect, unless whole samples are that small. A state's few may be strays.
MIN_CELLS, MIN_CELLS_IN_STATE = 10, 30
HIDDEN = 3.0  # times the variance: position, if fitted, would blur the effect beyond telling
ON_ONE, UNCONFIRMED = 6, 7  # reasons beside those of `Estimates`


def rates(p_values: Floats, in_states: Mask | None) -> Floats:
    """False discovery rates. The tests in all cells weigh as much as those in all the states.

    The weights keep the rate of the whole table (Genovese, Roeder and Wasserman 2006).
    """
    tested = ~np.isnan(p_values)
    if in_states is None or not (tested & in_states).any() or not (tested & ~in_states).any():
        return q_values(p_values)
    share = in_states[tested].mean()
    return q_values(p_values * 2 * np.where(in_states, share, 1 - share))


class Contrasts:
    """The comparisons of one design. Arrays of results are (populations, outcomes)."""

    def __init__(
        self,
        design: Design,
        summaries: Summaries,
        dosings: Codes,
        correct: Callable[[Floats], Floats] | None = None,
    ) -> None:
        """A screen's means are free of position, and `correct` takes it out of other outcomes."""
        self.design, self.summaries, self._correct = design, summaries, correct or np.asarray
        compared = design.label("compared")
        self.names = list(pd.unique(compared[~design.control])) if design.control.any() else []
        self.groups = pd.Index(self.names, dtype=object).get_indexer(compared) + 1
        self.contexts = combine(design.label("context"))
        places = position_terms(
            well_places(design.text(design.wells[-1] if design.wells else None))
        )
        places = places[:, :0] if correct else places
        self.layout = Layout(self.groups, dosings, design.blocks(), design.units(), places)
        self.context_of = self.of_populations(self.contexts)
        self.odd = np.zeros(len(design), bool)  # by sample; found with the shifts of all cells
        self.terms: dict[int, set[int]] = {}  # of position, by context; likewise

    def of_populations(self, values: NDArray[Any]) -> NDArray[Any]:
        """What the samples of each population share."""
        return values[first_of_each(self.groups)[-len(self.names) :][: len(self.names)]]

    def total(self, values: NDArray[Any]) -> tuple[Floats, Floats]:
        """The sums of the samples' values: in each population, and in its controls."""
        own = indicator(self.groups, len(self.names) + 1) @ values
        is_control = self.groups == 0
        controls = indicator(self.contexts, self.contexts.max() + 1, is_control) @ values
        return own[1:], controls[self.context_of]

    def replicates(self, present: Mask) -> Codes:
        """Each population's number of replicates among the samples that are `present`."""
        counted = np.flatnonzero(present)[first_of_each(self.layout.units[present])]
        return np.bincount(self.groups[counted], minlength=len(self.names) + 1)[1:]

    def _within(self, context: int) -> tuple[Codes, Codes, Layout]:
        """A context's samples and populations, and their layout."""
        samples = np.flatnonzero(self.contexts == context)
        populations = np.flatnonzero(self.context_of == context)
        layout = self.layout.take(samples)
        groups = np.searchsorted(np.r_[0, populations + 1], layout.groups)
        return samples, populations, replace(layout, groups=groups)

    def estimate(
        self, outcomes: NDArray[Any], cells: Codes, cell_variance: Floats, *, main: bool = False
    ) -> Estimates:
        """Compare (outcomes, samples) values that are means of so many cells."""
        result = Estimates.missing(len(self.names), len(outcomes))
        for context in np.unique(self.context_of):
            samples, populations, whole = self._within(context)
            for columns, rows, values in by_pattern(outcomes[:, samples]):
                layout = whole.take(rows)
                weights = layout.weigh(values, cells[samples[rows]], cell_variance[columns])
                comparison = compare(layout, values, weights, len(populations))
                for name, array in vars(comparison.estimates).items():
                    getattr(result, name)[np.ix_(populations, columns)] = array
                if main:
                    self.odd[samples[rows]] |= comparison.odd
                    self.terms.setdefault(context, set()).update(comparison.terms)
        return result

    def shifts(self) -> Estimates:
        """The features' effects, along a last axis: in all cells, and then in each state."""
        summaries, parts = self.summaries, []
        typical = np.median(summaries.cells[0][summaries.cells[0] > 0])
        for state, means in enumerate(summaries.means):
            cells = summaries.cells[state]
            least = min(MIN_CELLS_IN_STATE, typical) if state else min(MIN_CELLS, typical / 4)
            part = self.estimate(means, cells, summaries.cell_variance[state], main=not state)
            treated, controls = self.total(cells * np.isfinite(means).any(axis=0))
            part.withhold(controls < least, NO_CONTROL_CELLS)
            part.withhold(treated < least, NO_CELLS)
            parts.append(part)
        return Estimates.join(np.dstack, parts)

    def cell_counts(self) -> Estimates:
        """Log2 ratios of the cells per field: one outcome, or none where they mean nothing."""
        cells, fields = self.summaries.cells[:1], self.summaries.fields
        if fields is None:
            return Estimates.missing(len(self.names), 0)
        density = self._correct(np.log2((cells + PSEUDO_COUNT) / fields))
        return self._counted(self.estimate(density, cells[0], np.zeros(1)), cells)

    def shares(self, counts: NDArray[Any]) -> Estimates:
        """Log2 ratios of the odds of (kinds, samples) `counts`, among the cells in any state."""
        cells = self.summaries.cells[1:].sum(axis=0)
        # The pseudo-count draws small samples to the usual share.
        usual = (counts.sum(axis=1)[:, None] + PSEUDO_COUNT) / (cells.sum() + 2 * PSEUDO_COUNT)
        added = PSEUDO_COUNT / np.minimum(usual, 1 - usual)
        odds = np.log2((counts + added * usual) / (cells - counts + added * (1 - usual)))
        odds[:, cells == 0] = np.nan
        # In units of one cell's noise, the kinds are alike enough to pool what they say of theirs.
        units = 1 / np.sqrt(usual * (1 - usual))[:, 0] / np.log(2)
        ratios = self.estimate(self._correct(odds) / units[:, None], cells, np.ones(len(units)))
        ratios = replace(ratios, effect=ratios.effect * units, variance=ratios.variance * units**2)
        rarer = np.where(cells > 0, np.minimum(counts, cells - counts), np.nan)
        return self._counted(ratios, rarer)

    def _counted(self, ratios: Estimates, counts: NDArray[Any]) -> Estimates:
        """Claim no more precision for log2 ratios than their (outcomes, samples) `counts` allow."""
        sums = self.total(np.nan_to_num(1 / (counts.T + PSEUDO_COUNT)))
        sides = zip(sums, self.total(~np.isnan(counts.T)), strict=True)
        counting: Any = sum(total / (np.maximum(size, 1) * np.log(2)) ** 2 for total, size in sides)
        # Samples that all lack a state have no spread, and then counting is all there is to go by.
        counted = ratios.reason == NO_SPREAD
        counted |= inference.margin(counting, np.inf) > ratios.margin()
        ratios.variance[counted], ratios.freedom[counted] = counting[counted], np.inf
        ratios.reason[counted] = 0
        return ratios

    def reasons(self, codes: NDArray[np.int8]) -> Any:
        """Put the codes of `Estimates.reason` into words."""
        blocks = " and ".join(self.design.columns(BLOCK)) or "block"
        words = [
            "",
            "it has too few cells with this measurement",
            "the controls have too few cells with this measurement",
            f"it is confounded with its {blocks}, which it shares with no control",
            "no treatment or control is replicated, so it is unconfirmed",
            "the replicates are identical",
            "it rests on one replicate",
            "it has one replicate, so it is unconfirmed",
        ]
        return pd.Categorical.from_codes(codes, words)

    def table(
        self, estimates: Estimates, effect: str, cells: NDArray[Any], present: Mask, **axes: Any
    ) -> tuple[pd.DataFrame, Floats]:
        """List the estimates, a row for each; and by population, the p-values that count.

        A p-value counts no more than it would without its most telling replicate. `cells`, and
        whether a sample is `present`, are (last of the `axes`, samples).
        """
        rows = pd.MultiIndex.from_product(map(range, map(len, [self.names, *axes.values()])))
        populations, *_, last = rows.codes
        columns = {
            name: pd.Categorical.from_codes(codes, pd.Index(values, dtype=object))
            for (name, values), codes in zip(
                {"population": self.names, **axes}.items(), rows.codes, strict=True
            )
        }
        replicates = np.zeros((len(self.names), len(present)), np.int32)
        for index, samples in enumerate(present):
            replicates[:, index] = self.replicates(samples)
        replicates = replicates[populations, last]
        whole = estimates.map(np.ravel)
        margin = whole.margin()
        p_value = inference.p_value(whole.effect, whole.variance, whole.freedom)
        counted = np.maximum(p_value, (p_value < DISCOVERY) * whole.fragility)
        doubt = np.select([replicates == 1, counted > p_value], [UNCONFIRMED, ON_ONE])
        columns |= {
            effect: whole.effect,
            "low": whole.effect - margin,
            "high": whole.effect + margin,
            "p_value": p_value,
            "q_value": rates(counted, last > 0 if effect == "effect" else None),
            "reason": self.reasons(np.where(whole.reason > 0, whole.reason, doubt)),
            "cells": self.total(cells.T)[0].astype(np.int32)[populations, last],
            "agreeing": whole.agreeing,
            "replicates": replicates,
        }
        tests = counted.reshape(len(self.names), np.prod(estimates.effect.shape[1:]))
        return pd.DataFrame(columns, copy=False), tests

    def position_notes(self, changed: Mask) -> list[str]:
        """Say which terms were fitted, and which might explain the populations that `changed`."""
        notes = []
        if fitted := sorted(set().union(*self.terms.values())):
            notes.append(f"Effects allow for {' and '.join(TERMS[term] for term in fitted)}.")
        hidden: dict[int, list[str]] = {}
        for context, terms in self.terms.items():
            _, populations, layout = self._within(context)
            plain = Differences(layout, layout.model(None, terms), len(populations))
            for term in set(range(layout.places.shape[1])) - terms:
                wider = Differences(layout, layout.model(None, [*terms, term]), len(populations))
                blurred = (wider.reason > plain.reason) | (wider.unscaled > HIDDEN * plain.unscaled)
                names = (self.names[one] for one in populations[blurred & changed[populations]])
                hidden.setdefault(term, []).extend(names)
        if terms := {term for term, names in hidden.items() if names}:
            affected = dict.fromkeys(name for term in sorted(terms) for name in hidden[term])
            notes.append(
                f"The layout cannot tell the effects of {listed(affected, 4)} from "
                f"{' or '.join(TERMS[term] for term in sorted(terms))}. Spread the controls and "
                "the replicates over the plate."
            )
        return notes
