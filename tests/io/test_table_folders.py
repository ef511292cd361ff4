"""One table of cells in every format and tool's layout, among side files, is the same cells."""

import gzip
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

from gpuhet import InputError
from gpuhet.io.tables.read import read_table, table_files
from tests.support.tables import fcs_bytes

MARKERS = ["CD3", "ECAD"]


def make_cells(rng):
    """Four wells of two sites each. The values are exact as text and in float32."""
    wells = rng.choice([f"{row}{column:02}" for row in "ABGH" for column in (1, 2, 12)], 4, False)
    fields = [(well, site) for well in wells for site in (1, 2)]
    rows = [
        (well, site, image, number)
        for image, (well, site) in enumerate(fields, 1)
        for number in range(1, rng.integers(12, 30))
    ]
    cells = pd.DataFrame(rows, columns=["well", "site", "image", "number"])
    return cells.assign(**{m: rng.integers(1, 1 << 18, len(cells)) / 8 for m in MARKERS})


def save(frame, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    frame.to_csv(path, index=False, **options)


def plain(cells):
    return cells[["well", "site", *MARKERS]]


def by_well(cells):
    for well, group in cells.groupby("well"):
        yield well, group[MARKERS].reset_index(drop=True).rename(lambda row: row + 1)


def in_one(suffix):
    def write(cells, folder, rng):
        path, table = folder / f"cells{suffix}", plain(cells)
        if suffix == ".parquet":
            table.to_parquet(path)
        elif suffix == ".xlsx":
            table.to_excel(path, index=False)
        elif suffix == ".sqlite":
            with closing(sqlite3.connect(path)) as database:
                table.to_sql("cells", database, index=False)
        else:
            save(table, path, **({"sep": ";", "decimal": ","} if suffix == ".txt" else {}))

    write.__name__ = suffix
    return write


def anndata_file(cells, folder, rng):
    anndata, sparse = pytest.importorskip("anndata"), pytest.importorskip("scipy.sparse")
    store = rng.choice([np.asarray, sparse.csr_matrix, sparse.csc_matrix])
    obs, var = cells[["well", "site"]].rename(str), pd.DataFrame(index=MARKERS)
    anndata.AnnData(store(cells[MARKERS].to_numpy()), obs, var).write_h5ad(folder / "cells.h5ad")


def partitioned_parquet(cells, folder, rng):
    plain(cells).to_parquet(folder / "cells", partition_cols=["well"])


def csv_for_each_well(cells, folder, rng):
    for well, table in by_well(cells):
        save(table, folder / f"run_{well}.csv")


def sheet_for_each_well(cells, folder, rng):
    with pd.ExcelWriter(folder / "cells.xlsx") as book:
        pd.DataFrame({"About": ["Stained on Monday"]}).to_excel(book, index=False)
        for well, table in by_well(cells):
            table.to_excel(book, sheet_name=well, index=False)


def fcs_for_each_well(cells, folder, rng):
    stains = {"$P1S": "CD3", "$P2S": "ECAD"}
    for well, table in by_well(cells):
        (folder / f"Specimen_001_{well}.fcs").write_bytes(fcs_bytes(table.to_numpy("f4").T, stains))
    control = fcs_bytes(rng.random((2, 30), "f4"))
    (folder / "Compensation Controls_Unstained Control.fcs").write_bytes(control)


def fcs_plate(cells, folder, rng):
    data_sets = [
        fcs_bytes(t.to_numpy().T, {"$P1S": "CD3", "$P2S": "ECAD", "$WELLID": well}, more=count < 3)
        for count, (well, t) in enumerate(by_well(cells))
    ]
    (folder / "plate.fcs").write_bytes(b"".join(data_sets))


def cellprofiler_tables(cells, rng):
    """Cells are numbered unlike their nuclei, and a nucleus has any number of puncta."""
    nuclei = cells.rename(columns={"image": "ImageNumber", "number": "ObjectNumber"})
    keys = ["ImageNumber", "ObjectNumber"]
    bodies = nuclei.assign(Parent_Nuclei=nuclei["ObjectNumber"], ObjectNumber=99 - cells["number"])
    puncta = bodies.loc[bodies.index.repeat(rng.integers(0, 4, len(cells)))].assign(Area=4.5)
    puncta["ObjectNumber"] = np.arange(len(puncta)) + 1
    images = nuclei[["ImageNumber", "well", "site"]].drop_duplicates()
    return {
        "Image": images.set_axis(["ImageNumber", "Metadata_Well", "Metadata_Site"], axis=1),
        "IntracellularPuncta": puncta[[*keys, "Area", "Parent_Nuclei"]],
        "Nuclei": nuclei[[*keys, "CD3"]],
        "Cells": bodies[[*keys, "ECAD", "Parent_Nuclei"]].sort_values(keys),
    }


def cellprofiler(cells, folder, rng):
    for name, table in cellprofiler_tables(cells, rng).items():
        save(table, folder / f"MyExpt_{name}.csv")
    (folder / "MyExpt_Experiment.csv").write_text(f'Key,Value\nPipeline,"{"x" * 200_000}"\n')


def cellprofiler_by_site(cells, folder, rng):
    for name, table in cellprofiler_tables(cells, rng).items():
        for image, rows in table.groupby("ImageNumber"):
            save(rows, folder / f"site {image}" / f"{name}.csv")
        save(table[:1], folder / "bare site" / f"{name}.csv")
    (folder / "bare site/Cells.csv").write_text("")


def cellprofiler_without_images(cells, folder, rng):
    for well, group in cells.groupby("well"):
        for name, table in list(cellprofiler_tables(group.reset_index(), rng).items())[1:]:
            save(table, folder / f"{well}_{name}.csv")


def cellprofiler_database(cells, folder, rng):
    with closing(sqlite3.connect(folder / "a #1 100%.db")) as database:
        for name, table in cellprofiler_tables(cells, rng).items():
            table.to_sql(f"MyExpt_Per_{name}", database, index=False)


def save_harmony(table, path):
    path.parent.mkdir(exist_ok=True)
    path.write_text("Plate Name\tP1\n\n[Data]\n" + table.to_csv(sep="\t", index=False))


def harmony_fields(cells):
    row, column = cells["well"].str[0].map(ord) - 64, cells["well"].str[1:].astype(int)
    fields = {"Row": row, "Column": column, "Timepoint": 0, "Field": cells["site"]}
    return pd.DataFrame(fields | {"Object No": cells["number"]})


def harmony(cells, folder, rng):
    for marker in MARKERS:
        table = harmony_fields(cells).assign(**{marker: cells[marker]})
        save_harmony(table, folder / f"Objects_Population - {marker} region.txt")
    means = table.groupby(["Row", "Column"], as_index=False)["ECAD"].mean()
    save_harmony(means, folder / "PlateResults.txt")
    (folder / "indexfile.txt").write_text("Row\tColumn\tURL\n1\t1\tx\n")


def steinbock(cells, folder, rng):
    for well, table in by_well(cells):
        table = table.rename_axis("Object").reset_index()
        save(table[["Object", "CD3"]], folder / f"intensities/{well}.csv")
        save(table[["Object", "ECAD"]][::-1], folder / f"regionprops/{well}.csv")
        pairs = pd.DataFrame({"Object": [1, 1, 2], "Neighbor": [2, 3, 1], "Distance": 1.5})
        save(pairs, folder / f"neighbors/{well}.csv")
    (folder / "panel.csv").write_text("channel,name,keep\nEr170,CD3,1\nGd158,ECAD,1\n")
    (folder / "images.csv").write_text("image,width_px\na.tiff,600\nb.tiff,600\n")


def mcmicro(cells, folder, rng):
    for well, table in by_well(cells):
        table = table.rename_axis("CellID").reset_index().assign(X_centroid=rng.random(len(table)))
        save(table, folder / f"quantification/{well}--unmicst_cell.csv")
        save(table.assign(CD3=0.5), folder / f"quantification/{well}--unmicst_nuclei.csv")
    (folder / "markers.csv").write_text("cycle,marker_name\n1,CD3\n1,ECAD\n")


LAYOUTS = [
    *map(in_one, [".csv", ".csv.gz", ".txt", ".xlsx", ".parquet", ".sqlite"]),
    *(anndata_file, partitioned_parquet, csv_for_each_well, sheet_for_each_well),
    *(fcs_for_each_well, fcs_plate, cellprofiler, cellprofiler_by_site, cellprofiler_database),
    *(cellprofiler_without_images, harmony, steinbock, mcmicro),
]
SIDE_FILES = {
    "README.txt": "Stained on Monday, imaged on 3 May.\n",
    "protocol.txt": "Fix for ten minutes\nWash twice\n",
    "platemap.csv": "well,population\nA01,wt\nA02,ko\n",
    "design.csv": "well,drug,density\nA01,x,1500\nA02,y,3000\n",
    "tubes.csv": "file,population,volume\na.csv,wt,1.5\nb.csv,ko,2.5\n",
    "means.csv": "population,CD3,ECAD\nwt,1.5,2.5\nko,3.5,4.5\n",
    "stats.csv": "population,dose,of,mean\n"
    + "".join(f"x,{d},{m},1.5\n" for d in "12" for m in "AB"),
    "lots.tsv": "supplier\tdilution\nx\t100\nx\t200\n",
    "nothing.csv": "",
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("write", LAYOUTS, ids=lambda write: write.__name__)
def test_every_layout_reads_back_as_the_same_cells(tmp_path, write, seed):
    rng = np.random.default_rng([seed, LAYOUTS.index(write)])
    cells = make_cells(rng)
    write(cells, tmp_path, rng)
    side_files = rng.permutation(list(SIDE_FILES))[: 5 * seed]
    for name in side_files:
        (tmp_path / name).write_text(SIDE_FILES[name])

    read = read_table(tmp_path)
    names = {f"{kind}_{m}": m for kind in ("Nuclei", "Cells") for m in MARKERS}
    read = read.rename(columns=names | {f"{m}_cell": m for m in MARKERS})
    ours, true = (sorted(t[["well", *MARKERS]].to_numpy().tolist()) for t in (read, cells))
    assert ours == true
    assert not read.filter(like="Puncta").columns.size

    skipped = {name.split(",")[0].rpartition("/")[2] for name, _ in read.attrs["skipped"]}
    used = {file.name for file in table_files(tmp_path)}
    assert skipped | used == {file.name for file in tmp_path.rglob("*") if file.is_file()}
    assert used.isdisjoint(side_files)
    assert str(tmp_path) not in " ".join(read.attrs["notes"])


@pytest.fixture
def cells():
    return make_cells(np.random.default_rng(0))


def selected_population(cells, folder):
    fields = harmony_fields(cells)
    save_harmony(fields.assign(All=cells["CD3"]), folder / "Nuclei.txt")
    save_harmony(fields.assign(Some=cells["CD3"])[::2], folder / "Nuclei Selected.txt")


def other_objects(cells, folder):
    for marker in MARKERS:
        table = harmony_fields(cells).drop(columns="Object No").assign(**{marker: cells[marker]})
        save_harmony(table, folder / f"{marker}.txt")


def second_evaluation(cells, folder):
    for count in (1, 2):
        table = harmony_fields(cells).assign(CD3=cells["CD3"] * count)[count:]
        save_harmony(table, folder / f"Evaluation{count}/Nuclei.txt")


def second_segmentation(cells, folder):
    table = cells[MARKERS].assign(CellID=cells.index + 1)
    save(table, folder / "a--unmicst_cell.csv")
    save(table[:50].assign(CD3=cells["ECAD"]), folder / "a--mesmer_cell.csv")


def normalised_copies(cells, folder):
    for well, table in by_well(cells):
        save(table, folder / f"raw/{well} x.csv")
        save(np.log(table), folder / f"logged/{well} x.csv")


def unnumbered_halves(cells, folder):
    for marker in MARKERS:
        save(cells[[marker]], folder / f"{marker}.csv")


def two_formats(cells, folder):
    save(plain(cells), folder / "cells.csv")
    plain(cells).to_parquet(folder / "cells.parquet")


def filtered_copy(cells, folder):
    plain(cells).to_parquet(folder / "cells.parquet")
    plain(cells)[::2].assign(score=0.5).to_parquet(folder / "gated.parquet")


def unrelated_objects(cells, folder):
    tables = cellprofiler_tables(cells, np.random.default_rng(0))
    for name, table in (("Image", "Image"), ("Worms", "Nuclei"), ("Eggs", "Nuclei")):
        save(tables[table], folder / f"{name}.csv")


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (selected_population, "Which table"),
        (other_objects, "same wells are in both"),
        (second_evaluation, "cells of the same fields are in both"),
        (second_segmentation, "Which table"),
        (normalised_copies, "formats or scales"),
        (unnumbered_halves, "share no measurement"),
        (two_formats, "several formats"),
        (filtered_copy, "cells are in both"),
        (unrelated_objects, "which of 'Eggs', 'Worms' are the cells"),
    ],
)
def test_tables_that_may_hold_the_same_cells_are_never_stacked(tmp_path, cells, write, cause):
    write(cells, tmp_path)
    with pytest.raises(InputError, match=cause):
        read_table(tmp_path)


@pytest.mark.parametrize("shared", [[], ["DNA"]])
def test_staining_sets_are_stacked(tmp_path, cells, shared):
    cells = cells.assign(population=cells["well"], cell_id=cells.index)
    for marker, rows in zip(MARKERS, (cells, cells[5:]), strict=True):
        table = rows.assign(DNA=rows[marker] + 1)[["population", "cell_id", marker, *shared]]
        save(table, tmp_path / f"{marker}.csv")
    assert read_table(tmp_path)[MARKERS].count().tolist() == [len(cells), len(cells) - 5]


def test_fields_that_a_column_tells_apart_are_stacked(tmp_path, cells):
    for day in (1, 2):
        table = harmony_fields(cells).assign(Day=day, CD3=cells["CD3"] * day)
        save_harmony(table, tmp_path / f"{day}.txt")
    assert len(read_table(tmp_path)) == 2 * len(cells)


def test_folders_with_the_same_wells_are_plates(tmp_path, cells):
    rng = np.random.default_rng(1)
    for plate in (1, 2):
        for well, table in cells.groupby("well"):
            save(plain(table).assign(CD3=rng.random(len(table))), tmp_path / f"p{plate}/{well}.csv")
    assert read_table(tmp_path)["plate"].value_counts().to_dict() == dict.fromkeys(
        ["p1", "p2"], len(cells)
    )


def test_cellprofilers_cells_of_two_populations_are_stacked(tmp_path, cells):
    table = cellprofiler_tables(cells, np.random.default_rng(0))["Cells"]
    save(table[:50], tmp_path / "wt_Cells.csv")
    save(table[50:], tmp_path / "wt_drug_Cells.csv")
    assert read_table(tmp_path)["population"].value_counts(sort=False).tolist() == [
        50,
        len(cells) - 50,
    ]


def test_an_empty_compressed_table_is_skipped(tmp_path):
    for name, text in (("a", "CD3,CD4\n1,2\n3,4\n"), ("b", ""), ("c", "CD3,CD4\n5,6\n7,8\n")):
        (tmp_path / f"{name}.csv.gz").write_bytes(gzip.compress(text.encode()))
    table = read_table(tmp_path)
    assert list(table["CD3"]) == [1, 3, 5, 7]
    assert [reason for _, reason in table.attrs["skipped"]] == ["it is empty"]


def save_statistic(folder, name, values):
    """As Imaris does: a title, and a file for each statistic and channel."""
    folder.mkdir(exist_ok=True)
    table = pd.DataFrame(values).assign(Unit="", Category="Surface", Time=1)
    text = table.rename_axis("ID").reset_index().to_csv(index=False)
    (folder / f"{name}.csv").write_text(f" \n{name}\n ==================== \n{text}")


def test_a_file_for_each_channel_is_joined_by_the_cells_numbers(tmp_path, cells):
    halves = {"ctrl": cells[:40].reset_index(), "drug": cells[40:80].reset_index()}
    for sample, half in halves.items():
        folder = tmp_path / f"{sample}_Statistics"
        save_statistic(folder, f"{sample}_Area", {"Area": half["CD3"] + 1})
        for channel, marker in enumerate(MARKERS, 1):
            values = {"Intensity Mean": half[marker][::-1], "Channel": channel, "Image": "Image 1"}
            save_statistic(folder, f"{sample}_Intensity_Mean_Ch={channel}_Img=1", values)
    read = read_table(tmp_path)
    assert read["population"].tolist() == ["ctrl"] * 40 + ["drug"] * 40
    np.testing.assert_array_equal(read.filter(like="Intensity"), cells[MARKERS][:80])
    np.testing.assert_array_equal(read["Area"], cells["CD3"][:80] + 1)


@pytest.mark.parametrize("sign", ["channel", "position"])
def test_channels_are_never_stacked_as_cells(tmp_path, cells, sign):
    for marker in MARKERS:
        shared = {"Channel": marker} if sign == "channel" else {"X": np.sin(cells.index)}
        save(
            pd.DataFrame({"ID": cells.index, "Mean": cells[marker], **shared}),
            tmp_path / f"{marker}.csv",
        )
    with pytest.raises(InputError, match=r"row for each 'Channel'|same 'X'"):
        read_table(tmp_path)


def test_a_marker_has_one_spelling_in_all_tables(tmp_path, cells):
    save(cells[MARKERS][:50].set_axis(["HLA-DR", "CD4+"], axis=1), tmp_path / "a.csv")
    save(cells[MARKERS][50:].set_axis(["HLA.DR", "CD4-"], axis=1), tmp_path / "b.csv")
    assert list(read_table(tmp_path))[-3:] == ["HLA-DR", "CD4+", "CD4-"]


def test_dates_may_be_saved_in_several_units(tmp_path, cells):
    for unit, half in (("ms", cells[:50]), ("ns", cells[50:])):
        date = pd.Timestamp("2024-03-01").as_unit(unit)
        half[MARKERS].assign(date=date).to_parquet(tmp_path / f"{unit}.parquet")
    assert read_table(tmp_path)["date"].tolist() == ["2024-03-01 00:00:00"] * len(cells)
