"""Episodes that the user gives, as in Sutton and Barto's Example 6.4, and batch TD(0) on them."""

from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse

from mdp._utils.arrays import Array
from mdp._utils.checks import check_number
from mdp.evaluation.rollouts import StepBlock
from mdp.linalg.sparse_chain import reachable_from
from mdp.models.labels import Labels
from mdp.models.model import MDP

_FORMS = (
    "Write an episode as states and rewards in turn, such as ['A', 0, 'B', 1], or as "
    "(state, reward) pairs"
)


def are_given(episodes: Any) -> bool:
    """Whether `episodes=` holds the episodes themselves, and not their number."""
    return isinstance(episodes, Iterable) and getattr(episodes, "ndim", 1) > 0


class GivenEpisodes:
    """A source of steps, like those of `step_source`, that replays episodes in order.

    An episode that ends with a reward terminated. One that ends with a state was truncated there,
    unless the state is terminal: in the model or, with no model, because no episode leaves it.

    Attributes:
        labels: The model's states, or else those of the episodes, in order of appearance.
        steps: All the episodes' steps.
    """

    def __init__(self, episodes: Iterable[Any], model: MDP | None) -> None:
        read = [_states_and_rewards(each, number) for number, each in enumerate(episodes, 1)]
        if not read:
            raise ValueError(f"episodes is empty. {_FORMS}")
        left = dict.fromkeys(state for states, rewards in read for state in states[: len(rewards)])
        self.labels = model.state_labels if model else Labels(list(left), "state")
        self.count, self.shape = len(read), (len(self.labels),)
        absorbing = len(self.labels)

        def index(state: Any) -> int:
            if model is None:
                return self.labels.index(state) if state in left else absorbing
            return absorbing if model.terminal[found := model.index(state)] else found

        rows = []
        for states, rewards in read:
            indices = [*map(index, states), absorbing]
            for t, reward in enumerate(rewards):
                if indices[t] == absorbing:
                    raise ValueError(f"state {states[t]!r} is terminal, so no reward follows it")
                rows.append((indices[t], reward, indices[t + 1], t == len(rewards) - 1, 1.0))
        self.steps = StepBlock.empty(len(rows))
        for array, column in zip(self.steps, zip(*rows, strict=True), strict=True):
            array[:] = column
        self._ends, self._position = np.flatnonzero(self.steps.last) + 1, 0

    def fill(self, out: StepBlock, episodes: int, enough: int) -> int:
        """Write the next steps to `out`, as the sources of `step_source` do. Returns how many."""
        start = self._position
        last = min(
            int(np.searchsorted(self._ends, start, side="right")) + episodes - 1,
            int(np.searchsorted(self._ends, start + enough)),
            self.count - 1,
        )
        self._position = end = min(int(self._ends[last]), start + len(out.states))
        for target, source in zip(out, self.steps, strict=True):
            target[: end - start] = source[start:end]
        return end - start

    def batch_td_values(self, initial: Array, discount: float) -> Array:
        """The values to which TD(0) converges if the episodes are repeated (Section 6.3).

        They are the exact values of the maximum-likelihood model. A state that no episode leaves
        keeps its `initial` value.
        """
        from scipy.sparse.linalg import spsolve

        states, next_states, size = self.steps.states, self.steps.successors, len(initial)
        visits = np.bincount(states, minlength=size)
        weights = 1 / visits[states]
        transitions = sparse.csr_array((weights, (states, next_states)), shape=(size, size))
        if discount == 1:
            self._require_ends(visits)
        rewards = np.bincount(states, weights * self.steps.rewards, minlength=size)
        system = sparse.eye_array(size, format="csr") - discount * transitions
        return spsolve(system, np.where(visits > 0, rewards, initial))

    def _require_ends(self, visits: Array) -> None:
        """Raise an error if some state's undiscounted value is not defined by the episodes."""
        states, absorbing = self.steps.states, len(visits) - 1
        next_states = np.where(visits[self.steps.successors] > 0, self.steps.successors, absorbing)
        edges = np.ones(len(states)), (next_states, states)
        backwards = sparse.csr_array(edges, shape=(len(visits), len(visits)))
        ending = reachable_from(backwards, np.arange(len(visits)) == absorbing)
        for state in states[~ending[states]]:
            raise ValueError(
                f"these episodes never terminate from state {self.labels[state]!r}, so it has no "
                "value at discount 1. Pass a lower discount, or a step_size"
            )


def _states_and_rewards(episode: Any, number: int) -> tuple[list[Any], list[float]]:
    """An episode's states and rewards. There may be one more state than rewards."""
    is_sequence = isinstance(episode, Iterable) and not isinstance(episode, str | Mapping)
    if not is_sequence or not (items := list(episode)):
        raise ValueError(f"episode {number} is {episode!r:.80}. {_FORMS}, and pass a list of them")
    if len(items) == 1 or not isinstance(items[1], Real):
        if not all(isinstance(x, tuple | list | np.ndarray) and len(x) == 2 for x in items):
            raise ValueError(f"episode {number} is {items!r:.80}. {_FORMS}")
        items = [part for pair in items for part in pair]
    states = [tuple(x) if isinstance(x, list | np.ndarray) else x for x in items[::2]]
    return states, [check_number(f"a reward of episode {number}", x) for x in items[1::2]]
