"""The pixel loops of the image simulator. Each is launched as one item, on the CPU only."""

from typing import Any

import numpy as np

from gpuhet_kernels.compiler.dialect import Array, helper, kernel

# The columns of an `outlines` array. Lengths are in pixels; SKEW makes an ellipse an egg.
Y, X, MAJOR, MINOR, ANGLE, SKEW, REACH = range(7)

PLACING_TRIES = 60  # after as many, a crowded field takes the roomiest spot seen
TOUCHING_OVERLAP = 1.0  # pixels by which touching nuclei press into each other
FREE_MARGIN = 2.0  # pixels of clearance around the other nuclei


@helper
def _radius_towards(outline: Array, direction: float) -> Any:
    along, across = np.cos(direction - outline[ANGLE]), np.sin(direction - outline[ANGLE])
    return 1 / np.hypot(along / outline[MAJOR], across / outline[MINOR])


@kernel
def place_nuclei(
    _: int, outlines: Array, touches: Array, uniforms: Array, height: int, width: int
) -> None:
    """Fill in Y and X: against an earlier nucleus where `touches`, and otherwise in the clear.

    `uniforms` is shaped (cells, PLACING_TRIES, 2).
    """
    for i in range(len(outlines)):
        outline, best = outlines[i], -np.inf
        for attempt in range(PLACING_TRIES):
            u, v = uniforms[i, attempt]
            y, x, partner = u * (height - 1), v * (width - 1), -1
            if touches[i] and i > 0 and attempt < PLACING_TRIES // 2:
                partner, direction = int(u * i), 2 * np.pi * v
                apart = _radius_towards(outline, direction) - TOUCHING_OVERLAP
                apart += _radius_towards(outlines[partner], direction)
                y = outlines[partner, Y] + apart * np.sin(direction)
                x = outlines[partner, X] + apart * np.cos(direction)
                if y < 0 or x < 0 or y > height - 1 or x > width - 1:
                    continue
            room = 1e9
            for j in range(i):
                if j != partner:
                    distance = np.sqrt((y - outlines[j, Y]) ** 2 + (x - outlines[j, X]) ** 2)
                    room = min(room, distance - outline[MAJOR] - outlines[j, MAJOR])
            if room > best or attempt == 0:
                best, outline[Y], outline[X] = room, y, x
            if room >= FREE_MARGIN:
                break


@kernel
def paint_cells(_: int, outlines: Array, bodies: Array, depth: Array) -> None:
    """Give each pixel within reach to the cell that it lies deepest in.

    `depth` runs from -1 at a nucleus's centre through 0 at its edge to 1 at the cell's edge. It
    must start at 1, and `bodies` at 0.
    """
    for i in range(len(outlines)):
        y0, x0, major, minor, angle, skew, reach = outlines[i]
        cos, sin = np.cos(angle), np.sin(angle)
        growth = reach / np.sqrt(major * minor)  # the cell's edge is the nucleus's, x (1 + growth)
        half = major * (1 + growth) * (1 + abs(skew)) + 1
        for y in range(max(int(y0 - half), 0), min(int(y0 + half) + 1, depth.shape[0])):
            for x in range(max(int(x0 - half), 0), min(int(x0 + half) + 1, depth.shape[1])):
                along = ((x - x0) * cos + (y - y0) * sin) / major
                across = ((y - y0) * cos - (x - x0) * sin) / minor
                across *= 1 + skew * min(max(along, -1.0), 1.0)
                beyond = np.sqrt(along * along + across * across) - 1
                here = beyond if beyond < 0 else beyond / growth
                if here < depth[y, x]:
                    depth[y, x], bodies[y, x] = here, i + 1


@kernel
def shade_cells(
    _: int, bodies: Array, depth: Array, grain: Array, stain: Array, out: Array
) -> None:
    """Paint one marker. `stain` (cells, 3) is the nuclear level, the cytoplasmic, and contrast."""
    for y in range(out.shape[0]):
        for x in range(out.shape[1]):
            cell, d, value = bodies[y, x] - 1, depth[y, x], 0.0
            if cell >= 0:
                # A nucleus is a dome, and cytoplasm thins towards its edge. Both average about 1.
                level = stain[cell, 0] * (0.85 - 0.45 * d) if d < 0 else stain[cell, 1]
                level *= 1.0 if d < 0 else 1.25 - 0.7 * d * d
                value = level * max(1 + stain[cell, 2] * grain[y, x], 0.2)
            out[y, x] = value
