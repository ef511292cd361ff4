"""How plate imagers name their files: expressions with groups named like a pattern's fields."""

import re
from collections.abc import Callable

from gpuhet.core.wells import COLUMNS_BY_SIZE, normalise_well, numbered_well, well_name

Parts = dict[str, str | None]

GUID = r"[0-9A-F]{8}(?:-[0-9A-F]{4}){3}-[0-9A-F]{12}"
_PLATE = r"(?:(?P<plate>.*?)_)?"
_WELL = r"(?P<well>[A-Z]{1,2}\d{2})"

# Each matches a file's name without its suffix. What follows a comma tells versions apart.
LAYOUTS = {
    "Opera Phenix or Operetta": r"r(?P<row>\d+)c(?P<column>\d+)f(?P<site>\d+)p(?P<z>\d+)(?:rc\d+)?"
    r"-ch(?P<channel>\d+)(?:(?:sk|t)(?P<time>\d+)(?:fk\d+fl\d+)?)?",
    "Yokogawa": rf"{_PLATE}{_WELL}_T(?P<time>\d+)F(?P<site>\d+)(?P<action>L\d+A\d+)Z(?P<z>\d+)"
    r"C(?P<channel>\d+)",
    "Yokogawa CQ1": r"W(?P<well_number>\d{4})F(?P<site>\d+)T(?P<time>\d+)Z(?:(?P<z>\d+)|[A-Z]+)"
    r"C(?P<channel>\d+)",
    "ImageXpress": rf"{_PLATE}(?:t(?P<time>\d+)_)?{_WELL}(?:_s(?P<site>\d+))?(?=_w|{GUID})"
    rf"(?:_w(?P<channel>\d))?(?:_z(?P<z>\d+))?(?:_?{GUID})?",
    # Until several are seen together, EVOS's time point (p00) is part of the plate's name.
    "EVOS": rf"(?P<plate>.*_T?[RDM]_p\d+(?:_z(?P<z>\d+))?_\d+)_{_WELL}f(?P<site>\d+)"
    r"(?:d(?P<channel>\d+))?",
    "ArrayScan": rf"(?!.*_T?[RDM]_p\d+(?:_z\d+)?_\d+_){_PLATE}(?:.*i\d+t(?P<time>\d+))?{_WELL}"
    r"f(?P<site>\d+)d(?P<channel>\d+)",
    "IN Cell": rf"{_PLATE}(?P<row>[A-Z]{{1,2}}) - (?P<column>\d+) ?\((?:fld (?P<site>\d+))?"
    r"(?: ?wv (?P<channel>.+?))?(?:-? z (?P<z>\d+))?(?:-? time (?P<time>\d+)(?: - \d+ ?ms)?)?\)",
    "IN Cell, renamed": rf"{_PLATE}(?P<row>[A-Z]{{1,2}})_(?P<column>\d+)_fld_(?P<site>\d+)"
    r"_wv_(?P<channel>.+?)(?:_z_(?P<z>\d+))?(?:_time_(?P<time>\d+))?",
    "IN Cell, version 7": rf"{_PLATE}(?P<row>[A-Z]{{1,2}})_(?P<column>\d+)_f(?P<site>\d+)"
    r"_c(?P<channel>\d+)_x.+?_m(?P<stain>.+?)(?:_z(?P<z>\d+))?(?:_t(?P<time>\d+))?",
    "ScanR": r"(?P<well>[A-Z]{1,2}\d+)--W\d+--P(?P<site>\d+)--Z(?P<z>\d+)--T(?P<time>\d+)"
    r"--(?P<channel>.+)",
}
# Files that hold a whole field and are named after their well, as most exports are.
WELL_FILE = (
    r"(?:(?P<plate>.*?)[-_ ])??(?:Well(?=.*(?:_Channel|_Point|_Seq|$)))?(?P<well>[A-P]\d{2})"
    r"(?:[-_](?:[sfSF]|site|field|Point[A-P]\d+_)(?P<site>\d+))?(?:_Channel.*|_Seq\d+)?"
)
# Folders that part one plate, not several.
TIME_FOLDER = r"TimePoint_(\d+)"
Z_FOLDER = r"ZStep_(\d+)"
PLAIN_FOLDER = r"images?|data|tiffs?|tifs?|raw|w\d"


def stem(path: str) -> str:
    """Return a path without its image suffix, of which ``.ome.tif`` is one."""
    return path.rpartition(".")[0].removesuffix(".ome").removesuffix(".OME") or path


def is_microscope_file(path: str) -> bool:
    """Whether a file is in a microscope's own format, which is made to hold whole experiments."""
    return path.lower().endswith((".nd2", ".czi", ".lif"))


def well_of(parts: Parts) -> str | None:
    """Return the well that a name's parts give, or None."""
    row, column, well = parts.get("row"), parts.get("column"), parts.get("well")
    if row and column:
        return well_name(row, column)
    if well:
        return normalise_well(well)
    for size, columns in COLUMNS_BY_SIZE.items():
        if (number := parts.get(f"well{size}")) and int(number) <= size:
            return numbered_well(int(number), columns)
    return None


def layout_matcher() -> Callable[[str], tuple[str, Parts] | None]:
    """Return a function from a file's name to its layout and parts, or None."""
    layouts = [(name.partition(",")[0], re.compile(regex)) for name, regex in LAYOUTS.items()]

    def match(name: str) -> tuple[str, Parts] | None:
        name = stem(name)
        for place, (layout, regex) in enumerate(layouts):
            if matched := regex.fullmatch(name):
                if place:
                    layouts.insert(0, layouts.pop(place))  # the next file is very likely the same
                return layout, matched.groupdict()
        return None

    return match
