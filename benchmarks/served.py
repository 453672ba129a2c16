"""A server process for a benchmark to call, and texts to send it."""

import json
import random
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

WORDS = """the a of to and in on is was will not no new said has for by that council bridge river
town school harbour approved rejected opened closed tax price water"""


@dataclass
class RunningServer:
    process: subprocess.Popen[str]
    address: str
    metrics_port: int
    log: list[dict[str, Any]]  # the events since it began to serve


def _event(line: str) -> dict[str, Any]:
    return json.loads(line) if line.startswith("{") else {"level": "error", "message": line}


@contextmanager
def running_server(*flags: str) -> Iterator[RunningServer]:
    command = [sys.executable, "-m", "clstance_cli", "serve", "--port=0", "--metrics-port=0"]
    with subprocess.Popen([*command, *flags], stderr=subprocess.PIPE, text=True) as process:
        events = map(_event, process.stderr or ())
        try:
            event = {"message": ""}
            for event in events:
                if event.get("event") == "serving":
                    break
            else:
                sys.exit(f"The server did not start: {event['message']}")
            server = RunningServer(process, event["address"], event["metrics_port"], [])
            reader = threading.Thread(target=lambda: [server.log.append(e) for e in events])
            reader.start()
            try:
                yield server
            except Exception as error:
                process.terminate()
                reader.join()
                last = "\n".join(map(str, server.log[-40:]))
                error.add_note(f"The server's exit status was {process.wait()}, after:\n{last}")
                raise
        finally:
            process.terminate()
        reader.join()


def invented_pairs(seed: int, words: int) -> Iterator[tuple[str, str]]:
    """Endless pairs of random words, in which the claim opens the document."""
    generator, vocabulary = random.Random(seed), WORDS.split()
    while True:
        chosen = generator.choices(vocabulary, k=words)
        paragraphs = [" ".join(chosen[at : at + 50]) + "." for at in range(0, words, 50)]
        yield " ".join(chosen[:10]), "\n\n".join(paragraphs)
