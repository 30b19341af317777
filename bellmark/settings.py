"""Settings as people type them, checked against the function that will receive them."""

import ast
import inspect
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from mdp.checks import did_you_mean

WORDS = {"true": True, "false": False, "none": None}


def parse_value(text: str) -> Any:
    """A Python literal such as 0.1, 1e-3, 50_000 or [64, 64]; true, false or none; else text."""
    text = text.strip()
    if text.lower() in WORDS:
        return WORDS[text.lower()]
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return text


def parse_values(text: str) -> list[Any]:
    """Values separated by commas. A value may itself be a list in brackets."""
    literal = parse_value(f"[{text}]")
    if isinstance(literal, list):
        return literal
    return [parse_value(item) for item in text.split(",") if item.strip()]


def split_assignment(text: str, option: str) -> tuple[str, str]:
    """The two sides of KEY=VALUE."""
    key, _, value = text.partition("=")
    if not key.strip() or not value.strip():
        raise ValueError(f"{option} takes KEY=VALUE, with no spaces around the =, not {text!r}.")
    return key.strip(), value


def parse_assignments(texts: Iterable[str], option: str) -> dict[str, Any]:
    """KEY=VALUE pairs as a dict."""
    values: dict[str, Any] = {}
    for text in texts:
        key, value = split_assignment(text, option)
        if key in values:
            raise ValueError(f"{option} gives {key} twice.")
        values[key] = parse_value(value)
    return values


def options_of(function: Callable[..., Any]) -> dict[str, Any]:
    """The names that a function takes by keyword, with their defaults."""
    named = (inspect.Parameter.KEYWORD_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    parameters = inspect.signature(function).parameters.values()
    return {each.name: each.default for each in parameters if each.kind in named}


def takes_any_option(function: Callable[..., Any]) -> bool:
    """Whether a function has **settings, and so must check the names itself."""
    parameters = inspect.signature(function).parameters.values()
    return any(each.kind is inspect.Parameter.VAR_KEYWORD for each in parameters)


def check_names(given: Iterable[str], known: Collection[str], *, owner: str, kind: str) -> None:
    """Refuse a name that is not known, with the nearest one and the full list."""
    for name in given:
        if name not in known:
            choices = f"It has: {', '.join(known)}." if known else "It has none."
            raise ValueError(
                f"{owner} has no {kind} {name!r}.{did_you_mean(name, known)} {choices}"
            )


def shown(settings: Mapping[str, Any]) -> str:
    """Settings as key=value, for a message or a table."""
    return ", ".join(f"{key}={value}" for key, value in settings.items())
