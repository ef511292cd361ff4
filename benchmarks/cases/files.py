"""Reading tables and folders beside the plain library call."""

import re
import tempfile
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.csv
import pyarrow.parquet

import gpuhet
from benchmarks.harness import Case
from gpuhet.io.images.listing import find_images

CORES = None
MARKERS = {f"m{i}": f"pathway {i // 2}" for i in range(12)}


def same_values(ours, theirs):
    np.testing.assert_allclose(ours["m3"], theirs["m3"], rtol=1e-6)
    return "same values"


def table_cases(folder):
    import flowio

    cells = gpuhet.simulate_cells(40, 25_000, markers=MARKERS).cells.drop(columns="control")
    table = pyarrow.Table.from_pandas(cells.astype(dict.fromkeys(cells.columns[:3], str)))

    def case(name, rows, peer, read):
        path = folder / name
        return Case(
            "reading tables",
            f"{name.partition('.')[2]}, {rows:,} x 12",
            peer,
            partial(gpuhet.read_cells, path),
            partial(read, path),
            same_values,
            work=(rows, "rows"),
        )

    for name in ("t.csv", "t.csv.gz"):
        with pyarrow.output_stream(folder / name) as stream:
            pyarrow.csv.write_csv(table, stream)
        yield case(name, len(cells), "pyarrow", lambda path: pyarrow.csv.read_csv(path).to_pandas())
    pyarrow.parquet.write_table(table, folder / "t.parquet")
    yield case(
        "t.parquet", len(cells), "pyarrow", lambda p: pyarrow.parquet.read_table(p).to_pandas()
    )
    cells[:10_000].to_excel(folder / "t.xlsx", index=False)
    yield case("t.xlsx", 10_000, "pandas with calamine", partial(pd.read_excel, engine="calamine"))
    with (folder / "t.fcs").open("wb") as file:
        flowio.create_fcs(file, cells[list(MARKERS)].to_numpy().ravel(), list(MARKERS))
    yield case(
        "t.fcs",
        len(cells),
        "FlowIO",
        lambda p: pd.DataFrame(flowio.FlowData(p).as_array(), columns=list(MARKERS)),
    )
    if find_spec("anndata"):
        import anndata

        gpuhet.write_cells(cells, folder / "t.h5ad")
        yield case("t.h5ad", len(cells), "anndata", lambda path: anndata.read_h5ad(path).to_df())


def listing_case(folder):
    folder.mkdir()
    for row, column, site, channel in np.ndindex(16, 24, 65, 4):
        (
            folder / f"r{row + 1:02}c{column + 1:02}f{site + 1:02}p01-ch{channel + 1}sk1fk1fl1.tiff"
        ).touch()

    def by_pandas():
        names = pd.Series(sorted(path.name for path in folder.iterdir()), name="file")
        parts = names.str.extract(re.compile(r"r(\d+)c(\d+)f(\d+)p\d+-ch(\d+)")).astype(int)
        return dict(list(names.groupby([parts[0], parts[1], parts[2]])))

    def same_fields(ours, theirs):
        assert len(ours.fields) == len(theirs)
        return f"{len(theirs):,} fields"

    return Case(
        "listing images",
        "99,840 files",
        "pandas",
        partial(find_images, folder),
        by_pandas,
        same_fields,
    )


def cases(device):
    with tempfile.TemporaryDirectory() as name:
        yield from table_cases(Path(name))
        yield listing_case(Path(name, "images"))
