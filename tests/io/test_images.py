import struct

import cv2
import numpy as np
import pytest
import tifffile

from gpuhet import InputError
from gpuhet.io.images.listing import find_images
from gpuhet.io.images.read import read_field

PIXELS = np.random.default_rng(0).integers(0, 4096, (3, 2, 5, 24, 32), np.uint16)  # t, c, z, y, x
PLANE = PIXELS[0, 0, 0]


def only_image(folder):
    (field,) = find_images(folder, pattern="{well}_{channel}.*").fields
    return read_field(folder, field, "1")["1"]


@pytest.mark.parametrize(
    "options",
    [{"compression": c} for c in ("lzw", "zlib", "packbits", "zstd")]
    + [{"byteorder": ">"}, {"bigtiff": True}, {"tile": (16, 16)}],
)
def test_any_usual_tiff(tmp_path, options):
    tifffile.imwrite(tmp_path / "A01_1.tif", PLANE, **options)
    np.testing.assert_array_equal(only_image(tmp_path), PLANE)


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("conversion", [None, cv2.COLOR_GRAY2BGR, cv2.COLOR_GRAY2BGRA])
def test_grey_saved_as_colour_reads_as_grey(tmp_path, suffix, conversion):
    cv2.imwrite(
        tmp_path / f"A01_1.{suffix}", cv2.cvtColor(PLANE, conversion) if conversion else PLANE
    )
    np.testing.assert_array_equal(only_image(tmp_path), PLANE)


@pytest.mark.parametrize("kind", ["ome", "imagej"])
def test_stacks_are_projected_and_times_kept_apart(tmp_path, kind):
    described = {"axes": "TZCYX"}
    if kind == "ome":
        described |= {
            "Channel": {"Name": ["DAPI", "GFP"]},
            "PhysicalSizeX": 0.5,
            "PhysicalSizeY": 0.5,
        }
    tifffile.imwrite(
        tmp_path / "B02.tif", PIXELS.swapaxes(1, 2), metadata=described, **{kind: True}
    )
    listing = find_images(tmp_path)
    assert [(field.well, field.time) for field in listing.fields] == [("B02", t) for t in range(3)]
    np.testing.assert_array_equal(
        read_field(tmp_path, listing.fields[2], "2")["2"], PIXELS[2, 1].max(0)
    )
    if kind == "ome":
        assert (listing.channel_names, listing.pixel_size) == ({"1": "DAPI", "2": "GFP"}, 0.5)


def test_plates_in_subfolders(tmp_path):
    for plate in ("first", "second"):
        (tmp_path / plate / "Images").mkdir(parents=True)
        tifffile.imwrite(tmp_path / plate / "Images/r02c11f03p01-ch1sk1fk1fl1.tiff", PLANE)
    assert [field.key[:3] for field in find_images(tmp_path).fields] == [
        ("first", "B11", 3),
        ("second", "B11", 3),
    ]


def test_two_files_for_one_field_and_channel_are_an_error(tmp_path):
    for name in ("A01_1.tif", "a1_1.tif"):
        tifffile.imwrite(tmp_path / name, PLANE)
    with pytest.raises(InputError, match="both claim well A01"):
        only_image(tmp_path)


def test_a_huge_image_is_refused_from_its_header(tmp_path):
    path = tmp_path / "A01_1.tif"
    tifffile.imwrite(path, PLANE, compression="zlib", metadata=None)
    with tifffile.TiffFile(path) as tiff:
        places = [tiff.pages[0].tags[name].valueoffset for name in ("ImageWidth", "ImageLength")]
    content = bytearray(path.read_bytes())
    for place in places:
        struct.pack_into("<I", content, place, 60_000)
    path.write_bytes(content)
    with pytest.raises(InputError, match="too large: 60,000 x 60,000"):
        only_image(tmp_path)


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_a_truncated_image_is_named(tmp_path, suffix):
    content = cv2.imencode(f".{suffix}", PLANE)[1].tobytes()
    (tmp_path / f"A01_1.{suffix}").write_bytes(content[: len(content) // 2])
    with pytest.raises(InputError, match=f"A01_1.{suffix}"):
        only_image(tmp_path)
