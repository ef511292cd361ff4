"""Compile JAX programs with XLA's real GPU compiler, for an H100 that is not there."""

from functools import cache
from pathlib import Path

import jax
from jax.experimental import topologies

from gpuhet.backend.programs import COMPILER_OPTIONS


@cache
def _h100():
    jax.local_devices()  # has JAX load the plugin
    description = Path(__file__).with_name("h100.txtpb").read_text()
    topology = topologies.get_topology_desc(
        "h100", "cuda", target_config=description, topology="1x1x1"
    )
    return jax.sharding.SingleDeviceSharding(topology.devices[0])


def compile_for_h100(program, args, static):
    """The optimised HLO of a `Program`, for arguments like these."""

    def shape(array):
        return jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=_h100())

    lowered = program.lower(jax.tree.map(shape, args), static)
    return lowered.compile(COMPILER_OPTIONS["cuda"]).as_text()
