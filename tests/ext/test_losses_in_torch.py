"""The two losses under autograd, autocast, torch.compile, streams and graphs."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import pytest
import torch
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode

from clstance_ext import alignment_loss, alignment_parts, reference, supcon_loss
from tests.ext.accuracy import results_of
from tests.ext.conftest import in_cuda
from tests.ext.loss_cases import alignment_case, on_a_grid, supcon_case


class Loss(NamedTuple):
    function: Callable
    definition: Callable
    case: Callable


@pytest.fixture(params=["alignment", "supcon"])
def loss(request):
    if request.param == "alignment":
        return Loss(alignment_loss, reference.alignment_loss, alignment_case)
    return Loss(supcon_loss, reference.supcon_loss, supcon_case)


@pytest.fixture
def gpu(device):
    if device.type != "cuda":
        pytest.skip("concerns only a GPU")
    return device


@pytest.fixture(params=[torch.float32, torch.bfloat16], ids=str)
def dtype(request):
    return request.param


assert_equal = partial(torch.testing.assert_close, rtol=0, atol=0)


def test_opcheck(device):
    operators = torch.ops.clstance
    source, target, *labels = alignment_case(device)
    rows, matrix = supcon_case(device, torch.bfloat16)
    for operator, arguments in [
        (operators.alignment_loss, (source, target, *labels, 1.0, False, True, -100)),
        (operators.alignment_loss, (source.detach(), target, *labels, 1.0, False, False, -100)),
        (operators.supcon_loss, (rows, matrix, 0.1, None, labels[0], -100)),
    ]:
        assert set(torch.library.opcheck(operator.default, arguments).values()) == {"SUCCESS"}


@pytest.mark.parametrize("paired", [False, True])
@pytest.mark.parametrize("normalize", [False, True])
def test_gradcheck_of_alignment(device, paired, normalize):
    case = alignment_case(device, torch.float64, 6, 6, 3, ids=(0, 1, 20))
    function = partial(alignment_loss, margin=2.0, paired=paired, normalize=normalize)
    assert torch.autograd.gradcheck(function, case)


@pytest.mark.parametrize("labels", [3, (0, 1, -100)], ids=str)
def test_gradcheck_of_supcon(device, labels):
    assert torch.autograd.gradcheck(supcon_loss, supcon_case(device, torch.float64, 9, 3, labels))


def test_compiles_whole_and_for_any_size(device, loss):
    torch.compiler.reset()
    backend = "inductor" if device.type == "cuda" else "aot_eager"
    compiled = torch.compile(loss.function, fullgraph=True, dynamic=True, backend=backend)
    for n in (37, 50):
        case = loss.case(device, n=n)
        assert_equal(results_of(compiled, case), results_of(loss.function, case))


def test_the_parts_compile_whole(device):
    case = alignment_case(device)
    compiled = torch.compile(alignment_parts, fullgraph=True, backend="aot_eager")
    assert_equal(compiled(*case), alignment_parts(*case))


def test_autocast_changes_nothing(device, loss, dtype):
    case = loss.case(device, dtype)
    with torch.autocast(device.type, torch.bfloat16):
        inside = results_of(loss.function, case)
    assert_equal(inside, results_of(loss.function, case))


def test_sides_may_differ_in_type_under_autocast(device):
    source, target, *labels = on_a_grid(alignment_case(device))
    with torch.autocast(device.type, torch.bfloat16):
        mixed = alignment_loss(source.bfloat16(), target, *labels)
    assert mixed == alignment_loss(source, target, *labels)


def test_losses_combine_and_backward_repeats(device, loss):
    def gradients(function):
        first, second = (loss.case(device, torch.float64, seed=seed) for seed in (1, 2))
        total = 3 * function(*first) + function(*second)
        total.backward(retain_graph=True)
        total.backward()
        return first[0].grad, second[0].grad

    torch.testing.assert_close(gradients(loss.function), gradients(loss.definition))


def test_the_loss_may_be_changed_in_place(device, loss):
    case = loss.case(device)
    doubled = results_of(lambda *arguments: loss.function(*arguments).mul_(2), case)
    assert_equal(doubled, [2 * result for result in results_of(loss.function, case)])


def test_other_derivatives_are_refused(device, loss):
    rows, *rest = loss.case(device)
    with pytest.raises(NotImplementedError, match=f"{loss.function.__name__} has no second"):
        torch.autograd.grad(loss.function(rows, *rest), rows, create_graph=True)
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="forward-mode"):
        loss.function(forward_ad.make_dual(rows, torch.ones_like(rows)), *rest)


def count_products(function, *arguments):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        function(*arguments)
    return sum(event.name in {"aten::mm", "aten::addmm"} for event in profile.events())


class GradientRows(TorchDispatchMode):
    """Records how many rows of each gradient a loss's kernels make beside its value."""

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        if operator.name().endswith("_loss"):  # only inference mode shows it undecomposed
            with self:
                return operator.decompose(*arguments)
        results = operator(*arguments, **options or {})
        if "_with_gradient" in operator.name():
            self.rows = [len(result) for result in results if result.dim() == 2]
        return results


def gradient_rows(function, *arguments):
    with GradientRows() as recorder:
        function(*arguments)
    return recorder.rows


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_no_gradient_is_computed_without_grad_mode(device, loss, mode):
    case = loss.case(device, torch.float64)
    by_subset_sums = loss.function is alignment_loss and not in_cuda(device)
    assert count_products(loss.function, *case) == (1 if by_subset_sums else 3)
    assert all(gradient_rows(loss.function, *case))
    with mode():
        assert not any(gradient_rows(loss.function, *case))
        assert count_products(loss.function, *case) == 1
        quiet = loss.function(*case)
    assert not quiet.requires_grad
    assert quiet == loss.function(*case)


@pytest.mark.parametrize("side", [0, 1])
def test_no_gradient_is_computed_for_a_fixed_side(device, dtype, side):
    case = list(alignment_case(device, dtype, 200, 140))
    both = results_of(alignment_loss, case)
    case[side] = case[side].detach()
    assert_equal(results_of(alignment_loss, case), [both[0], both[2 - side]])
    assert gradient_rows(alignment_loss, *case) == [[0, 140], [200, 0]][side]
    small = list(alignment_case(device, torch.float64))
    small[side].requires_grad_(False)
    # The CPU makes these gradients without a matrix product.
    assert count_products(alignment_loss, *small) == (2 if in_cuda(device) else 1)


def test_results_repeat_bit_for_bit(device, loss, dtype, monkeypatch):
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    case = loss.case(device, dtype, n=1500, width=40)
    torch.use_deterministic_algorithms(True)
    try:
        runs = [results_of(loss.function, case) for _ in range(3)]
    finally:
        torch.use_deterministic_algorithms(False)
    assert_equal(runs[1:], runs[:2])


def test_small_calls_never_wait(gpu, loss, dtype):
    case = loss.case(gpu, dtype)
    torch.cuda.set_sync_debug_mode("error")
    try:
        loss.function(*case).backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert case[0].grad.any()


def test_a_side_stream(gpu, loss, dtype):
    rows, *rest = loss.case(gpu, dtype)
    expected = results_of(loss.function, (rows, *rest))
    late = torch.zeros_like(rows).requires_grad_()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(20_000_000)
        late.detach().copy_(rows.detach())
        results = results_of(loss.function, (late, *rest))
    torch.cuda.synchronize()
    assert_equal(results, expected)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_gpu_that_is_not_the_current_one(gpu, loss, dtype):
    there = results_of(loss.function, loss.case("cuda:1", dtype))
    assert_equal(there, results_of(loss.function, loss.case(gpu, dtype)), check_device=False)


def assert_replay_follows_new_inputs(function, captured, fresh):
    results_of(function, captured)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = results_of(function, captured)
    for old, new in zip(captured, fresh, strict=True):
        old.detach().copy_(new.detach())
    graph.replay()
    for got, expected in zip(results, results_of(function, fresh), strict=True):
        assert (got - expected).abs().max() <= 1e-5 * expected.abs().max()


def test_graph_capture(gpu, loss, dtype):
    cases = (loss.case(gpu, dtype, seed=seed) for seed in (1, 2))
    assert_replay_follows_new_inputs(loss.function, *cases)


def test_graph_capture_of_a_large_alignment(gpu, dtype):
    cases = (
        on_a_grid(alignment_case(gpu, dtype, 5000, 9000, 256, ids)) for ids in [(0, 1, 2), (1, 3)]
    )
    assert_replay_follows_new_inputs(alignment_loss, *cases)


@pytest.mark.parametrize(("n", "m"), [(40000, 300), (300, 40000), (20000, 33000)])
def test_large_alignments_agree_across_types(gpu, n, m):
    """Half precision and float32 share no code for the pairs."""
    case = on_a_grid(alignment_case(gpu, torch.bfloat16, n, m, 130, (0, 1, 3, 3, 3, 50, -100)))
    wide = results_of(alignment_loss, case, torch.float32)
    for got, expected in zip(results_of(alignment_loss, case), wide, strict=True):
        assert (got - expected).abs().max() <= 2**-8 * expected.abs().max()


@pytest.mark.parametrize("width", [128, 256])
def test_large_supcons_agree_across_types(gpu, width):
    case = supcon_case(gpu, torch.bfloat16, 20000, width)
    wide = results_of(supcon_loss, case, torch.float32)
    for got, expected in zip(results_of(supcon_loss, case), wide, strict=True):
        assert (got - expected).abs().max() <= 2**-7 * expected.abs().max()


@pytest.mark.parametrize("rows", [32768, 262144])
def test_memory_grows_with_the_rows_and_not_the_pairs(gpu, loss, rows):
    sizes = {"m": rows, "width": 512} if loss.function is alignment_loss else {"width": 128}
    case = loss.case(gpu, torch.bfloat16, n=rows, **sizes)
    torch.cuda.reset_peak_memory_stats()
    value, *gradients = results_of(loss.function, case)
    extra = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
    assert extra <= 512e6 * rows / 32768
    assert value > 0
    assert all(gradient.isfinite().all() and gradient.any() for gradient in gradients)
