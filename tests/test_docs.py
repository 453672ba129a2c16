"""Runs the blocks that the README and docs open with "```sh test" or "```python test".

A page's blocks run in order in one scratch folder, with tiny models under the built-in names and a
server in place of localhost:50051. Commands that are shown but not run must still parse.
"""

import contextlib
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from clstance_cli.main import app
from tests.server.harness import Server
from tests.stand_ins import use_stand_ins

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
ADDRESS = r"(localhost|127\.0\.0\.1):50051"


def blocks(page, kind):
    return re.findall(rf"^```({kind})\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def commands(script):
    lines = script.replace("\\\n", " ").splitlines()
    return [line for line in lines if line.strip() and not line.startswith("#")]


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory, tiny_encoder, reader_folder, memnet_folder, framing_folder):
    folder = tmp_path_factory.mktemp("stand-ins")
    (folder / "encoder").symlink_to(tiny_encoder)
    models = {"stance": reader_folder, "stance-memnet": memnet_folder, "framing": framing_folder}
    for name, model in models.items():
        (folder / name).symlink_to(model)
    options = [f"--model={name}={model}" for name, model in models.items()]
    with contextlib.closing(Server(tmp_path_factory.mktemp("server"), *options)) as server:
        yield folder, server


def run_shell(script, folder):
    # A new process would spend seconds importing torch, so plain commands run in this one.
    if all(re.fullmatch(r"clstance [^|<>&;$*{]*", line) for line in commands(script)):
        for line in commands(script):
            words = shlex.split(line, comments=True)[1:]
            result = CliRunner().invoke(app, words, catch_exceptions=False)
            assert result.exit_code == 0, f"{line}\n{result.output}"
        return
    python = shlex.quote(sys.executable)
    functions = f'python() {{ {python} "$@"; }}; clstance() {{ python -m tests.stand_ins "$@"; }}\n'
    path = os.pathsep.join([str(ROOT), *sys.path])
    environment = os.environ | {"STAND_INS": str(folder), "PYTHONPATH": path}
    subprocess.run(
        ["bash", "-eo", "pipefail", "-c", functions + script], env=environment, check=True
    )


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, r"\w+ test")], ids=lambda p: p.name)
def test_marked_blocks_run(page, stand_ins, tmp_path, monkeypatch):
    folder, server = stand_ins
    use_stand_ins(folder, monkeypatch)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    variables = {"__name__": "__main__"}
    for kind, code in blocks(page, r"\w+ test"):
        code = re.sub(ADDRESS, lambda _: server.ready().address, code)
        if kind == "python test":
            exec(compile(code, page.name, "exec"), variables)
        else:
            run_shell(code, folder)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_and_option_shown_exists(page):
    for _, script in blocks(page, "sh|bash|console"):
        for line in re.findall(
            r"^(?:\$ |\.venv/bin/)?clstance (.*)", script.replace("\\\n", " "), re.M
        ):
            command, words = typer.main.get_command(app), shlex.split(line, comments=True)
            while hasattr(command, "commands") and not words[0].startswith("-"):
                command = command.commands[words.pop(0)]
            known = {
                "--help",
                *(name for p in command.params for name in p.opts + p.secondary_opts),
            }
            ours = words[: words.index("|")] if "|" in words else words
            assert {word.partition("=")[0] for word in ours if word.startswith("--")} <= known, line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_within_the_repository_lead_somewhere(page):
    text = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.S)
    targets = re.findall(r"\]\((?!\w+:)([^)#]+)", text)
    assert [target for target in targets if not (page.parent / target).exists()] == []
