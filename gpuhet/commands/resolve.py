"""Check a run's settings, from keywords, an experiment.toml or an earlier run."""

import math
import numbers
import os
import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from gpuhet.core.annotated import is_anndata
from gpuhet.core.errors import InputError, did_you_mean
from gpuhet.core.files import naming
from gpuhet.io.outputs import RESULTS_FILE
from gpuhet.io.sources import existing
from gpuhet.settings import OPTIONS, SEGMENTER_KEY, SINGULAR, Option, Segmenter, Settings
from gpuhet.store.codec import UnreadableError
from gpuhet.store.folder import Store

SourceArgument: TypeAlias = str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | pd.DataFrame

_ALIASES = {singular: name for name, singular in SINGULAR.items()}


def _text(name: str, value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, str | numbers.Integral):
        raise InputError(f"{name} must be text, not {value!r}.")
    return str(value)


def _items(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _pairs(name: str, value: Any) -> dict[str, Any]:
    """Read a mapping, or items like "key=value", where a bare key has the value ""."""
    if isinstance(value, Mapping):
        return {_text(name, key): item for key, item in value.items()}
    pairs: dict[str, str] = {}
    for item in _items(value):
        text = _text(name, item)
        key, _, rest = (text, "", "") if text.startswith("=") else text.partition("=")
        if pairs.setdefault(key.strip(), rest.strip()) != rest.strip():
            raise InputError(f"{name} gives {key!r} twice, as {pairs[key.strip()]!r} and {rest!r}.")
    return pairs


def _path(name: str, value: Any, base: Path) -> Path:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value):
        raise InputError(f"{name} must be a path, not a {type(value).__name__}.")
    return (base / Path(value).expanduser()).resolve()


def _segmenter(value: Any, base: Path) -> Segmenter:
    """A function that the user names. Nothing is imported yet."""
    if callable(value):
        named = value if hasattr(value, "__qualname__") else type(value)
        return Segmenter(f"{named.__module__}:{named.__qualname__}", function=value)
    if not isinstance(value, str) or not re.fullmatch(r"\w[\w.-]*:[\w.]+", value):
        raise InputError(f"segmenter must be a function, or 'module:function', not {value!r}.")
    return Segmenter(value.replace(".py:", ":"), folders=(base, Path.cwd()))


def _convert(name: str, option: Option, value: Any, base: Path) -> Any:
    match option.kind:
        case "function":
            return _segmenter(value, base)
        case "path":
            return _path(name, value, base)
        case "flag":
            if not isinstance(value, bool):
                raise InputError(f"{name} must be true or false, not {value!r}.")
            return value
        case "int" | "float":
            whole = option.kind == "int"
            fits = isinstance(value, numbers.Integral if whole else numbers.Real)
            if isinstance(value, bool) or not fits or not option.least <= value < math.inf:
                kind = "a whole number" if whole else "a number"
                raise InputError(
                    f"{name} must be {kind} of at least {option.least:g}, not {value!r}."
                )
            return int(value) if whole else float(value)
        case "pairs":
            pairs = {key: _text(name, item) for key, item in _pairs(name, value).items()}
            if unnamed := [key for key, item in pairs.items() if not item]:
                form = "a channel and its marker, as 1=DNA" if name == "channels" else "STATE=NAME"
                raise InputError(f"{name} needs {form}, not {unnamed[0]!r}.")
            return pairs or None
        case "markers":
            markers = {}
            for marker, columns in _pairs(name, value).items():
                typed = not isinstance(value, Mapping)
                listed = [part.strip() for part in columns.split(",")] if typed else _items(columns)
                markers[marker] = tuple(_text(name, column) for column in listed if column != "")
            return markers or None
    texts = tuple(dict.fromkeys(_text(name, item) for item in _items(value)))
    for text in texts:
        if option.choices and text not in option.choices:
            hint = did_you_mean(text, option.choices)
            raise InputError(
                f"{name} must be one of {', '.join(option.choices)}, not {text!r}.{hint}"
            )
    return texts if option.kind == "texts" else _text(name, value)


def _checked(values: Mapping[str, Any], base: Path) -> dict[str, Any]:
    """Check settings by name. Relative paths start from `base`, and None unsets.

    A run saves its segmenter's name with a key. Such a name is a record, and is never imported,
    whatever file or dictionary it has travelled in.
    """
    checked: dict[str, Any] = {}
    for key, value in values.items():
        name = _ALIASES.get(key, key)
        if name == "source":
            checked[name] = tuple(_path(name, item, base) for item in _items(value))
        elif name == SEGMENTER_KEY:
            continue
        elif name == "segmenter" and isinstance(value, str) and SEGMENTER_KEY in values:
            checked[name] = Segmenter(value, str(values[SEGMENTER_KEY] or "unknown"))
        elif name not in OPTIONS:
            raise InputError(
                f"There is no setting {key!r}.{did_you_mean(key, ['source', *OPTIONS])}"
            )
        elif name in checked:
            raise InputError(f"{name} is given twice, also as {SINGULAR[name]}.")
        else:
            checked[name] = None if value is None else _convert(name, OPTIONS[name], value, base)
    return checked


def _checked_saved(values: Mapping[str, Any], base: Path) -> dict[str, Any]:
    """Check the settings of a results folder, which may come from anyone: its code is not run.

    Nor is a scheduler that it names, since Dask's client runs what a scheduler sends.
    """
    kept = {name: value for name, value in values.items() if name != "scheduler"}
    return _checked({SEGMENTER_KEY: None} | kept, base)


@dataclass(frozen=True)
class Request:
    """What a command was asked to work on."""

    values: dict[str, Any]  # the checked settings that were given or saved
    frame: Any = None  # a DataFrame or an AnnData in memory
    origin: Path | None = None  # a results folder whose cells are analysed again

    def settings(self, defaults: Mapping[str, Any] | None = None) -> Settings:
        """`defaults`, saved with other results, stand in for the usual ones."""
        values = _checked_saved(defaults or {}, Path.cwd())
        if self.origin or self.values.get("nuclei_labels") or self.values.get("cell_labels"):
            values.pop("segmenter", None)  # these cells have outlines of their own
        values |= self.values
        settings = Settings(**{name: value for name, value in values.items() if value is not None})
        if "intensity" not in settings.features:
            raise InputError("features must include intensity, which subpopulations are found in.")
        if settings.segmenter and (settings.nuclei_labels or settings.cell_labels):
            raise InputError("Give either a segmenter or label images, not both.")
        if settings.states and settings.n_states:
            raise InputError("Give either a column of states or n_states, not both.")
        return settings


def make_request(source: SourceArgument, options: Mapping[str, Any]) -> Request:
    """Take `options` over the settings that `source` holds, if it is a TOML file or results."""
    if isinstance(source, pd.DataFrame) or is_anndata(source):
        return Request(_checked(options, Path.cwd()), frame=source)
    given = _checked({"source": source, **options}, Path.cwd())
    if not given["source"]:
        raise InputError("source names no file.")
    path, *others = given["source"]
    overrides = {name: value for name, value in given.items() if name != "source"}
    if not others and path.suffix.lower() == ".toml":
        saved = _read_settings(path)
        if "source" in saved or not Store(path.parent).exists():
            return Request({"source": (path.parent,)} | saved | overrides)
        return Request(saved | overrides, origin=path.parent)  # of a table that was in memory
    if not others and _is_results_to_analyse(path, given):
        try:
            saved = _saved_in(path)
        except UnreadableError:
            if not (path / "settings.toml").is_file():
                raise
            saved = _read_settings(path / "settings.toml")
        # The device is this machine's affair.
        values = saved | {"device": None} | overrides | {"out": given.get("out") or path}
        return Request(values, origin=path)
    return Request(given)


def _saved_in(folder: Path) -> dict[str, Any]:
    """A results folder's settings. Inputs that were moved along with it are followed."""
    contents = Store(folder).contents()

    def follow(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(follow, value))
        gone = isinstance(value, Path) and not value.exists()
        return moved if gone and (moved := contents.moved(value, folder)).exists() else value

    return {
        name: follow(value) for name, value in _checked_saved(contents.settings, folder).items()
    }


def _is_results_to_analyse(path: Path, given: Mapping[str, Any]) -> bool:
    """A folder that holds both a source and its results is the source until a run has finished."""
    unfinished = given.get("out") == path and not (path / RESULTS_FILE).is_file()
    return (
        Store(path).exists()
        and not unfinished
        and not (given.get("pattern") and given.get("out") == path)
    )


def _read_settings(path: Path) -> dict[str, Any]:
    is_saved = path.name.lower() == "settings.toml" and Store(path.parent).exists()
    try:
        values = tomllib.loads(existing(path).read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not a TOML file in UTF-8: {error}.") from None
    with naming(path):
        return (_checked_saved if is_saved else _checked)(values, path.parent)
