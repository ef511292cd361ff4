"""Settings files."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli_w

from gpuhet.core.errors import InputError


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        raise InputError(f"{path} does not exist.") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not a TOML file in UTF-8: {error}.") from None


def write_toml(values: Mapping[str, Any], path: Path) -> None:
    path.write_text(tomli_w.dumps(values), encoding="utf-8")


def write_template(
    path: Path, values: Mapping[str, Any], examples: Mapping[str, Any], comments: Mapping[str, str]
) -> None:
    """Write a new file of `values` and commented-out `examples`, each under its comment."""
    blocks = []
    # TOML puts a table's keys under its heading, so tables go last.
    for key, value in sorted({**values, **examples}.items(), key=lambda x: isinstance(x[1], dict)):
        lines = tomli_w.dumps({key: value}).splitlines()
        prefix = "" if key in values else "# "
        blocks.append("\n".join([f"# {comments[key]}", *(prefix + line for line in lines)]))
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("x", encoding="utf-8") as file:
        file.write("\n\n".join(blocks) + "\n")
