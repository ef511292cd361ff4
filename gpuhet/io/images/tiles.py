"""Join tiles that overlap, so that the cells which they share are counted once.

Files say where the stage was, but seldom which way the camera is turned. The pixels tell that.
"""

import itertools
import random
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from gpuhet.core.errors import InputError
from gpuhet.io.images.fields import Field, Key, Plane
from gpuhet.io.images.formats.stack import Stack
from gpuhet.io.images.headers import Headers
from gpuhet.io.images.read import Image, read_field

_MAX_SIDE = 4096  # pixels; a larger mosaic is cut into equal fields, to bound their memory
_SAME_PLACE = 0.05  # of a tile; images that are shifted less show one place again
_SAMPLED_PAIRS = 16
_MIN_CORRELATION = 0.5  # of two tiles' shared pixels; a stage that is a few pixels off keeps this
_TURNS = [np.diag(signs)[::n] for n in (1, -1) for signs in itertools.product((1, -1), repeat=2)]


class _Tile(NamedTuple):
    field: Field
    corner: Any  # y and x, in pixels
    size: Any


def with_mosaics(fields: list[Field], stacks: dict[Key, Stack], headers: Headers) -> list[Field]:
    """Join the fields that overlap, and then number each well's sites anew."""
    wells = defaultdict(list)
    for field in fields:
        if (stack := stacks.get(field.key)) and stack.origins and not field.problem:
            size = stack.size("Y"), stack.size("X")
            origin = stack.origins[(field.planes[0][1][0].tile or 0) % len(stack.origins)]
            tile = _Tile(field, origin, np.array(size))
            wells[field.plate, field.well, field.time, field.channel_ids, size].append(tile)
    groups = [tiles for tiles in wells.values() if len({tile.corner for tile in tiles}) > 1]

    @lru_cache(2 * _SAMPLED_PAIRS)
    def read(field: Field) -> Image:
        # A stain comes before transmitted light, whose shading is alike in all tiles.
        transmitted = [*stacks[field.key].transmitted, False]
        _, stain = min(zip(transmitted, field.channel_ids, strict=False))
        return read_field(headers.root, field, [stain])[stain]

    turned = [[pair for tiles in groups for pair in _overlaps(tiles, turn)] for turn in _TURNS]
    # Sites that were picked at random overlap now and then, and are no mosaic.
    fewest = max(sum(map(len, groups)) / 2, 1)
    turned = [pairs for pairs in turned if len({t.field.key for p in pairs for t in p}) >= fewest]
    scores = [_correlation(pairs, read) for pairs in turned]
    if max(scores, default=0) < _MIN_CORRELATION:
        if scores:
            headers.notes.append("Some sites overlap on the stage, but their pixels differ.")
        return fields
    from scipy.cluster.hierarchy import DisjointSet

    pairs = turned[np.argmax(scores)]
    tiles = {tile.field.key: tile for pair in pairs for tile in pair}
    mosaics = DisjointSet(tiles)
    for first, second in pairs:
        mosaics.merge(first.field.key, second.field.key)
    headers.notes.append(f"{len(tiles):,} tiles overlap, and were joined.")
    joined = [f for keys in mosaics.subsets() for f in _cut([tiles[k] for k in sorted(keys)])]
    fields = sorted([f for f in fields if f.key not in tiles] + joined, key=lambda f: f.key)
    sites: dict[object, Iterator[int]] = defaultdict(lambda: itertools.count(1))
    return sorted(replace(f, site=next(sites[f.plate, f.well, f.time])) for f in fields)


def _overlaps(tiles: list[_Tile], turn: Any) -> Iterator[tuple[_Tile, _Tile]]:
    """Yield the pairs of tiles that overlap if the camera is turned this way."""
    corners = np.rint([turn @ tile.corner for tile in tiles]).astype(int)
    for a, tile in enumerate(tiles):
        shifts = np.abs((corners[:a] - corners[a]) / tile.size).max(axis=1)
        for b in np.flatnonzero((shifts > _SAME_PLACE) & (shifts < 1)):
            yield tile._replace(corner=corners[a]), tiles[b]._replace(corner=corners[b])


def _correlation(pairs: list[tuple[_Tile, _Tile]], read: Callable[[Field], Image]) -> float:
    """Correlate what pairs of tiles share. Overlaps that hold cells weigh more than empty ones."""
    sums = np.zeros(3)
    for first, second in random.Random(0).sample(pairs, min(len(pairs), _SAMPLED_PAIRS)):
        y, x = shift = second.corner - first.corner
        height, width = first.size - np.abs(shift)
        with suppress(InputError):  # its field fails when it is measured
            a = read(first.field)[max(y, 0) :, max(x, 0) :][:height, :width]
            b = read(second.field)[max(-y, 0) :, max(-x, 0) :][:height, :width]
            sums += np.cov(a.ravel(), b.ravel(), bias=True).ravel()[[1, 0, 3]]
    return float(sums[0] / (np.sqrt(sums[1] * sums[2]) or 1))


def _cut(tiles: list[_Tile]) -> Iterator[Field]:
    """Yield the fields of one mosaic, each with the tiles that reach into it."""
    start = np.min([tile.corner for tile in tiles], axis=0)
    extent = np.max([tile.corner + tile.size for tile in tiles], axis=0) - start
    counts = np.ceil(extent / _MAX_SIDE).astype(int)
    side = extent // counts
    for part in np.ndindex(*counts):
        planes: dict[str, list[Plane]] = defaultdict(list)
        for field, corner, size in tiles:
            at = corner - start - side * part
            window = (*at.tolist(), *side.tolist())
            for channel, layers in field.planes if all((-size < at) & (at < side)) else ():
                planes[channel] += [plane._replace(window=window) for plane in layers]
        if planes:
            yield replace(tiles[0].field, planes=tuple((c, tuple(p)) for c, p in planes.items()))
