"""A DataFrame as a table of cells."""

from collections.abc import Iterable

import pandas as pd

from gpuhet.core.errors import InputError
from gpuhet.core.names import column_key, header_name
from gpuhet.io.tables.frames import finish_frame, to_frame
from gpuhet.io.tables.roles import ROLES, names_before_export, settle_time, settle_wells, with_roles
from gpuhet.io.tables.table import Columns, Reading, Table, from_pandas, places


def tidy_table(frame: pd.DataFrame, text: Iterable[str] = ()) -> pd.DataFrame:
    """Give a DataFrame the roles and the text of a table that `read_table` has read.

    `frame` is not changed, and the result shares its measurements: replace a column of the
    result, and never write into one. The named levels of the index become columns.
    """
    if frame.empty:
        raise InputError("The DataFrame has no cells.")
    reading = Reading(frozenset(map(column_key, [text] if isinstance(text, str) else text)))
    levels = [name for name in frame.index.names if name is not None and name not in frame]
    arrays = [frame.index.get_level_values(level).array for level in levels]
    arrays += [series.array for _, series in frame.items()]
    names = [header_name(name) for name in (*levels, *frame.columns)]
    source = {name: arrays[place] for name, place in places(names, names).items()}

    def read(wanted: list[str]) -> Columns:
        return {name: from_pandas(pd.Series(source[name], copy=False)) for name in wanted}

    source = {original: source[name] for original, name in names_before_export(names).items()}
    table = with_roles(Table(list(source), read), reading)
    shared = {
        name: source[name]
        for name in table.columns
        if name in source and source[name].dtype.kind in "biufmM"
        if name not in ROLES and not reading.keeps_text(name)
    }
    columns = table.read([name for name in table.columns if name not in shared])
    converted = [name for name in table.columns if name in columns and name not in shared]
    tidied = to_frame(converted, {"the DataFrame": columns}, [len(frame)], reading)
    data = shared | {name: tidied[name].array for name in converted}
    cells = pd.DataFrame({name: data[name] for name in table.columns if name in data}, copy=False)
    settle_wells(cells, reading)
    settle_time(cells, reading)
    return finish_frame(cells, reading, [], {}, population_from_files=False)
