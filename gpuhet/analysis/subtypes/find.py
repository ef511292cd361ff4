"""Consensus subtypes (Han et al.): which populations belong together, if any do."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.cluster.hierarchy import leaves_list

from gpuhet.analysis.arrays import Floats
from gpuhet.analysis.kmeans import KMeansMethod, check_kmeans_method
from gpuhet.analysis.options import require_whole
from gpuhet.analysis.scale import Cofactor, Transform, fixed_cofactors
from gpuhet.analysis.subtypes import consensus, grouping, inputs, traits
from gpuhet.analysis.subtypes.agreement import compare_classes, compare_plates, known_classes
from gpuhet.analysis.subtypes.consensus import Distance
from gpuhet.analysis.subtypes.morphometry import build_morphometry
from gpuhet.analysis.subtypes.plates import place_populations, plate_notes
from gpuhet.analysis.subtypes.result import Subtypes
from gpuhet.analysis.subtypes.separation import join_touching
from gpuhet.analysis.table import code_names, number_combinations, optional_names, require_columns
from gpuhet.analysis.unusual import Unusual, named_unusual, unusual_rows
from gpuhet.backend.device import Device, resolve_device
from gpuhet.backend.threads import parallel_map
from gpuhet.core.annotated import takes_anndata
from gpuhet.core.errors import InputError
from gpuhet.core.names import listed
from gpuhet.core.notes import Note


@takes_anndata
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
    unusual: Unusual | None = None,
    transform: Transform = "asinh",
    cofactor: Cofactor = None,
    distance: Distance = "jensen-shannon",
    kmeans: KMeansMethod = "batched",
    n_clusters: Iterable[int] = (2, 3, 4, 5),
    iterations: int = 100,
    sample_size: int = 500,
    min_cells: int = 10,
    seed: int = 0,
    device: Device = "auto",
    progress: Callable[[float], None] | None = None,
) -> Subtypes:
    """Group the populations by how their cells share out among resampled k-means clusters.

    Args:
        features: The columns to cluster, each z-scored. By default, the morphometric index of a
            results folder, or else every measurement. Those that only some wells were stained for
            are left out.
        population, plate, well: The columns of those names. The last two are used where they exist.
        n_groups: Fixes the number of groups. By default a test chooses it, and may answer 1.
        classes: A column of known classes, to compare the groups with.
        controls: The populations to normalise the plates to. Leave it out for normalised cells.
        unusual: Populations without which any groups must hold too, as names or as booleans by
            population. By default, those that are high or low in nearly all of 8 or more features.
        transform, cofactor: As in `fit_subpopulations`. The z-scores come after them.
        distance: Between two populations' shares of clusters. The paper's is "kolmogorov-smirnov".
        kmeans: "cuml" clusters with RAPIDS cuML, one problem at a time.
        n_clusters, iterations, sample_size: Each iteration draws `sample_size` cells of every
            population, and clusters them once for each number in `n_clusters`.
        min_cells: Smaller populations are left out, and named in the notes.
        progress: Called now and then with the share of the clustering that is done.
    """
    require_columns(cells, [population], "population")
    ks = inputs.check_options(n_clusters, iterations, sample_size, min_cells, seed, distance)
    check_kmeans_method(kmeans)
    if classes is not None:
        require_columns(cells, [classes], "class")
    resolved = resolve_device(device)
    chosen = inputs.feature_columns(cells, features, (population, plate, well, classes))
    populations = code_names(cells[population])
    inputs.check_size(population, len(populations.names), len(chosen), sample_size)
    plates = optional_names(cells, plate, "plate")

    def wells() -> NDArray[Any]:
        names = optional_names(cells, well, "well")
        return number_combinations(filter(None, (names and plates, names)), len(cells))

    index = build_morphometry(
        cells,
        chosen,
        populations,
        plates,
        wells,
        inputs.control_gains(cells, chosen, population, plate, controls),
        min_cells=min_cells,
        sample_size=sample_size,
        cofactors=fixed_cofactors(cells, transform, cofactor),
    )
    if unusual is None:
        typical = ~unusual_rows(index.z_means)
    else:
        marked = pd.Series(named_unusual(unusual, populations.names), populations.names)
        typical = ~marked[index.populations].to_numpy(bool)
    if typical.sum() < 2:
        raise InputError("Subtypes need at least 2 populations that are not unusual.")
    if n_groups is not None:
        require_whole("n_groups", n_groups, 1, len(index.populations))
    known = None
    if classes is not None:
        given = cells[classes].set_axis(pd.Index(cells[population]))
        known = known_classes(given, pd.Index(index.populations))

    counts = consensus.count_clusters(
        index,
        ks,
        iterations=iterations,
        sample_size=sample_size,
        method=kmeans,
        seed=seed,
        device=resolved,
        progress=progress,
    )
    n_drawn = np.minimum(index.sizes, sample_size)
    matrices = parallel_map(
        lambda i: consensus.mean_distances(counts[:, i, : ks[i]], distance, n_drawn), range(len(ks))
    )
    distances, mean = dict(zip(ks, matrices, strict=True)), np.mean(matrices, axis=0)

    # A p-value has no sampling noise that shrinks with the number of cells.
    variance = consensus.sampling_variance(ks) if distance == "jensen-shannon" else 0.0
    points, plates_of = grouping.embed(mean), None
    if plates is not None:
        plates_of, bridge_cells = place_populations(plates, populations, index.populations)
        sample = min(bridge_cells, float(np.median(n_drawn)))
        points = grouping.without_plate_error(points, plates_of, variance / sample)
    usual = points if typical.all() else grouping.principal_axes(points[typical])
    usual_tree = grouping.ward(usual)
    noise = variance / n_drawn[typical]
    test = grouping.choose_groups(usual, usual_tree, noise, index.select(typical), seed)
    found, gradient = join_touching(usual, grouping.cut(usual_tree, test.n_groups))
    test = replace(test, n_groups=int(found.max()) + 1)
    tree = grouping.ward(points) if n_groups else grouping.tree_of_groups(points, found, typical)
    labels = grouping.cut(tree, n_groups or test.n_groups)

    by_name = np.argsort(pd.Index(populations.names).get_indexer(pd.Index(index.populations)))
    names = pd.Index(index.populations[by_name], name="population")

    def series(values: Any, name: str) -> pd.Series:
        return pd.Series(np.asarray(values)[by_name], names, name=name)

    def similarity(matrix: Floats) -> pd.DataFrame:
        return pd.DataFrame(1 - matrix[np.ix_(by_name, by_name)], names, names, copy=False)

    odd = tuple(names[~typical[by_name]])
    described: dict[str, Any] = {}
    if usual.any():
        places, share, along = traits.main_axis(index, points, typical)
        described |= {
            "main_axis": series(places, "main_axis"),
            "axis_share": share,
            "axis_features": along,
        }
    if usual.any() and not labels.any():
        halves, split = grouping.cut(usual_tree, 2), np.zeros(len(labels), int)
        split[typical] = halves + 1
        described["best_split"] = series(split, "half").astype("Int64").replace(0, pd.NA)
        described["split_differences"] = traits.differences(index.select(typical), halves)
    cdfs, area_change = traits.consensus_cdfs(distances)
    result = Subtypes(
        n_groups=int(labels.max()) + 1,
        groups=series(labels + 1, "group"),
        firmness=series(traits.firmness(counts, labels, index.sizes, seed), "firmness"),
        consensus=similarity(mean),
        consensus_by_n={n: similarity(matrix) for n, matrix in distances.items()},
        order=tuple(index.populations[leaves_list(tree)]),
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
        n_cells=series(index.n_cells, "n_cells"),
        features=tuple(index.features),
        distance=distance,
        seed=int(seed),
        device=resolved,
        notes=(*index.notes, *_group_notes(names, test, n_groups, odd)),
        unusual=odd,
        plates=None if plates_of is None else series(plates_of, "plate"),
        transform=transform,
        gradient=gradient,
        **described,
    )
    result = replace(result, plate_agreement=compare_plates(result, seed))
    notes = [*result.notes, *plate_notes(result)]
    if known is not None and len(known) > 1:
        result = replace(result, agreement=compare_classes(result, known, seed=seed))
    elif known is not None:
        notes.append(
            f"Column {classes!r} gives the class of fewer than 2 populations: none was compared."
        )
    return replace(result, notes=tuple(notes))


def _renumber_leaves(tree: Floats, order: NDArray[np.intp]) -> Floats:
    """The same hierarchy, over the points taken in `order`."""
    nodes = np.r_[np.argsort(order), len(order) + np.arange(len(tree))]
    return np.column_stack([nodes[tree[:, :2].astype(np.intp)], tree[:, 2:]])


def _group_notes(
    names: pd.Index, test: grouping.GapTest, fixed: int | None, unusual: tuple[str, ...]
) -> list[str]:
    notes: list[str] = []
    if unusual:
        nearest = " Each was then put in its nearest group." * (fixed is None and test.n_groups > 1)
        notes.append(
            Note(
                f"The test for groups left out {listed(unusual)}, which are high or low in nearly "
                f"everything.{nearest}",
                "unusual populations",
            )
        )
    if fixed is not None:
        if test.p_value is not None and fixed != test.n_groups:
            notes.append(
                f"The number of groups was fixed at {fixed}; the test finds {test.n_groups}."
            )
    elif test.p_value is None:
        notes.append(
            f"{len(names)} populations ({listed(names)}) are too few to test for groups, so they "
            "are given as one. The consensus shows how alike they are, and n_groups divides them."
        )
    elif 1 < test.n_groups == len(test.gap) + 1:
        notes.append(f"{test.n_groups} groups is the most that was tried, so there may be more.")
    return notes
