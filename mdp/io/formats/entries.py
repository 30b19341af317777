"""The lines of an explicit file that give a probability or a reward to transitions."""

from array import array
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain as joined

import numpy as np

from mdp.io.formats.checkers import Entries
from mdp.io.formats.source import Source, number

Words = Iterator[tuple[int, list[str]]]


def read_counts(source: Source, line: int, words: list[str], form: str) -> list[int]:
    """The whole numbers of a PRISM file's first line, one for each word of `form`."""
    if len(words) != len(form.split()) or not all(w.isdecimal() and len(w) < 99 for w in words):
        raise source.misread(line, words, form)
    return list(map(int, words))


def check_count(source: Source, line: int, claimed: int, found: int, what: str) -> None:
    """Refuse a file that has been cut short, or added to."""
    if claimed != found:
        raise source.error(line, f"it declares {claimed:,} {what}, but there are {found:,}.")


def read_entries(source: Source, body: Words, value: str, *, chain: bool) -> Entries:
    """Read a line for each transition or, in PRISM's "rows" dialect, for each choice."""
    first = next(body, None)
    in_rows = first is not None and all(":" in word or _is_name(word) for word in first[1][1:2])
    indices, values = array("q"), array("d")
    codes: defaultdict[str, int] = defaultdict(lambda: len(codes), {"": 0})
    if in_rows:
        form = f"state {value}:next_state ... [action]"
    else:
        form = f"state {'' if chain else 'choice '}next_state {value} [action]"
    width, seen = 3 if chain else 4, defaultdict[int, int](int)
    for line, words in joined([first] if first else [], body):
        try:
            if in_rows:
                state = int(words[0])
                name = codes[words.pop() if words[1:] and _is_name(words[-1]) else ""]
                for word in words[1:]:
                    amount, next_state = word.split(":")
                    indices.extend((line, state, seen[state], int(next_state), name))
                    values.append(number(amount))
                seen[state] += not chain
                continue
            values.append(number(words[width - 1]))
            name = 0
            if len(words) > width:
                [word] = words[width:]
                if word not in codes and not _is_name(word):
                    raise ValueError(word)
                name = codes[word]
            choice = 0 if chain else int(words[1])
            indices.extend((line, int(words[0]), choice, int(words[width - 2]), name))
        except (ValueError, IndexError, OverflowError) as error:
            raise source.misread(line, words, form, error) from None
    lines, states, choices, next_states, names = np.asarray(indices).reshape(-1, 5).T
    return Entries(source, lines, states, choices, next_states, np.asarray(values), names, [*codes])


def _is_name(word: str) -> bool:
    return ":" not in word and word[0] not in "0123456789.+-"
