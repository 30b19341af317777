"""What PRISM's and Storm's files have in common: numbered choices, labels and reward models."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.checks import require_memory
from mdp.builders.assemble import assemble
from mdp.errors import FileError
from mdp.io.formats.source import Source, warn_about
from mdp.io.tables.sums import rounding_slack
from mdp.models.arguments import SUM_TOLERANCE
from mdp.models.labels import Labels
from mdp.models.measures import objective_rewards
from mdp.models.model import MDP
from mdp.models.outcomes import MAX_ENTRIES

MAX_UNMENTIONED = 1_000_000
"""How many more states a file may claim than its lines could mention."""

_MOST_PAIRS_A_CHOICE = 16
_FEW_PAIRS = 2**22
_OTHER_KINDS = {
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


def is_chain(source: Source, line: int, kind: str) -> bool:
    """Whether a model's stated kind is DTMC rather than MDP. Any other is refused."""
    key = kind.upper().replace(" ", "")
    if key in ("DTMC", "MDP"):
        return key == "DTMC"
    found = f"holds {_OTHER_KINDS[key]} ({kind})" if key in _OTHER_KINDS else f"says {kind!r:.60}"
    raise source.error(line, f"the file {found}. Bellmark reads the kinds MDP and DTMC.")


@dataclass(frozen=True)
class Entries:
    """Numbers for transitions, as a file lists them: parallel arrays, and the actions' names."""

    source: Source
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


class Transitions:
    """A file's transitions, checked. A state that has none is given a loop, as PRISM gives it.

    Attributes:
        pairs: For each transition, the loops last, its place in `keys`.
        keys: Each distinct state and choice, as `state << 32 | choice`, in rising order.
    """

    def __init__(self, entries: Entries, n_states: int, *, chain: bool) -> None:
        self.source, self.n_states, self.chain = entries.source, n_states, chain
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
        self.probabilities = np.r_[self._summing_to_one(entries, given), np.ones(loops.size)]
        self._names, self._name_codes = entries.names, np.zeros(self.keys.size, np.int64)
        if not chain:
            np.maximum.at(self._name_codes, given, entries.name_codes)
            agrees = (entries.name_codes == 0) | (entries.name_codes == self._name_codes[given])
            problem = "choice {} of this state has another name on another line."
            self.source.require(agrees, entries.lines, problem, entries.choices)

    def model(
        self,
        groups: Mapping[str, Array],
        rewards: Mapping[str, Array],
        states: Labels | None,
        discount: float | None,
    ) -> MDP:
        """The model with these labels, and these amounts for each transition."""
        groups = dict(groups)
        if self.deadlocks.any():
            groups["deadlock"] = groups.get("deadlock", False) | self.deadlocks
        start = groups.get("init", np.zeros(self.n_states, bool))
        if not start.any():
            start = np.arange(self.n_states) == 0
        measures = {"reward": next(iter(rewards.values()))} if len(rewards) == 1 else rewards
        has_objective = "reward" in measures or "cost" in measures
        actions, action_labels = self._actions()
        return assemble(
            self.states,
            actions[self.pairs],
            self.next_states,
            self.probabilities,
            objective_rewards(measures) if has_objective else np.zeros(self.states.size),
            state_labels=states or range(self.n_states),
            action_labels=action_labels,
            measures=measures,
            groups=groups,
            start=start / start.sum(),
            discount=1.0 if discount is None else discount,
        )

    def _summing_to_one(self, entries: Entries, pairs: Array) -> Array:
        chances = entries.values
        valid = np.isfinite(chances) & (chances >= 0)
        self.source.require(valid, entries.lines, "{} is not a probability.", chances)
        sums = np.bincount(pairs, chances, self.keys.size)[pairs]
        if not (off := np.flatnonzero(np.abs(sums - 1) > SUM_TOLERANCE)).size:
            return chances
        wrong = np.abs(sums[off] - 1) > rounding_slack(chances[off], pairs[off])
        first = off[wrong.argmax()]
        choice = "" if self.chain else f", choice {entries.choices[first]}"
        problem = (
            f"the probabilities of state {entries.states[first]}{choice} sum to "
            f"{sums[first]:.9g}, not 1."
        )
        if wrong.any():
            raise self._sum_error(entries, np.flatnonzero(pairs == pairs[first]), problem)
        where = f"{self.source.path}, line {entries.lines[first]}"
        warn_about(where, f"{problem} That is taken for rounding, and all such sums were rescaled.")
        return np.asarray(chances / sums)

    def _sum_error(self, entries: Entries, group: Array, problem: str) -> FileError:
        if (repeat := first_repeat(entries.next_states[group])) is not None:
            line = entries.lines[group[repeat]]
            return self.source.error(line, f"a transition is given again, and {problem}")
        rates = " If they are rates, the model is in continuous time, which is not read."
        return self.source.error(entries.lines[group[0]], problem + rates * self.chain)

    def _actions(self) -> tuple[Array, Sequence[Hashable]]:
        """Each choice's action: its name, marked if its state repeats it, or else its number."""
        states, numbers = self.keys >> 32, self.keys & (2**32 - 1)
        codes = self._name_codes
        ordinals = np.where(codes == 0, numbers, _ranks(states << 32 | codes))
        kinds, actions = np.unique(codes << 32 | ordinals, return_inverse=True)
        places = np.arange(states.size) - np.searchsorted(states, states)
        most = max(_FEW_PAIRS, _MOST_PAIRS_A_CHOICE * states.size)
        if kinds.size > places.max() + 1 and kinds.size * self.n_states > most:
            warn_about(
                self.source.path,
                f"{kinds.size:,} actions are too many to keep apart in {self.n_states:,} states. "
                "Their names are left out, and each state's choices are numbered from 0.",
            )
            return places, range(places.max() + 1)
        labels: list[Any] = []
        for code, ordinal in (divmod(kind, 2**32) for kind in kinds.tolist()):
            name = self._names[code]
            labels.append(ordinal if not name else f"{name} #{ordinal + 1}" if ordinal else name)
        return actions, labels


def first_repeat(keys: Array) -> int | None:
    """The position of the first key that an earlier one equals."""
    repeats = _ranks(keys) > 0
    return int(repeats.argmax()) if repeats.any() else None


def as_groups(members: Mapping[str, Sequence[int]], n_states: int) -> dict[str, Array]:
    """The boolean (S,) array for each list of states."""
    require_memory(2 * len(members) * n_states, f"Keeping {len(members):,} labels")
    groups = {name: np.zeros(n_states, bool) for name in members}
    for name, states in members.items():
        groups[name][np.asarray(states, np.int64)] = True
    return groups


def _ranks(keys: Array) -> Array:
    """For each key, how many earlier ones equal it."""
    order = np.argsort(keys, kind="stable")
    ranks = np.empty(keys.size, np.int64)
    ranks[order] = np.arange(keys.size) - np.searchsorted(keys[order], keys[order])
    return ranks
