"""Panel advice: which markers to keep, and which the kept ones can replace."""

from collections.abc import Collection, Iterable, Sequence
from itertools import compress

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from gpuhet.analysis.arrays import Mask
from gpuhet.analysis.options import require_whole
from gpuhet.analysis.panel import verdicts
from gpuhet.analysis.panel.apart import judge_apart
from gpuhet.analysis.panel.costained import Costained, read_costained, whole_stains
from gpuhet.analysis.panel.result import Panel
from gpuhet.analysis.panel.selection import MIN_R2, Evidence
from gpuhet.analysis.s3.result import S3Result
from gpuhet.analysis.subpopulations.channels import channel_markers
from gpuhet.analysis.subpopulations.model import require_marker
from gpuhet.analysis.table import code_populations, require_columns
from gpuhet.analysis.unusual import Unusual, named_unusual, unusual_populations
from gpuhet.core.annotated import takes_anndata
from gpuhet.core.errors import InputError
from gpuhet.core.names import listed, natural_key

MIN_SCORE = 0.7  # S3: most of the way from unrelated markers (0) to a repeated stain (about 0.9)


def _mark_markers(markers: Collection[str], result: S3Result) -> Mask:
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
    stains: Iterable[Collection[str]] | None,
) -> tuple[Costained, Costained, list[str]]:
    """What the cells say of the whole markers and of their levels, and the unusual populations."""
    if cells is None:
        profiled = {name for profiles in result.profiles.values() for name in profiles.populations}
        names = sorted(profiled, key=natural_key)
        marked = named_unusual(() if unusual is None else unusual, names)
        nothing = Costained([], np.ones(len(markers)))
        return nothing, nothing, list(compress(names, marked))
    populations = code_populations(cells, result.population)
    columns = [result.marker_columns(marker) for marker in markers]
    if unusual is None:
        firsts = [names[0] for names in columns]
        require_columns(cells, firsts, "marker")
        unusual = unusual_populations(cells, firsts, populations, result.cofactors or {})
    marked = named_unusual(unusual, populations.names)
    costained = levels = read_costained(cells, result, columns, populations, marked, plate)
    whole = whole_stains(columns, channel_markers(cells).values() if stains is None else stains)
    if whole != columns:
        costained = read_costained(cells, result, whole, populations, marked, plate)
    return costained, levels, list(compress(populations.names, marked))


@takes_anndata
def suggest_panel(
    result: S3Result,
    *,
    cells: pd.DataFrame | None = None,
    size: int | None = None,
    keep: Sequence[str] = (),
    not_antibodies: Sequence[str] = (),
    findings: Iterable[Collection[str]] = (),
    stains: Iterable[Collection[str]] | None = None,
    unusual: Unusual | None = None,
    plate: str | None = "plate",
    min_score: float = MIN_SCORE,
) -> Panel:
    """Say of each marker whether to keep it, or whether the kept ones can replace it.

    Markers that were stained together are judged cell by cell: one can go if the kept ones predict
    it with R2 >= 0.8 in held-out populations. Markers that were stained apart are judged by S3.

    Args:
        cells: The cells that the subpopulations were fitted to. Without them S3 judges every pair.
        size: Keep this many markers, those that hold the most variance, whether or not they replace
            the rest. By default every marker is kept that is not shown to be replaceable.
        keep: Markers that must stay. They count toward `size`, as does the nuclear stain.
        not_antibodies: Measurements such as scatter or a viability dye. They stay, stand in for
            nothing, and count toward neither `size` nor the variance.
        findings: For each finding, the markers that show it. At least one of them stays.
        stains: For each stain, all the columns that were measured of it, such as its place and
            texture. A marker must be predicted in these too. By default, CellProfiler's channels.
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

    shown = np.array([_mark_markers(finding, result) for finding in findings], bool)
    shown = shown.reshape(-1, len(antibody))
    shown = shown[shown.any(1) & ~shown[:, ~antibody].any(1)]  # what is no antibody stays anyway

    names, nuclear = list(markers), np.asarray(markers == result.control_marker)
    predictors = np.array([not result.profiles[marker].little_signal for marker in names])
    informative = result.informative[markers].to_numpy(bool, na_value=True)
    # BLAS threads only wait for each other on matrices this small.
    with threadpool_limits(1, user_api="blas"):
        costained, levels, odd = _read_cells(result, names, cells, unusual, plate, stains)
        apart = judge_apart(
            result,
            names,
            together=costained.together,
            predictors=predictors,
            kept=requested | nuclear,
            unusual=odd,
            min_score=min_score,
        )
        evidence = Evidence(costained, levels, apart, predictors, informative, shown[:, antibody])
        kept = evidence.choose(requested | nuclear, size)
        r2_alone = verdicts.single_r2(evidence)
        reasons = {verdicts.REQUESTED: requested, verdicts.NUCLEAR: nuclear}
        coverage = verdicts.coverage_table(result, markers, evidence, r2_alone, kept, reasons)
        curve = evidence.variance_by_size(requested | nuclear, kept) if costained.sets else None
    lost = markers[evidence.findings[evidence.lost_findings(kept)].any(0)]
    return Panel(
        markers=list(coverage.index[coverage["verdict"] == verdicts.KEEP]),
        coverage=coverage,
        min_score=float(min_score),
        notes=_notes(result, coverage, size, odd, list(lost), with_cells=bool(costained.sets)),
        pairs=verdicts.related_pairs(result, names, evidence, r2_alone, odd),
        variance_kept=None if curve is None else float(curve[kept.sum()]),
        variance_by_size=curve,
        unusual=tuple(odd),
        min_r2=MIN_R2,
    )


def _notes(
    result: S3Result,
    coverage: pd.DataFrame,
    size: int | None,
    unusual: list[str],
    lost: list[str],
    *,
    with_cells: bool,
) -> tuple[str, ...]:
    def having(reason: str) -> list[str]:
        return list(coverage.index[coverage["reason"] == reason])

    notes = []
    if missed := having(verdicts.NO_ROOM):
        notes.append(f"A panel of {size} has no room for {listed(missed)}, and no stand-in either.")
    if lost:
        notes.append(f"A panel of {size} loses the findings that rest on {listed(lost)}.")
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
