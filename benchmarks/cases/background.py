"""The rolling ball beside ImageJ's, on one core each."""

from functools import partial

import numpy as np
import tifffile

from benchmarks.harness import Case, shared_data
from benchmarks.reference import background as reference
from gpuhet.image.corrections.background import subtract_background
from gpuhet.simulation.fields import simulate_field

CORES = 1
RADII = (10, 25, 50, 150)


def simulated(side):
    return simulate_field(side**2 // 2500, shape=(side, side)).images["marker"]


def typical():
    if (data := shared_data()) is None:
        return "simulated, 1,024 px", simulated(1024)
    paths = sorted((data / "nuclei/bbbc039").glob("*.tif"))
    images = [tifffile.imread(path) for path in paths if "labels" not in path.name][:4]
    return "BBBC039, 1,040 x 1,392 px", np.block([images[:2], images[2:]])


def within_one_level(ours, theirs):
    error = np.abs(ours.astype(np.int32) - theirs).max()
    assert error <= 1, f"{error} grey levels apart"
    return f"max error {error} grey level"


def cases(device):
    def against_imagej(name, image, radius):
        return Case(
            "rolling ball",
            f"{name}, radius {radius}",
            "ImageJ",
            partial(subtract_background, image, radius=radius, device=device),
            lambda: reference.imagej_subtract(image, [radius])[radius],
            lambda ours, theirs: within_one_level(ours, theirs[0]),
            reference_seconds=lambda answer: answer[1],
            work=(image.size / 1e6, "megapixels"),
        )

    name, image = typical()
    if reference.have_imagej():
        for radius in RADII:
            yield against_imagej(name, image, radius)
        yield against_imagej("simulated, 128 px", simulated(128), 50)
        yield against_imagej("simulated, 2,160 px", simulated(2160), 75)
    else:
        print("Skipped ImageJ, which needs libij-java and a JDK.")
    yield Case(
        "rolling ball",
        f"{name}, radius 50",
        "OpenCV and SciPy",
        partial(subtract_background, image, radius=50, device=device),
        partial(reference.subtract_background, image, 50),
        within_one_level,
        work=(image.size / 1e6, "megapixels"),
    )
