"""`clstance serve`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from clstance_server.settings import Settings

MOST = 2**31 - 1  # gRPC and the proto hold limits in 32 bits


def _flag(name: str, help: str, **options: Any) -> Any:
    variable = f"CLSTANCE_{name.upper().replace('-', '_')}"
    return typer.Option(f"--{name}", help=help, envvar=variable, show_envvar=False, **options)


def _limit(name: str, help: str) -> Any:
    return _flag(name, help, min=1, max=MOST, metavar="N")


def _seconds(name: str, help: str) -> Any:
    return _flag(name, help, min=0.01, max=MOST // 1000, metavar="SECONDS")


def serve(
    host: Annotated[str, _flag("host", "The address to listen on.")] = Settings.host,
    port: Annotated[
        int, _flag("port", "0 picks a free one.", min=0, max=65535, metavar="PORT")
    ] = Settings.port,
    model: Annotated[
        list[str] | None,
        _flag(
            "model",
            "A folder, built-in or repository to serve; repeat for more. The first of each task "
            "is its default. Without this, the built-in models.",
            metavar="NAME=PATH",
        ),
    ] = None,
    device: Annotated[
        str, _flag("device", "auto, cpu, cuda, or a list such as cuda:0,cuda:1 for a replica each.")
    ] = Settings.device,
    precision: Annotated[
        str, _flag("precision", "auto, float32, float16, bfloat16, int16 or int8.")
    ] = Settings.precision,
    cache_bytes: Annotated[
        int, _flag("cache-bytes", "Each model's memory of recent texts.", min=0, metavar="N")
    ] = Settings.cache_bytes,
    metrics_port: Annotated[
        int | None,
        _flag("metrics-port", "Serve Prometheus metrics here.", min=0, max=65535, metavar="PORT"),
    ] = None,
    metrics_host: Annotated[
        str, _flag("metrics-host", "The address for metrics, which have no authentication.")
    ] = Settings.metrics_host,
    tls_cert: Annotated[Path | None, _flag("tls-cert", "A PEM certificate chain.")] = None,
    tls_key: Annotated[Path | None, _flag("tls-key", "Its PEM private key.")] = None,
    tls_client_ca: Annotated[
        Path | None, _flag("tls-client-ca", "Require client certificates signed by this CA.")
    ] = None,
    token_file: Annotated[
        Path | None,
        _flag("token-file", "Bearer tokens, one a line. CLSTANCE_TOKEN can hold one too."),
    ] = None,
    insecure: Annotated[
        bool, _flag("insecure", "Listen beyond loopback without TLS and authentication.")
    ] = False,
    claim_chars: Annotated[
        int, _limit("claim-chars", "The longest claim or title.")
    ] = Settings.claim_chars,
    document_chars: Annotated[
        int, _limit("document-chars", "The longest document or body.")
    ] = Settings.document_chars,
    message_bytes: Annotated[
        int, _limit("message-bytes", "The largest request.")
    ] = Settings.message_bytes,
    message_items: Annotated[
        int, _limit("message-items", "The most items in a request.")
    ] = Settings.message_items,
    queue_bytes: Annotated[
        int, _limit("queue-bytes", "Unanswered work, for unary calls and again for streams.")
    ] = Settings.queue_bytes,
    queue_tokens: Annotated[
        int | None, _limit("queue-tokens", "The same in tokens. Default: 64 batches a device.")
    ] = None,
    batch_tokens: Annotated[
        int | None, _limit("batch-tokens", "The size of a batch. Default: chosen for the device.")
    ] = None,
    max_streams: Annotated[
        int, _limit("max-streams", "The most streams open at once.")
    ] = Settings.max_streams,
    stream_buffer_bytes: Annotated[
        int, _limit("stream-buffer-bytes", "Results that one stream may leave unread.")
    ] = Settings.stream_buffer_bytes,
    connection_seconds: Annotated[
        float,
        _seconds("connection-seconds", "Have clients reconnect, and so rebalance, this often."),
    ] = Settings.connection_seconds,
    stall_seconds: Annotated[
        float, _seconds("stall-seconds", "End a stream whose buffer stays full this long.")
    ] = Settings.stall_seconds,
    hang_seconds: Annotated[
        float, _seconds("hang-seconds", "Exit with an error if one batch takes this long.")
    ] = Settings.hang_seconds,
    grace_seconds: Annotated[
        float, _seconds("grace-seconds", "Time to answer accepted work after SIGTERM.")
    ] = Settings.grace_seconds,
) -> None:
    """Serve models over gRPC. SIGHUP reloads them, and SIGTERM stops gracefully.

    Every flag is also a variable: --tls-cert is CLSTANCE_TLS_CERT.
    """
    settings = Settings(**locals())
    from clstance_server.server import run

    run(settings)
