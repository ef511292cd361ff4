"""`python -m benchmarks.launches [TREE ...]`: what measuring 1,000 fields asks of a GPU.

It needs none: the tests' stand-in counts the calls, with batches of an H100's size. Each TREE is
another checkout, such as an earlier release, to count beside this one.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from importlib import import_module
from pathlib import Path

ROOT = Path(__file__).parents[1]
WELLS, SITES, DISTINCT = 250, 4, 10
BATCH_PIXELS = 1 << 27
KERNELS, OPERATIONS, WAITS = "kernel launches", "array operations", "waits for the device"
# CuPy has to read a result back for these, be it only its length.
WAITING = {
    "flatnonzero",
    "nonzero",
    "unique",
    "bincount",
    "item",
    "__bool__",
    "__int__",
    "__float__",
}
NO_WORK = {"reshape", "ravel", "view", "empty", "empty_like", "asarray", "__len__", "__getitem__"}


def write_fields(folder):
    import tifffile

    import gpuhet

    for number in range(WELLS * SITES):
        well, site = divmod(number, SITES)
        stem = f"{chr(ord('A') + well // 24)}{well % 24 + 1:02}_s{site + 1}"
        if number < DISTINCT:
            images = gpuhet.simulate_field(470, shape=(640, 640), diameter=14, seed=number).images
        for marker in images:
            original = folder / f"{number % DISTINCT}{marker}"
            if number < DISTINCT:
                tifffile.imwrite(original, images[marker])
            os.link(original, folder / f"{stem}_{marker}.tif")


def counting_backend(counts):
    from tests.support import standin

    standin.compile_for_sm90 = lambda *_: None
    array, backend = standin.DeviceArray, standin.StandInBackend

    def counted(function, name):
        def call(*args, **kwargs):
            index = args[1] if name == "__getitem__" else ()
            parts = index if isinstance(index, tuple) else (index,)
            kinds = [part.dtype.kind for part in parts if isinstance(part, array)]
            counts[WAITS] += name in WAITING or "b" in kinds
            counts[OPERATIONS] += name not in NO_WORK or bool(kinds)
            return function(*args, **kwargs)

        return call

    def counting_attributes(look_up):
        def attribute(self, name):
            value = look_up(self, name)
            return counted(value, name) if type(value) is type(attribute) else value

        return attribute

    for name, method in list(vars(array).items()):
        if getattr(method, "__name__", "") in ("call", "__array_ufunc__"):
            setattr(array, name, counted(method, name))
    for kind in (array, standin.DeviceModule):
        kind.__getattr__ = counting_attributes(kind.__getattr__)

    class Counting(backend):
        def __getattribute__(self, name):
            counts[KERNELS] += {"launch": 1, "gaussian": 2}.get(name, 0)
            counts[WAITS] += name in ("to_host", "download")
            return super().__getattribute__(name)

        def batch_size(self, pixels):
            return max(BATCH_PIXELS // pixels, 1)

    return Counting()


def count(folder):
    """Run the gpuhet that can be imported until its images are measured, and print the counts."""
    import gpuhet
    from gpuhet.backend import device

    counts = Counter()
    backend = counting_backend(counts)
    device.get_backend = lambda _: backend
    import_module("gpuhet.pipeline.workers").resolve_device = lambda _: "cuda"
    is_first_release = Path(gpuhet.__file__).with_name("pipeline").joinpath("image_run.py").exists()
    caller = import_module(
        f"gpuhet.pipeline.{'image_run' if is_first_release else 'images.source'}"
    )
    measure_missing = caller.measure_missing

    def measure_and_stop(*args):
        measure_missing(*args)
        print(json.dumps(counts))
        sys.exit()

    caller.measure_missing = measure_and_stop
    with tempfile.TemporaryDirectory() as out:
        options = {"pattern": "{well}_s{site}_{channel}.tif", "nuclei": "DNA", "progress": False}
        gpuhet.run(folder, out=out, device="cpu", workers=1, **options)


def main():
    if sys.argv[1:2] == ["--count"]:
        return count(sys.argv[2])
    print(
        f"| {WELLS * SITES:,} fields of 640 px, 2 channels | {KERNELS} | {OPERATIONS} | {WAITS} |"
    )
    with tempfile.TemporaryDirectory() as folder:
        write_fields(Path(folder))
        for tree in (*map(Path, sys.argv[1:]), ROOT):
            paths = {"PYTHONPATH": os.pathsep.join(map(str, (tree, tree / "kernels")))}
            command = [sys.executable, "-P", __file__, "--count", folder]
            counts = json.loads(subprocess.check_output(command, env=os.environ | paths))
            figures = " | ".join(f"{counts[name]:,}" for name in (KERNELS, OPERATIONS, WAITS))
            print(f"| {tree.name} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
