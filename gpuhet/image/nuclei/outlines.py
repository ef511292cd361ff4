"""Candidate nuclei of a known size, as polygons on a reduced image."""

import numpy as np

from gpuhet.backend.base import Array, Backend
from gpuhet.image.parameters import Parameters
from gpuhet_kernels.compiler.dialect import Scratch
from gpuhet_kernels.image.parameters import Edges, Links, Seeds
from gpuhet_kernels.nuclei import basins, clumps, outlines, polygons, seeds
from gpuhet_kernels.nuclei.polygons import Outlines
from gpuhet_kernels.nuclei.seeds import WorkingImage

SMOOTHED_NOISE = 0.346  # the share of the noise that smoothing by one step leaves
MAX_BASIN = 2048  # working pixels
MAX_MEMBERS = 64  # basins in a clump
MAX_TRAIL = 2048  # pixel sides around a clump
MAX_VERTICES = 192
MAX_CUT_ROUNDS = 6


def select(candidates: Outlines, rows: Array) -> Outlines:
    """A copy of some of the outlines."""
    return Outlines(*(part[rows] for part in candidates))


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
    backend.launch(
        seeds.rate_seeds, len(places), places, image.smooth, noise, image.step, fitted, levels
    )
    kept = xp.flatnonzero(xp.isfinite(levels[:, seeds.THRESHOLD]))
    return uphill, places[kept], levels[kept]


def _trace(
    backend: Backend, image: WorkingImage, uphill: Array, places: Array, levels: Array, links: Links
) -> Outlines:
    """Grow the seeds into basins, join those with no valley between, and outline each clump."""
    xp, n = backend.xp, len(places)
    grown = basins.Basins(
        places,
        levels,
        owners=xp.zeros(uphill.shape, np.int32),
        extents=xp.empty((n, basins.EXTENT_COLUMNS), np.int32),
        neighbours=xp.full((n, basins.LINKS), -1, np.int32),
        strengths=xp.empty((n, basins.LINKS), np.float32),
        clumps=xp.full(n + 1, -1, np.int32),
    )
    queue, sums = Scratch((MAX_BASIN, 2), np.int32), Scratch((basins.LINKS, 2), np.float64)
    members, trail = Scratch((MAX_MEMBERS,), np.int32), Scratch((MAX_TRAIL, 3), np.float32)
    backend.launch(basins.flood_basins, n, uphill, image.fine, queue, grown)
    backend.launch(basins.link_basins, n, image.fine, links, sums, grown)
    backend.launch(basins.group_basins, n, image.typical_area, links, members, grown)
    roots = xp.flatnonzero(grown.clumps[1:] == xp.arange(n))
    candidates = _allocate(backend, (places[roots] // uphill[0].size).astype(np.int32))
    backend.launch(polygons.trace_clumps, len(roots), roots, grown, image, trail, candidates)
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
    offsets += fitted.pixel_offset * image.pixel
    work = Scratch((MAX_VERTICES, outlines.WORK_COLUMNS), np.float64)
    backend.launch(outlines.refine_outlines, n, candidates, first, offsets, image, fitted, work)


def _cut(
    backend: Backend, image: WorkingImage, candidates: Outlines, fitted: Parameters
) -> Outlines:
    """Cut clumps in two, and then their pieces, until no chord is worth its cost."""
    xp, done = backend.xp, []
    work = Scratch((MAX_VERTICES + 1, clumps.WORK_COLUMNS), np.float64)
    trail = Scratch((MAX_VERTICES, 3), np.float32)
    for attempt in range(MAX_CUT_ROUNDS + 1):
        refine(backend, image, candidates, fitted.edges)
        cuts = xp.zeros((len(candidates.fields), 2), np.int32)
        if attempt < MAX_CUT_ROUNDS:
            backend.launch(
                clumps.choose_cuts, len(cuts), candidates, image, fitted.cuts, work, cuts
            )
        done.append(select(candidates, xp.flatnonzero(cuts[:, 1] == 0)))
        if not len(chosen := xp.flatnonzero(cuts[:, 1])):
            break
        whole, cuts = select(candidates, chosen), cuts[chosen]
        candidates = _allocate(backend, xp.repeat(whole.fields, 2))
        backend.launch(clumps.apply_cuts, cuts.size, whole, cuts, image.step, trail, candidates)
    return Outlines(*map(xp.concatenate, zip(*done, strict=True)))


def paint(
    backend: Backend, image: WorkingImage, nuclei: Outlines, shape: tuple[int, ...]
) -> tuple[Array, Array]:
    """Label outlines, which are in order of field, at full size. Also give their areas."""
    xp, n = backend.xp, len(nuclei.fields)
    firsts = xp.searchsorted(nuclei.fields, xp.arange(shape[0], dtype=np.int32))
    labels, areas = xp.zeros(shape, np.int32), xp.zeros(n, np.int32)
    tall, wide = (shape[axis] / image.fine.shape[axis] for axis in (1, 2))
    backend.launch(polygons.paint_polygons, n, nuclei, firsts, tall, wide, labels, areas)
    return labels, areas
