"""`python -m benchmarks.launches`: what measuring a batch of fields asks of a GPU.

It needs none, since the tests' emulator counts the calls: use the Python in .venv/emulated. The
counts hardly depend on the size of the batch, so a few small fields stand for a full one.
"""

import tempfile
from pathlib import Path

import tifffile

import gpuhet
from tests.support.emulator.driver import DRIVER, OURS
from tests.support.emulator.install import install

FIELDS = 2, 8
DIAMETER = 14


def measure_batch(folder, count):
    from gpuhet.features.dictionary import DEFAULT_FAMILIES
    from gpuhet.io.images.listing import find_images
    from gpuhet.pipeline.images.feed.batches import Feed
    from gpuhet.pipeline.images.measuring import Task, measure_task
    from gpuhet.pipeline.images.recipe import Recipe
    from gpuhet.pipeline.images.survey import Pending

    for number in range(count):
        field = gpuhet.simulate_field(70, shape=(256, 256), diameter=DIAMETER, seed=number)
        for marker, image in field.images.items():
            tifffile.imwrite(folder / f"A{number + 1:02}_{marker}.tif", image)
    fields = find_images(folder, pattern="{well}_{channel}.tif").fields
    stains = {"DNA": "DNA", "marker": "marker"}
    recipe = Recipe(
        stains, (), DIAMETER, 5 * DIAMETER, 0.0, {}, ("marker",), None, DEFAULT_FAMILIES
    )
    measure_task(Task(Feed(folder, "cuda"), tuple(Pending(field, ()) for field in fields), recipe))


def main():
    install()
    print("| Fields of 2 channels | gpuhet's kernels | CuPy's and cuCIM's | Waits for the device |")
    print("| --- " * 4 + "|")
    for count in FIELDS:
        DRIVER.reset()
        with tempfile.TemporaryDirectory() as folder:
            measure_batch(Path(folder), count)
        ours = sum(n for name, n in DRIVER.launches.items() if name.startswith(OURS))
        print(f"| {count} | {ours} | {DRIVER.launches.total() - ours} | {DRIVER.waits} |")


if __name__ == "__main__":
    main()
