import pytest

import clstance
from clstance.config import MemnetConfig
from clstance.errors import InputError
from clstance.folder import write_model
from clstance.models import build_model
from clstance.predictors import predictor_for
from clstance.text.word_vectors import WordVectors


def vec(tmp_path, text, name="en.vec"):
    (tmp_path / name).write_bytes(text.encode())
    return tmp_path / name


@pytest.mark.parametrize(
    "text",
    [
        "2 2\nBridge 1 2\nriver 3 4\n",
        "Bridge 1 2\nriver 3 4",
        "\ufeff2 2\r\nBridge 1 2 \r\nriver 3 4\r\n\r\n",
    ],
)
def test_a_file_is_read_with_or_without_its_header(tmp_path, text):
    vectors = WordVectors.read([vec(tmp_path, text)], fold=True)
    ids = vectors.encode(["river bridge"]).values
    assert vectors.table[ids].tolist() == [[3, 4], [1, 2]]


@pytest.mark.parametrize("end", ["river 3", "river 3 -", "riv"])
def test_a_last_line_that_is_cut_short_is_left_out_with_a_warning(tmp_path, caplog, end):
    vectors = WordVectors.read([vec(tmp_path, f"2 2\nbridge 1 2\n{end}")], fold=True)
    assert list(vectors.ids) == ["bridge"]
    assert "line 3 is cut short" in caplog.text


def test_a_bad_line_in_the_middle_is_named(tmp_path):
    with pytest.raises(InputError, match="line 2: expected a word and 2 numbers"):
        WordVectors.read([vec(tmp_path, "2 2\nbridge 1\nriver 3 4\n")], fold=True)


def test_a_saved_model_no_longer_needs_its_vector_files(tmp_path):
    files = [vec(tmp_path, "bridge 1 2 0\n"), vec(tmp_path, "puente 1 2 1\n", "es.vec")]
    model = build_model(MemnetConfig(vector_files=files, lstm_width=4, cnn_maps=3))
    pairs = [("puente Varnholt", "bridge in Varnholt")]
    expected = predictor_for(model, "cpu").predict(pairs)
    write_model(model, tmp_path / "model")
    for file in files:
        file.unlink()
    assert clstance.load(tmp_path / "model", "cpu").predict(pairs) == expected
