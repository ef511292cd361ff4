"""The names that a run writes in its results folder, so that no reader takes them for input."""

from pathlib import Path

RESULTS_FILE = Path("store", "results.h5")
# What a run may write beside its store. It touches no other name.
OUTPUTS = (
    "report.html",
    "settings.toml",
    "fields.csv",
    "features.csv",
    "profiles.csv",
    "s3.csv",
    "s3_pairs.csv",
    "mutual_information.csv",
    "panel.csv",
    "subtypes.csv",
    "wells.csv",
    "states.csv",
    "effects.csv",
    "dose_response.csv",
    "hits.csv",
)
# Tells our store from any other folder of that name, and lists the outputs that are ours.
MARK_FILE = "gpuhet-store"


def own_outputs(folder: Path) -> set[str]:
    """The names in `folder` that gpuhet wrote, or was about to."""
    mark = (folder / RESULTS_FILE).with_name(MARK_FILE)
    if mark.is_file():
        return set(mark.read_text().split()).intersection(OUTPUTS)
    return set(OUTPUTS if (folder / RESULTS_FILE).is_file() else ())
