"""Real files from instruments and analysis tools."""

import numpy as np
import pytest
import tifffile

import gpuhet
from gpuhet.core.columns import measurement_columns
from gpuhet.experiment.platemap import read_platemap
from gpuhet.io.images.listing import find_images
from gpuhet.io.images.read import read_field


@pytest.mark.parametrize(
    ("source", "wells", "sites", "channels", "shape", "pixel_size", "library"),
    [
        ("arrayscan", ["D03"], [0], "012", (512, 512), None, ""),
        ("imagexpress", ["E07", "E08"], [1, 2], "123", (512, 512), 1.3668, ""),
        ("yokogawa_cv8000", ["D08", "E03", "F08"], [1, 2, 3, 4], "12", (2000, 2000), 0.325, ""),
        ("imagej", ["hela-cells"], [1], "123", (512, 672), 0.0515, ""),
        ("ome_tiff", ["multi-channel"], [1], "123", (167, 439), None, ""),
        ("ome_zarr", ["B03"], [0], "12", (1080, 1280), 0.1625, "zarr"),
        (
            "nd2/example-multichannel.nd2",
            ["example-multichannel"],
            [1],
            "1234",
            (256, 256),
            0.3234,
            "nd2",
        ),
        ("nd2/example-zstack.nd2", ["example-zstack"], [1], "1", (128, 128), 0.3234, "nd2"),
    ],
)
def test_images(data, source, wells, sites, channels, shape, pixel_size, library):
    if library:
        pytest.importorskip(library)
    listing = find_images(data / "formats" / source)
    assert [(f.well, f.site) for f in listing.fields] == [(w, s) for w in wells for s in sites]
    assert {field.channel_ids for field in listing.fields} == {tuple(channels)}
    assert listing.pixel_size == (pixel_size and pytest.approx(pixel_size, rel=1e-3))
    images = read_field(listing.root, listing.fields[0], channels)
    assert [image.shape for image in images.values()] == [shape] * len(channels)


def test_stacks_are_projected_and_channels_named(data):
    folder = data / "formats/yokogawa_cv8000"
    listing = find_images(folder)
    planes = [tifffile.imread(path) for path in folder.glob("*_D08_T0001F001*C02.tif")]
    assert len(planes) == 4
    np.testing.assert_array_equal(
        read_field(folder, listing.fields[0], "2")["2"], np.max(planes, 0)
    )

    nd2, folder = pytest.importorskip("nd2"), data / "formats/nd2"
    assert find_images(folder / "example-multichannel.nd2").channel_names["2"] == "DAPI"
    (field,) = find_images(folder / "example-zstack.nd2").fields
    np.testing.assert_array_equal(
        read_field(folder, field, "1")["1"], nd2.imread(folder / "example-zstack.nd2").max(0)
    )


@pytest.mark.parametrize(
    ("name", "layout", "fields", "wells", "sites", "channels"),
    [
        ("arrayscan", "ArrayScan", 73, 25, 3, 3),
        ("imagexpress_full_plate", "ImageXpress", 360, 60, 6, 5),
        ("incell_quoted_names", "IN Cell", 8, 8, 6, 6),
        ("opera_phenix_jump", "Opera Phenix or Operetta", 10, 10, 1, 8),
        ("scanr_embl", "ScanR", 72, 8, 9, 1),
        ("yokogawa_cv8000", "Yokogawa", 12, 3, 4, 2),
    ],
)
def test_file_names(data, tmp_path, name, layout, fields, wells, sites, channels):
    for line in (data / f"formats/file_names/{name}.txt").read_text().splitlines():
        path = tmp_path / line.strip("'\"/")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    listing = find_images(tmp_path)
    assert (listing.layout, len(listing.fields), len(listing.wells)) == (layout, fields, wells)
    assert (len({f.site for f in listing.fields}), len(listing.channel_ids)) == (sites, channels)
    used = [file for field in listing.fields for file in field.files]
    assert not [file for file in used if "thumb" in file or file.startswith(("DC_", "SC_"))]


@pytest.mark.parametrize(
    ("source", "rows", "wells", "sites"),
    [
        ("cellprofiler_csv", 289, {"D03"}, 1),
        ("cellprofiler_sqlite", 46, {"C06", "C07"}, 4),
        ("cellprofiler_two_header", 20, {"A01", "A02"}, 2),
        ("columbus", 4378, {"C08", "C09", "C12"}, 6),
        ("cytotable", 289, {"D03"}, 1),
        ("harmony", 715, {"A01", "B04", "C01"}, 5),
        ("fcs", 1800, set(), 0),
    ],
)
def test_tables(data, source, rows, wells, sites):
    cells = gpuhet.read_cells(data / "exports" / source)
    assert len(cells) == rows
    assert wells <= set(cells.get("well", ()))
    assert len(set(cells.get("site", ()))) == sites
    for word in (
        "Number_Object",
        "ImageNumber",
        "Location_",
        "Center_X",
        "Position",
        "Time",
        "tSNE",
    ):
        assert not [name for name in measurement_columns(cells) if word in name]


def test_populations_come_from_files_cell_types_or_a_plate_map(data):
    exports = data / "exports"
    assert gpuhet.read_cells(exports / "fcs")["population"].value_counts().tolist() == [900, 900]
    assert "CIOV1" in set(gpuhet.read_cells(exports / "harmony")["population"])
    platemap = read_platemap(exports / "cellprofiler_sqlite/platemap_NF1_CP.csv")
    cells = gpuhet.read_cells(exports / "cellprofiler_sqlite", columns=["well"]).merge(platemap)
    assert set(zip(cells["well"], cells["genotype"], strict=True)) == {
        ("C06", "WT"),
        ("C07", "Null"),
    }
    assert len(read_platemap(exports / "columbus/EX_01_metadata.csv")) == 10


def test_cellprofilers_files_join_as_cytotable_joins_them(data):
    names = [
        "Cells_AreaShape_Area",
        "Nuclei_Intensity_MeanIntensity_PH3",
        "Cytoplasm_AreaShape_Area",
    ]
    ours, theirs = (
        gpuhet.read_cells(data / "exports" / s, columns=names).sort_values(names)
        for s in ("cellprofiler_csv", "cytotable")
    )
    np.testing.assert_allclose(ours, theirs)
