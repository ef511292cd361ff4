"""What files say about themselves decides where an image belongs, and whether it is a stain."""

import itertools
import json

import numpy as np
import pytest
import tifffile
from scipy.ndimage import gaussian_filter

from gpuhet import InputError
from gpuhet.experiment.staining import well_stains
from gpuhet.io.images import tiles
from gpuhet.io.images.listing import find_images
from gpuhet.io.images.read import read_field
from gpuhet.pipeline.images.stages import load_field
from tests.io.image_writers import save
from tests.io.microscope_files import (
    lif_series,
    micro_manager_tag,
    write_czi,
    write_lif,
    write_nd2,
    write_ome,
    write_zarr,
)

PIXELS = np.random.default_rng(0).integers(1, 4096, (12, 2, 24, 32), np.uint16)


def contents(source):
    """Which of `PIXELS` each well, site and time point has."""
    listing = find_images(source)
    found = {}
    for field in listing.fields:
        image = np.stack(list(read_field(listing.root, field, field.channel_ids).values()))
        (found[field.key[1:]],) = np.flatnonzero((image == PIXELS).all(axis=(1, 2, 3)))
    return found


def markers(source):
    listing = find_images(source)
    stains = well_stains(listing, dict.fromkeys(listing.wells, {}), {}, None, [])  # noqa: RUF024
    return list(stains[listing.wells[0]].values())


def czi_scenes(path, numbers, scenes):
    blocks = [(PIXELS[s, c], (0, 100 * s), {"S": s, "C": c}) for s in numbers for c in (0, 1)]
    write_czi(path, blocks, scenes=scenes)


@pytest.mark.parametrize("group", ["<ArrayName>{}</ArrayName>", '<Shape Name="{}"/>'])
@pytest.mark.parametrize("numbers", [(0, 1, 2, 3), (1, 2, 3), (0, 3), (2,)])
def test_czi_scenes_go_by_their_index_to_their_wells(tmp_path, group, numbers):
    scenes = "".join(
        f'<Scene Index="{n}" Name="P{n % 2 + 1}">{group.format(f"B{n // 2 + 2}")}</Scene>'
        for n in (3, 1, 0, 2)
    )
    czi_scenes(tmp_path / "plate.czi", numbers, scenes)
    assert contents(tmp_path) == {(f"B0{n // 2 + 2}", n % 2 + 1, 0): n for n in numbers}


def test_czi_scenes_in_no_well_are_samples_or_sites(tmp_path):
    scenes = "".join(
        f'<Scene Index="{n}" Name="P{n}"><ArrayName>{name}</ArrayName></Scene>'
        for n, name in enumerate(["wt", "wt", "ko"])
    )
    czi_scenes(tmp_path / "a.czi", range(3), scenes)
    czi_scenes(tmp_path / "b.czi", (3, 4), "")
    expected = {("a/wt", 1): 0, ("a/wt", 2): 1, ("a/ko", 3): 2, ("b", 1): 3, ("b", 2): 4}
    assert {key[:2]: number for key, number in contents(tmp_path).items()} == expected


@pytest.mark.parametrize("name", ["Image001", "B2", "wt"])
@pytest.mark.parametrize("suffix", ["lif", "nd2", "ome.tif", "czi"])
def test_series_of_one_name_are_all_read(tmp_path, name, suffix):
    path = tmp_path / f"exp.{suffix}"
    if suffix == "lif":
        write_lif(path, *(lif_series(name, "CYX", field) for field in PIXELS[:3]))
    elif suffix == "nd2":
        write_nd2(path, PIXELS[:3], [(name, 0, 0)] * 3)
    elif suffix == "czi":
        czi_scenes(path, range(3), "".join(f'<Scene Index="{n}" Name="{name}"/>' for n in range(3)))
    else:
        write_ome(path, [(name, field[None], 2, "") for field in PIXELS[:3]])
    assert contents(tmp_path) == {("B02" if name == "B2" else "exp", n + 1, 0): n for n in range(3)}


def test_nd2_loops_keep_their_wells_times_and_planes(tmp_path):
    write_nd2(tmp_path / "screen.nd2", PIXELS, [("C3", 0, 0), ("B2", 0, 900)], times=2, depth=3)
    listing = find_images(tmp_path)
    assert [(f.well, f.time) for f in listing.fields] == [
        (w, t) for w in ("B02", "C03") for t in (0, 1)
    ]
    image = read_field(tmp_path, listing.fields[1], "2")["2"]
    np.testing.assert_array_equal(image, PIXELS[9:, 1].max(0))


@pytest.mark.parametrize("suffix", ["nd2", "czi", "ome.tif", "lif"])
@pytest.mark.parametrize("acquired", [2, 4])
def test_what_a_stopped_run_never_acquired_is_no_field(tmp_path, suffix, acquired):
    """Three wells were to be imaged twice."""
    path, wells = tmp_path / f"plate.{suffix}", ["B2", "B3", "B4"]
    done = [len(range(n, acquired, 3)) for n in range(3)]
    if suffix == "nd2":
        write_nd2(path, PIXELS[:acquired], [(well, 0, 0) for well in wells], times=2)
    elif suffix == "czi":
        blocks = [
            (PIXELS[n, c], (0, n % 3 * 100), {"S": n % 3, "T": n // 3, "C": c})
            for n, c in np.ndindex(acquired, 2)
        ]
        scenes = (f'<Scene Index="{n}"><Shape Name="{w}"/></Scene>' for n, w in enumerate(wells))
        write_czi(path, blocks, scenes="".join(scenes))
    elif suffix == "lif":
        write_lif(
            path, *(lif_series(wells[n], "TCYX", PIXELS[n:6:3], stored=done[n]) for n in range(3))
        )
    else:
        write_ome(path, [(wells[n], PIXELS[n:6:3], 2 * done[n], "") for n in range(3)])
    assert contents(tmp_path) == {(f"B0{n % 3 + 2}", 1, n // 3): n for n in range(acquired)}
    if suffix in ("nd2", "lif"):
        reasons = [reason for _, reason in find_images(tmp_path).skipped]
        assert reasons == ["planned, but never acquired"] * (6 - acquired)


def test_half_a_stack_or_a_blank_image_fails_and_is_no_loss_of_cells(tmp_path):
    write_nd2(tmp_path / "plate.nd2", PIXELS[:4], [("B2", 0, 0), ("B3", 0, 0)], depth=3)
    with pytest.raises(InputError, match="was the run stopped"):
        load_field(tmp_path, find_images(tmp_path).fields[1], "1")
    for name, kept in (("blank", [0, 0]), ("dark", [1, 0])):
        write_zarr(tmp_path / f"{name}.zarr", "cyx", PIXELS[0] * np.uint16(kept)[:, None, None])
    blank, dark = (find_images(tmp_path / f"{name}.zarr") for name in ("blank", "dark"))
    assert not load_field(dark.root, dark.fields[0], "2")["2"].any()
    with pytest.raises(InputError, match="never acquired"):
        load_field(blank.root, blank.fields[0], "1")


@pytest.mark.parametrize("axis", "λΛA")
def test_a_lif_s_scan_is_skipped_beside_its_fields(tmp_path, axis):
    scan = lif_series("Series001", f"{axis}YX", PIXELS[:3, 0], ["Green"])
    write_lif(tmp_path / "B02.lif", scan, lif_series("Series002", "CYX", PIXELS[5]))
    assert contents(tmp_path) == {("B02", 1, 0): 5}
    ((name, reason),) = find_images(tmp_path).skipped
    assert (name, reason[:11]) == ("B02.lif, series 1", "a scan of 3")


@pytest.mark.parametrize("suffix", ["lif", "czi", "ome.tif", "zarr"])
def test_a_scan_along_another_axis_is_not_taken_for_channels(tmp_path, suffix):
    path, scan = tmp_path / f"B02.{suffix}", PIXELS[:3, 0]
    if suffix == "lif":
        write_lif(path, lif_series("Series001", "λYX", scan, ["Green"]))
    elif suffix == "czi":
        write_czi(path, [(plane, (0, 0), {"Z": n}) for n, plane in enumerate(scan)], ["DAPI"])
        path.write_bytes(path.read_bytes().replace(b"Z\0\0\0", b"H\0\0\0"))  # planes become phases
    elif suffix == "zarr":
        write_zarr(path, ["lambda", "y", "x"], scan)
    else:
        tifffile.imwrite(path, scan, photometric="minisblack", metadata={"axes": "EYX"})
    with pytest.raises(InputError, match="a scan of 3"):
        find_images(tmp_path)


@pytest.mark.parametrize(
    ("runs", "expected"),
    [
        ([(0, 2), (1, 3)], [("B02", 1, 0), ("B02", 1, 1), ("B03", 1, 0), ("B03", 1, 1)]),
        ([(0, 1), (2, 3)], [("B02", 1, 0), ("B02", 2, 0), ("B03", 1, 0), ("B03", 2, 0)]),
    ],
)
def test_acquisitions_that_return_to_a_well_are_time_points(tmp_path, runs, expected):
    samples = [f'<WellSample ID="S{n}"><ImageRef ID="Image:{n}"/></WellSample>' for n in range(4)]
    plate = "".join(
        f'<Well Row="1" Column="{n + 1}">{samples[2 * n]}{samples[2 * n + 1]}</Well>'
        for n in (0, 1)
    )
    for run in runs:
        named = "".join(f'<WellSampleRef ID="S{n}"/>' for n in run)
        plate += f"<PlateAcquisition>{named}</PlateAcquisition>"
    images = [("", field[None], 2, "") for field in PIXELS[:4]]
    write_ome(tmp_path / "screen.ome.tif", images, plate=f"<Plate>{plate}</Plate>")
    assert contents(tmp_path) == {key: number for number, key in enumerate(expected)}


def test_files_that_all_name_one_channel_are_whole_fields(tmp_path):
    def write(name, channel):
        images = [(f"Pos{n}", PIXELS[n : n + 1, :1], 1, "") for n in (0, 1)]
        write_ome(tmp_path / name, images, channels=[f'Name="{channel}"'], notes=[{}])

    write("wt_MMStack.ome.tif", "DAPI")
    assert [field.site for field in find_images(tmp_path).fields] == [1, 2]
    write("ko_MMStack.ome.tif", "DAPI")
    assert len(find_images(tmp_path).fields) == 4
    write("ko_MMStack.ome.tif", "GFP")
    with pytest.raises(InputError, match="no layout"):
        find_images(tmp_path)


@pytest.mark.parametrize(
    "name",
    ["img_channel00{c}_position00{p}_time000000000_z000.tif", "img_000000000_{name}_000.tif"],
)
@pytest.mark.parametrize(
    ("folders", "places"),
    [
        (["B2-Site_0", "B2-Site_1", "B3-Site_0"], [("B02", 0), ("B02", 1), ("B03", 0)]),
        (["wt/Pos0", "wt/Pos1", "ko/Pos0"], [("wt", 1), ("wt", 2), ("ko", 1)]),
        (["wt_1", "wt_2", "ko_1"], [("wt", 1), ("wt", 2), ("ko", 1)]),
    ],
)
def test_micro_manager_s_folders_are_positions(tmp_path, name, folders, places):
    for (p, folder), (c, channel) in itertools.product(
        enumerate(folders), enumerate(["DAPI", "GFP"])
    ):
        save(tmp_path / folder / name.format(c=c, p=p, name=channel), PIXELS[p, c])
        summary = json.dumps({"ChNames": ["DAPI", "GFP"], "PixelSize_um": 0.65})
        (tmp_path / folder / "metadata.txt").write_text(f'{{"Summary": {summary}, "FrameKey')
    assert contents(tmp_path) == {(*place, 0): number for number, place in enumerate(places)}
    assert (markers(tmp_path), find_images(tmp_path).pixel_size) == (["DAPI", "GFP"], 0.65)


THREE = np.stack([*PIXELS[0], PIXELS[1, 0]])
NAMES = ["DAPI", "Lamp", "Y5"]
PROPERTIES = [
    ({"IlluminationType": "Transmitted"}, False),
    ({"IlluminationType": "Transmitted", "Fluor": "TL Brightfield"}, False),
    ({"ContrastMethod": "Phase"}, False),
    ({"ContrastMethod": "ObliqueIllumination"}, False),
    ({"ContrastMethod": "Other", "IlluminationType": "Epifluorescence"}, False),
    ({"ContrastMethod": "Other", "EmissionWavelength": "520"}, True),
    ({"ContrastMethod": "Brightfield", "Fluor": "EGFP"}, True),
    ({"ContrastMethod": "Fluorescence"}, True),
]


@pytest.mark.parametrize(("said", "is_stain"), PROPERTIES)
@pytest.mark.parametrize("kind", ["czi", "ome", "ome for each channel", "zarr"])
def test_transmitted_light_by_a_channel_s_properties(tmp_path, kind, said, is_stain):
    attributes = [f'Name="{name}"' for name in NAMES]
    attributes[1] += "".join(f' {key}="{value}"' for key, value in said.items())
    if kind == "czi":
        lamp = "Lamp", "".join(f"<{key}>{value}</{key}>" for key, value in said.items())
        blocks = [(plane, (0, 0), {"C": c}) for c, plane in enumerate(THREE)]
        write_czi(tmp_path / "B02.czi", blocks, ["DAPI", lamp, "Y5"])
    elif kind == "ome":
        write_ome(tmp_path / "B02.ome.tif", [("", THREE[None], 3, "")], channels=attributes)
    elif kind == "zarr":
        root = pytest.importorskip("zarr").open_group(tmp_path / "a.zarr", mode="w", zarr_format=2)
        root.attrs["bioformats2raw.layout"] = 3
        write_zarr(tmp_path / "a.zarr/0", "cyx", THREE, NAMES)
        (tmp_path / "a.zarr/OME").mkdir()
        channels = "".join(f"<Channel {text}/>" for text in attributes)
        (tmp_path / "a.zarr/OME/METADATA.ome.xml").write_text(f"<OME>{channels}</OME>")
    else:
        for c, plane in enumerate(THREE):
            images = [("", plane[None, None], 1, "")]
            write_ome(tmp_path / f"P_B02_s1_w{c}.ome.tif", images, channels=[attributes[c]])
    assert markers(tmp_path) == (NAMES if is_stain else ["DAPI", "Y5"])


@pytest.mark.parametrize("mask", [0x2, 0x12, 0x22, 0x1000201])
def test_transmitted_light_by_nikon_s_modality(tmp_path, mask):
    write_nd2(
        tmp_path / "B02.nd2", THREE[None], [], channels={"DAPI": 1, "Lamp": mask, "Y5": 0x101}
    )
    assert markers(tmp_path) == ["DAPI", "Y5"]


@pytest.mark.parametrize(
    ("colours", "order"),
    [("Blue Gray Gray", (0, 1, 2)), ("Blue Gray Gray", (1, 2, 0)), ("Cyan Gray Red", (0, 1, 2))],
)
def test_leica_s_channels_of_one_colour_keep_their_own_settings(tmp_path, colours, order):
    settings = [("Blue", "FLUO", "DAPI"), ("Gray", "TL-PH", "EMP"), ("Gray", "FLUO-DIC", "Y5")]
    form = '<WideFieldChannelInfo LUT="{}" ContrastingMethodName="{}" FluoCubeName="{}"/>'
    xml = f"<Attachment>{''.join(form.format(*settings[n]) for n in order)}</Attachment>"
    write_lif(tmp_path / "B02.lif", lif_series("a", "CYX", THREE, colours.split(), xml))
    assert markers(tmp_path) == ["DAPI", "Y5"]


def test_transmitted_light_by_a_confocal_s_detector(tmp_path):
    def setting(*active):
        detectors = "".join(
            f'<Detector Name="{name}" IsActive="{int(name in active)}"/>'
            for name in ("PMT 1", "HyD 2", "PMT Trans")
        )
        return f"<ATLConfocalSettingDefinition>{detectors}</ATLConfocalSettingDefinition>"

    steps = setting("PMT 1", "PMT Trans") + setting("HyD 2")
    xml = f"<LDM_Block_Sequential_List>{steps}</LDM_Block_Sequential_List>"
    xml = f"<Attachment>{setting('HyD 2')}{xml}</Attachment>"
    write_lif(tmp_path / "B02.lif", lif_series("a", "CYX", THREE, ["Blue", "Gray", "Red"], xml))
    assert markers(tmp_path) == ["Blue", "Red"]


@pytest.mark.parametrize("in_one_file", [True, False])
def test_transmitted_light_by_micro_manager_s_shutter(tmp_path, in_one_file):
    shutters = ["Spectra", "TIDiaLamp", "Spectra"]
    notes = [{"Channel": n, "Core-Shutter": s} for n, s in zip(NAMES, shutters, strict=True)]
    if in_one_file:
        channels = [f'Name="{name}"' for name in NAMES]
        write_ome(
            tmp_path / "a.ome.tif", [("", THREE[None], 3, "")], channels=channels, notes=notes
        )
    for c, plane in enumerate([] if in_one_file else THREE):
        name = f"Pos0/img_channel00{c}_position000_time000000000_z000.tif"
        save(tmp_path / name, plane, extratags=micro_manager_tag(notes[c]))
    assert markers(tmp_path) == ["DAPI", "Y5"]


SPECIMEN = gaussian_filter(np.random.default_rng(1).random((2, 70, 130)), (0, 2, 2))
SPECIMEN = (SPECIMEN * 60_000).astype(np.uint16)
CORNERS = [(y, x) for y in (0, 30) for x in (0, 40, 80)]  # of tiles of 40 x 50


def write_tiles(path, corners, stage):
    """`stage` turns a tile's corner into where the file says that the stage was."""
    pixels = np.stack([SPECIMEN[:, y : y + 40, x : x + 50] for y, x in corners])
    said = [stage(y, x) for y, x in corners]
    if path.suffix == ".czi":
        write_czi(
            path,
            [(t[c], at, {"C": c}) for t, at in zip(pixels, corners, strict=True) for c in (0, 1)],
        )
    elif path.suffix == ".lif":
        xml = "".join(f'<Tile PosX="{x * 5e-7}" PosY="{y * 5e-7}"/>' for y, x in said)
        xml = f'<Attachment Name="TileScanInfo">{xml}</Attachment>'
        write_lif(path, lif_series("TileScan 1", "MCYX", pixels, attachments=xml))
    elif path.suffix == ".nd2":
        write_nd2(path, pixels, [("", y, x) for y, x in said])
    else:
        planes = [f'<Plane PositionX="{x / 2}" PositionY="{y / 2}"/>' for y, x in said]
        write_ome(path, [("", t[None], 2, plane) for t, plane in zip(pixels, planes, strict=True)])


def mosaics(folder):
    return [
        np.stack(list(read_field(folder, f, "12").values())) for f in find_images(folder).fields
    ]


@pytest.mark.parametrize("suffix", ["czi", "lif", "nd2", "ome.tif"])
@pytest.mark.parametrize(
    "stage", [lambda y, x: (y + 900, x - 70), lambda y, x: (y, -x), lambda y, x: (-x, y)]
)
def test_overlapping_tiles_are_joined_however_the_camera_is_turned(tmp_path, suffix, stage):
    write_tiles(tmp_path / f"B02.{suffix}", CORNERS, stage)
    np.testing.assert_array_equal(mosaics(tmp_path), [SPECIMEN])


def test_a_large_mosaic_is_cut_and_its_gaps_get_the_background(tmp_path, monkeypatch):
    monkeypatch.setattr(tiles, "_MAX_SIDE", 70)
    write_tiles(tmp_path / "B02.czi", CORNERS[:-1], lambda y, x: (y, x))
    joined = np.concatenate(mosaics(tmp_path), axis=2)
    np.testing.assert_array_equal(joined[:, :40], SPECIMEN[:, :40])
    np.testing.assert_array_equal(joined[..., :90], SPECIMEN[..., :90])
    np.testing.assert_allclose(joined[:, 40:, 90:], SPECIMEN.mean(), rtol=0.05)


@pytest.mark.parametrize(
    "stage",
    [
        lambda y, x: (0, 0),
        lambda y, x: (y / 1000, x / 1000),
        lambda y, x: (y / 3, x / 3),
        lambda y, x: (2 * y, 2 * x),
    ],
)
def test_tiles_stay_apart_unless_stage_and_pixels_agree_that_they_overlap(tmp_path, stage):
    write_tiles(tmp_path / "B02.nd2", CORNERS, stage)
    expected = [SPECIMEN[:, y : y + 40, x : x + 50] for y, x in CORNERS]
    np.testing.assert_array_equal(mosaics(tmp_path), expected)
