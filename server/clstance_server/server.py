"""The life of the server process: listen, load, serve, reload, stop."""

import asyncio
import gc
import logging
import os
import signal
import socket
import sys
import time
from typing import Any, NoReturn

import grpc
import prometheus_client
import uvloop

from clstance.errors import InputError
from clstance_server.logs import configure_logs, log, log_exception
from clstance_server.models import Models
from clstance_server.security import Security, resolve
from clstance_server.service import Service
from clstance_server.settings import Settings
from clstance_server.standard import Health, add_standard_services

PENDING_CALLS = 20_000
NOTICE_SECONDS = 0.3


def run(settings: Settings) -> NoReturn:
    """Serves until a signal or a failure ends the process. Raises if it cannot start."""
    configure_logs()

    async def main() -> NoReturn:
        status = await Server(settings).run()
        # The interpreter's own exit would wait for a thread that is loading or hung, and can
        # crash under one that is computing.
        logging.shutdown()
        sys.stdout.flush()
        os._exit(status)

    uvloop.run(main())
    raise AssertionError("unreachable")


class Server:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._loop = asyncio.get_running_loop()
        self._exit_status: asyncio.Future[int] = self._loop.create_future()
        self._reload_wanted = asyncio.Event()
        self._security = Security(settings)
        self._security.check_exposure()
        self._models = Models(settings, self._on_thread_death)
        self._service = Service(settings, self._models, self._security)
        self._health = Health()
        self._grpc = grpc.aio.server(
            handlers=[self._service.handler()],
            options=[
                ("grpc.so_reuseport", 0),  # or a second server would silently share the port
                ("grpc.max_receive_message_length", settings.message_bytes),
                # gRPC cancels, with no reason given, the calls that wait for the event loop beyond
                # this number. Its own 1,000 is a mere burst, which admission should answer.
                ("grpc.server.max_pending_requests", PENDING_CALLS),
                ("grpc.server.max_pending_requests_hard_limit", PENDING_CALLS),
                # Clients look for new replicas only when a connection ends. Open calls go on.
                ("grpc.max_connection_age_ms", int(settings.connection_seconds * 1000)),
                # Pings free the streams of clients that have vanished, and clients may ping too.
                ("grpc.keepalive_time_ms", 60_000),
                ("grpc.keepalive_permit_without_calls", 1),
                ("grpc.http2.max_pings_without_data", 0),
                ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
            ],
        )
        add_standard_services(self._grpc, self._health, self._security)

    async def run(self) -> int:
        for number in signal.SIGTERM, signal.SIGINT:
            self._loop.add_signal_handler(number, self._on_stop_signal, number)
        self._loop.add_signal_handler(signal.SIGHUP, self._reload_wanted.set)
        # Listening comes first, so that a taken port fails at once and probes get an answer.
        await self._health.report(serving=False)
        address, metrics_port = self._listen(), self._listen_for_metrics()
        await self._grpc.start()
        serving = asyncio.create_task(self._serve(address, metrics_port))
        endings: list[asyncio.Future[Any]] = [serving, self._exit_status]
        await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
        if serving.done():  # it only ever ends by raising
            await self._grpc.stop(None)
            serving.result()
        serving.cancel()
        return await self._stop(self._exit_status.result())

    def _listen(self) -> str:
        host, port = self._settings.host.strip("[]"), self._settings.port
        first = resolve(host)[0]
        host = f"[{host}]" if ":" in host else host
        family = socket.AF_INET6 if first.version == 6 else socket.AF_INET
        try:
            socket.create_server((str(first), port), family=family).close()  # gRPC hides the cause
            if credentials := self._security.credentials():
                return f"{host}:{self._grpc.add_secure_port(f'{host}:{port}', credentials)}"
            return f"{host}:{self._grpc.add_insecure_port(f'{host}:{port}')}"
        except (OSError, RuntimeError) as error:
            raise _cannot_listen(host, port, error, "--port") from None

    def _listen_for_metrics(self) -> int | None:
        host, port = self._settings.metrics_host, self._settings.metrics_port
        if port is None:
            return None
        try:
            return prometheus_client.start_http_server(port, host)[0].server_port
        except OSError as error:
            raise _cannot_listen(host, port, error, "--metrics-port") from None

    async def _serve(self, address: str, metrics_port: int | None) -> None:
        threads = await self._models.load()
        # A full collection over torch's objects would stop every call for a tenth of a second.
        gc.collect()
        gc.freeze()
        self._service.open()
        await self._health.report(serving=True)
        fields = {"address": address, "metrics_port": metrics_port, "threads": threads}
        log("serving", f"Serving on {address}", logging.INFO, **fields)
        await asyncio.gather(self._watch_for_hangs(), self._reload_on_request())

    async def _watch_for_hangs(self) -> None:
        limit = self._settings.hang_seconds
        while True:
            await asyncio.sleep(min(1, limit / 4))
            for stage in self._models.stages:
                if stage.busy_seconds() > limit:
                    message = f"A batch has held the {stage.name} thread for over {limit:g} s"
                    log("thread_hung", f"{message} (--hang-seconds)", logging.ERROR)
                    return self._end(1)

    async def _reload_on_request(self) -> None:
        while await self._reload_wanted.wait():
            self._reload_wanted.clear()
            try:
                self._security.reload()
            except InputError as error:
                log("reload_failed", f"Kept the old secrets: {error}", logging.ERROR)
            gc.unfreeze()  # or a replaced model could never be collected
            await self._models.reload()
            gc.freeze()
            log("reloaded", "Finished reloading")

    def _on_thread_death(self, error: BaseException) -> None:
        log_exception("thread_died", "A model thread died", error)
        self._loop.call_soon_threadsafe(self._end, 1)

    def _on_stop_signal(self, number: int) -> None:
        if self._exit_status.done() and number == signal.SIGINT:
            os._exit(128 + number)  # a second Ctrl-C does not wait
        self._end(0)

    def _end(self, status: int) -> None:
        if not self._exit_status.done():
            self._exit_status.set_result(status)

    async def _stop(self, status: int) -> int:
        grace = 1 if status else self._settings.grace_seconds
        log("stopping", f"Stopping: answering accepted work for up to {grace:g} s")
        self._service.stop()
        await self._health.close()
        # gRPC cancels a call that arrives just as it stops, so let clients move elsewhere first.
        await asyncio.sleep(NOTICE_SECONDS)
        started = time.monotonic()
        await self._grpc.stop(grace)
        if time.monotonic() - started >= grace:
            log("grace_expired", "Cancelled the calls that were still open", logging.WARNING)
        return status


def _cannot_listen(host: str, port: int, error: Exception, flag: str) -> InputError:
    number = getattr(error, "errno", None) or 0
    cause = os.strerror(number).lower() if number > 0 else "the address cannot be bound"
    return InputError(f"cannot listen on {host}:{port}: {cause}; choose another {flag}")
