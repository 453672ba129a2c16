"""The values and gradients of bilinear_scores and memory_hops, and their answers to bad input."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from clstance_ext import bilinear_scores, memory_hops, reference
from tests.ext.accuracy import (
    DTYPES,
    assert_as_accurate,
    misaligned,
    results_of,
    sliced,
    transposed,
)
from tests.ext.bilinear_cases import bilinear_case, hops_case
from tests.ext.conftest import in_cuda

segment_lengths = st.lists(st.sampled_from([0, 1, 2, 5, 9, 32, 33, 70]), min_size=1, max_size=6)
width = st.sampled_from([1, 4, 7, 100, 127, 132])
both = pytest.mark.parametrize(
    ("operator", "case"), [(bilinear_scores, bilinear_case), (memory_hops, hops_case)]
)


def check(operator, arguments):
    assert_as_accurate(operator, getattr(reference, operator.__name__), *arguments.values())


@pytest.mark.parametrize("hops", [memory_hops, reference.memory_hops])
def test_worked_example(device, hops):
    with device:
        output, q = hops(
            claim_lstm=torch.tensor([[1.0, 2]]),
            claim_cnn=torch.tensor([[1.0, -1]]),
            passage_lstm=torch.eye(2),
            passage_cnn=torch.tensor([[2.0, 0], [1, 3]]),
            offsets=torch.tensor([0, 2]),
            matrix_lstm=torch.tensor([[1.0, 0], [0, 2]]),
            matrix_cnn=torch.eye(2),
            tfidf=torch.tensor([1, 0.5]),
            claim_index=torch.tensor([0]),
            document_index=torch.tensor([0]),
        )
    assert q.tolist() == [2, -4]
    assert output.tolist() == [[2, 3, 1, 0.75, 2, 1.5, 2, -1]]


@pytest.mark.parametrize("scores", [bilinear_scores, reference.bilinear_scores])
def test_empty_segments(device, scores):
    with device:
        claims, matrix = torch.tensor([[9.0], [2], [9]]), torch.tensor([[1.0, 10]])
        result = scores(claims, matrix, torch.eye(2), torch.tensor([0, 0, 2, 2]))
    assert result.tolist() == [2, 20]


@given(st.sampled_from(DTYPES), segment_lengths, st.tuples(width, width))
def test_any_scores_match_the_reference(device, dtype, lengths, widths):
    check(bilinear_scores, bilinear_case(device, dtype, lengths, widths))


@given(st.sampled_from(DTYPES), segment_lengths, st.tuples(width, width, width, width), st.data())
def test_any_hops_match_the_reference(device, dtype, lengths, widths, data):
    pair = st.tuples(st.integers(0, 3), st.integers(0, len(lengths) - 1))
    pairs = data.draw(st.lists(pair, max_size=12))
    check(memory_hops, hops_case(device, dtype, lengths, pairs, widths))


@pytest.mark.parametrize("widths", [(330, 300, 21, 100), (7, 399, 400, 36)])
def test_gradients_too_large_for_the_caches(device, widths):
    """Most documents have one pair, some two and some none."""
    lengths = [n % 40 for n in range(700)]
    pairs = [(n % 650, n) for n in range(690)] + [(3, n) for n in range(0, 700, 50)]
    check(memory_hops, hops_case(device, lengths=lengths, pairs=pairs, widths=widths))
    check(bilinear_scores, bilinear_case(device, lengths=lengths, widths=(widths[0], 400)))


def test_memory_is_used_again_only_once_it_is_free():
    arguments = bilinear_case("cpu", lengths=[1003], widths=(3, 300))

    def gradient(scale):
        scores = bilinear_scores(**arguments)
        return torch.autograd.grad(scale * scores.sum(), arguments["evidence"])[0]

    kept = gradient(1)[5:]
    expected = kept.clone()
    for scale in 2, 4, 8:
        assert torch.equal(gradient(scale)[5:], scale * expected)
    assert torch.equal(kept, expected)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("width", [1, 127, 300, 506])
def test_widths(device, dtype, width):
    check(bilinear_scores, bilinear_case(device, dtype, widths=(width, width)))
    check(memory_hops, hops_case(device, dtype, widths=(width, width, 100, 100)))


def test_long_uneven_segments(device):
    only_evidence = bilinear_case(device, lengths=[2500, 0, 3, 700])
    only_evidence |= {name: only_evidence[name].detach() for name in ("claims", "matrix")}
    check(bilinear_scores, only_evidence)
    check(bilinear_scores, bilinear_case(device, lengths=[2500, 0, 3, 700]))
    check(bilinear_scores, bilinear_case(device, torch.bfloat16, lengths=[2500, 0, 3, 700]))
    check(memory_hops, hops_case(device, lengths=[2500, 0, 3, 700]))


def test_many_pairs_over_few_texts(device):
    pairs = [(claim, document) for claim in range(150) for document in range(120)]
    lengths = [document % 3 for document in range(120)]
    check(memory_hops, hops_case(device, torch.float64, lengths, pairs))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("claims", "documents"), [(1, 50), (50, 1), (2, 3)])
def test_a_text_in_hundreds_of_pairs(device, dtype, claims, documents):
    pairs = [(pair % claims, pair // 7 % documents) for pair in range(900)]
    arguments = hops_case(device, dtype, [(3 + n) % 4 for n in range(documents)], pairs)
    check(memory_hops, arguments)
    check(memory_hops, {n: v if n == "passage_cnn" else v.detach() for n, v in arguments.items()})
    arguments["document_index"][5] = documents
    assert_refused(device, memory_hops, arguments, r"document_index\[5\]")


def test_many_claims(device):
    pairs, widths = [(i, i) for i in range(1100)], (64, 64, 8, 8)
    check(memory_hops, hops_case(device, lengths=[2] * 1100, pairs=pairs, widths=widths))
    check(bilinear_scores, bilinear_case(device, lengths=[2] * 1100, widths=(64, 64)))


def test_nothing_at_all(device):
    check(bilinear_scores, bilinear_case(device, lengths=[]))
    check(memory_hops, hops_case(device, lengths=[], pairs=[]))


@both
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("layout", [misaligned, sliced, transposed])
def test_layouts(device, dtype, operator, case, layout):
    arguments = case(device, dtype)
    moved = {n: layout(v).requires_grad_(v.requires_grad) for n, v in arguments.items()}
    check(operator, moved)


@both
def test_each_gradient_alone(device, operator, case):
    arguments = case(device)
    for wanted in [name for name, value in arguments.items() if value.requires_grad]:
        check(operator, {n: v if n == wanted else v.detach() for n, v in arguments.items()})


@pytest.mark.parametrize("hops", [memory_hops, reference.memory_hops])
def test_a_tied_maximum_goes_to_the_first(device, hops):
    arguments = hops_case(device, lengths=[40], pairs=[(0, 0)])
    arguments["tfidf"] = torch.zeros(40, device=device)
    arguments["tfidf"][[3, 7, 35]] = 1
    arguments["tfidf"].requires_grad_()
    output, _ = hops(**arguments)
    output[0, -6].backward()
    assert arguments["tfidf"].grad.nonzero().tolist() == [[3]]


@both
def test_nan_in_gives_nan_out_and_spares_other_rows(device, operator, case):
    for name, value in case(device).items():
        if not value.requires_grad:
            continue
        arguments = {n: v.detach().clone() for n, v in case(device).items()}
        arguments[name][2] = torch.nan
        got = results_of(operator, arguments.values())
        right = results_of(getattr(reference, operator.__name__), arguments.values())
        assert got[0].isnan().any(), name
        torch.testing.assert_close(got, right, equal_nan=True)


def assert_refused(device, operator, arguments, message):
    """An error on the CPU; in CUDA, NaN and a backward pass that reads nothing wild."""
    if in_cuda(device):
        assert results_of(operator, arguments.values())[0].isnan().all()
        torch.get_device_module(device).synchronize()
    else:
        with pytest.raises(ValueError, match=message):
            operator(**arguments)


@both
@pytest.mark.parametrize(
    ("position", "value"), [(0, 1), (0, -1), (2, 1), (2, 2**40), (1, -(2**40)), (-1, 99), (-1, 10)]
)
def test_bad_offsets(device, operator, case, position, value):
    arguments = case(device)
    arguments["offsets"][position] = value
    assert_refused(device, operator, arguments, r"offsets must rise.* offsets\[\d\] is")


@pytest.mark.parametrize("name", ["claim_index", "document_index"])
@pytest.mark.parametrize("value", [-1, 5, 2**40])
def test_bad_indices(device, name, value):
    arguments = hops_case(device)
    arguments[name][1] = value
    assert_refused(device, memory_hops, arguments, rf"{name}\[1\] is {value}")


@pytest.mark.parametrize("entries", [0, 24, 26])
def test_tfidf_of_the_wrong_length(device, entries):
    arguments = hops_case(device) | {"tfidf": torch.rand(entries, device=device)}
    assert_refused(device, memory_hops, arguments, f"tfidf has {entries} entries.* 25 passages")


@both
def test_errors_name_the_argument(device, operator, case):
    for name, value in case(device).items():
        wrong_type = value.int() if value.is_floating_point() else value.float()
        wrong = [(value[None], ValueError), (wrong_type, TypeError)]
        if value.dim() == 2:
            wrong.append((value[:, 1:], ValueError))
        if device.type == "cuda":
            wrong.append((value.cpu(), ValueError))
        for replacement, error in wrong:
            with pytest.raises(error, match=rf"\b{name}\b"):
                operator(**case(device) | {name: replacement})


def test_offsets_of_the_wrong_length(device):
    arguments = bilinear_case(device)
    with pytest.raises(ValueError, match="offsets has 4 entries"):
        bilinear_scores(**arguments | {"offsets": arguments["offsets"][1:]})
    with pytest.raises(ValueError, match="offsets has 0 entries"):
        memory_hops(**hops_case(device) | {"offsets": arguments["offsets"][:0]})
