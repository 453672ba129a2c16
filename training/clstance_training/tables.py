"""Scores as tables of text, for the terminal, the model card and the report alike."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

_TITLES = {
    "weighted_accuracy": "Weighted accuracy",
    "accuracy": "Accuracy",
    "micro_f1": "Micro-F1",
    "macro_f1": "Macro-F1",
    "top_frame_accuracy": "Top frame is right",
}


class Table(NamedTuple):
    header: list[str]
    rows: list[list[str]]


def percent(fraction: float) -> str:
    return f"{100 * fraction:.1f}"


def score_tables(scores: dict[str, Any]) -> Iterator[Table]:
    """What `evaluate` measured, in percent."""
    intervals = {
        name: " to ".join(map(percent, ends)) for name, ends in scores["intervals"].items()
    }
    yield Table(
        ["Score", "%", "95% interval"],
        [[t, percent(scores[n]), intervals.get(n, "")] for n, t in _TITLES.items() if n in scores],
    )
    yield Table(
        ["Label", "Precision", "Recall", "F1", "Support"],
        [
            [
                label,
                *(percent(row[n]) for n in ("precision", "recall", "f1")),
                f"{row['support']:,}",
            ]
            for label, row in scores["classes"].items()
        ],
    )
    if evidence := scores.get("evidence"):
        ranks = [f"Top {rank}" for rank in range(1, len(evidence["precision"]) + 1)]
        row = [f"{evidence['pairs']:,} pairs with one", *map(percent, evidence["precision"])]
        yield Table(["Rationale found", *ranks], [row])
    for column, groups in scores["by"].items():
        yield Table(
            [column, "Examples", *(_TITLES[name] for name in intervals)],
            [
                [value or "(none)", f"{row['examples']:,}", *(percent(row[n]) for n in intervals)]
                for value, row in groups.items()
            ],
        )


def score_notes(scores: dict[str, Any]) -> str:
    notes = [f"{scores['examples']:,} examples."]
    if scores["errors"]:
        notes.append(
            f"{scores['errors']:,} got an error in place of an answer, and count as wrong."
        )
    if "overlap" in scores:
        counts = " and ".join(f"{count:,} {name}" for name, count in scores["overlap"].items())
        notes.append(f"Texts that also occur in the training data: {counts}.")
    return " ".join(notes)


def scores_text(scores: dict[str, Any]) -> str:
    return "\n".join([score_notes(scores) + "\n", *map(markdown, score_tables(scores))])


def scores_in(scores: dict[str, Any]) -> dict[str, float]:
    """The figures of one evaluation that are averaged over folds and seeds, under flat names."""
    figures = {name: scores[name] for name in _TITLES if name in scores}
    figures |= {f"f1/{label}": row["f1"] for label, row in scores["classes"].items()}
    for rank, share in enumerate(scores.get("evidence", {}).get("precision", ()), 1):
        figures[f"evidence/{rank}"] = share
    for language, row in scores["by"].get("language", {}).items():
        figures |= {f"{name}/{language}": row[name] for name in _TITLES if name in row}
    return figures


def held_out(summary: dict[str, Any]) -> str:
    """The split whose scores stand for a run, or for a variant."""
    return "test" if "test" in summary else "dev"


def _with_spread(figure: dict[str, Any] | None) -> str:
    if figure is None:
        return ""
    spread = "" if figure["std"] is None else f" ± {percent(figure['std'])}"
    return percent(figure["mean"]) + spread


def experiment_table(rows: dict[str, Any]) -> Table:
    """A line for each variant: the mean ± the standard deviation over its runs."""
    figures = [row[held_out(row)] for row in rows.values()]
    names = dict.fromkeys(name for each in figures for name in each)
    columns = {name: title for name, title in _TITLES.items() if name in names}
    if "accuracy" in names:
        columns |= {name: f"F1 {name[3:]}" for name in names if name.startswith("f1/")}
    if "evidence/1" in names:
        columns["evidence/1"] = "Evidence at 1"
    lines = [
        [row["description"] or name, f"{row['runs']} on {held_out(row)}"]
        + [_with_spread(each.get(column)) for column in columns]
        for (name, row), each in zip(rows.items(), figures, strict=True)
    ]
    return Table(["Variant", "Runs", *columns.values()], lines)


def breakdown_table(rows: dict[str, Any], score: str) -> Table:
    """One score of each variant, by language or by rank."""
    figures = {name: row[held_out(row)] for name, row in rows.items()}
    parts = dict.fromkeys(n for each in figures.values() for n in each if n.startswith(f"{score}/"))
    lines = [
        [part.partition("/")[2], *(_with_spread(each.get(part)) for each in figures.values())]
        for part in parts
    ]
    return Table([_TITLES.get(score, "Evidence at rank"), *rows], lines)


def as_text(cell: str) -> str:
    """Labels and column values are users' text, which must not become markup or terminal codes."""
    plain = "".join(char if char.isprintable() else " " for char in cell)
    return re.sub(r"([\\|<>\[\]`*])", r"\\\1", plain)


def markdown(table: Table) -> str:
    """Padded, so that it also reads well as it is."""
    lines = [[as_text(cell) for cell in line] for line in (table.header, *table.rows)]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])])
    padded = ([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])] for line in lines)
    return "".join(f"| {' | '.join(line)} |\n" for line in padded)
