"""How instruments name files, folders and positions. Groups are named like a pattern's fields."""

import re
from collections.abc import Callable
from functools import lru_cache

from gpuhet.core.names import tidy
from gpuhet.core.wells import COLUMNS_BY_SIZE, normalise_well, numbered_well, well_name

_named_well, _well_at = lru_cache(4096)(normalise_well), lru_cache(4096)(well_name)

Parts = dict[str, str | None]
Sites = list[tuple[str, int | None]]  # each position's well, and its site if that is given

GUID = r"(?i:[0-9A-F]{8}(?:-[0-9A-F]{4}){3}-[0-9A-F]{12})"
_PLATE = r"(?:(?P<plate>.*?)_)?"
# Spelled as b3, a well must be followed by its site: f1 or p2 may be a site itself.
_WELL = r"(?P<well>(?-i:[A-Z]{1,2})\d{2}|[A-P]\d\d?(?=_s\d|_T\d{4}|f\d))"

# Each matches a file's name without its suffix, in any case. A key is "instrument, variant".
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
    "Micro-Manager": r"img_channel(?P<channel>\d+)_position\d+_time(?P<time>\d+)_z(?P<z>\d+)",
    "Micro-Manager, version 1": r"img_(?P<time>\d{9})_(?P<channel>.*)_(?P<z>\d{3})",
}
# Files that hold a whole field and are named after their well, as most exports are.
WELL_FILE = re.compile(
    r"(?:(?P<plate>.*?)[-_ ])??(?P<word>Well)?(?P<well>[A-P]\d\d?)"
    r"(?:[-_](?:[sf]|site|field|Point[A-P]\d+_)(?P<site>\d+))?(?:_Channel.*|_Seq\d+)?",
    re.IGNORECASE,
)
_PLACE = r"(?:well[-_ ]?)?(?P<row>[A-Z]{1,2})[-_/ ]?(?P<column>\d{1,2})"
_SITE = r"(?:[-_ ,/#.:]+(?:site|field|fld|pos|position|point|region|[sfpr])?[-_ #]*(?P<site>\d+))?"
_POSITION_NAMES = (
    rf"(?:P|TR)(?P<site>\d+)-{_PLACE}",  # ZEN: P3-B2
    rf"(?:.*?/)??{_PLACE}{_SITE}",  # B2, B02_0001, B2-Site_0; Leica's TileScan 1/B/2/R1
    rf".*(?=\bwell){_PLACE}{_SITE}(?: \(.*\))?",  # Bio-Formats: Well B2, Field 1 (Spot 1)
    rf".*_MMStack_{_PLACE}{_SITE}",
)
# The end of a position's name that only counts: Pos3, Series003, "exp.nd2 (series 2)", "wt_2".
_COUNT = re.compile(
    r"(?:[-_ #/(:]*(?<![a-z])(?:\d+-)?(?:image|series|pos|position|site|field|scene|scanregion"
    r"|region|tile|tilescan|point|xy|tr|[prsf])[-_ #:]*\d+(?:[-_]\d+)*\)?)+$"
    r"|(?:^|[-_ #:]+|(?<!\d)(?=0))\d+$",
    re.IGNORECASE,
)
# Folders that part one plate, not several.
TIME_FOLDER = r"TimePoint_(\d+)"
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
    if well or (row and column):
        return _named_well(well) if well else _well_at(row or "", column or "")
    for size, columns in COLUMNS_BY_SIZE.items():
        if (number := parts.get(f"well{size}")) and int(number) <= size:
            return numbered_well(int(number), columns)
    return None


def layout_matcher() -> Callable[[str], tuple[str, Parts] | None]:
    """Return a function from a file's name to its layout and parts, or None."""
    layouts = [(name.partition(",")[0], re.compile(r, re.I)) for name, r in LAYOUTS.items()]

    def match(name: str) -> tuple[str, Parts] | None:
        name = stem(name)
        for place, (layout, regex) in enumerate(layouts):
            if matched := regex.fullmatch(name):
                layouts.insert(0, layouts.pop(place))  # the next file is very likely the same
                return layout, matched.groupdict()
        return None

    return match


def wells_in_names(names: list[str], *, in_one_well: bool = False) -> Sites:
    """Return the well and site that each position's name gives; none unless they all give one."""
    # P1, P2 count positions. So do F1, F2 in a file that is named for its well.
    counting = "PRSTF" if in_one_well else "PRST"
    wells: Sites = []
    are_counts = True
    for name in names:
        matches = (re.fullmatch(regex, name.strip(), re.IGNORECASE) for regex in _POSITION_NAMES)
        parts = next((m.groupdict() for m in matches if m and well_of(m.groupdict())), {})
        if not (well := well_of(parts)):
            return []
        wells.append((well, int(parts["site"]) if parts["site"] else None))
        are_counts &= well[0] in counting and not parts["site"] and "well" not in name.lower()
    return [] if are_counts else wells


def without_count(name: str) -> str:
    """Return what a position's name says of its sample: wt for wt_2, and nothing for Pos2."""
    return tidy(_COUNT.sub("", name))


@lru_cache(maxsize=4096)
def read_folder(folder: str, well: str) -> tuple[str, int | None, int | None]:
    """Return the part of a folder's path that names a plate, and the time and z that it gives."""
    plate, time, z = [], None, None
    parts = folder.split("/") if folder else []
    for depth, part in enumerate(parts):
        # A plate called P1 has a well P01, so only the usual spellings count as a well's folder.
        is_well = depth == len(parts) - 1 and len(part) > 2 and normalise_well(part) == well
        if matched := re.fullmatch(TIME_FOLDER, part, re.IGNORECASE):
            time = int(matched[1])
        elif matched := re.fullmatch(r"ZStep_(\d+)", part, re.IGNORECASE):
            z = int(matched[1]) or None  # ImageXpress keeps its projection in ZStep_0
        elif not (is_well or re.fullmatch(PLAIN_FOLDER, part, re.IGNORECASE)):
            plate.append(tidy(part))
    return "/".join(plate), time, z
