"""What a stock client gets back, for good items and bad."""

from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from hypothesis import example, given
from hypothesis import strategies as st

import clstance
from clstance.labels import FRAMES, STANCES
from clstance.v1 import inference_pb2 as pb
from clstance.wire import MIB, SERVICE
from tests.server.harness import CLAIM, DOCUMENT, fails_with, stance_request


def codes(response):
    return [result.error.code for result in response.results]


def close_to(result):
    return pytest.approx(dict(result.probabilities), abs=1e-4)


def test_stance_equals_the_local_model(server, reader):
    response = server.stub.PredictStance(stance_request(CLAIM))
    (result,), (local,) = response.results, reader.predict([(CLAIM, DOCUMENT)])
    assert (response.model, response.model_version) == ("reader", reader.version)
    assert (result.id, result.stance) == ("0", local.stance)
    assert dict(result.probabilities) == close_to(local)
    assert [e.text for e in result.evidence] == [e.text for e in local.evidence]


def test_framing_equals_the_local_model(server, framer):
    request = pb.FramingRequest(items=[{"id": "a", "title": CLAIM, "body": DOCUMENT}])
    (local,) = framer.predict([(CLAIM, DOCUMENT)])
    for response in (
        server.stub.PredictFraming(request),
        *server.stub.StreamFraming(iter([request])),
    ):
        assert response.results[0].frames == local.frames
        assert dict(response.results[0].probabilities) == close_to(local)


@pytest.mark.parametrize(("asked", "given"), [(None, 3), (0, 0), (2, 2), (2**32 - 1, 5)])
def test_max_evidence(server, asked, given):
    request = stance_request(CLAIM, document="A tax.\n\n" * 5, max_evidence=asked)
    assert len(server.stub.PredictStance(request).results[0].evidence) == given


def test_models_are_listed_and_chosen_by_name(server):
    listing = server.stub.ListModels(pb.ListModelsRequest())
    assert [(m.name, m.task, tuple(m.labels), m.is_default) for m in listing.models] == [
        ("reader", "stance", STANCES, True),
        ("framing", "framing", FRAMES, True),
        ("memnet", "stance", STANCES, False),
    ]
    assert (listing.limits.claim_chars, listing.limits.message_bytes) == (4000, 32 * MIB)
    response = server.stub.PredictStance(stance_request(CLAIM, model="memnet"))
    assert (response.model, response.model_version) == ("memnet", listing.models[2].version)
    with fails_with("INVALID_ARGUMENT", "is for framing"):
        server.stub.PredictStance(stance_request(CLAIM, model="framing"))


def test_a_client_cannot_load_a_model(server, reader_folder):
    for name in str(reader_folder), "stance", "x" * 100_000:
        with fails_with("NOT_FOUND", "it serves reader, framing, memnet"):
            server.stub.PredictStance(stance_request(CLAIM, model=name))


def test_the_proto_is_reflected(server):
    assert SERVICE in ProtoReflectionDescriptorDatabase(server.channel).get_services()


def test_a_bad_item_costs_no_other_its_result(server):
    response = server.stub.PredictStance(stance_request(*[CLAIM] * 3, "", *[CLAIM] * 4))
    assert codes(response) == [""] * 3 + ["INVALID_ARGUMENT"] + [""] * 4
    assert [bool(result.stance) for result in response.results].count(True) == 7
    assert response.results[3].error.message == "the claim is empty"


def test_nothing_to_read(server):
    assert not server.stub.PredictStance(stance_request()).results
    assert [len(r.results) for r in server.stub.StreamStance(iter([stance_request()]))] == [0]
    assert not list(server.stub.StreamStance(iter([])))
    response = server.stub.PredictStance(stance_request(" \t\n", "\u200b\x00"))
    assert codes(response) == ["INVALID_ARGUMENT"] * 2


def test_oversized_text_is_an_item_error(server):
    request = stance_request("a" * 4001, CLAIM, CLAIM)
    request.items[1].document = "a" * 1_000_001
    response = server.stub.PredictStance(request)
    assert codes(response) == ["RESOURCE_EXHAUSTED", "RESOURCE_EXHAUSTED", ""]
    assert "4,001 characters; the limit is 4,000" in response.results[0].error.message


@pytest.mark.parametrize("model", ["reader", "memnet"])
def test_neighbours_do_not_change_an_answer(server, model):
    answers = []
    for others in [], [CLAIM[::-1]], [CLAIM * 3]:
        request = stance_request(*others, CLAIM, model=model)
        answers.append(server.stub.PredictStance(request).results[-1])
    for answer in answers[1:]:
        assert dict(answer.probabilities) == close_to(answers[0])


def test_the_last_of_200_paragraphs_counts(server):
    filler = "The river is high.\n\n" * 199
    first, second = (
        server.stub.PredictStance(stance_request(CLAIM, document=filler + last)).results[0]
        for last in (CLAIM, "The tax closed.")
    )
    assert (first.evidence[0].text, first.truncated) == (CLAIM, False)
    assert first.probabilities != second.probabilities


def test_control_tokens_are_read_as_text(server):
    # Spaces split no word here, so the two differ only if the first is read as control tokens.
    response = server.stub.PredictStance(stance_request("a [SEP] [PAD]", "a [ SEP ] [ PAD ]"))
    assert dict(response.results[0].probabilities) == close_to(response.results[1])


def test_callers_with_the_same_ids_get_their_own_results(server, reader):
    claims = [f"{number} {CLAIM}" for number in range(50)]
    with ThreadPoolExecutor(50) as pool:
        responses = list(pool.map(server.stub.PredictStance, map(stance_request, claims)))
    for response, local in zip(
        responses, reader.predict((c, DOCUMENT) for c in claims), strict=True
    ):
        assert dict(response.results[0].probabilities) == pytest.approx(
            local.probabilities, abs=1e-5
        )


@pytest.mark.parametrize(("kind", "count"), [("reader", 90), ("memnet", 700)])
def test_cross_answers_every_pair_once(server, request, kind, count):
    local_model = clstance.load(request.getfixturevalue(f"{kind}_folder"), "cpu", "float32")
    claims = [f"{number} {CLAIM}" for number in range(count)] + [""]
    documents = [DOCUMENT, "The tax closed.", "Water."]
    request = pb.CrossStanceRequest(claims=claims, documents=documents, model=kind, max_evidence=1)
    pairs = [pair for response in server.stub.CrossStance(request) for pair in response.results]
    results = {(pair.claim_index, pair.document_index): pair.result for pair in pairs}
    assert len(pairs) == len(results) == (count + 1) * 3
    for claim, document, local in local_model.cross(claims, documents, 1):
        assert dict(results[claim, document].probabilities) == close_to(local)
        assert results[claim, document].HasField("error") == (claim == count)
        assert [e.text for e in results[claim, document].evidence] == [e[0] for e in local.evidence]
    assert not list(server.stub.CrossStance(pb.CrossStanceRequest(claims=claims)))


PROSE = st.text(st.characters(codec="utf-8") | st.sampled_from(list("ab .\n\r😀é字")), max_size=300)


@given(st.lists(st.tuples(PROSE, PROSE), max_size=4), st.sampled_from(["reader", "memnet"]))
@example([("a", "😀 a.\r\n\r\n\ufeffb 😀\x00 c")], "reader")
def test_any_unicode_gets_a_result_or_a_clear_error(server, pairs, model):
    items = [{"id": claim, "claim": claim, "document": document} for claim, document in pairs]
    response = server.stub.PredictStance(pb.StanceRequest(items=items, model=model))
    for (claim, document), result in zip(pairs, response.results, strict=True):
        assert result.id == claim
        if result.HasField("error"):
            assert (result.error.code, bool(result.error.message)) == ("INVALID_ARGUMENT", True)
        else:
            assert sum(result.probabilities.values()) == pytest.approx(1, abs=1e-4)
            assert result.evidence
            assert all(document[e.start : e.end] == e.text for e in result.evidence)


@given(PROSE, PROSE, st.text(st.characters(codec="utf-8"), max_size=8))
def test_any_unicode_article(server, title, body, language):
    request = pb.FramingRequest(items=[{"title": title, "body": body, "language": language}])
    (result,) = server.stub.PredictFraming(request).results
    assert result.error.code == "INVALID_ARGUMENT" or set(result.probabilities) == set(FRAMES)


VALID = stance_request(CLAIM).SerializeToString()
DAMAGED = st.builds(
    lambda at, patch: VALID[:at] + patch + VALID[at + len(patch) :],
    st.integers(0, len(VALID)),
    st.binary(max_size=3),
)
METHODS = [method.name for method in pb.DESCRIPTOR.services_by_name["Inference"].methods]


@given(st.binary(max_size=60) | DAMAGED, st.sampled_from(METHODS))
def test_any_bytes_get_a_result_or_a_clear_error(server, raw, method):
    call = server.channel.unary_stream(f"/{SERVICE}/{method}")(raw)
    try:
        list(call)
    except grpc.RpcError:
        assert call.details()
    assert call.code().name in {"OK", "INVALID_ARGUMENT", "NOT_FOUND"}


def test_a_stream_answers_what_came_before_a_bad_message(server):
    method = server.channel.stream_stream(f"/{SERVICE}/StreamStance")
    call = method(iter([VALID, VALID.replace(b"new", b"\xff\xfe\xfd"), VALID]))
    assert pb.StanceResponse.FromString(next(call)).results[0].stance
    with fails_with("INVALID_ARGUMENT", "UTF-8"):
        next(call)
