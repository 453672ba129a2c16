"""What both clients need to reach a server: a channel, credentials, retries and balancing."""

import json
import os
import re
from pathlib import Path
from typing import Any

import grpc

from clstance.errors import InputError
from clstance.v1.inference_pb2_grpc import InferenceStub
from clstance.wire import SERVICE

# gRPC never repeats a call once a response has arrived, so no result is delivered twice.
SERVICE_CONFIG = {
    "loadBalancingConfig": [{"round_robin": {}}],
    "healthCheckConfig": {"serviceName": SERVICE},
    "methodConfig": [
        {
            "name": [{"service": SERVICE}],
            "retryPolicy": {
                "maxAttempts": 5,
                "initialBackoff": "0.1s",
                "maxBackoff": "2s",
                "backoffMultiplier": 2,
                # A server that is stopping cancels the calls that it has not yet looked at.
                "retryableStatusCodes": ["UNAVAILABLE", "CANCELLED"],
            },
        }
    ],
}

_LOOPBACK = re.compile(r"unix:.*|(localhost|127(\.\d+){3}|\[::1\]):\d+")

File = str | os.PathLike[str] | None


class Connection:
    """A channel to one server or to several replicas.

    `address` is `host:port`, or any gRPC target. `token`, `ca_file`, `cert_file` and `key_file`
    default to the variables CLSTANCE_TOKEN, CLSTANCE_CA_FILE, CLSTANCE_CERT_FILE and
    CLSTANCE_KEY_FILE. TLS is used when one of the files is given, or when a token would
    otherwise leave this machine in the clear; `tls` overrides that. `timeout` is the deadline
    of each call in seconds, a whole stream being one call.
    """

    _grpc: Any  # the module that opens the channel

    def __init__(
        self,
        address: str = "localhost:50051",
        *,
        token: str | None = None,
        tls: bool | None = None,
        ca_file: File = None,
        cert_file: File = None,
        key_file: File = None,
        timeout: float | None = None,
        service_config: dict[str, Any] = SERVICE_CONFIG,
    ) -> None:
        token = (token or os.environ.get("CLSTANCE_TOKEN", "")).strip()
        if not (token.isascii() and token.isprintable()):
            raise InputError("the token must be printable ASCII")
        ca, cert, key = _pem("ca", ca_file), _pem("cert", cert_file), _pem("key", key_file)
        if bool(cert) != bool(key):
            raise InputError("cert_file and key_file must be given together")
        local = bool(_LOOPBACK.fullmatch(address))
        if tls is None:
            tls = bool(ca or cert or (token and not local))
        options = [
            ("grpc.service_config", json.dumps(service_config)),
            ("grpc.enable_http_proxy", int(not local)),
            # Without pings, a call to a machine that has vanished waits for ever.
            ("grpc.keepalive_time_ms", 60_000),
            ("grpc.http2.max_pings_without_data", 0),
            # The default grows to two minutes, long after a restarted server is back.
            ("grpc.max_reconnect_backoff_ms", 5_000),
        ]
        if tls:
            credentials = grpc.ssl_channel_credentials(ca, key, cert)
            self._channel = self._grpc.secure_channel(address, credentials, options)
        else:
            self._channel = self._grpc.insecure_channel(address, options)
        self.address = address
        self._stub = InferenceStub(self._channel)
        metadata = (("authorization", f"Bearer {token}"),) if token else None
        self._call_options = {"timeout": timeout, "metadata": metadata}

    def _call(self, method: str, request: Any, **options: Any) -> Any:
        return getattr(self._stub, method)(request, **self._call_options | options)


def _pem(kind: str, path: File) -> bytes | None:
    path = path or os.environ.get(f"CLSTANCE_{kind.upper()}_FILE")
    try:
        return Path(path).read_bytes() if path else None
    except OSError as error:
        raise InputError(f"cannot read {kind}_file {path}: {error.strerror}") from None
