import contextlib
import json
import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

import clstance
from clstance.errors import ClstanceError
from clstance_cli.main import app
from tests.server.harness import Server, eventually

EXAMPLES = Path(__file__).parents[2] / "examples"
COMMAND = [sys.executable, "-m", "clstance_cli", "predict"]
CLAIMS = ["The bridge is closed", "The tax was approved"]
DOCUMENTS = ["The council closed the bridge.", "A new tax.\n\nThe school opened."]


def predict(*arguments):
    result = CliRunner().invoke(app, ["predict", *map(str, arguments)], catch_exceptions=False)
    result.rows = list(map(json.loads, result.stdout.splitlines()))
    return result


@pytest.fixture(scope="module")
def server(tmp_path_factory, reader_folder, framing_folder):
    models = [f"--model={folder}" for folder in (reader_folder, framing_folder)]
    with contextlib.closing(Server(tmp_path_factory.mktemp("server"), *models)) as server:
        yield server.ready()


@pytest.fixture(params=["here", "server"])
def where(request):
    def options(folder):
        if request.param == "server":
            return "--server", request.getfixturevalue("server").address
        return "--model", folder, "--device", "cpu", "--precision", "float32"

    return options


def assert_answers(rows, folder, items):
    results = clstance.load(folder, "cpu", "float32").predict(items)
    for row, result in zip(rows, results, strict=True):
        assert row["probabilities"] == pytest.approx(result.probabilities, abs=1e-4)


def test_a_file_of_articles(where, framing_folder):
    result = predict("framing", EXAMPLES / "framing.jsonl", *where(framing_folder))
    articles = list(map(json.loads, (EXAMPLES / "framing.jsonl").read_bytes().splitlines()))
    assert result.exit_code == 0
    assert [{key: row[key] for key in articles[0]} for row in result.rows] == articles
    assert all("predicted_frames" in row for row in result.rows)
    assert_answers(result.rows, framing_folder, [(a["title"], a["body"]) for a in articles])


def test_bad_rows_are_answered_in_place_and_counted(where, reader_folder, tmp_path):
    text = f"Tweet;Text\na;b\n;b\n{'a' * 4001};b\na;b;c\nc;d\n"
    (tmp_path / "a.csv").write_text(text)
    result = predict("stance", tmp_path / "a.csv", "--column", "claim=tweet", *where(reader_folder))
    codes = [row.get("error", {}).get("code") for row in result.rows]
    assert codes == [None, "INVALID_ARGUMENT", "RESOURCE_EXHAUSTED", "INVALID_ARGUMENT", None]
    assert [row["id"] for row in result.rows] == list("12345")
    assert_answers(result.rows[::4], reader_folder, [("a", "b"), ("c", "d")])
    assert "Rows with errors: 3. The first: " in result.stderr
    assert "a.csv, row 3: the claim is empty" in result.stderr
    assert result.exit_code == 3


@pytest.mark.parametrize("form", ["typed", "lines", "table"])
def test_claims_against_documents(where, reader_folder, tmp_path, form):
    (tmp_path / "articles").mkdir()
    for name, text in zip("xy", DOCUMENTS, strict=True):
        (tmp_path / f"articles/{name}.txt").write_text(text)
    (tmp_path / "claims.txt").write_text("\n\n".join(CLAIMS))
    (tmp_path / "claims.csv").write_text("\n".join(["claim,topic", *(f"{c},t" for c in CLAIMS)]))
    claims = {
        "typed": [f"--claim={claim}" for claim in CLAIMS],
        "lines": ["--claims", tmp_path / "claims.txt"],
        "table": ["--claims", tmp_path / "claims.csv"],
    }[form]
    rows = predict("stance", tmp_path / "articles", *claims, *where(reader_folder)).rows
    pairs = [(claim, document) for document in DOCUMENTS for claim in CLAIMS]
    assert [row["id"] for row in rows] == ["1/x", "2/x", "1/y", "2/y"]
    assert [(row["claim"], row["document"]) for row in rows] == pairs
    assert rows[3].get("claim_topic") == ("t" if form == "table" else None)
    assert rows[3]["evidence"]
    assert_answers(rows, reader_folder, pairs)


def test_typed_texts_give_json_to_a_pipe(reader_folder, framing_folder):
    pair = "--claim", CLAIMS[0], "--document", DOCUMENTS[0]
    (row,) = predict("stance", *pair, "--model", reader_folder).rows
    assert row["evidence"][0]["text"] == DOCUMENTS[0]
    (row,) = predict("framing", "--title", CLAIMS[0], "--model", framing_folder).rows
    assert len(row["probabilities"]) == 14


def test_one_pair_on_a_terminal(server):
    ours, theirs = pty.openpty()
    pair = "--claim", "[bold]A \x1b]0;title\x07", "--document", DOCUMENTS[0]
    command = [*COMMAND, "stance", *pair, "--server", server.address]
    subprocess.run(command, stdout=theirs, check=True)
    shown = os.read(ours, 1 << 16).decode()
    os.close(ours), os.close(theirs)
    for words in "[bold]A", "unrelated", "%", "Evidence", DOCUMENTS[0]:
        assert words in shown
    assert "\x1b]" not in shown


def test_a_killed_job_resumes_even_from_a_pipe(server, tmp_path):
    rows = 2500
    text = "".join(json.dumps({"claim": "tax", "document": f"tax {n}"}) + "\n" for n in range(rows))
    output = tmp_path / "out.jsonl"
    command = [*COMMAND, "stance", "-", "--server", server.address, "--output", output]
    with subprocess.Popen(command, stdin=subprocess.PIPE, text=True) as job:
        job.stdin.write(text)
        job.stdin.close()
        eventually(lambda: any(path.stat().st_size for path in tmp_path.glob("*/*.answers")))
        job.send_signal(signal.SIGKILL)
    assert not output.exists()
    again = subprocess.run(command, input=text, text=True, capture_output=True, check=True)
    assert "Resuming after row" in again.stderr
    documents = [json.loads(line)["document"] for line in output.read_text().splitlines()]
    assert documents == [f"tax {n}" for n in range(rows)]
    assert list(tmp_path.iterdir()) == [output]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("stance", "either a FILE, or one pair"),
        ("stance --claim a", "either a FILE, or one pair"),
        ("stance {pairs} --document a", "either a FILE, or one pair"),
        ("framing {pairs} --title a", "either a FILE, or one article"),
        ("stance missing.csv", "cannot read missing.csv: No such file"),
        ("stance {pairs} --model nope", "unknown model 'nope'"),
        ("stance {pairs} --model {framing}", "is a framing model"),
        ("stance {pairs} --column claim", "as in --column claim=Tweet"),
        ("stance {pairs} --by language", "--output report.html"),
        ("stance {pairs} --claim=caf\udce9", "--claim has bytes that are not text"),
        ("stance {pairs} --claim=", "the claim is empty"),
        ("stance {pairs} --server {server} --model nope", "no stance model 'nope': it has reader"),
        ("stance {pairs} --server {server} --device cpu", "the server chooses the device"),
    ],
)
def test_a_wrong_command_names_its_cause(arguments, message, framing_folder, server):
    values = {
        "pairs": EXAMPLES / "stance-es.csv",
        "framing": framing_folder,
        "server": server.address,
    }
    with pytest.raises(ClstanceError, match=message):
        predict(*(word.format(**values) for word in arguments.split()))
