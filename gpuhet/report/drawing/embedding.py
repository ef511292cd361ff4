"""Charts and galleries as JSON, for assets/charts.js to draw."""

import json
from base64 import b64encode
from typing import Any

import cv2
import numpy as np
from markupsafe import Markup

from gpuhet.backend.threads import parallel_map
from gpuhet.report.drawing.chart import Axis, Scale, Scatter, Tile

# Full colour resolution, or outlines of one pixel would smear.
_JPEG = (
    *(cv2.IMWRITE_JPEG_QUALITY, 88),
    *(cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444),
)
_TINY = np.finfo(np.float32).tiny


def _image(pixels: Any) -> str:
    encoded = cv2.imencode(".jpg", pixels[..., ::-1], _JPEG)[1]
    return f"data:image/jpeg;base64,{b64encode(encoded.tobytes()).decode()}"


def _plain(value: Any) -> Any:
    """An array, or a class of chart.py, as JSON can hold it."""
    if isinstance(value, dict):
        return value
    if isinstance(value, Tile):
        height, width = value.pixels.shape[:2]
        return {"caption": value.caption, "tall": height / width, "source": _image(value.pixels)}
    if isinstance(value, np.generic):
        return value.item()
    if not isinstance(value, np.ndarray):
        return {"kind": type(value).__name__, **vars(value)}
    if value.dtype == object:
        return value.ravel().tolist()
    floats = value.astype("<f4")
    if np.count_nonzero(np.abs(floats) > _TINY) < np.count_nonzero(np.abs(value) > 0):
        floats = value.astype("<f8")  # or a tiny q-value would be saved as 0
    encoded = b64encode(floats.tobytes()).decode()
    return {"floats": encoded, "bytes": floats.itemsize, "shape": value.shape}


def _short(cell: Any) -> Any:
    return float(f"{cell:.6g}") if isinstance(cell, (float, np.floating)) else cell


def _as_pairs(choices: Any, depth: int) -> Any:
    """Pairs of name and content, since JavaScript would reorder keys that look like numbers."""
    if isinstance(choices, Scatter):
        return choices
    if not depth:
        return [item for item in choices if item is not None]
    return [(str(name), _as_pairs(inner, depth - 1)) for name, inner in choices.items()]


class Embedding:
    """Collects what a page draws. What charts share (arrays, axes, pictures) is stored once."""

    def __init__(self) -> None:
        self._parts: list[Any] = []
        self._places: dict[object, int] = {}  # in `_parts`, by content

    def add(self, block: Any) -> int:
        """Keep a view or a table of sections/blocks.py, and give its place among the parts."""
        part = dict(vars(block))
        if "choices" in part:
            part["choices"] = _as_pairs(block.choices, len(block.menus))
        else:  # six digits, as in the CSV files of charts
            part["rows"] = [[_short(cell) for cell in row] for row in block.rows]
        self._parts.append(part)
        return len(self._parts) - 1

    def _refer(self, value: Any) -> Any:
        key: object = value
        if isinstance(value, Tile):
            key = value.caption, value.pixels.tobytes()
        elif isinstance(value, np.ndarray):
            key = value.shape, value.dtype, value.tobytes()  # of texts, their addresses
        elif not isinstance(value, (Axis, Scale)):
            return _plain(value)
        if key not in self._places:
            self._places[key] = len(self._parts)
            self._parts.append(value)
        return {"part": self._places[key]}

    def json(self) -> Markup:
        """All the parts, as the content of a script element, which only a "<" could end."""
        encode = json.JSONEncoder(separators=(",", ":"), default=self._refer).encode
        # The list grows as it is read: encoding a part appends those that it refers to.
        texts = [isinstance(part, Tile) or encode(_plain(part)) for part in self._parts]
        tiles = iter(parallel_map(_plain, (part for part in self._parts if isinstance(part, Tile))))
        joined = ",".join(encode(next(tiles)) if text is True else str(text) for text in texts)
        return Markup(f"[{joined}]".replace("<", "\\u003c"))
