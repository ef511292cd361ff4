"""File lists, as CellProfiler and people write them."""

import numpy as np
import pytest
import tifffile

from gpuhet import InputError
from gpuhet.io.images.listing import find_images
from gpuhet.io.images.read import read_field
from gpuhet.io.kind import source_kind
from tests.io.image_writers import save

PIXELS = np.random.default_rng(0).integers(1, 4096, (6, 2, 12, 16), np.uint16)


@pytest.fixture
def listed(tmp_path):
    for number, plane in enumerate(PIXELS[:, 0]):
        save(tmp_path / f"my images/{number}.tif", plane)

    def write(*lines, encoding="utf-8"):
        (tmp_path / "load_data.csv").write_text("\n".join(lines), encoding)
        assert source_kind(tmp_path / "load_data.csv") == "images"
        return find_images(tmp_path / "load_data.csv")

    return write


def pixels(listing, marker="DNA"):
    return [read_field(listing.root, field, [marker])[marker] for field in listing.fields]


@pytest.mark.parametrize(("delimiter", "encoding"), [(",", "utf-8-sig"), (";", "utf-16")])
def test_places_markers_and_metadata(listed, delimiter, encoding):
    lines = [
        "Screen of March",
        "FileName_DNA,PathName_DNA,FileName_IllumDNA,Metadata_Plate,Metadata_Well,Metadata_Site,"
        "Metadata_Drug,Metadata_PositionX",
        "0.tif,my images,illum.npy,007,b2,2,DMSO,0.1",
        "1.tif,my images,illum.npy,007,B02,1.0,,0.2",
        "",
        "2.tif,my images,illum.npy,008,r2c2,s1,NA,0.1",
    ]
    listing = listed(*(line.replace(",", delimiter) for line in lines), encoding=encoding)
    keys = [("007", "B02", 1, 0), ("007", "B02", 2, 0), ("008", "B02", 1, 0)]
    assert ([field.key for field in listing.fields], listing.channel_ids) == (keys, ("DNA",))
    np.testing.assert_array_equal(pixels(listing), PIXELS[[1, 0, 2], 0])
    assert listing.well_metadata == {
        ("007", "B02"): {"Drug": "DMSO"},
        ("008", "B02"): {"Drug": "NA"},
    }
    assert listing.skipped == (("illum.npy", "an illumination function"),)
    assert "Metadata_PositionX" in listing.notes[0]


def test_a_well_s_value_in_another_case_is_the_same_value(listed):
    rows = ["my images/0.tif,A01,dmso.", "my images/1.tif,A01,DMSO", "my images/2.tif,A02,taxol"]
    listing = listed("FileName_DNA,Metadata_Well,Metadata_Drug", *rows)
    assert list(listing.well_metadata.values()) == [{"Drug": "DMSO"}, {"Drug": "taxol"}]


def test_numbers_are_read_as_a_plate_map_s_are(listed):
    header = "FileName_DNA;Metadata_Well;Metadata_Dose"
    listing = listed(header, "my images/0.tif;A01;1.250", "my images/1.tif;A02;0,5")
    assert [well["Dose"] for well in listing.well_metadata.values()] == ["1250", "0.5"]
    with pytest.raises(InputError, match="decimal mark or a thousands"):
        listed(header, "my images/0.tif;A01;1.250", "my images/1.tif;A02;2.500")


def test_every_way_to_write_a_path_gives_one_from_the_list(listed, tmp_path):
    folder = tmp_path / "my images"
    paths = [
        (folder / "0.tif").as_uri(),
        f"file:{folder}/1.tif",
        folder / "2.tif",
        r"my images\3.tif",
    ]
    listing = listed("Image_URL_DNA,Metadata_Well", *(f"{path},A01" for path in paths))
    assert [(f.site, f.files) for f in listing.fields] == [
        (number + 1, (f"my images/{number}.tif",)) for number in range(4)
    ]


def test_series_and_frames(listed, tmp_path):
    with tifffile.TiffWriter(tmp_path / "all.ome.tif") as tiff:
        for field in PIXELS[:2]:
            tiff.write(field, metadata={"axes": "CYX", "PhysicalSizeX": 0.5})
    listing = listed(
        "FileName_DNA,Series_DNA,Frame_DNA,FileName_ER,Series_ER,Channel_ER,Metadata_Well",
        "all.ome.tif,1,1,all.ome.tif,1,0,A01",
        "all.ome.tif,0,2,all.ome.tif,0,0,A02",
    )
    assert listing.pixel_size == 0.5
    np.testing.assert_array_equal(pixels(listing, "ER"), PIXELS[[1, 0], 0])
    np.testing.assert_array_equal(
        read_field(tmp_path, listing.fields[0], ["DNA"])["DNA"], PIXELS[1, 1]
    )
    with pytest.raises(InputError, match="no frame 2"):
        pixels(listing)


def test_one_time_for_each_well_is_a_condition(listed):
    listing = listed(
        "FileName_DNA,Metadata_Row,Metadata_Col,Metadata_Time",
        "my images/0.tif,2,3,24h",
        "my images/1.tif,B,4,48h",
    )
    assert [field.key[1:] for field in listing.fields] == [("B03", 1, 0), ("B04", 1, 0)]
    assert [entry["Time"] for entry in listing.well_metadata.values()] == ["24h", "48h"]


def test_numbers_get_a_decimal_point_and_remarks_do_no_harm(listed):
    listing = listed(
        "FileName_DNA;Metadata_Well;Metadata_Dose;Remarks",
        "my images/0.tif;A01;0,5;checked",
        "my images/1.tif;A02;1.250,5;",
    )
    assert list(listing.well_metadata.values()) == [{"Dose": "0.5"}, {"Dose": "1250.5"}]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("my images/4.tif,A01,1,wt", "lines 2 and 6 are both of well A01, site 1"),
        ("my images/0.tif,A03,1,wt", "0.tif is listed twice"),
        ("my images/4.tif,A01,3,ko", "'wt' on line 3, but 'ko' on line 6"),
        ("my images/4.tif,14,1,wt", "line 6: '14' is not a well"),
        ("my images/4.tif,,1,wt", "line 6: it gives no well"),
        ("my images/4.tif,A03,1.5,wt", "must be a whole number"),
        ("my images/4.tif,A03,1,wt,more", "line 6 has 5 values"),
        (",A03,1,wt", "line 6: it names no image"),
        ("s3://bucket/4.tif,A03,1,wt", "not on this computer"),
        ("4.jpg,A03,1,wt", "4.jpg is not a TIFF"),
    ],
)
def test_a_faulty_row_is_named(listed, row, cause):
    rows = [f"my images/{n}.tif,A0{n // 2 + 1},{n % 2 + 1},wt" for n in range(4)]
    with pytest.raises(InputError, match=cause):
        listed("FileName_DNA,Metadata_Well,Metadata_Site,Metadata_Line", *rows, row)


def test_a_list_from_another_computer_is_refused(listed):
    with pytest.raises(InputError, match="none of its images exists"):
        listed("FileName_DNA,PathName_DNA", r"0.tif,D:\screen")


def test_a_table_of_cells_that_names_its_images_is_no_file_list(tmp_path):
    (tmp_path / "cells.csv").write_text("Metadata_Well,FileName_DNA,CD3\nA01,0.tif,7\n")
    assert source_kind(tmp_path / "cells.csv") == "tables"
