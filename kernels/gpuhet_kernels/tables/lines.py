"""Functions made of straight pieces, one function for each plate."""

from gpuhet_kernels.compiler.dialect import Array, kernel


@kernel
def follow_lines(i: int, values: Array, plates: Array, pieces: Array, out: Array) -> None:
    """`pieces` is (plates, 3, 32): where each starts, its value there, and its slope.

    The first also holds all values below its start. Spare ones start at infinity. The plate -1
    is the last.
    """
    plate, value = int(plates[i]), values[i]
    if plate < 0:
        plate = pieces.shape[0] - 1
    piece, step = 0, 16
    for _ in range(5):
        piece += step * int(pieces[plate, 0, piece + step] < value)
        step //= 2
    start = pieces[plate, 0, piece]
    out[i] = pieces[plate, 1, piece] + pieces[plate, 2, piece] * (value - start)
