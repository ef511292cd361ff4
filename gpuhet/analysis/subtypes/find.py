"""Consensus subtypes (Han et al.): which populations belong together, if any do."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, get_args

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.cluster.hierarchy import leaves_list

from gpuhet.analysis.kmeans import KMeansMethod, check_kmeans_method
from gpuhet.analysis.normalise.gains import gains_from_cells
from gpuhet.analysis.subtypes import consensus, grouping, traits
from gpuhet.analysis.subtypes.agreement import compare_classes, known_classes
from gpuhet.analysis.subtypes.consensus import Distance
from gpuhet.analysis.subtypes.morphometry import (
    Floats,
    Morphometry,
    PlateFactors,
    build_morphometry,
)
from gpuhet.analysis.subtypes.plates import Placement, place_populations, plate_notes
from gpuhet.analysis.subtypes.result import Subtypes
from gpuhet.analysis.table import Names, code_names, optional_names, require_columns, require_whole
from gpuhet.backend.device import Device, resolve_device
from gpuhet.backend.threads import parallel_map
from gpuhet.core.columns import measurement_columns
from gpuhet.core.errors import InputError
from gpuhet.core.names import listed

MAX_POPULATIONS = 4000  # the result holds five matrices of their pairs: 640 MB at this size
MAX_FEATURES = 10_000
MAX_CLUSTERS = 32
MAX_ITERATIONS = 10_000
MAX_DRAW = 1 << 29  # values in one iteration's draw: 2 GB


def subtype(
    cells: pd.DataFrame,
    *,
    features: Iterable[str] | None = None,
    population: str = "population",
    plate: str | None = "plate",
    well: str | None = "well",
    n_groups: int | None = None,
    classes: str | None = None,
    controls: Iterable[str] | None = None,
    distance: Distance = "jensen-shannon",
    kmeans: KMeansMethod = "batched",
    n_clusters: Iterable[int] = (2, 3, 4, 5),
    iterations: int = 100,
    sample_size: int = 500,
    min_cells: int = 10,
    seed: int = 0,
    device: Device = "auto",
) -> Subtypes:
    """Group the populations by how their cells share out among resampled k-means clusters.

    Parameters
    ----------
    features
        The columns to cluster, each z-scored. By default, the morphometric index of a results
        folder, or else every measurement. Those that only some wells were stained for are left out.
    population, plate, well
        The columns with those names. Plate and well are used where they exist.
    n_groups
        Fixes the number of groups. By default a test chooses it, and may answer 1.
    classes
        A column of known classes, to compare the groups with.
    controls
        The populations to normalise the plates to. Leave it out for normalised cells.
    distance
        Between two populations' shares of the clusters. The paper's is "kolmogorov-smirnov".
    kmeans
        "cuml" clusters with RAPIDS cuML, one problem at a time.
    n_clusters, iterations, sample_size
        Each iteration draws `sample_size` cells of every population, and clusters them once for
        each number in `n_clusters`.
    min_cells
        Smaller populations are left out, and named in the notes.
    """
    require_columns(cells, [population], "population")
    ks = _check_options(n_clusters, iterations, sample_size, min_cells, seed, distance)
    check_kmeans_method(kmeans)
    if classes is not None:
        require_columns(cells, [classes], "class")
    resolved = resolve_device(device)
    chosen = _feature_columns(cells, features, (population, plate, well, classes))
    populations = code_names(cells[population])
    _check_size(population, len(populations.names), len(chosen), sample_size)
    plates = optional_names(cells, plate, "plate")
    index = build_morphometry(
        cells,
        chosen,
        populations,
        lambda: _well_codes(plates, optional_names(cells, well, "well")),
        _plate_factors(cells, chosen, population, plate, plates, controls),
        min_cells=min_cells,
        sample_size=sample_size,
    )
    if n_groups is not None:
        require_whole("n_groups", n_groups, 1, len(index.populations))
    known = None if classes is None else _classes(cells[classes], index)

    counts = consensus.count_clusters(
        index,
        ks,
        iterations=iterations,
        sample_size=sample_size,
        method=kmeans,
        seed=seed,
        device=resolved,
    )
    n_drawn = np.minimum(index.sizes, sample_size)
    matrices = parallel_map(
        lambda i: consensus.mean_distances(counts[:, i, : ks[i]], distance, n_drawn), range(len(ks))
    )
    distances, mean = dict(zip(ks, matrices, strict=True)), np.mean(matrices, axis=0)

    # A p-value has no sampling noise that shrinks with the number of cells.
    variance = consensus.sampling_variance(ks) if distance == "jensen-shannon" else 0.0
    placement = None if plates is None else place_populations(plates, index.rows)
    points = grouping.embed(mean)
    if placement is not None:
        sample = min(placement.bridge_cells, float(np.median(n_drawn)))
        points = grouping.without_plate_error(points, placement.codes, variance / sample)
    tree = grouping.ward(points)
    test = grouping.choose_groups(points, tree, variance / n_drawn, index, seed)
    labels = grouping.cut(tree, n_groups or test.n_groups)

    place = {name: i for i, name in enumerate(index.populations)}
    by_name = np.array([place[name] for name in populations.names if name in place])
    names = pd.Index(np.array(index.populations, object)[by_name], name="population")

    def series(values: Any, name: str) -> pd.Series:
        return pd.Series(np.asarray(values)[by_name], names, name=name)

    def similarity(matrix: Floats) -> pd.DataFrame:
        return pd.DataFrame(1 - matrix[np.ix_(by_name, by_name)], names, names, copy=False)

    cdfs, area_change = traits.consensus_cdfs(distances)
    result = Subtypes(
        n_groups=int(labels.max()) + 1,
        groups=series(labels + 1, "group"),
        firmness=series(traits.firmness(counts, labels, index.sizes, seed), "firmness"),
        consensus=similarity(mean),
        consensus_by_n={n: similarity(matrix) for n, matrix in distances.items()},
        order=tuple(index.populations[leaf] for leaf in leaves_list(tree)),
        linkage=_renumber_leaves(tree, by_name),
        coordinates=pd.DataFrame(np.pad(points[:, :2], (0, 2))[by_name, :2], names, ["x", "y"]),
        cdfs=cdfs,
        area_change=area_change,
        gap=pd.DataFrame(
            {"gap": test.gap, "sd": test.sd, "z": test.gap / test.sd},
            pd.RangeIndex(2, 2 + len(test.gap), name="g"),
        ),
        p_value=test.p_value,
        differences=traits.differences(index, labels),
        agreement=None,
        n_cells=series([len(rows) for rows in index.rows], "n_cells"),
        features=tuple(index.features),
        distance=distance,
        seed=int(seed),
        device=resolved,
        notes=(*index.notes, *_group_notes(index, labels, test, placement, n_groups, seed)),
    )
    if known is None:
        return result
    if len(known) < 2:
        note = f"Column {classes!r} gives the class of fewer than 2 populations: none was compared."
        return replace(result, notes=(*result.notes, note))
    return replace(result, agreement=compare_classes(result, known, seed=seed))


def _check_options(
    n_clusters: Any, iterations: int, sample_size: int, min_cells: int, seed: int, distance: str
) -> list[int]:
    """Check the options, and return the numbers of clusters in rising order."""
    ks = list(n_clusters) if isinstance(n_clusters, Iterable) else [n_clusters]
    for k in ks or [n_clusters]:
        require_whole("Each of n_clusters", k, 2, MAX_CLUSTERS)
    require_whole("iterations", iterations, 1, MAX_ITERATIONS)
    require_whole("sample_size", sample_size, max(ks))
    require_whole("min_cells", min_cells, 1)
    require_whole("seed", seed, 0)
    if distance not in get_args(Distance):
        choices = " or ".join(map(repr, get_args(Distance)))
        raise InputError(f"distance must be {choices}, not {distance!r}.")
    return sorted(set(map(int, ks)))


def _check_size(column: str, n_populations: int, n_features: int, sample_size: int) -> None:
    if n_populations > MAX_POPULATIONS:
        raise InputError(
            f"Column {column!r} names {n_populations:,} populations, and subtypes take up to "
            f"{MAX_POPULATIONS:,}. Does it name single cells?"
        )
    if n_features > MAX_FEATURES:
        raise InputError(f"features has {n_features:,} columns; the most is {MAX_FEATURES:,}.")
    if n_populations * n_features * sample_size > MAX_DRAW:
        raise InputError(
            f"A draw of sample_size={sample_size:,} cells from each of {n_populations:,} "
            f"populations, with {n_features:,} features, is over the limit of {MAX_DRAW:,} values. "
            "Lower sample_size, or name fewer features."
        )


def _feature_columns(
    cells: pd.DataFrame, features: Iterable[str] | None, labels: Sequence[str | None]
) -> list[str]:
    named: list[Any]
    if features is None:
        # pandas keeps attrs when columns are dropped, so some of the index may be gone.
        index = [name for name in cells.attrs.get("features", ()) if name in cells.columns]
        named = [name for name in index or measurement_columns(cells) if name not in labels]
    else:
        several = isinstance(features, Iterable) and not isinstance(features, str)
        named = list(features) if several else [features]
    require_columns(cells, named, "feature")
    if not named:
        raise InputError(
            f"No features to find subtypes in. Name some with features=; the table has the columns "
            f"{listed(cells.columns)}."
        )
    return list(dict.fromkeys(named))


def _well_codes(plates: Names | None, wells: Names | None) -> NDArray[np.integer[Any]] | None:
    """Number the wells of all the plates from 0."""
    if wells is None:
        return None
    plate = 0 if plates is None else (plates.codes + 1) * np.int64(len(wells.names) + 1)
    return np.asarray(pd.factorize(plate + wells.codes)[0])


def _plate_factors(
    cells: pd.DataFrame,
    features: list[str],
    population: str,
    plate: str | None,
    plates: Names | None,
    controls: Iterable[str] | None,
) -> PlateFactors | None:
    named = (
        [controls]
        if isinstance(controls, str | int)
        else []
        if controls is None
        else list(controls)
    )
    if not named:
        return None
    if plate is None or plates is None:
        raise InputError(
            "controls are for normalising plates, so name the plate column with plate=."
        )
    found = gains_from_cells(cells, features, plate=plate, population=population, controls=named)
    # The last factor is for the cells that have no plate.
    table = found.gains.reindex([*plates.names, None], fill_value=1.0)
    return PlateFactors(plates.codes, {str(n): table[n].to_numpy() for n in features}, found.notes)


def _classes(column: pd.Series, index: Morphometry) -> pd.Series:
    coded = code_names(column)
    found = [
        (population, coded.names[code])
        for population, rows in zip(index.populations, index.rows, strict=True)
        for code in np.flatnonzero(np.bincount(coded.codes[rows] + 1)[1:])
    ]
    pairs = pd.Series([name for _, name in found], [name for name, _ in found], dtype=object)
    return known_classes(pairs, pd.Index(index.populations))


def _renumber_leaves(tree: Floats, order: NDArray[np.intp]) -> Floats:
    """The same hierarchy, over the points taken in `order`."""
    nodes = np.r_[np.argsort(order), len(order) + np.arange(len(tree))]
    return np.column_stack([nodes[tree[:, :2].astype(np.intp)], tree[:, 2:]])


def _group_notes(
    index: Morphometry,
    labels: NDArray[np.intp],
    test: grouping.GapTest,
    placement: Placement | None,
    fixed: int | None,
    seed: int,
) -> list[str]:
    notes = []
    if fixed is not None:
        if test.p_value is not None and fixed != test.n_groups:
            notes.append(
                f"The number of groups was fixed at {fixed}; the test finds {test.n_groups}."
            )
    elif test.p_value is None:
        notes.append(
            f"{len(labels)} populations ({listed(sorted(index.populations))}) are too few to "
            "test for groups, so they are given as one. The consensus shows how alike they are, "
            "and n_groups divides them."
        )
    elif 1 < test.n_groups == len(test.gap) + 1:
        notes.append(f"{test.n_groups} groups is the most that was tried, so there may be more.")
    return notes if placement is None else notes + plate_notes(placement, labels, seed)
