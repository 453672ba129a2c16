"""The simulator must object to each kind of wrong kernel, or its silence would mean nothing."""

import ctypes

import pytest
import torch

from clstance_ext import kernels
from tests.ext.conftest import SIMULATED

pytestmark = pytest.mark.skipif(not SIMULATED, reason="runs in tests/ext/sanitize.sh simulated")


@pytest.mark.parametrize(
    ("kernel", "fault"),
    [
        ("warp barrier between warps", "read of memory that nothing wrote"),
        ("shuffle as a barrier", "race with another thread's write"),
        ("pending copy", "read of memory that nothing wrote"),
        ("two blocks write", "race with another thread's write"),
        ("write after read", "race with another thread's read"),
        ("unwritten", "read of memory that nothing wrote"),
        ("past the end", "access out of bounds"),
        ("past shared", "access past the block's shared memory"),
        ("misaligned", "misaligned access"),
        ("half a block", "only some threads reached __syncthreads"),
        ("half a warp", "only some lanes reached an instruction for the whole warp"),
        ("block barrier", ""),
        ("warp barrier", ""),
        ("awaited copy", ""),
    ],
)
def test_finds_the_fault(kernel, fault):
    fault_of = ctypes.CDLL(kernels.load().__file__).fault_of
    fault_of.restype = ctypes.c_char_p
    arrays = torch.ones(128), torch.empty(128)
    found = fault_of(kernel.encode(), *(ctypes.c_void_p(array.data_ptr()) for array in arrays))
    assert (found or b"").decode().partition(",")[0] == fault
