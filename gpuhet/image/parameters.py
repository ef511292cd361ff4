"""All fitted constants of segmentation, as one set. `python -m tools.fit` writes their values."""

import json
from functools import cache
from pathlib import Path
from typing import NamedTuple

from gpuhet_kernels.image.parameters import Bodies, Cuts, Edges, Joins, Links, Seeds, Traits

FITTED = Path(__file__).with_name("fitted.json")


class Parameters(NamedTuple):
    """The constants, by the step that they steer."""

    seeds: Seeds
    links: Links
    cuts: Cuts
    edges: Edges
    offsets: Traits  # how many steps an outline goes beyond its level
    evidence: Traits  # an outline is a nucleus if this is above 0
    bodies: Bodies
    joins: Joins


@cache
def load_parameters(path: Path = FITTED) -> Parameters:
    """Read a set of parameters: by default, the one that gpuhet comes with."""
    values, groups = json.loads(path.read_bytes()), Parameters.__annotations__
    return Parameters(*(group(**values[name]) for name, group in groups.items()))
