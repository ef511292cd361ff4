"""Cut or altered input gives a result or an InputError, in little memory."""

import re
import tracemalloc
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest

from gpuhet import InputError
from gpuhet.experiment.platemap import read_platemap
from gpuhet.io.tables.read import read_table
from gpuhet.pipeline.cells.gate import parse_gates
from tests.support.tables import fcs_bytes

ROUNDS = 120
MAX_BYTES = 80e6  # of which 64 MB are the buffer for the largest plate map
NUMBERS = [b"0", b"-1", b"0.5", b"nan", b"inf", b"1e308", b"9" * 12, b"9" * 5000, "²".encode(), b""]
SIGNS = [*(bytes([sign]) for sign in b"|,;\t\n\r\"'<>=& \0\xff"), b" and "]
EVENTS = np.random.default_rng(0).uniform(0, 1000, (2, 20))
MIXED = {"$SPILLOVER": "2,FL1,FL2,1,0.2,0.05,1", "$WELLID": "A1", "transformation": "applied"}
FILES = [
    ("t.fcs", read_table, fcs_bytes(EVENTS.astype("f4"), MIXED)),
    ("t.fcs", read_table, fcs_bytes(EVENTS.astype("u2"), {"$P1E": "4,0"}, supplement=MIXED)),
    ("t.fcs", read_table, fcs_bytes(EVENTS, more=True) + fcs_bytes(EVENTS[::-1])),
    ("t.csv", read_table, b'Title\n\nwell,population,A\nA01,"a, b",1.5\nA02,c,2.5\nB01,c,3\n'),
    ("m.csv", read_platemap, b"plate;Wells;dose;control\nP1;A01;1,5;yes\nP1;B02;20;\nP2;A1;0;\n"),
    (
        "m.csv",
        read_platemap,
        b"population,1,2\nA,x,y\nB,x,z\n\nP2,,\ndose,1,2\n1,5,6\n2,7,8\n",
    ),
    ("m.csv", read_platemap, b"file,row,col,donor\na.fcs,1,2,007\nb.fcs,B,3,8\nTotal,,,15\n"),
    ("m.csv", read_platemap, b"barcode,layout\n001,m\n002,other\n"),
]


def altered(content, rng):
    for _ in range(rng.integers(1, 4)):
        at, numbers = rng.integers(len(content) + 1), list(re.finditer(rb"\d+", content))
        kind = rng.integers(6)
        if kind < 2 and numbers:
            start, end = numbers[rng.integers(len(numbers))].span()
            content = content[:start] + NUMBERS[rng.integers(len(NUMBERS))] + content[end:]
        elif kind == 2:
            content = content[:at] + content[at + rng.choice([1, 5, 10_000]) :]
        elif kind == 3:
            content = content[:at] + rng.bytes(1) + content[at + 1 :]
        else:
            content = content[:at] + SIGNS[rng.integers(len(SIGNS))] + content[at + kind - 4 :]
    return content


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # altered events may be infinite
@pytest.mark.parametrize("seed", range(len(FILES)))
def test_files(tmp_path, seed):
    name, read, content = FILES[seed]
    rng, refused = np.random.default_rng(seed), 0
    (tmp_path / name).write_bytes(content)
    with suppress(InputError):
        read(tmp_path / name)  # so that imports are not counted
    tracemalloc.start()
    try:
        for _ in range(ROUNDS):
            (tmp_path / name).write_bytes(altered(content, rng))
            try:
                assert len(read(tmp_path / name))
            except InputError:
                refused += 1
        assert tracemalloc.get_traced_memory()[1] < MAX_BYTES
    finally:
        tracemalloc.stop()
    assert refused


def test_gates():
    rng = np.random.default_rng(0)
    cells = pd.DataFrame({"GFP mean": [1.5, np.nan], "line": ["a", None], "flag": [True, False]})
    gates = [b"0.5 < 'GFP mean' <= 2e3 and line == \"a\"", b"line != a & flag = 1 && line > 2"]
    for gate in gates * 10 * ROUNDS:
        with suppress(InputError):
            for parsed in parse_gates([altered(gate, rng).decode("latin-1")], list(cells)):
                assert parsed.passes(cells).shape == (2,)
