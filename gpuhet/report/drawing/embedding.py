"""Charts and galleries as JSON, for assets/charts.js to draw."""

import json
from base64 import b64encode
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from markupsafe import Markup

from gpuhet.report.drawing.chart import Axis, Scale, Tile

# Full colour resolution, or outlines of one pixel would smear.
_JPEG = (
    *(cv2.IMWRITE_JPEG_QUALITY, 88),
    *(cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444),
)


def _image(pixels: Any) -> str:
    if pixels.ndim == 2:
        kind, encoded = "png", cv2.imencode(".png", pixels)[1]
    else:
        kind, encoded = "jpeg", cv2.imencode(".jpg", pixels[..., ::-1], _JPEG)[1]
    return f"data:image/{kind};base64,{b64encode(encoded.tobytes()).decode()}"


def _plain(value: Any) -> Any:
    """An array, or a class of chart.py, as JSON can hold it."""
    if isinstance(value, Tile):
        height, width = value.pixels.shape[:2]
        return {"caption": value.caption, "tall": height / width, "source": _image(value.pixels)}
    if isinstance(value, np.generic):
        return value.item()
    if not isinstance(value, np.ndarray):
        return {"kind": type(value).__name__, **vars(value)}
    if value.dtype == object:
        return value.ravel().tolist()
    return {"floats": b64encode(value.astype("<f4").tobytes()).decode(), "shape": value.shape}


def _as_pairs(choices: Any, depth: int) -> Any:
    """Pairs of name and content, since JavaScript would reorder keys that look like numbers."""
    if not depth:
        return [item for item in choices if item is not None]
    return [(str(name), _as_pairs(inner, depth - 1)) for name, inner in choices.items()]


class Embedding:
    """Collects what a page draws. Arrays and axes, which charts share, are each stored once."""

    def __init__(self) -> None:
        self._parts: list[Any] = []
        self._places: dict[int, int] = {}  # in `_parts`, by id; which holding an object keeps

    def view(self, choices: Any, menus: Sequence[str] = (), printed: bool = False) -> Markup:
        """A placeholder for nested {name: charts} `choices`, with a level for each of `menus`.

        If `printed`, a printed page has every entry of the first menu.
        """
        pairs = _as_pairs(choices, len(menus))
        self._parts.append({"labels": menus, "choices": pairs, "printed": printed})
        return Markup('<div class="view" data-part="{}"></div>').format(len(self._parts) - 1)

    def _refer(self, value: Any) -> Any:
        if not isinstance(value, (np.ndarray, Axis, Scale)):
            return _plain(value)
        if id(value) not in self._places:
            self._places[id(value)] = len(self._parts)
            self._parts.append(value)
        return {"part": self._places[id(value)]}

    def json(self) -> Markup:
        """All the parts, as the content of a script element, which only a "<" could end."""
        encode = json.JSONEncoder(separators=(",", ":"), default=self._refer).encode
        # The list grows as it is read: encoding a part appends those that it refers to.
        texts = [encode(part if isinstance(part, dict) else _plain(part)) for part in self._parts]
        return Markup(f"[{','.join(texts)}]".replace("<", "\\u003c"))
