"""Read the labels that a run saved, and compare them with its cells."""

import numpy as np
import tifffile

import gpuhet


def saved_labels(out, plate, well, site):
    paths = (out / f"labels/{plate}/{well}_s{site}_{kind}.tif" for kind in ("nuclei", "cells"))
    return [tifffile.imread(path) for path in paths]


def assert_labels_match(out):
    """Every field's label images have the table's numbers and areas."""
    areas = ["nucleus_area", "cell_area"]
    cells = gpuhet.read_cells(out, ["plate", "well", "site", "label", *areas], excluded=True)
    assert len(cells)
    for field, rows in cells.groupby(["plate", "well", "site"], observed=True):
        for labels, area in zip(saved_labels(out, *field), areas, strict=True):
            numbers, pixels = np.unique(labels[labels > 0], return_counts=True)
            assert numbers.tolist() == rows["label"].tolist()
            assert pixels.tolist() == rows[area].tolist()
