"""The examples in other languages, against a real server. `examples/node/check.sh` runs these."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


def output(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, encoding="utf-8").stdout


@pytest.mark.skipif(not (EXAMPLES / "node/node_modules").is_dir(), reason="needs npm install")
def test_node(server, framer):
    lines = output("node", EXAMPLES / "node/client.js", server.address).splitlines()
    bridge, empty, prices, court = map(json.loads, lines)
    assert set(bridge["passages"]) == {
        "🌉 Noticias de la ciudad",
        "El ayuntamiento aprobó el lunes el nuevo puente.",
    }
    assert empty["error"] == {"code": "INVALID_ARGUMENT", "message": "the claim is empty"}
    (local,) = framer.predict([("Food prices rise again", "Inflation reached 6%.")])
    assert (prices["frames"], court["modelVersion"]) == (local.frames, framer.version)


@pytest.mark.skipif(not shutil.which("grpcurl"), reason="needs grpcurl")
def test_grpcurl(server):
    text = output(EXAMPLES / "grpcurl.sh", server.address)
    for expected in '"SERVING"', '"bridge"', '"prices"', '"court"', '"claimIndex": 1':
        assert expected in text.replace("claim_index", "claimIndex")
