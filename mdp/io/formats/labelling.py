"""What explicit files say of states: their labels in a .lab, and their variables in a .sta."""

import re
from typing import Any

import numpy as np

from mdp._utils.arrays import Array
from mdp.io.formats.checkers import as_groups
from mdp.io.formats.source import Source, number, warn_about
from mdp.models.labels import Labels, record_type

_NUMBERED_NAME = re.compile(r'(\d+) *= *"([^"]+)"\s*')
_FLAGS = {"true": True, "false": False}


def read_labels(source: Source, n_states: int) -> dict[str, Array]:
    """Each label's states, in PRISM's grammar or in Storm's."""
    body = source.words()
    if re.match(r"\s*#DECLARATION\s", source.text, re.IGNORECASE):
        if not (end := re.search(r"#END\b", source.text, re.IGNORECASE)):
            raise source.error(None, "no #END follows the names under #DECLARATION.")
        names = {name: name for name in source.text[: end.start()].split()[1:]}
        line = source.first + source.text.count("\n", 0, end.end())
        body = Source(source.path, source.text[end.end() :], line).words()
    else:
        line, words = next(body, (source.first, []))
        if not words or _NUMBERED_NAME.sub("", " ".join(words)):
            form = '#DECLARATION` or `0="init" 1="deadlock" ...'
            raise source.misread(line, words, form)
        names = dict(_NUMBERED_NAME.findall(" ".join(words)))
    members: dict[str, list[int]] = {name: [] for name in names.values()}
    for line, words in body:
        first, _, attached = words[0].partition(":")
        if not first.isdecimal() or len(first) > 18 or (state := int(first)) >= n_states:
            raise source.error(line, f"{first!r:.40} is not a state from 0 to {n_states - 1}.")
        for word in [attached, *words[1:]] if attached else words[1:]:
            if word in names:
                members[names[word]].append(state)
            elif word != ":":
                raise source.error(line, f"the label {word!r:.40} has not been declared.")
    return as_groups(members, n_states)


def read_states(source: Source, n_states: int) -> Labels | None:
    """States as namedtuples of their variables, or None if these do not tell them apart."""
    body = source.words()
    top, words = next(body, (source.first, []))
    if not (header := re.fullmatch(r"\(([\w.,]*)\)", "".join(words))):
        raise source.misread(top, words, "(variable,variable,...)")
    fields, rows = tuple(header[1].split(",")), dict[int, tuple[Any, ...]]()
    values: dict[str, Any] = _Values(_FLAGS)
    for line, words in body:
        try:
            first, listed = "".join(words).split(":")
            state, row = int(first), tuple(map(values.__getitem__, listed[1:-1].split(",")))
            if len(row) != len(fields) or listed[0] + listed[-1] != "()":
                raise ValueError(listed)
        except ValueError:
            raise source.misread(line, words, f"state:{header[0]}") from None
        if not 0 <= state < n_states or rows.setdefault(state, row) is not row:
            raise source.error(line, f"state {state} is given twice, or is not in the model.")
    if len(rows) < n_states:
        raise source.error(None, f"it has {len(rows):,} of the model's {n_states:,} states.")
    ordered = [rows[state] for state in range(n_states)]
    if len(set(ordered)) < n_states:
        warn_about(source.path, "two states have the same values, so states are numbered instead.")
        return None
    if (table := np.array(ordered)).dtype.kind == "i" and not _has_flags(ordered[0]):
        return Labels(table, "state", fields)
    return Labels(map(record_type("State", fields)._make, ordered))


def _has_flags(row: tuple[Any, ...]) -> bool:
    return any(isinstance(value, bool) for value in row)


class _Values(dict[str, Any]):
    """Each distinct value is parsed once."""

    def __missing__(self, text: str) -> Any:
        self[text] = int(text) if text.lstrip("-").isdecimal() else number(text)
        return self[text]
