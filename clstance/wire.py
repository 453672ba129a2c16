"""Items and results as protobuf messages, for the server and the clients. No torch here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from clstance.items import Article, Evidence, FramingResult, ItemError, Pair, StanceResult, Task
from clstance.v1 import inference_pb2 as pb

SERVICE = "clstance.v1.Inference"
MIB = 1 << 20
MESSAGE_BYTES = 32 * MIB
MESSAGE_ITEMS = 4096
DEFAULT_EVIDENCE = 3


def write_stance(message: pb.StanceResult, result: StanceResult) -> None:
    if _write_common(message, result):
        message.stance = result.stance
        for text, score, start, end in result.evidence:
            message.evidence.add(text=text, score=score, start=start, end=end)


def write_framing(message: pb.FramingResult, result: FramingResult) -> None:
    if _write_common(message, result):
        message.frames.extend(result.frames)


def _write_common(
    message: pb.StanceResult | pb.FramingResult, result: StanceResult | FramingResult
) -> bool:
    """Writes what both tasks' results have, and says whether there is an answer to add."""
    if result.error:
        message.error.code, message.error.message = result.error
        return False
    probabilities = message.probabilities
    for label, probability in result.probabilities.items():
        probabilities[label] = probability
    message.truncated = result.truncated
    return True


def read_stance(message: pb.StanceResult, labels: Sequence[str]) -> StanceResult:
    if message.HasField("error"):
        return StanceResult(error=ItemError(message.error.code, message.error.message))
    evidence = [Evidence(e.text, e.score, e.start, e.end) for e in message.evidence]
    return StanceResult(message.stance, _ordered(message, labels), evidence, message.truncated)


def read_framing(message: pb.FramingResult, labels: Sequence[str]) -> FramingResult:
    if message.HasField("error"):
        return FramingResult(error=ItemError(message.error.code, message.error.message))
    return FramingResult(message.frames[:], _ordered(message, labels), message.truncated)


def _ordered(
    message: pb.StanceResult | pb.FramingResult, labels: Sequence[str]
) -> dict[str, float]:
    # A protobuf map has no order, and remote results should print as local ones do.
    probabilities = message.probabilities
    return {label: probabilities[label] for label in labels}


@dataclass(frozen=True)
class Schema:
    """All that differs between the two tasks on the wire."""

    task: Task
    predict_method: str
    stream_method: str
    item: Any
    result: Any
    request: Any
    response: Any
    read_item: Callable[[Any], Any]
    write_result: Callable[[Any, Any], None]
    read_result: Callable[[Any, Sequence[str]], Any]


STANCE = Schema(
    task="stance",
    predict_method="PredictStance",
    stream_method="StreamStance",
    item=Pair,
    result=StanceResult,
    request=pb.StanceRequest,
    response=pb.StanceResponse,
    read_item=lambda item: Pair(item.claim, item.document),
    write_result=write_stance,
    read_result=read_stance,
)
FRAMING = Schema(
    task="framing",
    predict_method="PredictFraming",
    stream_method="StreamFraming",
    item=Article,
    result=FramingResult,
    request=pb.FramingRequest,
    response=pb.FramingResponse,
    read_item=lambda item: Article(item.title, item.body, item.language or None),
    write_result=write_framing,
    read_result=read_framing,
)
