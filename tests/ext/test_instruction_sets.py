"""The kernels for the narrower instruction sets, which this processor would otherwise never run."""

import pytest
import torch

from tests.ext.processes import finish, start_python

CHECK = """
import torch, clstance_ext
from clstance_ext import reference
from clstance_ext.recurrent import lstm_maxima
from tests.ext.accuracy import assert_as_accurate
from tests.ext.bilinear_cases import bilinear_case, hops_case

torch.manual_seed(0)
for dtype in (torch.float32, torch.float64):
    rows = [torch.randn(n, 77, dtype=dtype).div(12).requires_grad_() for n in (150, 131)]
    classes = [torch.randint(3, [len(each)]) for each in rows]
    for name, arguments in {
        "alignment_loss": rows + classes,
        "supcon_loss": [rows[0], torch.randint(2, [150, 3])],
        "bilinear_scores": bilinear_case("cpu", dtype, widths=(9, 127)).values(),
        "memory_hops": hops_case("cpu", dtype, widths=(9, 300, 9, 101)).values(),
    }.items():
        operator, definition = getattr(clstance_ext, name), getattr(reference, name)
        assert_as_accurate(operator, definition, *arguments, roundings=16)
inputs, words, weights = torch.randn(9, 148), torch.randint(9, [12]), torch.randn(148, 37) / 6
maxima = [lstm_maxima(x, words, [5, 4, 3], weights.to(x)) for x in (inputs, inputs.double())]
torch.testing.assert_close(*maxima, check_dtype=False, atol=1e-5, rtol=0)
print(clstance_ext.status().cpu)
"""


@pytest.mark.parametrize(
    ("setting", "name", "wider"),
    [("default", "portable", {"AVX2", "AVX512"}), ("avx2", "AVX2", {"AVX512"})],
    ids=["portable", "avx2"],
)
def test_narrower_vectors_give_the_same_results(setting, name, wider):
    if torch.backends.cpu.get_cpu_capability() not in wider:
        pytest.skip("this processor has nothing wider")
    assert finish(start_python("-c", CHECK, ATEN_CPU_CAPABILITY=setting))[0] == name
