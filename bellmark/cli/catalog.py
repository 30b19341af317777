"""`bellmark list`."""

import inspect
import textwrap
from collections.abc import Callable
from itertools import groupby
from typing import Annotated, Any

from typer import Argument, Option

from bellmark.cli import options
from bellmark.cli.console import Output
from bellmark.formatting import format_settings
from bellmark.inputs.methods import default_settings
from bellmark.inputs.problems import TABLE_DISCOUNT, WORLDS
from mdp._utils.checks import did_you_mean
from mdp._utils.keywords import options_of
from mdp.training.registry import METHODS

WIDTH, MARGIN = 100, 26
GYMNASIUM = {
    "FrozenLake-v1, FrozenLake8x8-v1, CliffWalking-v1, Taxi-v4": (
        f"Have a table, and so become models, at discount {TABLE_DISCOUNT}."
    ),
    "CartPole-v1, Acrobot-v1, MountainCar-v0, MountainCarContinuous-v0, Pendulum-v1": (
        "Have known dynamics, so exact planners run on them through a grid."
    ),
    "any other id": "Is for agents alone, and is scored by sampling.",
}
FILES = "A transition table or a log (.csv, .tsv, .xlsx), a text map, or a saved model (.npz)."


def describe(
    name: Annotated[
        str | None, Argument(metavar="[NAME]", help="One world or method to describe in full.")
    ] = None,
    discount: Annotated[float | None, Option(hidden=True)] = None,
    as_json: options.AsJson = False,
) -> Output:
    """Name the built-in worlds and methods, or describe one."""
    if name is not None:
        return _one(name, as_json)
    worlds = {
        name: {"description": _first_line(world), "parameters": options_of(world)}
        for name, world in WORLDS.items()
    }
    methods = {
        name: {"family": method.family, "description": method.summary, "needs": method.needs}
        for name, method in METHODS.items()
    }
    if as_json:
        return Output({"worlds": worlds, "gymnasium": GYMNASIUM, "methods": methods})
    lines = ["Worlds; set a parameter with --param KEY=VALUE"]
    for name, world in WORLDS.items():
        lines += [_entry(name, _first_line(world)), _entry("", format_settings(options_of(world)))]
    lines += [
        "",
        "Gymnasium ids",
        *(f"  {ids}\n{_entry('', text)}" for ids, text in GYMNASIUM.items()),
    ]
    lines += ["", "Files", f"  {FILES}"]
    for family, members in groupby(METHODS.values(), lambda method: method.family):
        lines += ["", f"Methods: {family}", *(_entry(x.name, x.summary) for x in members)]
    return Output("\n".join([*lines, "", "`bellmark list NAME` describes one, with its options."]))


def _one(name: str, as_json: bool) -> Output:
    if name in WORLDS:
        subject, kind, flag = WORLDS[name], "parameters", "--param"
        defaults = options_of(subject)
    elif name in METHODS:
        subject, kind, flag = METHODS[name].load(), "settings", "--set"
        defaults = default_settings(METHODS[name])
    else:
        hint = did_you_mean(name, [*WORLDS, *METHODS])
        raise ValueError(f"There is no built-in world or method {name!r}.{hint}")
    text = inspect.getdoc(subject) or ""
    if as_json:
        return Output({"name": name, "description": text, kind: defaults})
    lines = [f"{name}: {text}", "", f"Its {kind}, for {flag}, with their defaults:"]
    lines += [_entry(key, repr(value)) for key, value in defaults.items()] or ["  none"]
    return Output("\n".join(lines))


def _first_line(subject: Callable[..., Any]) -> str:
    return (inspect.getdoc(subject) or "").partition("\n")[0]


def _entry(name: str, text: str) -> str:
    lead = f"  {name}".ljust(MARGIN)
    return textwrap.fill(text, WIDTH, initial_indent=lead, subsequent_indent=" " * MARGIN)
