"""Keeps a table whole on any screen: it is cut into parts, and each says how much room it needs."""

import math
from dataclasses import replace

from bellmark.results.table import Printout

# Widths are in digits. A word that is longer than this may be broken.
LONGEST_WORD = 16
_PADDING, _WIDEST, _ROUNDED_TO = 1.6, 132, 4


def parts_of(table: Printout) -> list[Printout]:
    """The table in as few parts as fit a page, of like width, each with the columns of names."""
    widths, names = _widths(table), range(table.names)
    figures = sum(widths[table.names :])
    count = math.ceil(figures / max(_WIDEST - sum(widths[: table.names]), _WIDEST / 2))
    parts, used = [list(names) for _ in range(max(count, 1))], 0.0
    for column in range(table.names, len(widths)):
        parts[int(count * (used + widths[column] / 2) / figures)].append(column)
        used += widths[column]
    return [
        replace(
            table,
            header=[table.header[column] for column in part],
            rows=[[row[column] for column in part] for row in table.rows],
        )
        for part in parts
    ]


def room_for(table: Printout) -> int:
    """The least width in which the table reads well."""
    return _ROUNDED_TO * math.ceil(sum(_widths(table)) / _ROUNDED_TO)


def longest_word(text: str) -> int:
    return max(map(len, text.split()), default=0)


def _widths(table: Printout) -> list[float]:
    """Names and headings wrap, and figures do not. Bold letters are wider than digits."""
    widths = []
    for column, (heading, *cells) in enumerate(zip(table.header, *table.rows, strict=True)):
        widest = max(map(len, cells), default=0)
        own = 1.05 * min(widest, LONGEST_WORD) if column < table.names else widest
        widths.append(max(own, 0.9 * min(longest_word(heading), LONGEST_WORD)) + _PADDING)
    return widths
