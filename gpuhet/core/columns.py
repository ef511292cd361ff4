"""Tell measurements from identifiers, positions, times and metadata, by the column's name.

Names are split into lower-case words, so that ``Object No``, ``ObjectNumber`` and
``Nuclei_Number_Object_Number`` fall under one rule. Rules about a word anywhere in the name are
kept to words that name no protein: ``ID2``, ``PARP``, ``H2A.X`` and ``Lamin A`` are markers.
"""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

COUNTED_ROWS, MIN_STEPS = 200, 20
COUNTING = 0.7  # of the steps from row to row are +1; filters and new fields explain the rest

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W_]")
_UNIT = re.compile(r"\[[^\]]*\]|\([^)]*\)")

_THINGS = (
    "plate|well|site|field|fov|tile|image|img|table|frame|plane|slice|series|scene|channel|row|col"
    "|column|object|obj|cell|nucleus|event|track|roi|sample|patient|donor|subject|mouse|animal"
    "|clone|line|cell ?line|batch|run|experiment|replicate|rep|group|class|cluster|file|screen"
    "|measurement|acquisition|slide|core|region|tube|well row|well col|well column|passage"
    "|section|field of view|z ?(?:plane|slice|step|stack|level)|spot|particle|record|view"
)
# The whole name.
_WHOLE = (
    rf"(?:{_THINGS})(?: ?(?:number|no|num|nr|index|idx|name|label|id|position|pos))?"
    r"|population|condition|treatment|compound|drug|genotype|barcode|control|status|sex|age"
    r"|label|index|id|uid|uuid|number|no|nr|num|idx|n|unnamed \d+|level \d+|column \d+"
    r"|cell (?:count|type)"
    r"|[xyzt]|[xyz] ?(?:um|px|µ m|μ m|m|min|max|start)|(?:min|max) [xyz]|b[xy]"
    r"|[xyz] ?(?:pos|loc|coord|pix|pixels?|microns?|mm|nm|cent|c|m)|(?:c|pos|loc) ?[xyz]"
    r"|top|bottom|left|right|time ?(?:step|frame|index)s?"
    r"|day|days|hours?|minutes|date|year|moi|event length|marker set|staining set"
    r"|(?:on |is |at |touches )?(?:edge|border)|excluded|leiden|louvain|phenograph"
    r"|(?:t ?sne|umap|vi ?sne|opt ?sne|bh ?sne) ?(?:\d|[xy])"
    r"|center|offset|residual|bead dist|bc separation dist|mahalanobis dist"
)
# The start of the name: CellProfiler's metadata and its per-image figures.
_START = (
    r"metadata|meta|image|(?:file|path) name|url|execution time|module error"
    r"|group (?:number|index|length)|parent|children"
)
# Words anywhere in the name.
_ANYWHERE = (
    r"object (?:number|no|id|index|label)|(?:image|table) number|location|centroid|bounding box"
    r"(?! (?:area|volume))|bbox(?! area)|b box|orientation|feret (?:angle|[xy])|timepoint|timestamp"
    r"|dose|conc|concentration|subpopulation|parent|children|spatial moment"
    r"|(?:center|centre|position|pos|coord|coordinate|stage|global|local|spatial) [xyz]"
    r"|[xyz] (?:center|centre|position|pos|coord|coordinate|location)|cent(?:er|re) of mass [xyz]"
)
_NOT_MEASURED = re.compile(
    rf"^(?:{_WHOLE})$|^(?:{_START})\b|\b(?:{_ANYWHERE})\b|^time\b|\b(?:time|id)$"
    r"|^(?:nucleus|nuclei|cell|cells|cytoplasm|object|spot|field|well|site) [xyz]$|^angle$"
)
# "image" starts per-image figures, but "Image Intensity" style names from other tools do not
# join their words with an underscore.
_SPACED_IMAGE = re.compile(r"image (?!number|no\b|id\b|index|name)", re.IGNORECASE)


def is_measurement(name: object) -> bool:
    """Whether a numeric column of this name is something measured on a cell."""
    text = _SPACED_IMAGE.sub("", _UNIT.sub(" ", str(name))).strip()
    # Capitals inside a name part its words ("WellCol"), but people also type "WELLCOL" or "wEll".
    spellings = {" ".join(_WORD.findall(form)).lower() for form in (text, text.lower())}
    return str(name).strip() not in ("", "#") and not any(map(_NOT_MEASURED.search, spellings))


def measurement_columns(cells: pd.DataFrame) -> list[str]:
    """Return the numeric columns that are measurements, in the table's order.

    Identifiers, positions, orientations, times, doses, embeddings, flags and metadata are left out,
    as is a column of any name that counts the first rows.
    """
    named = [
        name for name, dtype in cells.dtypes.items() if dtype.kind in "fiu" and is_measurement(name)
    ]
    steps = np.diff(cells.head(COUNTED_ROWS)[named].to_numpy(float, na_value=np.nan), axis=0)
    counting = (steps == 1).sum(axis=0) > COUNTING * max(len(steps), MIN_STEPS)
    return [name for name, counts in zip(named, counting, strict=False) if not counts]
