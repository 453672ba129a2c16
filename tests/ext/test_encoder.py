"""The CUDA kernels of a transformer encoder's inference."""

import pytest
import torch
from torch.nn.functional import layer_norm

from clstance_ext.encoder import span_means
from tests.ext.accuracy import assert_as_accurate, misaligned
from tests.ext.conftest import in_cuda


@pytest.fixture(params=[torch.bfloat16, torch.float16], ids=str)
def random(device, request):
    if not in_cuda(device):
        pytest.skip("these kernels are only in CUDA")
    torch.manual_seed(0)
    return lambda *shape: torch.randn(shape).to(device, request.param)


@pytest.mark.parametrize("width", [8, 384, 520, 1024, 2048])
def test_add_layer_norm(random, width):
    def plain(hidden, update, gain, bias, epsilon):
        return layer_norm(hidden + update, [width], gain, bias, epsilon)

    arguments = misaligned(random(7, width) + 3), random(7, width), random(width), random(width)
    assert_as_accurate(torch.ops.clstance.add_layer_norm, plain, *arguments, 1e-5, roundings=1)


@pytest.mark.parametrize("width", [1, 33, 384])
def test_span_means(random, width):
    hidden = random(90, width)
    offsets = torch.tensor([0, 1, 1, 18, 85], dtype=torch.int32, device=hidden.device)
    means = torch.ops.clstance.span_means(hidden, offsets)
    torch.testing.assert_close(means, span_means(hidden.float(), offsets))
