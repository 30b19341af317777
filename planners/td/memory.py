"""What tabular learners remember, as tuples of plain arrays that kernels can take.

A table has one more row than there are states. It stands for "the episode has ended" and stays 0,
so no update needs a special case for endings. A pair is the flat index `state * A + action`.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from mdp.outcomes import Array

# What the next state is taken to be worth: its best action, the action drawn, or their mean.
BEST, SAMPLED, EXPECTED = range(3)


class Rule(NamedTuple):
    """The settings that do not change from step to step.

    Attributes:
        by_visits: Whether a pair's n-th update has step size n^(-5/8), not the scheduled one.
        trace_limit: No trace, step size included, grows past this.
        known_after: If positive, a pair keeps its initial value until it has been tried this often.
    """

    discount: float
    target: int = BEST
    softmax: bool = False
    by_visits: bool = False
    trace_decay: float = 0.0
    replacing: bool = False
    trace_limit: float = np.inf
    first_visit: bool = False
    planning_steps: int = 0
    threshold: float = 0.0
    known_after: int = 0


class Table(NamedTuple):
    """Q values, how often each was updated, and the available actions."""

    q: Array
    updates: Array
    available: Array

    @classmethod
    def filled(cls, n_states: int, n_actions: int, value: float) -> Table:
        """Every Q value at `value`, and every action available."""
        q = np.full((n_states + 1, n_actions), value)
        q[-1] = 0
        return cls(q, np.zeros(q.shape), np.ones(q.shape, bool))


class Twins(NamedTuple):
    """Double Q-learning's two tables, and their update counts, each shaped (2, S + 1, A)."""

    q: Array
    updates: Array

    @classmethod
    def of(cls, table: Table) -> Twins:
        """Two copies of `table`."""
        return cls(np.array([table.q] * 2), np.array([table.updates] * 2))


class Traces(NamedTuple):
    """Eligibility traces that cost the same at each step, however many states there are.

    All traces fade by one factor and share each TD error, so neither is applied at once. A pair's
    trace, step size included, is `weights * fade`, and it is owed `weights * (errors - paid)`,
    where `errors` sums each TD error times the `fade` of its step.

    Attributes:
        clock: `[fade, errors]`.
        active: The first `size[0]` entries are the pairs that have a trace.
    """

    weights: Array
    paid: Array
    clock: Array
    active: Array
    size: Array

    @classmethod
    def of(cls, q: Array) -> Traces:
        """No trace yet, for a table shaped like `q`."""
        active, size = np.zeros(q.size, np.int64), np.zeros(1, np.int64)
        return cls(np.zeros(q.shape), np.zeros(q.shape), np.array([1.0, 0.0]), active, size)

    def settled(self, q: Array) -> Array:
        """`q` with all that it is owed."""
        return q + self.weights * (self.clock[1] - self.paid)


class Episode(NamedTuple):
    """The first `size[0]` steps of an episode, and how often each pair occurs in them."""

    pairs: Array
    rewards: Array
    occurrences: Array
    size: Array

    @classmethod
    def of(cls, table: Table, capacity: int) -> Episode:
        """Room for `capacity` steps."""
        pairs, occurrences = np.zeros(capacity, np.int64), np.zeros(table.q.size, np.int64)
        return cls(pairs, np.zeros(capacity), occurrences, np.zeros(1, np.int64))


# The columns of `Counts.outcomes`. The last two link lists, which -1 ends.
PAIR, SUCCESSOR, COUNT, NEXT_OF_PAIR, NEXT_INTO_STATE = range(5)


class Counts(NamedTuple):
    """A learned model, with a row of `outcomes` and a mean reward for each (pair, successor) seen.

    Attributes:
        first_of_pair: Where each pair's list of outcomes begins.
        first_into_state: Where the list of outcomes that lead to each state begins.
        tried: The pairs that have been tried, in order.
        size: How many `outcomes`, and how many `tried`, are in use.
    """

    outcomes: Array
    rewards: Array
    tries: Array
    first_of_pair: Array
    first_into_state: Array
    tried: Array
    size: Array

    @classmethod
    def of(cls, table: Table) -> Counts:
        """Nothing seen yet."""
        return cls(
            outcomes=np.zeros((0, 5), np.int64),
            rewards=np.zeros(0),
            tries=np.zeros(table.q.size, np.int64),
            first_of_pair=np.full(table.q.size, -1),
            first_into_state=np.full(len(table.q), -1),
            tried=np.zeros(table.q.size, np.int64),
            size=np.zeros(2, np.int64),
        )

    def with_room(self, more: int) -> Counts:
        """These counts, with room for `more` new outcomes."""
        if self.size[0] + more <= len(self.rewards):
            return self
        extra = max(more, len(self.rewards))
        outcomes = np.pad(self.outcomes, ((0, extra), (0, 0)))
        return self._replace(outcomes=outcomes, rewards=np.pad(self.rewards, (0, extra)))


class Queue(NamedTuple):
    """A tournament: of n pairs, p's priority is at n + p, and i holds the max of 2i and 2i + 1."""

    priorities: Array

    @classmethod
    def of(cls, table: Table) -> Queue:
        """Nothing waiting."""
        return cls(np.zeros(2 * table.q.size))


class Position(NamedTuple):
    """Where an agent is: `place` is its state (-1 between episodes), next action and step."""

    place: Array
    earned: Array

    @classmethod
    def between_episodes(cls) -> Position:
        """About to start an episode."""
        return cls(np.array([-1, 0, 0]), np.zeros(1))


class Memory(NamedTuple):
    """All that a learner keeps. A part that its method does not use is None, and costs nothing."""

    table: Table
    twins: Twins | None = None
    traces: Traces | None = None
    episode: Episode | None = None
    counts: Counts | None = None
    queue: Queue | None = None
