"""What PRISM's and Storm's formats share: numbered choices, labels and reward models.

A model checker's choice is our action, its label is our group of states, and its reward model is
our measure. A DTMC is a Markov chain, and is read as an MDP with one action.
"""

import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mdp._utils.arrays import Array
from mdp.builders.assemble import assemble
from mdp.errors import FileError
from mdp.io.files import warn_about
from mdp.io.formats.source import SourceText
from mdp.io.tables.probabilities import is_rounding
from mdp.models.arguments import SUM_TOLERANCE
from mdp.models.labels import Labels
from mdp.models.measures import Groups, objective_rewards
from mdp.models.model import MDP
from mdp.models.outcomes import MAX_ENTRIES

MAX_UNMENTIONED = 1_000_000
"""How many more states a file may claim than its lines could mention."""

# Every distinct action name takes a column of the (S, A) arrays. Names are dropped if those would
# exceed both of these sizes.
_MAX_PAIRS_PER_CHOICE = 16
_ALWAYS_ALLOWED_PAIRS = 2**22
NOT_FINITE = "the reward is {}. Rewards must be finite."
_COST_NAME = re.compile(r"(?<![A-Za-z])(?i:costs?)(?![a-z])|(?<=[a-z])Costs?(?![a-z])")
_UNSUPPORTED_TYPES = {
    "CTMC": "a continuous-time Markov chain",
    "CTMDP": "a continuous-time MDP",
    "MA": "a Markov automaton, which runs in continuous time",
    "MARKOVAUTOMATON": "a Markov automaton, which runs in continuous time",
    "PTA": "a timed automaton, which runs in continuous time",
    "LTS": "a transition system without probabilities",
    **dict.fromkeys(["POMDP", "IPOMDP", "POPTA"], "a POMDP, with observations"),
    **dict.fromkeys(["IDTMC", "IMDP", "UDTMC", "UMDP"], "a model with intervals"),
    **dict.fromkeys(["SMG", "S2PG", "STPG", "CSG"], "a game of several players"),
}


def is_dtmc(source: SourceText, line: int, model_type: str) -> bool:
    """Whether a file's model type is DTMC rather than MDP. Any other type is refused."""
    key = model_type.upper().replace(" ", "")
    if key not in ("DTMC", "MDP"):
        raise unsupported_type(source, line, model_type)
    return key == "DTMC"


def unsupported_type(source: SourceText, line: int, model_type: str) -> FileError:
    """The error for a model of another type, such as CTMC or POMDP."""
    description = _UNSUPPORTED_TYPES.get(model_type.upper().replace(" ", ""))
    found = f"holds {description} ({model_type})" if description else f"says {model_type!r:.60}"
    return source.error(line, f"the file {found}. Bellmark reads the kinds MDP and DTMC.")


@dataclass(frozen=True)
class TransitionEntries:
    """A probability or a reward for each listed transition, as parallel arrays."""

    source: SourceText
    lines: Array
    states: Array
    choices: Array
    next_states: Array
    values: Array
    name_codes: Array  # Into `names`, whose first is "".
    names: Sequence[str]

    def check_states(self, n_states: int) -> None:
        """Refuse a state or a choice that is out of range."""
        for states in (self.states, self.next_states):
            problem = f"there is no state {{}}: they run from 0 to {n_states - 1}."
            self.source.require((states >= 0) & (states < n_states), self.lines, problem, states)
        valid = (self.choices >= 0) & (self.choices < MAX_ENTRIES)
        self.source.require(valid, self.lines, "there is no choice {}.", self.choices)


class ExplicitModel:
    """A file's validated transitions. A deadlock state gets a self-loop, as it does in PRISM.

    Attributes:
        keys: Each distinct state and choice, as `state << 32 | choice`, sorted.
        pairs: Each transition's index in `keys`. The added self-loops come last.
    """

    def __init__(self, entries: TransitionEntries, n_states: int, *, dtmc: bool) -> None:
        self.source, self.n_states, self.dtmc = entries.source, n_states, dtmc
        if not 0 < n_states <= 2 * entries.states.size + MAX_UNMENTIONED:
            raise self.source.error(
                None,
                f"it claims {n_states:,} states for {entries.states.size:,} transitions. The limit "
                f"is {MAX_UNMENTIONED:,} states that no transition mentions.",
            )
        entries.check_states(n_states)
        self.deadlocks = np.bincount(entries.states, minlength=n_states) == 0
        loops = np.flatnonzero(self.deadlocks)
        self.states = np.r_[entries.states, loops]
        self.next_states = np.r_[entries.next_states, loops]
        keys = self.states << 32 | np.r_[entries.choices, 0 * loops]
        self.keys, self.pairs = np.unique(keys, return_inverse=True)
        self.n_choices = self.keys.size - loops.size
        given = self.pairs[: entries.states.size]
        self.probabilities = np.r_[self._normalize(entries, given), np.ones(loops.size)]
        self._names, self._name_codes = entries.names, np.zeros(self.keys.size, np.int64)
        if not dtmc:
            np.maximum.at(self._name_codes, given, entries.name_codes)
            agrees = (entries.name_codes == 0) | (entries.name_codes == self._name_codes[given])
            problem = "choice {} of this state has another name on another line."
            self.source.require(agrees, entries.lines, problem, entries.choices)

    def to_mdp(
        self,
        members: Mapping[str, Sequence[int]],
        rewards: Mapping[str, Array],
        states: Labels | None,
        discount: float | None,
    ) -> MDP:
        """The MDP with these groups of states and, for each reward model, rewards by transition."""
        members = dict(members)
        if self.deadlocks.any():
            members["deadlock"] = [*members.get("deadlock", ()), *np.flatnonzero(self.deadlocks)]
        groups = Groups(members, self.n_states)
        label = start_label(members)
        start = np.arange(self.n_states) == 0 if label is None else groups[label]
        actions, action_labels = self._actions()
        return assemble(
            self.states,
            actions[self.pairs],
            self.next_states,
            self.probabilities,
            self._objective(rewards),
            state_labels=states or range(self.n_states),
            action_labels=action_labels,
            measures=rewards,
            groups=groups,
            start=start / start.sum(),
            discount=1.0 if discount is None else discount,
        )

    def _objective(self, rewards: Mapping[str, Array]) -> Array:
        """What is maximised. It is 0 if there are several reward models and no name decides."""
        if len(rewards) == 1:
            [(name, amounts)] = rewards.items()
            return 0.0 - amounts if _COST_NAME.search(name) else amounts
        if "reward" in rewards or "cost" in rewards:
            return objective_rewards(rewards)
        return np.zeros(self.states.size)

    def _normalize(self, entries: TransitionEntries, pairs: Array) -> Array:
        probabilities = entries.values
        valid = np.isfinite(probabilities) & (probabilities >= 0)
        self.source.require(valid, entries.lines, "{} is not a probability.", probabilities)
        sums = np.bincount(pairs, probabilities, self.keys.size)[pairs]
        if not (off := np.flatnonzero(np.abs(sums - 1) > SUM_TOLERANCE)).size:
            return probabilities
        invalid = ~is_rounding(probabilities[off], pairs[off])
        first = off[invalid.argmax()]
        choice = "" if self.dtmc else f", choice {entries.choices[first]}"
        problem = (
            f"the probabilities of state {entries.states[first]}{choice} sum to "
            f"{sums[first]:.9g}, not 1."
        )
        if invalid.any():
            raise self._sum_error(entries, np.flatnonzero(pairs == pairs[first]), problem)
        where = self.source.locate(entries.lines[first])
        warn_about(where, f"{problem} That is taken for rounding, and all such sums were rescaled.")
        return np.asarray(probabilities / sums)

    def _sum_error(self, entries: TransitionEntries, group: Array, problem: str) -> FileError:
        if (duplicate := first_duplicate(entries.next_states[group])) is not None:
            line = entries.lines[group[duplicate]]
            return self.source.error(line, f"a transition is given again, and {problem}")
        rates = " If they are rates, the model is in continuous time, which is not read."
        return self.source.error(entries.lines[group[0]], problem + rates * self.dtmc)

    def _actions(self) -> tuple[Array, Sequence[Hashable]]:
        """Each choice's action, and the labels: a name, "name #2" for a repeat, or a number."""
        states, numbers = self.keys >> 32, self.keys & (2**32 - 1)
        codes = self._name_codes
        ordinals = np.where(codes == 0, numbers, occurrence_numbers(states << 32 | codes))
        distinct, actions = np.unique(codes << 32 | ordinals, return_inverse=True)
        positions = np.arange(states.size) - np.searchsorted(states, states)
        max_pairs = max(_ALWAYS_ALLOWED_PAIRS, _MAX_PAIRS_PER_CHOICE * states.size)
        if distinct.size > positions.max() + 1 and distinct.size * self.n_states > max_pairs:
            warn_about(
                self.source.path,
                f"{distinct.size:,} actions are too many to store for {self.n_states:,} states. "
                "Their names are left out, and each state's choices are numbered from 0.",
            )
            return positions, range(positions.max() + 1)
        labels: list[Any] = []
        for code, ordinal in (divmod(kind, 2**32) for kind in distinct.tolist()):
            name = self._names[code]
            labels.append(ordinal if not name else f"{name} #{ordinal + 1}" if ordinal else name)
        return actions, labels


def first_duplicate(keys: Array) -> int | None:
    """The position of the first key that an earlier one equals."""
    repeats = occurrence_numbers(keys) > 0
    return int(repeats.argmax()) if repeats.any() else None


def occurrence_numbers(keys: Array) -> Array:
    """For each key, how many earlier ones equal it."""
    order = np.argsort(keys, kind="stable")
    ranks = np.empty(keys.size, np.int64)
    ranks[order] = np.arange(keys.size) - np.searchsorted(keys[order], keys[order])
    return ranks


def read_counts(source: SourceText, line: int, words: list[str], form: str) -> list[int]:
    """The whole numbers of a PRISM file's first line, one for each word of `form`."""
    if len(words) != len(form.split()) or not all(w.isdecimal() and len(w) < 99 for w in words):
        raise source.syntax_error(line, words, form)
    return list(map(int, words))


def check_declared_count(
    source: SourceText, line: int, claimed: int, found: int, what: str
) -> None:
    """Refuse a file that does not hold as many items as it declares."""
    if claimed != found:
        raise source.error(line, f"it declares {claimed:,} {what}, but there are {found:,}.")


def start_label(members: Mapping[str, Sequence[int]]) -> str | None:
    """The label of the initial states: init, or failing that a word for it in any letter case."""
    used = [name for name in members if len(members[name])]
    if "init" in used:
        return "init"
    words = ("init", "initial", "start")
    return next((name for word in words for name in used if name.lower() == word), None)
