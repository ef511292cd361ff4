"""Charts and galleries as JSON, for assets/charts.js to draw."""

from base64 import b64encode
from collections.abc import Sequence
from dataclasses import is_dataclass
from typing import Any

import cv2
import numpy as np
from markupsafe import Markup

from gpuhet.report.drawing.chart import Tile

# Full colour resolution, or outlines of one pixel would smear.
_JPEG = (
    cv2.IMWRITE_JPEG_QUALITY,
    88,
    cv2.IMWRITE_JPEG_SAMPLING_FACTOR,
    cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444,
)


def _image(pixels: Any) -> str:
    grey = pixels.ndim == 2
    encoded = (
        cv2.imencode(".png", pixels) if grey else cv2.imencode(".jpg", pixels[..., ::-1], _JPEG)
    )
    return (
        f"data:image/{'png' if grey else 'jpeg'};base64,{b64encode(encoded[1].tobytes()).decode()}"
    )


class Embedding:
    """Collects what a page draws. An object that many charts share is stored once, in `parts`."""

    def __init__(self) -> None:
        self.parts: list[Any] = []
        self._known: dict[int, tuple[Any, dict[str, int]]] = {}  # holding an object keeps its id

    def view(self, choices: Any, labels: Sequence[str] = (), printed: bool = False) -> Markup:
        """A placeholder for nested {name: charts} `choices`, with a menu for each of `labels`.

        If `printed`, a printed page has every entry of the first menu.
        """
        listed = _listed(choices, len(labels))
        self.parts.append(self._encode({"labels": labels, "choices": listed, "printed": printed}))
        return Markup('<div class="view" data-part="{}"></div>').format(len(self.parts) - 1)

    def _encode(self, value: Any) -> Any:
        match value:
            case None | str() | int() | float():
                return value
            case tuple() if all(type(item) in (str, float, int) for item in value):
                return value
            case tuple() | list():
                return [self._encode(item) for item in value]
            case dict():
                return {key: self._encode(item) for key, item in value.items()}
            case np.generic():
                return value.item()
            case _ if not (isinstance(value, np.ndarray) or is_dataclass(value)):
                return value
        if id(value) not in self._known:
            self.parts.append(self._part(value))
            self._known[id(value)] = value, {"part": len(self.parts) - 1}
        return self._known[id(value)][1]

    def _part(self, value: Any) -> Any:
        if isinstance(value, Tile):
            height, width = value.pixels.shape[:2]
            return {
                "caption": value.caption,
                "tall": height / width,
                "source": _image(value.pixels),
            }
        if not isinstance(value, np.ndarray):
            return {"kind": type(value).__name__, **self._encode(vars(value))}
        if value.dtype == object:
            return value.ravel().tolist()
        return {"floats": b64encode(value.astype("<f4").tobytes()).decode(), "shape": value.shape}


def _listed(choices: Any, depth: int) -> Any:
    """Pairs of name and content, since JavaScript would reorder keys that look like numbers."""
    if not depth:
        return [item for item in choices if item is not None]
    return [(str(name), _listed(inner, depth - 1)) for name, inner in choices.items()]
