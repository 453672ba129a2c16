"""The blocking client."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

import grpc

from clstance.client.connection import Connection
from clstance.client.messages import Exchange, ModelInfo, ServerError, cross_calls, read_models
from clstance.items import FramingResult, StanceResult
from clstance.v1 import inference_pb2 as pb
from clstance.wire import DEFAULT_EVIDENCE, FRAMING, STANCE, Schema

Items = Iterable[Sequence[Any]]


class Client(Connection):
    """Calls a server, and returns what `clstance.load(...)` would. Threads may share one.

    A bad item gets `result.error`; a call that fails as a whole raises `ServerError`.
    `Connection` describes the arguments.
    """

    _grpc = grpc

    def predict_stance(
        self, pairs: Items, model: str | None = None, max_evidence: int = DEFAULT_EVIDENCE
    ) -> list[StanceResult]:
        """One result for each `(claim, document)`."""
        return self._predict(STANCE, list(pairs), model, max_evidence)

    def predict_framing(self, articles: Items, model: str | None = None) -> list[FramingResult]:
        """One result for each `(title, body)` or `(title, body, language)`."""
        return self._predict(FRAMING, list(articles), model, None)

    def stream_stance(
        self, pairs: Items, model: str | None = None, max_evidence: int = DEFAULT_EVIDENCE
    ) -> Iterator[StanceResult]:
        """Yields results in order, while another thread reads a bounded way ahead in `pairs`."""
        return self._stream(Exchange(STANCE, model, max_evidence), pairs)

    def stream_framing(self, articles: Items, model: str | None = None) -> Iterator[FramingResult]:
        """As `stream_stance`, for articles."""
        return self._stream(Exchange(FRAMING, model, None), articles)

    def cross_stance(
        self,
        claims: Iterable[str],
        documents: Iterable[str],
        model: str | None = None,
        max_evidence: int = 0,
    ) -> Iterator[tuple[int, int, StanceResult]]:
        """Yields `(claim index, document index, result)` for every pair, in no promised order."""
        delivered = 0
        for cross in cross_calls(claims, documents, model, max_evidence):
            call = self._call("CrossStance", cross.request)
            try:
                for response in call:
                    yield from cross.read(response)
                    delivered += len(response.results)
            except grpc.RpcError as error:
                raise ServerError.of(error, self.address, delivered) from None
            finally:
                call.cancel()

    def list_models(self) -> list[ModelInfo]:
        return read_models(self._unary("ListModels", pb.ListModelsRequest()))

    def wait_until_ready(self, timeout: float = 60) -> None:
        """Returns once a server reports SERVING."""
        self._unary("ListModels", pb.ListModelsRequest(), timeout=timeout, wait_for_ready=True)

    def close(self) -> None:
        self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _unary(self, method: str, request: Any, **options: Any) -> Any:
        try:
            return self._call(method, request, **options)
        except grpc.RpcError as error:
            raise ServerError.of(error, self.address) from None

    def _predict(
        self, schema: Schema, items: list[Any], model: str | None, max_evidence: int | None
    ) -> list[Any]:
        exchange = Exchange(schema, model, max_evidence)
        if (request := exchange.single_request(items)) is not None:
            return exchange.read(self._unary(schema.predict_method, request))
        return list(self._stream(Exchange(schema, model, max_evidence), items))

    def _stream(self, exchange: Exchange, items: Items) -> Iterator[Any]:
        changed = threading.Condition()
        threading.Thread(target=_feed, args=(exchange, changed, items), daemon=True).start()
        call = self._call(exchange.schema.stream_method, _requests(exchange, changed))
        try:
            for response in call:
                with changed:
                    results = exchange.read(response)
                    changed.notify_all()
                yield from results
            exchange.finish()
        except grpc.RpcError as error:
            raise ServerError.of(error, self.address, exchange.delivered) from None
        finally:
            call.cancel()
            _end(exchange, changed)


def _feed(exchange: Exchange, changed: threading.Condition, items: Items) -> None:
    try:
        for item in items:
            with changed:
                changed.wait_for(exchange.may_add)
                if exchange.ended:
                    return
                exchange.add(item)
                changed.notify_all()
    except BaseException as error:
        exchange.failure = error  # raised in the caller's thread, after the earlier results
    finally:
        _end(exchange, changed)


def _requests(exchange: Exchange, changed: threading.Condition) -> Iterator[Any]:
    while True:
        with changed:
            changed.wait_for(exchange.may_take)
            request = exchange.take()
            changed.notify_all()
        if request is None:
            return
        yield request


def _end(exchange: Exchange, changed: threading.Condition) -> None:
    with changed:
        exchange.ended = True
        changed.notify_all()
