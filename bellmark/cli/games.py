"""`bellmark tournament`, and what `evaluate` and `train` say of a policy for a game."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from bellmark.cli import options
from bellmark.cli.console import Output
from bellmark.cli.optima import optimum_of
from bellmark.cli.solving import PICTURES
from bellmark.games.entrants import opened
from bellmark.games.picture import table_size
from bellmark.games.problem import GameProblem
from bellmark.games.tournaments import round_robin
from bellmark.results.mistakes import costliest
from bellmark.typed import parse_assignments
from mdp import FileError
from mdp.builders.games import move_probabilities
from mdp.io.archive import atomic_write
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
    for path, suffixes in ((out, TABLE_SUFFIXES), (picture, PICTURES)):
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

        figure = Figure(table_size(len(named)), layout="constrained")
        result.plot(ax=figure.subplots())
        with atomic_write(picture) as file:
            figure.savefig(file, format=picture.suffix[1:].lower(), dpi=200, bbox_inches="tight")
    if not as_json:
        return Output(str(result))
    tables = {"ranking": result.ranking.reset_index(), "pairings": result.pairings}
    records = {name: table.to_dict("records") for name, table in tables.items()}
    return Output({"problem": problem.name, **records, "notes": result.notes})


def _named(text: str) -> tuple[str | None, str]:
    name, equals, entrant = text.partition("=")
    return (name, entrant) if name and equals and not Path(text).exists() else (None, text)


def exploited(policy: Any, problem: GameProblem, as_json: bool) -> Output:
    """What a policy, a file or a name loses to its best reply, and where."""
    game, best = problem.game, optimum_of(problem.game, None)
    table = move_probabilities(opened(policy, game, lambda: best), game)
    regret = best.regret(table)
    if as_json:
        figures = {"regret": regret.total, "by_seat": regret.by_seat, "optimum": best.start_value}
        states = {"states": list(game.state_labels), "blame": regret.blame}
        return Output({"problem": problem.name} | figures | states)
    first, second = regret.by_seat
    lines = [
        f"{problem.name}: worth {best.start_value:.6g} to player 0, with best play by both",
        f"Regret {regret.total:.6g} against its best reply: {first:.6g} as player 0, and "
        f"{second:.6g} as player 1",
    ]
    if regret.total > 0:
        lines += ["", str(costliest(best, table, regret.blame))]
    return Output("\n".join(lines))
