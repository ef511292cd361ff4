"""Save a results folder's cells as one table, for other tools."""

import os
from pathlib import Path

from gpuhet.commands.read_cells import read_cells
from gpuhet.core.errors import InputError
from gpuhet.io.export import write_cells
from gpuhet.io.outputs import OUTPUTS
from gpuhet.store.folder import Store


def export_cells(
    results: str | os.PathLike[str],
    path: str | os.PathLike[str],
    *,
    raw: bool = False,
    excluded: bool = False,
) -> Path:
    """Save a results folder's cells, with their states and subpopulations, as one table.

    The suffix of `path` chooses Parquet, CSV or AnnData, and the options are those of `read_cells`.
    Nothing that the run read or wrote is overwritten.
    """
    folder, path = Path(results).expanduser(), Path(path).expanduser()
    findings, contents = Store(folder).finished()
    given = contents.settings.get("source", [])
    inputs = [*([given] if isinstance(given, str) else given), contents.settings.get("platemap")]
    inputs += [stamp[0] for stamp in contents.table_stamps]
    taken = [*map(Path, filter(None, inputs)), *(folder / name for name in OUTPUTS)]
    if any(_is_same(path, other) for other in taken):
        raise InputError(f"{path} is one of the run's own files. Name another for the cells.")
    if (
        contents.table_shards
        and any(map(path.resolve().is_relative_to, taken))
        and not path.resolve().is_relative_to(folder.resolve())
    ):
        raise InputError(
            f"{path} is in the run's source, whose next run would count its cells twice. Name a "
            "file elsewhere."
        )
    cells = read_cells(folder, raw=raw, excluded=excluded, subpopulations=True)
    features = findings.features
    measured = features.index[~features["family"].isin(["identifier", "position"])]
    write_cells(cells, path, features=[name for name in measured if name in cells])
    return path


def _is_same(path: Path, other: Path) -> bool:
    if path.exists() and other.exists():
        return path.samefile(other)
    return path.resolve() == other.resolve()
