"""The server's settings and their defaults. `clstance --help` imports this, so it stays light."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from clstance.cache import DEFAULT_CACHE_BYTES
from clstance.items import Limits

MIB = 1 << 20


@dataclass(frozen=True)
class Settings:
    """One field for each flag of `clstance serve`, where they are described."""

    host: str = "127.0.0.1"
    port: int = 50051
    model: Sequence[str] | None = None
    device: str = "auto"
    precision: str = "auto"
    cache_bytes: int = DEFAULT_CACHE_BYTES

    tls_cert: Path | None = None
    tls_key: Path | None = None
    tls_client_ca: Path | None = None
    token_file: Path | None = None
    insecure: bool = False

    claim_chars: int = Limits.claim_chars
    document_chars: int = Limits.document_chars
    message_bytes: int = 32 * MIB
    message_items: int = 4096
    queue_bytes: int = 256 * MIB
    queue_tokens: int | None = None
    batch_tokens: int | None = None
    max_streams: int = 128
    stream_buffer_bytes: int = 32 * MIB

    connection_seconds: float = 300
    stall_seconds: float = 30
    hang_seconds: float = 120
    grace_seconds: float = 25  # Kubernetes kills after 30

    metrics_host: str = "127.0.0.1"
    metrics_port: int | None = None
