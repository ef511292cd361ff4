"""Sample sheets, tables of barcodes, and the names in them."""

import pandas as pd
import pytest

from gpuhet import InputError
from gpuhet.experiment.platemap import read_platemap
from gpuhet.io.tables.read import read_table


def read(tmp_path, text):
    (tmp_path / "design.csv").write_text(text, "utf-8")
    return read_platemap(tmp_path / "design.csv")


@pytest.mark.parametrize("column", ["file", "File Name", "FCS file", "fcs_filename", "sample"])
@pytest.mark.parametrize("title", ["", "Sample,tubes of 3 May\n"])
def test_a_sample_sheet_has_a_row_for_each_file(tmp_path, column, title):
    rows = "run\xa01/a.fcs,wt,10 nM\n001,ko,1 uM\n-,-,-\nblank tube.fcs,,\n"
    sheet = read(tmp_path, f"{title}{column},population,dose\n{rows}")
    assert sheet["file"].tolist() == ["run 1/a.fcs", "001", "blank tube.fcs"]
    assert sheet["dose"].tolist() == ["10 nM", "1 uM", None]
    assert not {"well", "plate"} & set(sheet)


def test_a_sample_sheet_may_give_wells_and_totals(tmp_path):
    sheet = read(tmp_path, "file,well,dose\na.fcs,a1,n/a\nb.fcs,a1,2\nc.fcs,,3\nTotal,,5\n")
    assert sheet["well"].tolist() == ["A01", "A01", None]
    assert sheet["dose"].fillna(-1).tolist() == [-1, 2, 3]


def test_beside_wells_a_sample_is_no_file_and_blank_wells_stay(tmp_path):
    platemap = read(tmp_path, "well_position,sample,solvent\nA01,,DMSO\nA02,x,DMSO\nA - 3,,\n")
    assert list(platemap) == ["well", "sample", "solvent"]
    assert platemap["sample"].tolist() == [None, "x", None]


BARCODES = "Assay_Plate_Barcode,Plate_Map_Name,batch\n001,M.1,x\n002,M2,x\n003,M.1,y\n"


@pytest.mark.parametrize("kept", ["files", "sheets"])
def test_barcodes_are_followed_to_their_plate_maps(tmp_path, kept):
    (tmp_path / "maps").mkdir()
    (tmp_path / "maps/M.1.txt").write_text("plate_map_name\twell\tpopulation\nM.1\tA1\ta\n")
    (tmp_path / "M2.csv").write_text("population,1,2\nA,b,c\n")
    platemap = read(tmp_path, BARCODES)
    if kept == "sheets":
        with pd.ExcelWriter(tmp_path / "maps/all.xlsx") as book:
            for name, file in [("plates", "design.csv"), ("M.1", "maps/M.1.txt"), ("M2", "M2.csv")]:
                sheet = pd.read_csv(tmp_path / file, sep="[,\t]", dtype=str, engine="python")
                sheet.to_excel(book, sheet_name=name, index=False)
        platemap = read_platemap(tmp_path / "maps/all.xlsx")
    assert list(platemap) == ["plate", "well", "batch", "population"]
    expected = ["001 A01 x a", "002 A01 x b", "002 A02 x c", "003 A01 y a"]
    assert list(map(" ".join, platemap.to_numpy())) == expected


def test_a_doubtful_number_is_refused_in_a_map_that_a_barcode_leads_to(tmp_path):
    (tmp_path / "M1.csv").write_text("well;dose\nA01;1.250\nA02;2.500\n")
    with pytest.raises(InputError, match="decimal mark or a thousands"):
        read(tmp_path, "barcode,layout\n001,M1\n")


@pytest.mark.parametrize(
    ("text", "maps", "cause"),
    [
        (BARCODES, ["M2.csv"], "'M.1' was not found"),
        (BARCODES, ["M.1.csv", "M.1.txt", "M2.csv"], "could be any of 'M.1.csv', 'M.1.txt'"),
        ("barcode,layout\n1,M1\n1,M2\n", ["M1.csv", "M2.csv"], "1 A01 is given twice"),
        ("file,population\na.fcs,wt\na.fcs,ko\n", [], "file a.fcs is given twice"),
        ("file,population\na.fcs,wt\n,ko\n", [], r"line 3 \(ko\) names no file"),
    ],
)
def test_a_doubtful_design_is_refused_with_its_cause(tmp_path, text, maps, cause):
    for name in maps:
        (tmp_path / name).write_text(f"well,population\nA1,{name}\n")
    with pytest.raises(InputError, match=cause):
        read(tmp_path, text)


@pytest.mark.parametrize("reader", [read_platemap, read_table])
@pytest.mark.parametrize(
    ("names", "note"),
    [
        (["TP53", "4-Oct"], "Excel.*: '4-Oct'"),
        (["Sep-02", "01. Mrz"], "Excel.*'Sep-02'"),
        (["TP53", "2024-03-01"], "Excel.*'2024-03-01'"),
        (["TP53", "45352"], "Excel.*'45352'"),
        (["2.31E+19", "TP53"], r"Excel.*'2.31E\+19'"),
        (["DMSO", "dmso"], "'DMSO', 'dmso' differ only in case"),
        (["DMSO", "DMSO."], "differ only in"),
        (["OCT4", "MARCH1"], None),
        (["184A1", "4E10"], None),
        (["2024-03-01", "2024-03-08"], None),
        (["CD4+", "CD4-"], None),
    ],
)
def test_changed_names_are_pointed_out_and_kept(tmp_path, reader, names, note):
    (tmp_path / "t.csv").write_text("well,gene\nA01,{}\nA02,{}\n".format(*names))
    options = {"text": ["gene"]} if reader is read_table else {}
    table = reader(tmp_path / "t.csv", **options)
    assert table["gene"].tolist() == names
    notes = pd.Series(table.attrs["notes"], dtype=str)
    assert notes.str.contains(note).tolist() == [True] if note else notes.empty


@pytest.mark.parametrize("header", ["Wells", "Destination Well", "Position", "Vertiefung", ""])
@pytest.mark.parametrize("title", ["", "Screen of 3 May,by AB\n"])
def test_wells_are_known_under_any_header(tmp_path, header, title):
    platemap = read(tmp_path, f"{title}sample,{header},Spender\nx,A1,D1\ny,A2,D2\nz,B1,D3\n")
    assert platemap["well"].tolist() == ["A01", "A02", "B01"]
    assert list(platemap) == ["well", "sample", "Spender"]


def test_files_are_known_under_any_header(tmp_path):
    sheet = read(tmp_path, "Spender,Datei\nA1,a.fcs\nA2,b.fcs\nA3,c.fcs\n")
    assert sheet["file"].tolist() == ["a.fcs", "b.fcs", "c.fcs"]
