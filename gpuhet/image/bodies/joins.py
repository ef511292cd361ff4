"""Use the cytoplasm to join the parts of one cell, and to reject specks that are no nuclei."""

import math
from dataclasses import dataclass

import numpy as np

from gpuhet.backend.base import Array, Backend
from gpuhet.image.objects import Objects, boxes_and_areas
from gpuhet.image.parameters import upload
from gpuhet_kernels.bodies import joins as kernels
from gpuhet_kernels.compiler.dialect import Scratch
from gpuhet_kernels.image.parameters import Joins

# A cell may well be dark, so darkness only counts against what is also too small for a nucleus,
# and only in a field where most cells are stained.
SPECK_SIZE = 0.3  # typical nuclei
STAINED = 2.0  # floors


@dataclass(frozen=True)
class Territories:
    """The cells as first grown, one for each nucleus: (field, y, x) batches of blocks."""

    block: int  # pixels a side
    cores: Array  # the nuclei's labels
    owners: Array  # the cells' labels
    paths: Array  # to the seeds, with a border of one block
    stain: Array  # in floors
    levels: Array  # its log, less the membrane's walls


@dataclass(frozen=True)
class JoinCandidates:
    """Each cell's close neighbours that have a larger nucleus."""

    partners: Array  # (cells, PARTNERS): places in the list of cells, or -1
    traits: Array  # (cells, PARTNERS, traits), in the order of `Joins`; zeros with no partner
    brightness: Array  # (cells,): the stain in the nucleus's box, in floors


def describe_pairs(
    backend: Backend, nuclei: Objects, grown: Territories, diameter: float
) -> JoinCandidates:
    """Find the cells that might be parts of one, and measure the evidence."""
    xp, n = backend.xp, len(nuclei)
    partners = xp.full((n, kernels.PARTNERS), -1, np.int32)
    brightness = xp.empty(n, np.float32)
    traits = xp.zeros((partners.size, len(Joins._fields)), np.float64)
    names, grids = (nuclei.fields, nuclei.labels), (grown.owners, grown.cores, grown.paths)
    scale = grown.block, diameter / grown.block
    arguments = *names, nuclei.boxes, nuclei.areas, *grids, grown.stain, *scale
    backend.launch(kernels.find_partners, n, *arguments, partners, brightness)
    sums = Scratch((2, kernels.PART_SUMS), np.float64)
    boxes, _ = boxes_and_areas(backend, grown.owners, nuclei.offsets, n)
    arguments = *names, boxes, nuclei.areas, *grids, grown.levels, *scale
    backend.launch(kernels.describe_pairs, partners.size, partners, *arguments, sums, traits)
    return JoinCandidates(partners, traits.reshape(n, kernels.PARTNERS, -1), brightness)


def revise_labels(
    backend: Backend, nuclei: Objects, pairs: JoinCandidates, diameter: float, weights: Joins
) -> Array:
    """Each nucleus's new label: that of the largest nucleus in its cell, or 0 if it is rejected."""
    xp, cells = backend.xp, backend.xp.arange(len(nuclei))
    evidence = (pairs.traits * upload(backend, weights)).sum(axis=2)
    stained = pairs.brightness > STAINED
    # Where there is no stain, the lack of a valley says nothing.
    evidence *= stained[:, None] & stained[pairs.partners]
    best = evidence.argmax(axis=1)
    parents = xp.where(evidence[cells, best] > 0, pairs.partners[cells, best], cells)
    roots = xp.empty_like(parents)
    backend.launch(kernels.follow_joins, len(cells), parents, roots)

    votes = xp.concatenate([xp.zeros(1, np.int64), xp.where(stained, 1, -1).cumsum()])
    mostly_stained = votes[nuclei.offsets[1:]] > votes[nuclei.offsets[:-1]]
    specks = nuclei.areas < SPECK_SIZE * math.pi / 4 * diameter**2
    rejected = specks & (pairs.brightness < 1) & mostly_stained[nuclei.fields]
    return nuclei.labels[roots] * ~rejected
