"""From a folder of images to S3 and subtypes, by the API and the command line, on all cores."""

import shutil
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
from sklearn.metrics import adjusted_rand_score

import gpuhet
from benchmarks.harness import Case, shared_data
from benchmarks.reference import job as reference
from gpuhet.commands.resolve import make_request
from gpuhet.core.notes import Notes
from gpuhet.experiment.platemap import read_platemap
from gpuhet.pipeline.earlier import EarlierResults
from gpuhet.pipeline.images.source import ImageSource
from gpuhet.pipeline.plan import make_plan
from gpuhet.simulation.presets import S3_STUDY, breast_study

CORES = None
FEATURES = ("intensity", "shape", "radial", "texture")  # those that the reference measures


def items(value):
    if isinstance(value, dict):
        return [f"{key}={item}" for key, item in value.items()]
    return value if isinstance(value, tuple) else [value]


def command(source, **keywords):
    """The command line that does what `gpuhet.run(source, **keywords)` does."""
    options = [
        f"--{name.replace('_', '-')}={item}"
        for name, value in keywords.items()
        for item in items(value)
    ]
    return [sys.executable, "-m", "gpuhet", "run", str(source), "--no-progress", *options]


def reference_fields(source, keywords):
    settings = make_request(source, keywords).settings()
    images = ImageSource(settings, EarlierResults(), Notes())
    design = make_plan(images, read_platemap(settings.platemap), settings, Notes()).design
    names = design.samples[["plate", "population", "control"]].to_dict("records")
    for field, named in zip(images.listing.fields, names, strict=True):
        stains, planes = images.staining.wells[field.plate, field.well], dict(field.planes)
        yield {marker: source / planes[c][0].path for c, marker in stains.items()}, named


def agree(ours, theirs):
    cells, scores, groups, _ = theirs
    found = ours.fields["cells"].sum()
    error = np.sqrt(np.mean((ours.s3.scores - scores).to_numpy() ** 2))
    index = adjusted_rand_score(ours.subtypes.groups.sort_index(), groups)
    assert 0.75 < found / len(cells) < 1.33 and error < 0.25 and index > 0.6, (
        len(cells),
        error,
        index,
    )
    return f"{found:,} and {len(cells):,} cells; S3 within {error:.2f} RMS; Rand index {index:.2f}"


def job_cases(name, source, keywords, out):
    keywords = keywords | {"features": FEATURES}

    def through_api():
        shutil.rmtree(out, ignore_errors=True)
        return gpuhet.run(source, out=out, progress=False, **keywords)

    def through_command():
        shutil.rmtree(out)
        subprocess.run(command(source, out=out, **keywords), check=True, stdout=subprocess.DEVNULL)
        return gpuhet.open_results(out)

    first = through_api()

    @cache
    def theirs():
        return reference.run(
            list(reference_fields(source, keywords)),
            diameter=first.settings["diameter"],
            n_groups=first.subtypes.n_groups,
            permutations=first.s3.permutations.to_numpy().sum(),
        )

    # The reference's S3 would take hours, so it does a sample of the permutations.
    peers = {
        "the peers, their S3 scaled up from a sample": lambda answer: answer[-1],
        "the peers, with only that sample of S3": lambda answer: answer[-1].measured,
    }
    for door, ours in (("API", through_api), ("command line", through_command)):
        for peer, seconds in peers.items():
            yield Case(
                f"whole job, {door}",
                name,
                peer,
                ours,
                theirs,
                agree,
                reference_seconds=seconds,
                work=(first.fields["cells"].sum(), "cells"),
                warm_up=False,
            )


def cases(device):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if data := shared_data():
            keywords = {
                "pattern": "Channel{channel}-*-{row}-{column}.tif",
                "platemap": data / "bbbc013/platemap.csv",
                "channels": {"1": "FKHR", "2": "DNA"},
                "nuclei": "DNA",
                "device": device,
            }
            yield from job_cases(
                "BBBC013, 96 fields", data / "bbbc013/images", keywords, folder / "out"
            )
        for title, design in (
            ("S3 study", S3_STUDY),
            ("quarter of the breast study", breast_study(0.25)),
        ):
            panel = gpuhet.simulate_panel(folder / title, design, seed=1)
            described = f"simulated {title}, {len(panel.fields)} fields"
            yield from job_cases(
                described, panel.folder, panel.keywords | {"device": device}, folder / "out"
            )
