"""From images to a table of features on all cores: beside the peers, and beside one core."""

import os
import tempfile
from pathlib import Path

import numpy as np
import tifffile
from joblib import Parallel, delayed

import gpuhet
from benchmarks.harness import Case
from benchmarks.reference.job import measure_images
from gpuhet.commands.resolve import make_request
from gpuhet.core.notes import Notes
from gpuhet.pipeline.earlier import EarlierResults
from gpuhet.pipeline.images.source import ImageSource
from gpuhet.pipeline.plan import make_plan
from gpuhet.pipeline.progress import Progress
from gpuhet.pipeline.workers import open_workers
from gpuhet.store.folder import open_store

CORES = None
DIAMETER, FIELDS, SAMPLED_FIELDS = 14, 128, 16


def measure_folder(folder, out, cores=None):
    """A run as far as its stored cells: listing, estimates, measuring and writing."""
    options = {"pattern": "{well}_s{site}_{channel}.tif", "nuclei": "DNA", "device": "cpu"}
    settings, every_core = make_request(folder, options).settings(), os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(every_core)[:cores])  # the run's threads inherit it
    try:
        with (
            open_store(Path(tempfile.mkdtemp(dir=out))) as store,
            open_workers("cpu", None, None) as workers,
        ):
            source = ImageSource(settings, EarlierResults(), Notes())
            design = make_plan(source, None, settings, Notes()).design
            return source.measure(design, store, lambda: workers, Progress(False)).fields
    finally:
        os.sched_setaffinity(0, every_core)


def scaling_case(fields, out):
    (folder := out / "images").mkdir()
    for number, images in enumerate(fields * 2):
        for marker, image in images.items():
            well = f"{'ABCDEFGH'[number // 4 % 8]}{number // 32 + 1:02}"
            tifffile.imwrite(folder / f"{well}_s{number % 4 + 1}_{marker}.tif", image)

    def agree(ours, theirs):
        assert ours.equals(theirs)
        return "the same fields"

    return Case(
        "image files to stored cells",
        f"simulated, {2 * FIELDS} fields of 640 px, 2 channels",
        "gpuhet on one core",
        lambda: measure_folder(folder, out),
        lambda: measure_folder(folder, out, cores=1),
        agree,
        rounds=3,
        work=(2 * FIELDS, "fields"),
    )


def rapids_case(ours, images):
    from benchmarks.reference import rapids

    def agree(table, theirs):
        assert 0.75 < len(table) / len(theirs) < 1.33, (len(table), len(theirs))
        return f"{len(table):,} and {len(theirs):,} cells"

    rapids.measure_images(images, DIAMETER)  # compiles its kernels
    return Case(
        "images in memory to features",
        f"simulated, {FIELDS} fields of 640 px, 2 channels",
        "cuCIM with CuPy",
        ours,
        lambda: rapids.measure_images(images, DIAMETER),
        agree,
    )


def cases(device):
    fields = [
        gpuhet.simulate_field(470, shape=(640, 640), diameter=DIAMETER, seed=seed).images
        for seed in range(FIELDS)
    ]
    images = {marker: np.stack([field[marker] for field in fields]) for marker in fields[0]}

    def ours():
        raw = images
        if device == "cuda":
            import cupy

            raw = {marker: cupy.asarray(batch) for marker, batch in images.items()}
        flat = {
            marker: gpuhet.subtract_background(batch, radius=5 * DIAMETER, device=device)
            for marker, batch in raw.items()
        }
        nuclei = gpuhet.segment_nuclei(raw["DNA"], diameter=DIAMETER, device=device)
        bodies = gpuhet.segment_cells(nuclei, raw["marker"], device=device)
        return gpuhet.measure(flat, nuclei, bodies, device=device)

    def theirs():
        sample = fields[:SAMPLED_FIELDS]
        return Parallel(-1)(delayed(measure_images)(field, DIAMETER) for field in sample)

    def agree(table, tables):
        found, expected = (table["field"] < SAMPLED_FIELDS).sum(), sum(map(len, tables))
        assert 0.75 < found / expected < 1.33, (found, expected)
        return f"{found:,} and {expected:,} cells in the sample"

    if device == "cuda":
        yield rapids_case(ours, images)
    else:
        with tempfile.TemporaryDirectory() as folder:
            yield scaling_case(fields, Path(folder))
    theirs()  # starts the processes
    yield Case(
        "images in memory to features",
        f"simulated, {FIELDS} fields of 640 px, 2 channels",
        "the peers together",
        ours,
        theirs,
        agree,
        SAMPLED_FIELDS / FIELDS,
        work=(len(ours()), "cells"),
    )
