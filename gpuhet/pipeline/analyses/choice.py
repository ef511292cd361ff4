"""Which of a run's analyses are done."""

from gpuhet.analysis.limits import MAX_POPULATIONS
from gpuhet.core.notes import Notes
from gpuhet.pipeline.analyses.study import Study
from gpuhet.settings import ANALYSIS_NAMES

NEEDS = {"panel": "s3", "s3": "subpopulations"}  # in the order in which they follow
OF_SINGLE_CELLS = ("subpopulations", "s3", "panel", "states")
OF_PANELS = ("subpopulations", "s3", "panel", "subtypes")
MAX_UNASKED = 500  # populations: on more, the analyses of a panel take minutes


def chosen_analyses(study: Study, notes: Notes) -> set[str]:
    """Those that are named, with what they need; or else all that suit the experiment."""
    if chosen := set(study.settings.analyses):
        for name, needed in NEEDS.items():
            chosen |= {needed} if name in chosen else set()
        return chosen
    chosen, settings = set(ANALYSIS_NAMES), study.settings
    if study.has_no_single_cells:
        chosen -= {*OF_SINGLE_CELLS}
        notes.add("The table has a row for each well, so it has no cell states or subpopulations.")
    count = study.design.samples["population"].nunique()
    is_screen = study.design.samples["control"].any() or study.design.design.wells
    asked = settings.panel_size or settings.keep_markers or settings.n_groups
    if count > MAX_POPULATIONS or (count > MAX_UNASKED and is_screen and not asked):
        left_out = [name for name in OF_PANELS if name in chosen]
        chosen -= {*left_out}
        notes.add(
            f"With {count:,} populations, these were left out: {', '.join(left_out)}. "
            f"--analysis names what to run; subtypes take up to {MAX_POPULATIONS:,} populations."
        )
    return chosen
