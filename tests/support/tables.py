"""Write tables of cells as instruments and tools do."""

import numpy as np


def fcs_bytes(
    columns,
    keywords=None,
    *,
    supplement=None,
    version="3.1",
    more=False,
    header_shift=(0, 0),
    stated_shift=(0, 0),
):
    """One FCS data set, stored in the columns' own types. A keyword of None is left out.

    The shifts put the events' offsets wrong, in the header or in the keywords. With `more`,
    another data set is announced.
    """
    events = np.rec.fromarrays(list(columns))
    kind = events.dtype[0]
    pairs = {
        "$BYTEORD": "4,3,2,1" if any(c.dtype.byteorder == ">" for c in columns) else "1,2,3,4",
        "$DATATYPE": "I" if kind.kind == "u" else "FD"[kind.itemsize == 8],
        "$MODE": "L",
        "$PAR": len(columns),
        "$TOT": len(events),
    }
    for n, column in enumerate(columns, 1):
        pairs |= {f"$P{n}N": f"FL{n}", f"$P{n}B": 8 * column.itemsize}
        pairs |= {f"$P{n}E": "0,0", f"$P{n}R": 1024}

    def text(pairs):
        given = ((k, str(v).replace("|", "||")) for k, v in pairs.items() if v is not None)
        return "".join(["|", *(f"{name}|{value}|" for name, value in given)]).encode()

    def primary(*offsets):
        names = ("$BEGINSTEXT", "$ENDSTEXT", "$BEGINDATA", "$ENDDATA", "$NEXTDATA")
        padded = {name: f"{offset:08}" for name, offset in zip(names, offsets, strict=True)}
        return text(pairs | (keywords or {}) | padded)

    extra = text(supplement) if supplement else b""
    text_end = 58 + len(primary(0, 0, 0, 0, 0))
    span = np.array([0, events.nbytes - 1]) + text_end + len(extra)
    header = f"FCS{version}    " + "".join(
        f"{offset:8}" for offset in (58, text_end - 1, *(span + header_shift), 0, 0)
    )
    extra_span = (text_end, span[0] - 1) if extra else (0, 0)
    stated = primary(*extra_span, *(span + stated_shift), (span[1] + 1) * more)
    return header.encode() + stated + extra + events.tobytes()
