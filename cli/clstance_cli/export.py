"""`clstance export`."""

from pathlib import Path
from typing import Annotated

import typer


def export(
    model: Annotated[str, typer.Argument(help="A built-in model, a folder or a repository.")],
    output: Annotated[Path, typer.Argument(help="The folder to create.")],
) -> None:
    """Write a model with its encoder, for machines without a network."""
    from clstance.folder import export_model

    export_model(model, output)
    typer.echo(f"Wrote {output}")
