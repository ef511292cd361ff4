"""Pictures of single cells: of a population, a state or a well."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuhet.analysis.arrays import Rows
from gpuhet.analysis.effects.summaries import ALL, STATE_SHARE
from gpuhet.report.drawing.chart import Gallery, Tile
from gpuhet.report.facts import control_names, controls_of, stain_of
from gpuhet.store.findings import Findings

CROP_GAP = 2  # pixels between the cells of a strip
CROP_WIDTH = 46  # as shown
STRIP_CELLS = 12  # in a line
SHOWN_CELLS = 24  # of a population, state or well


def strips(
    title: str, captions: Sequence[str], crops: Sequence[NDArray[np.uint8]], columns: int = 1
) -> Gallery:
    """A strip of cells under each caption, from its (cells, y, x) crops."""
    most, side = max(*map(len, crops), 3), crops[0].shape[1]
    across, pitch = min(most, STRIP_CELLS), side + CROP_GAP
    lines = math.ceil(most / across)
    tiles = []
    for caption, cells in zip(captions, crops, strict=True):
        squares = np.full((lines * across, pitch, pitch), 255, np.uint8)
        squares[: len(cells), :side, :side] = cells
        strip = squares.reshape(lines, across, pitch, pitch).swapaxes(1, 2)
        remark = "" if len(cells) else ": too rare to be in the sample"
        tiles.append(Tile(caption + remark, strip.reshape(lines * pitch, -1)))
    return Gallery(title, tuple(tiles), columns, across * CROP_WIDTH)


class CropCharts:
    """Galleries of the cells whose crops a run kept. `labels` is empty where it kept none."""

    def __init__(self, results: Findings) -> None:
        self._results, pictures = results, results.pictures
        self._crops = pictures.crops if pictures else {}
        self.labels = pd.DataFrame()
        if pictures and pictures.crop_labels is not None:
            self.labels = pictures.crop_labels

    def lots(self, label: str) -> dict[Any, Any]:
        """The cells of each "population", "state" or "well"."""
        return self.labels.groupby(label).indices if self._crops else {}

    def gallery(self, lots: dict[str, Rows], stains: Sequence[str] = ()) -> Gallery:
        """Lots of cells side by side, with a row for each stain, or for each of `stains`."""
        shown: dict[str, NDArray[np.uint8]] = {}
        for stain in stains or self._crops:
            stacks = {f"{stain}: {name}": self._crops[stain][rows] for name, rows in lots.items()}
            stacks = {name: s[s.any(axis=(1, 2))][:SHOWN_CELLS] for name, s in stacks.items()}
            shown |= stacks if any(map(len, stacks.values())) else {}
        title = "Cells taken at random, each in the middle of its square; one grey scale per stain"
        return strips(title, list(shown), list(shown.values()), max(len(lots), 2))

    def beside_controls(self, population: str, feature: str, state: Any) -> Gallery | None:
        """The cells of a finding, in its stain and the nuclear one."""
        labels, effects = self.labels, self._results.effects
        if not self._crops or effects is None or effects.design is None:
            return None
        in_state = state == ALL or feature == STATE_SHARE or labels["state"].to_numpy() == state
        treated = np.flatnonzero((labels["compared"].to_numpy() == population) & in_state)
        if not len(treated):
            return None
        controls = np.flatnonzero(
            labels["compared"].isin(controls_of(effects, population)) & in_state
        )
        elsewhere = ~labels["plate"].iloc[controls].isin(labels["plate"].iloc[treated])
        controls = controls[np.argsort(elsewhere.to_numpy(), kind="stable")]
        stains = list(self._crops)
        stains = list(dict.fromkeys([stain_of(self._results.features, feature, stains), stains[0]]))
        return self.gallery({control_names(effects): controls, population: treated}, stains)
