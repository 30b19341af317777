"""Bellmark's exceptions and warnings, and the escaping of users' text in messages."""

import inspect
import re
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar

# Control characters, bidirectional formatting marks, and characters that XML does not allow.
_UNSAFE = re.compile(r"[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_PACKAGES = ("mdp", "planners", "deep", "bellmark")


def printable(text: object, *, keep: str = "") -> str:
    """Return `text` with control characters, except those in `keep`, written as Python escapes."""
    return _UNSAFE.sub(lambda m: m[0] if m[0] in keep else ascii(m[0])[1:-1], str(text))


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Issue a warning that points to the first line outside Bellmark on the call stack."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _PACKAGES:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


class _EscapedError(Exception):
    """An exception whose message is safe to print, though it may quote a user's file."""

    def __str__(self) -> str:
        return printable(super().__str__(), keep="\n")


class ModelError(_EscapedError, ValueError):
    """The description of a problem is not a valid model."""


class PolicyError(_EscapedError, ValueError):
    """A policy does not fit its problem, or chose an action that the problem does not allow."""


class FileError(_EscapedError, ValueError):
    """A file is damaged, too large, from a newer version or not of the kind asked for."""


class ConvergenceError(_EscapedError, RuntimeError):
    """A planner cannot certify an answer: there is none, or the tolerance is out of reach."""


class AttributeHints:
    """A mixin whose AttributeError says what to use instead of a similar class's attribute.

    A subclass maps each such attribute's name to a hint in `_attribute_hints`.
    """

    _attribute_hints: ClassVar[Mapping[str, str]] = {}

    if not TYPE_CHECKING:  # A type checker would otherwise accept every attribute name.

        def __getattr__(self, name):
            if name in self._attribute_hints:
                raise AttributeError(
                    f"{type(self).__name__} has no {name}: {self._attribute_hints[name]}"
                )
            return object.__getattribute__(self, name)
