"""What a reader must know before trusting the answers, and how good the images are."""

from collections.abc import Iterable
from pathlib import PurePath

import pandas as pd

from gpuhet.analysis.subpopulations.mixtures.negatives import LITTLE_SIGNAL
from gpuhet.analysis.unusual import MAX_Z
from gpuhet.report.answers.answer import Answer
from gpuhet.report.subjects import flagged, plate_words
from gpuhet.report.wording import agreeing, counted, listed
from gpuhet.store.findings import Findings

FEW_CELLS = 100  # leave a share uncertain by a tenth; named where others have ten times as many


def _by_reason(reasons: Iterable[tuple[str, str]]) -> str:
    """As "a and b (constant); c (a clock)"."""
    names: dict[str, list[str]] = {}
    for name, reason in reasons:
        names.setdefault(reason, []).append(name)
    parts = [f"{listed(alike, 4)} ({reason})" for reason, alike in names.items()]
    return "; ".join(parts[:4]) + "; and more" * (len(parts) > 4)


def _unusual(results: Findings) -> list[str]:
    names = flagged(results, "unusual")
    ways = pd.Series("high or low", names)
    if names and results.pictures is not None and (levels := results.pictures.levels) is not None:
        level = levels.groupby("population").mean().median(axis=1)
        ways.update((level > level.median()).map({True: "high", False: "low"}))
    sentences = [
        f"{counted(len(alike), 'population')} {agreeing(alike, 'is', 'are')} {way} in nearly every "
        f"marker: {listed(alike.index, 5)}."
        for way, alike in ways.groupby(ways)
    ]
    remark = (
        f"That is over {MAX_Z:g} SD from the rest, and may be the staining or a real effect. They "
        "are still drawn, but were left out of the test for groups, and a marker can go only if "
        "that also holds without them."
    )
    return [" ".join([*sentences, remark])] * bool(names)


def _markers(results: Findings, by_s3: bool) -> list[str]:
    fits = results.model.fits if results.model else {}
    said = []
    if empty := [marker for marker, fit in fits.items() if fit.little_signal]:
        said.append(
            f"{listed(empty)} {agreeing(empty, 'is', 'are')} nearly empty ({LITTLE_SIGNAL:.0%} or "
            f"more of a typical population's cells are negative)"
            + f", and {agreeing(empty, 'stands', 'stand')} in for nothing"
            * (results.s3 is not None)
            + "."
        )
    if not by_s3:
        return said
    if flat := [marker for marker, fit in fits.items() if fit.profiles.informative is False]:
        said.append(
            f"The populations are not shown to differ in {listed(flat)}, so S3 cannot tell what "
            f"{agreeing(flat, 'it is', 'they are')} related to."
        )
    if shifted := [marker for marker, fit in fits.items() if fit.profiles.plate_effect]:
        said.append(
            f"The {plate_words(results)[1]} differ in {listed(shifted)}, so a low S3 score there "
            "does not show independence."
        )
    return said


def _left_out(results: Findings) -> list[str]:
    said = []
    if lost := results.lost_populations:
        said.append(
            f"No cell could be analysed of {_by_reason(lost.items())}. That may itself be the "
            "strongest response, so look at those samples."
        )
    if results.gains is not None and (unscaled := results.gains.unnormalised):
        plates = dict.fromkeys(plate for plates in unscaled.values() for plate in plates)
        said.append(f"{listed(unscaled, 4)} could not be normalised in {listed(plates, 4)}.")
    cells = results.populations["cells"]
    if len(few := cells[cells < min(FEW_CELLS, cells.median() / 10)]):
        sizes = listed((f"{name} ({count})" for name, count in few.items()), 4)
        said.append(f"Figures are rough for populations of under {FEW_CELLS} cells: {sizes}.")
    design = () if results.well_profiles is None else results.well_profiles.columns
    if unused := [(name, why) for name, why in results.set_aside.items() if name not in design]:
        said.append(
            f"Columns that were not taken for markers: {_by_reason(unused)}. "
            "--marker overrules that."
        )
    platemap = PurePath(results.settings.get("platemap") or "").name  # which is no image, but read
    if skipped := [(name, why) for name, why in results.skipped if PurePath(name).name != platemap]:
        verb = agreeing(skipped, "was", "were")
        said.append(f"{counted(len(skipped), 'file')} {verb} not read: {_by_reason(skipped)}.")
    return said


def cautions(results: Findings, *, by_s3: bool) -> list[str]:
    """Sentences for the first screen. `by_s3` says that a verdict there rests on S3 scores."""
    return [*_unusual(results), *_markers(results, by_s3), *_left_out(results)]


def image_quality(results: Findings) -> Answer:
    """How many fields were left out, and why."""
    fields = results.fields
    lost = fields[fields["status"] != "ok"]
    total = counted(len(fields), "field")
    if len(lost):
        faults = lost["reason"].str.replace(r"(?s)[:;].*", "", regex=True)
        counts = faults.mask(lost["status"] == "failed", "unreadable").value_counts()
        reasons = listed((f"{fault} ({count:,})" for fault, count in counts.items()), 5)
        headline = (
            f"{len(lost):,} of the {total} {agreeing(lost, 'was', 'were')} left out: {reasons}."
        )
    elif results.settings.get("quality", True):
        headline = (
            f"All of the {total} passed the checks for blur, saturation, debris and emptiness."
        )
    else:
        headline = f"All of the {total} were analysed, with the checks of quality switched off."
    details = ("Look at the outlines: every number rests on them.",)
    return Answer("quality", "Are the images sound?", headline, details)
