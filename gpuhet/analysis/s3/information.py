"""Mutual information of markers that were stained in the same cells."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from gpuhet.analysis.arrays import Floats, Rows
from gpuhet.analysis.options import require_whole
from gpuhet.analysis.subpopulations.mixtures.gaussians import Labels
from gpuhet.analysis.subpopulations.mixtures.labelling import Labeller
from gpuhet.analysis.subpopulations.model import MarkerFit, SubpopulationModel
from gpuhet.analysis.table import code_populations, sample_rows
from gpuhet.backend.threads import parallel_map
from gpuhet.core.annotated import takes_anndata
from gpuhet.core.errors import InputError

SAMPLE_CELLS = 100_000  # in all: more would move the answer by under 0.01 bits
MIN_SAMPLE = 200  # cells per population, however many populations there are
MIN_CELLS = 10  # that a population must have with both markers, to count for that pair


def _joint(labels: Labels, stops: Rows, ks: Sequence[int]) -> Floats:
    """Every pair's joint distribution, as blocks of one matrix, summed over the populations."""
    marker_of, starts = np.repeat(np.arange(len(ks)), ks), np.cumsum([0, *ks[:-1]])
    states = (np.arange(len(marker_of)) - starts[marker_of]).astype(np.int8)[:, None]
    joint = np.zeros((len(marker_of),) * 2)
    for population in np.split(labels, stops[:-1], axis=1):
        members = (population[marker_of] == states).astype(np.float32)
        counts = members @ members.T
        cells = np.add.reduceat(np.add.reduceat(counts, starts), starts, axis=1)
        joint += (
            counts
            * np.where(cells >= MIN_CELLS, 1 / np.maximum(cells, 1), 0)[marker_of][:, marker_of]
        )
    return joint


def _bits(joint: Floats, ks: Sequence[int]) -> Floats:
    marker_of, starts = np.repeat(np.arange(len(ks)), ks), np.cumsum([0, *ks[:-1]])
    margins = np.add.reduceat(joint, starts, axis=1)
    totals = np.add.reduceat(margins, starts)
    with np.errstate(divide="ignore", invalid="ignore"):
        independent = (
            margins[:, marker_of] * margins[:, marker_of].T / totals[marker_of][:, marker_of]
        )
        terms = np.where(joint > 0, joint * np.log2(joint / independent), 0)
        bits = np.add.reduceat(np.add.reduceat(terms, starts), starts, axis=1) / totals
    return np.asarray(np.maximum((bits + bits.T) / 2, 0))


@takes_anndata
def mutual_information(
    model: SubpopulationModel,
    cells: pd.DataFrame,
    *,
    markers: Sequence[str] | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """How much a cell's subpopulation in one marker says of that in another, in bits.

    Every population weighs the same, and the replicate mixtures are averaged. The diagonal holds
    the entropies. A pair that was never stained together is NaN. From a table of more than
    100,000 cells, a sample is drawn with `seed`.
    """
    if not isinstance(model, SubpopulationModel):
        raise InputError(f"mutual_information takes a fitted model, not a {type(model).__name__}.")
    require_whole("seed", seed, 0)
    fits = model.select(markers)
    populations = code_populations(cells, model.population)
    size = max(SAMPLE_CELLS // len(populations.names), MIN_SAMPLE)
    rows = sample_rows(populations, size if len(cells) > SAMPLE_CELLS else len(cells), seed)
    stops = np.bincount(populations.codes[rows]).cumsum()

    def label(fit: MarkerFit) -> Labels:
        return Labeller(fit.mixtures, fit.scales).label(
            [column[rows] for column in fit.read(cells)]
        )

    labels, ks = np.stack(parallel_map(label, fits.values()), axis=1), [f.k for f in fits.values()]
    bits = parallel_map(lambda replicate: _bits(_joint(replicate, stops, ks), ks), labels)
    names = pd.Index(fits, name="marker")
    return pd.DataFrame(np.mean(bits, axis=0), names, names)
