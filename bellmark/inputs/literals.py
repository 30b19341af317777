"""Parsing numbers, lists and KEY=VALUE assignments as they are typed on the command line."""

import ast
from collections.abc import Callable, Iterable
from typing import Any

_KEYWORDS = {"true": True, "false": False, "none": None}


def parse_value(text: str) -> Any:
    """A Python literal such as 0.1, 1e-3, 50_000 or [64, 64]; true, false or none; else text."""
    text = text.strip()
    if text.lower() in _KEYWORDS:
        return _KEYWORDS[text.lower()]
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


def parse_weights(text: str) -> dict[str, Any]:
    """Names with weights, as in qaly:1,cost:-1e-5. A bare name has weight 1, and -name -1."""
    weights = {}
    for item in filter(None, map(str.strip, text.strip("{}").split(","))):
        name, colon, weight = item.rpartition(":")
        if not colon:
            name, weight = item.removeprefix("-"), "-1" if item.startswith("-") else "1"
        weights[name.strip()] = parse_value(weight)
    return weights


def parse_assignments(
    texts: Iterable[str], option: str, parse: Callable[[str], Any] = parse_value
) -> dict[str, Any]:
    """KEY=VALUE pairs as a dict."""
    values: dict[str, Any] = {}
    for text in texts:
        key, _, value = map(str.strip, text.partition("="))
        if not key or not value:
            raise ValueError(f"{option} takes KEY=VALUE, with no spaces around =, not {text!r}.")
        if key in values:
            raise ValueError(f"{option} gives {key} twice.")
        values[key] = parse(value)
    return values
