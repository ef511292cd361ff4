"""Panel advice: which markers to keep, and which the kept ones can replace."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from gpuhet.analysis.arrays import Mask
from gpuhet.analysis.options import require_whole
from gpuhet.analysis.panel import verdicts
from gpuhet.analysis.panel.apart import judge_apart
from gpuhet.analysis.panel.costained import Costained, read_costained
from gpuhet.analysis.panel.result import Panel
from gpuhet.analysis.panel.selection import Evidence
from gpuhet.analysis.s3.result import S3Result
from gpuhet.analysis.subpopulations.model import require_marker
from gpuhet.analysis.table import code_populations, require_columns
from gpuhet.analysis.unusual import Unusual, named_unusual, unusual_populations
from gpuhet.core.annotated import takes_anndata
from gpuhet.core.errors import InputError
from gpuhet.core.names import listed, natural_key

MIN_SCORE = 0.7  # S3: most of the way from unrelated markers (0) to a repeated stain (about 0.9)


def _mark_markers(markers: Sequence[str], result: S3Result) -> Mask:
    markers = [markers] if isinstance(markers, str) else list(markers)
    for marker in markers:
        require_marker(marker, result.markers, "the S3 result")
    return np.asarray(result.scores.index.isin(markers))


def _read_cells(
    result: S3Result,
    markers: list[str],
    cells: pd.DataFrame | None,
    unusual: Unusual | None,
    plate: str | None,
) -> tuple[Costained, list[str]]:
    """What the cells say, and the unusual populations."""
    if cells is None:
        profiled = {name for profiles in result.profiles.values() for name in profiles.populations}
        names = sorted(profiled, key=natural_key)
        marked = named_unusual(() if unusual is None else unusual, names)
        return Costained([], np.ones(len(markers))), list(compress(names, marked))
    populations = code_populations(cells, result.population)
    if unusual is None:
        columns = [result.marker_columns(marker)[0] for marker in markers]
        require_columns(cells, columns, "marker")
        unusual = unusual_populations(cells, columns, populations, result.cofactors or {})
    marked = named_unusual(unusual, populations.names)
    costained = read_costained(cells, result, markers, populations, marked, plate)
    return costained, list(compress(populations.names, marked))


@takes_anndata
def suggest_panel(
    result: S3Result,
    *,
    cells: pd.DataFrame | None = None,
    size: int | None = None,
    keep: Sequence[str] = (),
    not_antibodies: Sequence[str] = (),
    unusual: Unusual | None = None,
    plate: str | None = "plate",
    min_score: float = MIN_SCORE,
) -> Panel:
    """Say of each marker whether to keep it, or whether the kept ones can replace it.

    Markers that were stained together are judged cell by cell: one can go if the kept ones predict
    it with R2 >= 0.5 in held-out populations. Markers that were stained apart are judged by S3.

    Args:
        cells: The cells that the subpopulations were fitted to. Without them S3 judges every pair.
        size: Keep this many markers, those that hold the most variance, whether or not they replace
            the rest. By default every marker is kept that is not shown to be replaceable.
        keep: Markers that must stay. They count toward `size`, as does the nuclear stain.
        not_antibodies: Measurements such as scatter or a viability dye. They stay, stand in for
            nothing, and count toward neither `size` nor the variance.
        unusual: Populations without which the advice must hold too, as names or as booleans by
            population. By default `find_unusual` finds them in the cells.
        plate: The column of plates or batches, if there is one. R2 is taken within them.
        min_score: The S3 from which a marker can stand in for one that was stained apart.
    """
    if not isinstance(result, S3Result):
        raise InputError(f"suggest_panel takes the result of s3, not a {type(result).__name__}.")
    requested, antibody = _mark_markers(keep, result), ~_mark_markers(not_antibodies, result)
    markers, requested = result.scores.index[antibody], requested[antibody]
    if markers.empty:
        raise InputError(
            f"There is no panel to choose: {listed(result.markers)} are no antibodies."
        )
    if size is not None:
        require_whole("size", size, 1)
        if size < requested.sum():
            raise InputError(f"A panel of size {size} cannot keep {listed(markers[requested])}.")
    if not isinstance(min_score, int | float) or not 0 < min_score <= 1:
        raise InputError(f"min_score must be above 0 and at most 1, not {min_score!r}.")

    # BLAS threads only wait for each other on matrices this small.
    with threadpool_limits(1, user_api="blas"):
        costained, unusual_names = _read_cells(result, list(markers), cells, unusual, plate)
        return _advise(result, markers, costained, unusual_names, size, requested, min_score)


def _advise(
    result: S3Result,
    markers: pd.Index,
    costained: Costained,
    unusual: list[str],
    size: int | None,
    requested: Mask,
    min_score: float,
) -> Panel:
    names, nuclear = list(markers), np.asarray(markers == result.control_marker)
    fixed = requested | nuclear
    predictors = np.array([not result.profiles[marker].little_signal for marker in names])
    apart = judge_apart(
        result,
        names,
        together=costained.together,
        predictors=predictors,
        kept=fixed,
        unusual=unusual,
        min_score=min_score,
    )
    informative = result.informative[markers].to_numpy(bool, na_value=True)
    evidence = Evidence(costained, apart, predictors, informative)
    order, places = evidence.rank(fixed), np.arange(len(names))

    def first_ranked(count: int) -> Mask:
        return np.asarray(fixed | np.isin(places, order[: max(count - fixed.sum(), 0)]))

    kept = evidence.prune(order) if size is None else evidence.swap(first_ranked(size), fixed)
    r2_alone = verdicts.single_r2(evidence)
    reasons = {verdicts.REQUESTED: requested, verdicts.NUCLEAR: nuclear}
    coverage = verdicts.coverage_table(result, markers, evidence, r2_alone, kept, reasons)
    panel = Panel(
        markers=list(coverage.index[coverage["verdict"] == verdicts.KEEP]),
        coverage=coverage,
        min_score=float(min_score),
        notes=_notes(result, coverage, size, unusual, with_cells=bool(costained.sets)),
        pairs=verdicts.related_pairs(result, names, evidence, r2_alone, unusual),
        unusual=tuple(unusual),
    )
    if not costained.sets:
        return panel
    sizes = pd.RangeIndex(max(fixed.sum(), 1), len(names) + 1, name="size")
    curve = pd.Series([evidence.variance_kept(first_ranked(n)) for n in sizes], sizes)
    share = evidence.variance_kept(kept)
    curve.loc[kept.sum() :] = curve.loc[kept.sum() :].clip(lower=share)
    return replace(panel, variance_kept=share, variance_by_size=curve.rename("variance_kept"))


def _notes(
    result: S3Result,
    coverage: pd.DataFrame,
    size: int | None,
    unusual: list[str],
    *,
    with_cells: bool,
) -> tuple[str, ...]:
    def having(reason: str) -> list[str]:
        return list(coverage.index[coverage["reason"] == reason])

    notes = []
    if missed := having(verdicts.NO_ROOM):
        notes.append(f"A panel of {size} has no room for {listed(missed)}, and no stand-in either.")
    count = (coverage["verdict"] == verdicts.KEEP).sum() - len(having(verdicts.NOT_AN_ANTIBODY))
    if size is not None and count != size:
        why = "there are no more" if count < size else "the nuclear stain must stay too"
        notes.append(f"The panel has {count} markers, not {size}: {why}.")
    if unusual:
        notes.append(
            f"A marker counts as replaced only if it also is without {listed(unusual)}, which are "
            "high or low in nearly every marker."
        )
    if not with_cells and having(verdicts.BY_S3):
        notes.append(
            "This advice rests on S3 alone. If any markers were stained together, give "
            "suggest_panel the cells, which are the better evidence."
        )
    if result.informative.isna().any():
        notes.append(
            "Profiles alone do not say how noisy they are, so every marker that varies at all "
            "was taken to be informative."
        )
    return tuple(notes)
