"""Save a results folder's cells as one table, for other tools."""

import os
from fnmatch import fnmatch
from pathlib import Path

from gpuhet.commands.read_cells import read_cells
from gpuhet.core.errors import InputError
from gpuhet.core.files import file_stamp
from gpuhet.io.export import write_cells
from gpuhet.io.outputs import OUTPUTS
from gpuhet.store.folder import Store
from gpuhet.store.records import Contents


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
    _refuse_to_harm(folder.resolve(), contents, path.resolve())
    cells = read_cells(folder, raw=raw, excluded=excluded, subpopulations=True)
    features = findings.features
    measured = features.index[~features["family"].isin(["identifier", "position"])]
    write_cells(cells, path, features=[name for name in measured if name in cells])
    return path


def _refuse_to_harm(folder: Path, contents: Contents, path: Path) -> None:
    def places(*stored: str | None) -> list[Path]:
        return [p for one in stored if one for p in (Path(one), contents.moved(one, folder))]

    given = contents.settings.get("source", [])
    sources = places(*([given] if isinstance(given, str) else given))
    tables = (stamp[0] for stamp in contents.table_stamps)
    taken = [*sources, *places(contents.settings.get("platemap"), *tables)]
    taken += [folder / name for name in OUTPUTS]
    if any(path == p or (path.exists() and p.exists() and path.samefile(p)) for p in taken) or (
        file_stamp(path) in {stamp[1:] for stamp in contents.table_stamps}  # one that was moved
    ):
        raise InputError(f"{path} is one of the run's own files. Name another for the cells.")
    is_apart = path.is_relative_to(folder) and folder not in sources  # readers skip such a folder
    is_read = any(path.is_relative_to(p) or fnmatch(str(path), str(p)) for p in sources)
    if contents.table_shards and is_read and not is_apart:
        raise InputError(
            f"{path} is in the run's source, whose next run would count its cells twice. Name a "
            "file elsewhere."
        )
