"""What a reader must know before trusting the answers, and how good the images are."""

from collections.abc import Iterable, Iterator
from pathlib import PurePath

import pandas as pd

from gpuhet.analysis.subpopulations.mixtures.negatives import LITTLE_SIGNAL
from gpuhet.analysis.unusual import MAX_Z
from gpuhet.report.answers.answer import Answer
from gpuhet.report.facts import flagged, lost_fields
from gpuhet.report.vocabulary import Vocabulary
from gpuhet.report.wording import agreeing, counted, listed
from gpuhet.store.findings import Findings

# So few cells leave a share uncertain by a tenth. A population with fewer is named if it also has
# under a tenth of the median population's.
FEW_CELLS = 100
MAX_NAMED = 4  # names, or reasons, in one caution
# The limits that pipeline/images/faults.py applies.
CHECKS = (
    "A field is left out for blur (edges over 1.5 times as wide as usual, and 0.07 nuclear "
    "diameters of defocus), saturation (over 3% of the cells' pixels, plus 3 times the usual), "
    "debris (over 1% of the field, plus 3 times the usual), a bright patch (1.5 times as bright as "
    "nuclei, and 3 times the usual), or for having no cells."
)
STATUSES = {"excluded": "failed the checks", "failed": "could not be read"}
# The codes of the run's notes that the cautions say in their own words.
RESTATED = ("odd replicates", "lost populations", "little signal", "unusual populations")


def _by_reason(reasons: Iterable[tuple[str, str]]) -> str:
    """As "a and b (constant); c (a clock)"."""
    names: dict[str, list[str]] = {}
    for name, reason in reasons:
        names.setdefault(reason, []).append(name)
    parts = [f"{listed(alike, MAX_NAMED)} ({reason})" for reason, alike in names.items()]
    return "; ".join(parts if len(parts) <= MAX_NAMED else [*parts[:MAX_NAMED], "and more"])


def _unusual(results: Findings, words: Vocabulary) -> Iterator[str]:
    if not (names := flagged(results, "unusual")):
        return
    directions = pd.Series("high or low", names)
    if results.pictures is not None and (levels := results.pictures.levels) is not None:
        level = levels.groupby("population").mean().median(axis=1)
        directions.update((level > level.median()).map({True: "high", False: "low"}))
    sentences = (
        f"{counted(len(alike), words.population)} {agreeing(alike, 'is', 'are')} {direction} in "
        f"nearly every marker: {listed(alike.index, 5)}."
        for direction, alike in directions.groupby(directions)
    )
    they, them = agreeing(names, "It is", "They are"), agreeing(names, "it", "them")
    yield (
        f"{' '.join(sentences)} That is over {MAX_Z:g} SD from the rest, and may be the staining "
        f"or a real effect. {they} in the charts, but not in the test for groups. Any advice to "
        f"drop a marker holds both with and without {them}."
    )


def _markers(results: Findings, words: Vocabulary, *, by_s3: bool) -> Iterator[str]:
    fits = results.model.fits if results.model else {}
    if empty := [marker for marker, fit in fits.items() if fit.little_signal]:
        useless = f", and {agreeing(empty, 'stands', 'stand')} in for nothing" if results.s3 else ""
        advice = "Check the antibody, and keep such a marker only if rare positive cells matter."
        yield (
            f"{listed(empty)} {agreeing(empty, 'is', 'are')} nearly empty ({LITTLE_SIGNAL:.0%} or "
            f"more of a typical {words.population}'s cells are negative){useless}. {advice}"
        )
    if not by_s3:
        return
    if flat := [marker for marker, fit in fits.items() if fit.profiles.informative is False]:
        yield (
            f"The {words.populations} are not shown to differ in {listed(flat)}, so S3 cannot tell "
            f"what {agreeing(flat, 'it is', 'they are')} related to."
        )
    if shifted := [marker for marker, fit in fits.items() if fit.profiles.plate_effect]:
        yield (
            f"The {words.plates} differ in {listed(shifted)}, so a low S3 score there does not "
            "show independence."
        )


def _left_out(results: Findings, words: Vocabulary) -> Iterator[str]:
    if lost := results.lost_populations:
        yield (
            f"No cell could be analysed of {_by_reason(lost.items())}. That may itself be the "
            "strongest response, so look at those samples."
        )
    if results.gains is not None and (unscaled := results.gains.unnormalised):
        plates = dict.fromkeys(plate for plates in unscaled.values() for plate in plates)
        markers = listed(unscaled, MAX_NAMED)
        yield f"{markers} could not be normalised in {listed(plates, MAX_NAMED)}."
    cells = results.populations["cells"]
    if len(few := cells[cells < min(FEW_CELLS, cells.median() / 10)]) and not results.of_wells:
        sizes = listed((f"{name} ({count})" for name, count in few.items()), MAX_NAMED)
        yield f"Figures are rough for {words.populations} with very few cells: {sizes}."
    design = () if results.well_profiles is None else results.well_profiles.columns
    if unused := [(name, why) for name, why in results.set_aside.items() if name not in design]:
        reasons = _by_reason(unused)
        yield f"Columns that were not taken for markers: {reasons}. --marker overrules that."
    if results.effects and (samples := results.effects.replicates)["odd"].any():
        odd = listed(samples["name"][samples["odd"]], MAX_NAMED)
        yield f"Unlike their replicates, so look at them: {odd}."
    platemap = PurePath(results.settings.get("platemap") or "").name  # which is no image, but read
    if skipped := [(name, why) for name, why in results.skipped if PurePath(name).name != platemap]:
        verb = agreeing(skipped, "was", "were")
        yield f"{counted(len(skipped), 'file')} {verb} not read: {_by_reason(skipped)}."


def cautions(results: Findings, words: Vocabulary, *, by_s3: bool) -> list[str]:
    """Sentences for the first screen. `by_s3` says that a verdict there rests on S3 scores."""
    markers = _markers(results, words, by_s3=by_s3)
    return [*_unusual(results, words), *markers, *_left_out(results, words)]


def image_quality(results: Findings) -> Answer:
    """How many fields were left out, and why."""
    lost, total = lost_fields(results), f"the {counted(len(results.fields), 'field')}"
    if len(lost):
        counts = lost["status"].value_counts()
        reasons = listed(f"{count:,} {STATUSES[str(status)]}" for status, count in counts.items())
        headline = f"{len(lost):,} of {total} {agreeing(lost, 'was', 'were')} left out: {reasons}."
    elif results.settings.get("quality", True):
        headline = f"All of {total} passed the checks for blur, saturation, debris and emptiness."
    else:
        headline = f"All of {total} were analysed, with the checks of quality switched off."
    details = ["Look at the outlines: every number rests on them."]
    checked = CHECKS if results.settings.get("quality", True) else ""
    return Answer("quality", "Are the images sound?", headline, details, checked)
