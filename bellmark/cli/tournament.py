"""`bellmark tournament`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from bellmark.cli import options
from bellmark.cli.console import Output
from bellmark.cli.outputs import FIGURE_SUFFIXES, OutputFiles
from bellmark.games.tournaments import round_robin, table_figure_size
from bellmark.inputs.literals import parse_assignments
from bellmark.inputs.problems import GameProblem
from mdp.io.frames import TABLE_SUFFIXES
from mdp.plot.style import detached_axes


def tournament(
    game: Annotated[str, Argument(metavar="GAME", help="A built-in game, or a saved one.")],
    entrants: Annotated[
        list[str],
        Argument(
            metavar="ENTRANT",
            help="Saved policies or agents, random or solve. NAME=ENTRANT renames one.",
        ),
    ],
    discount: options.Discount = None,
    parameters: options.Parameters = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Save the pairings: .csv, .tsv or .xlsx.")
    ] = None,
    picture: options.PlotFile = None,
    force: options.Force = False,
    as_json: options.AsJson = False,
) -> Output:
    """Rank policies for a two-player game, by an exact round robin."""
    named = [_named(each) for each in entrants]
    policies = [entrant for _, entrant in named]
    files = OutputFiles("tournament", game, policies, force=force)
    files.add(out, TABLE_SUFFIXES)
    files.add(picture, FIGURE_SUFFIXES)
    with files.reading():
        problem = GameProblem(game, discount, parse_assignments(parameters or (), "--param"))
    files.check(problem, policies)
    result = round_robin(problem, named)
    if out is not None:
        files.save(out, result.save)
    if picture is not None:
        ax = result.plot(ax=detached_axes(table_figure_size(len(named)))[0])
        files.save_figure(picture, ax.figure)
    tables = {"ranking": result.ranking.reset_index(), "pairings": result.pairings}
    records = {name: table.to_dict("records") for name, table in tables.items()}
    data = {"problem": problem.name, **records, "notes": result.notes}
    return Output([str(result)], data, files.status)


def _named(text: str) -> tuple[str | None, str]:
    name, equals, entrant = text.partition("=")
    return (name, entrant) if name and equals and not Path(text).exists() else (None, text)
