"""The asyncio client."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Sequence
from typing import Any, Self

import grpc

from clstance.client.connection import Connection
from clstance.client.messages import Exchange, ModelInfo, ServerError, cross_calls, read_models
from clstance.items import FramingResult, StanceResult
from clstance.v1 import inference_pb2 as pb
from clstance.wire import DEFAULT_EVIDENCE, FRAMING, STANCE, Schema

Items = Iterable[Sequence[Any]] | AsyncIterable[Sequence[Any]]


class AsyncClient(Connection):
    """`Client` for asyncio. Create it inside the event loop. Items may be async iterables."""

    _grpc = grpc.aio

    async def predict_stance(
        self, pairs: Items, model: str | None = None, max_evidence: int = DEFAULT_EVIDENCE
    ) -> list[StanceResult]:
        return await self._predict(STANCE, pairs, model, max_evidence)

    async def predict_framing(
        self, articles: Items, model: str | None = None
    ) -> list[FramingResult]:
        return await self._predict(FRAMING, articles, model, None)

    def stream_stance(
        self, pairs: Items, model: str | None = None, max_evidence: int = DEFAULT_EVIDENCE
    ) -> AsyncIterator[StanceResult]:
        return self._stream(Exchange(STANCE, model, max_evidence), pairs)

    def stream_framing(
        self, articles: Items, model: str | None = None
    ) -> AsyncIterator[FramingResult]:
        return self._stream(Exchange(FRAMING, model, None), articles)

    async def cross_stance(
        self,
        claims: Iterable[str],
        documents: Iterable[str],
        model: str | None = None,
        max_evidence: int = 0,
    ) -> AsyncIterator[tuple[int, int, StanceResult]]:
        delivered = 0
        for cross in cross_calls(claims, documents, model, max_evidence):
            call = self._call("CrossStance", cross.request)
            try:
                async for response in call:
                    for pair in cross.read(response):
                        yield pair
                    delivered += len(response.results)
            except grpc.RpcError as error:
                raise ServerError.of(error, self.address, delivered) from None
            finally:
                call.cancel()

    async def list_models(self) -> list[ModelInfo]:
        return read_models(await self._unary("ListModels", pb.ListModelsRequest()))

    async def wait_until_ready(self, timeout: float = 60) -> None:
        request = pb.ListModelsRequest()
        await self._unary("ListModels", request, timeout=timeout, wait_for_ready=True)

    async def close(self) -> None:
        await self._channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _unary(self, method: str, request: Any, **options: Any) -> Any:
        try:
            return await self._call(method, request, **options)
        except grpc.RpcError as error:
            raise ServerError.of(error, self.address) from None

    async def _predict(
        self, schema: Schema, source: Items, model: str | None, max_evidence: int | None
    ) -> list[Any]:
        items = [item async for item in _each(source)]
        exchange = Exchange(schema, model, max_evidence)
        if (request := exchange.single_request(items)) is not None:
            return exchange.read(await self._unary(schema.predict_method, request))
        results = self._stream(Exchange(schema, model, max_evidence), items)
        return [result async for result in results]

    async def _stream(self, exchange: Exchange, items: Items) -> AsyncIterator[Any]:
        changed, accepted = asyncio.Event(), asyncio.Event()
        feeder = asyncio.create_task(_feed(exchange, changed, items))
        call = self._call(exchange.schema.stream_method, _requests(exchange, changed, accepted))
        try:
            async for response in call:
                accepted.set()
                results = exchange.read(response)
                changed.set()
                for result in results:
                    yield result
            exchange.finish()
        except grpc.RpcError as error:
            raise ServerError.of(error, self.address, exchange.delivered) from None
        finally:
            call.cancel()
            feeder.cancel()
            exchange.ended = True  # gRPC's writing task may be waiting in `_requests`
            accepted.set()
            changed.set()


async def _each(items: Items) -> AsyncIterator[Any]:
    if isinstance(items, AsyncIterable):
        async for item in items:
            yield item
    else:
        for item in items:
            yield item


async def _until(condition: Callable[[], bool], changed: asyncio.Event) -> None:
    while not condition():
        changed.clear()
        await changed.wait()


async def _feed(exchange: Exchange, changed: asyncio.Event, items: Items) -> None:
    try:
        async for item in _each(items):
            await _until(exchange.may_add, changed)
            exchange.add(item)
            changed.set()
    except Exception as error:
        exchange.failure = error  # raised in the caller's task, after the earlier results
    finally:
        exchange.ended = True
        changed.set()


async def _requests(
    exchange: Exchange, changed: asyncio.Event, accepted: asyncio.Event
) -> AsyncIterator[Any]:
    # grpc.aio loses a call's status if a write is under way when it ends. An empty request goes
    # first, alone, so that a wrong token or model is reported as that.
    yield exchange.empty_request()
    await accepted.wait()
    while True:
        await _until(exchange.may_take, changed)
        request = exchange.take()
        changed.set()
        if request is None:
            return
        yield request
