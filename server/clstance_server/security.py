"""Who may connect: the address, TLS and bearer tokens."""

import hmac
import ipaddress
import os
import socket
import ssl
from pathlib import Path

import grpc

from clstance.errors import InputError
from clstance_server.errors import UnauthenticatedError
from clstance_server.settings import Settings


class Security:
    """The server's secrets. `reload` reads their files again, and changes nothing if it fails."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.reload()

    def reload(self) -> None:
        self._tokens, self._certificate = _tokens(self._settings), _certificate(self._settings)

    def check_exposure(self) -> None:
        """Refuses to be reachable from other machines without encryption and authentication."""
        settings = self._settings
        protected = settings.tls_cert and (self._tokens or settings.tls_client_ca)
        if not (protected or settings.insecure or _is_loopback(settings.host)):
            raise InputError(
                f"--host {settings.host} is not a loopback address, so it needs TLS (--tls-cert, "
                "--tls-key) and authentication (--token-file or --tls-client-ca), or --insecure"
            )

    def credentials(self) -> grpc.ServerCredentials | None:
        if self._certificate is None:
            return None
        mutual = self._settings.tls_client_ca is not None
        return grpc.dynamic_ssl_server_credentials(
            self._certificate, lambda: self._certificate, require_client_authentication=mutual
        )

    def authenticate(self, context: grpc.aio.ServicerContext) -> None:
        if not self._tokens:
            return
        header = dict(context.invocation_metadata() or ()).get("authorization", "")
        scheme, _, token = str(header).partition(" ")
        known = [hmac.compare_digest(token.encode(), each) for each in self._tokens]
        if scheme.lower() != "bearer" or not any(known):
            raise UnauthenticatedError(
                "the token is missing or wrong; send it as `authorization: Bearer TOKEN` "
                "(the Python clients read CLSTANCE_TOKEN)"
            )


def _read(flag: str, path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {flag} {path}: {error.strerror}") from None


def _tokens(settings: Settings) -> list[bytes]:
    # A secret that is named but empty must not turn authentication off.
    tokens = []
    if "CLSTANCE_TOKEN" in os.environ:
        if not (token := os.environ["CLSTANCE_TOKEN"].strip()):
            raise InputError("CLSTANCE_TOKEN is empty; give it a token or unset it")
        tokens.append(token)
    if settings.token_file:
        text = _read("--token-file", settings.token_file).decode("utf-8-sig", "replace")
        if not (lines := [line.strip() for line in text.splitlines() if line.strip()]):
            raise InputError(f"--token-file {settings.token_file} holds no token")
        tokens += lines
    if not all(token.isascii() and token.isprintable() and " " not in token for token in tokens):
        raise InputError("a token must be printable ASCII with no spaces, one on each line")
    return [token.encode() for token in tokens]


def _certificate(settings: Settings) -> grpc.ServerCertificateConfiguration | None:
    cert, key, client_ca = settings.tls_cert, settings.tls_key, settings.tls_client_ca
    if not (cert or key or client_ca):
        return None
    if not (cert and key):
        raise InputError("TLS needs both --tls-cert and --tls-key")
    pair = _read("--tls-key", key), _read("--tls-cert", cert)
    roots = _read("--tls-client-ca", client_ca) if client_ca else None
    # gRPC reports a bad certificate only as a failure to bind, so OpenSSL is asked first.
    check = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        check.load_cert_chain(cert, key, password="")
    except ssl.SSLError:
        raise InputError(
            f"--tls-cert {cert} and --tls-key {key} are not a PEM certificate "
            "and its unencrypted key"
        ) from None
    try:
        if client_ca:
            check.load_verify_locations(client_ca)
    except ssl.SSLError:
        raise InputError(f"--tls-client-ca {client_ca} holds no PEM certificate") from None
    return grpc.ssl_server_certificate_configuration([pair], roots)


def resolve(host: str) -> list[ipaddress.IPv4Address | ipaddress.IPv6Address]:
    try:
        found = socket.getaddrinfo(host.strip("[]"), None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise InputError(f"--host {host!r} is not an address or a known name") from None
    return [ipaddress.ip_address(entry[4][0]) for entry in found]


def _is_loopback(host: str) -> bool:
    return all(address.is_loopback for address in resolve(host))
