"""F1 of the nuclei and cells on annotated images: `python -m benchmarks.accuracy`.

Every third image of a set, in order of name, is held out: `tools.fit` sees only the others, and
only the held-out ones are scored. gpuhet is told nothing. The scikit-image recipes are told each
image's true median diameter, or given gpuhet's nuclei.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import tifffile

from benchmarks.harness import shared_data

SETS = ("bbbc039", "dsb2018", "nih3t3")
IOU_THRESHOLDS = np.arange(50, 95, 5) / 100


def f1_scores(found, truth):
    """F1 of one-to-one matches between two label images, at each of the IoU thresholds."""
    found_areas, true_areas = np.bincount(found.ravel()), np.bincount(truth.ravel())
    both = (found > 0) & (truth > 0)
    pairs, shared = np.unique(
        found[both].astype(np.int64) * len(true_areas) + truth[both], return_counts=True
    )
    ours, theirs = np.divmod(pairs, len(true_areas))
    iou = shared / (found_areas[ours] + true_areas[theirs] - shared)
    # Only exact halves can match twice at an IoU of 0.5 or more.
    matches = [min(len(set(ours[iou >= t])), len(set(theirs[iou >= t]))) for t in IOU_THRESHOLDS]
    objects = np.count_nonzero(found_areas[1:]) + np.count_nonzero(true_areas[1:])
    return 2 * np.array(matches) / objects if objects else np.ones(len(matches))


def mean_f1(found, truth):
    """F1, averaged over the IoU thresholds."""
    return float(f1_scores(found, truth).mean())


def median_diameter(labels):
    """The diameter of a disc with the labels' median area."""
    areas = np.bincount(labels.ravel())[1:]
    return float(2 * np.sqrt(np.median(areas[areas > 0]) / np.pi))


def _split(folder: Path, held_out: bool, *suffixes: str):
    for index, path in enumerate(sorted(folder.glob("*_labels.tif"))):
        if (index % 3 == 2) == held_out and (truth := tifffile.imread(path)).any():
            stem = path.name.removesuffix("_labels.tif")
            images = (tifffile.imread(path.with_name(f"{stem}{end}.tif")) for end in suffixes)
            yield *images, truth.astype(np.int32)


def drawn_nuclei(data: Path, name: str, *, held_out: bool = True):
    """Yield the image and true labels of each field with nuclei, on one side of the split."""
    return _split(data / "nuclei" / name, held_out, "")


def drawn_cells(data: Path, *, held_out: bool = True):
    """Likewise the DNA, actin and true cells of each field of CCDB:6843."""
    return _split(data / "cells" / "cil6843", held_out, "_dna", "_actin")


def _print_row(name, scores):
    """`scores` is (images, gpuhet and the reference, thresholds)."""
    means = np.mean(scores, axis=0)
    figures = " | ".join(f"{figure:.3f}" for figure in (*means.mean(axis=1), *means[:, 0]))
    print(f"| {name} | {len(scores)} | {figures} |")


def main():
    from benchmarks.reference import background, cells, nuclei
    from gpuhet import segment_cells, segment_nuclei

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    device = parser.parse_args().device
    data = shared_data() or sys.exit("GPUHET_DATA does not name the folder of public data.")
    print("| Set | Images | Mean F1 | scikit-image | F1 at IoU 0.5 | scikit-image |")
    print("| --- " * 6 + "|")
    for name in SETS:
        scores = []
        for image, truth in drawn_nuclei(data, name):
            ours = segment_nuclei(image, device=device)
            theirs = nuclei.segment_nuclei(image, median_diameter(truth), **nuclei.BEST[name])
            scores.append([f1_scores(ours, truth), f1_scores(theirs, truth)])
        _print_row(name, scores)
    scores = []
    for dna, actin, truth in drawn_cells(data):
        seeds = segment_nuclei(dna, device=device)
        diameter = median_diameter(seeds)
        ours = segment_cells(seeds, actin, device=device)
        flat = background.subtract_background(actin, 5 * diameter)
        theirs = cells.segment_cells(seeds, flat, diameter, valleys=True)
        scores.append([f1_scores(ours, truth), f1_scores(theirs, truth)])
    _print_row("cil6843, whole cells", scores)


if __name__ == "__main__":
    main()
