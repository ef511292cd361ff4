"""Digests of source code, which tell when compiled code is out of date."""

import hashlib
import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path

# A module's own imports from either package: `from a.b import c, d`, or `import a.b`.
_IMPORT = re.compile(r"^(?:from|import) (gpuhet[\w.]*)(?: import (\([^)]*\)|.*))?", re.MULTILINE)


@cache
def _read(path: str) -> tuple[bytes, tuple[str, ...]]:
    """A file's own digest, and the files of the gpuhet modules that it imports."""
    source = Path(path).read_text(encoding="utf-8")
    imported = []
    for module, names in _IMPORT.findall(source):
        specs = [find_spec(module)]
        if specs[0] and specs[0].submodule_search_locations:  # the names may be modules too
            specs += [find_spec(f"{module}.{name}") for name in re.findall(r"\w+", names)]
        imported += [spec.origin for spec in specs if spec and spec.origin]
    return hashlib.sha256(source.encode()).digest(), tuple(imported)


@cache
def source_digest(path: str) -> str:
    """The digest of a module's file and of every gpuhet module that it imports, however deeply.

    Take it while the module is imported: an upgrade may replace the files under a running program.
    """
    paths = [path]
    for known in paths:
        paths += [imported for imported in _read(known)[1] if imported not in paths]
    return hashlib.sha256(b"".join(_read(known)[0] for known in paths)).hexdigest()
