from functools import partial

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from clstance_ext import alignment_loss, alignment_parts, reference
from tests.ext.accuracy import (
    DTYPES,
    assert_as_accurate,
    misaligned,
    results_of,
    sliced,
    transposed,
)
from tests.ext.loss_cases import alignment_case, leaf, on_a_grid

LABEL_SETS = {
    "four classes": (0, 1, 2, 3),
    "one class": (2,),
    "mostly one class": (0, 1, 3, 3, 3, 3, 3, 3),
    "many classes": tuple(range(40)),
    "any integers": (-7, 100, 2**40, 2**40 + 2**32, 1),
    "some ignored": (0, 1, 9, -100),
    "all ignored": (-100,),
}

# No squared distance on the grid equals this, so rounding in the reference decides no tie.
MARGIN = 1 + 2**-11


def assert_matches_reference(case, **options):
    options = {"margin": MARGIN} | options
    # float16 gradients are scaled up, as a GradScaler would: unscaled, they are subnormal.
    scale = 1024.0 if case[0].dtype == torch.float16 else 1.0
    ours, plain = partial(alignment_loss, **options), partial(reference.alignment_loss, **options)
    roundings = 8 if case[0].dtype == torch.float32 else 2
    assert_as_accurate(ours, plain, *case, roundings=roundings, scale=scale)


@pytest.mark.parametrize("dtype", DTYPES)
def test_worked_example(device, dtype):
    source, target = leaf([[0, 0], [1, 0]], device, dtype), leaf([[0, 0.5], [1, 1]], device, dtype)
    labels = torch.tensor([[0, 1], [1, 1]], device=device)
    loss = alignment_loss(source, target, *labels)
    loss.backward()
    assert loss.item() == 0.75
    assert loss.dtype == torch.promote_types(dtype, torch.float32)
    assert source.grad.tolist() == [[0, 0.25], [0.5, -0.75]]
    assert target.grad.tolist() == [[-0.5, 0], [0, 0.5]]
    assert [part.item() for part in alignment_parts(source, target, *labels)] == [
        0.5625,
        0.1875,
        0.5,
    ]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("ids", LABEL_SETS.values(), ids=LABEL_SETS)
def test_any_labels(device, dtype, ids):
    case = on_a_grid(alignment_case(device, dtype, 300, 270, 70, ids))
    assert_matches_reference(case)
    exact = reference.alignment_parts(case[0].double(), case[1].double(), *case[2:], MARGIN)
    assert torch.stack(alignment_parts(*case, MARGIN)).tolist() == pytest.approx(
        torch.stack(exact).tolist(), rel=1e-5
    )


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("width", [1, 127, 506])
def test_odd_widths(device, dtype, width):
    assert_matches_reference(on_a_grid(alignment_case(device, dtype, 70, 45, width)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("n", "m"), [(4200, 90), (90, 4200), (1100, 2100)])
def test_sides_of_several_blocks(device, dtype, n, m):
    ids = (0, 1, 3, 3, 3, 3, 50, -100)
    assert_matches_reference(on_a_grid(alignment_case(device, dtype, n, m, 12, ids)))


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
@pytest.mark.parametrize("threads", [1, 3, 16])
def test_any_number_of_threads(dtype, threads, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(threads)
    assert_matches_reference(on_a_grid(alignment_case("cpu", dtype, 700, 333, 40, (0, 9, 9, 10))))


def test_few_active_hinges(device):
    source, target, *labels = on_a_grid(alignment_case(device, n=300, m=270))
    parts = alignment_parts(source, target, *labels, 0.25 + 2**-11)
    assert 0 < parts.active_share < 0.01
    assert_matches_reference((source, target, *labels), margin=0.25 + 2**-11)


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    dtype=st.sampled_from(DTYPES),
    n=st.integers(1, 40),
    m=st.integers(1, 40),
    width=st.integers(2, 70),
    ids=st.sampled_from(list(LABEL_SETS.values())),
    margin=st.sampled_from([0.0, 0.6, MARGIN, 2.1, 9.1]),
    paired=st.booleans(),
    normalize=st.booleans(),
    ignore_index=st.sampled_from([-100, 1]),
    seed=st.integers(0, 1000),
)
def test_any_call_matches_float64(device, dtype, n, m, width, ids, seed, **options):
    case = alignment_case(device, dtype, n, n if options["paired"] else m, width, ids, seed)
    if options["normalize"]:
        # Unit vectors are on no grid, so in half precision a pair could cross a margin among them.
        options["margin"] = 9.0 if dtype.itemsize == 2 else options["margin"]
    assert_matches_reference(on_a_grid(case), **options)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize(("normalize", "margin"), [(False, 1.0), (True, 2.0)])
def test_half_precision_off_the_grid(device, dtype, normalize, margin):
    case = alignment_case(device, dtype, 300, 270, 70)
    assert_matches_reference(case, normalize=normalize, margin=margin)


@pytest.mark.parametrize("layout", [misaligned, sliced, transposed])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_layout_does_not_matter(device, dtype, layout):
    case = alignment_case(device, dtype)
    moved = [layout(value).requires_grad_(value.requires_grad) for value in case]
    torch.testing.assert_close(
        results_of(alignment_loss, moved), results_of(alignment_loss, case), rtol=0, atol=0
    )


@pytest.mark.parametrize("label_type", [torch.bool, torch.uint8, torch.int32])
def test_labels_of_any_integer_type(device, label_type):
    source, target, *labels = alignment_case(device, ids=(0, 1))
    narrow = [ids.to(label_type) for ids in labels]
    assert alignment_loss(source, target, *narrow) == alignment_loss(source, target, *labels)


@pytest.mark.parametrize(("n", "m"), [(0, 5), (5, 0), (0, 0)])
def test_no_pairs_cost_nothing(device, n, m):
    for result in results_of(alignment_loss, alignment_case(device, n=n, m=m)):
        assert not result.any()


def test_rows_of_no_width_are_at_no_distance(device):
    assert_matches_reference(alignment_case(device, width=0))


@pytest.mark.parametrize("label", [0, 50])
def test_far_from_the_origin(device, label):
    source, target = leaf([[10000]], device), leaf([[10001]], device)
    labels = torch.tensor([label], device=device)
    results = results_of(alignment_loss, (source, target, labels, labels))
    assert [result.item() for result in results] == [1, -2, 2]


def test_a_cloud_far_from_the_origin(device):
    source, target, *labels = on_a_grid(alignment_case(device))
    assert_matches_reference((source + 10000, target + 10000, *labels))


@pytest.mark.parametrize("paired", [False, True])
@pytest.mark.parametrize("dtype", DTYPES)
def test_a_pair_on_the_margin_has_no_gradient(device, dtype, paired):
    source = leaf([[3, 1], [3, 1], [5, 1]], device, dtype)
    target = leaf([[4, 1]] * 3, device, dtype)
    labels = torch.tensor([[0, 0, 0], [1, 1, 1]], device=device)
    for result in results_of(partial(alignment_loss, paired=paired), (source, target, *labels)):
        assert not result.any()


@pytest.mark.parametrize("normalize", [False, True])
def test_equal_sides_and_a_zero_row(device, normalize):
    rows, _, labels, _ = on_a_grid(alignment_case(device))
    rows.detach()[3] = 0
    assert_matches_reference((rows, rows, labels, labels.roll(1)), normalize=normalize, margin=1.1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("options", [{}, {"paired": True}, {"normalize": True}])
@pytest.mark.parametrize("fault", [torch.nan, torch.inf])
def test_nan_in_gives_nan_out_even_with_only_hinges(device, dtype, options, fault):
    source, target, labels, _ = alignment_case(device, dtype, m=37)
    source.detach()[5, 2] = fault
    loss = alignment_loss(source, target, labels, labels + 4, **options)
    loss.backward()
    assert loss.isnan()
    assert source.grad[5].isnan().any()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("options", [{}, {"paired": True}, {"normalize": True, "margin": 9.0}])
def test_ignored_rows_may_hold_anything(device, dtype, options):
    source, target, *labels = on_a_grid(alignment_case(device, dtype, m=37, ids=(0, 1, -100)))
    source.detach()[labels[0] == -100] = torch.nan
    target.detach()[labels[1] == -100] = torch.inf
    assert_matches_reference((source, target, *labels), **options)


def two_points(device, dtype, n, m):
    """Sources at 0 with labels 0 and 1 in turn, and targets at 0.5 with label 1."""
    source = torch.zeros(n, 1, device=device, dtype=dtype, requires_grad=True)
    target = torch.full((m, 1), 0.5, device=device, dtype=dtype, requires_grad=True)
    return source, target, torch.arange(n, device=device) % 2, target.new_ones(m, dtype=torch.long)


def test_float16_gradients_survive_until_they_are_scaled(device):
    source, target, *labels = two_points(device, torch.float16, 8192, 8192)
    scaler = torch.amp.GradScaler(device.type, init_scale=2.0**16)
    # Unscaled, a source's gradient is ±2⁻²⁵, half of float16's smallest number.
    scaler.scale(alignment_loss(source, target, *labels) * 2.0**-12).backward()
    assert source.grad.flatten().tolist() == [2.0**-9, -(2.0**-9)] * 4096


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_more_than_two_to_the_31_pairs(device, dtype):
    n = 65536
    source, target, source_labels, target_labels = two_points(device, dtype, n, n)
    if device.type == "cpu":
        source_labels[64:] = 1  # each pair with different labels takes time
    pushed = (source_labels == 0).double().mean().item()
    loss = alignment_loss(source, target, source_labels, target_labels)
    loss.backward()
    assert loss.item() == pytest.approx(0.75 * pushed + 0.25 * (1 - pushed), rel=1e-6)
    assert torch.equal(source.grad.flatten() * n, (1 - 2 * source_labels).to(dtype))
    assert target.grad.double().mul(n).unique().tolist() == pytest.approx(
        [1 - 2 * pushed], abs=4e-3
    )


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"source": torch.ones(4)}, ValueError, r"source must have shape \[rows, width\]"),
        ({"source": torch.ones(4, 3, dtype=torch.long)}, TypeError, "source must be float64"),
        ({"target": torch.ones(5, 2)}, ValueError, "target has width 2"),
        ({"target": torch.ones(5, 3).double()}, TypeError, "target is torch.float64"),
        ({"target": torch.ones(5, 3, device="meta")}, ValueError, "target is on meta"),
        ({"source_labels": torch.ones(4)}, TypeError, "source_labels must hold integer ids"),
        ({"source_labels": [0, 1, 2, 3]}, TypeError, "source_labels must be a tensor"),
        ({"target_labels": torch.arange(4)}, ValueError, r"target_labels must have shape \[5\]"),
        ({"margin": torch.nan}, ValueError, "margin must be finite"),
        ({"paired": True}, ValueError, "paired=True needs"),
    ],
)
def test_a_wrong_argument_is_named(change, error, message):
    arguments = {"source": torch.ones(4, 3), "target": torch.ones(5, 3)}
    arguments |= {"source_labels": torch.arange(4), "target_labels": torch.arange(5)}
    with pytest.raises(error, match=message):
        alignment_loss(**arguments | change)
