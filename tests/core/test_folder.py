import json
import shutil

import pytest
import torch

import clstance
from clstance.errors import InputError, ModelError
from clstance.folder import export_model, read_model, write_model
from clstance.predictors import predictor_for
from tests.tiny import tiny_model

ITEMS = [("The bridge opened", "The council said so.\n\nThe bridge opened on Monday.")]


def trained(kind, encoder):
    model = tiny_model(kind, encoder)
    model.count_words(ITEMS)
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data += 0.05 * torch.randn_like(parameter)
    return model


def probabilities(model):
    return predictor_for(model, "cpu", "float32").predict(ITEMS)[0].probabilities


@pytest.mark.parametrize("kind", ["reader", "memnet", "framing"])
def test_a_model_opens_whole_after_it_and_its_encoder_move(kind, tiny_encoder, tmp_path):
    model = trained(kind, shutil.copytree(tiny_encoder, tmp_path / "encoder"))
    expected = probabilities(model)
    write_model(model, tmp_path / "first", "# Card")
    shutil.rmtree(tmp_path / "encoder")
    export_model((tmp_path / "first").rename(tmp_path / "moved"), tmp_path / "second")
    shutil.rmtree(tmp_path / "moved")
    assert probabilities(read_model(tmp_path / "second")) == expected
    assert (tmp_path / "second/README.md").read_text() == "# Card"


@pytest.mark.parametrize("rank", [0, 9])
def test_merging_or_widening_adapters_keeps_the_answers(rank, tiny_encoder, tmp_path):
    model = trained("reader", tiny_encoder)
    expected = probabilities(model)
    model.use_lora(rank)
    write_model(model, tmp_path / "model")
    assert probabilities(read_model(tmp_path / "model")) == pytest.approx(expected, abs=1e-5)


def test_new_labels_keep_the_rows_whose_names_match(tiny_encoder):
    model = tiny_model("framing", tiny_encoder)
    expected = probabilities(model)["Public_opinion"]
    model.relabel(["Sport", "public opinion"])
    assert probabilities(model)["public opinion"] == pytest.approx(expected, abs=1e-6)


def test_an_existing_folder_is_never_overwritten(reader_folder):
    with pytest.raises(InputError, match="already exists"):
        export_model(reader_folder, reader_folder)


@pytest.mark.parametrize("name", ["stanse", "./no/such/folder", "tests/missing"])
def test_an_unknown_model_lists_the_built_in_ones(name):
    with pytest.raises(ModelError, match="not one of stance, stance-memnet, framing"):
        clstance.load(name)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format_version": 99}, "newer clstance"),
        ({"max_tokenz": 1}, "max_tokenz"),
        ({"lora_rank": 2}, "of another shape"),
    ],
)
def test_a_changed_config_is_refused_with_its_cause(changes, message, reader_folder, tmp_path):
    config = shutil.copytree(reader_folder, tmp_path / "model") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | changes))
    with pytest.raises(ModelError, match=message):
        clstance.load(config.parent)


@pytest.mark.parametrize("name", ["config.json", "weights.safetensors"])
def test_a_file_that_is_cut_short_is_named(name, reader_folder, tmp_path):
    file = shutil.copytree(reader_folder, tmp_path / "model") / name
    file.write_bytes(file.read_bytes()[:100])
    with pytest.raises(ModelError, match=name):
        clstance.load(file.parent)
