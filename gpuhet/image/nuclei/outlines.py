"""Candidate nuclei of a known size, as polygons on a reduced image."""

from dataclasses import dataclass

import numpy as np

from gpuhet.backend.base import Array, Backend
from gpuhet.image.nuclei.working import WorkingImage
from gpuhet.image.parameters import Parameters, upload
from gpuhet_kernels.compiler.dialect import Scratch
from gpuhet_kernels.image.parameters import Edges, Links, Seeds
from gpuhet_kernels.nuclei import basins, clumps, outlines, polygons, seeds

SMOOTHED_NOISE = 0.346  # the share of the noise that smoothing by one step leaves
MAX_BASIN = 2048  # working pixels
MAX_MEMBERS = 64  # basins in a clump
MAX_TRAIL = 2048  # pixel sides around a clump
MAX_VERTICES = 192
MAX_CUT_ROUNDS = 6


@dataclass(frozen=True)
class Outlines:
    """Polygons on the device, as `gpuhet_kernels.nuclei.polygons` describes them."""

    fields: Array  # (n,) int32
    polygons: Array  # (n, MAX_VERTICES, 3) float32
    counts: Array  # (n,) int32: vertices in use
    traits: Array  # (n, TRAITS) float32, by the columns of `gpuhet_kernels.nuclei.outlines`


def find_outlines(backend: Backend, image: WorkingImage, fitted: Parameters) -> Outlines:
    """Outline everything that might be a nucleus, with clumps cut apart."""
    uphill, places, levels = _find_seeds(backend, image, fitted.seeds)
    whole_clumps = _trace(backend, image, uphill, places, levels, fitted.links)
    return _cut(backend, image, whole_clumps, fitted)


def _find_seeds(backend: Backend, image: WorkingImage, fitted: Seeds) -> tuple[Array, Array, Array]:
    """Return the direction uphill from each pixel, and the seeds' flat places and levels."""
    xp = backend.xp
    n_fields, height, width = image.smooth.shape
    padded = (n_fields, height + 2, width + 2)
    sigma = fitted.sigma * image.step
    gain = fitted.sharpening * sigma**2
    relief = xp.empty(padded, np.float32)
    relief[:, :: height + 1] = relief[:, :, :: width + 1] = -np.inf
    backend.launch(seeds.sharpen_rows, n_fields * height, image.smooth, gain, relief)
    # What smoothing leaves of white noise, and of its Laplacian.
    noise = image.noise * np.float32(SMOOTHED_NOISE / fitted.sigma)
    floor = fitted.min_laplacian * np.sqrt(2) / sigma**2
    uphill = xp.full(padded, seeds.PEAK, np.int8)
    slopes = relief, image.smooth, noise, float(floor * gain), uphill
    backend.launch(seeds.point_uphill, n_fields * height, *slopes)
    places = xp.flatnonzero(uphill == seeds.SEED)
    levels = xp.empty((len(places), 3), np.float32)
    arguments = places, image.smooth, noise, image.step, upload(backend, fitted), levels
    backend.launch(seeds.rate_seeds, len(places), *arguments)
    kept = xp.flatnonzero(xp.isfinite(levels[:, seeds.THRESHOLD]))
    return uphill, places[kept], levels[kept]


def _trace(
    backend: Backend,
    image: WorkingImage,
    uphill: Array,
    places: Array,
    levels: Array,
    fitted: Links,
) -> Outlines:
    """Grow the seeds into basins, join those with no valley between, and outline each clump."""
    xp, n, fine, links = backend.xp, len(places), image.fine, upload(backend, fitted)
    owners = xp.zeros(uphill.shape, np.int32)
    extents = xp.empty((n, basins.EXTENT_COLUMNS), np.int32)
    queue = Scratch((MAX_BASIN, 2), np.int32)
    backend.launch(basins.flood_basins, n, places, levels, uphill, fine, queue, owners, extents)
    neighbours = xp.full((n, basins.LINKS), -1, np.int32)
    strengths = xp.empty(neighbours.shape, np.float32)
    sums = Scratch((basins.LINKS, 2), np.float64)
    flooded = places, levels, extents, fine, owners
    backend.launch(basins.link_basins, n, *flooded, links, sums, neighbours, strengths)
    clump_of = xp.full(n + 1, -1, np.int32)  # by owner, so the background comes first
    members = Scratch((MAX_MEMBERS,), np.int32)
    backend.launch(
        basins.group_basins,
        n,
        neighbours,
        strengths,
        extents,
        image.typical_area,
        links,
        members,
        clump_of,
    )
    roots = xp.flatnonzero(clump_of[1:] == xp.arange(n))
    candidates = _allocate(backend, (places[roots] // uphill[0].size).astype(np.int32))
    trail = Scratch((MAX_TRAIL, 3), np.float32)
    backend.launch(
        polygons.trace_clumps,
        len(roots),
        roots,
        candidates.fields,
        extents,
        levels,
        clump_of,
        owners,
        fine,
        image.step,
        trail,
        candidates.polygons,
        candidates.counts,
    )
    return candidates


def _allocate(backend: Backend, fields: Array) -> Outlines:
    xp, n = backend.xp, len(fields)
    vertices = xp.zeros((n, MAX_VERTICES, 3), np.float32)  # the unused ones get copied too
    return Outlines(
        fields, vertices, xp.empty(n, np.int32), xp.empty((n, outlines.TRAITS), np.float32)
    )


def refine(
    backend: Backend,
    image: WorkingImage,
    candidates: Outlines,
    fitted: Edges,
    offsets: Array | None = None,
) -> None:
    """Move each outline onto its edge: a first time, or finally and `offsets` steps beyond it."""
    first, n = offsets is None, len(candidates.fields)
    offsets = backend.xp.zeros(n) if offsets is None else offsets * image.step
    work = Scratch((MAX_VERTICES, outlines.WORK_COLUMNS), np.float64)
    backend.launch(
        outlines.refine_outlines,
        n,
        first,
        offsets + fitted.pixel_offset * image.pixel,
        candidates.fields,
        image.fine,
        image.step,
        upload(backend, fitted),
        work,
        candidates.polygons,
        candidates.counts,
        candidates.traits,
    )


def _cut(
    backend: Backend, image: WorkingImage, candidates: Outlines, fitted: Parameters
) -> Outlines:
    xp, weights = backend.xp, upload(backend, fitted.cuts)
    work = Scratch((MAX_VERTICES + 1, clumps.WORK_COLUMNS), np.float64)
    trail = Scratch((MAX_VERTICES, 3), np.float32)
    done = []
    for attempt in range(MAX_CUT_ROUNDS + 1):
        n = len(candidates.fields)
        refine(backend, image, candidates, fitted.edges)
        cuts = xp.zeros((n, 2), np.int32)
        if attempt < MAX_CUT_ROUNDS:
            backend.launch(
                clumps.choose_cuts,
                n,
                candidates.fields,
                candidates.polygons,
                candidates.counts,
                candidates.traits,
                image.fine,
                image.step,
                image.typical_area,
                weights,
                work,
                cuts,
            )
        done.append((candidates, xp.flatnonzero(cuts[:, 1] == 0)))
        chosen = xp.flatnonzero(cuts[:, 1])
        if not len(chosen):
            break
        pieces = _allocate(backend, xp.repeat(candidates.fields[chosen], 2))
        backend.launch(
            clumps.apply_cuts,
            2 * len(chosen),
            chosen,
            cuts[chosen],
            candidates.polygons,
            candidates.counts,
            image.step,
            trail,
            pieces.polygons,
            pieces.counts,
        )
        candidates = pieces
    return Outlines(
        *(
            xp.concatenate([getattr(o, name)[whole] for o, whole in done])
            for name in ("fields", "polygons", "counts", "traits")
        )
    )


def paint(
    backend: Backend,
    image: WorkingImage,
    candidates: Outlines,
    chosen: Array,
    shape: tuple[int, ...],
) -> tuple[Array, Array]:
    """Label the chosen outlines, which are in order of field, at full size. Also give the areas."""
    xp, fields = backend.xp, candidates.fields[chosen]
    numbers = (xp.arange(len(chosen)) - xp.searchsorted(fields, fields) + 1).astype(np.int32)
    labels, areas = xp.zeros(shape, np.int32), xp.zeros(len(chosen), np.int32)
    tall, wide = (shape[axis] / image.fine.shape[axis] for axis in (1, 2))
    shapes = chosen, numbers, candidates.fields, candidates.polygons, candidates.counts
    backend.launch(polygons.paint_polygons, len(chosen), *shapes, tall, wide, labels, areas)
    return labels, areas
