"""Milliseconds an item through every interface, so that none can be out of line unseen.

    python benchmarks/interfaces.py [--model stance] [--device cuda]

Items are titles with their own articles, so `stance` reads them all. Caches are off.
"""

import argparse
import io
import json
import tempfile
from collections.abc import Callable
from contextlib import redirect_stderr
from itertools import product
from pathlib import Path

import torch
from inference import seconds
from served import running_server
from workloads import Texts

import clstance
from clstance_cli.main import app

LANGUAGES = {"en": "English", "ar": "Arabic", "zh": "Chinese"}
SHORT, LONG = 40, 2000


def interfaces(model, client: clstance.Client, folder: Path) -> dict[str, Callable]:
    task = model.task

    def command(items: list) -> None:
        """In this process and through the server, or loading a model would be all the time."""
        records = (dict(zip(model.item_type._fields, item, strict=False)) for item in items)
        (folder / "in.jsonl").write_text("\n".join(map(json.dumps, records)))
        (folder / "out.jsonl").unlink(missing_ok=True)
        files = str(folder / "in.jsonl"), f"--output={folder / 'out.jsonl'}"
        with redirect_stderr(io.StringIO()):
            app(["predict", task, *files, f"--server={client.address}"], standalone_mode=False)

    def cross(items: list) -> object:
        return client.cross_stance([items[0][0]], [text for _, text in items], max_evidence=3)

    return {
        "Python": model.predict,
        "`clstance predict --server`": command,
        "unary": getattr(client, f"predict_{task}"),
        "stream": getattr(client, f"stream_{task}"),
    } | ({"`CrossStance`": cross} if task == "stance" else {})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="stance")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--data", type=Path, default=Path("data"), help="has opennews")
    options = parser.parse_args()
    texts, model = Texts(options.data), clstance.load(options.model, options.device, cache_bytes=0)
    many, rounds = (200, 3) if model.device.type == "cuda" else (8, 2)
    flags = f"--model={options.model}", f"--device={options.device}", "--cache-bytes=0"
    with (
        running_server(*flags) as server,
        clstance.Client(server.address) as client,
        tempfile.TemporaryDirectory() as folder,
    ):
        ways = interfaces(model, client, Path(folder))
        print(f"| Language | Tokens | Items | {' | '.join(ways)} |\n{'|---' * (3 + len(ways))}|")
        present = {language for _, _, language in texts.articles}
        languages = [code for code in LANGUAGES if code in present]
        for language, tokens, count in product(languages, (SHORT, LONG), (1, many)):
            items = texts.on_one_story(language, count, tokens)
            times = (min(seconds(way, items) for _ in range(rounds)) for way in ways.values())
            cells = " | ".join(f"{1e3 * time / count:.3g}" for time in times)
            print(f"| {LANGUAGES[language]} | {tokens:,} | {count} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
