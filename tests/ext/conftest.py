import sys

import pytest
import torch

from clstance_ext import kernels

SIMULATED = "tests.ext.simulator" in sys.modules
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def in_cuda(device):
    """Whether tensors on `device` go to the CUDA kernels, on a GPU or on the simulator."""
    return device.type == "cuda" or SIMULATED


@pytest.fixture(scope="session", params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def device(request):
    """Each device, with its compiled kernels: the fallback would pass every comparison."""
    chosen = torch.empty(0, device=request.param).device
    assert kernels.available(chosen), kernels.status()
    return chosen
