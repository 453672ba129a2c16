"""The text kernels against their definitions in Python and against `tokenizers`."""

import io
import sys
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import sentencepiece
import tokenizers
from huggingface_hub import try_to_load_from_cache
from hypothesis import given, settings
from hypothesis import strategies as st
from sentencepiece import sentencepiece_model_pb2

from clstance.config import RERANKER
from clstance.text import tfidf
from clstance.text.compiled import text_kernels
from clstance.text.passages import split_in_python, split_passages
from clstance.text.ragged import Ragged
from clstance.text.spelling import _CONTINUES, _role, fold_in_python, fold_spelling
from clstance.text.tokenizer import JsonTokenizer, LibraryUnigram, XlmrTokenizer

pytestmark = pytest.mark.skipif(text_kernels() is None, reason="needs the compiled kernels")

SENTENCES = [
    "The council approved the new bridge on Monday, for $4,000,000.",
    "El ayuntamiento aprobó el lunes la construcción del puente.",
    "Hội đồng đã phê duyệt cây cầu mới vào thứ Hai.",
    "Совет одобрил новый мост в понедельник.",
    "Το συμβούλιο ενέκρινε τη νέα γέφυρα.",
    "كانت الشاحنة محملة بالحديد عندما وافق المجلس على الجسر",
    "המועצה אישרה את הגשר החדש",
    "परिषद ने सोमवार को नए पुल को मंज़ूरी दी।",
    "পরিষদ সোমবার নতুন সেতু অনুমোদন করেছে।",
    "சபை புதிய பாலத்திற்கு ஒப்புதல் அளித்தது",
    "สภาอนุมัติสะพานใหม่เมื่อวันจันทร์",
    "市议会周一批准了新桥，造价四百万。",
    "議会は月曜日に新しい橋を承認した。",
    "의회는 월요일에 새 다리를 승인했다.",
    "ምክር ቤቱ አዲሱን ድልድይ አጸደቀ።",
    "ﬁne\u00a0Ｗide  \ttext\r\n😀 ᚠᚠ 𝒳",
]


def runs(pieces, most=40):
    return st.lists(st.sampled_from(pieces) | st.characters(codec="utf-8"), max_size=most).map(
        "".join
    )


@pytest.fixture(scope="module")
def model_file(tmp_path_factory):
    model, path = io.BytesIO(), tmp_path_factory.mktemp("pieces") / "sentencepiece.bpe.model"
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(SENTENCES[:-1] * 3),
        model_writer=model,
        vocab_size=400,
        hard_vocab_limit=False,
        minloglevel=3,
    )
    path.write_bytes(model.getvalue())
    return path


@pytest.fixture(scope="module")
def unigrams(model_file):
    return text_kernels().Unigram(model_file.read_bytes()), LibraryUnigram(model_file.read_bytes())


def rows(tokens):
    return [row.tolist() for row in tokens]


@settings(max_examples=200)
@given(texts=st.lists(runs([*" ".join(SENTENCES).split(), *" \n\0\u0301\u2581\u200b"]), max_size=4))
def test_pieces_equal_those_of_sentencepiece(unigrams, texts):
    compiled, library = (rows(Ragged(*unigram.encode(texts, 1))) for unigram in unigrams)
    assert compiled == library


def test_threads_change_nothing(unigrams):
    texts = [" ".join(SENTENCES[: n % 17]) for n in range(900)]
    expected = rows(Ragged(*unigrams[1].encode(texts, 1)))
    with ThreadPoolExecutor(3) as pool:
        for found in pool.map(unigrams[0].encode, [texts] * 3, [1, 2, 8]):
            assert rows(Ragged(*found)) == expected


def test_a_model_that_the_kernel_does_not_take_goes_to_the_library(tmp_path):
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(SENTENCES[:2]),
        model_prefix=str(tmp_path / "merges"),
        model_type="bpe",
        vocab_size=60,
        minloglevel=3,
    )
    library = sentencepiece.SentencePieceProcessor(model_file=str(tmp_path / "merges.model"))
    found = XlmrTokenizer(tmp_path / "merges.model").encode(SENTENCES[:1])
    assert rows(found) == [[piece + 1 for piece in library.encode(SENTENCES[0])]]


def as_json(model_file):
    """The same model as transformers converts it for XLM-R."""
    model = sentencepiece_model_pb2.ModelProto.FromString(model_file.read_bytes())
    controls = ["<s>", "<pad>", "</s>", "<unk>"]
    pieces = [(c, 0.0) for c in controls] + [(p.piece, p.score) for p in model.pieces[3:]]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.Unigram(pieces, 3))
    rules, splitters = model.normalizer_spec.precompiled_charsmap, tokenizers.pre_tokenizers
    tokenizer.normalizer = tokenizers.normalizers.Precompiled(rules)
    tokenizer.pre_tokenizer = splitters.Sequence(
        [splitters.WhitespaceSplit(), splitters.Metaspace()]
    )
    tokenizer.post_processor = tokenizers.processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    tokenizer.add_special_tokens(controls)
    tokenizer.save(str(model_file.with_name("tokenizer.json")))
    return model_file.with_name("tokenizer.json")


@pytest.mark.parametrize("vocabulary", ["tiny", "XLM-R"])
def test_ids_equal_those_of_tokenizers_in_many_scripts(model_file, vocabulary):
    files = model_file, as_json(model_file)
    if vocabulary == "XLM-R":
        files = [
            try_to_load_from_cache(RERANKER.name, f.name, None, RERANKER.revision) for f in files
        ]
        if not all(isinstance(file, str) for file in files):
            pytest.skip("the built-in encoder's tokenizer.json has not been downloaded")
    ours, theirs = XlmrTokenizer(Path(files[0])), JsonTokenizer(Path(files[1]))
    # Far into a text, the float32 sums of the sentencepiece library split the Arabic otherwise.
    texts = [*SENTENCES, " ".join(SENTENCES * 40), "", " ", "a </s><pad> <s> <unk>"]
    assert rows(ours.encode(texts)) == rows(theirs.encode(texts))
    assert ours.encode(texts).values.min() > 2
    assert ours.controls == theirs.controls


@given(cut=st.integers(1, 200_000), junk=st.binary(max_size=8))
def test_a_damaged_model_is_refused_or_still_safe(model_file, cut, junk):
    model = model_file.read_bytes()
    for damaged in model[:cut], model[:cut] + junk + model[cut + len(junk) :]:
        try:
            unigram = text_kernels().Unigram(damaged)
        except ValueError:
            continue
        assert unigram.encode(SENTENCES, 1)[0].max() < len(unigram)


@settings(max_examples=300)
@given(runs([*"aAeEİΣσς𝚺 اأىَُّٰٓٔـßЁ\u0301\u0307\u0323\u0308éｶﾞ가\u1100\u1161\u11a8ㅏୋৗেﷺ¨\u200b"]))
def test_folding_equals_its_definition(text):
    assert fold_spelling(text) == fold_in_python(text)


def test_only_continuing_characters_join_the_one_before():
    for character in map(chr, range(sys.maxunicode + 1)):
        if len(parts := unicodedata.decomposition(character).split()) == 2 and parts[0][0] != "<":
            second = chr(int(parts[1], 16))
            assert (
                _role(second) == _CONTINUES or unicodedata.normalize("NFC", character) != character
            )


def test_a_million_marks_can_be_folded():
    # Normalizing them as one run would take many minutes.
    assert len(fold_spelling("x" + "\u0301\u0323" * 500_000)) == 1_000_001


LINE_PARTS = [
    *"\n\n\r \t.:。”)桥\u2029\x85\x1c",
    "\r\n",
    "\n\n",
    "the bridge ",
    "x" * 30,
    "It is open. ",
]


@settings(max_examples=400)
@given(st.lists(st.tuples(runs(LINE_PARTS, 8), st.sampled_from([1, 2, 9, 90])), max_size=8))
def test_passages_equal_their_definition(parts):
    text = "".join(part * count for part, count in parts)
    assert split_passages(text) == split_in_python(text)


@given(st.lists(st.lists(st.integers(0, 9), max_size=12), max_size=5))
def test_weights_equal_their_definition(texts):
    tokens, idf = Ragged.of(texts), np.linspace(0.5, 5, 10, dtype=np.float32)
    compiled = tfidf.weigh(tokens, idf)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tfidf, "text_kernels", lambda: None)
        np.testing.assert_allclose(compiled.weights, tfidf.weigh(tokens, idf).weights, rtol=1e-5)
