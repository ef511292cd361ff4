"""Records in HDF5: dataclasses, tables and arrays, under a format version.

A file holds named parts. Each is a JSON description, whose numeric arrays are datasets beside it.
Users' text stays inside the JSON, so no name can break an HDF5 path, and nothing is pickled.
"""

import dataclasses
import importlib
import io
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd

from gpuhet.core.errors import InputError
from gpuhet.core.notes import Note

FORMAT_VERSION = 3
LONG_TABLE = 50_000  # rows: from here on each column is an array, which can be read in part

# The dataclasses that a file may hold. Their names and fields are the format, not their modules.
RECORD_CLASSES = {
    "gpuhet.analysis.design.result": ("Design",),
    "gpuhet.analysis.effects.result": ("Effects",),
    "gpuhet.analysis.effects.summaries": ("Summaries",),
    "gpuhet.analysis.states.gaussians": ("Gaussians",),
    "gpuhet.analysis.states.result": ("States",),
    "gpuhet.analysis.subpopulations.mixtures.gaussians": ("Mixtures",),
    "gpuhet.analysis.subpopulations.model": ("SubpopulationModel", "MarkerFit", "Profiles"),
    "gpuhet.analysis.normalise.result": ("PlateGains",),
    "gpuhet.analysis.panel.result": ("Panel",),
    "gpuhet.analysis.pca": ("Pca",),
    "gpuhet.analysis.s3.result": ("S3Result",),
    "gpuhet.analysis.subtypes.result": ("Subtypes", "ClassAgreement"),
    "gpuhet.io.images.fields": ("Field", "Plane"),
    "gpuhet.store.findings": ("Findings", "Pictures", "Picture"),
    "gpuhet.store.shards": ("StoredField",),
    "gpuhet.store.records": ("Contents", "SourceRecord", "TableRecord"),
}
_MODULES = {name: module for module, names in RECORD_CLASSES.items() for name in names}
_RENAMED = {"Results": "Findings"}  # since format 1


def _encode(value: Any, file: Any, name: str) -> Any:
    """Describe `value` in JSON types, and write its arrays under names that start with `name`."""

    def tagged(kind: str, **parts: Any) -> dict[str, Any]:
        return {"type": kind} | {k: _encode(v, file, f"{name}.{k}") for k, v in parts.items()}

    def each(items: Any) -> list[Any]:
        return [
            item if type(item) is str else _encode(item, file, f"{name}.{i}")
            for i, item in enumerate(items)
        ]

    match value:
        case np.generic():
            return value.item()
        case Note():
            return tagged("note", sentence=str(value), code=value.code)
        case None | bool() | int() | float() | str():
            return value
        case _ if value is pd.NA or value is pd.NaT:
            return None
        case tuple() if hasattr(value, "_asdict"):
            return tagged(type(value).__name__, **value._asdict())
        case tuple():
            return each(value)
        case list():
            return {"type": "list", "items": each(value)}
        case Mapping():
            return {"type": "dict", "keys": each(value), "values": each(value.values())}
        case np.ndarray() if value.dtype.kind in "biuf":
            file.create_dataset(name, data=value, track_times=False)
            return {"type": "array", "dataset": name}
        case pd.MultiIndex():
            return tagged("levels", values=tuple(value), names=tuple(value.names))
        case pd.RangeIndex():
            return tagged("range", span=(value.start, value.stop, value.step), name=value.name)
        case pd.Index():
            return tagged("index", values=value.array, name=value.name)
        case pd.Series():
            return tagged("series", values=value.array, index=value.index, name=value.name)
        case pd.DataFrame():
            dtypes = set(value.dtypes)
            if (
                len(dtypes) == 1
                and len(value) < LONG_TABLE
                and isinstance(one := dtypes.pop(), np.dtype)
                and one.kind in "biuf"
            ):
                return tagged(
                    "matrix", values=value.values, index=value.index, labels=value.columns
                )
            columns = tuple(column.array for _, column in value.items())
            return tagged("frame", values=columns, index=value.index, labels=value.columns)
        case pd.Categorical():
            return tagged("categorical", codes=value.codes, categories=value.categories)
        case pd.arrays.DatetimeArray() | pd.arrays.TimedeltaArray():
            kind, zone = value.dtype.kind, getattr(value, "tz", None)
            unit = f"{kind}8[{value.unit}]"
            return tagged("times", ticks=value.asi8, unit=unit, zone=zone and str(zone))
        case pd.api.extensions.ExtensionArray():
            dtype: Any = getattr(value.dtype, "numpy_dtype", None)
            if type(value) is pd.arrays.NumpyExtensionArray and dtype.kind in "biuf":
                return _encode(value.to_numpy(), file, name)
            plain = value.to_numpy(object, na_value=None)
            if value.dtype.kind in "biuf":
                return tagged("nullable", values=tuple(plain), dtype=str(value.dtype))
            basic = (str, int, float, np.generic, tuple, type(None))  # others, as dates, are text
            return tagged(
                "objects", values=tuple(v if isinstance(v, basic) else str(v) for v in plain)
            )
    kind = type(value).__name__
    if kind not in _MODULES:
        raise TypeError(f"{name} is a {kind}, which cannot be stored")
    return tagged(kind, **{f.name: getattr(value, f.name) for f in dataclasses.fields(value)})


def _decode(node: Any, file: Any) -> Any:
    if isinstance(node, list):
        return tuple(item if type(item) is str else _decode(item, file) for item in node)
    if not isinstance(node, dict):
        return node
    part = {key: _decode(item, file) for key, item in node.items()}
    match kind := part.pop("type"):
        case "note":
            return Note(**part)
        case "list":
            return list(part["items"])
        case "dict":
            return dict(zip(part["keys"], part["values"], strict=True))
        case "array":
            return file[part["dataset"]][...]
        case "levels":
            return pd.MultiIndex.from_tuples(part["values"], names=part["names"])
        case "range":
            return pd.RangeIndex(*part["span"], name=part["name"])
        case "index":
            return pd.Index(part["values"], name=part["name"])
        case "series":
            return pd.Series(part["values"], part["index"], name=part["name"])
        case "matrix":
            return pd.DataFrame(part["values"], part["index"], part["labels"], copy=False)
        case "frame":
            frame = pd.DataFrame(dict(enumerate(part["values"])), part["index"], copy=False)
            frame.columns = part["labels"]
            return frame
        case "categorical":
            return pd.Categorical.from_codes(part["codes"], part["categories"])
        case "times":
            times = pd.array(part["ticks"].view(part["unit"]))
            return times.tz_localize("UTC").tz_convert(part["zone"]) if part["zone"] else times
        case "nullable":
            return pd.array(part["values"], part["dtype"])
        case "objects":
            return np.fromiter(part["values"], object, len(part["values"]))
    kind = _RENAMED.get(kind, kind)
    return getattr(importlib.import_module(_MODULES[kind]), kind)(**part)


def record_bytes(kind: str, **parts: Any) -> bytes:
    """Make an HDF5 file in memory, so that a full disk is an ordinary error of whoever saves it."""
    buffer = io.BytesIO()
    with h5py.File(buffer, "w") as file:
        file.attrs.update(gpuhet=kind, format_version=FORMAT_VERSION)
        for name, value in parts.items():
            if isinstance(value, np.ndarray):
                _encode(value, file, name)
            else:
                file[name] = json.dumps(_encode(value, file, f"{name}_data"))
    return buffer.getvalue()


@dataclasses.dataclass(frozen=True)
class Record:
    """An open file of parts."""

    file: Any

    def read(self, name: str) -> Any:
        """Read a part that is not a bare array."""
        return _decode(json.loads(self.file[name][()]), self.file)

    def columns(self, name: str, places: Sequence[int], rows: slice) -> list[Any]:
        """Read some rows of some columns of a part that is a table."""
        node = json.loads(self.file[name][()])
        nodes = [node["values"][place] for place in places] if node["type"] == "frame" else []
        if nodes and all(one["type"] == "array" for one in nodes):
            return [self.file[one["dataset"]][rows] for one in nodes]
        table = _decode(node, self.file)
        return [table.iloc[:, place].array[rows] for place in places]

    def array(self, name: str) -> Any:
        """Return a part that is a bare array, as a dataset to slice."""
        return self.file[name]


class UnreadableError(InputError):
    """A file is missing, damaged or forbidden, or holds something else."""


@contextmanager
def open_record(path: Path, kind: str | None) -> Iterator[Record]:
    """Open a file that `record_bytes` made, of that `kind` unless it is None."""
    try:
        with h5py.File(path, "r", locking=False) as file:  # files are replaced, never changed
            if file.attrs.get("gpuhet") != (kind or file.attrs["gpuhet"]):
                raise UnreadableError(f"{path} does not hold a gpuhet {kind}.")
            if (version := file.attrs["format_version"]) > FORMAT_VERSION:
                raise InputError(
                    f"{path} has format version {version}, and this gpuhet reads up to "
                    f"{FORMAT_VERSION}. Upgrade gpuhet."
                )
            yield Record(file)
    except InputError:
        raise
    except PermissionError as error:
        raise UnreadableError(f"{path} cannot be read: permission denied.") from error
    except (OSError, KeyError, RuntimeError, ValueError) as error:  # h5py's, on damaged bytes
        why = "is damaged, or not a whole HDF5 file" if path.is_file() else "does not exist"
        raise UnreadableError(f"{path} {why}.") from error
