"""In a screen most treatments do nothing, so the bulk of each plate shows its faults and noise."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from gpuhet.analysis.arrays import Codes, Floats, Mask
from gpuhet.analysis.design.hints import is_called
from gpuhet.analysis.design.result import Design
from gpuhet.analysis.design.structure import combine, count_within, joined
from gpuhet.analysis.effects.contrasts import Contrasts
from gpuhet.analysis.effects.position import well_places
from gpuhet.analysis.effects.screen.faults import TOXIC, find_faulty_lines
from gpuhet.analysis.effects.screen.plates import Plates
from gpuhet.analysis.effects.screen.whitening import InactiveDistances, Whitening
from gpuhet.analysis.effects.summaries import PSEUDO_COUNT, Summaries

MIN_TREATMENTS = 60  # on a typical plate: with fewer, its rows and columns cannot be fitted
MAX_REPEATS = 4  # on one plate: a treatment with more wells is some kind of control ...
FILLER = 0.85  # ... but is part of the bulk if its typical well is nearer than this share of it
MIN_CONTROLS = 2  # on a typical plate: with fewer, treatments are compared with the bulk
STAND_INS = 32  # inactive wells of each plate, which then serve as its controls
MOSTLY_ACTIVE = 2.0  # times the controls' spread: the treated wells are no bulk of inactive ones
ACTIVE = 0.005  # the p-value below which a well is left out of the fits
NOISY = 0.02  # ... and that of its typical well, below which a plate is at fault
DENSITY_KNOTS = (np.inf, -0.3, TOXIC)  # features follow the cells' density in straight pieces ...
MIN_IN_PIECE = 12  # ... each fitted to so many wells
MIN_FEATURES = 10  # to spare a few directions for the loss of cells
ROUNDS = 3
BULK = "the bulk of each plate"


@dataclass(frozen=True)
class Bulk:
    """Arrays have a row for each well."""

    plates: Plates
    inactive: Mask
    corrected: Floats  # the mean scores, less position and density
    white: Floats  # the same, whitened
    weights: Floats  # 1 for a typical well, and less for one of few cells
    plate_noise: Floats  # its plate's variance as a multiple of the usual, and at least 1
    faulty: Mask  # in a row or column of hits
    faults: list[str]
    scores: dict[str, Floats]  # `score` and `raw_score` of `Effects.replicates`

    def contrasts(self, design: Design, summaries: Summaries) -> tuple[Contrasts, Codes]:
        """The comparisons of the corrected wells, and the well of each of their samples.

        Where controls are lacking, some inactive wells of each plate are added again as those.
        """
        wells, plates, count = np.arange(len(design)), self.plates.codes, len(design)
        if np.median(np.bincount(plates, design.control)) < MIN_CONTROLS:
            shuffled = np.random.default_rng(0).permutation(np.flatnonzero(self.inactive))
            chosen = pd.Series(shuffled).groupby(plates[shuffled]).head(STAND_INS)
            wells = np.r_[wells, np.sort(chosen)]
            design, added = design.take(wells), np.arange(len(wells)) >= count
            names = {n: np.where(added, BULK, design.label(n)) for n in ("compared", "treatment")}
            design = replace(design, labels=design.labels.assign(control=added, **names))
        summaries = replace(
            summaries,
            means=self.corrected[wells].T[None].astype(np.float32),
            cells=summaries.cells[:, wells],
            fields=None if summaries.fields is None else summaries.fields[wells],
        )

        def correct(values: Floats) -> Floats:
            return self.plates.correct(values[:, :count].T, self.inactive)[wells].T

        return Contrasts(design, summaries, np.zeros(len(wells), np.intp), correct), wells


def is_screen(design: Design) -> bool:
    """Whether each plate holds many treatments, which are not cell lines or mere wells."""
    if not design.wells or np.isnan(well_places(design.text(design.wells[-1]))).any():
        return False
    named_by = [column for column in design.populations if column != "population"]
    is_panel = any(column in design.wells or is_called(column, "context") for column in named_by)
    many = np.median(count_within(_plates(design), design.label("treatment"))) >= MIN_TREATMENTS
    return bool(many and (design.control.any() or not is_panel))


def _plates(design: Design) -> Codes:
    return combine(design.label("context"), *map(design.text, design.wells[:-1]))


def find_bulk(design: Design, summaries: Summaries) -> Bulk | None:
    """Fit each plate to the wells that look inactive, a few times over. None if few of them do."""
    plates = Plates(_plates(design), well_places(design.text(design.wells[-1])))
    values, cells = summaries.means[0].T.astype(float), summaries.cells[0]
    conditions = combine(plates.codes, design.label("compared"))
    library = (
        ~design.control & ~design.positive & (np.bincount(conditions) <= MAX_REPEATS)[conditions]
    )
    usable = (library | design.control) & (cells > 0)
    if _mostly_active(values, plates.codes, library, design.control):
        return None
    levelled = plates.polish(values, cells > 0, rounds=0)
    # Fillers, such as an unnamed vehicle, may be all that a partly used plate has of a bulk.
    distances = pd.Series(np.nansum(np.square(levelled), axis=1))
    typical = distances.groupby(design.label("compared")).transform("median").to_numpy()
    usable |= (typical < distances[usable].quantile(FILLER)) & ~design.positive & (cells > 0)
    counts = np.zeros((len(design), 1))
    if summaries.fields is not None:
        counts = np.log2((cells + PSEUDO_COUNT) / summaries.fields)[:, None]

    corrected, density = plates.polish(values, usable), plates.polish(counts, usable)[:, 0]
    inactive = usable & (density > TOXIC)
    for turn in range(ROUNDS):
        if turn:
            corrected = plates.correct(values, inactive)
            density = plates.correct(counts, inactive)[:, 0]
        pieces = _density_pieces(density, usable)
        slopes = np.linalg.pinv(pieces[usable]) @ np.nan_to_num(corrected[usable])
        corrected -= pieces @ slopes
        whitening = Whitening.of(corrected[inactive])
        white = whitening(corrected)
        # As if the well had been no part of the covariance either.
        share = np.square(white[inactive]).sum(axis=1) * whitening.rows
        white[inactive] /= np.sqrt(np.maximum(1 - share, 0.01))[:, None]
        if len(slopes) > 1 and values.shape[1] >= MIN_FEATURES:
            # A count tells only roughly how sick a well is, so in that direction anything goes.
            sick, axes = density < DENSITY_KNOTS[1], np.linalg.qr(whitening(slopes).T)[0]
            white[sick] -= white[sick] @ axes @ axes.T
        squares = np.square(white).sum(axis=1)
        weights = _weights(squares, cells, inactive)
        squares *= weights
        by_plate = pd.Series(np.where(inactive, squares, np.nan)).groupby(plates.codes)
        plate_noise = np.fmax(
            by_plate.transform("median") / by_plate.median().median(), 1
        ).to_numpy()
        null = InactiveDistances.of((squares / plate_noise)[inactive])
        inactive = usable & (density > TOXIC) & (null.p_values(squares / plate_noise) > ACTIVE)

    taken_out = np.c_[whitening(values - corrected - pieces @ slopes), counts[:, 0] - density]
    names = joined(map(design.text, design.wells[:-1]), "/", len(design))
    treated = library | (usable & ~design.control)
    faults, faulty = find_faulty_lines(plates, names, taken_out, null, treated, inactive)
    usual = (
        pd.DataFrame({"noise": squares, "cells": counts[:, 0]})[usable]
        .groupby(names[usable])
        .median()
    )
    noisy = null.p_values(usual["noise"].to_numpy()) < NOISY
    sparse = usual["cells"] - usual["cells"].median() < TOXIC
    faults += [f"plate {name}" for name in usual.index[noisy | sparse]]
    raw = np.square(whitening(levelled)).sum(axis=1) * weights
    scores = {"score": np.sqrt(squares / null.median), "raw_score": np.sqrt(raw / null.median)}
    return Bulk(plates, inactive, corrected, white, weights, plate_noise, faulty, faults, scores)


def _mostly_active(values: Floats, plates: Codes, library: Mask, control: Mask) -> bool:
    """Whether the library's wells differ from each other much more than the controls do."""
    if not library.any():
        return True
    if np.median(np.bincount(plates, control)) < 2 * MAX_REPEATS:
        return False

    def spread(wells: Mask) -> pd.Series:
        table = pd.DataFrame(values[wells, :: values.shape[1] // 100 + 1])
        return (table - table.groupby(plates[wells]).transform("median")).abs().median()

    return bool((spread(library) / spread(control)).median() > MOSTLY_ACTIVE)


def _density_pieces(density: Floats, usable: Mask) -> Floats:
    """(wells, pieces): what follows from the number of cells is no phenotype of its own."""
    knots = [knot for knot in DENSITY_KNOTS if (density[usable] < knot).sum() >= MIN_IN_PIECE]
    return np.column_stack([np.minimum(density, knot) - min(knot, 0) for knot in knots])


def _weights(squares: Floats, cells: Codes, inactive: Mask) -> Floats:
    """Less for a well of few cells, as far as the bulk shows that to matter."""
    sampling = np.median(cells[inactive]) / np.maximum(cells, 1) - 1
    share = 0.0
    if np.ptp(sampling[inactive]):
        share = np.polyfit(sampling[inactive], squares[inactive], 1)[0] / squares[inactive].mean()
    # Below the bulk's range of numbers, the sampling of cells soon outweighs all other noise.
    return np.asarray(1 / np.maximum(1 + np.clip(share, 0, 1) * sampling, (1 + sampling) / 2))
