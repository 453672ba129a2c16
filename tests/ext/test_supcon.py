import math
from functools import partial

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from clstance_ext import kernels, reference, supcon_loss
from tests.ext.accuracy import (
    DTYPES,
    assert_as_accurate,
    misaligned,
    results_of,
    sliced,
    transposed,
)
from tests.ext.conftest import in_cuda
from tests.ext.loss_cases import leaf, supcon_case

CLASS_IDS = [(0, 1, 2, 3), (5,), (-7, 2**40, 2**40 + 2**32, 0), (0, 1, -100)]
SINGLE_AND_HALF = [torch.float32, torch.bfloat16]


def assert_matches_reference(case, temperature=0.07, **options):
    ours = partial(supcon_loss, temperature=temperature, **options)
    plain = partial(reference.supcon_loss, temperature=temperature, **options)
    # One rounding of a similarity is magnified by 1 / temperature before it meets exp.
    roundings = 8 + 1 / temperature if case[0].dtype.itemsize > 2 else 2
    assert_as_accurate(ours, plain, *case, roundings=roundings)


@pytest.mark.parametrize("dtype", DTYPES)
def test_worked_example(device, dtype):
    rows = leaf([[1, 0], [3, 4], [0, 1], [-1, 0]], device, dtype)
    labels = torch.tensor([[1, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 1]], device=device)
    loss = supcon_loss(rows, labels, temperature=0.5)
    assert loss.item() == pytest.approx(0.684888, abs=1e-6 if dtype.itemsize > 2 else 1e-3)
    assert loss.dtype == torch.promote_types(dtype, torch.float32)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("labels", [1, 14, 15, 16, 64, 65, 300, *CLASS_IDS], ids=str)
def test_any_labels(device, dtype, labels):
    assert_matches_reference(supcon_case(device, dtype, 200, 48, labels))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("width", [1, 127, 128, 506])
def test_odd_widths(device, dtype, width):
    case = supcon_case(device, dtype, 70, width)
    if width > 1:
        assert_matches_reference(case)
    else:
        # Unit rows are ±1 and cannot turn, so the gradient is rounding error alone.
        loss, gradient = results_of(supcon_loss, case)
        exact = reference.supcon_loss(case[0].double(), case[1])
        assert loss.item() == pytest.approx(exact.item(), rel=2e-3)
        assert (gradient * case[0]).abs().max() < 1e-5


@pytest.mark.parametrize("dtype", SINGLE_AND_HALF)
def test_rows_of_several_strips(device, dtype):
    assert_matches_reference(supcon_case(device, dtype, 1300, 16))


def test_wide_half_rows_of_several_strips(device):
    """A GPU's strips are taller, and half precision takes them only above width 128."""
    assert_matches_reference(supcon_case(device, torch.bfloat16, 2203, 136))


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    dtype=st.sampled_from(DTYPES),
    n=st.integers(12, 140),
    width=st.integers(8, 140),
    labels=st.sampled_from([3, 14, 40, 70, *CLASS_IDS]),
    temperature=st.sampled_from([0.01, 0.02, 0.07, 1.0, 100.0]),
    weighted=st.booleans(),
    grouped=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_any_call_matches_float64(
    device, dtype, n, width, labels, temperature, weighted, grouped, seed
):
    case = supcon_case(device, dtype, n, width, labels, seed)
    entries = 2 if isinstance(labels, tuple) else labels + 1
    weights = (torch.arange(entries, device=device) + seed) % 4 / 2 if weighted else None
    groups = torch.arange(n, device=device) % 2 * 2**33 if grouped else None
    assert_matches_reference(case, temperature, weights=weights, groups=groups)


@pytest.mark.parametrize("temperature", [0.07, 0.5])
def test_equals_pytorch_metric_learning(device, temperature):
    losses = pytest.importorskip("pytorch_metric_learning.losses")
    case = supcon_case(device, n=96, width=32, labels=tuple(range(30)))
    ours = results_of(partial(supcon_loss, temperature=temperature), case)
    theirs = results_of(losses.SupConLoss(temperature), case)
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("dtype", SINGLE_AND_HALF)
def test_the_mean_is_over_rows_with_a_positive(device, dtype):
    rows = torch.eye(4, device=device, dtype=dtype)
    loss = supcon_loss(rows, torch.tensor([0, 1, 1, 3], device=device))
    assert loss.item() == pytest.approx(math.log(3))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("temperature", [0.07, 0.01, 1e-4])
def test_the_diagonal_is_masked_before_the_maximum(device, dtype, temperature):
    case = leaf([[10, 0], [0, 10]], device, dtype), torch.tensor([7, 7], device=device)
    for result in results_of(partial(supcon_loss, temperature=temperature), case):
        assert not result.any()


def test_a_pair_of_no_weight_is_masked_before_the_maximum(device):
    rows = leaf([[1, 0], [1, 0], [-1, 0], [-1, 0]], device)
    labels, groups = torch.tensor([[0, 0, 0, 0], [0, 1, 0, 1]], device=device)
    assert supcon_loss(rows, labels, 0.001, groups=groups) == 0


@pytest.mark.parametrize("dtype", SINGLE_AND_HALF)
@pytest.mark.parametrize("ids", [[], [4], [0, 1, 2, 3], [-100, -100, 1]], ids=str)
def test_no_positives_cost_nothing(device, dtype, ids):
    rows, _ = supcon_case(device, dtype, n=len(ids))
    labels = torch.tensor(ids, device=device, dtype=torch.long)
    for result in results_of(supcon_loss, (rows, labels)):
        assert not result.any()


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_zero_row_has_no_gradient(device, dtype):
    rows, labels = supcon_case(device, dtype, labels=(0, 1))
    rows.detach()[3] = 0
    assert_matches_reference((rows, labels))
    assert not results_of(supcon_loss, (rows, labels))[1][3].any()


@pytest.mark.parametrize("dtype", SINGLE_AND_HALF)
def test_ignored_rows_may_hold_anything(device, dtype):
    rows, labels = supcon_case(device, dtype, labels=(0, 1, 2))
    rows.detach()[labels == 2] = torch.nan
    assert_matches_reference((rows, labels), ignore_index=2)


@pytest.mark.parametrize("dtype", SINGLE_AND_HALF)
@pytest.mark.parametrize("ids", [[0, 0, 1, 1, 2], [0, 1, 2, 3, 4]], ids=str)
@pytest.mark.parametrize("fault", [torch.nan, torch.inf])
def test_nan_in_gives_nan_out(device, dtype, ids, fault):
    rows, _ = supcon_case(device, dtype, n=5)
    rows.detach()[4, 2] = fault
    loss, gradient = results_of(supcon_loss, (rows, torch.tensor(ids, device=device)))
    assert loss.isnan()
    assert gradient[4].isnan().all()


@pytest.mark.parametrize("layout", [misaligned, sliced, transposed])
@pytest.mark.parametrize("dtype", SINGLE_AND_HALF)
def test_layout_does_not_matter(device, dtype, layout):
    case = supcon_case(device, dtype)
    moved = [layout(value).requires_grad_(value.requires_grad) for value in case]
    torch.testing.assert_close(
        results_of(supcon_loss, moved), results_of(supcon_loss, case), rtol=0, atol=0
    )


@pytest.mark.parametrize("label_type", [torch.uint8, torch.int16, torch.int64, *DTYPES])
def test_a_label_matrix_of_any_type(device, label_type):
    rows, labels = supcon_case(device)
    assert supcon_loss(rows, labels.to(label_type)) == supcon_loss(rows, labels)


@pytest.fixture(params=["kernels", "fallback"])
def either_path(request, monkeypatch):
    if request.param == "fallback":
        monkeypatch.setattr(kernels, "available", lambda device: False)


def assert_refused(device, message, *arguments, **options):
    """A GPU cannot raise without being waited for, so there the loss is NaN."""
    if in_cuda(device):
        assert supcon_loss(*arguments, **options).isnan()
    else:
        with pytest.raises(ValueError, match=message):
            supcon_loss(*arguments, **options)


@pytest.mark.usefixtures("either_path")
@pytest.mark.parametrize("dtype", SINGLE_AND_HALF)
@pytest.mark.parametrize("value", [2, -1, 0.5, torch.nan])
def test_a_label_matrix_holds_only_0_and_1(device, dtype, value):
    rows, labels = supcon_case(device, dtype, labels=40)
    labels = labels.float()
    labels[30, 35] = value
    assert_refused(device, "labels.*only 0 and 1", rows, labels)


@pytest.mark.usefixtures("either_path")
@pytest.mark.parametrize("dtype", SINGLE_AND_HALF)
def test_a_negative_weight_is_refused(device, dtype):
    case = supcon_case(device, dtype, labels=(0, 1))
    assert_refused(device, "weights", *case, weights=torch.tensor([0, -1.0], device=device))


@pytest.mark.parametrize("dtype", SINGLE_AND_HALF)
def test_more_than_two_to_the_31_pairs(device, dtype):
    if device.type == "cpu":
        pytest.skip("takes too long on a CPU")
    n = 50000
    labels = torch.arange(n, device=device) % 2
    rows = torch.eye(2, device=device, dtype=dtype)[labels]
    loss, gradient = results_of(
        partial(supcon_loss, temperature=1.0), (rows.requires_grad_(), labels)
    )
    total = (n / 2 - 1) * math.e + n / 2
    assert loss.item() == pytest.approx(math.log(total) - 1, rel=1e-4)
    torch.testing.assert_close(gradient, rows.flip(1) / total, rtol=1e-2, atol=1e-8)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"embeddings": torch.ones(4, 2, 3)}, ValueError, "embeddings must have shape"),
        ({"embeddings": torch.ones(4, 3).int()}, TypeError, "embeddings must be float64"),
        ({"labels": torch.ones(4)}, TypeError, "labels must hold integer ids"),
        ({"labels": torch.ones(3, 2)}, ValueError, r"labels must have shape \[4\]"),
        ({"labels": torch.ones(4, 2, device="meta")}, ValueError, "labels is on meta"),
        ({"temperature": 0.0}, ValueError, "temperature must be above 0"),
        ({"temperature": torch.tensor(0.1)}, TypeError, "temperature must be a number"),
        ({"weights": torch.ones(2)}, ValueError, r"weights must have shape \[3\]"),
        ({"weights": torch.ones(3, requires_grad=True)}, ValueError, "weights gets no gradient"),
        ({"groups": torch.arange(3)}, ValueError, r"groups must have shape \[4\]"),
    ],
)
def test_a_wrong_argument_is_named(change, error, message):
    with pytest.raises(error, match=message):
        supcon_loss(**{"embeddings": torch.ones(4, 3), "labels": torch.ones(4, 2)} | change)
