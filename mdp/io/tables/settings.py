"""A table's settings: the discount, start distribution, terminal states, time limit and features.

Each can be a column, filled in on any of the rows that it concerns. All but the features can also
be a line above the header, such as "discount: 0.9".
"""

import difflib
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mdp._utils.arrays import Array, frozen
from mdp._utils.checks import check_count
from mdp.builders.estimated import EstimatedMDP
from mdp.errors import FileError, MissingDiscountError
from mdp.io.tables.cells import PADDING, parse_label, parse_number
from mdp.io.tables.probabilities import normalize_groups
from mdp.io.tables.table import InputTable, NumberedRows
from mdp.models import arguments
from mdp.models.labels import Labels
from mdp.models.model import MDP

_NAME = (
    r"[#\s,]*(?:(?P<discount>discount|gamma|\N{GREEK SMALL LETTER GAMMA})"
    r"|(?P<start>start(?:ing)?|initial)|(?P<terminal>terminals?)|(?P<time_limit>time[ _-]?limit))"
    r"(?:[ _-]?(?:factor|states?|distribution)){0,2}"
)
_SETTING = re.compile(rf"{_NAME}\s*[:=,][\s,:=]*", re.IGNORECASE)
# What the name of a setting may be a misspelling of, or another word for.
_SIMILAR_WORDS = {
    **dict.fromkeys(["discount", "gamma"], "discount"),
    **dict.fromkeys(["start", "initial", "init", "begin", "first", "s0"], "start"),
    **dict.fromkeys(["terminal", "absorbing", "end", "final", "goal"], "terminal"),
    **dict.fromkeys(["timelimit", "horizon", "maxsteps", "maxepisodesteps"], "time limit"),
}
_KEY_AND_VALUE = re.compile(r"(.+?)(?:[:=,]|->| is | are )[\s,:=]*(\S.*)|(\w+) (\S+)")
_LISTED_LABEL = re.compile(r"(?:\([^()]*\)|[^,;])+")


def is_setting(cells: Sequence[Any]) -> bool:
    """Whether a row of cells is a setting, such as "discount: 0.9"."""
    filled = [str(cell) for cell in cells[:50] if cell != ""]
    match = _SETTING.match(",".join(filled))
    return bool(match and (len(filled) < 3 or {":", "="} & {*match[0]}))


def find_settings(title_rows: NumberedRows, location: str) -> dict[str, tuple[int, str]]:
    """The line number and value of each setting among the rows above a header.

    A line that resembles a setting is kept under a key such as "start?", for `_refuse_misspelt`.
    """
    settings: dict[str, tuple[int, str]] = {}
    for line, cells in title_rows:
        text = ",".join(str(cell) for cell in cells if str(cell).strip(PADDING))
        if (match := _SETTING.match(text)) and (value := text[match.end() :].strip(PADDING)):
            name = str(match.lastgroup)
            if name in settings:
                raise FileError(f"{location} {line}: {name} is given twice. Keep one of them.")
            settings[name] = line, value
        elif not match and (parts := _KEY_AND_VALUE.fullmatch(text[:1000].strip("# "))):
            words = re.findall(r"[^\W_]+", (parts[1] or parts[3]).casefold())
            for word in {*words, "".join(words)} - {"state", "states"} if len(words) < 5 else ():
                for near in difflib.get_close_matches(word, _SIMILAR_WORDS, 1, 0.8):
                    settings[f"{_SIMILAR_WORDS[near]}?"] = line, parts[2] or parts[4]
    return settings


def _refuse_misspelt(table: InputTable, labels: Labels) -> None:
    """Refuse a line such as "strat: good", whose name and value both suggest a setting."""
    for key, (line, value) in table.settings.items():
        name, first = key.removesuffix("?"), _LISTED_LABEL.findall(value)[:1]
        if name in ("start", "terminal"):
            texts = [value, *first, re.split(r"[\s:=]", value)[0]]
            fits = any(labels.find(parse_label(text.strip())) is not None for text in texts)
        else:
            fits = bool(re.match(r"[.,]?\d", value))
        if fits and name != key:
            raise table.error(
                f"{table.unit} {line}: this is not a setting. Did you mean {name!r}, as in "
                f"'{name}: {value:.60}'? If it is a title, reword it."
            )


def read_discount(table: InputTable, given: float | None) -> float:
    """The discount that was passed, or else the table's own."""
    discount = _read_number(table, "discount", arguments.read_discount) if given is None else given
    if discount is None:
        _refuse_misspelt(table, Labels(()))
        error = table.error(
            "no discount is given. Pass one, as in discount=0.95 or --discount 0.95, or put "
            "the line 'discount: 0.95' above the header."
        )
        raise MissingDiscountError(*error.args) if isinstance(error, FileError) else error
    return discount


def read_time_limit(table: InputTable) -> Any:
    return _read_number(table, "time_limit", arguments.read_time_limit)


def read_terminal(table: InputTable, labels: Labels, given: Any) -> Array:
    """The states that are passed as terminal, or listed so above the header."""
    _refuse_misspelt(table, labels)
    terminal = arguments.read_terminal(given, labels)
    if "terminal" in table.settings:
        terminal[_read_line(table, "terminal", lambda text: _parse_states(text, labels))] = True
    return terminal


def read_start(table: InputTable, labels: Labels, states: Array) -> Array | None:
    """The start distribution. Several states listed above the header are equally likely."""
    if "start" in table.settings:
        listed = _read_line(table, "start", lambda text: _parse_states(text, labels))
        return np.bincount(listed, minlength=len(labels)) / len(listed)
    if not table.filled("start").any():
        return None
    probabilities = table.probabilities("start")
    rows = value_row_by_group(table, "start", states, len(labels))
    groups = np.full(len(table), -1)
    groups[rows[rows >= 0]] = 0
    probabilities = normalize_groups(
        table, probabilities, groups, lambda _: "the start column", ("state",)
    )
    return np.where(rows >= 0, probabilities[rows], 0.0)


def read_features(table: InputTable, states: Array, n_states: int) -> Array | None:
    """The columns feature_0, feature_1 and so on of a table that `save` wrote."""
    columns: list[Array] = []
    while "state_index" in table and (role := f"feature_{len(columns)}") in table:
        rows = value_row_by_group(table, role, states, n_states)
        table.require_filled(role, (states >= 0) & (rows[states] < 0))
        columns.append(table.numbers(role)[rows])
    return np.stack(columns, axis=1) if columns else None


def read_estimate(table: InputTable, model: MDP, pairs: Array, states: Array) -> MDP:
    """`model`, as an estimate if the table has the columns that `save` writes for one."""
    if "times_sampled" not in table:
        return model

    def by_pair(role: str) -> Array:
        rows = value_row_by_group(table, role, pairs, model.available.size)
        return np.where(rows >= 0, table.numbers(role)[rows], 0).reshape(model.available.shape)

    counts, dead_ends = by_pair("times_sampled"), np.zeros(model.n_states, bool)
    dead_ends[states[table.flags("log_dead_end")]] = True
    return EstimatedMDP._of(
        model,
        counts=frozen(counts, np.int64),
        dead_ends=frozen(dead_ends),
        report=f"Estimated from {counts.sum():,.0f} sampled transitions. It is not exact.",
        # A table does not hold the range of the rewards that were averaged.
        _logged_rewards=(np.nan * counts, np.nan, np.nan) if "reward_noise" in table else None,
        _reward_noise=frozen(by_pair("reward_noise")) if "reward_noise" in table else None,
        _start_samples=_read_number(
            table, "starts_sampled", lambda count: check_count("starts_sampled", round(count))
        ),
    )


def read_aliases(table: InputTable, labels: Labels, indices: Array) -> Labels | None:
    """The other name of each state or action, from a column such as "state_alias"."""
    if (role := f"{labels.kind}_alias") not in table:
        return None
    names, (codes,) = table.labels(role)
    filled, chosen = (codes >= 0) & (indices >= 0), np.full(len(labels), -1)
    chosen[indices[filled]] = codes[filled]
    table.refuse(filled & (codes != chosen[indices]), role, "contradicts another row")
    if chosen.min() < 0 or np.unique(chosen).size < len(labels):
        raise table.error(f"give each {labels.kind} a {role} of its own, or remove that column.")
    return Labels([names[code] for code in chosen], labels.kind)


def value_row_by_group(table: InputTable, role: str, groups: Array, n_groups: int) -> Array:
    """For each group, the first row with a value in this column, or -1. Its rows must agree."""
    numbers, filled = table.numbers(role), table.filled(role) & (groups >= 0)
    found, first = np.unique(groups[filled], return_index=True)
    rows = np.full(n_groups, -1)
    rows[found] = np.flatnonzero(filled)[first]
    if (differs := filled & (numbers != numbers[rows[groups]])).any():
        table.refuse(differs, role, f"contradicts {table.locate(rows[groups[differs.argmax()]])}")
    return rows


def _read_number(table: InputTable, role: str, check: Callable[[float], Any]) -> Any:
    """A setting that is one number, from a line or a column, as `check` returns it."""
    if role in table.settings:
        return _read_line(table, role, lambda text: check(_parse_value(text, role)))
    if not table.filled(role).any():
        return None
    row = value_row_by_group(table, role, np.zeros(len(table), dtype=np.int64), 1)[0]
    try:
        return check(float(table.numbers(role)[row]))
    except ValueError as error:
        raise table.error(f"{error}.", row) from None


def _parse_value(text: str, role: str) -> float:
    try:
        return parse_number(text, "." if role == "discount" else None)
    except ValueError as error:
        raise ValueError(f"the {role} {text!r} {error}.") from None


def _parse_states(text: str, labels: Labels) -> list[int]:
    if (whole := labels.find(parse_label(text))) is not None:
        return [whole]
    return [labels.index(parse_label(part.strip())) for part in _LISTED_LABEL.findall(text)]


def _read_line(table: InputTable, name: str, read: Callable[[str], Any]) -> Any:
    """Apply `read` to the value of a line above the header. An error names the line."""
    line, text = table.settings[name]
    try:
        if name != "terminal" and table.filled(name).any():
            raise ValueError(f"{name} is given both here and as a column. Keep one of them.")
        return read(text)
    except ValueError as error:
        raise table.error(f"{table.unit} {line}: {error}") from None
