import numpy as np
import pytest
import torch

from clstance.encoders import load_encoder
from clstance.errors import InputError
from clstance.text.ragged import Ragged
from clstance_ext.encoder import integer_kernels

pytestmark = pytest.mark.skipif(integer_kernels() is None, reason="needs kernels and AVX2")
poolings = pytest.mark.parametrize("pooling", ["first", "mean"])
precisions = pytest.mark.parametrize("precision", ["int16", "int8"])


@pytest.fixture(scope="module")
def wide_source(make_source):
    return make_source("bert", width=128, heads=4)


def frozen(source, precision, change=lambda encoder: None):
    encoder = load_encoder(source).requires_grad_(False)
    change(encoder)
    encoder.freeze(precision)
    return encoder


def worst_error(source, tokens, pooling, precision, change=lambda encoder: None):
    expected = frozen(source, "float32", change)(tokens, pooling)
    actual = frozen(source, precision, change)(tokens, pooling)
    return ((actual - expected).norm(dim=1) / expected.norm(dim=1)).max()


@poolings
@pytest.mark.parametrize(("precision", "bound"), [("int16", 1e-3), ("int8", 0.05)])
def test_every_length_matches_float32(wide_source, make_rows, pooling, precision, bound):
    tokens = make_rows(wide_source, [*range(36), 95, 127])
    assert worst_error(wide_source, tokens, pooling, precision) < bound


@pytest.mark.parametrize(("width", "heads"), [(16, 1), (48, 3), (80, 1), (128, 2)])
def test_other_shapes_match_float32(make_source, make_rows, width, heads):
    source = make_source("xlm-roberta", width=width, heads=heads)
    assert worst_error(source, make_rows(source), "mean", "int16") < 1e-3


@pytest.mark.parametrize(("precision", "bound"), [("int16", 1e-3), ("int8", 0.05)])
@pytest.mark.parametrize("pattern", [np.ones(128), np.eye(128)[0], np.tile(np.eye(4)[1], 32)])
def test_sums_do_not_overflow_when_rows_and_weights_are_parallel(
    wide_source, make_rows, precision, bound, pattern
):
    def align(encoder):
        layer, direction = encoder.layers[0], torch.tensor(pattern / np.linalg.norm(pattern))
        layer.attention_norm.weight.zero_()
        layer.attention_norm.bias.copy_(direction)
        layer.expand.weight.copy_(torch.linspace(-4, 4, 256)[:, None] * direction)

    assert worst_error(wide_source, make_rows(wide_source), "mean", precision, align) < bound


@poolings
@precisions
def test_a_vector_depends_on_neither_batch_nor_threads(wide_source, make_rows, pooling, precision):
    encoder, tokens = frozen(wide_source, precision), make_rows(wide_source, [3, 120, 49] * 20)
    alone = torch.cat([encoder(Ragged.of([row]), pooling) for row in tokens])
    threads = torch.get_num_threads()
    try:
        torch.set_num_threads(3)
        assert torch.equal(encoder(tokens, pooling), alone)
    finally:
        torch.set_num_threads(threads)


@precisions
@pytest.mark.parametrize("part", ["qkv", "attention_out", "expand", "contract"])
def test_nan_in_a_weight_reaches_the_vectors(wide_source, make_rows, precision, part):
    def spoil(encoder):
        getattr(encoder.layers[0], part).weight[1, 2] = torch.nan

    assert frozen(wide_source, precision, spoil)(make_rows(wide_source), "first").isnan().all()


@pytest.mark.parametrize("token", [-1, 200])
def test_an_id_outside_the_table_is_refused(wide_source, token):
    with pytest.raises(ValueError, match="not in its table"):
        frozen(wide_source, "int16")(Ragged.of([np.array([0, token])]), "mean")


def test_a_shape_that_int8_cannot_take_is_named(bert_source):
    with pytest.raises(InputError, match="multiples of 128"):
        frozen(bert_source, "int8")
