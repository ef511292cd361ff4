"""Tell signalling markers by their names."""

import re

_PHOSPHO = re.compile(r"(?<![A-Za-z\d])(?:p[-_ ]?(?:[A-Z]|p\d|4E)|(?i:phospho))")


def is_signalling(marker: object) -> bool:
    """Whether it is a phosphorylated protein, as pS6, pp38, p-ERK or 172Yb_pS6 are. p53 is not."""
    return _PHOSPHO.search(str(marker)) is not None
