"""Choose markers that say what a cell is, and leave out those that say how it responded.

A response can be measured within a state only if treated and control cells share that state.
"""

from collections.abc import Collection, Hashable, Sequence
from itertools import compress

import numpy as np
import pandas as pd

from gpuhet.analysis.arrays import Mask
from gpuhet.analysis.scale import Cofactor, Transform
from gpuhet.analysis.states.boundaries import Reals
from gpuhet.analysis.states.clouds import find_clouds
from gpuhet.analysis.states.gaussians import nearest_centre
from gpuhet.analysis.states.mixture import CENTRES, FITTED_CELLS, Fit, find_centres
from gpuhet.analysis.states.sample import draw_sample
from gpuhet.analysis.states.space import BLUR, MAX_AXES, find_space
from gpuhet.analysis.table import choose_columns
from gpuhet.backend.device import resolve_device

MIN_MARKERS = 2  # that must be left
# A response is this share of the range between the kinds of control cell, within these limits.
SHIFT, LEAST_SHIFT, MOST_SHIFT = 0.5, BLUR, 2.5 * BLUR
MIN_ARM = 30  # treated cells, and control cells, in a cluster that shows it
MIN_SHARE = 0.02  # of the cells, in such clusters; also of a kind of cell that counts


def _responses(points: Reals, treated: Mask, seed: int, device: str) -> Mask:
    """Which axes the treated cells have moved along, away from the control cells most like them.

    A kind of cell that only becomes commoner or rarer moves along none, so S phase stays a state
    where a treatment arrests the cell cycle.
    """
    moved = np.zeros(points.shape[1], bool)
    # Matching on a response hides part of it, and of those that go with it. So match again.
    while (~moved).sum() > MIN_MARKERS:
        rest = points * ~moved
        clusters = nearest_centre(rest, find_centres(rest[~treated], CENTRES, seed, device))
        arms = 2 * clusters + treated == np.arange(2 * clusters.max() + 2)[:, None]
        sizes = arms.sum(1).reshape(-1, 2)
        sums = (arms.astype(np.float32) @ rest).reshape(len(sizes), 2, -1)
        means = sums / sizes[..., None].clip(1)
        kinds = means[clusters[~treated][:FITTED_CELLS], 0]
        low, high = np.quantile(kinds, [MIN_SHARE / 2, 1 - MIN_SHARE / 2], axis=0)
        least = (SHIFT * (high - low)).clip(LEAST_SHIFT, MOST_SHIFT)
        shifted = (np.ptp(means, axis=1) >= least) & (sizes.min(1) >= MIN_ARM)[:, None]
        responds = sizes[:, 1] @ shifted >= MIN_SHARE * treated.sum()
        if not responds.any():
            break
        moved |= responds
    return moved


def choose_state_markers(
    cells: pd.DataFrame,
    *,
    markers: Sequence[Hashable] | None = None,
    population: str = "population",
    controls: Collection[str],
    transform: Transform = "asinh",
    cofactor: Cofactor = None,
    seed: int = 0,
    device: str = "auto",
) -> tuple[Hashable, ...]:
    """The markers for states that the `controls` and the other populations should share.

    Left out are the markers in which treated cells go where no control cells are. That holds only
    if the rest still show several kinds of cell. Otherwise, as in a cell line, the response is what
    there is to see, and all markers stay.
    """
    device = resolve_device(device)
    markers = choose_columns(cells, markers, "marker", [population])
    if not MIN_MARKERS < len(markers) <= MAX_AXES:
        return tuple(markers)
    sample = draw_sample(
        cells, markers, population, transform=transform, cofactor=cofactor, seed=seed
    )
    space = find_space(sample.values, sample.cofactors)
    treated = ~np.isin(sample.populations.names, list(controls))
    treated = treated[sample.populations.codes[space.kept]]
    if treated.all() or not treated.any():
        return tuple(markers)
    moved = _responses(space.points, treated, seed, device)
    if not moved.any() or (~moved).sum() < MIN_MARKERS:
        return tuple(markers)
    rest = space.points[: FITTED_CELLS // 2, ~moved]
    mixture = Fit(rest, seed, device).pool()
    if np.count_nonzero(np.bincount(find_clouds(rest, mixture), mixture.shares) >= MIN_SHARE) < 2:
        return tuple(markers)
    left_out = set(compress(sample.markers, moved))
    return tuple(marker for marker in markers if marker not in left_out)
