"""Tell measurements from bookkeeping: identifiers, positions, clocks and the experiment's design.

Names are split into lower-case words, so that ``Object No``, ``ObjectNumber`` and
``Nuclei_Number_Object_Number`` fall under one rule. Rules about a word anywhere in the name are
kept to words that name no protein: ``ID2``, ``PARP``, ``H2A.X`` and ``Lamin A`` are markers.
"""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import compress

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuhet.core.levels import Sampling, overview
from gpuhet.core.names import column_key

IDENTIFIER = "an identifier"
DESIGN = "part of the design"
POSITION = "a position or direction"
RECORD = "the cytometer's own record"
CLUSTER = "an embedding or a cluster"
NO_MARKERS = "no_markers"  # in a table's attrs: what its files say that some columns are

FIRST_ROWS = 200  # enough to tell a counter or a clock
MIN_STEPS = 20  # in fewer rows, a measurement may count up by chance
COUNTING_SHARE = 0.7  # of the steps from row to row are +1; filters and new fields skip
MAX_LEVELS = 50  # more distinct numbers than this are measured, not a set of doses or of names
MIN_FIELD = 50  # pixels or micrometres across, and rows to see that cells lie evenly in it
LEAST_MIDDLE = 0.2  # of a coordinate's range is taken by half its cells; intensities have tails
JITTER = 0.15  # a number that was scattered for plotting is typically this near a whole one
ROUNDING = 1e-9  # values that differ by less than this share of their size are one value

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W_]")
_UNIT = re.compile(r"\[[^\]]*\]|\([^)]*\)")

_THINGS = (
    "plate|well|site|field|fov|tile|image|img|table|frame|plane|slice|series|scene|channel|row|col"
    "|column|object|obj|cell|nucleus|event|track|roi|sample|patient|donor|subject|mouse|animal"
    "|clone|line|cell ?line|batch|run|experiment|replicate|rep|group|class|cluster|file|screen"
    "|measurement|acquisition|slide|region|tube|well row|well col|well column|passage|neighbou?r"
    "|section|field of view|z ?(?:plane|slice|step|stack|level)|spot|particle|record|view|gate"
)
_NUMBER = "number|no|num|nr|index|idx|name|label|id"
_OBJECT = "nucleus|nuclei|cells?|cytoplasm|object|spot|field|well|site"
_POSITION = "center|centre|position|pos|coord|coordinate"
_UNITS_OF_TIME = "s|sec|ms|min|h|hrs?|hours?|days?"
# What a column is, by its name. ^ and $ tie a rule to the name's start and end.
_BOOKKEEPING = {
    "metadata": r"^(?:metadata|meta|image|(?:file|path) name|url|execution time|module error)\b"
    r"|^group (?:number|index|length)\b|^cell count$",
    IDENTIFIER: rf"^(?:{_THINGS})(?: ?(?:{_NUMBER}|position|pos))?$|^core ?(?:{_NUMBER})$"
    rf"|^(?:{_NUMBER}|uid|uuid|n|barcode|(?:unnamed|level|column) \d+)$|\bid$|\bparent\b"
    r"|\bobject (?:number|no|id|index|label)\b"
    r"|\b(?:image|table|row|file) (?:number|index)\b",
    DESIGN: r"^(?:population|condition|treatment|compound|drug|genotype|control"
    r"|status|sex|age|moi|cell type|marker set|staining set)$|\bdose\b"
    r"|^(?:(?:compound|drug|treatment) )?conc(?:entration)?(?: (?:[mnuµμ] ?m|[mnuµμ] ?g ml))?$",
    POSITION: r"^(?:[xyz]|b[xy]|top|bottom|left|right|angle|(?:min|max) [xyz])$"
    r"|^[xyz] ?(?:[uµμmn]? ?m|px|min|max|start|pos|loc|coord|pix|pixels?|microns?|cent|c)$"
    rf"|^(?:c|pos|loc|(?:{_OBJECT}) ) ?[xyz]$|\b[xyz] (?:{_POSITION}|location)\b"
    rf"|\b(?:{_POSITION}|stage|global|local|spatial|cent(?:er|re) of mass) [xyz]\b"
    r"|\b(?:location|centroid|(?:bounding box|bbox)(?! area| volume)|b box|orientation"
    r"|feret (?:angle|[xy])|spatial moment)\b",
    "a time": rf"^(?:t|days?|hours?|minutes|date|year)$|\btime ?(?:point|stamp)\b"
    rf"|^(?:(?:event|acquisition|elapsed|absolute|relative) )?time(?: ?(?:{_UNITS_OF_TIME}"
    r"|steps?|frames?|index|[lm]sw|\d))?$",
    RECORD: r"^event ?length$|^hdr (?:t|ce|se|v)\b|^t[lm]sw$"
    r"|^(?:center|offset|residual|bead ?dist|bc separation dist|mahalanobis dist)$",
    "a flag": r"^(?:on |is |at |touches |touching )?(?:the |image )?(?:edge|border)$|^excluded$"
    r"|\b(?:touch(?:es|ing)?|is|on) (?:image )?(?:edge|border)$",
    CLUSTER: r"^(?:x )?(?:(?:t|vi|opt|bh|fit) ?sne|umap|phate|tri ?map"
    r"|pa ?cmap|diffmap|embedding) ?(?:\d+|[xy])\b|\b(?:leiden|louvain|phenograph|flow ?som"
    r"|meta ?cluster|subpopulation|k ?means)\b|^(?:cell )?state$",
}
_PLACES = ("file", "plate", "well", "time", "population")  # as the readers name them
# Where values leave it open whether a column describes samples, its name decides.
_OF_SAMPLES = (
    r"\b(?:batch|sample|donor|patient|subject|mouse|animal|replicate|experiment|condition"
    r"|treatment|compound|drug|genotype|dose|hours?|days?)(?: ?id)?$"
)
_WITHIN_SAMPLES = (  # time points have become the column time, so any other Time is a clock
    r"\b(?:site|field|fov|tile|im(?:a?g|age)(?! metadata)|roi|frame|plane|slice|object|parent"
    r"|cell(?! ?line)|nucle(?:us|i)|event|spot|particle|file ?name|path|track|stamp|^time$"
    r"|gate|phase|cycle|celltype|lineage|label|cluster|state)s?\b"
)
_ANY_RULE = "|".join(_BOOKKEEPING.values())
# Names of either kind: a viral protein or a tissue core, calcium or a drug, a lifetime or a clock.
_MEASURED_OR_DESIGN = r"^core$|\bconc(?:entration)?\b|^time\b|\btime$"
# Beside a mass cytometer's columns, these are the shape of its pulse and not of a cell.
_PULSE = frozenset({"width", "celllength"})
_MASS_CYTOMETER = re.compile(r"eventlength|residual|.*(?:ir19[13]|19[13]ir).*")
_NUMBERED_AXIS = re.compile(r"(x?pca?)\d+")  # alone, PC1 and PCA3 are proteins, and PC5 a dye
_NUMBERING = r"\b(?:label|id|track|lineage|file|batch|sample|cluster)s?\b"
_OTHER_AXIS = {"x": "y", "y": "x", "z": "x", "left": "top", "top": "left"}
_AXIS = re.compile("|".join(_OTHER_AXIS))
# "image" starts per-image figures, but "Image Intensity" style names from other tools do not
# join their words with an underscore.
_SPACED_IMAGE = re.compile(r"image (?!number|no\b|id\b|index|name)", re.IGNORECASE)

_METAL = r"(?:[a-z]{1,2} \d{2,3}|\d{2,3} [a-z]{1,2})(?: d[id])?"
# Isotopes that no antibody carries: intercalators, cisplatin, barcodes, beads and contaminants.
_ISOTOPES = {
    "ir|pt": r"19\d",
    "rh|pd": r"1[01]\d",
    "i|xe|cs|ba|sn": r"1[1-3]\d",
    "ce": r"14\d",
    "pb": r"20\d",
}
_NO_ANTIBODY = (
    r"^(?:[vbr] ?)?(?:fsc|ssc|bsc)(?:[ahw]|\b)|^(?:fs|ss)(?: (?:lin|log|int|peak|tof|[ahw]))*$"
    r"|\b(?:scatter|autofluorescence)\b"
    r"|\b(?:intercalator|iridium|dapi|hoechst|draq|syto|sytox|propidium|7 aad)\b"
    r"|\bdna(?! (?:p ?k|pol|lig|dam))\b|^(?:pi|af|l ?d)(?: [ahw])?$"
    r"|\b(?:viability|viable|live|dead|livedead|cisplatin|cis ?pt|zombie|ghost|fvs|fvd)\b"
    r"|\b(?:beads?|barcodes?|bckg|background)\b"
    rf"|^(?:{_METAL} )?(?:mcb|bc|eq)(?: \d+)?(?: {_METAL})?$|"
    + "|".join(
        rf"^(?:(?:{element}) {mass}|{mass} (?:{element}))(?: d[id])?$"
        for element, mass in _ISOTOPES.items()
    )
)


@lru_cache(maxsize=1 << 16)  # many files have the same thousands of columns
def _spellings(name: str) -> set[str]:
    text = _SPACED_IMAGE.sub("", _UNIT.sub(" ", name)).strip()
    # Capitals inside a name part its words ("WellCol"), but people also type "WELLCOL" or "wEll".
    return {" ".join(_WORD.findall(form)).lower() for form in (text, text.lower())}


def _fits(rule: str, name: object) -> bool:
    # Compiled on first use: these long rules would otherwise slow every start.
    return any(map(re.compile(rule).search, _spellings(str(name))))


@lru_cache(maxsize=1 << 16)
def reason_by_name(name: str) -> str | None:
    """What a column is by its name, if that says that it is no measurement."""
    if name.strip() in ("", "#"):
        return IDENTIFIER
    if not _fits(_ANY_RULE, name):
        return None
    return next(reason for reason, rule in _BOOKKEEPING.items() if _fits(rule, name))


def is_measurement(name: object) -> bool:
    """Whether a numeric column of this name can be something measured on a cell."""
    return reason_by_name(str(name)) is None


@lru_cache(maxsize=1 << 16)
def may_be_design(name: str) -> bool:
    """Whether only its values tell if a column is measured: ``Core``, ``Ca concentration``."""
    return _fits(_MEASURED_OR_DESIGN, name)


def is_panel_candidate(name: object) -> bool:
    """False for scatter, DNA stains, viability, beads and barcodes, which no antibody measures."""
    return not _fits(_NO_ANTIBODY, name)


def measurement_columns(cells: pd.DataFrame) -> list[str]:
    """Return the numeric columns that are measurements, in the table's order."""
    return [name for name, reason in _reasons(cells).items() if not reason]


def set_aside(cells: pd.DataFrame) -> dict[str, str]:
    """Return the numeric columns that are no markers, each with what it is instead.

    These are the bookkeeping, and the measurements that are the same in every cell, unless
    all of them are.
    """
    reasons = _reasons(cells)
    measured = [name for name, reason in reasons.items() if not reason]
    if (constant := [name for name in measured if _is_constant(cells[name])]) != measured:
        reasons |= dict.fromkeys(constant, "constant")
    return {name: reason for name, reason in reasons.items() if reason}


def sample_columns(cells: pd.DataFrame, named: Iterable[str] = ()) -> list[str]:
    """Return the columns whose combinations are the samples, of which `named` are known to be."""
    stated = cells.attrs.get(NO_MARKERS, ())
    keys = Sampling(cells, [*_PLACES, *named], _describes_samples).keys
    return [name for name in keys if name not in stated]


def has_levels(values: pd.Series) -> bool:
    """Whether values were set for whole samples: they are few, or come in long runs."""
    runs = int((values != values.shift()).sum() - values.isna().sum())
    return 10 * runs <= len(values) or values.nunique() <= min(MAX_LEVELS, len(values) / 4)


@lru_cache(maxsize=1 << 16)
def _describes_samples(name: str) -> bool | None:
    """What a column's name suggests, if anything."""
    per_cell = reason_by_name(str(name)) in (POSITION, "a flag", CLUSTER, RECORD)
    if per_cell or _fits(_WITHIN_SAMPLES, name):
        return False
    return (not is_measurement(name) and _fits(_OF_SAMPLES, name)) or None


def _reasons(cells: pd.DataFrame) -> dict[str, str | None]:
    """What each numeric column is, if no measurement. What its file says overrules the rest."""
    numeric = (name for name, dtype in cells.dtypes.items() if dtype.kind in "fiu")
    reasons = {name: reason_by_name(str(name)) for name in numeric}
    if len(cells) and cells.columns.is_unique:
        reasons |= dict(_by_values(cells, [name for name in reasons if not reasons[name]]))
        descriptive = Sampling(cells, _PLACES, _describes_samples).descriptive()
        design = {name: DESIGN for name in descriptive if not _is_constant(cells[name])}
        if all(reasons.values()) or not all((reasons | design).values()):  # keep a measurement
            reasons |= design
    if "layer" in cells.attrs:  # of AnnData, which the user has named as the features
        layer = set(cells.attrs["layer"][1])
        return {c: None if c in layer else why or "not in the layer" for c, why in reasons.items()}
    return {name: cells.attrs.get(NO_MARKERS, {}).get(name, reasons[name]) for name in reasons}


def _by_values(cells: pd.DataFrame, names: list[str]) -> Iterator[tuple[str, str]]:
    """Yield the counters, numbers, coordinates and the like among columns of unsuspected names."""
    plain = {name: column_key(str(name)) for name in cells}
    keys = {*plain.values()}
    mass_cytometer = any(map(_MASS_CYTOMETER.fullmatch, keys))
    first = cells.head(FIRST_ROWS)[names].to_numpy(float, na_value=np.nan)
    steps = np.diff(first, axis=0)
    counting = (steps == 1).sum(axis=0) > COUNTING_SHARE * max(len(steps), MIN_STEPS)
    look = np.sort(overview(cells)[names].to_numpy(float, na_value=np.nan), axis=0)
    with np.errstate(all="ignore"):  # a column may be constant, or hold infinities
        distinct = (np.diff(look, axis=0) != 0).sum(axis=0) + 1
        off_whole = np.abs(look - look.round())
        in_field = _fill_a_field(look)
        ends = look[np.rint((len(look) - 1) * np.array([0.01, 0.25, 0.75, 0.99])).astype(int)]
        tailed = ends[2] - ends[1] < LEAST_MIDDLE * (ends[3] - ends[0])
    spread = (distinct > MIN_STEPS) & (look[0] < look[len(look) // 10])  # ZFX and ZFY are often 0
    axes = {plain[name] for name in compress(names, spread & ~tailed)}
    in_field &= 1 < in_field.sum() < (distinct > 1).sum()
    for place, name in enumerate(names):
        key, low, high = plain[name], look[0, place], look[-1, place]
        each_once = distinct[place] == len(look) > MIN_STEPS and high - low < 1.1 * len(cells)
        numbering = abs(low) < 2 and high - low > 0.5 and _fits(_NUMBERING, name)
        if counting[place] or (each_once and not off_whole[:, place].any()):
            yield name, "a count of the rows"
        elif numbering and np.median(off_whole[:, place]) < JITTER:
            yield name, IDENTIFIER
        elif in_field[place] or (key in axes and _has_other_axis(key, axes)):
            yield name, POSITION
        elif mass_cytometer and key in _PULSE:
            yield name, RECORD
        elif (axis := _NUMBERED_AXIS.fullmatch(key)) and {f"{axis[1]}1", f"{axis[1]}2"} <= keys:
            yield name, CLUSTER
        elif may_be_design(name) and has_levels(cells[name]):
            yield name, DESIGN
        elif may_be_design(name) and (steps[:, place] >= 0).all():
            yield name, "a time" if "time" in key else DESIGN
        elif "children" in key and _is_constant(cells[name]):
            yield name, "a link between objects"  # each cell has its one cytoplasm


def _fill_a_field(ordered: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Which sorted columns spread evenly from 0, as coordinates do. Measurements have tails."""
    rows, span = len(ordered), ordered[-1] - ordered[0]
    shares = (ordered - ordered[0]) / span
    gap = np.abs(shares - np.linspace(0, 1, rows)[:, None]).max(axis=0)
    even = (gap < 0.03 + 1.3 / np.sqrt(rows)) & (shares.std(axis=0) > 0.25)  # uniform has 0.29
    return np.asarray(even & (np.minimum(rows, span) >= MIN_FIELD) & (abs(ordered[0]) < span / 10))


def _has_other_axis(key: str, keys: set[str]) -> bool:
    """Whether it is one of a pair like ``Atlas_X`` and ``Atlas_Y``."""
    places = _AXIS.finditer(key)
    return any(key[: at.start()] + _OTHER_AXIS[at[0]] + key[at.end() :] in keys for at in places)


def _is_constant(values: pd.Series) -> bool:
    def varies(part: pd.Series) -> bool:
        numbers = part.to_numpy(float, na_value=np.nan)
        finite = numbers[np.isfinite(numbers)]
        return bool(len(finite) and np.ptp(finite) > ROUNDING * np.abs(finite).max())

    return not (varies(values.iloc[:FIRST_ROWS]) or varies(values))
