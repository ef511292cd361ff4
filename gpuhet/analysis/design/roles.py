"""Give each column its role, from how it lies within or across the treatments."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from gpuhet.analysis.arrays import Codes, Mask
from gpuhet.analysis.design.hints import is_called
from gpuhet.analysis.design.result import ANNOTATION, BLOCK, CONTEXT, DOSE, TIME, TREATMENT, UNIT
from gpuhet.analysis.design.structure import combine, count_within, follows_from, levels_of

MOST = 0.5  # of the samples decide, so that one stray entry changes no role
MAX_CONTEXTS = 5  # of a column with no usual name; more levels are donors or plates


class RoleFinder:
    """Adds to the `roles` that settings have fixed, which include the treatment's."""

    def __init__(
        self, table: pd.DataFrame, roles: dict[str, str], control: Mask, wells: Sequence[str]
    ) -> None:
        self.table, self.roles, self.control, self.wells = table, dict(roles), control, wells

    def columns(self, *roles: str) -> list[str]:
        return [column for column, role in self.roles.items() if role in roles]

    def levels(self, *roles: str) -> Codes:
        return levels_of(self.table, self.columns(*roles))

    def wells_apart(self) -> list[str]:
        """The columns that tell wells apart. Without plates, any block may have its own wells."""
        plated = len(self.wells) > 1 and self.table[self.wells[0]].nunique() > 1
        blocks = [c for c in self.columns(BLOCK) if c not in self.wells]
        reused = [
            column
            for column in blocks
            if not follows_from(self.table[column], levels_of(self.table, self.wells))
            and (not plated or is_called(column, "batch"))
        ]
        return [*reused, *self.wells] if self.wells else []

    def find(self, columns: Sequence[str], *, blocks: bool, units: bool) -> dict[str, str]:
        """The roles of all columns. `blocks` and `units` say whether those are still sought."""
        # Wider columns go first: a cell line before its donors, an animal before its wells.
        columns = sorted(columns, key=lambda column: self.table[column].nunique())
        treatments, nested = self.levels(TREATMENT, DOSE), []
        for column in sorted(columns, key=lambda column: not is_called(column, "time", "context")):
            role = self._role(column, treatments, columns)
            if role == UNIT or (role == BLOCK and not blocks and not self.columns(BLOCK)):
                nested.append(column)
            is_new = role not in (UNIT, ANNOTATION) and (blocks or role != BLOCK)
            self.roles[column] = role if is_new else ANNOTATION
        wells = levels_of(self.table, self.wells_apart())
        populations = self.levels(TREATMENT, DOSE, CONTEXT, TIME)
        is_shared = (count_within(wells, treatments) > 1).mean() >= MOST
        if self.wells:
            self.roles.setdefault(self.wells[-1], BLOCK if is_shared and blocks else ANNOTATION)
        # What lies within a well, as an image does, is no replicate.
        nested = [c for c in nested if not self.wells or not self._is_within(c, wells, populations)]
        nested = [c for c in nested if not follows_from(self.table[c], populations)]
        if self.wells and not is_shared:  # nor is what merely numbers the wells
            held = {c: count_within(combine(populations, self.table[c]), wells) for c in nested}
            nested = [
                column for column in nested if (held[column] > 1)[~self.control].mean() >= MOST
            ]
        if units and nested:
            widest = min(nested, key=lambda column: combine(populations, self.table[column]).max())
            self.roles[widest] = UNIT
        elif units and self.wells and self.roles[self.wells[-1]] == ANNOTATION:
            self.roles[self.wells[-1]] = UNIT
        return self.roles

    def _is_within(self, column: str, wells: Codes, populations: Codes) -> bool:
        values = combine(populations, self.table[column])
        return follows_from(wells, values) and not follows_from(values, combine(wells, populations))

    def _role(self, column: str, treatments: Codes, others: Sequence[str]) -> str:
        values, control = combine(self.table[column]), self.control
        settled = [self.table[c] for c in self.columns(TREATMENT, DOSE, CONTEXT, TIME, BLOCK)]
        if not values.max() or any((combine(one) == values).all() for one in settled):
            return ANNOTATION
        if self._splits_wells(column):
            return ANNOTATION
        controlled = np.unique(values[count_within(values, control) > 1])
        varies = count_within(treatments, values) > 1
        shared = count_within(values, np.where(control, -1, treatments)) > 1
        if len(controlled) < 2:
            if is_called(column, "batch") and (control.any() or shared.mean() >= MOST):
                return BLOCK  # even where it is confounded with the treatments, which is then said
            if not varies.any():
                return ANNOTATION
            if is_called(column, "time"):
                return TREATMENT if control.any() else TIME
            if (count_within(values, treatments) == 1)[varies].mean() >= MOST:
                return UNIT
            if control.any() and not is_called(column, "individual", "staining"):
                # With no controls of their own, its levels are further treatments.
                repeated = count_within(combine(treatments, values), np.arange(len(values))) > 1
                is_designed = repeated[varies].all() or (~repeated)[varies].mean() > MOST
                return TREATMENT if is_designed else ANNOTATION
            if varies.mean() < MOST:
                return ANNOTATION
        return self._crossing_role(column, treatments, others)

    def _splits_wells(self, column: str) -> bool:
        """Whether a column numbers the parts of wells, as their fields."""
        if len(self.wells) < 2 or is_called(column, "batch", "time", "context", "individual"):
            return False
        wells = levels_of(self.table, [*self.wells, *self.columns(TREATMENT, DOSE, CONTEXT, TIME)])
        in_each = count_within(wells, self.table[column])
        return bool((in_each > 1).mean() >= MOST) and self.table[self.wells[0]].nunique() > 1

    def _crossing_role(self, column: str, treatments: Codes, others: Sequence[str]) -> str:
        """Context and block both keep the levels apart, so a name may choose between them."""
        if is_called(column, "time"):
            return TIME
        if is_called(column, "context", "series", "treatment"):
            return CONTEXT
        if is_called(column, "batch", "individual", "staining") or not self.control.any():
            return BLOCK
        values = self.table[column]
        if any(follows_from(values, self.table[c]) for c in others if is_called(c, "individual")):
            return ANNOTATION  # it describes the individuals, as their sex does
        conditions = combine(treatments, self.levels(CONTEXT, TIME), values)
        samples = levels_of(self.table, self.wells or self.table)
        replicated = (count_within(conditions, samples) > 1)[~self.control].mean() >= MOST
        return CONTEXT if replicated and values.nunique() <= MAX_CONTEXTS else BLOCK
