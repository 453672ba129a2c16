"""How many answers each precision changes, against the same weights in float32 transformers.

python benchmarks/precision.py [PRECISION ...] [--device cuda] [--pairs 1000]
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from stock import StockFraming, StockStance
from workloads import Texts

import clstance
from clstance.labels import language_code
from clstance_training.corpora import read_examples
from clstance_training.metrics import headline


def decisions(config, probabilities: np.ndarray, examples: list) -> np.ndarray:
    """[items, labels]: which labels each item is given."""
    if config.task == "stance":
        weights = [config.decision_weights.get(label, 1) for label in config.labels]
        return np.eye(len(weights), dtype=bool)[(probabilities * weights).argmax(1)]
    languages = (language_code(example.item.language) for example in examples)
    return probabilities >= [[config.thresholds.get(code, config.threshold)] for code in languages]


def compare(what: str, name: str, examples: list, stock, options: argparse.Namespace) -> None:
    config, items = stock.config, [example.item for example in examples]
    exact = stock.reference(items) if config.task == "stance" else stock.predict(items)
    expected = decisions(config, exact, examples)
    gold = np.array([[label in example.labels for label in config.labels] for example in examples])
    measure = "weighted_accuracy" if config.task == "stance" else "micro_f1"
    before = headline(config.task, gold, expected, config.labels)[measure]
    for precision in options.precisions:
        model = clstance.load(name, options.device, precision)
        found = np.array([list(result.probabilities.values()) for result in model.predict(items)])
        decided = decisions(config, found, examples)
        after = headline(config.task, gold, decided, config.labels)[measure]
        gaps = np.abs(found - exact).max(1)
        cells = (
            f"{what}, {len(items):,}",
            model.model.encoder.precision + (" (auto)" if precision == "auto" else ""),
            f"{(decided == expected).all(1).mean():.2%}",
            f"{100 * before:.2f} → {100 * after:.2f}",
            f"{gaps.mean():.4f} / {gaps.max():.4f}",
        )
        print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("precisions", nargs="*", default=["auto"])
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--data", type=Path, default=Path("data"), help="has fnc1 and opennews")
    parser.add_argument("--stance", default="stance")
    parser.add_argument("--framing", default="framing")
    parser.add_argument("--pairs", type=int, default=1000, help="a seeded sample of FNC-1's")
    options = parser.parse_args()
    print("| Items | Precision | Equal answers | Score | Change in probability, mean / most |")
    print("|---|---|---|---|---|")
    stance = StockStance(options.stance, options.device, torch.float32)
    pairs = Texts(options.data).fnc[: options.pairs]
    compare("`stance`, FNC-1 test", options.stance, pairs, stance, options)
    if (dev := options.data / "opennews" / "articles-dev.jsonl").exists():
        framing = StockFraming(options.framing, options.device, torch.float32)
        articles = read_examples([dev], "framing")
        compare("`framing`, opennews dev", options.framing, articles, framing, options)


if __name__ == "__main__":
    main()
