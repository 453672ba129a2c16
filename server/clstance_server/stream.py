"""One streaming call: requests are taken while earlier answers are still being written."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial

import grpc

from clstance.errors import LimitError
from clstance_server import responses
from clstance_server.admission import Allowance, Cost
from clstance_server.errors import UnavailableError
from clstance_server.logs import log
from clstance_server.requests import Request
from clstance_server.settings import Settings
from clstance_server.work import Call

# What an answer holds beside its bytes, so that unread empty responses are bounded too.
ANSWER_BYTES = 256

_Answer = tuple[bytes, list[asyncio.Future[list[bytes]]]]


class Stream:
    """With `duplex`, the requests come from the client; without, from one that is accepted."""

    def __init__(
        self,
        context: grpc.aio.ServicerContext,
        call: Call,
        allowance: Allowance,
        settings: Settings,
        duplex: bool,
    ) -> None:
        self._context = context
        self._call = call
        self._allowance = allowance
        self._settings = settings
        self._duplex = duplex
        # In order: answers, then a fault or None.
        self._answers: asyncio.Queue[_Answer | Exception | None] = asyncio.Queue()
        self._unread_bytes = 0
        self._written = asyncio.Event()
        self._writing_since: float | None = None
        self._stopping = self._submitting = False

    async def run(self, requests: AsyncIterator[Request]) -> None:
        self._reader = asyncio.create_task(self._read(requests))
        try:
            await self._write()
        finally:
            self._reader.cancel()

    def stop(self) -> None:
        """Takes no more requests. Those already taken are answered, then the call ends."""
        if self._duplex:
            self._stopping = True
            if not self._submitting and self._reader.cancel():
                self._answers.put_nowait(_stopping())

    async def _read(self, requests: AsyncIterator[Request]) -> None:
        try:
            async for request in requests:
                self._submitting = True
                await self._submit(request)
                self._submitting = False
                del request  # or an idle stream would keep a replaced model in memory
                if self._stopping:
                    raise _stopping()
                if not await self._wait_for_client():
                    return await self._give_up()
            self._answers.put_nowait(None)
        except Exception as error:
            self._answers.put_nowait(error)

    async def _submit(self, request: Request) -> None:
        answers = []
        for part in request.parts:
            held = await self._allowance.wait(part.cost)
            answer = request.submit(self._call, part).answer
            answer.add_done_callback(partial(self._on_answer, held))
            answers.append(answer)
        self._unread_bytes += ANSWER_BYTES
        self._answers.put_nowait((responses.header(request.model), answers))

    def _on_answer(self, held: Cost, answer: asyncio.Future[list[bytes]]) -> None:
        self._allowance.release(held)
        if not answer.cancelled() and not answer.exception():
            self._unread_bytes += sum(map(len, answer.result()))

    async def _wait_for_client(self) -> bool:
        """Waits for room in the buffer. False if the client seems to be stuck in a write."""
        patience = self._settings.stall_seconds
        while self._unread_bytes > self._settings.stream_buffer_bytes:
            blocked = time.monotonic() - (self._writing_since or time.monotonic())
            if self._duplex and blocked >= patience:
                return False
            self._written.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(patience - blocked if self._duplex else None):
                    await self._written.wait()
        return True

    async def _give_up(self) -> None:
        message = (
            f"more than {self._settings.stream_buffer_bytes:,} bytes of results went unread for "
            f"{self._settings.stall_seconds:g} s; read responses while writing requests"
        )
        log("stream_stalled", f"Ended a stream: {message}", logging.WARNING)
        while not self._answers.empty():
            self._answers.get_nowait()
        self._answers.put_nowait(LimitError(message))
        self._call.abandon()
        # The client sees the status only once it reads, and reads only once its writes are taken.
        while await self._context.read() is not grpc.aio.EOF:
            pass

    async def _write(self) -> None:
        while (answer := await self._answers.get()) is not None:
            if isinstance(answer, Exception):
                raise answer
            head, pieces = answer
            chunks = [chunk for piece in pieces for chunk in await piece]
            for response in responses.join(head, chunks):
                self._writing_since = time.monotonic()
                await self._context.write(response)
                self._written.set()
            self._writing_since = None
            self._unread_bytes -= ANSWER_BYTES + sum(map(len, chunks))


def _stopping() -> UnavailableError:
    return UnavailableError("the server is stopping; send the unanswered items to another")
