"""The errors that Bellmark raises on purpose, its warnings, and users' text made safe to show."""

import inspect
import re
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar

# Control characters, marks that reorder a line, and what XML cannot hold.
_UNSAFE = re.compile(r"[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_PACKAGES = ("mdp", "planners", "deep", "bellmark")


def printable(text: object, *, keep: str = "") -> str:
    """`text` with what a terminal would obey, such as ESC, written as Python escapes it."""
    return _UNSAFE.sub(lambda m: m[0] if m[0] in keep else ascii(m[0])[1:-1], str(text))


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the user's own line, however deep in Bellmark the cause was found."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _PACKAGES:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


class _Printable(Exception):
    def __str__(self) -> str:
        return printable(super().__str__(), keep="\n")


class ModelError(_Printable, ValueError):
    """The description of a problem is not a valid model."""


class PolicyError(_Printable, ValueError):
    """A policy does not fit its problem, or gave an answer that the problem does not allow."""


class FileError(_Printable, ValueError):
    """A file is damaged, too large, from a newer version or not of the kind asked for."""


class ConvergenceError(_Printable, RuntimeError):
    """A planner cannot certify an answer: there is none, or the tolerance is out of reach."""


class AttributeHints:
    """Says what to use instead, when asked for an attribute that only a like class has."""

    _attribute_hints: ClassVar[Mapping[str, str]] = {}

    if not TYPE_CHECKING:  # A type checker would take this to allow every name.

        def __getattr__(self, name):
            if name in self._attribute_hints:
                raise AttributeError(
                    f"{type(self).__name__} has no {name}: {self._attribute_hints[name]}"
                )
            return object.__getattribute__(self, name)
