"""The options that every command which reads users' files shares."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from clstance.errors import InputError

if TYPE_CHECKING:
    from clstance.records import ReadOptions


def _option(flag: str, metavar: str | None, text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=text, rich_help_panel="Reading files")


Columns = Annotated[
    list[str] | None,
    _option("--column", "FIELD=NAME", "The column that holds a field, as in claim=Tweet."),
]
Labels = Annotated[
    list[str] | None,
    _option("--label", "WRITTEN=MEANT", "What a label in the file means, as in 0=disagree."),
]
LabelFile = Annotated[
    Path | None,
    _option("--label-file", "FILE", "Labels in a second file, keyed by id or file name."),
]
Sheet = Annotated[str | None, _option("--sheet", "NAME", "The sheet of a workbook.")]
Split = Annotated[str | None, _option("--split", "NAME", "The split of a SemEval folder.")]
Encoding = Annotated[
    str | None, _option("--encoding", "NAME", "For text that is not Unicode, as in cp1252.")
]
NoQuotes = Annotated[bool, _option("--no-quotes", None, "Quotes in a CSV or TSV are only text.")]


def read_options(
    columns: list[str] | None = None,
    labels: list[str] | None = None,
    label_file: Path | None = None,
    sheet: str | None = None,
    split: str | None = None,
    encoding: str | None = None,
    no_quotes: bool = False,
) -> "ReadOptions":
    from clstance.records import ReadOptions

    fields = _assignments("--column", columns, "claim=Tweet", may_be_empty=True)
    return ReadOptions(
        {field.lower(): column for field, column in fields.items()},
        _assignments("--label", labels, "0=disagree", may_be_empty=False),
        label_file,
        sheet,
        split,
        encoding,
        quotes=not no_quotes,
    )


def _assignments(
    flag: str, given: list[str] | None, example: str, may_be_empty: bool
) -> dict[str, str]:
    found: dict[str, str] = {}
    for text in given or ():
        key, equals, value = (part.strip() for part in text.partition("="))
        if not (key and equals and (value or may_be_empty)):
            raise InputError(f"{flag} {text}: write it as in {flag} {example}")
        if found.setdefault(key, value) != value:
            raise InputError(f"{flag} gives {key} both {found[key]!r} and {value!r}: keep one")
    return found
