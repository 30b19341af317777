"""Labels as the text of a cell."""

import ast
import json
import math
import re
import unicodedata
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from mdp.errors import FileError

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
MAX_NESTING = 32

_WHOLE = r"[-+]?(?:0|[1-9][0-9]{0,99})"
_INTEGER = re.compile(_WHOLE)
_FLOAT = re.compile(r"-?[0-9]+(?:\.[0-9]+)?(?:e[-+][0-9]+)?")
_COORDINATES = re.compile(rf"\( ?{_WHOLE}(?:(?:, ?{_WHOLE})+ ?|,)\)")
_PART = r"""(?:-?(?:0|[1-9][0-9]{0,99})(?:\.[0-9]+)?|'[^'"\\\x00-\x1f]*')"""
_SIMPLE_TUPLE = re.compile(rf"\({_PART}(?:, ?{_PART})+\)")  # Which JSON spells nearly alike.
_QUOTED = re.compile(r"""'(?:\\.|[^'\\])*+'?|"(?:\\.|[^"\\])*+"?""", re.DOTALL)
_ESCAPE = re.compile(r"""(\\(?:[\n\\'"abfnrtvxNuU]|(?![4-7][0-7]{2})[0-7]))|\\""")
_KEYWORD = re.compile("and|else|if|in|is|not|or")


def parse_label(text: str) -> Hashable:
    """The label that a cell spells: 7, 0.5, (0, 1), '7' for the text 7, and otherwise its text.

    Only a number as Python or `numpy.savetxt` spells it is a number, so that 007 and 1.10 stay
    apart from 7 and 1.1.
    """
    if text[:1].isalpha():
        return unicodedata.normalize("NFC", text)
    if _COORDINATES.fullmatch(text):  # The usual tuple, ten times faster than Python's parser.
        return tuple(map(int, text[1:-1].rstrip(",").split(",")))
    if _INTEGER.fullmatch(text):
        return int(text)
    if _FLOAT.fullmatch(text) and text in (repr(float(text)), f"{float(text):.18e}"):
        return float(text)
    if _SIMPLE_TUPLE.fullmatch(text):
        return tuple(json.loads(f"[{text[1:-1]}]".replace("'", '"')))
    if text[:1] + text[-1:] in ("()", "''"):
        try:
            return storable(_evaluated(text))
        except (FileError, ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
            pass
    return unicodedata.normalize("NFC", text)


def _evaluated(text: str) -> Any:
    """A Python literal, without the parser's warnings of a stray backslash or of "1or"."""
    if _KEYWORD.search(_QUOTED.sub("", text)):
        raise ValueError(text)
    return ast.literal_eval(_ESCAPE.sub(lambda match: match[1] or r"\\", text))


def label_text(label: Hashable) -> str:
    """The cell that `parse_label` reads as `label`, and that no spreadsheet runs as a formula."""
    label = storable(label)
    if isinstance(label, str):
        plain = label and label.isprintable() and label == label.strip()
        if plain and not label.startswith((*FORMULA_STARTS, "#", "`")):
            return label if parse_label(label) == label else _literal(label)
    elif label is None or isinstance(label, bool) or label in (math.inf, -math.inf):
        return f"({_literal(label)})"  # Typed bare, None and True are ordinary words.
    return _literal(label)


def look_alikes(labels: Iterable[Hashable]) -> tuple[str, str] | None:
    """Two words that differ only as slips of typing do: in case, width or a stray mark."""
    seen: dict[str, str] = {}
    for label in labels:
        if isinstance(label, str):
            key = unicodedata.normalize("NFKC", label).casefold().strip(".# ")
            if len(key) > 2 and seen.setdefault(key, label) != label:
                return seen[key], label
    return None


def storable(label: Any, depth: int = 0) -> Any:
    """`label` in Python's own types. Subclasses, such as enums, would come back as another type."""
    if isinstance(label, np.generic):
        label = label.item()
    if label is None or (type(label) in (int, str, bool, float) and label == label):
        return label
    if isinstance(label, tuple) and depth < MAX_NESTING:
        return tuple([storable(part, depth + 1) for part in label])
    raise FileError(
        f"Cannot save the label {label!r}, of type {type(label).__name__}. Saved labels are "
        f"None, bool, int, float, str or tuples of these, nested at most {MAX_NESTING} deep."
    )


def _literal(label: Any) -> str:
    if isinstance(label, tuple):
        return f"({', '.join(map(_literal, label))}{',' * (len(label) == 1)})"
    if isinstance(label, str):
        # The added mark makes repr choose single quotes, which spreadsheets take to mean text.
        return repr(label + '"')[:-2] + "'"
    return repr(label).replace("inf", "1e999")
