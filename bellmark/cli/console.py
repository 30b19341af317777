"""A command's output: messages on stderr, and text or strict JSON on stdout."""

import functools
import io
import json
import logging
import math
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, redirect_stdout
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import typer

from mdp.errors import printable, shortened


@dataclass
class Output:
    """A command's result, as lines of text and as the data for --json, and its exit status.

    An iterator in the data is read only if --json asks for it.
    """

    lines: list[str] = field(default_factory=list)
    data: dict[str, Any] = field(default_factory=dict)
    status: int = 0

    def add(self, *lines: str, **data: Any) -> "Output":
        self.lines += lines
        self.data |= data
        return self


def with_output(command: Callable[..., Output]) -> Callable[..., None]:
    """Wrap a command so that it prints the Output that it returns, in the form of its `as_json`."""

    @functools.wraps(command)
    def run(*, as_json: bool, **arguments: Any) -> None:
        # Whatever an env prints must not end up in the JSON.
        with redirect_stdout(sys.stderr) if as_json else nullcontext():
            output = command(**arguments)
        text = json.dumps(_to_strict_json(output.data)) if as_json else "\n".join(output.lines)
        print(printable(text, keep="\n"), flush=True)
        raise typer.Exit(output.status)

    return run


def _to_strict_json(value: Any) -> Any:
    """Convert to JSON's types. JSON has no infinity or NaN, so those become text."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if isinstance(value, Mapping):
        return {str(key): _to_strict_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple | Iterator):
        return [_to_strict_json(item) for item in value]
    return value if value is None or isinstance(value, int | str) else str(value)


def notify(message: object) -> None:
    """Print a message to stderr."""
    print(shortened(str(message)), file=sys.stderr)


@contextmanager
def plain_messages() -> Iterator[None]:
    """Show warnings and the log as bare lines, and escape what the console cannot encode."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    log, handler = logging.getLogger("bellmark"), logging.StreamHandler()
    level = log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", UserWarning)
            warnings.showwarning = lambda message, *_, **__: notify(f"Warning: {message}")
            yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
