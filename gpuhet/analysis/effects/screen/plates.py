"""Take each plate's rows, columns and edge out of its wells' values."""

from typing import Any

import numpy as np
import pandas as pd

from gpuhet.analysis.arrays import Codes, Floats, Mask, by_columns
from gpuhet.analysis.design.structure import combine
from gpuhet.analysis.effects.position import position_terms
from gpuhet.analysis.table import rows_by_code

RIDGE = 0.2  # wells: settles the offset of a row or column that has no inactive well
MIN_WELLS = 40  # that are inactive on a plate: with fewer, only its level is fitted
POLISHES = 2


class Plates:
    """The wells of a screen. Values are (wells, outcomes), and may have gaps."""

    def __init__(self, plates: Codes, places: Floats) -> None:
        self.places, self.edge = places.astype(np.intp), position_terms(places)[:, 0]
        # For each well, the number of its plate, and of its row and its column among all plates'.
        self.codes, self.lines = plates, [combine(plates, line) for line in places.T]
        self._wells = rows_by_code(plates, plates.max() + 1)

    def polish(self, values: Floats, usable: Mask, rounds: int = POLISHES) -> Floats:
        """The residuals of Tukey's median polish, which needs no knowledge of what is active."""
        full = usable & (np.bincount(self.codes, usable)[self.codes] >= MIN_WELLS)

        def residuals(part: Floats) -> Floats:
            left: Any = part.astype(np.float32)
            for codes, used in ((self.codes, usable), *((c, full) for c in self.lines * rounds)):
                medians = pd.DataFrame(left[used], copy=False).groupby(codes[used]).median()
                left -= medians.reindex(range(codes.max() + 1)).fillna(0).to_numpy()[codes]
            return np.asarray(left)

        return by_columns(residuals, values)

    def correct(self, values: Floats, inactive: Mask) -> Floats:
        """What each well has beyond a fit to the *other* inactive wells of its plate.

        A well that was part of its own fit would look quieter than one that was left out, and so
        a well that was once taken for active would stay so.
        """
        left = np.empty_like(values, float)
        for wells in self._wells:
            own, used = values[wells].astype(float), inactive[wells]
            if (missing := np.isnan(own)).any():
                own = np.where(missing, pd.DataFrame(own[used]).median().fillna(0), own)
            own -= own[used].mean(axis=0) if used.any() else np.median(own, axis=0)
            lines = [np.eye(codes.max() + 1)[codes] for codes in self.places[wells].T]
            terms = np.column_stack([*lines, self.edge[wells]]) * (used.sum() >= MIN_WELLS)
            inverse = np.linalg.inv(terms[used].T @ terms[used] + RIDGE * np.eye(terms.shape[1]))
            own -= terms @ (inverse @ (terms[used].T @ own[used]))
            leverage = used * ((terms @ inverse) * terms).sum(axis=1)
            left[wells] = np.where(missing, np.nan, own / (1 - leverage)[:, None])
        return left
