"""The arguments and options that several commands share."""

import re
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from bellmark.inputs.literals import parse_assignments, parse_value
from bellmark.inputs.problems import (
    SEAT_PARAMETERS,
    GameProblem,
    NamedProblem,
    is_game,
    open_problem,
)
from mdp._utils.checks import check_count


def parse_count(text: str | int) -> int:
    """A whole number as people type it: 50000, 50_000, 50,000 or 5e4."""
    digits = re.sub(r",(?=\d{3}(,|$))", "", str(text))
    try:
        return check_count("it", parse_value(digits), least=0)
    except ValueError:
        raise BadParameter(f"{text!r} is not a whole number, such as 50000 or 5e4.") from None


def count_option(text: str) -> object:
    """An option that takes a whole number."""
    return Option(parser=parse_count, metavar="N", help=text, show_default=False)


Problem = Annotated[
    str, Argument(metavar="PROBLEM", help="A world from `bellmark list`, a Gymnasium id or a file.")
]
Discount = Annotated[
    float | None, Option(metavar="G", help="The discount factor, in place of the problem's own.")
]
Parameters = Annotated[
    list[str] | None,
    Option("--param", "-p", metavar="KEY=VALUE", help="A parameter of the problem. Repeatable."),
]
Settings = Annotated[
    list[str] | None,
    Option("--set", "-s", metavar="KEY=VALUE", help="A hyperparameter of the method. Repeatable."),
]
AsJson = Annotated[bool, Option("--json", help="Print JSON instead of text.")]
PlotFile = Annotated[
    Path | None, Option("--plot", metavar="FILE", help="Save a picture: .png, .svg or .pdf.")
]
Force = Annotated[
    bool, Option("--force", help="Overwrite a file that is not this command's own output.")
]


def read_problem(
    problem: str, discount: float | None, parameters: list[str] | None
) -> NamedProblem:
    """Open the problem that the arguments name: as a game, unless they give an opponent."""
    values = parse_assignments(parameters or (), "--param")
    if values.keys().isdisjoint(SEAT_PARAMETERS) and is_game(problem):
        return GameProblem(problem, discount, values)
    return open_problem(problem, discount=discount, parameters=values)
