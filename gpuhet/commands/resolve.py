"""Check a run's settings, from keywords, an experiment.toml or an earlier run."""

import math
import numbers
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from gpuhet.core.errors import InputError, did_you_mean
from gpuhet.io.toml import read_toml
from gpuhet.settings import OPTIONS, TRANSIENT_OPTIONS, Option, Settings
from gpuhet.store.folder import Store

_ALIASES = {option.singular: name for name, option in OPTIONS.items() if option.singular}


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


def _convert(name: str, option: Option, value: Any, base: Path) -> Any:
    match option.kind:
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
            if bare := [key for key, item in pairs.items() if not item]:
                raise InputError(
                    f"{name} needs a channel and its marker, as 1=DNA, not {bare[0]!r}."
                )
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
    """Check settings by name. Relative paths start from `base`."""
    checked: dict[str, Any] = {}
    for key, value in values.items():
        name = _ALIASES.get(key, key)
        if name == "source":
            paths = tuple(_path(name, item, base) for item in _items(value))
            checked[name] = paths[0] if len(paths) == 1 else paths
        elif name not in OPTIONS:
            raise InputError(
                f"There is no setting {key!r}.{did_you_mean(key, ['source', *OPTIONS])}"
            )
        elif name in checked:
            raise InputError(f"{name} is given twice, also as {OPTIONS[name].singular}.")
        elif value is not None:
            checked[name] = _convert(name, OPTIONS[name], value, base)
    return checked


def resolve_settings(source: Any, options: Mapping[str, Any]) -> Settings:
    """Settings from `options`, over those that `source` holds if it is a TOML file or results."""
    if hasattr(source, "columns"):
        raise InputError(
            "source must be a path. For a table in memory, call fit_subpopulations, s3 and subtype."
        )
    given = _checked({"source": source, **options}, Path.cwd())
    path = given["source"]
    if not path:
        raise InputError("source names no file.")
    saved: dict[str, Any] = {}
    if isinstance(path, Path) and path.suffix.lower() == ".toml":
        values = read_toml(path)
        try:
            saved = _checked({"source": ".", **values}, path.parent)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
    elif isinstance(path, Path) and Store(path).exists() and "pattern" not in given:
        if given.setdefault("out", path) != path:
            raise InputError(f"{path} is analysed again in place. Copy it to keep both results.")
        # The device is this machine's affair.
        saved = _checked(Store(path).finished().settings | {"device": None}, path)
    if saved:
        del given["source"]
    settings = Settings(**saved | given)
    if "intensity" not in settings.features:
        raise InputError("features must include intensity, which subpopulations are found in.")
    return settings


def saved_settings(settings: Settings) -> dict[str, Any]:
    """The settings that repeat a run, in plain types."""

    def plain(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: plain(item) for key, item in value.items()}
        if isinstance(value, tuple):
            return [plain(item) for item in value]
        return str(value) if isinstance(value, Path) else value

    return {
        name: plain(value)
        for name, value in vars(settings).items()
        if value is not None and name not in TRANSIENT_OPTIONS
    }
