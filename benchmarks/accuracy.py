"""Mean F1 of the nuclei on annotated images: `python -m benchmarks.accuracy`.

Every third image of a set, in order of name, is held out: the defaults were chosen on the others.
gpuhet is told nothing. The scikit-image recipe is told each image's true median diameter.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import tifffile

from benchmarks.harness import shared_data

SETS = ("bbbc039", "dsb2018", "nih3t3")
IOU_THRESHOLDS = np.arange(50, 95, 5) / 100


def mean_f1(found, truth):
    """F1 of one-to-one matches between two label images, averaged over the IoU thresholds."""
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
    return 2 * np.mean(matches) / objects if objects else 1.0


def median_diameter(labels):
    """The diameter of a disc with the labels' median area."""
    areas = np.bincount(labels.ravel())[1:]
    return float(2 * np.sqrt(np.median(areas[areas > 0]) / np.pi))


def annotated(data: Path, name: str):
    """Yield the name, image and true labels of each field with nuclei, and if it is held out."""
    for index, path in enumerate(sorted((data / "nuclei" / name).glob("*_labels.tif"))):
        stem, truth = path.name.removesuffix("_labels.tif"), tifffile.imread(path)
        if truth.any():
            yield stem, tifffile.imread(path.with_name(f"{stem}.tif")), truth, index % 3 == 2


def main():
    from benchmarks.reference import nuclei as reference
    from gpuhet.image.nuclei.find import segment_nuclei

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    device = parser.parse_args().device
    data = shared_data() or sys.exit("GPUHET_DATA does not name the folder of public data.")
    print("| Set | Part | Images | gpuhet | scikit-image |\n| --- | --- | --- | --- | --- |")
    for name in SETS:
        rows = [
            (
                held_out,
                mean_f1(segment_nuclei(image, device=device), truth),
                mean_f1(reference.segment_nuclei(image, median_diameter(truth)), truth),
            )
            for _, image, truth, held_out in annotated(data, name)
        ]
        held_out, *scores = np.transpose(rows)
        parts = {"tuned": held_out == 0, "held out": held_out == 1, "all": held_out >= 0}
        for part, chosen in parts.items():
            ours, theirs = (score[chosen].mean() for score in scores)
            print(f"| {name} | {part} | {chosen.sum()} | {ours:.3f} | {theirs:.3f} |")


if __name__ == "__main__":
    main()
