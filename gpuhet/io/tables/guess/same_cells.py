"""Join tables that measure the same cells, as steinbock's and MCMICRO's do.

Two tables are of one sample if their paths differ only in what tells their kinds apart
(intensities/a.csv, regionprops/a.csv) or in a compartment (a--unmicst_cell, a--unmicst_nuclei).
They are joined only if they also number exactly the same cells.
"""

import os
import re
from collections import Counter

from gpuhet.core.columns import is_measurement
from gpuhet.core.errors import InputError
from gpuhet.core.files import naming
from gpuhet.core.names import find_roles, listed
from gpuhet.io.tables.files import Part, common_folder
from gpuhet.io.tables.guess.side_tables import (
    cell_number,
    measurements,
    names_its_samples,
    sample_columns,
    size,
)
from gpuhet.io.tables.table import Columns, Reading, Table, key_index, renamed, take_rows

_COMPARTMENT = re.compile(
    r"(?:--[^-]*_|^|[-_ .])((?:cells?|nucle(?:i|us)|cyto(?:plasm)?)(?:ring)?(?:mask)?)$", re.I
)


def join_same_cells(parts: list[Part], reading: Reading) -> list[Part]:
    """Return parts that can be stacked: no two of them are known to hold the same cells."""
    samples: dict[object, list[Part]] = {}
    for part, words in zip(parts, _sample_words(parts), strict=True):
        numbered = cell_number(part.table.columns) and len(part.files) == 1
        samples.setdefault(words if numbered else part.name, []).append(part)
    parts = [part for members in samples.values() for part in _joined(members, reading)]
    largest = max(parts, key=size)
    for part in parts:
        apart = part is not largest and measurements(part).isdisjoint(measurements(largest))
        if apart and part.table.numeric and not names_its_samples(part):
            raise _ambiguity(
                largest, part, "share no measurement, and do not number the same cells"
            )
    return parts


def _ambiguity(one: Part, other: Part, cause: str) -> InputError:
    return InputError(
        f"{one.name} and {other.name} {cause}. They may hold the same cells or different ones. "
        "Which table or folder should be read? Name only that, or put different cells in one table."
    )


def _compartment(part: Part) -> str:
    return match[1] if (match := _COMPARTMENT.search(part.sheet or part.title)) else ""


def _sample_words(parts: list[Part]) -> list[tuple[str, ...]]:
    """Return the words of each table's path that name its sample."""
    root = common_folder(part.files[0] for part in parts)
    paths = []
    kinds: dict[frozenset[str], list[set[str]]] = {}
    for part in parts:
        folder = part.files[0].absolute().parent.relative_to(root)
        name = _COMPARTMENT.sub("", f"{part.title} {part.sheet}".strip())
        paths.append(re.findall(r"[^\W_]+", f"{folder} {name}"))
        kinds.setdefault(measurements(part), []).append(set(paths[-1]))
    uses = Counter(word for members in kinds.values() for word in set.union(*members))
    of_kind = {w for members in kinds.values() for w in set.intersection(*members) if uses[w] == 1}
    return [tuple(word for word in words if word not in of_kind) for words in paths]


def _joined(parts: list[Part], reading: Reading) -> list[Part]:
    """Return the tables of one sample as one part, or as they are if they hold different cells."""
    endings = (_COMPARTMENT.search(part.sheet or part.title) for part in parts)
    compartments = len({ending[0] for ending in endings if ending}) > 1
    if len(parts) == 1 or not (compartments or len(set(map(measurements, parts))) > 1):
        return parts
    first = parts[0].table
    shared = [name for name in first.columns if all(name in p.table.columns for p in parts)]
    if (number := cell_number(shared)) is None:
        return parts
    keys = [*sample_columns(shared), number]
    common = [] if compartments else [c for c in shared if c in first.numeric and is_measurement(c)]
    indexes = []
    for part in parts:
        with naming(part.name):
            indexes.append(key_index(part.table.read([*keys, *common]), [*keys, *common]))
    on_plate = bool(find_roles(keys).keys() & {"well", "row"})
    for part, index in zip(parts[1:], indexes[1:], strict=True):
        fewer, more = sorted((indexes[0], index), key=len)
        within = fewer.is_unique and more.is_unique and fewer.isin(more).all()
        if within and len(fewer) == len(more):
            continue
        if (within and on_plate) or (compartments and not names_its_samples(part)):
            raise _ambiguity(parts[0], part, f"number {len(indexes[0]):,} and {len(index):,} cells")
        return parts
    by_population = "population" in find_roles(keys) and not (on_plate or common or compartments)
    if by_population and indexes[0].droplevel(-1).value_counts().nunique() == 1:
        raise _ambiguity(
            parts[0], parts[1], "number as many cells in each population, as subsamples would"
        )
    reading.note("Tables of the same cells were joined by their column {}.", number)
    title = os.path.commonprefix([part.title for part in parts])  # noqa: RUF071 (not paths)
    if title != parts[0].title:
        title = re.sub(r"--[^-]*$|[-_ .]*[^-_ .]*$", "", title, count=1) or parts[0].title
    files = tuple(dict.fromkeys(part.files[0] for part in parts))
    return [Part(files, title, "", _side_by_side(parts, keys, common))]


def _side_by_side(parts: list[Part], keys: list[str], common: list[str]) -> Table:
    """Join by `keys`. A measurement that several tables have gains each one's compartment."""
    uses = Counter(name for part in parts for name in part.table.numeric if name not in common)
    tables = []
    for part in parts:
        suffix = _compartment(part) or part.sheet or part.files[0].parent.name
        names = {
            f"{name}_{suffix}" if uses[name] > 1 and is_measurement(name) else name: name
            for name in part.table.columns
        }
        tables.append(renamed(part.table, names))
    owner = {name: table for table in reversed(tables) for name in table.columns}
    numeric = [name for table in tables for name in table.numeric if name not in common]
    if twice := [name for name, n in Counter(numeric).items() if n > 1 and is_measurement(name)]:
        raise _ambiguity(
            parts[0], parts[1], f"are of one sample, whose tables repeat {listed(twice, 3)}"
        )

    def read(wanted: list[str]) -> Columns:
        cells = tables[0].read([*keys, *(name for name in wanted if owner[name] is tables[0])])
        for table in tables[1:]:
            if asked := [name for name in wanted if owner[name] is table]:
                other = table.read([*keys, *asked])
                columns = {name: other[name] for name in asked}
                cells |= take_rows(columns, key_index(other, keys), key_index(cells, keys))
        return cells

    columns = list(dict.fromkeys(name for table in tables for name in table.columns))
    return Table(columns, read, frozenset([*numeric, *common]))
