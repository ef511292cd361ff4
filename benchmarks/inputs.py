"""The fields that several parts of the benchmark use."""

import numpy as np
import tifffile

from benchmarks.accuracy import drawn_cells, drawn_nuclei, median_diameter
from benchmarks.harness import shared_data
from gpuhet import segment_nuclei, simulate_field


def simulated_fields():
    """Yield a name, the images, the true nuclei and bodies, and the diameter."""
    for name, n_cells, side, diameter in (
        ("128 px", 10, 128, 16),
        ("2,160 px, sparse", 60, 2160, 30),
        ("2,160 px, crowded", 4000, 2160, 20),
    ):
        field = simulate_field(n_cells, shape=(side, side), diameter=diameter, seed=1)
        yield f"simulated, {name}", field.images, field.nuclei, field.bodies, diameter


def real_nuclei():
    """Yield a name, a batch of held-out annotated images, their labels and their diameter."""
    if (data := shared_data()) is None:
        return
    for name, count in (("bbbc039", 8), ("nih3t3", 3)):
        held_out = list(drawn_nuclei(data, name))
        images, truths = map(np.stack, zip(*held_out[:count], strict=True))
        yield f"{name.upper()}, {count} fields", images, truths, median_diameter(truths[0])


def real_cells():
    """Yield a name, and a batch each of held-out actin images, their nuclei and the drawn cells."""
    if (data := shared_data()) is not None:
        dna, actin, cells = map(np.stack, zip(*drawn_cells(data), strict=True))
        yield f"CCDB:6843, {len(dna)} fields", actin, segment_nuclei(dna), cells


def real_plate_field():
    """A name, and the images and nuclei of four fields of BBBC013 side by side; or None."""
    if (data := shared_data()) is None:
        return None
    images = {}
    for marker, channel in (("DNA", 2), ("marker", 1)):
        four = [
            tifffile.imread(p) for p in sorted(data.glob(f"bbbc013/images/Channel{channel}*"))[:4]
        ]
        images[marker] = np.block([four[:2], four[2:]])
    return "BBBC013, 1,280 px", images, segment_nuclei(images["DNA"])
