import numpy as np
import pytest
from llvmlite import binding as llvm

from gpuhet.backend.device import get_backend
from gpuhet_kernels.compiler import assembly, lowering
from gpuhet_kernels.compiler.cpu import argument_type, processor, target_machine
from gpuhet_kernels.compiler.dialect import kernel
from gpuhet_kernels.image.background import erode_flat_rows


@kernel
def shift(y, image, by, out):
    for x in range(image.shape[1]):
        out[y, x] = image[y, x] + by


@pytest.mark.parametrize("by", [-(2**40), 0.1, True, np.True_, np.int8(-3), np.float32(0.1)])
def test_scalars_arrive_with_their_value_and_arrays_with_their_strides(by):
    image = np.arange(24.0).reshape(4, 6).T[::-2]
    image.flags.writeable = False
    out = np.empty(image.shape)
    get_backend("cpu").launch(shift, len(image), image, by, out)
    np.testing.assert_array_equal(out, image + by)


def test_an_exception_in_a_kernel_is_raised():
    @kernel
    def stall(i, out):
        for x in range(0, 3, i):
            out[x] = 1

    with pytest.raises(RuntimeError, match="stall"):
        get_backend("cpu").launch(stall, 1, np.zeros(3))


@pytest.mark.skipif("+avx2" not in processor().features, reason="is about AVX's instructions")
def test_a_running_maximum_is_vectorised_without_masked_stores(monkeypatch):
    modules = []
    finish = assembly._with_plain_stores
    monkeypatch.setattr(
        assembly, "_with_plain_stores", lambda m: modules.append(str(finish(m))) or finish(m)
    )
    batch = np.zeros((1, 1, 1), np.float32)
    types = [argument_type(a) for a in (batch, batch, batch[0, 0])]
    lowering.compile_kernel(erode_flat_rows, "erode", types)
    instructions = target_machine().emit_assembly(llvm.parse_assembly(modules[0]))
    assert "vmaxps" in instructions
    assert "vmaskmov" not in instructions
