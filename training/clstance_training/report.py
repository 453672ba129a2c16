"""The HTML reports of a run and of an experiment."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from clstance.items import StanceResult
from clstance.labels import label_key
from clstance.pages import render_page
from clstance_training import tables
from clstance_training.card import changed_settings
from clstance_training.evaluation import Result, decisions
from clstance_training.examples import Example
from clstance_training.figures import Curves, embedding_map, line_charts

_WORST_ERRORS = 12
_EXCERPT_CHARS = 500
_MAP_POINTS = 600
_LOSSES = ("total", "classification", "contrastive", "adversarial")
_SCORES = ("weighted_accuracy", "accuracy", "micro_f1", "macro_f1")


class Space(NamedTuple):
    """Examples, and their representations."""

    examples: Sequence[Example]
    vectors: np.ndarray


class Mistake(NamedTuple):
    gap: float  # between a label's probability and its gold 0 or 1, at its widest
    heading: str
    excerpt: str
    gold: Sequence[str]
    given: Sequence[str]
    place: str


def _curves(points: Sequence[dict[str, float]], names: Sequence[str]) -> Curves:
    return {name: [(p["step"], p[name]) for p in points if name in p] for name in names}


def run_report(
    summary: dict[str, Any],
    examples: Sequence[Example],
    results: Sequence[Result],
    space: Space | None,
) -> str:
    """`results` are those of `examples`, which are the test set, or else dev."""
    histories, split = summary["history"], tables.held_out(summary)
    dev, scores = histories["training"]["dev"], summary.get(split)
    charts = {f"Losses in {name}": _curves(h["train"], _LOSSES) for name, h in histories.items()}
    charts["Losses on dev"] = _curves(dev, _LOSSES)
    charts["Scores on dev"] = _curves(dev, _SCORES)
    charts["Alignment of dev with the source"] = _curves(dev, ("sea", "ssa", "active_hinges"))
    pieces = render_page(
        "clstance_training",
        "run.html",
        title=f"Training report: {summary['model']['kind']}",
        summary=summary,
        settings=changed_settings(summary),
        split=split,
        scores=scores,
        notes=scores and tables.score_notes(scores),
        tables=scores and [*tables.score_tables(scores)],
        curves=line_charts(charts, "step"),
        space=space and _space_picture(space),
        mistakes=_worst_mistakes(examples, results),
    )
    return "".join(pieces)


def _space_picture(space: Space) -> str:
    rows = np.random.default_rng(0).permutation(len(space.examples))[:_MAP_POINTS]
    examples = [space.examples[row] for row in rows]
    colourings = {
        "By language": [example.language or "not given" for example in examples],
        "By first label": [next(iter(example.labels), "none") for example in examples],
    }
    return embedding_map(space.vectors[rows], colourings)


def _worst_mistakes(examples: Sequence[Example], results: Sequence[Result]) -> list[Mistake]:
    mistakes = []
    for example, result in zip(examples, results, strict=True):
        gold, given = {*map(label_key, example.labels)}, decisions(result)
        if result.error or gold == {*map(label_key, given)}:
            continue
        gap = max(abs(p - (label_key(name) in gold)) for name, p in result.probabilities.items())
        text = example.item[1]
        if isinstance(result, StanceResult) and result.evidence:
            text = result.evidence[0].text
        excerpt = text[:_EXCERPT_CHARS] + "…" * (len(text) > _EXCERPT_CHARS)
        place = str(example.columns.get("id", ""))
        mistakes.append(Mistake(gap, example.item[0], excerpt, example.labels, given, place))
    return sorted(mistakes, key=lambda mistake: -mistake.gap)[:_WORST_ERRORS]


def experiment_report(rows: dict[str, Any]) -> str:
    """The table of variants, with the stance paper's figures 3 to 6 where the runs allow them."""
    across_variants = {
        f"Dev {loss} loss": {
            name: _curves(row["dev_curves"], [loss])[loss] for name, row in rows.items()
        }
        for loss in ("classification", "contrastive", "total")
    }
    evidence = {
        name: [
            (int(figure.partition("/")[2]), spread["mean"])
            for figure, spread in row[tables.held_out(row)].items()
            if figure.startswith("evidence/")
        ]
        for name, row in rows.items()
    }
    breakdowns = (tables.breakdown_table(rows, score) for score in ("evidence", *_SCORES))
    pieces = render_page(
        "clstance_training",
        "experiment.html",
        title="Experiment report",
        table=tables.experiment_table(rows),
        breakdowns=[table for table in breakdowns if table.rows],
        pictures=[
            line_charts({"Macro-F1 on dev": _sweep(rows)}, "contrastive_weight"),
            line_charts({"Pairs with a rationale in the top k": evidence}, "k"),
            line_charts(across_variants, "step"),
        ],
    )
    return "".join(pieces)


def _sweep(rows: dict[str, Any]) -> Curves:
    """Only variants that differ from one another in the contrastive weight make a curve."""
    curves = {}
    for name, pretrained in ("without pre-training", False), ("with pre-training", True):
        chosen = [row for row in rows.values() if row["pretrained"] == pretrained and "dev" in row]
        points = {row["contrastive_weight"]: row["dev"]["macro_f1"]["mean"] for row in chosen}
        curves[name] = sorted(points.items()) if len(points) == len(chosen) > 1 else []
    return curves
