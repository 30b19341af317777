"""Parsing the text of a cell as a number, a flag or a label, and writing a label as text.

Numbers are accepted as people type them: 1/3, 25%, 0,5, 1,234.5, or (2) for -2.
"""

import ast
import json
import math
import re
import unicodedata
from collections.abc import Hashable, Iterable
from datetime import date
from typing import Any

import numpy as np

from mdp.errors import FileError

PADDING = " \t\r\n\0\N{NO-BREAK SPACE}\N{ZERO WIDTH SPACE}\N{ZERO WIDTH NO-BREAK SPACE}"

# Typographic minus signs, and the full-width characters of East Asian keyboards.
_TO_ASCII = {0x2212: "-", 0x2013: "-"} | {code + 0xFEE0: chr(code) for code in range(0x21, 0x7F)}
_CURRENCY = re.compile("[$€£¥]")
_THOUSANDS_GAP = "[ '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}]"
# For each decimal mark, the numbers written with it, with or without marks between thousands.
_NUMBER_FORMS = {
    mark: re.compile(
        rf"(?P<whole>\d*|[1-9]\d{{0,2}}(?:(?:[{other}]|{_THOUSANDS_GAP})\d{{3}}){{1,99}}(?![\d.,]*[eE]))"
        rf"(?:[{mark}](?P<part>\d*))?(?P<exponent>[eE][-+]?\d+)?"
    )
    for mark, other in (".,", ",.")
}
# A mark must be a decimal mark if it has other than three digits after it, or other than one to
# three before it, or if the other mark separates the thousands.
_DECIMAL_EVIDENCE = {
    mark: re.compile(
        rf"[{mark}](?:\d\d?(?!\d)|\d{{3}}[\deE]|(?:(?<=\b0.)|(?<!\d.)|(?<=\d{{4}}.))\d)"
        rf"|[{other}]\d{{3}}[.,]\d"
    )
    for mark, other in (".,", ",.")
}
_AMBIGUOUS_MARK = {
    mark: re.compile(rf"\{mark}(?=\d\d\d(?![\d.,eE]))(?<=\d.)(?<!\b0.)") for mark in ".,"
}
_FLAGS = {
    **dict.fromkeys([f"{1:.18e}", "1.0", "1", "true", "t", "yes", "y", "wahr", "vrai"], True),
    **dict.fromkeys(
        [f"{0:.18e}", "0.0", "0", "", "false", "f", "no", "n", "falsch", "faux"], False
    ),
}

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
MAX_NESTING = 32

_DIGITS = r"[-+]?(?:0|[1-9][0-9]{0,99})"
_INTEGER = re.compile(_DIGITS)
_FLOAT = re.compile(r"-?[0-9]+(?:\.[0-9]+)?(?:e[-+][0-9]+)?")
_COORDINATES = re.compile(rf"\( ?{_DIGITS}(?:(?:, ?{_DIGITS})+ ?|,)\)")
_TUPLE_ITEM = r"""(?:-?(?:0|[1-9][0-9]{0,99})(?:\.[0-9]+)?|'[^'"\\\x00-\x1f]*')"""
_SIMPLE_TUPLE = re.compile(rf"\({_TUPLE_ITEM}(?:, ?{_TUPLE_ITEM})+\)")  # JSON can parse these.
_QUOTED = re.compile(r"""'(?:\\.|[^'\\])*+'?|"(?:\\.|[^"\\])*+"?""", re.DOTALL)
_ESCAPE = re.compile(r"""(\\(?:[\n\\'"abfnrtvxNuU]|(?![4-7][0-7]{2})[0-7]))|\\""")
_KEYWORD = re.compile("and|else|if|in|is|not|or")


def has_ambiguous_number(text: str) -> bool:
    """Whether `text` may hold a number like 1.234, which is either about 1 or about 1,000."""
    return any(mark in text and form.search(text) for mark, form in _AMBIGUOUS_MARK.items())


def decimal_marks(text: str) -> list[str]:
    """The marks that `text` provably uses for decimals, such as the comma in 0,5 or 1.234,5."""
    return [mark for mark, evidence in _DECIMAL_EVIDENCE.items() if evidence.search(text)]


def parse_number(cell: Any, mark: str | None = ".") -> float:
    """Parse a cell as a number, or raise a ValueError that completes "the cell ...".

    Args:
        mark: The table's decimal mark, used only for an ambiguous number such as 1.234. If it is
            None, such a number is refused.
    """
    if isinstance(cell, date):
        raise ValueError("is a date. A spreadsheet turns 1/3 into one: type =1/3 there")
    try:
        return _parse_text(cell.strip(PADDING), mark) if isinstance(cell, str) else float(cell)
    except (TypeError, ArithmeticError):
        raise ValueError("is not a number") from None


def parse_flag(cell: object) -> bool:
    """Read true or false in any of their usual spellings."""
    try:
        return _FLAGS[str(cell).casefold()]
    except KeyError:
        raise ValueError("is neither true nor false. Write true, false, 1 or 0") from None


def _parse_text(text: str, mark: str | None) -> float:
    text, sign = _CURRENCY.sub("", text.translate(_TO_ASCII), count=1).strip(PADDING), 1.0
    if text.startswith("(") and text.endswith(")"):
        text, sign = text[1:-1], -1.0
    elif text.startswith(("-", "+")):
        text, sign = text[1:], float(f"{text[0]}1")
    elif text.endswith("-"):
        text, sign = text[:-1], -1.0
    if text.endswith("%"):
        return sign * _parse_unsigned(text[:-1], mark) / 100
    numerator, slash, denominator = text.partition("/")
    divisor = _parse_unsigned(denominator, mark) if slash else 1.0
    return sign * _parse_unsigned(numerator, mark) / divisor


def _parse_unsigned(text: str, mark: str | None) -> float:
    text = text.strip()
    values = {
        decimal: float(re.sub(r"\D", "", m["whole"]) + f".{m['part'] or ''}{m['exponent'] or ''}")
        for decimal, form in _NUMBER_FORMS.items()
        if (m := form.fullmatch(text)) and (m["whole"] or m["part"])
    }
    if not values:
        raise ValueError("is not a number")
    low, high = min(values.values()), max(values.values())
    if low == high:
        return low
    if mark is None:
        raise ValueError(
            f"could be {low:g} or {high:g}, and the table's other numbers do not say which. "
            f"Write {high:g} if you mean that, and otherwise add a decimal place: {text}0"
        )
    return values[mark]


def parse_label(text: str) -> Hashable:
    """Parse a cell as a label: 7, 0.5, (0, 1), '7' for the string 7, and otherwise its text.

    A number counts only in the form that Python or `numpy.savetxt` writes, so that 007 and 1.10
    remain distinct from 7 and 1.1.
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
            return storable(_eval_literal(text))
        except (FileError, ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
            pass
    return unicodedata.normalize("NFC", text)


def _eval_literal(text: str) -> Any:
    """Evaluate a Python literal without the SyntaxWarning of a stray backslash or of "1or"."""
    if _KEYWORD.search(_QUOTED.sub("", text)):
        raise ValueError(text)
    return ast.literal_eval(_ESCAPE.sub(lambda match: match[1] or r"\\", text))


def label_text(label: Hashable) -> str:
    """The text that `parse_label` reads as `label`, and that no spreadsheet runs as a formula."""
    label = storable(label)
    if isinstance(label, str):
        is_plain = label and label.isprintable() and label == label.strip()
        if is_plain and not label.startswith((*FORMULA_STARTS, "#", "`")):
            return label if parse_label(label) == label else _literal(label)
    elif label is None or isinstance(label, bool) or label in (math.inf, -math.inf):
        return f"({_literal(label)})"  # Without brackets, None and True are ordinary words.
    return _literal(label)


def find_near_duplicates(labels: Iterable[Hashable]) -> tuple[str, str] | None:
    """Two text labels that differ only in case, character width or a stray mark, if any."""
    seen: dict[str, str] = {}
    for label in labels:
        if isinstance(label, str):
            key = unicodedata.normalize("NFKC", label).casefold().strip(".# ")
            if len(key) > 2 and seen.setdefault(key, label) != label:
                return seen[key], label
    return None


def storable(label: Any, depth: int = 0) -> Any:
    """`label` in built-in types. A subclass, such as an enum, is refused: it cannot be loaded."""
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
        # The added " makes repr choose single quotes, which spreadsheets take to mean text.
        return repr(label + '"')[:-2] + "'"
    return repr(label).replace("inf", "1e999")
