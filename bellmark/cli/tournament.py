"""`bellmark tournament`."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from bellmark.cli import options
from bellmark.cli.console import FIGURE_SUFFIXES, Output, save_figure
from bellmark.cli.outputs import OutputFiles
from bellmark.games.tournaments import round_robin, table_figure_size
from bellmark.inputs.literals import parse_assignments
from bellmark.inputs.problems import GameProblem
from mdp.io.frames import TABLE_SUFFIXES


def tournament(
    game: Annotated[str, Argument(metavar="GAME", help="A built-in game, or a saved one.")],
    entrants: Annotated[
        list[str],
        Argument(
            metavar="ENTRANT...",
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
    """Play every pair of policies for a two-player game, exactly, and rank them."""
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
        from matplotlib.figure import Figure

        figure = Figure(table_figure_size(len(named)), layout="constrained")
        result.plot(ax=figure.subplots())
        files.save(picture, partial(save_figure, figure))
    if not as_json:
        return Output(str(result), files.status)
    tables = {"ranking": result.ranking.reset_index(), "pairings": result.pairings}
    records = {name: table.to_dict("records") for name, table in tables.items()}
    return Output({"problem": problem.name, **records, "notes": result.notes}, files.status)


def _named(text: str) -> tuple[str | None, str]:
    name, equals, entrant = text.partition("=")
    return (name, entrant) if name and equals and not Path(text).exists() else (None, text)
