"""Write a simulation's files, and never over anyone else's."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from gpuhet.core.errors import InputError
from gpuhet.core.keys import content_key

PATTERN = "{plate}/{well}_s{site}_ch{channel}.tif"
MARK_FILE = ".gpuhet-simulated"  # each simulated file's content key; null while it is written
KEY_BLOCKS = 4


@contextmanager
def simulating(folder: Path, names: Sequence[str]) -> Iterator[None]:
    """Take a folder, to write the files `names` in. An earlier simulation there is removed."""
    mark = folder / MARK_FILE
    earlier = json.loads(mark.read_text()) if mark.is_file() else {}
    # Real images under such names would be analysed together with the simulated ones.
    images = (path.relative_to(folder).as_posix() for path in folder.glob("*/*_s*_ch*.tif"))
    present = [
        name for name in dict.fromkeys([*names, *earlier, *images]) if (folder / name).exists()
    ]
    for name in present:
        path, key = folder / name, earlier.get(name, "unknown")
        inside = path.resolve().is_relative_to(folder.resolve())
        if not inside or key not in (None, content_key(path, KEY_BLOCKS)):
            raise InputError(
                f"{path} is not from an earlier simulation, and could be overwritten. Name another "
                "folder."
            )
    for name in present:
        (folder / name).unlink()
    for parent in {(folder / name).parent for name in names}:
        parent.mkdir(parents=True, exist_ok=True)
    mark.write_text(json.dumps(dict.fromkeys(names)))
    yield
    mark.write_text(json.dumps({name: content_key(folder / name, KEY_BLOCKS) for name in names}))
