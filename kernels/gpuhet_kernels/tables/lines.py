"""Functions made of straight pieces, one function for each plate."""

import numpy as np

from gpuhet_kernels.compiler.dialect import Array, lane, lanes, tail, team_kernel


@team_kernel
def follow_lines(
    run: int, values: Array, starts: Array, plates: Array, pieces: Array, found: Array, out: Array
) -> None:
    """The values from `starts[run]` to `starts[run + 1]`, which are all of `plates[run]`.

    `pieces` is (plates, 3, pieces): where each starts, its value there, and its slope. The first
    also holds all values below its start. Spare ones start at infinity. `found` is scratch.
    """
    plate, first = plates[run], starts[run]
    count = starts[run + 1] - first
    for x in range(lane(), count, lanes()):
        found[x] = 0
    for later in range(1, pieces.shape[2]):  # counting vectorises, as a search would not
        start = pieces[plate, 0, later]
        for x in range(lane(), count, lanes()):
            found[x] += np.int32(tail(values, first)[x] > start)
    for x in range(lane(), count, lanes()):
        rise = pieces[plate, 2, found[x]] * (tail(values, first)[x] - pieces[plate, 0, found[x]])
        tail(out, first)[x] = pieces[plate, 1, found[x]] + rise
