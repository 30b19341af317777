"""Bellmark's exceptions and warnings, whose messages escape and shorten users' text."""

import inspect
import re
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar

# Control characters, bidirectional formatting marks, and characters that XML does not allow.
_UNSAFE = re.compile(r"[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_PACKAGES = ("mdp", "planners", "deep", "bellmark")
_MAX_WORD, _MAX_LINE, _MAX_MESSAGE = 300, 1_500, 6_000  # In characters. A word may be a path.


def printable(text: object, *, keep: str = "") -> str:
    """Return `text` with control characters, except those in `keep`, written as Python escapes."""
    return _UNSAFE.sub(lambda m: m[0] if m[0] in keep else ascii(m[0])[1:-1], str(text))


def shortened(message: str) -> str:
    """Return a message that is safe to print, without the middle of any very long quotation."""
    message = printable(message, keep="\n")
    message = re.sub(r"\S+", lambda word: _elided(word[0], _MAX_WORD), message)
    return _elided("\n".join(_elided(x, _MAX_LINE) for x in message.split("\n")), _MAX_MESSAGE)


def _elided(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit // 3]}...{text[-limit // 3 :]}"


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Issue a warning that points to the first line outside Bellmark on the call stack."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _PACKAGES:
        frame, level = frame.f_back, level + 1
    warnings.warn(shortened(message), category, stacklevel=level)


class _EscapedError(Exception):
    """An exception whose message is short and safe to print, though it may quote a user's file."""

    def __str__(self) -> str:
        return shortened(super().__str__())


class ModelError(_EscapedError, ValueError):
    """The description of a problem is not a valid model."""


class PolicyError(_EscapedError, ValueError):
    """A policy does not fit its problem, or chose an action that the problem does not allow."""


class FileError(_EscapedError, ValueError):
    """A file is damaged, too large, from a newer version or not of the kind asked for."""


class MissingDiscountError(FileError):
    """A file gives no discount factor, and none was passed."""


class ConvergenceError(_EscapedError, RuntimeError):
    """A planner cannot certify an answer: there is none, or the tolerance is out of reach."""


class AttributeHints:
    """A mixin whose AttributeError says what to use instead of a similar class's attribute.

    A subclass maps each such attribute's name to a hint in `_attribute_hints`, and inherits those
    of its bases.
    """

    _attribute_hints: ClassVar[Mapping[str, str]] = {}

    if not TYPE_CHECKING:  # A type checker would otherwise accept every attribute name.

        def __getattr__(self, name):
            for base in type(self).__mro__:
                if hint := vars(base).get("_attribute_hints", {}).get(name):
                    raise AttributeError(f"{type(self).__name__} has no {name}: {hint}")
            return object.__getattribute__(self, name)
