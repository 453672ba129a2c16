"""`clstance predict`: score a file, one item, or claims against documents."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from clstance.errors import InputError
from clstance.items import Limits
from clstance_cli.reading import Columns, Encoding, NoQuotes, Sheet, Split, read_options

if TYPE_CHECKING:
    from clstance.batch import Input, Settings
    from clstance.records import ReadOptions

SOME_ROWS_FAILED = 3  # exit status; 1 is a failure of the whole job, 2 a mistyped command

app = typer.Typer(help="Score a file, or texts typed here.", no_args_is_help=True)

File = Annotated[
    Path | None,
    typer.Argument(
        metavar="[FILE]", help="CSV, TSV, JSON Lines, JSON, Parquet, Excel, a folder of .txt, or -."
    ),
]
Outputs = Annotated[
    list[Path] | None,
    typer.Option(
        "--output",
        "-o",
        metavar="FILE",
        help="A .jsonl, .json, .csv, .tsv, .parquet, .xlsx or .html file; may be repeated. "
        "Without it, JSON Lines go to standard output.",
    ),
]
Model = Annotated[
    str | None,
    typer.Option(
        metavar="NAME", help="A built-in model, a folder, a repository, or a server's model."
    ),
]
By = Annotated[str | None, typer.Option(metavar="COLUMN", help="What an HTML report compares.")]
DropText = Annotated[
    bool, typer.Option("--drop-text", help="Leave the document or body out of the output.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON for typed texts on a terminal too.")]
Server = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Score on this server.")]
Ray = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Score on this Ray cluster.")]
Device = Annotated[str, typer.Option(metavar="NAME", help="auto, cpu, cuda, cuda:1, ...")]
Precision = Annotated[str, typer.Option(metavar="NAME", help="auto, or a type such as float32.")]
ClaimChars = Annotated[int, typer.Option(min=1, metavar="N", help="The longest claim or title.")]
DocumentChars = Annotated[
    int, typer.Option(min=1, metavar="N", help="The longest document or body.")
]


@app.command()
def stance(
    file: File = None,
    claim: Annotated[
        list[str] | None,
        typer.Option(metavar="TEXT", help="A claim to check in each document; may be repeated."),
    ] = None,
    claims: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Claims to check in each document: a table, or .txt lines."
        ),
    ] = None,
    document: Annotated[
        str | None, typer.Option(metavar="TEXT", help="A document, in place of FILE.")
    ] = None,
    output: Outputs = None,
    model: Model = None,
    max_evidence: Annotated[
        int, typer.Option(min=0, metavar="N", help="Passages for each pair.")
    ] = 3,
    by: By = None,
    drop_text: DropText = False,
    json: Json = False,
    column: Columns = None,
    sheet: Sheet = None,
    split: Split = None,
    encoding: Encoding = None,
    no_quotes: NoQuotes = False,
    server: Server = None,
    ray: Ray = None,
    device: Device = "auto",
    precision: Precision = "auto",
    claim_chars: ClaimChars = Limits.claim_chars,
    document_chars: DocumentChars = Limits.document_chars,
) -> None:
    """What each document says about a claim: agree, disagree, discuss or unrelated.

    FILE has a claim and a document in each row. With --claim or --claims it has only documents.
    """
    from clstance.batch import Settings

    options = read_options(column, None, None, sheet, split, encoding, no_quotes)
    limits = Limits(claim_chars, document_chars)
    settings = Settings("stance", model, max_evidence, device, precision, limits, server, ray)
    source = _stance_input(file, claim or [], claims, document, options)
    _run(source, settings, output, by, drop_text, for_a_person=not (file or json))


@app.command()
def framing(
    file: File = None,
    title: Annotated[
        str | None, typer.Option(metavar="TEXT", help="An article's title, in place of FILE.")
    ] = None,
    body: Annotated[
        str | None, typer.Option(metavar="TEXT", help="An article's body, in place of FILE.")
    ] = None,
    language: Annotated[
        str | None, typer.Option(metavar="CODE", help="The typed article's language.")
    ] = None,
    output: Outputs = None,
    model: Model = None,
    by: By = None,
    drop_text: DropText = False,
    json: Json = False,
    column: Columns = None,
    sheet: Sheet = None,
    split: Split = None,
    encoding: Encoding = None,
    no_quotes: NoQuotes = False,
    server: Server = None,
    ray: Ray = None,
    device: Device = "auto",
    precision: Precision = "auto",
    claim_chars: ClaimChars = Limits.claim_chars,
    document_chars: DocumentChars = Limits.document_chars,
) -> None:
    """How each article presents its subject. An output named .txt is a SemEval submission."""
    from clstance.batch import FileInput, Settings, TypedInput

    if bool(file) == any(text is not None for text in (title, body, language)):
        raise InputError("give either a FILE, or one article with --title, --body and --language")
    options = read_options(column, None, None, sheet, split, encoding, no_quotes)
    limits = Limits(claim_chars, document_chars)
    settings = Settings("framing", model, 0, device, precision, limits, server, ray)
    typed = TypedInput([{"title": title, "body": body, "language": language}], "framing")
    source = FileInput(file, "framing", options) if file else typed
    _run(source, settings, output, by, drop_text, for_a_person=not (file or json))


def _stance_input(
    file: Path | None,
    typed: list[str],
    claim_file: Path | None,
    document: str | None,
    options: "ReadOptions",
) -> "Input":
    from clstance.batch import CrossInput, FileInput, TypedInput

    if typed and claim_file:
        raise InputError("give the claims with either --claim or --claims")
    if bool(file) == (document is not None) or not (file or typed or claim_file):
        raise InputError("give either a FILE, or one pair with --claim TEXT --document TEXT")
    if file and not (typed or claim_file):
        return FileInput(file, "stance", options)
    if not file and len(typed) == 1:
        return TypedInput([{"claim": typed[0], "document": document}], "stance")
    claims: Input = TypedInput([{"claim": text} for text in typed], "stance", ("claim",))
    if claim_file and claim_file.suffix.lower() == ".txt":
        claims = TypedInput.of_lines(claim_file, options)
    elif claim_file:
        columns = {field: name for field, name in options.columns.items() if field == "claim"}
        claims = FileInput(claim_file, "stance", replace(options, columns=columns), ("claim",))
    if file:
        return CrossInput(claims, FileInput(file, "stance", options, ("document",)))
    return CrossInput(claims, TypedInput([{"document": document}], "stance", ("document",)))


def _run(
    source: "Input",
    settings: "Settings",
    outputs: list[Path] | None,
    by: str | None,
    drop_text: bool,
    for_a_person: bool,
) -> None:
    from clstance.batch import BatchJob
    from clstance_cli import display

    job = BatchJob(source, settings, drop_text)
    if by and not any(path.suffix.lower() == ".html" for path in outputs or ()):
        raise InputError("--by groups the rows of a report: add --output report.html")
    if settings.ray and not outputs:
        raise InputError("--ray needs --output, because Ray prints to standard output")
    if outputs:
        with display.progress_bar() as job.progress, display.resume_hint(job):
            job.write_files(outputs, by)
    elif for_a_person and sys.stdout.isatty():
        for record, answer in job.answers():
            display.show_answer(record, answer)
    else:
        with display.progress_bar(hidden=sys.stdout.isatty()) as job.progress:
            job.write_stream(sys.stdout.buffer)
    if outputs or job.tally.rows > 1 or job.tally.errors:
        display.show_tally(job.tally, outputs or [])
    if job.tally.errors:
        raise typer.Exit(SOME_ROWS_FAILED)
