"""The table of commands, and their exit statuses."""

import os
from collections.abc import Sequence
from importlib.metadata import version
from typing import Annotated

import typer

from bellmark.cli import catalog, compare, evaluate, solve, tournament, train
from bellmark.cli.console import notify, plain_messages, with_output
from mdp import ConvergenceError

BAD_INPUT = (ValueError, TypeError, OSError, ImportError, MemoryError, ConvergenceError)

app = typer.Typer(add_completion=False, no_args_is_help=True, rich_markup_mode=None)
app.command("solve")(with_output(solve.solve))
app.command("evaluate")(with_output(evaluate.evaluate))
app.command("train")(with_output(train.train))
app.command("compare")(with_output(compare.compare))
app.command("run")(with_output(compare.run))
app.command("tournament")(with_output(tournament.tournament))
app.command("list")(with_output(catalog.describe))


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"bellmark {version('bellmark')}")
        raise typer.Exit


@app.callback(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Solve a Markov decision process exactly, train agents on it, and compare them.

    For a start, try `bellmark solve gridworld_4x3`. `bellmark list` names the other problems.
    """


def run_command(arguments: Sequence[str] | None) -> int:
    """Run a command, and turn its errors into a message and an exit status."""
    with plain_messages():
        try:
            typer.main.get_command(app).main(arguments, prog_name="bellmark")
        except SystemExit as stop:
            return int(stop.code or 0)
        except Exception as error:
            if os.environ.get("BELLMARK_TRACEBACK"):
                raise
            if isinstance(error, BAD_INPUT):
                notify(f"Error: {error or type(error).__name__}")
                return 2
            notify(f"Error: {error!r}. Set BELLMARK_TRACEBACK=1 to see where it arose.")
            return 1
    return 0
