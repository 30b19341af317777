"""From a finished search of the reachable states to a model, for both forms of `from_function`."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

import numpy as np

from mdp._utils.arrays import Array
from mdp.builders.amounts import NamedAmounts
from mdp.builders.assemble import assemble_rows
from mdp.builders.repeatability import OutcomeSample, not_repeatable, sample_of
from mdp.builders.rows import NO_CHOICE, Rows
from mdp.errors import ModelError
from mdp.models.arguments import read_numbers
from mdp.models.labels import Labels
from mdp.models.model import MDP


@dataclass(frozen=True)
class Numbering:
    """How the numbers that a search gave its states, as it found them, become the model's.

    Attributes:
        rank: Each number's position among the sorted `states`.
        entered, ended: The node of each next state of an outcome that continues, or terminates.
    """

    states: Labels
    actions: Labels
    rank: Array
    entered: Array
    ended: Array

    def renumbered(self, rows: Rows) -> Rows:
        """Return `rows` with nodes for next states. One that is new raises IndexError."""
        ends, nodes = np.asarray(rows.terminated), np.empty(rows.next_states.size, np.uint32)
        nodes[~ends] = self.entered[rows.next_states[~ends]]
        nodes[ends] = self.ended[rows.next_states[ends]]
        return replace(rows, next_states=nodes)


class Search(Protocol):
    """The search of one stage's states, or post-decision states. The starts are numbered first."""

    function: Any
    named_amounts: NamedAmounts

    def visited(self) -> Array:
        """Return the numbers of the states whose actions were asked for."""

    def sorted_states(self) -> tuple[Labels, Array]:
        """Return the states' labels in order, and the position among them of each number."""

    def rows(self, numbering: Numbering) -> Rows:
        """Return and forget all the outcomes, in the model's numbering."""

    def query(self, numbers: Array, columns: Array, actions: Labels) -> Rows:
        """Call the function again for these states and actions, and return a row for each."""

    def offered(self, numbers: Array, actions: Labels) -> list[set[int | None]]:
        """Ask again for these states' actions, as positions in `actions`; [] if they are fixed."""


def build_model(
    searches: Sequence[Search], actions: Labels, start: Any, discount: float, began: float | None
) -> MDP:
    """Assemble what the searches found. A state with no outcomes is terminal.

    Args:
        began: When the search began, which sets the time allowed for the checks that the functions
            are repeatable. None skips those checks.
    """
    searches = [search for search in searches if search.visited().size]  # Others are not reached.
    labels, ranks = zip(*(search.sorted_states() for search in searches), strict=True)
    numberings, stages = [], []
    for k, search in enumerate(searches):
        following = (k + 1) % len(searches)
        entered = ranks[following] + sum(map(len, ranks[:following]))
        choices = NO_CHOICE if k else actions
        numberings.append(Numbering(labels[k], choices, ranks[k], entered, ranks[0]))
        search.named_amounts.add_names_of(other.named_amounts for other in searches)
        stages.append(replace(search.rows(numberings[k]), stage=k))
    samples = [] if began is None else list(map(OutcomeSample, stages))
    weights = read_numbers("start", list(start.values()) if isinstance(start, Mapping) else [1])
    if weights.ndim != 1:
        raise ModelError("start must map each state to one probability")
    model = assemble_rows(
        *stages,
        discount=discount,
        start=np.bincount(ranks[0][: weights.size], weights, ranks[0].size),
        terminal=~stages[0].has_outcomes.any(axis=1),
    )
    if began is not None:
        stages.clear()  # This frees the arrays that the model does not keep.
        seconds = (time.perf_counter() - began) / len(searches)
        for search, numbering, sample in zip(searches, numberings, samples, strict=True):
            order = np.empty_like(numbering.rank)
            order[numbering.rank] = np.arange(order.size)
            sample.check(search.function, partial(_query, search, numbering, order), seconds)
        _check_actions(model, searches[0], ranks[0])
    return model


def _query(search: Search, numbering: Numbering, order: Array, pairs: Array) -> Rows:
    states, columns = np.divmod(pairs, len(numbering.actions))
    return numbering.renumbered(search.query(order[states], columns, numbering.actions))


def _check_actions(model: MDP, search: Search, rank: Array) -> None:
    """Call `actions` again in some states, and refuse a result that differs from the model's."""
    numbers = sample_of(search.visited())
    offered = search.offered(numbers, model.action_labels)
    for state, columns in zip(rank[numbers].tolist(), offered, strict=False):
        if columns != set(np.flatnonzero(model.available[state]).tolist()):
            remedy = "make what decides the available actions a part of the state"
            raise not_repeatable("actions", f"state {model.state_labels[state]!r}", remedy)
