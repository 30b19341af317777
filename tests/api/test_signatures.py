"""The public API can grow, but never shrink or change.

signatures.txt leaves out the values of defaults, which may change. To pin what you have added, run
`python -m tests.api.test_signatures`, and check that the difference only adds, or makes a
required argument optional.
"""

import inspect
from pathlib import Path

import typer.main

from bellmark.cli.app import app
from docs.build_reference import MODULES, exported, fields, is_built_by_users, members, parameters

PINNED = Path(__file__).with_name("signatures.txt")


def call(name, function):
    """One line for the positional parameters, and one for each keyword."""
    given = [(p, p.name + "=" * (p.default is not p.empty)) for p in parameters(function)]
    positional = [text for p, text in given if p.kind is p.POSITIONAL_OR_KEYWORD]
    yield f"{name}({', '.join(positional)})"
    for parameter, text in given:
        if parameter.kind is not parameter.POSITIONAL_OR_KEYWORD:
            yield f"{name}({'*, ' if parameter.kind is parameter.KEYWORD_ONLY else '**'}{text})"


def of_class(name, cls):
    if is_built_by_users(cls):
        yield from call(name, cls)
    else:
        yield name
        yield from (f"{name}.{field}" for field in fields(cls))
    for member, thing in members(cls).items():
        yield from call(f"{name}.{member}", thing) if callable(thing) else [f"{name}.{member}"]


def signatures():
    for module in MODULES:
        for name, thing in exported(module).items():
            yield from (of_class if inspect.isclass(thing) else call)(f"{module}.{name}", thing)
    for name, command in typer.main.get_command(app).commands.items():
        for parameter in command.params:
            for flag in (*parameter.opts, *parameter.secondary_opts):
                yield f"bellmark {name} {flag}" + " (required)" * parameter.required


def kept_by(line):
    """The pinned lines that this one honours: a required argument may have become optional."""
    yield line
    while "=" in line:
        yield (line := line.replace("=", "", 1))
    if line.startswith("bellmark "):
        yield f"{line} (required)"


def test_an_argument_may_become_optional_but_not_required():
    assert set(kept_by("f(a, b=, c=)")) == {"f(a, b=, c=)", "f(a, b, c=)", "f(a, b, c)"}
    assert set(kept_by("f(*, key=)")) == {"f(*, key=)", "f(*, key)"}
    assert set(kept_by("f(*, key)")) == {"f(*, key)"}


def test_the_public_signatures_are_the_pinned_ones():
    pinned, current = set(PINNED.read_text(encoding="utf-8").splitlines()), set(signatures())
    kept = {old for line in current for old in kept_by(line)}
    assert pinned - kept == set(), "these would break users' programs"
    assert current - pinned == set(), "these are not pinned yet"


if __name__ == "__main__":
    PINNED.write_text("\n".join(signatures()) + "\n", encoding="utf-8", newline="\n")
