"""Whatever wrote an experiment, and whatever lies beside it, it reads back the same."""

import shutil

import numpy as np
import pytest

from gpuhet.io.images.layouts import LAYOUTS, stem
from gpuhet.io.images.listing import find_images
from gpuhet.io.images.read import read_field
from gpuhet.io.kind import source_kind
from gpuhet.io.sources import IMAGE_SUFFIXES
from tests.io.image_writers import NAMED_PLANES, WRITERS, Experiment, save


def throw_in_side_files(folder, rng):
    images = sorted(p for p in folder.rglob("*") if p.suffix.lower() in IMAGE_SUFFIXES)
    picture = rng.integers(0, 255, (16, 16, 3), np.uint8)
    for image in rng.permutation(images)[:3]:
        name = stem(image.name)
        save(image.with_name(f"{name}_cp_masks.png"), picture[..., 0])
        save(image.with_name(f"{name}_outlines.png"), picture)
        save(folder / "masks" / f"{name}.tif", picture[..., 0])
        if ".ome" not in image.name:
            shutil.copy(image, image.with_name(f"{name} - Copy{image.suffix}"))
        image.with_name(f"._{image.name}").write_bytes(b"left by macOS")
    save(folder / "figure 1.png", picture)
    (folder / "platemap.csv").write_text("well,population\nA01,wt\n")
    (folder / "results/store").mkdir(parents=True)
    (folder / "results/settings.toml").touch()
    save(folder / "results/labels/plate1/A01_s1_nuclei.tif", picture[..., 0])


@pytest.mark.parametrize("seed", [1, 4])
@pytest.mark.parametrize("layout", WRITERS)
def test_an_experiment_reads_back(tmp_path, layout, seed):
    experiment = Experiment.random([seed, len(layout)])
    pattern = WRITERS[layout](tmp_path, experiment)
    throw_in_side_files(tmp_path, np.random.default_rng(seed))
    source = tmp_path / "load_data.csv" if layout == "file list" else tmp_path

    assert source_kind(source) == "images"
    listing = find_images(source, pattern=pattern)
    assert len(listing.plates) == 1
    assert [well for _, well in listing.wells] == experiment.wells
    channels = listing.channel_ids
    if layout == "file list":
        assert set(channels) == set(experiment.markers)
        channels = experiment.markers
    assert list(listing.channel_names.values()) in ([], experiment.markers)
    pixels = [list(read_field(listing.root, field, channels).values()) for field in listing.fields]
    expected = experiment.pixels.max(4)
    np.testing.assert_array_equal(pixels, expected.reshape(-1, *expected.shape[3:]))
    assert len({(field.site, field.time) for field in listing.fields}) == np.prod(
        expected.shape[1:3]
    )

    if source.is_dir():
        used = {path for field in listing.fields for path in field.files}
        skipped = {path for path, _ in listing.skipped}
        files = {p.relative_to(source).as_posix() for p in source.rglob("[!.]*") if p.is_file()}
        files = {path for path in files if ".zarr/" not in path and not path.startswith("results/")}
        assert files <= used | skipped
        assert not used & skipped


def test_every_instrument_is_written_above(tmp_path):
    seen = set()
    for layout in NAMED_PLANES:
        WRITERS[layout](tmp_path / layout, Experiment(["B02"], np.ones((1,) * 7, np.uint16)))
        seen.add(find_images(tmp_path / layout).layout)
    assert seen == {name.partition(",")[0] for name in LAYOUTS}
