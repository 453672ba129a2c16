import pytest

from clstance_training.corpora import read_examples
from tests.training.small import EXAMPLES, small_recipe


@pytest.fixture(scope="session")
def english():
    return read_examples([EXAMPLES / "stance-en.jsonl"], "stance")


@pytest.fixture(scope="session")
def spanish():
    return read_examples([EXAMPLES / "stance-es.csv"], "stance")


@pytest.fixture(scope="session")
def articles():
    return read_examples([EXAMPLES / "framing.jsonl"], "framing")


@pytest.fixture(scope="session")
def sets_of(english, spanish, articles):
    return lambda kind: (articles,) if kind == "framing" else (english, spanish)


@pytest.fixture(scope="session")
def recipe(tiny_encoder):
    return lambda kind, **changes: small_recipe(kind, tiny_encoder, **changes)
