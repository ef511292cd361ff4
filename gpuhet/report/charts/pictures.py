"""Pictures: of fields with their outlines, and of single cells."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpuhet.analysis.arrays import Rows
from gpuhet.analysis.effects.summaries import ALL, STATE_SHARE
from gpuhet.report.drawing import colours
from gpuhet.report.drawing.chart import Gallery, Tile
from gpuhet.report.facts import control_names, controls_of, stain_of
from gpuhet.report.wording import dosage
from gpuhet.store.findings import Findings, Picture, Pictures

Bytes: TypeAlias = NDArray[np.uint8]

THUMBNAIL_WIDTH = 154
CROP_GAP = 2  # pixels between the cells of a strip
STRIP_WIDTH = 550  # as shown, of ...
STRIP_CELLS = 10  # ... so many cells in a line
SHOWN_CELLS = 20  # of a population, state or well
OUTLINES = (("Nucleus outline", colours.NUCLEUS_OUTLINE), ("Cell outline", colours.CELL_OUTLINE))


def outlined(pixels: Any, outlines: Bytes | None) -> Bytes:
    """(..., 3) bytes from (..., 1 or 3) `pixels`, under outlines: 1 of nuclei, 2 of cells."""
    channels = np.moveaxis(np.minimum(pixels, 255).astype(np.uint8), -1, 0)
    shown = np.stack([*channels] * (3 // len(channels)), axis=-1)
    if outlines is not None:
        edges, flat = np.flatnonzero(outlines > 0), shown.reshape(-1, 3)
        tints = np.array([colours.rgb(c) for _, c in OUTLINES], np.uint8)
        # Half of each, so that the stain shows through.
        flat[edges] = tints.take(outlines.take(edges) - 1, 0) // 2 + flat.take(edges, 0) // 2
    return np.asarray(shown)


def _fields(title: str, pictures: Sequence[Picture], captions: list[str], width: int) -> Gallery:
    """The nuclear stain and the next two in colour. Staining sets share those colours."""
    alone = all(len(picture.markers) == 1 for picture in pictures)
    tints = (colours.WHITE,) if alone else colours.STAINS
    mix = np.array([colours.rgb(tint) for tint in tints], np.float32) / 255
    shown = [picture.markers[: len(tints)] for picture in pictures]
    stains = [dict.fromkeys(m[place] for m in shown if place < len(m)) for place in range(3)]
    legend = tuple((" or ".join(n), tint) for n, tint in zip(stains, tints, strict=False) if n)
    tiles = []
    for picture, caption, markers in zip(pictures, captions, shown, strict=True):
        pixels = np.moveaxis(picture.pixels[: len(markers)], 0, -1) @ mix[: len(markers)]
        caption += f"\n{', '.join(markers)}" if max(map(len, stains)) > 1 else ""
        tiles.append(Tile(caption, outlined(pixels, picture.outlines)))
    legend += () if pictures[0].outlines is None else OUTLINES
    columns = 3 if len(tiles) <= 12 and width > THUMBNAIL_WIDTH else 6
    return Gallery(title, tuple(tiles), columns, width, legend)


def outlines(pictures: Sequence[Picture], title: str, width: int = 320) -> Gallery:
    """Fields with the outlines of their nuclei and cells."""
    return _fields(title, pictures, [picture.title for picture in pictures], width)


def excluded(results: Findings) -> Gallery | None:
    """Thumbnails of excluded fields with their reasons, or None if there are none."""
    if results.pictures is None or not (shown := results.pictures.thumbnails):
        return None
    captions = [f"{one.title}\n{results.fields['reason'].iloc[row]}" for row, one in shown.items()]
    return _fields("Excluded fields", list(shown.values()), captions, THUMBNAIL_WIDTH)


def strips(title: str, lots: Mapping[str, Bytes], columns: int = 2) -> Gallery:
    """A strip of cells under each caption. Those of format 2 are grey, and have no outlines."""
    most, first = max(*map(len, lots.values()), 3), next(iter(lots.values()))
    side, across = first.shape[1], min(most, STRIP_CELLS)
    lines, pitch, tiles = math.ceil(most / across), side + CROP_GAP, []
    for caption, cells in lots.items():
        squares = np.full((lines * across, pitch, pitch, 3), 255, np.uint8)
        squares[: len(cells), :side, :side] = cells if cells.ndim == 4 else cells[..., None]
        strip = squares.reshape(lines, across, pitch, pitch, 3).swapaxes(1, 2)
        remark = "" if len(cells) else ": too rare to be in the sample"
        tiles.append(Tile(caption + remark, strip.reshape(lines * pitch, -1, 3)))
    coloured = any((tile.pixels[..., 0] != tile.pixels[..., 2]).any() for tile in tiles)
    width = STRIP_WIDTH * across / STRIP_CELLS
    return Gallery(title, tuple(tiles), columns, width, OUTLINES if coloured else ())


def cells_by_dose(curve: Any, stain: str, crops: dict[float, Bytes]) -> Gallery:
    """A strip of real cells for each dose of a row of `effects.curves`."""
    title = f"{curve.series}: {stain} in cells taken at random, on one grey scale"
    return strips(title, {dosage(dose, curve.unit): lot for dose, lot in crops.items()}, 4)


def cells_in(pictures: Pictures, stain: str, rows: Rows) -> Bytes:
    """The first of some rows of `Pictures.crops` that have the stain, with their outlines."""
    rows = rows[pictures.crops[stain][rows].any(axis=(1, 2))][:SHOWN_CELLS]
    edges = None if pictures.crop_outlines is None else pictures.crop_outlines[rows]
    return outlined(pictures.crops[stain][rows, ..., None], edges)


def lots_by(pictures: Pictures | None, label: str) -> dict[Any, Any]:
    """The rows of the crops of each "state" or "well"."""
    labels = pictures.crop_labels if pictures and pictures.crops else None
    return {} if labels is None else labels.groupby(label).indices


def cells(pictures: Pictures | None, lots: dict[str, Rows], stains: Sequence[str] = ()) -> Gallery:
    """Lots of cells side by side, with a row for each stain, or for each of `stains`."""
    assert pictures is not None
    shown: dict[str, Bytes] = {}
    for stain in stains or pictures.crops:
        row = {f"{stain}: {name}": cells_in(pictures, stain, rows) for name, rows in lots.items()}
        shown |= row if any(map(len, row.values())) else {}
    title = "Cells taken at random, each in the middle of its square; one grey scale per stain"
    return strips(title, shown)


def beside_controls(results: Findings, population: str, feature: str, state: Any) -> Gallery | None:
    """The cells of a finding, in its stain and the nuclear one."""
    pictures, effects = results.pictures, results.effects
    if not (effects and pictures and pictures.crops) or (labels := pictures.crop_labels) is None:
        return None
    if state != ALL and feature != STATE_SHARE:
        labels = labels[labels["state"] == state]
    if (treated := labels[labels["compared"] == population]).empty:
        return None
    controls = labels[labels["compared"].isin(controls_of(effects, population))]
    elsewhere = ~controls["plate"].isin(treated["plate"]).to_numpy()
    lots = {control_names(effects): controls.index.to_numpy()[np.argsort(elsewhere, kind="stable")]}
    lots[population], stains = treated.index.to_numpy(), list(pictures.crops)
    shown = dict.fromkeys([stain_of(results.features, feature, stains), stains[0]])
    return cells(pictures, lots, list(shown))
