"""Notice a sheet or file that repeats the cells of another, as a filtered copy does."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from gpuhet.core.columns import measurement_columns
from gpuhet.core.errors import InputError

COMPARED_COLUMNS = 4
MIN_ROWS = 20  # fewer could agree by chance
MOST = 0.9


def refuse_repeats(cells: pd.DataFrame, rows: Mapping[str, int]) -> None:
    """Check `cells`, which are the tables named in `rows`, end to end."""
    values = cells[measurement_columns(cells)[:COMPARED_COLUMNS]]
    if values.empty:
        return
    names, sizes = list(rows), np.array(list(rows.values()))
    keys = pd.DataFrame(
        {
            "table": np.repeat(np.arange(len(sizes)), sizes),
            "row": pd.util.hash_pandas_object(values, index=False).to_numpy(),
        }
    ).drop_duplicates()
    # Coarse values recur anywhere, so only tables whose own rows differ can tell.
    distinct = np.bincount(keys["table"], minlength=len(sizes))
    keys = keys[((distinct >= MOST * sizes) & (sizes >= MIN_ROWS))[keys["table"]]]
    keys = keys.assign(first=keys.groupby("row", sort=False)["table"].transform("first"))
    shared = keys[keys["first"] != keys["table"]].value_counts(["first", "table"])
    for (first, second), count in shared.items():
        if count >= MOST * min(sizes[first], sizes[second]):
            raise InputError(
                f"{count:,} cells are in both {names[first]} and {names[second]}, and would be "
                "counted twice. Keep one of the two."
            )
