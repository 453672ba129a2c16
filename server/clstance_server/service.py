"""The Inference service. This is the one place where errors become status codes."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import Any

import grpc
from grpc.aio import ServicerContext

from clstance import wire
from clstance.errors import ClstanceError, InputError, LimitError
from clstance.v1 import inference_pb2 as pb
from clstance_server import metrics, responses
from clstance_server.admission import Allowance, Cost
from clstance_server.errors import UnavailableError
from clstance_server.logs import log_exception
from clstance_server.models import Models
from clstance_server.requests import Request, read_cross, read_request
from clstance_server.security import Security
from clstance_server.settings import Settings
from clstance_server.stream import Stream
from clstance_server.work import Call

QUEUE_BATCHES = 64  # the default --queue-tokens, in batches for each device

Method = Callable[[ServicerContext, Call], Awaitable[bytes | None]]


class Service:
    def __init__(self, settings: Settings, models: Models, security: Security) -> None:
        self._settings = settings
        self._models = models
        self._security = security
        self._opened = asyncio.Event()
        self._stopping = False
        self._streams: set[Stream] = set()
        metrics.STREAMS.set_function(lambda: len(self._streams))

    def open(self) -> None:
        """Starts answering. Calls that came while the models were loading have waited for this."""
        batch = max(m.batch_tokens * len(m.replicas) for m in self._models.served.values())
        tokens = self._settings.queue_tokens or QUEUE_BATCHES * batch
        limit = Cost(self._settings.queue_bytes, tokens)
        self._for_unary, self._for_streams = Allowance("unary", limit), Allowance("stream", limit)
        self._opened.set()

    def stop(self) -> None:
        """Accepts no more work."""
        self._stopping = True
        self._opened.set()
        for stream in self._streams:
            stream.stop()

    def handler(self) -> grpc.GenericRpcHandler:
        # Every method is registered as taking a stream of raw bytes, which is the same on the wire.
        # Nothing is then read before the caller is known, and a parse error is ours to report.
        unary, stream = grpc.stream_unary_rpc_method_handler, grpc.stream_stream_rpc_method_handler
        methods: dict[str, tuple[Any, Method]] = {
            "CrossStance": (stream, self._cross),
            "ListModels": (unary, self._list_models),
        }
        for schema in wire.STANCE, wire.FRAMING:
            methods[schema.predict_method] = unary, partial(self._predict, schema)
            methods[schema.stream_method] = stream, partial(self._stream, schema)
        handlers = {name: kind(self._guard(name, run)) for name, (kind, run) in methods.items()}
        return grpc.method_handlers_generic_handler(wire.SERVICE, handlers)

    def _guard(self, name: str, method: Method) -> Callable[..., Awaitable[bytes | None]]:
        seconds = metrics.REQUEST_SECONDS.labels(name)

        async def handle(_: object, context: ServicerContext) -> bytes | None:
            started, call, code = time.monotonic(), Call(context.time_remaining()), "OK"
            try:
                self._security.authenticate(context)
                await self._opened.wait()
                self._refuse_if_stopping()
                return await method(context, call)
            except ClstanceError as error:
                code, message = error.code, str(error)
            except (asyncio.CancelledError, grpc.aio.InternalError):  # the call is over already
                expired = time.monotonic() > call.deadline - 0.005
                code = "DEADLINE_EXCEEDED" if expired else "CANCELLED"
                raise
            except Exception as error:
                log_exception("call_failed", f"{name} failed", error)
                code, message = "INTERNAL", "the server failed; its log says where"
            finally:
                call.abandon()
                metrics.REQUESTS.labels(name, code).inc()
                seconds.observe(time.monotonic() - started)
            return await context.abort(grpc.StatusCode[code], message)

        return handle

    def _refuse_if_stopping(self) -> None:
        if self._stopping:
            raise UnavailableError("the server is stopping")

    async def _predict(self, schema: wire.Schema, context: ServicerContext, call: Call) -> bytes:
        most = self._settings.message_items
        request = read_request(await _only_message(context), schema, self._models, most, unary=True)
        held = self._for_unary.take(request.cost)
        try:
            answers = [request.submit(call, part).answer for part in request.parts]
            head = responses.header(request.model)
            return b"".join([head, *[chunk for answer in answers for chunk in await answer]])
        finally:
            self._for_unary.release(held)

    async def _stream(self, schema: wire.Schema, context: ServicerContext, call: Call) -> None:
        async def requests() -> AsyncIterator[Request]:
            while (raw := await context.read()) is not grpc.aio.EOF:
                yield read_request(raw, schema, self._models, self._settings.message_items)

        await self._run_stream(context, call, requests(), duplex=True)

    async def _cross(self, context: ServicerContext, call: Call) -> None:
        async def requests() -> AsyncIterator[Request]:
            most = self._settings.message_items
            for request in read_cross(await _only_message(context), self._models, most):
                yield request
                await asyncio.sleep(0)  # making tiles never waits, and others need the loop

        await self._run_stream(context, call, requests(), duplex=False)

    async def _run_stream(
        self, context: ServicerContext, call: Call, requests: AsyncIterator[Request], duplex: bool
    ) -> None:
        if len(self._streams) >= self._settings.max_streams:
            raise LimitError(f"the server has its limit of {len(self._streams):,} open streams")
        stream = Stream(context, call, self._for_streams, self._settings, duplex)
        self._streams.add(stream)
        try:
            await stream.run(requests)
        finally:
            self._streams.remove(stream)

    async def _list_models(self, context: ServicerContext, call: Call) -> bytes:
        await _only_message(context)
        limits = {
            name: getattr(self._settings, name) for name in pb.Limits.DESCRIPTOR.fields_by_name
        }
        response = pb.ListModelsResponse(limits=limits)
        for model in self._models.served.values():
            response.models.add(
                name=model.name,
                task=model.task,
                version=model.version,
                labels=model.labels,
                is_default=model is self._models.default(model.task),
            )
        return response.SerializeToString()


async def _only_message(context: ServicerContext) -> bytes:
    if (raw := await context.read()) is grpc.aio.EOF:
        raise InputError("the call had no request, or one past the limit on a message's size")
    return raw
