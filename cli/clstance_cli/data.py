"""`clstance data`."""

from pathlib import Path
from typing import Annotated

import typer


def data(
    names: Annotated[list[str] | None, typer.Argument(help="With none, list them all.")] = None,
    output: Annotated[
        Path, typer.Option(metavar="FOLDER", help="Each corpus gets a folder in it.")
    ] = Path("data"),
    mirror: Annotated[
        str | None, typer.Option(metavar="URL", help="In place of raw.githubusercontent.com.")
    ] = None,
) -> None:
    """Download public corpora, or see where to get them."""
    from clstance_training.downloads import CORPORA, GITHUB, download, downloadable

    if not names:
        for name, corpus in CORPORA.items():
            how = corpus.advice or f"clstance data {name}"
            typer.echo(f"{name}: {corpus.about}\n  Terms: {corpus.terms}\n  To get it: {how}")
        return
    for name, corpus in {name: downloadable(name) for name in names}.items():
        for path in download(corpus, output / name, mirror or GITHUB):
            typer.echo(f"Wrote {path}")
        typer.echo(f"{output / name} is complete. {corpus.about}. Terms: {corpus.terms}.")
