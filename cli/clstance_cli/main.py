"""The `clstance` command: its subcommands, and one line for each error that a user can cause."""

import logging
import sys

import typer

from clstance.errors import ClstanceError
from clstance_cli import build, data, evaluate, export, info, predict, serve, train

app = typer.Typer(
    help="Cross-lingual stance detection and multilingual news framing.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(serve.serve)
app.add_typer(train.app, name="train")
app.command()(evaluate.evaluate)
app.command()(data.data)
app.add_typer(predict.app, name="predict")
app.command()(export.export)
app.command()(build.build)
app.command()(info.info)


def main() -> None:
    logging.basicConfig(format="%(message)s")
    try:
        app(prog_name="clstance")
    except (ClstanceError, OSError) as error:
        sys.exit(f"error: {error}")
    except RuntimeError as error:
        from clstance_ext import KernelError  # imports torch, which `--help` must not wait for

        if not isinstance(error, KernelError):
            raise
        sys.exit(f"error: {error}")
