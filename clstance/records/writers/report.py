"""One HTML page: totals over every row, and as many rows in full as a browser shows with ease."""

import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from clstance.labels import UNRELATED
from clstance.records.fields import find_column
from clstance.records.layout import Answer, Layout, Scored, as_text, labels_of
from clstance.records.types import Record
from clstance.records.writers.base import About, Writer

# Unrelated pairs are most of a typical job, so they have their own small share of the page.
CARDS = {"answered": 1000, UNRELATED: 200, "error": 100}
_GROUPS_COUNTED, _GROUPS_SHOWN = 5000, 500
_WHOLE_TEXT, _CONTEXT = 8000, 400  # characters


class Card(NamedTuple):
    id: str
    heading: str
    group: str
    answer: Answer
    pieces: list[tuple[str, str]]


@dataclass
class Group:
    """The rows that share a claim, or a value of the `--by` column."""

    name: str
    rows: int = 0
    counts: Counter[str] = field(default_factory=Counter)
    cards: list[Card] = field(default_factory=list)

    def add(self, answer: Answer) -> None:
        self.rows += 1
        self.counts.update(labels_of(answer))


class Groups:
    """Groups by name, in bounded memory: names past the limit are counted together."""

    def __init__(self) -> None:
        self._named: dict[str, Group] = {}
        self._rest = Group("(all others)")

    def add(self, name: str, answer: Answer) -> Group:
        if name not in self._named and len(self._named) < _GROUPS_COUNTED:
            self._named[name] = Group(name)
        group = self._named.get(name, self._rest)
        group.add(answer)
        return group

    def shown(self) -> list[Group]:
        """The largest first. The smallest join the rest, unless they have rows to show."""
        groups = sorted(self._named.values(), key=lambda group: -group.rows)
        rest = Group(self._rest.name, self._rest.rows, self._rest.counts.copy())
        for group in groups[_GROUPS_SHOWN:]:
            if not group.cards:
                rest.rows += group.rows
                rest.counts += group.counts
        kept = [group for rank, group in enumerate(groups) if rank < _GROUPS_SHOWN or group.cards]
        return kept + [rest] * bool(rest.rows)

    def __contains__(self, name: str) -> bool:
        return name in self._named


class ReportWriter(Writer):
    def __init__(self, path: Path, suffix: str, by: str | None) -> None:
        super().__init__(path, suffix)
        self._by = by

    def survey(self, records: Iterator[Record], layout: Layout) -> None:
        if self._by:
            self._by = find_column(self._by, layout.gauge.columns, "the input", "--by ")

    def write(self, draft: Path, scored: Scored, layout: Layout, about: About) -> None:
        from clstance.pages import render_page

        title = f"{'Stance' if layout.task == 'stance' else 'Frames'} in {about.source}"
        values = self._gather(scored, by_claim=layout.task == "stance")
        page = render_page("clstance", f"{layout.task}.html", title=title, about=about, **values)
        with open(draft, "w", encoding="utf-8") as file:
            file.writelines(page)

    def _gather(self, scored: Scored, by_claim: bool) -> dict[str, Any]:
        total, claims, groups = Group("All"), Groups(), Groups()
        errors: list[str] = []
        seen, shown = Counter[str](), Counter[str]()
        for record, answer in scored:
            if "error" in answer:
                seen["error"] += 1
                errors += [answer["error"]["message"]] * (len(errors) < CARDS["error"])
                continue
            heading, text = _tidy(record.item[0]), record.item[1]
            group = _tidy(as_text(record.columns.get(self._by))[:200]) if self._by else ""
            total.add(answer)
            groups.add(group or "(empty)", answer)
            holder = claims.add(heading, answer) if by_claim else total
            kind = UNRELATED if answer.get("stance") == UNRELATED else "answered"
            if shown[kind] < CARDS[kind] and (not by_claim or heading in claims):
                shown[kind] += 1
                pieces = highlight(text, [] if kind == UNRELATED else answer.get("evidence", []))
                holder.cards.append(Card(record.id, heading, group, answer, pieces))
        return {
            "total": total,
            "claims": claims.shown(),
            "by": self._by,
            "groups": groups.shown() if self._by else [],
            "shown": shown.total(),
            "errors": errors,
            "error_count": seen["error"],
        }


def _tidy(name: str) -> str:
    """Names that look the same form one group."""
    return " ".join(unicodedata.normalize("NFC", name).split())


def highlight(text: str, evidence: list[dict[str, Any]]) -> list[tuple[str, str]]:
    """The text in pieces of the kinds plain, best, mark and gap. A long text loses its middles."""
    pieces: list[tuple[str, str]] = []
    context = _CONTEXT if len(text) > _WHOLE_TEXT else len(text)

    def add_plain(part: str) -> None:
        if len(part) > 3 * context:
            gap = f"{len(part) - 2 * context:,} characters not shown"
            pieces.extend([("plain", part[:context]), ("gap", gap), ("plain", part[-context:])])
        elif part:
            pieces.append(("plain", part))

    position = 0
    for passage in sorted(evidence, key=lambda passage: passage["start"]):
        add_plain(text[position : passage["start"]])
        position = passage["end"]
        kind = "best" if passage is evidence[0] else "mark"
        pieces.append((kind, text[passage["start"] : position]))
    add_plain(text[position:])
    return pieces
