import numpy as np
import pytest
import torch
import transformers
from torch import nn
from torch.nn.utils import parametrize

from clstance.encoders import Source, load_encoder, load_word_table
from clstance.errors import InputError, ModelError
from clstance.text.ragged import Ragged

poolings = pytest.mark.parametrize("pooling", ["first", "mean"])


def stock_vectors(source, tokens, pooling):
    model = transformers.AutoModel.from_pretrained(source.name)
    vectors = []
    for row in tokens:
        ids = torch.tensor(row)[None].long()
        segments = torch.zeros_like(ids)
        if model.config.model_type == "bert":
            segments[0, row.tolist().index(2) + 1 :] = 1
        hidden = model(input_ids=ids, token_type_ids=segments).last_hidden_state[0]
        vectors.append(hidden[0] if pooling == "first" else hidden.mean(0))
    return torch.stack(vectors).detach()


def relative_error(actual, expected):
    return ((actual.cpu() - expected).norm() / expected.norm()).item()


@poolings
def test_vectors_equal_those_of_transformers(source, make_rows, pooling, device):
    tokens = make_rows(source)
    actual = load_encoder(source).to(device)(tokens, pooling)
    assert relative_error(actual, stock_vectors(source, tokens, pooling)) < 1e-5


@poolings
@pytest.mark.parametrize(
    ("precision", "bound"), [("float32", 1e-5), ("bfloat16", 0.03), ("auto", 0.03)]
)
def test_freezing_keeps_the_vectors(source, make_rows, pooling, device, precision, bound):
    tokens, encoder = make_rows(source), load_encoder(source)
    expected = encoder(tokens, pooling).detach()
    encoder.to(device).freeze(precision)
    actual = encoder(tokens, pooling)
    assert actual.dtype == torch.float32
    assert not actual.requires_grad
    assert relative_error(actual, expected) < bound


@poolings
def test_gradients_under_autocast_equal_those_in_float32(source, make_rows, pooling, device):
    def gradients(device, autocast):
        encoder = load_encoder(source).to(device)
        with torch.autocast(device.type, torch.bfloat16, enabled=autocast):
            vectors = encoder(make_rows(source), pooling)
        (vectors * torch.linspace(-1, 1, encoder.width, device=device)).sum().backward()
        return torch.cat([parameter.grad.flatten() for parameter in encoder.parameters()])

    assert relative_error(gradients(device, True), gradients(torch.device("cpu"), False)) < 0.05


def test_training_uses_dropout_and_parametrized_weights(source, make_rows, device):
    class Scaled(nn.Module):
        def __init__(self):
            super().__init__()
            self.scale = nn.Parameter(torch.ones(()))

        def forward(self, weight):
            return weight * self.scale

    encoder = load_encoder(source).requires_grad_(False)
    for linear in [m for m in encoder.modules() if isinstance(m, nn.Linear)]:
        parametrize.register_parametrization(linear, "weight", Scaled())
    encoder.to(device).train()
    with torch.autocast(device.type, torch.bfloat16):
        first, second = (encoder(make_rows(source), "first") for _ in range(2))
    assert not torch.equal(first, second)
    (first[:, 0] + second[:, 1]).sum().backward()
    scales = torch.stack([m.scale.grad for m in encoder.modules() if isinstance(m, Scaled)])
    assert scales.isfinite().all()
    assert scales.count_nonzero() >= 8


def test_the_word_table_is_shared_and_never_saved(source):
    table = load_word_table(source)
    assert table is load_word_table(source)
    assert all(value.shape != table.shape for value in load_encoder(source).state_dict().values())


def test_rows_up_to_the_limit_run_and_longer_ones_are_refused(source):
    encoder = load_encoder(source)
    assert encoder(Ragged.of([]), "mean").shape == (0, encoder.width)
    assert encoder(Ragged.of([np.full(encoder.max_tokens, 5)]), "mean").isfinite().all()
    with pytest.raises(InputError, match=str(encoder.max_tokens)):
        encoder(Ragged.of([np.full(encoder.max_tokens + 1, 5)]), "mean")


def test_a_copy_stands_alone(bert_source, make_rows, tmp_path):
    bert_source.copy_to(tmp_path / "copy")
    copy, tokens = Source(name=str(tmp_path / "copy")).pinned(), make_rows(bert_source)
    assert torch.equal(
        load_encoder(copy)(tokens, "mean"), load_encoder(bert_source)(tokens, "mean")
    )


@pytest.mark.parametrize("name", ["config.json", "model.safetensors", "tokenizer.json"])
def test_a_missing_or_damaged_file_is_named(bert_source, tmp_path, name):
    bert_source.copy_to(tmp_path)
    (tmp_path / name).write_bytes(b"damaged")
    with pytest.raises(ModelError, match=name):
        load_encoder(Source(name=str(tmp_path)))
    (tmp_path / name).unlink()
    with pytest.raises(ModelError, match=name):
        load_encoder(Source(name=str(tmp_path)))


def test_an_encoder_outlives_its_files_being_overwritten(source, make_rows, tmp_path):
    source.copy_to(tmp_path)
    encoder, tokens = load_encoder(Source(name=str(tmp_path))), make_rows(source)
    before, weights = encoder(tokens, "mean"), tmp_path / "model.safetensors"
    weights.write_bytes(bytes(weights.stat().st_size))
    assert torch.equal(encoder(tokens, "mean"), before)
