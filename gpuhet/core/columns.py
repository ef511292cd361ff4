"""Tell measurements from bookkeeping: identifiers, positions, clocks and the experiment's design.

Names are split into lower-case words, so that ``Object No``, ``ObjectNumber`` and
``Nuclei_Number_Object_Number`` fall under one rule. Rules about a word anywhere in the name are
kept to words that name no protein: ``ID2``, ``PARP``, ``H2A.X`` and ``Lamin A`` are markers.
"""

import re
from collections.abc import Iterable
from functools import lru_cache

import numpy as np
import pandas as pd

from gpuhet.core.levels import Sampling
from gpuhet.core.names import column_key

FIRST_ROWS = 200  # enough to tell a counter or a clock
MIN_STEPS = 20  # in fewer rows, a measurement may count up by chance
COUNTING_SHARE = 0.7  # of the steps from row to row are +1; filters and new fields skip
MAX_LEVELS = 50  # more distinct numbers than this are measured, not a set of doses or of names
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
    "an identifier": rf"^(?:{_THINGS})(?: ?(?:{_NUMBER}|position|pos))?$|^core ?(?:{_NUMBER})$"
    rf"|^(?:{_NUMBER}|uid|uuid|n|barcode|(?:unnamed|level|column) \d+)$|\bid$|\bparent\b"
    r"|\bobject (?:number|no|id|index|label)\b"
    r"|\b(?:image|table|row|file) (?:number|index)\b",
    "part of the design": r"^(?:population|condition|treatment|compound|drug|genotype|control"
    r"|status|sex|age|moi|cell type|marker set|staining set)$|\bdose\b"
    r"|^(?:(?:compound|drug|treatment) )?conc(?:entration)?(?: (?:[mnuµμ] ?m|[mnuµμ] ?g ml))?$",
    "a position or direction": r"^(?:[xyz]|b[xy]|top|bottom|left|right|angle|(?:min|max) [xyz])$"
    r"|^[xyz] ?(?:[uµμmn]? ?m|px|min|max|start|pos|loc|coord|pix|pixels?|microns?|cent|c)$"
    rf"|^(?:c|pos|loc|(?:{_OBJECT}) ) ?[xyz]$|\b[xyz] (?:{_POSITION}|location)\b"
    rf"|\b(?:{_POSITION}|stage|global|local|spatial|cent(?:er|re) of mass) [xyz]\b"
    r"|\b(?:location|centroid|(?:bounding box|bbox)(?! area| volume)|b box|orientation"
    r"|feret (?:angle|[xy])|spatial moment)\b",
    "a time": rf"^(?:t|days?|hours?|minutes|date|year)$|\btime ?(?:point|stamp)\b"
    rf"|^(?:(?:event|acquisition|elapsed|absolute|relative) )?time(?: ?(?:{_UNITS_OF_TIME}"
    r"|steps?|frames?|index|[lm]sw|\d))?$",
    "the cytometer's own record": r"^event ?length$|^hdr (?:t|ce|se|v)\b|^t[lm]sw$"
    r"|^(?:center|offset|residual|bead ?dist|bc separation dist|mahalanobis dist)$",
    "a flag": r"^(?:on |is |at |touches |touching )?(?:the |image )?(?:edge|border)$|^excluded$"
    r"|\b(?:touch(?:es|ing)?|is|on) (?:image )?(?:edge|border)$",
    "an embedding or a cluster": r"^(?:x )?(?:(?:t|vi|opt|bh|fit) ?sne|umap|phate|tri ?map"
    r"|pa ?cmap|diffmap|embedding) ?(?:\d+|[xy])\b|\b(?:leiden|louvain|phenograph|flow ?som"
    r"|meta ?cluster|subpopulation|k ?means)\b|^(?:cell )?state$",
}
DESIGN = "part of the design"
_PLACES = ("file", "plate", "well", "time", "population")  # as the readers name them
# Where values leave it open whether a column describes samples, its name decides.
_OF_SAMPLES = (
    r"\b(?:batch|sample|donor|patient|subject|mouse|animal|replicate|experiment|condition"
    r"|treatment|compound|drug|genotype|dose|hours?|days?)(?: ?id)?$"
)
_WITHIN_SAMPLES = (
    r"\b(?:site|field|fov|tile|im(?:a?g|age)(?! metadata)|roi|frame|plane|slice|object|parent"
    r"|file ?name|path|track|gate|phase|cycle|cell ?type|lineage|label|cluster|state)s?\b"
)
_PER_CELL = (
    "a position or direction",
    "a flag",
    "an embedding or a cluster",
    "the cytometer's own record",
)
_ANY_RULE = "|".join(_BOOKKEEPING.values())
# Names of either kind: a viral protein or a tissue core, calcium or a drug, a lifetime or a clock.
_MEASURED_OR_DESIGN = r"^core$|\bconc(?:entration)?\b|^time\b|\btime$"
# Beside a mass cytometer's columns, these are the shape of its pulse and not of a cell.
_PULSE = frozenset({"width", "celllength"})
_MASS_CYTOMETER = re.compile(r"eventlength|residual|.*(?:ir19[13]|19[13]ir).*")
_NUMBERED_AXIS = re.compile(r"(x?pca?)\d+")  # alone, PC1 and PCA3 are proteins, and PC5 a dye
_CHILDREN = r"\bchildren\b"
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


def _spellings(name: object) -> set[str]:
    text = _SPACED_IMAGE.sub("", _UNIT.sub(" ", str(name))).strip()
    # Capitals inside a name part its words ("WellCol"), but people also type "WELLCOL" or "wEll".
    return {" ".join(_WORD.findall(form)).lower() for form in (text, text.lower())}


def _fits(rule: str, name: object) -> bool:
    # Compiled on first use: these long rules would otherwise slow every start.
    return any(map(re.compile(rule).search, _spellings(name)))


@lru_cache(maxsize=1 << 16)  # many files have the same thousands of columns
def _reason_by_name(name: str) -> str | None:
    if name.strip() in ("", "#"):
        return "an identifier"
    if not _fits(_ANY_RULE, name):
        return None
    return next(reason for reason, rule in _BOOKKEEPING.items() if _fits(rule, name))


def is_measurement(name: object) -> bool:
    """Whether a numeric column of this name can be something measured on a cell."""
    return _reason_by_name(str(name)) is None


@lru_cache(maxsize=1 << 16)
def may_be_design(name: str) -> bool:
    """Whether only its values tell if a column is measured: ``Core``, ``Ca concentration``."""
    return _fits(_MEASURED_OR_DESIGN, name)


def is_panel_candidate(name: object) -> bool:
    """False for scatter, DNA stains, viability, beads and barcodes, which no antibody measures."""
    return not _fits(_NO_ANTIBODY, name)


def measurement_columns(cells: pd.DataFrame) -> list[str]:
    """Return the numeric columns that are measurements, in the table's order."""
    numeric = _numeric_columns(cells)
    bookkeeping = _bookkeeping(cells, numeric)
    return [name for name in numeric if name not in bookkeeping]


def set_aside(cells: pd.DataFrame) -> dict[str, str]:
    """Return the numeric columns that are no markers, each with what it is instead.

    These are the bookkeeping, and the measurements that are the same in every cell, unless
    all of them are.
    """
    numeric = _numeric_columns(cells)
    reasons = _bookkeeping(cells, numeric)
    measured = [name for name in numeric if name not in reasons]
    constant = [name for name in measured if _is_constant(cells[name])]
    if constant != measured:
        reasons |= dict.fromkeys(constant, "constant")
    return {name: reasons[name] for name in numeric if name in reasons}


def sample_columns(cells: pd.DataFrame, named: Iterable[str] = ()) -> list[str]:
    """Return the columns whose combinations are the samples, of which `named` are known to be."""
    return list(Sampling(cells, [*_PLACES, *named], _describes_samples).keys)


def has_levels(values: pd.Series) -> bool:
    """Whether values were set for whole samples: they are few, or come in long runs."""
    runs = int((values != values.shift()).sum() - values.isna().sum())
    return 10 * runs <= len(values) or values.nunique() <= min(MAX_LEVELS, len(values) / 4)


@lru_cache(maxsize=1 << 16)
def _describes_samples(name: str) -> bool | None:
    """What a column's name suggests, if anything."""
    if _reason_by_name(str(name)) in _PER_CELL or _fits(_WITHIN_SAMPLES, name):
        return False
    return (not is_measurement(name) and _fits(_OF_SAMPLES, name)) or None


def _numeric_columns(cells: pd.DataFrame) -> list[str]:
    return [name for name, dtype in cells.dtypes.items() if dtype.kind in "fiu"]


def _bookkeeping(cells: pd.DataFrame, numeric: list[str]) -> dict[str, str]:
    reasons = {name: reason for name in numeric if (reason := _reason_by_name(str(name)))}
    remaining = [name for name in numeric if name not in reasons]
    plain = {name: column_key(str(name)) for name in numeric}
    mass_cytometer = any(map(_MASS_CYTOMETER.fullmatch, plain.values()))
    axes = {name: match[1] for name in numeric if (match := _NUMBERED_AXIS.fullmatch(plain[name]))}
    first_rows = cells.head(FIRST_ROWS)[remaining].to_numpy(float, na_value=np.nan)
    steps = np.diff(first_rows, axis=0)
    counting = (steps == 1).sum(axis=0) > COUNTING_SHARE * max(len(steps), MIN_STEPS)
    for name, counts in zip(remaining, counting, strict=False):
        if counts:
            reasons[name] = "a count of the rows"
        elif mass_cytometer and plain[name] in _PULSE:
            reasons[name] = "the cytometer's own record"
        elif name in axes and {f"{axes[name]}1", f"{axes[name]}2"} <= {*plain.values()}:
            reasons[name] = "an embedding or a cluster"
        elif may_be_design(name) and has_levels(cells[name]):
            reasons[name] = "part of the design"
        elif may_be_design(name) and cells[name].iloc[:FIRST_ROWS].is_monotonic_increasing:
            reasons[name] = "a time" if "time" in plain[name] else "part of the design"
        elif _fits(_CHILDREN, name) and _is_constant(cells[name]):
            reasons[name] = "a link between objects"  # each cell has its one cytoplasm
    if len(cells) and cells.columns.is_unique:
        sampling = Sampling(cells, _PLACES, _describes_samples)
        descriptive = sampling.descriptive({name: cells[name] for name in numeric})
        descriptive = [name for name in descriptive if not _is_constant(cells[name])]
        if {*numeric} - {*reasons, *descriptive} or not remaining:  # something must be measured
            reasons |= dict.fromkeys(descriptive, DESIGN)
    return reasons


def _is_constant(values: pd.Series) -> bool:
    def varies(part: pd.Series) -> bool:
        numbers = part.to_numpy(float, na_value=np.nan)
        finite = numbers[np.isfinite(numbers)]
        return bool(len(finite) and np.ptp(finite) > ROUNDING * np.abs(finite).max())

    return not (varies(values.iloc[:FIRST_ROWS]) or varies(values))
