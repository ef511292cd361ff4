"""The S3 score: how well one marker's subpopulation profiles predict another's."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from gpuhet.analysis.limits import check_limits
from gpuhet.analysis.options import require_choice, require_whole
from gpuhet.analysis.s3.nulls import Pooling
from gpuhet.analysis.s3.pairs import MAX_ERROR, MAX_PERMUTATIONS, Pair, make_pairs, permute
from gpuhet.analysis.s3.permuter import Permuter
from gpuhet.analysis.s3.profiles import read_profiles
from gpuhet.analysis.s3.result import S3Result
from gpuhet.analysis.s3.significance import p_values
from gpuhet.analysis.strata import MIN_POPULATIONS
from gpuhet.analysis.subpopulations.model import MarkerFit, Profiles, SubpopulationModel
from gpuhet.backend.device import resolve_device
from gpuhet.core.errors import InputError
from gpuhet.core.names import listed, natural_key
from gpuhet.core.notes import Note

UNVARYING = 1e-9  # fractions that differ by less between the populations are the same

# The tables of an `S3Result`: a pair's entry, and that of a pair with too few populations.
_TABLES: dict[str, tuple[Callable[[Pair], float], float]] = {
    "scores": (lambda pair: pair.score, np.nan),
    "stderr": (lambda pair: math.sqrt(sum(pair.variances)), np.nan),
    "z": (lambda pair: pair.cross.estimate.z, np.nan),
    "divergence": (lambda pair: pair.cross.observed.mean(), np.nan),
    "permutations": (lambda pair: pair.cross.count, 0),
}


def _gather(
    given: SubpopulationModel | Mapping[str, ArrayLike],
) -> tuple[dict[str, Profiles], list[str]]:
    """The markers that can be scored, and notes on the others."""
    if isinstance(given, SubpopulationModel):
        profiles = {marker: fit.profiles for marker, fit in given.fits.items()}
    elif isinstance(given, Mapping):
        profiles = {
            marker: profile
            if np.ptp(profile.fractions, axis=1).max() > UNVARYING
            else replace(profile, informative=False)
            for marker, profile in read_profiles(given).items()
        }
    else:
        raise InputError(
            f"s3 takes a fitted model or {{marker: profiles}}, not a {type(given).__name__}."
        )
    check_limits(n_markers=len(profiles))
    notes = []
    if few := [
        marker for marker, profile in profiles.items() if len(profile.populations) < MIN_POPULATIONS
    ]:
        notes.append(f"S3 needs {MIN_POPULATIONS} populations, and {listed(few)} had fewer.")
    usable = {marker: profile for marker, profile in profiles.items() if marker not in few}
    if not usable:
        raise InputError(notes[0] if notes else "S3 needs markers, and there are none.")
    return usable, notes


def _reusable(profiles: Mapping[str, Profiles], earlier: S3Result | None) -> list[str]:
    """The markers that `earlier` scored from the very same profiles."""
    return [
        marker
        for marker, old in (earlier.profiles if earlier else {}).items()
        if (new := profiles.get(marker))
        and (new.populations, new.plates) == (old.populations, old.plates)
        and np.array_equal(new.fractions, old.fractions)
    ]


def _cofactors(fits: Iterable[MarkerFit]) -> dict[Hashable, float]:
    """By column, the c of asinh(x / c) that the model used; NaN for none."""
    cofactors: dict[Hashable, float] = {}
    for fit in fits:
        scales = fit.scales if fit.projection is None else fit.projection_scales
        values = [math.nan] * len(fit.columns) if scales is None else scales.ravel().tolist()
        cofactors |= zip(fit.columns, values, strict=True)
    return cofactors


def _table(
    names: list[str], entries: Mapping[tuple[str, str], float], missing: float
) -> pd.DataFrame:
    values = [[entries.get((source, target), missing) for target in names] for source in names]
    return pd.DataFrame(values, pd.Index(names, name="source"), pd.Index(names, name="target"))


def _notes(
    profiles: Mapping[str, Profiles],
    pairs: Mapping[tuple[str, str], Pair],
    stderr: pd.DataFrame,
    max_error: float,
) -> list[str]:
    def named(chosen: pd.DataFrame) -> str:
        rows, columns = np.nonzero(np.triu(chosen.to_numpy() | chosen.to_numpy().T))
        return listed(
            f"{a} with {b}" for a, b in zip(chosen.index[rows], chosen.index[columns], strict=True)
        )

    notes: list[str] = []
    if flat := [marker for marker, profile in profiles.items() if profile.informative is False]:
        notes.append(
            Note(
                f"The populations are not shown to differ in {listed(flat)}, so these scores mean "
                "'cannot tell'.",
                "flat profiles",
            )
        )
    if apart := named(stderr.isna()):
        notes.append(
            f"No score for {apart}: under {MIN_POPULATIONS} populations have both markers."
        )
    if any(pair.entangled for pair in pairs.values()):
        notes.append(
            "Plate and population cannot be told apart, since too few populations share a plate. "
            "A plate effect could make unrelated markers agree."
        )
    perfect = [
        a for (a, b), p in pairs.items() if a == b and a not in flat and p.cross.estimate.z <= 0
    ]
    if perfect:
        notes.append(
            f"Shuffled populations fit {listed(perfect)} as well as the true ones, so their "
            "scores say nothing."
        )
    if loose := named(stderr > max_error * (1 + 1e-9)):
        notes.append(f"The Monte Carlo error is above {max_error:g} for {loose}.")
    if unsure := [f"{a} to {b}" for (a, b), pair in pairs.items() if pair.cross.uncertified]:
        notes.append(f"Some fits of {listed(unsure)} are not certified to within 1e-6 bits.")
    return notes


def s3(
    model: SubpopulationModel | Mapping[str, ArrayLike],
    *,
    max_error: float = MAX_ERROR,
    permutations: int | None = None,
    pooling: Pooling = "pooled",
    within_plates: bool = True,
    extend: S3Result | None = None,
    seed: int = 0,
    device: str = "auto",
    progress: Callable[[float], None] | None = None,
) -> S3Result:
    """Score every ordered pair of markers (Steininger et al. 2015).

    z says how much better the source's profiles predict the target's than those of shuffled
    populations, and S3(a, b) = z(a, b) / mean(z(a, a), z(b, b)), on the populations that both have.

    Args:
        model: A fitted model, or {marker: profiles}: DataFrames indexed by population, or arrays
            shaped (populations, k) or (replicates, populations, k).
        max_error: Each pair is permuted until its score's Monte Carlo error is at most this.
        permutations: A fixed number for each score instead, over all its pairs of replicates. It is
            rounded up to whole batches; the result says how many were used.
        pooling: One spread of the null for all pairs of replicates, or one each ("paper").
        within_plates: Shuffle only among the populations that share their plates.
        extend: An earlier result. Pairs whose profiles are unchanged keep its values.
        progress: Called now and then with the share of the work that is done, from 0 to 1.
    """
    device = resolve_device(device)
    require_whole("seed", seed, 0)
    require_choice("pooling", pooling, ("pooled", "paper"))
    if permutations is not None:
        require_whole("permutations", permutations, 2, MAX_PERMUTATIONS)
    if not isinstance(max_error, int | float) or not max_error > 0:
        raise InputError(f"max_error must be a positive number, not {max_error!r}.")
    if extend is not None and not isinstance(extend, S3Result):
        raise InputError(f"extend must be the result of s3, not a {type(extend).__name__}.")
    profiles, notes = _gather(model)
    names, old = list(profiles), _reusable(profiles, extend)
    fits = model.fits if isinstance(model, SubpopulationModel) else {}
    control = model.control_marker if isinstance(model, SubpopulationModel) else None
    control = control if control in profiles else None
    sets = fits[control].staining_sets if control else {}

    def pairs_of(given: Mapping[str, Profiles], kept: list[str]) -> dict[tuple[str, str], Pair]:
        new = [(a, b) for a, b in product(given, given) if a not in kept or b not in kept]
        wanted = [(a, b, given[a].shared_with(given[b])) for a, b in new]
        made = make_pairs(given, wanted, pooling=pooling, within_plates=within_plates)
        return {(a, b): pair for (a, b, _), pair in made.items()}

    pairs, between_sets = pairs_of(profiles, old), pairs_of(sets, [])
    permute(
        [*pairs.values(), *between_sets.values()],
        Permuter(profiles, seed=seed, device=device),
        max_error=max_error,
        permutations=permutations,
        progress=progress,
    )

    def table(name: str, values: Iterable[float], missing: float) -> pd.DataFrame:
        entries = dict(zip(pairs, values, strict=True))
        entries |= {key: getattr(extend, name).at[key] for key in product(old, old)}
        return _table(names, entries, missing)

    tables = {
        name: table(name, map(entry, pairs.values()), missing)
        for name, (entry, missing) in _TABLES.items()
    }
    tables["p_values"] = table(
        "p_values", p_values([p.cross for p in pairs.values()], seed), np.nan
    )
    k = max(profile.fractions.shape[2] for profile in profiles.values())
    matrices = np.full((len(names), len(names), k, k), np.nan)
    solved = {key: pair.cross.matrix for key, pair in pairs.items()}
    solved |= {key: extend.matrix(*key) for key in product(old, old) if extend}
    for (a, b), matrix in solved.items():
        matrices[names.index(a), names.index(b), : len(matrix), : len(matrix.T)] = matrix
    members = {marker: set(profile.populations) for marker, profile in profiles.items()}
    shared = {(a, b): len(members[a] & members[b]) for a, b in product(names, names)}
    set_scores = {key: pair.score for key, pair in between_sets.items()}
    bright = {
        marker: fits[marker].two_state["bright"] if fits else profile.table()[1]
        for marker, profile in profiles.items()
        if fits or profile.fractions.shape[2] == 2
    }
    two_state = pd.DataFrame(
        bright, sorted(set().union(*members.values()), key=natural_key), dtype=float
    )
    informative = [profile.informative for profile in profiles.values()]
    return S3Result(
        **tables,
        n_populations=_table(names, shared, 0),
        informative=pd.Series(
            informative, pd.Index(names, name="marker"), "boolean", "informative"
        ),
        control_marker=control,
        control_scores=_table(list(sets), set_scores, np.nan)
        if any(a != b for a, b in set_scores)
        else None,
        profiles=profiles,
        matrices=matrices,
        two_state=two_state.rename_axis("population"),
        notes=(*notes, *_notes(profiles, pairs, tables["stderr"], max_error)),
        seed=int(seed),
        device=device,
        columns={marker: fit.columns for marker, fit in fits.items()} or None,
        cofactors=_cofactors(fits.values()) or None,
        population=model.population if isinstance(model, SubpopulationModel) else "population",
        within_plates=bool(within_plates),
    )
