"""A command's output: messages on stderr, text or strict JSON on stdout, and figures in files."""

import functools
import io
import json
import logging
import math
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, redirect_stdout
from dataclasses import dataclass
from typing import Any

import numpy as np
import typer

from mdp.errors import printable, shortened
from mdp.io.files import FilePath, atomic_write, suffix_of

FIGURE_SUFFIXES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")


@dataclass(frozen=True)
class Output:
    """A command's result: text, or with --json a dict; and its exit status."""

    content: str | dict[str, Any]
    status: int = 0


def with_output(command: Callable[..., Output]) -> Callable[..., None]:
    """Wrap a command so that it prints the Output that it returns."""

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        # Whatever an env prints must not end up in the JSON.
        with redirect_stdout(sys.stderr) if arguments["as_json"] else nullcontext():
            output = command(**arguments)
        content = output.content
        text = content if isinstance(content, str) else json.dumps(_to_strict_json(content))
        print(printable(text, keep="\n"), flush=True)
        raise typer.Exit(output.status)

    return run


def _to_strict_json(value: Any) -> Any:
    """Convert to JSON's types. JSON has no infinity or NaN, so those become text."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if value is None or isinstance(value, int | str):
        return value
    if isinstance(value, Mapping):
        return {str(key): _to_strict_json(item) for key, item in value.items()}
    return (
        [_to_strict_json(item) for item in value]
        if isinstance(value, list | tuple | Iterator)
        else str(value)
    )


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


def save_figure(figure: Any, path: FilePath) -> None:
    """Write a Matplotlib figure atomically, in the format that the suffix names."""
    with atomic_write(path) as file:
        figure.savefig(file, format=suffix_of(path)[1:], dpi=200, bbox_inches="tight")
