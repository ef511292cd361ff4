"""AnnData in the place of a table of cells."""

import inspect
import sys
from collections.abc import Callable, Collection
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import pandas as pd

from gpuhet.core.errors import InputError
from gpuhet.core.names import listed

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

# The chosen columns of a sparse X are made dense. This is 4 GB: any panel, but no transcriptome.
MAX_DENSE_VALUES = 1_000_000_000


def is_anndata(value: object) -> bool:
    """Whoever has made an AnnData has imported its library, so this imports nothing."""
    return isinstance(value, getattr(sys.modules.get("anndata"), "AnnData", ()))


def only_layer(layers: Collection[str]) -> str | None:
    """The layer that stands in for an X that is missing, if there is one."""
    if len(layers) > 1:
        raise InputError(
            f"There is no X, and there are the layers {listed(layers)}. Choose one with --layer "
            "(in Python, layer= of run or read_cells)."
        )
    return next(iter(layers), None)


def check_dense_size(cells: int, variables: int) -> None:
    """Refuse a matrix that is too large to be held as a table."""
    if cells * variables > MAX_DENSE_VALUES:
        raise InputError(
            f"{cells:,} cells by {variables:,} variables are too many. Name the markers."
        )


def obs_name(name: str, variables: Collection[str]) -> str:
    """scanpy and scimap keep a marker's gate or copy in obs, under the marker's name."""
    return f"{name} (obs)" if name in variables else name


def as_frame(data: Any) -> pd.DataFrame:
    """The obs and the X of an AnnData, side by side under the cells' names."""
    check_dense_size(*data.shape)
    data = data.to_memory() if data.isbacked else data
    layer = only_layer(list(data.layers)) if data.X is None else None
    if data.X is None and layer is None:
        return pd.DataFrame(data.obs)
    obs = data.obs.rename(columns=lambda name: obs_name(name, data.var_names))
    return pd.DataFrame(pd.concat([obs, data.to_df(layer)], axis=1))


def takes_anndata(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Let a public function's `cells` be an AnnData."""
    signature = inspect.signature(function)

    @wraps(function)
    def converting(*args: Parameters.args, **options: Parameters.kwargs) -> Result:
        call = signature.bind(*args, **options)
        if is_anndata(call.arguments.get("cells")):
            call.arguments["cells"] = as_frame(call.arguments["cells"])
        return function(*call.args, **call.kwargs)

    return converting
