"""Which cells make up a replicate, what pairs the replicates, and what each was given."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuhet.analysis.arrays import Codes, Floats, Mask
from gpuhet.analysis.effects.columns import distinct_rows, named_column, usual_columns
from gpuhet.analysis.table import code_names, numeric_column
from gpuhet.core.errors import InputError, did_you_mean
from gpuhet.core.names import as_name, find_column, listed, natural_key

ColumnNames = str | Sequence[str] | None

MIN_CELLS_PER_REPLICATE = 2  # on average; a column with fewer numbers the cells themselves
MAX_DOSES = 2000  # a column with more distinct values was measured, not pipetted
DEFAULT_COLUMNS = {"dose": "dose", "series": "compound"}  # these stand for any usual name
MAX_BLOCKS = 5000  # their equations take 200 MB
CAPPED_SHARE = 0.1  # of the wells at exactly the largest count: the table was cut to that size


@dataclass(frozen=True)
class Replicates:
    """The units of replication. Arrays have an entry for each, except `of_cell`."""

    table: pd.DataFrame  # the design columns, as text
    roles: dict[str, str]  # the column of "population", "plate", "dose" and so on
    of_cell: NDArray[np.int32]  # (cells,), -1 for a cell with no population
    cells: Codes
    fields: Floats | None  # None where the number of cells means nothing
    controls: tuple[str, ...]
    positives: tuple[str, ...]
    replicate: tuple[str, ...]
    block: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.table)

    def text(self, role: str) -> NDArray[Any]:
        """Each replicate's value in the column of `role`; blank if there is no such column."""
        if role not in self.roles:
            return np.full(len(self), "", object)
        return np.asarray(self.table[self.roles[role]].to_numpy(object))

    def among(self, populations: Sequence[str]) -> Mask:
        """Which replicates belong to one of `populations`."""
        return np.asarray(pd.Index(self.text("population")).isin(populations))

    def labels(self, columns: Sequence[str]) -> NDArray[Any]:
        """Each replicate's values in `columns`, joined by slashes."""
        rows = self.table[list(columns)].to_numpy(object)
        return np.array(["/".join(filter(None, row)) for row in rows], object)

    def block_codes(self) -> list[Codes]:
        """For each column that pairs replicates, the number of each replicate's block."""
        return [combine(self.table[column]) for column in self.block]


def combine(*columns: Any) -> Codes:
    """Number the distinct combinations of some equally long columns, as they first appear."""
    codes = np.zeros(len(columns[0]), np.intp)
    for column in columns:
        values, distinct = pd.factorize(np.asarray(column), use_na_sentinel=False)
        codes = pd.factorize(codes * len(distinct) + values)[0]
    return codes


def find_replicates(
    cells: pd.DataFrame,
    *,
    features: Sequence[str],
    population: str,
    controls: Sequence[str],
    positives: Sequence[str],
    replicate: ColumnNames,
    block: ColumnNames,
    dose: str | None,
    series: str | None,
    wells: pd.DataFrame | None,
    notes: list[str],
) -> Replicates:
    """Read the design of an experiment from its cells. See `compare_to_controls`."""
    replicate_by = _named_columns(cells, replicate, "replicate")
    blocks = _named_columns(cells, block, "block")
    named = {"population": population, "dose": dose, "series": series}
    wanted = [*(replicate_by or ()), *(blocks or ())]
    rows, row_of_cell, roles = _read_design(cells, features, named, wanted)
    well_columns = _well_columns(rows, roles)
    rows, well_fields = _add_empty_wells(rows, wells, well_columns)
    row_cells = np.bincount(row_of_cell, minlength=len(rows))

    # In natural order, so that nothing depends on the order of the cells.
    order = np.lexsort([code_names(rows[c]).codes for c in [*rows, roles["population"]][::-1]])
    order = order[rows[roles["population"]].to_numpy()[order] != ""]
    if not len(order):
        raise InputError(f"The population column {population!r} is empty.")
    replicate_of_row = np.full(len(rows), -1, np.int32)
    rows, row_cells = rows.take(order), row_cells[order]
    populations = sorted(set(rows[roles["population"]]), key=natural_key)
    controls = _populations(controls, populations, "control")
    positives = _populations(positives, populations, "positive control")
    if both := set(controls) & set(positives):
        raise InputError(f"{listed(sorted(both))} cannot be both a control and a positive control.")

    paired = _crosses(rows, roles.get("donor"), rows[roles["population"]])
    if replicate_by is None:
        replicate_by = _default_replicate(rows, roles, well_columns, paired)
    elif roles.get("well") in replicate_by:  # A01 is another well on each plate
        replicate_by = list(dict.fromkeys([*well_columns, *replicate_by]))
    treated_by = [roles[role] for role in ("population", "series", "dose", "unit") if role in roles]
    if blocks is None:
        blocks = _default_blocks(rows, roles, replicate_by, treated_by, controls, paired)
    blocks = [column for column in blocks if rows[column].nunique() > 1]
    if sum(rows[column].nunique() for column in blocks) > MAX_BLOCKS:
        raise InputError(f"{listed(blocks)} gives over {MAX_BLOCKS:,} blocks; name another block.")
    codes = combine(*(rows[column] for column in [*treated_by, *replicate_by, *blocks]))
    replicate_of_row[order] = codes
    counts = np.bincount(codes, row_cells).astype(np.intp)
    if replicate is not None and counts[counts > 0].mean() < MIN_CELLS_PER_REPLICATE:
        raise InputError(
            f"{listed(replicate_by)} tells single cells apart, and cells are not replicates. "
            "Name the column of wells, samples or donors."
        )

    fields = None
    if well_fields is not None:
        fields = _total_fields(codes, rows[well_columns], well_fields[order])
    elif well_columns and not _capped(counts, row_cells, combine(rows[roles["population"]])):
        sites = [*well_columns, *([roles["site"]] if "site" in roles else [])]
        fields = _total_fields(codes, rows[sites], np.ones(len(rows)))
    if replicate is None and replicate_by and replicate_by != well_columns:
        notes.append(f"Replicates were told apart by {' and '.join(map(repr, replicate_by))}.")
    if block is None and (pairing := [c for c in blocks if c != roles.get("plate")]):
        notes.append(f"Replicates were compared within each {' and '.join(map(repr, pairing))}.")
    table = rows.iloc[np.unique(codes, return_index=True)[1]].reset_index(drop=True)
    of_cell = replicate_of_row[row_of_cell]
    return Replicates(
        table,
        roles,
        of_cell,
        counts,
        fields,
        controls,
        positives,
        tuple(replicate_by),
        tuple(blocks),
    )


def _read_design(
    cells: pd.DataFrame, features: Sequence[str], named: dict[str, str | None], wanted: list[str]
) -> tuple[pd.DataFrame, NDArray[np.int32], dict[str, str]]:
    """The distinct rows of the design's columns, each cell's row, and each role's column.

    The user's columns, `named` by role or otherwise `wanted`, are always read. One that only has a
    usual name is left out if it has too many values to be part of a design.
    """
    roles = usual_columns(cells, features)
    for role, name in named.items():
        if name is None:
            roles.pop(role, None)
        elif name != DEFAULT_COLUMNS.get(role):
            roles[role] = named_column(cells, name, role)
            wanted = [*wanted, roles[role]]
    limits = dict.fromkeys(roles.values(), len(cells) / MIN_CELLS_PER_REPLICATE)
    if "dose" in roles:
        limits[roles["dose"]] = min(limits[roles["dose"]], MAX_DOSES)
    rows, row_of_cell = distinct_rows(cells, limits | dict.fromkeys(wanted, math.inf))
    roles = {role: column for role, column in roles.items() if column in rows}
    if "dose" not in roles:
        roles = {role: column for role, column in roles.items() if role not in ("series", "unit")}
    return rows, row_of_cell, roles


def _well_columns(rows: pd.DataFrame, roles: dict[str, str]) -> list[str]:
    """The columns that tell wells apart; none if the table has no wells."""
    if not roles.keys() & {"well", "row"}:
        return []
    place = [roles[role] for role in ("plate", "well", "row", "column") if role in roles]
    for column in (roles[role] for role in ("batch", "repeat") if role in roles):
        if len(rows.drop_duplicates([column, *place])) > len(rows.drop_duplicates(place)):
            place.insert(0, column)  # the experiment was repeated under the same well names
    return place


def _total_fields(replicates: Codes, places: pd.DataFrame, fields: Any) -> Floats:
    """Add up each replicate's `fields`, counting each of its places once."""
    first = np.unique(combine(replicates, *places.to_numpy().T), return_index=True)[1]
    return np.bincount(replicates[first], fields[first]).astype(float)


def _capped(replicate_cells: Codes, row_cells: Codes, populations: Codes) -> bool:
    """Whether the table was cut to some number of cells for each replicate or population."""
    for counts in (replicate_cells, np.bincount(populations, row_cells)):
        tied = np.count_nonzero(counts == counts.max())
        # Two of a dozen wells often tie by chance, but seldom at a round number.
        least = 2 if counts.max() % 10 == 0 or len(counts) == 2 else 3
        if tied >= max(least, CAPPED_SHARE * len(counts)):
            return True
    return False


def _named_columns(cells: pd.DataFrame, names: ColumnNames, role: str) -> list[str] | None:
    if names is None:
        return None
    if names == "none" and "none" not in cells.columns:
        return []
    return [named_column(cells, n, role) for n in ([names] if isinstance(names, str) else names)]


def _populations(names: Sequence[str], populations: list[str], role: str) -> tuple[str, ...]:
    chosen = []
    for name in map(as_name, [names] if isinstance(names, str) else names):
        if (population := find_column(name, populations)) is None:
            hint = did_you_mean(name, populations) or f" The populations are {listed(populations)}."
            raise InputError(f"The {role} {name!r} is not a population.{hint}")
        chosen.append(population)
    return tuple(dict.fromkeys(chosen))


def _add_empty_wells(
    rows: pd.DataFrame, wells: pd.DataFrame | None, place: list[str]
) -> tuple[pd.DataFrame, NDArray[Any] | None]:
    """Append the wells that have no cells, and give the number of fields of each row's well."""
    if wells is None:
        return rows, None
    if not place or not {*place, "fields"} <= set(wells.columns):
        raise InputError("wells needs the cell table's plate and well columns, and 'fields'.")
    wells = wells[numeric_column(wells, "fields") > 0]
    shared = [column for column in rows if column in wells.columns]
    distinct, row_of_well = distinct_rows(wells, dict.fromkeys(shared, math.inf))
    listing = distinct.iloc[row_of_well].reindex(columns=rows.columns, fill_value="")
    keys = pd.MultiIndex.from_frame(listing[place])
    fields = pd.Series(numeric_column(wells, "fields"), keys).groupby(level=place).sum()
    empty = listing[~keys.isin(pd.MultiIndex.from_frame(rows[place]))]
    rows = pd.concat([rows, empty], ignore_index=True)
    counts = rows[place].merge(fields.rename("fields").reset_index(), how="left")["fields"]
    if counts.isna().any():
        missing = rows.loc[counts.isna(), place].agg("/".join, axis=1).unique()
        raise InputError(f"wells gives no fields for {listed(missing)}, which have cells.")
    return rows, counts.to_numpy()


def _crosses(rows: pd.DataFrame, column: str | None, groups: Any) -> bool:
    """Whether most of a column's values, such as donors, are seen in several of `groups`."""
    if column is None:
        return False
    pairs = pd.DataFrame({"value": rows[column], "group": groups}).drop_duplicates()
    return bool(pairs.loc[pairs["value"] != "", "value"].duplicated(keep=False).mean() >= 0.5)


def _default_replicate(
    rows: pd.DataFrame, roles: dict[str, str], well_columns: list[str], paired: bool
) -> list[str]:
    def repeats(role: str) -> bool:
        return role in roles and rows.groupby(roles["population"])[roles[role]].nunique().max() > 1

    # Where each donor got one treatment, more wells of that donor are no more evidence.
    if repeats("donor") and not (paired and well_columns):
        return [roles["donor"]]
    if well_columns:
        return well_columns
    where = [roles[role] for role in ("plate", "batch") if repeats(role)]
    return where + [roles[role] for role in ("repeat", "sample", "file") if repeats(role)][:1]


def _default_blocks(
    rows: pd.DataFrame,
    roles: dict[str, str],
    replicate_by: list[str],
    treated_by: list[str],
    controls: Sequence[str],
    paired: bool,
) -> list[str]:
    """The columns that pair replicates. One that is made of several is added to `rows`."""
    populations = rows[roles["population"]]
    blocks = [roles["donor"]] if paired else []
    if _crosses(rows, roles.get("line"), populations.mask(populations.isin(controls), "")):
        blocks.append(roles["line"])
    # One well or sample that holds several populations pairs them.
    if replicate_by and replicate_by[-1] not in (roles.get("repeat"), roles.get("batch")):
        name = "/".join(replicate_by)
        if name not in rows:
            rows[name] = rows[replicate_by[0]].str.cat(rows[replicate_by[1:]], sep="/")
        if _crosses(rows, name, populations):
            blocks.append(name)
    replicates = combine(*(rows[column] for column in [*treated_by, *replicate_by, *blocks]))
    shared = [roles[role] for role in ("plate", "batch") if role in roles]
    if roles.get("repeat") in replicate_by[:-1]:  # it stands for the plate
        shared.append(roles["repeat"])
    for column in shared:
        if combine(replicates, rows[column]).max() == replicates.max():  # it splits none
            blocks.append(column)
    return [column for column in dict.fromkeys(blocks) if column not in treated_by]
