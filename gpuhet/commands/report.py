"""Draw a finished run's report again."""

import os
from pathlib import Path

from gpuhet.core.files import replacing
from gpuhet.pipeline.outputs import REPORT_FILE
from gpuhet.report.page import write_page
from gpuhet.results import Results, open_results
from gpuhet.store.folder import Store


def write_report(results: Results | str | os.PathLike[str]) -> Path:
    """Draw the report of a results folder again, and return its path. No image is needed."""
    results = results if isinstance(results, Results) else open_results(results)
    Store(results.path).claim([REPORT_FILE])
    with replacing(results.path / REPORT_FILE) as draft:
        write_page(results, draft)
    return results.path / REPORT_FILE
