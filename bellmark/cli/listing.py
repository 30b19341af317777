"""`bellmark list`."""

import inspect
import textwrap
from collections.abc import Callable, Mapping
from typing import Annotated, Any

from typer import Argument, Option

from bellmark import catalog
from bellmark.cli import options
from bellmark.cli.console import Output
from bellmark.problems import TABLE_DISCOUNT, WORLDS
from bellmark.settings import options_of, shown
from mdp.checks import did_you_mean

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
    families = catalog.families()
    if name is not None:
        return _one(name, [each for names in families.values() for each in names], as_json)
    worlds = {
        name: {"description": _first_line(world), "parameters": options_of(world)}
        for name, world in WORLDS.items()
    }
    methods = {
        name: {"family": family, "description": _about(name)}
        for family, names in families.items()
        for name in names
    }
    if as_json:
        return Output({"worlds": worlds, "gymnasium": GYMNASIUM, "methods": methods})
    lines = ["Worlds; set a parameter with --param KEY=VALUE"]
    for name, world in WORLDS.items():
        lines += [_entry(name, _first_line(world)), _entry("", shown(options_of(world)))]
    lines += [
        "",
        "Gymnasium ids",
        *(f"  {ids}\n{_entry('', text)}" for ids, text in GYMNASIUM.items()),
    ]
    lines += ["", "Files", f"  {FILES}"]
    for family, names in families.items():
        lines += ["", f"Methods: {family}", *(_entry(name, _about(name)) for name in names)]
    return Output("\n".join([*lines, "", "`bellmark list NAME` describes one, with its options."]))


def _one(name: str, methods: list[str], as_json: bool) -> Output:
    defaults: Mapping[str, Any]
    if name in WORLDS:
        subject, defaults, kind, flag = (
            WORLDS[name],
            options_of(WORLDS[name]),
            "parameters",
            "--param",
        )
    elif name in methods:
        subject, defaults, kind, flag = (
            catalog.find(name),
            catalog.settings_of(name),
            "settings",
            "--set",
        )
    else:
        hint = did_you_mean(name, [*WORLDS, *methods])
        raise ValueError(f"There is no built-in world or method {name!r}.{hint}")
    text = inspect.getdoc(subject) or ""
    if as_json:
        return Output({"name": name, "description": text, kind: defaults})
    lines = [f"{name}: {text}", "", f"Its {kind}, for {flag}, with their defaults:"]
    lines += [_entry(key, repr(value)) for key, value in defaults.items()] or ["  none"]
    return Output("\n".join(lines))


def _about(method: str) -> str:
    """Deep methods are described without loading torch."""
    return catalog.DEEP[method][0] if method in catalog.DEEP else _first_line(catalog.find(method))


def _first_line(subject: Callable[..., Any]) -> str:
    return (inspect.getdoc(subject) or "").partition("\n")[0]


def _entry(name: str, text: str) -> str:
    lead = f"  {name}".ljust(MARGIN)
    return textwrap.fill(text, WIDTH, initial_indent=lead, subsequent_indent=" " * MARGIN)
