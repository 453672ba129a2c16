"""bilinear_scores and memory_hops inside autograd, torch.compile, autocast and CUDA graphs."""

import pytest
import torch

from clstance_ext import BilinearScores, MemoryHops, bilinear_scores, memory_hops, reference
from tests.ext.accuracy import results_of
from tests.ext.bilinear_cases import bilinear_case, hops_case
from tests.ext.conftest import SIMULATED, needs_gpu

both = pytest.mark.parametrize(
    ("operator", "case"), [(bilinear_scores, bilinear_case), (memory_hops, hops_case)]
)


def total(outputs):
    return sum(out.square().sum() for out in (outputs if isinstance(outputs, tuple) else [outputs]))


def leaves_of(arguments):
    return [value for value in arguments.values() if value.requires_grad]


@both
def test_opcheck(device, operator, case):
    registered = getattr(torch.ops.clstance, operator.__name__).default
    torch.library.opcheck(registered, tuple(case(device).values()))


@both
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_inner_operators_have_true_shape_functions(device, operator, case, dtype):
    if SIMULATED and dtype == torch.bfloat16:
        pytest.skip("the shape functions take the simulator's tensors for CPU ones, which widen")
    inputs = [value.detach() for value in case(device, dtype).values()]
    forward = getattr(torch.ops.clstance, f"{operator.__name__}_forward").default
    backward = getattr(torch.ops.clstance, f"{operator.__name__}_backward").default
    results, outputs = forward(inputs), 2 if operator is memory_hops else 1
    checks = ("test_schema", "test_faketensor")
    torch.library.opcheck(forward, (inputs,), test_utils=checks)
    arguments = (inputs + results[outputs:], results[:outputs], 0b101)
    torch.library.opcheck(backward, arguments, test_utils=checks)


@both
def test_gradcheck(device, operator, case):
    arguments = tuple(case(device, torch.float64).values())
    assert torch.autograd.gradcheck(operator, arguments, nondet_tol=1e-12)


@both
def test_compiles_whole_with_dynamic_shapes(device, operator, case):
    compiled = torch.compile(operator, fullgraph=True, dynamic=True, backend="aot_eager")
    for lengths in [(3, 0, 7, 1, 2), (2, 2, 5, 1, 4, 6)]:
        arguments = case(device, lengths=lengths).values()
        torch.testing.assert_close(results_of(compiled, arguments), results_of(operator, arguments))


@both
def test_autocast_takes_mixed_types(device, operator, case):
    arguments = list(case(device).values())
    arguments[0] = arguments[0].bfloat16()
    got = results_of(torch.autocast(device.type, torch.bfloat16)(operator), arguments)
    expected = results_of(operator, arguments, torch.bfloat16)
    assert (got[0].dtype, got[-1].dtype) == (torch.bfloat16, torch.float32)
    torch.testing.assert_close([value.bfloat16() for value in got], expected)


@both
def test_backward_under_autocast_keeps_float32(device, operator, case):
    arguments = case(device)
    loss = total(operator(**arguments))
    expected = torch.autograd.grad(loss, leaves_of(arguments), retain_graph=True)
    with torch.autocast(device.type, torch.bfloat16):
        torch.testing.assert_close(torch.autograd.grad(loss, leaves_of(arguments)), expected)


@pytest.mark.parametrize(
    ("operator", "case", "sizes"),
    [
        (bilinear_scores, bilinear_case, {"lengths": [700]}),
        (memory_hops, hops_case, {"lengths": [2], "pairs": [(0, 0)] * 300}),
    ],
)
def test_backward_under_autocast_adds_up_partial_sums(device, operator, case, sizes):
    arguments = case(device, torch.bfloat16, **sizes).values()
    with torch.autocast(device.type, torch.bfloat16):
        got = results_of(operator, arguments)
    torch.testing.assert_close(got, results_of(operator, arguments))


@both
def test_two_calls_and_two_backward_passes(device, operator, case):
    gradients = []
    for function in (operator, getattr(reference, operator.__name__)):
        arguments = case(device, torch.float64)
        first, *rest = arguments.values()
        loss = 3 * total(function(first, *rest)) + total(function(first.flip(0), *rest))
        loss.backward(retain_graph=True)
        loss.backward()
        gradients.append([leaf.grad for leaf in leaves_of(arguments)])
    torch.testing.assert_close(*gradients)


@both
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_no_graph_without_grad_mode(device, operator, case, mode):
    expected = total(operator(**case(device)))
    with mode():
        got = total(operator(**case(device)))
    assert not got.requires_grad
    assert got == expected


@both
def test_a_second_derivative_is_refused(device, operator, case):
    arguments = case(device)
    with pytest.raises(RuntimeError, match=f"{operator.__name__} has no second derivative"):
        torch.autograd.grad(total(operator(**arguments)), leaves_of(arguments), create_graph=True)


def test_deterministic_mode_repeats_bit_for_bit(device):
    pairs = [(pair % 3, pair % 5) for pair in range(2000)]
    arguments = hops_case(device, pairs=pairs).values()
    exact = results_of(reference.memory_hops, arguments, torch.float64)
    torch.use_deterministic_algorithms(True)
    try:
        runs = [results_of(memory_hops, arguments) for _ in range(3)]
    finally:
        torch.use_deterministic_algorithms(False)
    for run in runs[1:]:
        torch.testing.assert_close(run, runs[0], rtol=0, atol=0)
    for got, right in zip(runs[0], exact, strict=True):
        assert (got - right).abs().max() < 1e-4 * right.abs().max()


def test_modules_learn_their_matrices(device):
    scorer, hops = BilinearScores(5, 8).to(device), MemoryHops(8, 4).to(device)
    for module, operator, arguments in [
        (scorer, bilinear_scores, bilinear_case(device)),
        (hops, memory_hops, hops_case(device, widths=(8, 8, 4, 4))),
    ]:
        matrices = dict(module.named_parameters())
        loss = total(module(**{n: v for n, v in arguments.items() if n not in matrices}))
        loss.backward()
        assert loss == total(operator(**arguments | matrices))
        assert all(matrix.grad.any() for matrix in matrices.values())


@needs_gpu
@both
def test_graph_capture_on_a_side_stream(operator, case):
    arguments = case("cuda")
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        results_of(operator, arguments.values())
    with torch.cuda.graph(graph, stream=stream):
        captured = results_of(operator, arguments.values())
    next(iter(arguments.values())).detach().mul_(2)
    graph.replay()
    torch.testing.assert_close(captured, results_of(operator, arguments.values()))


@needs_gpu
@both
def test_never_waits_for_the_device(operator, case):
    arguments = case("cuda").values()
    torch.cuda.set_sync_debug_mode("error")
    try:
        got = results_of(operator, arguments)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    torch.testing.assert_close(got, results_of(getattr(reference, operator.__name__), arguments))


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
@both
def test_a_gpu_that_is_not_the_current_one(operator, case):
    got, expected = (results_of(operator, case(gpu).values()) for gpu in ("cuda:1", "cuda:0"))
    torch.testing.assert_close(got, expected, check_device=False)
