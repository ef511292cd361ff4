"""Join tables that measure the same cells, as steinbock's, MCMICRO's and Imaris's do.

Two tables are of one sample if their paths differ only in what tells their kinds apart
(intensities/a.csv, regionprops/a.csv) or in a compartment or channel (a--unmicst_cell,
a_Ch=2). They are joined only if they also number exactly the same cells.
"""

import re
from collections import Counter
from functools import reduce
from operator import and_

from gpuhet.core.columns import is_measurement
from gpuhet.core.errors import InputError
from gpuhet.core.files import naming
from gpuhet.core.names import find_roles, listed
from gpuhet.io.tables.files import Part, common_folder
from gpuhet.io.tables.guess.side_tables import cell_number, channel_column, sample_columns
from gpuhet.io.tables.table import Reading, Table, key_index

_COMPARTMENT = re.compile(
    r"(?:--[^-]*_|^|[-_ .])"
    r"((?:cells?|nucle(?:i|us)|cyto(?:plasm)?)(?:ring)?(?:mask)?$|ch(?:annel)?[-_ =]?\d+)",
    re.IGNORECASE,
)


def join_same_cells(parts: list[Part], reading: Reading) -> list[Part]:
    """Return parts that can be stacked: no two of them are known to hold the same cells."""
    samples: dict[tuple[str, ...], list[Part]] = {}
    for part, words in zip(parts, _sample_words(parts), strict=True):
        numbered = cell_number(part.table.columns) and len(part.files) == 1
        samples.setdefault(words if numbered else (part.name,), []).append(part)
    parts = [part for words in samples for part in _joined(samples[words], words, reading)]
    largest = max(parts, key=lambda part: part.size)
    for part in parts:
        apart = part is not largest and part.measurements.isdisjoint(largest.measurements)
        if apart and part.table.numeric and not part.names_its_samples:
            raise _ambiguity(largest, part, "share no measurement, nor the numbers of their cells")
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
    kinds: dict[frozenset[str], list[Counter[str]]] = {}
    for part in parts:
        folder = part.files[0].absolute().parent.relative_to(root)
        name = _COMPARTMENT.sub("", f"{part.title} {part.sheet}".strip())
        paths.append(Counter(re.findall(r"[^\W_]+", f"{folder} {name}")))
        kinds.setdefault(part.measurements, []).append(paths[-1])
    of_kind = {kind: reduce(and_, members) for kind, members in kinds.items()}
    return [
        tuple((words - of_kind[part.measurements]).elements())
        for part, words in zip(parts, paths, strict=True)
    ]


def _joined(parts: list[Part], words: tuple[str, ...], reading: Reading) -> list[Part]:
    """Return the tables of one sample as one part, or as they are if they hold different cells."""
    endings = (_COMPARTMENT.search(part.sheet or part.title) for part in parts)
    compartments = len({ending[0] for ending in endings if ending}) > 1
    if len(parts) == 1 or not (compartments or len({p.measurements for p in parts}) > 1):
        return parts
    first = parts[0].table
    shared = [name for name in first.columns if all(name in p.table.columns for p in parts)]
    if (number := cell_number(shared)) is None:
        return parts
    keys = [name for name in (*sample_columns(shared), number) if name != channel_column(shared)]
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
        if (within and on_plate) or (compartments and not part.names_its_samples):
            raise _ambiguity(parts[0], part, f"number {len(indexes[0]):,} and {len(index):,} cells")
        return parts
    by_population = "population" in find_roles(keys) and not (on_plate or common or compartments)
    if by_population and indexes[0].droplevel(-1).value_counts().nunique() == 1:
        raise _ambiguity(parts[0], parts[1], "have populations of one size, as subsamples would")
    reading.note("Tables of the same cells were joined by their column {}.", number)
    title = parts[0].title
    if any(part.title != title for part in parts):  # keep it up to its last word for the sample
        ends = [word.end() for word in re.finditer(r"[^\W_]+", title) if word[0] in words]
        title = title[: ends[-1]] if ends else _COMPARTMENT.sub("", title) or title
    files = tuple(dict.fromkeys(part.files[0] for part in parts))
    return [Part(files, title, "", _side_by_side(parts, keys, common), parts[0].format)]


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
        tables.append(part.table.renamed(names))
    numeric = [name for table in tables for name in table.numeric if name not in common]
    if twice := [name for name, n in Counter(numeric).items() if n > 1 and is_measurement(name)]:
        raise _ambiguity(parts[0], parts[1], f"are of one sample, and repeat {listed(twice, 3)}")
    same = {key: key for key in keys}
    return reduce(lambda cells, other: cells.joined(other, same, lambda *_: True), tables)
