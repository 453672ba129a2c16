import numpy as np
import pytest
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from clstance.encoders import Source, load_tokenizer
from clstance.text.ragged import Ragged

WORDS = 200


def write_encoder(folder, family, width=64, heads=2):
    """A small random encoder whose weights are large enough for every part to matter."""
    vocabulary = ["[CLS]", "[PAD]", "[SEP]", "[UNK]", "a", *map(str, range(5, WORDS))]
    tokenizer = Tokenizer(models.WordPiece({w: i for i, w in enumerate(vocabulary)}))
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.add_special_tokens(vocabulary[:4])
    template = (
        processors.RobertaProcessing if family == "xlm-roberta" else processors.BertProcessing
    )
    tokenizer.post_processor = template(("[SEP]", 2), ("[CLS]", 0))
    config = transformers.AutoConfig.for_model(
        family,
        vocab_size=WORDS,
        hidden_size=width,
        num_hidden_layers=2,
        num_attention_heads=heads,
        intermediate_size=2 * width,
        max_position_embeddings=130,
        pad_token_id=1,
    )
    torch.manual_seed(0)
    model = transformers.AutoModel.from_config(config)
    for parameter in model.parameters():
        parameter.data += 0.08 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"))
    return Source(name=str(folder))


@pytest.fixture(scope="session")
def make_source(tmp_path_factory):
    return lambda *args, **kwargs: write_encoder(tmp_path_factory.mktemp("e"), *args, **kwargs)


@pytest.fixture(scope="session", params=["bert", "xlm-roberta", "deberta-v2"])
def source(request, make_source):
    return make_source(request.param)


@pytest.fixture(scope="session")
def bert_source(make_source):
    return make_source("bert")


@pytest.fixture(scope="session")
def make_rows():
    def make(source, lengths=(1, 7, 7, 60, 2, 123, 30)):
        """Pairs and single texts by turns."""
        tokenizer, random = load_tokenizer(source), np.random.default_rng(0)
        texts = [random.integers(4, WORDS, length) for length in lengths]
        return Ragged.of(
            [
                tokenizer.pair(ids[:3], ids[3:])
                if i % 2
                else tokenizer.singles(Ragged.of([ids]))[0]
                for i, ids in enumerate(texts)
            ]
        )

    return make


@pytest.fixture(
    params=[
        "cpu",
        pytest.param(
            "cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
        ),
    ]
)
def device(request):
    return torch.device(request.param)
