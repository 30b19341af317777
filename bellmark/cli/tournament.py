"""`bellmark tournament`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from bellmark.cli import options
from bellmark.cli.console import FIGURE_SUFFIXES, Output, save_figure
from bellmark.games.tournaments import round_robin, table_figure_size
from bellmark.inputs.literals import parse_assignments
from bellmark.inputs.problems import GameProblem
from mdp import FileError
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
    picture: Annotated[
        Path | None, Option("--plot", metavar="FILE", help="Save a picture: .png, .svg or .pdf.")
    ] = None,
    as_json: options.AsJson = False,
) -> Output:
    """Play every pair of policies for a two-player game, exactly, and rank them."""
    named = [_named(each) for each in entrants]
    for path, suffixes in ((out, TABLE_SUFFIXES), (picture, FIGURE_SUFFIXES)):
        if path is not None:
            options.check_output(path, game)
            if path.suffix.lower() not in suffixes:
                raise FileError(f"Cannot write {path}: end its name in {', '.join(suffixes)}.")
            if any(path.resolve() == Path(entrant).resolve() for _, entrant in named):
                raise FileError(f"{path} holds an entrant. Give another name for the result.")
    given = parse_assignments(parameters or (), "--param")
    problem = GameProblem(game, discount, given)
    result = round_robin(problem, named)
    if out is not None:
        result.save(out)
    if picture is not None:
        from matplotlib.figure import Figure

        figure = Figure(table_figure_size(len(named)), layout="constrained")
        result.plot(ax=figure.subplots())
        save_figure(figure, picture)
    if not as_json:
        return Output(str(result))
    tables = {"ranking": result.ranking.reset_index(), "pairings": result.pairings}
    records = {name: table.to_dict("records") for name, table in tables.items()}
    return Output({"problem": problem.name, **records, "notes": result.notes})


def _named(text: str) -> tuple[str | None, str]:
    name, equals, entrant = text.partition("=")
    return (name, entrant) if name and equals and not Path(text).exists() else (None, text)
