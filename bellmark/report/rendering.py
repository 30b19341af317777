"""Rendering the report: HTML from templates, tables split to fit a page, and figures as SVG.

Everything put into a template is escaped, so users' names and labels stay text.
"""

import functools
import io
import math
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from bellmark.formatting import TextTable
from mdp.errors import printable

# Widths are in digits. A word that is longer than this may be broken.
LONGEST_WORD = 16
_PADDING, _PAGE_WIDTH, _WIDTH_STEP = 1.6, 132, 4


# Text is kept as text, and a fixed salt gives the same ids each time.
_SVG_STYLE: dict[Any, Any] = {"svg.fonttype": "none", "svg.hashsalt": "bellmark", "font.size": 11}


def render(template: str, **contents: Any) -> str:
    """Fill in one of the templates beside this file."""
    return _environment().get_template(template).render(contents)


@functools.cache
def _environment() -> Any:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader("bellmark.report"),
        autoescape=True,
        finalize=lambda value: printable(value, keep="\n") if type(value) is str else value,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    helpers = {x.__name__: x for x in (split_table, min_width, longest_word)}
    environment.globals |= {**helpers, "LONGEST_WORD": LONGEST_WORD}
    return environment


def split_table(table: TextTable) -> list[TextTable]:
    """Split a table into the fewest parts that fit a page, each with the name columns."""
    widths, names = _widths(table), range(table.name_columns)
    numbers_width, names_width = sum(widths[len(names) :]), sum(widths[: len(names)])
    count = math.ceil(numbers_width / max(_PAGE_WIDTH - names_width, _PAGE_WIDTH / 2))
    parts, used = [list(names) for _ in range(max(count, 1))], 0.0
    for column in range(table.name_columns, len(widths)):
        parts[int(count * (used + widths[column] / 2) / numbers_width)].append(column)
        used += widths[column]
    return [
        replace(
            table,
            header=[table.header[column] for column in part],
            rows=[[row[column] for column in part] for row in table.rows],
        )
        for part in parts
    ]


def min_width(table: TextTable) -> int:
    """The smallest width, in digits, at which the table is legible."""
    return _WIDTH_STEP * math.ceil(sum(_widths(table)) / _WIDTH_STEP)


def longest_word(text: str) -> int:
    return max(map(len, text.split()), default=0)


def _widths(table: TextTable) -> list[float]:
    """Each column's width. Names and headings wrap, and numbers do not. Bold text is wider."""
    widths = []
    for column, (heading, *cells) in enumerate(zip(table.header, *table.rows, strict=True)):
        widest = max(map(len, cells), default=0)
        width = 1.05 * min(widest, LONGEST_WORD) if column < table.name_columns else widest
        widths.append(max(width, 0.9 * min(longest_word(heading), LONGEST_WORD)) + _PADDING)
    return widths


def render_svg(paint: Callable[..., Any], size: tuple[float, float]) -> bytes:
    """Call `paint(ax=...)` on new axes, whatever the user's backend and style, and give SVG."""
    from matplotlib import style
    from matplotlib.figure import Figure

    file = io.BytesIO()
    with style.context(["default", _SVG_STYLE]), warnings.catch_warnings():
        # The browser draws the text, and its fonts have glyphs that Matplotlib's lacks.
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib .* not support")
        figure = Figure(size, layout="constrained")
        paint(ax=figure.add_subplot(anchor="NW"))
        figure.savefig(file, format="svg", dpi=150, metadata={"Date": None})
    return file.getvalue()
