"""TLS, mutual TLS, tokens, and the refusal to listen in the open."""

import asyncio
import shutil
import subprocess
from unittest.mock import Mock

import grpc
import pytest
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from clstance import AsyncClient, Client
from clstance.client import ServerError
from clstance.client.connection import SERVICE_CONFIG
from clstance.errors import InputError
from clstance.v1 import inference_pb2 as pb
from clstance.wire import SERVICE
from clstance_server.security import Security
from clstance_server.server import Server
from clstance_server.settings import Settings
from tests.server.harness import CLAIM, DOCUMENT, fails_with

NO_RETRIES = SERVICE_CONFIG | {"methodConfig": []}


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    """Self-signed certificates, each its own authority, and a token file as Notepad saves one."""
    folder = tmp_path_factory.mktemp("keys")
    for name in "server", "renewed", "client", "stranger":
        command = (
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 "
            f"-subj /CN={name} -addext subjectAltName=IP:127.0.0.1 "
            f"-keyout {name}.key -out {name}.pem"
        )
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    (folder / "tokens").write_bytes(b"\xef\xbb\xbffirst-secret\r\n\r\nsecond-secret \r\n")
    (folder / "empty").write_text("\n")
    return folder


def outcome(server, **options):
    with Client(server.address, service_config=NO_RETRIES, **options) as client:
        try:
            return "OK" if client.predict_stance([(CLAIM, DOCUMENT)])[0].stance else "no stance"
        except ServerError as error:
            return error.code


def test_tokens(start, keys, tmp_path, monkeypatch):
    tokens = shutil.copy(keys / "tokens", tmp_path / "tokens")
    server = start("--token-file", tokens, environment={"CLSTANCE_TOKEN": "third-secret"}).ready()
    for token in "first-secret", "second-secret", "third-secret":
        assert outcome(server, token=token) == "OK"
    assert outcome(server) == outcome(server, token="first") == "UNAUTHENTICATED"
    for method in pb.DESCRIPTOR.services_by_name["Inference"].methods:
        with fails_with("UNAUTHENTICATED", "Bearer"):
            list(server.channel.unary_stream(f"/{SERVICE}/{method.name}")(b""))
    with fails_with("UNAUTHENTICATED"):
        ProtoReflectionDescriptorDatabase(server.channel).get_services()
    assert server.health() == "SERVING"

    tokens.write_text("")
    server.reload()
    assert (outcome(server), outcome(server, token="first-secret")) == ("UNAUTHENTICATED", "OK")
    tokens.write_text("fourth-secret")
    server.reload()
    monkeypatch.setenv("CLSTANCE_TOKEN", "fourth-secret")
    assert (outcome(server), outcome(server, token="first-secret")) == ("OK", "UNAUTHENTICATED")
    assert "-secret" not in server.log


def test_tls_and_a_renewed_certificate(start, keys, tmp_path):
    cert, key = (shutil.copy(keys / f"server.{kind}", tmp_path) for kind in ("pem", "key"))
    server = start("--tls-cert", cert, "--tls-key", key).ready()
    assert outcome(server, ca_file=keys / "server.pem") == "OK"
    assert outcome(server) == outcome(server, ca_file=keys / "stranger.pem") == "UNAVAILABLE"
    shutil.copy(keys / "renewed.pem", cert)
    shutil.copy(keys / "renewed.key", key)
    server.reload()
    assert outcome(server, ca_file=keys / "renewed.pem") == "OK"


def test_mutual_tls(start, keys):
    flags = "--tls-cert", keys / "server.pem", "--tls-key", keys / "server.key"
    server = start(*flags, "--tls-client-ca", keys / "client.pem").ready()

    def identity(name):
        files = {"cert_file": keys / f"{name}.pem", "key_file": keys / f"{name}.key"}
        return {"ca_file": keys / "server.pem", **files}

    async def list_models():
        async with AsyncClient(server.address, **identity("client")) as client:
            return await client.list_models()

    assert outcome(server, **identity("client")) == "OK"
    assert asyncio.run(list_models())[0].name == "reader"
    assert outcome(server, **identity("stranger")) == "UNAVAILABLE"
    assert outcome(server, ca_file=keys / "server.pem") == "UNAVAILABLE"


def test_another_address_needs_tls_and_authentication(keys):
    # Nothing here listens: a Server binds only when it is run.
    async def construct(**settings):
        Server(Settings(host="0.0.0.0", **settings))

    tls = {"tls_cert": keys / "server.pem", "tls_key": keys / "server.key"}
    token, mutual = {"token_file": keys / "tokens"}, {"tls_client_ca": keys / "client.pem"}
    for settings in {}, tls, token:
        with pytest.raises(InputError, match=r"not a loopback address.*--insecure"):
            asyncio.run(construct(**settings))
    for settings in tls | token, tls | mutual, {"insecure": True}:
        Security(Settings(host="0.0.0.0", **settings)).check_exposure()


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"token_file": "empty"}, "holds no token"),
        ({"token_file": "absent"}, "cannot read --token-file"),
        ({"tls_cert": "server.pem"}, "needs both"),
        ({"tls_client_ca": "client.pem"}, "needs both"),
        ({"tls_cert": "server.pem", "tls_key": "client.key"}, "not a PEM certificate and its"),
        (
            {"tls_cert": "server.pem", "tls_key": "server.key", "tls_client_ca": "tokens"},
            "holds no PEM certificate",
        ),
    ],
)
def test_bad_secrets_are_refused(keys, files, words):
    with pytest.raises(InputError, match=words):
        Security(Settings(**{flag: keys / name for flag, name in files.items()}))


def test_an_empty_token_variable_does_not_turn_authentication_off(monkeypatch):
    monkeypatch.setenv("CLSTANCE_TOKEN", " ")
    with pytest.raises(InputError, match="CLSTANCE_TOKEN is empty"):
        Security(Settings())


def test_a_client_s_token_leaves_the_machine_only_under_tls(monkeypatch):
    opener = Mock(spec=grpc)
    monkeypatch.setattr(Client, "_grpc", opener)
    Client("stance.invalid:50051", token="secret")
    assert (opener.secure_channel.called, opener.insecure_channel.called) == (True, False)
