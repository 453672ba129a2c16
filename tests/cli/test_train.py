"""`clstance train`, `evaluate` and `data`, as a user types them."""

import json
import subprocess
import sys

import pytest
from typer.testing import CliRunner

import clstance
from clstance.errors import ClstanceError
from clstance.folder import read_model
from clstance_cli.main import app
from tests.server.harness import Server, eventually
from tests.training.small import EXAMPLES, same_weights

ENGLISH, SPANISH = EXAMPLES / "stance-en.jsonl", EXAMPLES / "stance-es.csv"
QUICK = ["--device=cpu", "--set=steps=2", "--set=report=false", "--set=ranker_steps=1"]


def run(*arguments):
    result = CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_a_model_is_adapted_to_a_file_with_its_own_columns_and_labels(reader_folder, tmp_path):
    rows = "".join(f"the tax {n};the council said {n};{n % 2}\n" for n in range(20))
    (tmp_path / "own.csv").write_text("Tweet;Text;Label\n" + rows)
    reading = [
        tmp_path / "own.csv",
        "--column=claim=Tweet",
        "--label=0=favour",
        "--label=1=against",
    ]
    model = tmp_path / "model"
    text = run(
        "train", "stance", "--init", reader_folder, "--output", model, *QUICK, "--target", *reading
    )
    assert "On dev: 4 examples" in text
    assert clstance.load(model, "cpu").labels == ("against", "favour")
    scores = json.loads(run("evaluate", "stance", *reading, "--model", model, "--json"))
    assert {label: row["support"] for label, row in scores["classes"].items()} == {
        "against": 10,
        "favour": 10,
    }


def test_a_killed_run_resumes_to_the_same_model(memnet_folder, tmp_path):
    recipe = tmp_path / "recipe.toml"
    recipe.write_text(
        f"init = '{memnet_folder}'\nsteps = 60\nbatch_size = 2\ndev_share = 0\ndevice = 'cpu'\n"
        f"checkpoint_seconds = 0\nreport = false\n"
        f"[data]\nsource = '{ENGLISH}'\ntarget = '{SPANISH}'"
    )
    command = ["train", "stance", "--recipe", recipe, "--output"]
    with subprocess.Popen(
        [sys.executable, "-m", "clstance_cli", *command, tmp_path / "killed"]
    ) as process:
        eventually((tmp_path / "killed/unfinished/training.pt").exists)
        process.kill()
    for name in "killed", "whole":
        run(*command, tmp_path / name)
    assert same_weights(read_model(tmp_path / "killed"), read_model(tmp_path / "whole"))


def test_folds_print_a_table(memnet_folder, tmp_path):
    arguments = ["--init", memnet_folder, "--target", SPANISH, "--output", tmp_path, *QUICK]
    assert "| 2 on test |" in run("train", "stance", "--folds=2", *arguments)


def test_evaluate_takes_a_seeded_sample_and_counts_shared_texts(memnet_folder):
    def scores(*options):
        arguments = [ENGLISH, SPANISH, "--model", memnet_folder, "--json", *options]
        return json.loads(run("evaluate", "stance", *arguments))

    assert scores("--sample=30") == scores("--sample=30") != scores("--sample=30", "--seed=1")
    whole = scores("--trained-on", SPANISH)
    assert {code: row["examples"] for code, row in whole["by"]["language"].items()} == {
        "en": 64,
        "es": 48,
    }
    assert whole["overlap"]["claims"] == 12


def test_a_server_gives_the_same_scores(memnet_folder, framing_folder, tmp_path):
    server = Server(tmp_path, f"--model={memnet_folder}", f"--model={framing_folder}")
    cases = (
        ("stance", SPANISH, memnet_folder),
        ("framing", EXAMPLES / "framing.jsonl", framing_folder),
    )
    try:
        address = server.ready().address
        for task, data, folder in cases:
            remote = run("evaluate", task, data, "--server", address)
            assert remote == run("evaluate", task, data, "--model", folder, "--precision=float32")
    finally:
        server.close()


def test_a_submission_has_a_file_for_each_language(framing_folder, tmp_path):
    for language, number in ("ge", 12), ("ge", 3), ("en", 7):
        folder = tmp_path / "data" / language / "test-articles-subtask-2"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"article{number}.txt").write_text("The tax\n\nThe council approved it.")
    command = ["evaluate", "framing", tmp_path / "data", "--model", framing_folder, "--submission"]
    run(*command, tmp_path / "out")
    [result] = clstance.load(framing_folder).predict([("The tax", "The council approved it.")])
    lines = [line.split("\t") for line in (tmp_path / "out/ge.txt").read_text().splitlines()]
    assert [(id_, {*frames.split(",")}) for id_, frames in lines] == [
        (n, {*result.frames}) for n in ("3", "12")
    ]
    assert (tmp_path / "out/en.txt").read_text().startswith("7\t")
    with pytest.raises(ClstanceError, match="already exists"):
        run(*command, tmp_path / "out")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "stance"], "give --source, --target or both"),
        (["train", "framing", "--train=missing.csv"], "missing.csv"),
        (["train", "stance", "--source", ENGLISH, "--set=epochs"], "write KEY=VALUE"),
        (
            ["train", "stance", "--source", ENGLISH, "--set=regime=adversarial"],
            "needs target pairs",
        ),
        (["train", "stance", "--source", ENGLISH, "--init=nothing"], "unknown model 'nothing'"),
        (["data", "fnc2"], "there is no corpus 'fnc2'"),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing_behind(tmp_path, arguments, message):
    with pytest.raises(ClstanceError, match=message):
        run(*arguments, "--output", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_data_lists_each_corpus_s_terms():
    assert "To get it: clstance data fnc1" in run("data")
