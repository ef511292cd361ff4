"""Pictures of fields: their outlines, and those that were left out."""

from collections.abc import Sequence

import numpy as np

from gpuhet.report.drawing import colours
from gpuhet.report.drawing.chart import Gallery, Legend, Tile
from gpuhet.store.findings import Findings, Picture


def _stains(pictures: Sequence[Picture]) -> Legend:
    """What each colour shows. Staining sets show different markers in one colour."""
    if all(len(picture.markers) == 1 for picture in pictures):
        return ((pictures[0].markers[0], colours.WHITE),)
    tints = (colours.NUCLEAR_STAIN, *colours.OTHER_STAINS)
    shown = (
        dict.fromkeys(one.markers[place] for one in pictures if place < len(one.markers))
        for place in range(len(tints))
    )
    return tuple((" or ".join(n), tint) for n, tint in zip(shown, tints, strict=True) if n)


def _composite(picture: Picture, caption: str, stains: Legend) -> Tile:
    """The nuclear stain and the next two in colour, under any outlines."""
    tints = [colours.rgb(tint) for _, tint in stains[: len(picture.markers)]]
    mix = np.array(tints, np.float32) / 255
    pixels = np.moveaxis(picture.pixels[: len(tints)], 0, -1) @ mix
    if any(" or " in name for name, _ in stains):
        caption += f"\n{', '.join(picture.markers[: len(tints)])}"
    if picture.outlines is not None:
        pixels *= 0.85  # so that the outlines stand out on the brightest cell
        pixels[picture.outlines == 1] = colours.rgb(colours.NUCLEUS_OUTLINE)
        pixels[picture.outlines == 2] = colours.rgb(colours.CELL_OUTLINE)
    return Tile(caption, pixels.clip(0, 255).astype(np.uint8))


def outlines(pictures: Sequence[Picture], title: str, width: float = 320) -> Gallery:
    """Fields with the outlines of their nuclei and cells."""
    stains = _stains(pictures)
    tiles = tuple(_composite(picture, picture.title, stains) for picture in pictures)
    legend = (("Nucleus outline", colours.NUCLEUS_OUTLINE), ("Cell outline", colours.CELL_OUTLINE))
    return Gallery(title, tiles, 3 if len(tiles) <= 12 else 6, width, stains + legend)


def excluded(results: Findings) -> Gallery | None:
    """Thumbnails of excluded fields with their reasons, or None if there are none."""
    if results.pictures is None or not results.pictures.thumbnails:
        return None
    stains = _stains(list(results.pictures.thumbnails.values()))
    tiles = tuple(
        _composite(picture, f"{picture.title}\n{results.fields['reason'].iloc[row]}", stains)
        for row, picture in results.pictures.thumbnails.items()
    )
    return Gallery("Excluded fields", tiles, 6, 154, stains)
