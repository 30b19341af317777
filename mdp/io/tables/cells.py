"""Numbers and flags as people type them: 1/3, 25%, 0,5, 1,234.5, (2), yes."""

import re
from datetime import date
from typing import Any

PADDING = " \t\r\n\0\N{NO-BREAK SPACE}\N{ZERO WIDTH SPACE}\N{ZERO WIDTH NO-BREAK SPACE}"

# Typographic minus signs, and the full-width characters of East Asian keyboards.
_PLAIN = {0x2212: "-", 0x2013: "-"} | {code + 0xFEE0: chr(code) for code in range(0x21, 0x7F)}
_CURRENCY = re.compile("[$€£¥]")
_GAP = "[ '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}]"
# For each decimal mark, the numbers written with it, with or without marks between thousands.
_FORMS = {
    mark: re.compile(
        rf"(?P<whole>\d*|[1-9]\d{{0,2}}(?:(?:[{other}]|{_GAP})\d{{3}}){{1,99}}(?![\d.,]*[eE]))"
        rf"(?:[{mark}](?P<part>\d*))?(?P<power>[eE][-+]?\d+)?"
    )
    for mark, other in (".,", ",.")
}
# What shows a mark to be decimal: not three digits after it, not one to three before it, or
# thousands marked with the other one.
_EVIDENCE = {
    mark: re.compile(
        rf"[{mark}](?:\d\d?(?!\d)|\d{{3}}[\deE]|(?:(?<=\b0.)|(?<!\d.)|(?<=\d{{4}}.))\d)"
        rf"|[{other}]\d{{3}}[.,]\d"
    )
    for mark, other in (".,", ",.")
}
_TWO_READINGS = {
    mark: re.compile(rf"\{mark}(?=\d\d\d(?![\d.,eE]))(?<=\d.)(?<!\b0.)") for mark in ".,"
}
_FLAGS = {
    **dict.fromkeys([f"{1:.18e}", "1.0", "1", "true", "t", "yes", "y", "wahr", "vrai"], True),
    **dict.fromkeys(
        [f"{0:.18e}", "0.0", "0", "", "false", "f", "no", "n", "falsch", "faux"], False
    ),
}


def has_two_readings(text: str) -> bool:
    """Whether `text` may hold a number like 1.234, whose mark is for decimals or thousands."""
    return any(mark in text and form.search(text) for mark, form in _TWO_READINGS.items())


def decimal_marks(text: str) -> list[str]:
    """The marks that `text` can only be using for decimals, as 0,5 and 1.234,5 use a comma."""
    return [mark for mark, evidence in _EVIDENCE.items() if evidence.search(text)]


def parse_number(cell: Any, mark: str | None = ".") -> float:
    """Read one cell. `mark` is the table's decimal mark, None if unknown; it decides 1.234."""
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
    text, sign = _CURRENCY.sub("", text.translate(_PLAIN), count=1).strip(PADDING), 1.0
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
    readings = {
        decimal: float(re.sub(r"\D", "", m["whole"]) + f".{m['part'] or ''}{m['power'] or ''}")
        for decimal, form in _FORMS.items()
        if (m := form.fullmatch(text)) and (m["whole"] or m["part"])
    }
    if not readings:
        raise ValueError("is not a number")
    low, high = min(readings.values()), max(readings.values())
    if low == high:
        return low
    if mark is None:
        raise ValueError(
            f"could be {low:g} or {high:g}, and the table's other numbers do not say which. "
            f"Write {text}0 or {high:g}"
        )
    return readings[mark]
