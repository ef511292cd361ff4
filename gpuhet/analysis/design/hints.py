"""What a column's name suggests. It is asked only where the table's structure allows either."""

import re
from collections.abc import Iterable

from gpuhet.analysis.effects.doses.amounts import unit_in_name
from gpuhet.core.names import column_key

# By kind, in order of preference; without case, punctuation or an ending such as "_id".
USUAL_NAMES = {
    "series": (
        "compound|drug|inhibitor|agent|ligand",
        "pertiname|perturbation|broadsample|stimulus",
        "treatment",
    ),
    "treatment": ("condition|genotype|gene",),
    "dose": (
        "(?:drug|compound|treatment|pert|final)?(?:dose|dosage|conc|concentration)",
        "pertidose|mmolesperliter|mgperml",
    ),
    "dose unit": ("(?:drug|compound|treatment|pert)?(?:dose|conc|concentration)units?", "units?"),
    "time": ("time(?:point)?", "(?:time)?(?:hrs?|hours?|minutes?|days?|weeks?)|time(?:s|min|h|d)"),
    "context": ("population|(?:cell)?line|celltype|tissue|strain",),
    "individual": ("donor|patient|subject|mouse|animal",),
    "batch": ("plate|batch|experiment|run|(?:bio|biological)?rep(?:licate)?|repeat",),
    "staining": ("(?:staining|marker|antibody)?(?:set|panel|mix)",),
}


def is_called(column: str, *kinds: str) -> bool:
    """Whether a column has a usual name of one of these kinds."""
    return usual_column([column], *kinds) is not None


def usual_column(columns: Iterable[str], *kinds: str) -> str | None:
    """The column with the most usual name of these kinds, if any has one."""
    keys = {
        column: column_key(column).removesuffix(column_key(unit_in_name(column)))
        for column in sorted(columns, key=len)
    }
    for kind in kinds:
        for name in USUAL_NAMES[kind]:
            pattern = re.compile(f"(?:{name})(?:id|name|number|no)?")
            if column := next((c for c, key in keys.items() if pattern.fullmatch(key)), None):
                return column
    return None
