"""gRPC's own health and reflection services, fitted to this server."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection, reflection_pb2_grpc

from clstance import wire
from clstance_server.errors import UnauthenticatedError
from clstance_server.security import Security

_Status = health_pb2.HealthCheckResponse


class Health(health.aio.HealthServicer):
    """The status of the whole server, under the empty name and the Inference service's."""

    def __init__(self) -> None:
        super().__init__()
        self._closed = asyncio.Event()

    async def report(self, serving: bool) -> None:
        for name in "", wire.SERVICE:
            await self.set(name, _Status.SERVING if serving else _Status.NOT_SERVING)

    async def close(self) -> None:
        """Reports NOT_SERVING for good, and ends the watches once they have had time to say so."""
        await self.enter_graceful_shutdown()
        asyncio.get_running_loop().call_later(0.2, self._closed.set)

    async def Watch(self, request: Any, context: grpc.aio.ServicerContext) -> None:
        # A watch never ends by itself, and would hold every shutdown for the whole grace period.
        watch = asyncio.create_task(super().Watch(request, context))
        try:
            await self._closed.wait()
        finally:
            watch.cancel()
            await asyncio.gather(watch, return_exceptions=True)


class _Reflection(reflection.aio.ReflectionServicer):
    def __init__(self, security: Security) -> None:
        super().__init__([wire.SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME])
        self._security = security

    async def ServerReflectionInfo(
        self, requests: Any, context: grpc.aio.ServicerContext
    ) -> AsyncIterator[Any]:
        try:
            self._security.authenticate(context)
        except UnauthenticatedError as error:
            await context.abort(grpc.StatusCode[error.code], str(error))
        async for response in super().ServerReflectionInfo(requests, context):
            yield response


def add_standard_services(server: grpc.aio.Server, status: Health, security: Security) -> None:
    health_pb2_grpc.add_HealthServicer_to_server(status, server)
    reflection_pb2_grpc.add_ServerReflectionServicer_to_server(_Reflection(security), server)
