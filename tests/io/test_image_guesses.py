"""Series, copies and names that have, or seem to have, more than one reading."""

import numpy as np
import pytest
import tifffile

from gpuhet import InputError
from gpuhet.experiment.staining import nuclear_marker, well_stains
from gpuhet.io.images.listing import find_images
from gpuhet.io.images.read import read_field
from gpuhet.io.kind import source_kind
from tests.io.image_writers import hyperstack, save

PIXELS = np.random.default_rng(0).integers(1, 4096, (10, 2, 24, 32), np.uint16)
FIELD, PLANE = PIXELS[0], PIXELS[0, 0]


def planes(folder, *names):
    for name in names:
        save(folder / name, PLANE)


def fields(folder, *names):
    for name in names:
        hyperstack(folder / name, FIELD[None, :, None])


def series(path, *names, channels=None):
    with tifffile.TiffWriter(path, ome=True) as tiff:
        for number, name in enumerate(names):
            described = {"Channel": {"Name": channels[number]}} if channels else {}
            tiff.write(PIXELS[number], metadata={"axes": "CYX", "Name": name} | described)


def places(folder, pattern=None):
    return [f"{f.well}:{f.site}" for f in find_images(folder, pattern=pattern).fields]


def stains(listing, nuclei=None, **given):
    mapped = {well: {k.removeprefix("c"): v for k, v in given.items()} for well in listing.wells}
    return well_stains(listing, mapped, {}, nuclei, [])[listing.wells[0]]


@pytest.mark.parametrize(
    ("file", "names", "expected"),
    [
        ("exp", ["B2", "B3", "B2"], ["B02:1", "B02:2", "B03:1"]),
        ("exp", ["B2#0000", "B2#0001"], ["B02:0", "B02:1"]),
        ("exp", ["Scan 1/B/2/R1", "Scan 1/C/11/R1"], ["B02:1", "C11:1"]),
        ("exp", ["F1", "F2"], ["F01:1", "F02:1"]),
        ("B02", ["F1", "F2"], ["B02:1", "B02:2"]),
        ("B02", ["B02_0000", "B02_0001"], ["B02:1", "B02:2"]),
        ("exp", ["P1", "P2"], ["exp:1", "exp:2"]),
        ("exp", ["Scan/R1", "Scan/R2"], ["exp:1", "exp:2"]),
        ("exp", ["#1", "#2"], ["exp:1", "exp:2"]),
        ("exp", ["Image001", "Series002"], ["exp:1", "exp:2"]),
        ("exp", ["wt_1", "wt_2", "ko_1"], ["exp/ko:3", "exp/wt:1", "exp/wt:2"]),
        ("exp", ["clone1", "clone2"], ["exp/clone1:1", "exp/clone2:2"]),
        ("exp", ["no label", "label"], ["exp/label:2", "exp/no label:1"]),
        ("exp", ["Scan 1", "Scan 1_Merged"], ["exp:1"]),
    ],
)
def test_position_names(tmp_path, file, names, expected):
    series(tmp_path / f"{file}.ome.tif", *names)
    assert places(tmp_path) == expected


def test_one_file_of_a_channel_has_more_positions_than_the_rest(tmp_path):
    planes(tmp_path, "B01_DAPI.tif", "B03_DAPI.tif")
    with tifffile.TiffWriter(tmp_path / "B02_DAPI.tif", ome=True) as tiff:
        for plane in FIELD:
            tiff.write(plane)
    assert places(tmp_path, "{well}_{channel}.tif") == ["B01:1", "B02:1", "B02:2", "B03:1"]


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize("side", [24, 6])
def test_a_further_series_is_found_among_many_files(tmp_path, compression, side):
    """It is a second site if it is as large as the first, and else a thumbnail."""
    for sample in range(210):
        with tifffile.TiffWriter(tmp_path / f"{sample:03}_DAPI.tif", ome=True) as tiff:
            tiff.write(PLANE[:, :24], compression=compression)
            if sample == 100:
                tiff.write(PLANE[:side, :side], compression=compression)
    listing = find_images(tmp_path, pattern="{sample}_{channel}.tif")
    assert [f.well for f in listing.fields if f.site == 2] == ["100"] * (side == 24)
    assert [name for name, _ in listing.skipped] == ["100_DAPI.tif, series 2"] * (side == 6)


def test_a_name_and_positions_that_disagree_are_refused(tmp_path):
    series(tmp_path / "exp_D07.ome.tif", "B2", "B3")
    with pytest.raises(InputError, match="named for well D07, but its positions are in wells"):
        find_images(tmp_path)
    assert places(tmp_path, "{plate}.*") == ["B02:1", "B03:1"]


def test_a_site_whose_channels_are_in_another_order_fails(tmp_path):
    series(tmp_path / "B02.ome.tif", "1", "2", channels=[["DAPI", "GFP"], ["GFP", "DAPI"]])
    with pytest.raises(InputError, match="channel 1 is GFP, but DAPI elsewhere"):
        read_field(tmp_path, find_images(tmp_path).fields[1], "1")


@pytest.mark.parametrize("pages", [3, 10])
def test_unlabelled_pages_are_projected_only_if_said_to_be_z(tmp_path, pages):
    stack = PIXELS[:pages, 0]
    colour = {"photometric": "rgb", "planarconfig": "separate"} if pages == 3 else {}
    save(tmp_path / "B02_DAPI.tif", stack, **colour)

    def read(ending):
        listing = find_images(tmp_path, pattern="{well}_{channel}.tif" + ending)
        return [read_field(tmp_path, field, ["DAPI"])["DAPI"] for field in listing.fields]

    with pytest.raises(InputError, match=f"holds {pages} pages, and does not say"):
        read("")
    np.testing.assert_array_equal(read("#{z}"), [stack.max(0)])
    np.testing.assert_array_equal(read("#{time}"), stack)
    np.testing.assert_array_equal(read("#{site}"), stack)


def test_many_unlabelled_pages_are_channels_only_if_said_to_be(tmp_path):
    save(tmp_path / "B02.tif", PIXELS[:, 0])
    with pytest.raises(InputError, match="holds 10 pages"):
        find_images(tmp_path)
    assert len(find_images(tmp_path, pattern="{well}.tif#{channel}").channel_ids) == 10


def test_zarr_wells_that_may_count_from_0_or_1_are_refused(tmp_path):
    zarr = pytest.importorskip("zarr")
    zarr.open_group(tmp_path / "p.zarr", mode="w").attrs["plate"] = {"wells": [{"path": "1/1"}]}
    with pytest.raises(InputError, match="counts from 0 or from 1"):
        find_images(tmp_path)


def test_one_channel_in_two_actions_is_two_channels(tmp_path):
    planes(tmp_path, "P_B02_T0001F001L01A01Z01C01.tif", "P_B02_T0001F001L01A02Z02C01.tif")
    assert stains(find_images(tmp_path)) == {"1": "channel1", "1b": "channel1b"}
    planes(tmp_path, "P_B02_T0001F001L02A01Z03C01.tif")
    with pytest.raises(InputError, match="several timelines"):
        find_images(tmp_path)


@pytest.mark.parametrize(
    ("original", "copy"), [("raw", "corrected"), ("p1", "p1 - Copy"), ("p1", "p1/registered")]
)
@pytest.mark.parametrize("name", ["P_B02_s1_w1.tif", "cells.tif"])
def test_a_copied_folder_is_refused(tmp_path, original, copy, name):
    (fields if name == "cells.tif" else planes)(tmp_path, f"{original}/{name}", f"{copy}/{name}")
    with pytest.raises(InputError, match=f"'{copy}' looks like a copy"):
        find_images(tmp_path)


def test_a_pattern_says_that_folders_are_different_plates(tmp_path):
    planes(tmp_path, "mutant/B02_1.tif", "mutant_corrected/B02_1.tif")
    listing = find_images(tmp_path, pattern="{plate}/{well}_{channel}.tif")
    assert listing.plates == ("mutant", "mutant_corrected")
    assert "Is one a copy?" in listing.notes[0]


def test_a_folder_with_no_sibling_keeps_its_whole_name(tmp_path):
    planes(tmp_path, "run_corrected/timepoint0/P_t0_B02_s1_w1_z0.tif")
    assert find_images(tmp_path).plates == ("run_corrected/timepoint0",)


def test_masks_are_no_channel_unless_the_pattern_asks_for_them(tmp_path):
    names = ("DAPI", "CellMask", "Cell_Mask", "nuclei_labels", "Overlay")
    planes(tmp_path, *(f"B02_{name}.tif" for name in names))
    assert set(find_images(tmp_path, pattern="{well}_{channel}.tif").channel_ids) == set(names[:3])
    (field,) = find_images(tmp_path, pattern="{well}_nuclei_labels.tif").fields
    assert field.files == ("B02_nuclei_labels.tif",)


def test_samples_keep_their_names_but_not_their_masks(tmp_path):
    planes(tmp_path, "mutant.png", "mutant_corrected.png", "mutant_masks.png", "masks/mutant.tif")
    assert places(tmp_path, "**/{sample}.*") == ["mutant:1", "mutant_corrected:1"]


def test_tinted_channels_are_not_taken_for_whole_fields(tmp_path):
    for name, tint in {"DAPI": [0, 0, 1], "RFP": [1, 0.6, 0], "both": None}.items():
        colours = np.rint(PLANE[..., None] / 17 * tint) if tint else PIXELS[:3, 0].T // 17
        save(tmp_path / f"wt_{name}.png", colours.astype(np.uint8))
    with pytest.raises(InputError, match="Give a pattern"):
        find_images(tmp_path)


def test_colour_exports_are_neither_channels_nor_plates(tmp_path):
    planes(tmp_path, "B02_c1.tif", "B02_c2.tif")
    save(tmp_path / "B02_c1+2.tif", np.dstack([*FIELD, PLANE]), photometric="rgb")
    for name in ("B02_c1.tif", "B02_c2.tif"):
        save(
            tmp_path / "for the talk" / name,
            np.dstack([PLANE, PLANE, 0 * PLANE]),
            photometric="rgb",
        )
    listing = find_images(tmp_path, pattern="{well}_c{channel}.tif")
    assert listing.channel_ids == ("1", "2")
    for file in tmp_path.glob("*.tif"):
        save(tmp_path / "scan" / file.name, tifffile.imread(file))
        file.unlink()
    assert find_images(tmp_path, pattern="{well}_c{channel}.tif").plates == ("scan",)


def test_files_of_one_channel_need_no_pattern_where_wells_are_plain(tmp_path):
    planes(tmp_path / "wells", "Exp_B02.TIF", "Exp_B03.TIF")
    assert places(tmp_path / "wells") == ["B02:1", "B03:1"]
    planes(tmp_path / "counted", "cells_C01.tif", "cells_C02.tif")
    planes(tmp_path / "folders", "DAPI/B02.tif", "GFP/B02.tif")
    for folder in ("counted", "folders"):
        with pytest.raises(InputError, match="Give a pattern"):
            find_images(tmp_path / folder)


def test_numbered_wells_are_named_only_if_the_plate_is_known(tmp_path):
    planes(tmp_path, "W0014F0001T0001Z001C1.tif")
    assert places(tmp_path) == places(tmp_path, "W{well}F{site}T*.tif") == ["W0014:1"]
    assert places(tmp_path, "W{well96}F{site}T*.tif") == ["B02:1"]
    assert places(tmp_path, "W{well384}F{site}T*.tif") == ["A14:1"]
    with pytest.raises(InputError, match="not on the plate"):
        places(tmp_path, "W{well6}F{site}T*.tif")


def test_times_as_dates_and_a_pattern_that_does_not_fit(tmp_path):
    planes(tmp_path, "V_A1_2024y02m28d_23h30m.tif", "V_A1_2024y03m01d_00h00m.tif")
    first, second = find_images(tmp_path, pattern="V_{well}_{time}.tif").fields
    assert second.time - first.time == 24 * 60 + 30
    with pytest.raises(InputError, match=r"No image matches.*named like 'V_A1_2024y"):
        find_images(tmp_path, pattern="V_{well}_s{site}.tif")


@pytest.mark.parametrize(
    ("labels", "kept"),
    [
        (["DAPI", "GFP"], True),
        (["c:1/2 - exp.lif - Well B02", "c:2/2 - exp.lif - Well B02"], False),
        (["C1-cells", "C2-cells"], False),
        (["dapi.tif", "gfp.tif"], False),
    ],
)
def test_only_names_among_fiji_labels_are_markers(tmp_path, labels, kept):
    save(tmp_path / "B02.tif", FIELD, imagej=True, metadata={"axes": "CYX", "Labels": labels})
    markers = list(stains(find_images(tmp_path)).values())
    assert markers == (labels if kept else ["channel1", "channel2"])


def test_the_index_in_a_folder_above_names_channels_and_brightfield(tmp_path):
    planes(tmp_path, *(f"images/r03c05/r03c05f01p01-ch0{c}t01.tiff" for c in (1, 2, 3)))
    channels = {"HOECHST 33342": "Fluorescence", "Alexa 488": "Fluorescence", "Lamp": "Brightfield"}
    entries = "".join(
        f'<Entry ChannelID="{number}"><ChannelName>{name}</ChannelName><ChannelType>{kind}'
        '</ChannelType><ImageResolutionX Unit="m">3E-07</ImageResolutionX></Entry>'
        for number, (name, kind) in enumerate(channels.items(), 1)
    )
    (tmp_path / "images/index.xml").write_text(f'<Data xmlns="Harmony">{entries}</Data>')
    listing = find_images(tmp_path)
    assert listing.pixel_size == pytest.approx(0.3)
    assert stains(listing) == {"1": "HOECHST 33342", "2": "Alexa 488"}
    assert stains(listing, c1="DNA", c3="melanin") == {"1": "DNA", "3": "melanin"}


@pytest.mark.parametrize(
    ("name", "is_stain"),
    [(name, False) for name in ("Brightfield", "BF", "TL-20", "Phase contrast", "OrigHighZBF")]
    + [(name, True) for name in ("TL1A", "pH3", "S phase", "BFP", "DICER")],
)
def test_what_the_plate_map_calls_brightfield_is_no_stain(tmp_path, name, is_stain):
    planes(tmp_path, *(f"P_B02_s1_w{c}.tif" for c in (1, 2, 3)))
    listing = find_images(tmp_path)
    markers = stains(listing, c1="OrigDNA", c2="actin", c3=name)
    assert list(markers.values()) == ["OrigDNA", "actin", *[name] * is_stain]
    assert nuclear_marker(None, {("P", "B02"): markers}, listing) == "OrigDNA"


@pytest.mark.parametrize(
    ("files", "kind"),
    [
        ("img/a.tiff img/b.tiff masks/a.tiff intensities/a.csv panel.csv", "tables"),
        ("s/registration/s.ome.tif s/segmentation/u/cell.tif s/quantification/s.csv", "tables"),
        ("Expt_Image.csv Expt_Cells.csv a.tiff b.tiff c.tiff", "tables"),
        ("cells.csv a_cp_masks.tif b_cp_masks.tif outlines/a.png umap.png", "tables"),
        ("B02.tif B03.tif output/Expt_Image.csv output/Expt_Cells.csv", "images"),
        ("plate.ome.tif platemap.csv doses.csv", "images"),
        ("cells.csv settings.toml store/gpuhet-store labels/p/a.tif labels/p/b.tif", "tables"),
    ],
)
def test_images_are_told_from_tables(tmp_path, files, kind):
    for name in files.split():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(b"0" * (1000 if ".tif" in name else 10))
    assert source_kind(tmp_path) == kind
