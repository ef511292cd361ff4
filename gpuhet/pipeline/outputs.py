"""The files of a results folder that people open: its tables, its settings and its report."""

import os
from collections.abc import Callable
from pathlib import Path

import pandas as pd

from gpuhet.core.files import replacing
from gpuhet.io.export import write_csv
from gpuhet.io.toml import write_toml
from gpuhet.results import Results, open_results
from gpuhet.store.findings import Findings
from gpuhet.store.folder import Store

REPORT_FILE = "report.html"


def outputs(results: Findings, *, report: bool) -> dict[str, Callable[[Path], None]]:
    """A writer for each file that `results` has something for."""
    tables: dict[str, Callable[[], pd.DataFrame]] = {
        "fields.csv": lambda: results.fields,
        "features.csv": results.features.reset_index,
    }
    if results.model is not None:
        tables["profiles.csv"] = results.model.profiles_table
    if (scores := results.s3) is not None:
        tables["s3.csv"] = lambda: _matrix(scores.scores, "source")
        tables["s3_pairs.csv"] = scores.pairs
    if (information := results.mutual_information) is not None:
        tables["mutual_information.csv"] = lambda: _matrix(information, "marker")
    if (panel := results.panel) is not None:
        tables["panel.csv"] = panel.coverage.reset_index
    if (subtypes := results.subtypes) is not None:
        groups = {"group": subtypes.groups, "firmness": subtypes.firmness}
        tables["subtypes.csv"] = pd.DataFrame(groups).rename_axis("population").reset_index

    def csv(table: Callable[[], pd.DataFrame]) -> Callable[[Path], None]:
        return lambda path: write_csv(table(), path)

    writers = {name: csv(table) for name, table in tables.items()}
    writers["settings.toml"] = lambda path: write_toml(results.settings, path)
    if report:
        writers[REPORT_FILE] = lambda path: _draw(results, path)
    return writers


def _matrix(matrix: pd.DataFrame, corner: str) -> pd.DataFrame:
    return matrix.rename_axis(corner).reset_index(allow_duplicates=True)


def _draw(results: Findings, path: Path) -> None:
    from gpuhet.report.page import write_page

    write_page(results, path)


def write_report(results: Results | str | os.PathLike[str]) -> Path:
    """Draw the report of a results folder again, and return its path. No image is needed."""
    results = results if isinstance(results, Results) else open_results(results)
    Store(results.path).claim([REPORT_FILE])
    with replacing(results.path / REPORT_FILE) as draft:
        _draw(results, draft)
    return results.path / REPORT_FILE
