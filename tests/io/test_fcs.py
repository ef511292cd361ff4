"""FCS files as the standard describes them, and as instruments bend it."""

import flowio
import numpy as np
import pytest

from gpuhet import InputError
from gpuhet.core.columns import measurement_columns
from gpuhet.io.kind import source_kind
from gpuhet.io.tables.read import read_table
from tests.support.tables import fcs_bytes

RNG = np.random.default_rng(0)
TRUE = RNG.uniform(0, 1000, (50, 2)).astype("f4")
MIXED = (TRUE @ [[1, 0.2], [0.05, 1]]).astype("f4")
MATRIX = "2,FL1,FL2,1,0.2,0.05,1"


def read(tmp_path, content, **options):
    (tmp_path / "tube.fcs").write_bytes(content)
    return read_table(tmp_path / "tube.fcs", **options)


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("types", [("f4", "f4"), ("f8", "f8"), ("u2", "u2"), ("u1", "u4")])
@pytest.mark.parametrize("version", ["2.0", "3.0", "3.1"])
def test_values_are_flowios(tmp_path, version, types, order):
    columns = [RNG.integers(0, 256, 40).astype(order + kind) for kind in types]
    keywords = {"$P1R": "256", "$P2R": "100", "$P2G": "2.5", "$P1S": "CD4 | gated"}
    if types[0][0] == "u":
        keywords["$P1E"] = "4,0"
    cells = read(tmp_path, fcs_bytes(columns, keywords, version=version))
    expected = flowio.FlowData(tmp_path / "tube.fcs").as_array()
    np.testing.assert_allclose(cells[["CD4 | gated", "FL2"]], expected, rtol=1e-6)


def test_each_channel_has_its_own_type_and_large_integers_stay_exact(tmp_path):
    columns = [TRUE[:, 0], np.arange(50, dtype="u4") + 2**30 + 1]
    keywords = {"$P2DATATYPE": "I", "$P2R": str(2**32)}
    cells = read(tmp_path, fcs_bytes(columns, keywords, version="3.2"))
    np.testing.assert_array_equal(cells[["FL1", "FL2"]].T, columns)


@pytest.mark.parametrize(("order", "value"), [("1,2,3", 0x030201), ("3,2,1", 0x010203)])
def test_integers_of_three_bytes(tmp_path, order, value):
    keywords = {"$PAR": "1", "$P1B": "24", "$P1R": str(2**24), "$BYTEORD": order}
    cells = read(tmp_path, fcs_bytes(np.uint8([[1], [2], [3]]), keywords))
    assert cells["FL1"].tolist() == [value]


@pytest.mark.parametrize(
    "options",
    [
        {"keywords": {"$SPILLOVER": MATRIX}},
        {"keywords": {"SPILL": "2,FL2,FL1,1,0.05,0.2,1"}},
        {"keywords": {"$spillover": "2,1,2,100,20,5,100"}},
        {"keywords": {"$P1S": "", "$COM": "a|b|", "$SPILLOVER": MATRIX}},
        {"supplement": {"$SPILLOVER": MATRIX}},
        {"keywords": {"SPILL": MATRIX}, "stated_shift": (46, 46)},
        {"keywords": {"SPILL": MATRIX}, "header_shift": (0, 1), "stated_shift": (0, 1)},
        {"keywords": {"SPILL": MATRIX}, "header_shift": (-9, 0)},
        {"keywords": {"SPILL": MATRIX, "$TOT": None}, "version": "2.0"},
    ],
)
def test_compensation_wherever_the_matrix_and_the_events_are(tmp_path, options):
    content = fcs_bytes(MIXED.T, **options)
    np.testing.assert_allclose(read(tmp_path, content)[["FL1", "FL2"]], TRUE, atol=1e-3)
    alone = read(tmp_path, content, measured=["FL2"], spare=0)
    assert list(alone) == ["population", "FL2"]
    np.testing.assert_allclose(alone["FL2"], TRUE[:, 1], atol=1e-3)
    np.testing.assert_array_equal(read(tmp_path, content, compensate=False)[["FL1", "FL2"]], MIXED)


@pytest.mark.parametrize(
    ("keywords", "note"),
    [
        ({"$SPILLOVER": "2,FL1,FL2"}, "has no values: 'tube.fcs'"),
        ({"$SPILLOVER": MATRIX, "$P1N": "FJComp-FL1"}, "when exported"),
        ({"$COMP": "2,1,0.2,0.05,1"}, "was not applied"),
    ],
)
def test_values_that_stay_uncompensated_are_noted(tmp_path, keywords, note):
    cells = read(tmp_path, fcs_bytes(MIXED.T, keywords))
    np.testing.assert_array_equal(cells.iloc[:, 1:], MIXED)
    assert note in " ".join(cells.attrs["notes"])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (fcs_bytes(TRUE.T)[:-80], "cut short: it holds 40 of its 50 events"),
        (fcs_bytes(TRUE.T)[:100], "cut short, within its keywords"),
        (fcs_bytes(TRUE.T, more=True), "data set 2 is missing"),
        (fcs_bytes(TRUE.T, {"$TOT": "30"}), "30 events, but sets aside room for 50"),
        (fcs_bytes(0 * TRUE.T, stated_shift=(8, 8)) + bytes(8), "either could be right"),
        (fcs_bytes(TRUE.T, {"$MODE": "U"}), "histograms"),
        (fcs_bytes(TRUE.T, {"$DATATYPE": "A"}), "type 'A'"),
        (fcs_bytes(TRUE.T, {"$BYTEORD": "3,4,1,2"}), "byte order"),
        (fcs_bytes(TRUE.T, {"$PAR": None}), r"lacks the keyword \$PAR"),
        (fcs_bytes(TRUE.T, {"SPILL": "2,FL1,FL9,1,0.2,0,1"}), "'FL9'.*compensation off"),
        (fcs_bytes(TRUE.T, {"SPILL": "2,FL1,FL2,1,1,1,1"}), "cannot be inverted"),
        (fcs_bytes(TRUE.T, {"SPILL": "2,FL1,FL2,1,0.2"}), "not 2 by 2"),
        (fcs_bytes(TRUE[:0].T), "no events"),
        (b"CD3,CD4\n1,2\n", "no FCS header"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_the_cause(tmp_path, content, cause):
    with pytest.raises(InputError, match=f"tube.fcs.*{cause}"):
        read(tmp_path, content)


def test_a_plate_in_one_file(tmp_path):
    first = fcs_bytes(TRUE[:20].T, {"GTI$WELL": "A1"}, more=True)
    first += fcs_bytes(TRUE[:0].T, {"WELL ID": "A2"}, more=True)
    cells = read(tmp_path, first + fcs_bytes(TRUE[20:].T, {"$WELLID": "B02"}))
    assert cells["well"].tolist() == cells["population"].tolist() == ["A01"] * 20 + ["B02"] * 30
    np.testing.assert_array_equal(cells[["FL1", "FL2"]], TRUE)


def test_the_older_copy_of_an_acquisition_is_not_more_cells(tmp_path):
    coarse = fcs_bytes(TRUE.T.astype("u2"), version="2.0", more=True)
    np.testing.assert_array_equal(read(tmp_path, coarse + fcs_bytes(TRUE.T))[["FL1", "FL2"]], TRUE)


def test_a_gated_export_beside_its_tube_is_refused(tmp_path):
    (tmp_path / "tube.fcs").write_bytes(fcs_bytes(TRUE.T))
    (tmp_path / "export_tube_Live.fcs").write_bytes(fcs_bytes(TRUE[::2].T))
    with pytest.raises(InputError, match="25 cells are in both"):
        read_table(tmp_path)


@pytest.mark.parametrize(
    ("names", "places"),
    [
        (["Run1_B2_cells", "Run1_C12_cells"], ["B02", "C12"]),
        (["Specimen_001_A1_A01_001", "Specimen_001_A2_A02_002"], ["A01", "A02"]),
        (["01-Well-A1", "01-Well-B1"], ["A01", "B01"]),
        (["P1_A1", "P1_A2"], ["A01", "A02"]),
        (["P1_A01", "P1_B01", "P2_A01", "P2_B01"], ["P1 A01", "P1 B01", "P2 A01", "P2 B01"]),
        (["x/A1", "x/A2", "y/A1", "y/A2"], ["x A01", "x A02", "y A01", "y A02"]),
        (["Plate1_A01", "Plate2_B01"], ["Plate1 A01", "Plate2 B01"]),
        (["a01_p01", "b02_p01"], ["A01", "B02"]),
        (["r01c01", "r02c12"], ["A01", "B12"]),
        (["A1", "A2", "B1", "unstained"], ["A01", "A02", "B01"]),
        (["D1", "D2", "D3"], []),
        (["ko_D01", "ko_D02", "wt_D01", "wt_D02"], []),
        (["A01_first", "A01_second"], []),
        (["B6_A1_x", "C3_A2_x"], []),
        (["A01", "unstained"], []),
        (["CD4", "CD8"], []),
    ],
)
def test_wells_in_file_names_count_only_where_they_are_plain(tmp_path, names, places):
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / f"{name}.fcs").write_bytes(fcs_bytes(RNG.random((2, 1), "f4")))
    cells = read_table(tmp_path)
    roles = cells.filter(["plate", "well"]).dropna().to_numpy().tolist()
    assert list(filter(None, map(" ".join, roles))) == places
    assert cells.attrs["population_from_files"]
    assert list(cells.attrs["files"]) == cells["file"].tolist()


def test_plates_that_kept_the_cytometers_default_name_are_told_by_their_folders(tmp_path):
    keywords = {"PLATE NAME": "96 Well - U bottom", "WELL ID": "A01"}
    for folder in "xy":
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "a.fcs").write_bytes(fcs_bytes(RNG.random((2, 1), "f4"), keywords))
    assert read_table(tmp_path)["plate"].tolist() == ["x", "y"]


def test_files_are_known_by_their_first_bytes(tmp_path):
    for name, events in (("tube.001", TRUE), ("tube.002", MIXED), ("third", TRUE + 1)):
        (tmp_path / name).write_bytes(fcs_bytes(events.T, version="2.0"))
    (tmp_path / "settings.003").write_text("no events")
    assert source_kind(tmp_path) == source_kind(tmp_path / "third") == "tables"
    counts = read_table(tmp_path)["population"].value_counts().to_dict()
    assert counts == {"tube.001": 50, "tube.002": 50, "third": 50}


@pytest.mark.parametrize(
    ("first", "second", "markers"),
    [
        (["HLA-DR", "Ki67"], ["HLA_DR", "ki-67"], ["HLA-DR", "Ki67"]),
        (["CD3", "IFNg"], ["CD3 FITC", "IFN-\N{GREEK SMALL LETTER GAMMA}"], ["CD3", "IFNg"]),
        (["CD3", "CD4"], ["CD3", "141Pr_CD4"], ["CD3", "CD4"]),
        (["", ""], ["CD3", "CD4"], ["CD3", "CD4"]),
        (["CD3", "CD45"], ["CD3", "CD45RA"], ["CD3", "CD45", "CD45RA"]),
        (["CD3", "CD4"], ["CD4", ""], ["CD3", "CD4", "Pr141Di"]),
        (["FITC", "CD4"], ["CD3", "CD4"], ["FITC", "CD4", "CD3"]),
        (["CD3", "CD4"], ["CD4", "CD3"], ["CD3", "CD4"]),
    ],
)
def test_a_panels_stains_have_one_name_and_other_panels_stay_apart(
    tmp_path, first, second, markers
):
    for name, stains, events in (("a", first, TRUE), ("b", second, MIXED)):
        keywords = {"$P1N": "FITC-A", "$P2N": "Pr141Di", "$P1S": stains[0], "$P2S": stains[1]}
        (tmp_path / f"{name}.fcs").write_bytes(fcs_bytes(events.T, keywords))
    cells = read_table(tmp_path)
    assert measurement_columns(cells) == markers
    assert cells[markers].count().sum() == 200


SINGLE_STAINS = (TRUE * np.tile([[1, 0], [0, 1]], (25, 1))).astype("f4")


@pytest.mark.parametrize(
    ("keywords", "stored", "expected"),
    [
        ({"transformation": "custom", "$P1E": "4,1", "$P2G": "2"}, TRUE, TRUE),
        ({}, np.arcsinh(TRUE), np.arcsinh(TRUE)),
        ({"transformation": "applied"}, SINGLE_STAINS, SINGLE_STAINS),
        ({"$ORIGINALITY": "DataModified"}, SINGLE_STAINS, SINGLE_STAINS),
        ({"transformation": "applied"}, MIXED, TRUE),  # only read and written again
        ({"$P1R": "1000"}, MIXED / 100, TRUE / 100),  # a dim tube
    ],
)
def test_processed_values_are_not_compensated_again(tmp_path, keywords, stored, expected):
    cells = read(tmp_path, fcs_bytes(stored.T, keywords | {"SPILL": MATRIX}))
    np.testing.assert_allclose(cells[["FL1", "FL2"]], expected, atol=1e-3)


@pytest.mark.parametrize("value", ["a|b", "a|b|c", "a|b|c|d"])
@pytest.mark.parametrize("names", [("$SPILLOVER", "$WELLID"), ("SPILL", "WELL ID")])
def test_a_delimiter_that_was_not_doubled_loses_no_keyword(tmp_path, value, names):
    keywords = {"RECORD": value.replace("|", "~"), names[0]: MATRIX, names[1]: "B2"}
    content = fcs_bytes(MIXED.T, keywords).replace(keywords["RECORD"].encode(), value.encode())
    cells = read(tmp_path, content)
    assert set(cells["well"]) == {"B02"}
    np.testing.assert_allclose(cells[["FL1", "FL2"]], TRUE, atol=1e-3)


@pytest.mark.parametrize("wrong", ["header_shift", "stated_shift"])
@pytest.mark.parametrize("shift", [46, -8])
@pytest.mark.parametrize("tail", [b"\0", b" ", b"7"])
def test_of_two_offsets_that_fit_the_right_one_is_taken(tmp_path, wrong, shift, tail):
    content = fcs_bytes(TRUE.T, **{wrong: (shift, shift)}) + 50 * tail
    np.testing.assert_array_equal(read(tmp_path, content)[["FL1", "FL2"]], TRUE)


def test_padding_before_the_events_is_not_read(tmp_path):
    content = fcs_bytes(TRUE.T, stated_shift=(16, 16))
    content = content[: -TRUE.nbytes] + b" " * 16 + content[-TRUE.nbytes :]
    np.testing.assert_array_equal(read(tmp_path, content)[["FL1", "FL2"]], TRUE)


@pytest.mark.parametrize("kind", ["Time", "Index", "Classification"])
def test_a_channels_stated_type_can_say_that_it_is_no_marker(tmp_path, kind):
    keywords = {"$P1TYPE": "Raw Fluorescence", "$P2TYPE": kind}
    assert measurement_columns(read(tmp_path, fcs_bytes(TRUE.T, keywords))) == ["FL1"]
