"""The grammar of Cassandra's .mdp and .pomdp files: a preamble, and entries of T, O and R."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.checks import did_you_mean
from mdp.errors import FileError
from mdp.io.formats.source import Source, number
from mdp.io.formats.wildcards import ANY, Rules, check_cells
from mdp.models.labels import Labels

Statement = tuple[re.Match[str], str]  # Its head, such as "T: go : 3", and the text up to the next.

_COMMENT = re.compile("#[^\r\n]*")
_INDEX = r"\s*+:\s*+(\*|[^\s:*]++)"
_HEAD = re.compile(
    rf"(?<![^\s*])(?:([TOR]){_INDEX}(?:{_INDEX})?(?:{_INDEX})?(?:{_INDEX})?"
    r"|(?i:(?P<key>discount|values|states|actions|observations|start(?:\s++(?:in|ex)clude)?))\s*+:)"
)
_WORD = re.compile(r"(?:[-+]\s++)?\S+")  # A sign may stand apart from its number.


def is_cassandra(text: str, *, expected: bool) -> bool:
    """Whether a text declares states or actions; unless `expected`, both, and has an entry."""
    heads = islice(_HEAD.finditer(_COMMENT.sub("", text[: 2**20])), 10)
    keys = {(head["key"] or "entry").lower() for head in heads}
    return (
        bool(keys & {"states", "actions"}) if expected else keys >= {"states", "actions", "entry"}
    )


class Axis(dict[str, int]):
    """The index of each word for a state, an action or an observation: a name, a number or *."""

    def __init__(self, kind: str, words: list[str]) -> None:
        self.kind, self["*"] = kind, ANY
        if len(words) == 1 and words[0].isdecimal():
            check_cells(float(words[0]), f"its {kind}s")
            self.labels = Labels(range(int(words[0])), kind)
        else:
            self.update((word, index) for index, word in enumerate(words))
            self.labels = Labels(map(int, words) if all(map(_is_whole, words)) else words, kind)

    def __missing__(self, word: str) -> int:
        # Among states that are named 1, 2 and 3, a 0 shows that the file counts in another way.
        is_index = _is_whole(word) and int(word) < len(self.labels)
        if not is_index or (
            isinstance(self.labels[0], int) and self.labels[int(word)] != int(word)
        ):
            hint = "" if word.isdecimal() else did_you_mean(word, self)
            raise LookupError(f"there is no {self.kind} {word!r:.60} among {self.labels}.{hint}")
        self[word] = int(word)
        return self[word]


class Parser:
    """Reads the preamble when it is made, and then the entries.

    Attributes:
        preamble: Each statement before the first entry, by its keyword.
        observations: None in an MDP.
    """

    def __init__(self, source: Source) -> None:
        self.source, self.text = source, _COMMENT.sub("", source.text)
        self.preamble: dict[str, Statement] = {}
        for head, body in self._statements():
            if not head["key"]:
                break
            key = head["key"].split()[0].lower()
            if key in self.preamble:
                raise self.error(head.start(), f"{key} is given twice. Keep one of them.")
            if stray := re.search(r"(?<!\S)[^\s:]++\s*+:|:", body):
                raise self.error(head.end() + stray.start(), f"{stray[0]!r:.60} is no keyword.")
            self.preamble[key] = head, body
        self.states, self.actions = self._axis("state"), self._axis("action")
        check_cells(len(self.states.labels) * len(self.actions.labels), "T")
        is_hidden = self.words("observations") not in ([], ["0"])
        self.observations = self._axis("observation") if is_hidden else None

    def words(self, key: str) -> list[str]:
        """What follows a keyword of the preamble."""
        return self.preamble[key][1].split() if key in self.preamble else []

    def where(self, place: int | None) -> str:
        """The file, and the line of a position in its text."""
        line = "" if place is None else f", line {self.text.count(chr(10), 0, place) + 1}"
        return f"{self.source.path}{line}"

    def error(self, place: int | None, problem: str) -> FileError:
        """The error for a fault at a position in the text."""
        return FileError(f"{self.where(place)}: {problem}")

    def numbers(self, statement: Statement, count: int) -> Array:
        """The `count` numbers that follow a head."""
        head, body = statement
        try:
            numbers = np.array(body.split(), np.float64)
        except ValueError:
            numbers = np.array([np.nan])
        if not np.isfinite(numbers).all():
            numbers = np.array([self._number(head, word) for word in _WORD.finditer(body)])
        if numbers.size != count:
            problem = f"{' '.join(head[0].split())!r:.80} needs {count:,} number{'s' * (count > 1)}"
            raise self.error(head.start(), f"{problem}, and has {numbers.size:,}.")
        return numbers

    def tables(self, start: Array) -> dict[str, Rules]:
        """T(a, s, s'), O(a, s', o) and R(a, s, s', o). An MDP has no O, and a single o in R."""
        seen = Axis("observation", ["1"]) if self.observations is None else self.observations
        moves = self.actions, self.states, self.states
        axes = {"T": moves, "O": (*moves[:2], seen), "R": (*moves, seen)}
        tables = {name: Rules(name, [len(x.labels) for x in axes[name]]) for name in axes}
        for statement in islice(self._statements(), len(self.preamble), None):
            head, body = statement
            name, place = head[1], head.start()
            if name is None:
                raise self.error(place, f"{head['key']} must come before the first entry.")
            if name == "O" and self.observations is None:
                raise self.error(place, "this is an entry of O, but no observations are declared.")
            rules, words = tables[name], head.groups()[1 : head.lastindex]
            if len(words) > len(rules.shape):
                raise self.error(place, f"{name} has three indices, with no colon after the last.")
            try:
                first = list(map(Axis.__getitem__, axes[name], words))
            except LookupError as error:
                raise self.error(place, str(error)) from None
            if name == "R" and len(first) == 3 and self.observations is None:
                first.append(ANY)
            if len(first) < len(rules.shape):
                self._add_block(rules, first, statement, start)
                continue
            try:
                value = float(body)
            except ValueError:
                value = math.nan
            rules.add(
                first, value if math.isfinite(value) else self.numbers(statement, 1)[0], place
            )
        return tables

    def _add_block(
        self, rules: Rules, first: list[int], statement: Statement, start: Array
    ) -> None:
        shape, place = rules.shape[len(first) :], statement[0].start()
        word = statement[1].strip().lower() if rules.name != "R" else ""
        if word == "uniform":
            rules.add(first, 1 / shape[-1], place)
        elif word == "identity" and shape == 2 * shape[:1]:
            rules.add_block(first, 2 * [np.arange(shape[0])], np.ones(shape[0]), place)
        elif word == "reset" and rules.name == "T" and len(shape) == 1:
            rules.add_block(first, start.nonzero(), start[start != 0], place)
        else:
            numbers = self.numbers(statement, math.prod(shape)).reshape(shape)
            rules.add_block(first, numbers.nonzero(), numbers[numbers != 0], place)

    def _statements(self) -> Iterator[Statement]:
        heads = _HEAD.finditer(self.text)
        head = next(heads, None)
        if (stray := re.search(r"\S.*", self.text)) and (not head or stray.start() < head.start()):
            problem = f"expected a line such as `discount: 0.95`, not {stray[0]!r:.60}."
            raise self.error(stray.start(), problem)
        while head:
            following = next(heads, None)
            yield head, self.text[head.end() : following.start() if following else None]
            head = following

    def _axis(self, kind: str) -> Axis:
        if (words := self.words(f"{kind}s")) in ([], ["0"]):
            raise self.error(None, f"it needs `{kind}s:`, with a count or names, before any entry.")
        try:
            return Axis(kind, words)
        except ValueError as error:
            raise self.error(self.preamble[f"{kind}s"][0].start(), str(error)) from None

    def _number(self, head: re.Match[str], word: re.Match[str]) -> float:
        with suppress(ValueError):
            if math.isfinite(value := number("".join(word[0].split()))):
                return value
        problem = f"expected a number such as 0.25, not {word[0]!r:.60}."
        raise self.error(head.end() + word.start(), problem)


def _is_whole(word: str) -> bool:
    return word.isdecimal() and len(word) < 19
