"""Cell tables and plate maps, as people save them."""

import gzip
import re

import numpy as np
import pandas as pd
import pytest

from gpuhet import InputError, read_cells, write_cells
from gpuhet.experiment.platemap import read_platemap

CLEAN = """\
plate,well,population,pAkt,dose
P1,A01,NA,1.25,1200.5
P1,A02,001,0.031,35
P1,B01,184A1,-2.5,
P2,AF48,Zürich,17.75,4000.25
"""
EXPECTED = {
    "plate": ["P1", "P1", "P1", "P2"],
    "well": ["A01", "A02", "B01", "AF48"],
    "population": ["NA", "001", "184A1", "Zürich"],
    "pAkt": [1.25, 0.031, -2.5, 17.75],
    "dose": [1200.5, 35, np.nan, 4000.25],
}
SAVED = {
    "clean": CLEAN.encode(),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ",").encode(),
    "tabs": CLEAN.replace(",", "\t").encode(),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "Windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "title": f"My screen, of 3 May\n\n{CLEAN}".encode(),
    "empty rows": CLEAN.replace("\nP1", "\n,,,,\n\nP1").encode(),
    "headers": CLEAN.replace("plate,well,population", " Plate ,WELL, Population").encode(),
    "wells": CLEAN.replace("A01", "a1").replace("B01", "B1").encode(),
    "a row of dashes": CLEAN.replace("dose\n", "dose\n,,,-,-\n").encode(),
    "quoted": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN).encode(),
    "thousands": CLEAN.replace("1200.5", '"1,200.5"').encode(),
    "full-width digits": CLEAN.replace(",35", ",\uff13\uff15").encode(),
    "accents apart": CLEAN.replace("ü", "u\N{COMBINING DIAERESIS}").encode(),
}


def assert_expected(table):
    for name, values in EXPECTED.items():
        np.testing.assert_array_equal(table[name].tolist(), values, name)


@pytest.mark.parametrize("read", [read_cells, read_platemap])
@pytest.mark.parametrize("way", SAVED)
def test_text_as_people_save_it(tmp_path, way, read):
    (tmp_path / "t.csv").write_bytes(SAVED[way])
    assert_expected(read(tmp_path / "t.csv"))


@pytest.mark.parametrize("read", [read_cells, read_platemap])
def test_excel(tmp_path, read):
    pytest.importorskip("openpyxl")
    pd.DataFrame(EXPECTED).to_excel(tmp_path / "t.xlsx", index=False, startrow=2)
    assert_expected(read(tmp_path / "t.xlsx"))


def test_a_workbooks_counts_stay_whole_beside_an_empty_row(tmp_path):
    cells = pd.DataFrame({"spots": [1, None, 3], "A": [1.5, None, 2.5]})
    cells.to_excel(tmp_path / "t.xlsx", index=False)
    pd.testing.assert_frame_equal(
        read_cells(tmp_path / "t.xlsx"), pd.DataFrame({"spots": [1, 3], "A": [1.5, 2.5]})
    )


@pytest.mark.parametrize("read", [read_cells, read_platemap])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", ["µ", "±±±", "1\N{RIGHT SINGLE QUOTATION MARK}200 µM", "37°C"])
def test_symbols_are_not_taken_for_another_encoding(tmp_path, read, encoding, name):
    (tmp_path / "t.csv").write_text(f"± µ,well,population\n1,A01,{name}\n", encoding)
    table = read(tmp_path / "t.csv")
    assert table[["± µ", "population"]].to_numpy().tolist() == [[1, name]]
    assert any("not UTF-8" in note for note in table.attrs["notes"]) == (encoding == "cp1252")


@pytest.mark.parametrize("read", [read_cells, read_platemap])
def test_beside_semicolons_another_value_must_show_what_a_point_is(tmp_path, read):
    for other, expected in (("0.5", 1.234), ("0,5", 1234)):
        (tmp_path / "t.csv").write_text(f"well;A;B\nA01;1.234;{other}\n")
        assert read(tmp_path / "t.csv")["A"].tolist() == [expected]
    (tmp_path / "t.csv").write_text("well;A;B\nA01;1.234;5\n")
    with pytest.raises(InputError, match="decimal mark or a thousands"):
        read(tmp_path / "t.csv")


def test_a_packed_plate_map_is_limited_by_its_contents(tmp_path):
    (tmp_path / "map.csv.gz").write_bytes(gzip.compress(b" " * (1 << 20)) * 65)
    with pytest.raises(InputError, match="limit of 64 MB"):
        read_platemap(tmp_path / "map.csv.gz")


def test_compressed_and_many_files(tmp_path):
    header, *rows = CLEAN.splitlines(keepends=True)
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress((header + "".join(rows[:3])).encode()))
    (tmp_path / "b.tsv").write_text((header + rows[3]).replace(",", "\t"), "utf-8")
    assert_expected(read_cells(tmp_path))
    assert list(read_cells(tmp_path, columns=["pAkt", "well"])) == ["pAkt", "well"]


@pytest.mark.parametrize("name", ["t.parquet", "t.csv", "t.csv.gz", "t.h5ad"])
def test_what_is_exported_reads_back(tmp_path, name):
    if name.endswith("h5ad"):
        pytest.importorskip("anndata")
    write_cells(pd.DataFrame(EXPECTED), tmp_path / name)
    assert_expected(read_cells(tmp_path / name))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("population,A\n", "no rows"),
        ('population,A\nx,"1,200"\ny,"3,400"\n', "decimal mark or a thousands"),
        ("population\tA\nx\t1.234\ny\t999\nz\t2.100\n", "decimal mark or a thousands"),
        ("population;A\nx;1.234\ny;12.345\n", "decimal mark or a thousands"),
        ("Plate,P1\npopulation,A\nx,1.5\ny,2.5\n", "remove the title"),
        ("population;A\nx;1.5\ny;2,5\n", "both a decimal point"),
        ("population,A\nx,1.5\ny,about 2\nz,3.5\nz,4.5\n", "'about 2'"),
        ("population,A\nx,1.5\ny,2,5\nz,3.5\n", "line 3"),
        ("population,A\nx,1.5\ny,(2.5)\nz,3.5-\nz,(4.5)\n", r"'\(2.5\)'"),
        ("A,B\n" + "1.5,2.5,\n" * 200 + "1.5,2.5,3.5\n", "line 202 has 3 values"),
        ("population,A,B\n" + "x y,1.5,2\n" * 99 + '"x y,1.5,2\n' + "z,2.5,3\n", "101 has a quote"),
        ("population,A,A\nx,1.5,2\n", "several columns are named 'A'"),
    ],
)
def test_an_ambiguous_table_is_refused_with_its_cause(tmp_path, text, message):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(InputError, match=f"t.csv.*{message}"):
        read_cells(tmp_path / "t.csv")


def test_fcs_is_compensated(tmp_path):
    import flowio

    true = np.random.default_rng(0).uniform(0, 1000, (50, 2))
    spillover = np.array([[1, 0.2], [0.05, 1]])
    with (tmp_path / "donor 1.fcs").open("wb") as file:
        text = {"spillover": "2,FL1,FL2,1,0.2,0.05,1"}
        flowio.create_fcs(file, (true @ spillover).ravel(), ["FL1", "FL2"], ["CD4", "CD8"], text)
    cells = read_cells(tmp_path / "donor 1.fcs")
    np.testing.assert_allclose(cells[["CD4", "CD8"]], true, atol=1e-3)
    assert set(cells["population"]) == {"donor 1"}


@pytest.mark.parametrize(
    "text",
    [
        "well,population\nA01,NA\nA02,001\nB01,x\n",
        "Row;Column;population\n1;1;NA\n1;2;001\n2;1;x\n",
        "row,col,population\nA,1,NA\na,02,001\nB,1,x\n",
        "population,1,2,3\nA,NA,001,\nB,x,,\n",
        "Population\n,1,2,3\nA,NA,001,\nB,x,,\nC,,,\n",
        ",1,2,5\nA,NA,001,\nseeded late,,,\nB,x,,\n\nLegend,,,\nx,a line,,\n",
    ],
)
def test_a_plate_map_as_a_list_or_a_grid(tmp_path, text):
    (tmp_path / "map.csv").write_text(text)
    found = read_platemap(tmp_path / "map.csv")[["well", "population"]]
    assert found.to_numpy().tolist() == [["A01", "NA"], ["A02", "001"], ["B01", "x"]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("well,population\nA1,x\nA01,y\n", "A01 is given twice"),
        ("well,population\nZZ99,x\n", "'ZZ99' is not a well"),
        ("well,control\nA1,maybe\n", "'maybe'"),
        (",1,2\nA,x,y\n,high,low\nB,x,y\n", "has no row"),
        ("name,population\na,x\n", "no wells"),
    ],
)
def test_a_bad_plate_map_is_refused_with_its_cause(tmp_path, text, message):
    (tmp_path / "map.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_platemap(tmp_path / "map.csv")


def test_a_grid_may_leave_columns_out(tmp_path):
    (tmp_path / "map.csv").write_text(",1,2,5,6\nA,a,b,c,d\nB,e,f,g,h\n")
    found = read_platemap(tmp_path / "map.csv")
    assert found["well"].tolist() == [f"{row}0{column}" for row in "AB" for column in "1256"]
    assert "".join(found["population"]) == "abcdefgh"


def test_sheets_are_put_together_unless_one_repeats_another(tmp_path):
    cells = pd.DataFrame({"population": "x", "A": np.random.default_rng(0).random(100)})
    for name, first in (("halves", cells[:50]), ("filtered", cells)):
        with pd.ExcelWriter(tmp_path / f"{name}.xlsx") as book:
            first.to_excel(book, sheet_name="one", index=False)
            cells[50:].to_excel(book, sheet_name="two", index=False)
    found = read_cells(tmp_path / "halves.xlsx")
    assert len(found) == 100
    assert "'one', 'two'" in found.attrs["notes"][0].replace(" and", ",")
    with pytest.raises(InputError, match=r"50 cells are in both .*'one' and .*'two'"):
        read_cells(tmp_path / "filtered.xlsx")


def test_a_table_without_the_others_populations_is_named(tmp_path):
    (tmp_path / "MCF7.csv").write_text("A\n1.5\n2.5\n")
    (tmp_path / "summary.csv").write_text("population,A\nMCF7,2.0\n")
    with pytest.raises(InputError, match=r"summary\.csv has .* but .*MCF7\.csv has none"):
        read_cells(tmp_path)


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text.replace(",\n", "\n"),  # as Excel leaves out an empty last column
        lambda text: text.replace("\nx,70.5", "\n \n# refocused here\nx,70.5"),
        lambda text: text.replace("x,70.5,", "x,70.5,,,"),
        lambda text: (
            text.replace("\nx,", '\n"x", ')
            .replace("population,", '"population", ')
            .replace(" A", ' "A"')
        ),
        lambda text: text.replace("x,1.5,", 'x,1.5,"two\nlines"'),
    ],
)
def test_uneven_lines_give_the_same_cells(tmp_path, edit):
    rows = "".join(f"{'x' if n < 99 else 'Zürich'},{n}.5,\n" for n in range(100))
    (tmp_path / "t.csv").write_text(edit(f"population,A,remark\n{rows}"), "cp1252")
    cells = read_cells(tmp_path / "t.csv")
    assert cells["A"].tolist() == [n + 0.5 for n in range(100)]
    assert cells["population"].tolist() == ["x"] * 99 + ["Zürich"]
