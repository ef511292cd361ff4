"""Names in other spellings, the pattern that a refusal offers, and patterns altered at random."""

import itertools
import random
import shlex
from contextlib import suppress

import numpy as np
import pytest

import gpuhet
from gpuhet import InputError
from gpuhet.io.images.guess.patterns import Pattern
from gpuhet.io.images.guess.placing import by_pattern
from gpuhet.io.images.listing import find_images
from tests.io.image_writers import GUID, NAMED_PLANES, Experiment, hyperstack, save

PLANE = np.random.default_rng(0).integers(1, 4096, (8, 8), np.uint16)


@pytest.mark.parametrize("layout", ["ImageXpress", "Yokogawa", "Opera Phenix", "IN Cell", "ScanR"])
@pytest.mark.parametrize("case", [str.lower, str.upper])
def test_an_instrument_s_names_in_another_case(tmp_path, layout, case):
    for place, plane in Experiment(
        ["B02", "C11"], np.ones((2, 2, 1, 2, 1, 4, 4), np.uint16)
    ).planes():
        save(tmp_path / case(NAMED_PLANES[layout].format(**place)), plane)
    save(tmp_path / case(f"P_B02_s1_w1_thumb{GUID}.tif"), PLANE)
    listing = find_images(tmp_path)
    assert [field.key[1:3] for field in listing.fields] == [
        (w, s) for w in ("B02", "C11") for s in (1, 2)
    ]
    assert [reason for _, reason in listing.skipped] == ["thumbnail"]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("A1_s1 A1_s2 B10_s1", "A01:1 A01:2 B10:1"),
        ("plate_a1 plate_b2", "A01:1 B02:1"),
        ("WellC3_Seq0001 WellC10_Seq0002", "C03:1 C10:1"),
        ("C1-f1 C1-f2", "C01:1 C01:2"),
        ("mouse_F1 mouse_M1", "mouse_F1:1 mouse_M1:1"),
        ("P1 P2", "P1:1 P2:1"),
    ],
)
def test_wells_need_no_padding_unless_they_could_be_counts(tmp_path, names, expected):
    for name in names.split():
        hyperstack(tmp_path / f"{name}.tif", np.stack([PLANE, PLANE])[None, :, None])
    assert [f"{f.well}:{f.site}" for f in find_images(tmp_path).fields] == expected.split()


@pytest.mark.parametrize(
    "form",
    [
        "scan_{well}_s{site}_{dye}.tif",
        "{well}-{site}-{dye}.png",
        "{dye}/{well}_{site}.tif",
        "{well}/fov{site}_ch{number}.tif",
        "2024 exp {well}f{site:02}c{number}.tif",
        "r0{row}c03/{site}_{dye}.tif",
        "{sample}_{site}_{dye}.tif",
        "C{number}-{sample}_pos{site}.tif",
        "{sample}/{dye} {site}.tif",
        "{sample}_xy{site}c{number}.tif",
    ],
)
def test_a_refusal_gives_a_pattern_that_fits(tmp_path, form):
    wells = [("B02", 2, "DMSO"), ("C03", 3, "taxol_10uM"), ("D10", 4, "ko")]
    for (well, row, sample), site, number in itertools.product(wells, (1, 2, 10), (1, 2)):
        dye = ["DAPI", "GFP"][number - 1]
        name = form.format(well=well, row=row, sample=sample, site=site, number=number, dye=dye)
        save(tmp_path / name, PLANE)
    for wrong in (None, "other_{well}.tif"):
        with pytest.raises(InputError, match="--pattern") as refusal:
            find_images(tmp_path, pattern=wrong)
        (pattern,) = shlex.split(str(refusal.value).partition("--pattern")[2])
        listing = find_images(tmp_path, pattern=pattern)
        assert (len(listing.wells), len(listing.channel_ids), listing.skipped) == (3, 2, ())
        assert [field.site for field in listing.fields] == [1, 2, 10] * 3


def test_init_starts_a_file_list_where_no_pattern_fits(tmp_path):
    names = ["=1+1.tif", "a.png", "first, try/b c d.tif"]
    for name in names:
        save(tmp_path / "images" / name, PLANE)
    for words in ("Wrote", "exists already"):
        with pytest.raises(InputError, match=f"file list.*{words}"):
            gpuhet.init(tmp_path / "images", out=tmp_path)
    listing = find_images(tmp_path / "file_list.csv")
    assert sorted(field.files for field in listing.fields) == [(f"images/{n}",) for n in names]


def test_altered_patterns_give_places_or_an_input_error():
    rng = random.Random(0)
    parts = "* ** **/ / _ . { } # #{z} \\ ( [ a 1 s tif {} {well} {well96} {row} {column} {site}"
    parts = [*parts.split(), "{plate}", "{sample}", "{channel}", "{time}", "{z}", "é", "٣", "\n"]
    examples = {
        "{plate}/*_{well}_s{site}_{channel}.tif": "p 1/exp_B02_s1_DAPI.tif",
        "**/r{row}c{column}*{z}.*#{time}": "a/b/r02c03p01.tiff",
        "*_{well96}_{time}.tif": "V_14_2024y02m28d_23h30m.tif",
    }

    def altered(text, pieces):
        for _ in range(rng.randrange(3)):
            at = rng.randrange(len(text) + 1)
            added = rng.choice(pieces) * rng.choice([0, 1, 1, 1, 30])
            text = text[:at] + added + text[at + rng.randrange(3) :]
        return text

    placed = 0
    for pattern, name in rng.choices(list(examples.items()), k=1500):
        with suppress(InputError):
            for image in by_pattern([altered(name, "a19_/.٣")], Pattern(altered(pattern, parts))):
                assert all(0 <= (n or 0) < 2**63 for n in (image.site, image.time, image.z))
                placed += 1
    assert placed > 200


@pytest.mark.parametrize(
    "pattern", ["*a" * 20 + "b", "**/" * 30 + "b", "{plate}{sample}*{channel}*{site}*b", "*_" * 600]
)
def test_a_pattern_that_could_take_for_ever_is_refused(pattern):
    with pytest.raises(InputError, match=r"too loose|longer than"):
        Pattern(pattern).match("a/" * 50 + "a" * 200)


def test_many_stars_are_fine_on_a_real_name():
    name = "2024-01-31_screen_7/Images/" + "_".join("abcdefghijklmn") + "_B02_s1_w2_t03_z04.tif"
    pattern = Pattern("{plate}/*/*_*_*_*_{well}_s{site}_w{channel}_t{time}_z{z}*")
    assert pattern.match(name)["well"] == "B02"
