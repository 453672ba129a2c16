import runpy
import sys

from tests.training.small import EXAMPLES, ROOT


def test_the_benchmark_runs_both_loops_for_every_kind(tiny_encoder, monkeypatch, capsys):
    files = {"source": "stance-en.jsonl", "target": "stance-es.csv", "articles": "framing.jsonl"}
    data = [f"--{option}={EXAMPLES / name}" for option, name in files.items()]
    small = [f"--encoder={tiny_encoder}", "--device=cpu", "--steps=1", "--batch-size=1"]
    monkeypatch.setattr(sys, "argv", ["training.py", *data, *small])
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    runpy.run_path(str(ROOT / "benchmarks/training.py"), run_name="__main__")
    rows = [line for line in capsys.readouterr().out.splitlines() if line.endswith("× |")]
    assert [row.split()[1] for row in rows] == ["memnet", "reader", "framing"]
