"""Without kernels, the PyTorch definitions run and say so once."""

import pytest
import torch

import clstance_ext
from clstance_ext import KernelError, bilinear_scores, kernels, memory_hops, reference
from tests.ext.accuracy import DTYPES, assert_as_accurate
from tests.ext.bilinear_cases import bilinear_case, hops_case


@pytest.fixture(autouse=True)
def _no_compiler(tmp_path, monkeypatch):
    """This process as it would be before its first call, on a machine without a compiler."""
    monkeypatch.setenv("CXX", "no-such-compiler")
    monkeypatch.setenv("CLSTANCE_KERNEL_CACHE", str(tmp_path))
    monkeypatch.delenv("CLSTANCE_REQUIRE_KERNELS", raising=False)
    monkeypatch.setattr(kernels, "_load_once", kernels._load_once.__wrapped__)
    monkeypatch.setattr(kernels.build, "IN_ENVIRONMENT", tmp_path)
    monkeypatch.setattr(kernels, "_available", {})
    kernels._warn_once.cache_clear()


def test_one_warning_names_the_cure(caplog):
    source, target = torch.tensor([[0.0, 0], [1, 0]]), torch.tensor([[0, 0.5], [1, 1]])
    labels = torch.tensor([0, 1]), torch.tensor([1, 1])
    assert clstance_ext.alignment_loss(source.half(), target.half(), *labels) == 0.75
    assert clstance_ext.supcon_loss(source.bfloat16(), labels[1]).dtype == torch.float32
    bilinear_scores(**bilinear_case("cpu"))
    [warning] = caplog.messages
    assert "install g++ or set CXX" in warning
    assert str(clstance_ext.status()).startswith("PyTorch fallback, because no C++ compiler")


def test_required_kernels_make_it_an_error_every_time(monkeypatch):
    monkeypatch.setenv("CLSTANCE_REQUIRE_KERNELS", "1")
    for _ in range(2):
        with pytest.raises(KernelError, match="no-such-compiler"):
            bilinear_scores(**bilinear_case("cpu"))


@pytest.mark.parametrize("dtype", DTYPES)
def test_results_are_as_accurate(dtype):
    scores, hops = bilinear_case("cpu", dtype).values(), hops_case("cpu", dtype).values()
    assert_as_accurate(bilinear_scores, reference.bilinear_scores, *scores)
    assert_as_accurate(memory_hops, reference.memory_hops, *hops)


def test_another_device_falls_back(caplog):
    output, q = memory_hops(**hops_case("meta"))
    assert (output.shape, q.shape) == ((6, 10), (25,))
    assert "not for meta" in caplog.text


@pytest.mark.parametrize(
    ("name", "value"), [("offsets", 1), ("claim_index", -1), ("document_index", 5)]
)
def test_bad_offsets_and_indices_are_refused(name, value):
    arguments = hops_case("cpu")
    arguments[name][2] = value
    with pytest.raises(ValueError, match=name):
        memory_hops(**arguments)
