"""The user's own function from a field's images to labels: load it, call it, check its answer."""

import importlib
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import reduce
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import numpy.typing as npt

from gpuhet.core.errors import InputError
from gpuhet.pipeline.images.masks.fingerprint import fingerprint
from gpuhet.pipeline.images.survey import CELL_LABELS, NUCLEI_LABELS
from gpuhet.settings import Segmenter

MAX_PIECES = 2  # of a field's only label; with more it is a mask of several objects
MAX_BORDERS = 1 / 3  # of the labelled pairs of neighbours: what touching objects 3 pixels wide have
_ONE_CALL = threading.Lock()  # few models may be called from several threads at once
# By the fingerprint that a function had after a run, its key in that run. A model that it loaded
# on its first call, or a count that it keeps, does not make it another function.
_KEYS: dict[str, str] = {}


@contextmanager
def loaded(segmenter: Segmenter | None) -> Iterator[Segmenter | None]:
    """Give a segmenter its key, for the length of a run. A results folder's is left as it is."""
    if segmenter is None or not segmenter.may_run:
        yield segmenter
        return
    function = _function(segmenter)
    before = fingerprint(function)
    key = _KEYS.get(before, before)
    try:
        yield replace(segmenter, key=key)
    finally:
        _KEYS[fingerprint(function)] = key


def check_may_run(segmenter: Segmenter | None, purpose: str) -> None:
    """Refuse work that needs a function which only saved settings name."""
    if segmenter and not segmenter.may_run:
        raise InputError(
            f"{purpose} needs the segmenter {segmenter.name!r}, and gpuhet runs no code that only "
            "saved settings name. Name the segmenter again, with --segmenter (in Python, "
            "segmenter=, without segmenter_key), or use gpuhet's own with --unset segmenter."
        )


def run_segmenter(
    segmenter: Segmenter, images: Mapping[str, npt.NDArray[Any]], field: str
) -> dict[str, npt.NDArray[Any]]:
    """The labels of one field, by label channel. `images` are by marker; `field` is its name."""
    with _ONE_CALL:
        function = _function(segmenter)
        try:
            answer = function({marker: image.copy() for marker, image in images.items()})
        except (Exception, SystemExit) as error:
            raise InputError(
                f"The segmenter {segmenter.name} failed on the field {field}, with "
                f"{type(error).__name__}: {error}"
            ) from error
        shape, labels = next(iter(images.values())).shape, {}
        pair = answer if isinstance(answer, tuple | list) else (answer, None)
        try:
            if len(pair) != 2 or (pair[0] is None and pair[1] is None):
                raise InputError(
                    "it returned " + ("nothing." if len(pair) == 2 else f"{len(pair)} things.")
                )
            for channel, given in zip((NUCLEI_LABELS, CELL_LABELS), pair, strict=True):
                if given is None:
                    continue
                name = f"its image of {'nuclei' if channel == NUCLEI_LABELS else 'cells'}"
                if (given_shape := getattr(given, "shape", None)) is None:
                    raise InputError(f"{name} is a {type(given).__name__}, not an array.")
                if tuple(given_shape) != shape:
                    raise InputError(f"{name} is shaped {tuple(given_shape)}, not {shape}.")
                checked = check_numbered(given, name)
                # A copy, since the function may fill the same array again.
                labels[channel] = checked.astype(np.int32 if checked.max() < 2**31 else np.int64)
        except InputError as error:
            raise InputError(
                f"The segmenter {segmenter.name} must return a label image of nuclei, or a pair "
                f"(nuclei, cells) of which one may be None. For the field {field}, {error}"
            ) from None
    return labels


def check_numbered(given: Any, name: str) -> npt.NDArray[Any]:
    """One field's labels, on the host. A thresholded mask or an image's grey levels is refused."""
    import cv2

    from gpuhet.image.arrays import on_gpu
    from gpuhet.image.labels import check_labels

    labels: Any = check_labels(given, name)
    labels = labels.get() if on_gpu(labels) else labels
    objects = labels > 0
    if (value := labels.max()) and value == labels[objects].min():
        pieces = cv2.connectedComponents(objects.astype(np.uint8, order="C"))[0] - 1
        if pieces > MAX_PIECES:
            raise InputError(
                f"{name} is a mask of 0 and {value}, so its {pieces:,} objects would be one. "
                "Number them first, as scipy.ndimage.label does."
            )
    pairs = objects[:, 1:] & objects[:, :-1]
    if (pairs & (labels[:, 1:] != labels[:, :-1])).sum() > MAX_BORDERS * pairs.sum():
        raise InputError(f"{name} changes from pixel to pixel, so it is an image and not labels.")
    return np.asarray(labels)


def _function(segmenter: Segmenter) -> Callable[..., Any]:
    """The callable. A name is imported by each process that needs it."""
    check_may_run(segmenter, "Measuring")
    if segmenter.function is not None:
        return segmenter.function
    module, _, attributes = segmenter.name.partition(":")
    try:
        function: Any = reduce(getattr, attributes.split("."), _import(module, segmenter.folders))
    except (Exception, SystemExit) as error:
        raise InputError(
            f"The segmenter {segmenter.name} cannot be loaded: {type(error).__name__}: {error}"
        ) from error
    if not callable(function):
        raise InputError(f"The segmenter {segmenter.name} is not a function.")
    return function  # type: ignore[no-any-return]


def _import(name: str, folders: tuple[Path, ...]) -> ModuleType:
    """Import a module. A file in `folders` comes first, and is read again when it has changed."""
    places = [str(folder) for folder in folders]
    sys.path += [place for place in places if place not in sys.path]  # for what it imports itself
    files = (folder / f"{name}.py" for folder in folders)
    if (file := next(filter(Path.is_file, files), None)) is None:
        if name not in sys.modules:
            PathFinder.invalidate_caches()
        return importlib.import_module(name)
    source, module = file.read_bytes(), sys.modules.get(name)
    same_file = module and vars(module).get("__file__") == str(file)
    if module and same_file and vars(module).setdefault("__source__", source) == source:
        return module
    # Python's cached bytecode would miss an edit within the same second.
    module = sys.modules[name] = ModuleType(name)
    vars(module).update(__file__=str(file), __source__=b"")
    exec(compile(source, file, "exec"), vars(module))
    vars(module)["__source__"] = source
    return module
