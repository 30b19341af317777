"""`bellmark list`."""

import inspect
import textwrap
from itertools import groupby
from typing import Annotated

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
        f"Have a transition table, and so become MDPs, with discount factor {TABLE_DISCOUNT}."
    ),
    "CartPole-v1, Acrobot-v1, MountainCar-v0, MountainCarContinuous-v0, Pendulum-v1": (
        "Have known dynamics, so exact planners run on a discretisation of them."
    ),
    "any other id": "Is for agents only, and is scored on sampled episodes.",
}
FILES = "A transition table or a log (.csv, .tsv, .xlsx), a text map, or a saved model (.npz)."


def describe(
    name: Annotated[
        str | None, Argument(metavar="NAME", help="One world or method to describe in full.")
    ] = None,
    discount: Annotated[float | None, Option(hidden=True)] = None,
    as_json: options.AsJson = False,
) -> Output:
    """List the built-in worlds and methods, or describe one."""
    if name is not None:
        return _describe_one(name)
    output, worlds, methods = Output(["Worlds; set a parameter with --param KEY=VALUE"]), {}, {}
    for name, world in WORLDS.items():
        summary, defaults = (inspect.getdoc(world) or "").partition("\n")[0], options_of(world)
        worlds[name] = {"description": summary, "parameters": defaults}
        output.add(_entry(name, summary), _entry("", format_settings(defaults)))
    output.add("", "Gymnasium ids", *(f"  {x}\n{_entry('', GYMNASIUM[x])}" for x in GYMNASIUM))
    output.add("", "Files", f"  {FILES}")
    for family, members in groupby(METHODS.values(), lambda method: method.family):
        output.add("", f"Methods: {family}")
        for each in members:
            methods[each.name] = {
                "family": family,
                "description": each.summary,
                "needs": each.needs,
            }
            output.add(_entry(each.name, each.summary))
    hint = "`bellmark list NAME` describes one, with its options."
    return output.add("", hint, worlds=worlds, gymnasium=GYMNASIUM, methods=methods)


def _describe_one(name: str) -> Output:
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
    lines = [f"{name}: {text}", "", f"Its {kind}, for {flag}, with their defaults:"]
    lines += [_entry(key, repr(value)) for key, value in defaults.items()] or ["  none"]
    return Output(lines, {"name": name, "description": text, kind: defaults})


def _entry(name: str, text: str) -> str:
    lead = f"  {name}".ljust(MARGIN)
    return textwrap.fill(text, WIDTH, initial_indent=lead, subsequent_indent=" " * MARGIN)
