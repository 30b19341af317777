"""The MDP class: a finite, immutable Markov decision process with sparse transitions."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import compress, count
from os import PathLike
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import ArrayLike

from mdp._utils.arrays import Array, frozen, sparse_rows
from mdp._utils.keywords import explains_keywords
from mdp._utils.seeding import Seed
from mdp.errors import AttributeHints, ModelError
from mdp.models import arguments
from mdp.models.labels import Labels
from mdp.models.matching import by_label, is_labelled
from mdp.models.measures import NO_GROUPS, NO_MEASURES, Groups, Measures
from mdp.models.observations import ObservationTable, read_observations
from mdp.models.outcomes import Outcome, Outcomes
from mdp.models.stages import StagedOutcomes

if TYPE_CHECKING:
    import pandas as pd

    from mdp.envs.model_env import ModelEnv
    from mdp.evaluation.markov_chain import Chain
    from mdp.models.grid_layout import GridLayout

_KEEP: Any = object()  # The default in `replace`, where None is a value that can be set.


@dataclass(frozen=True, eq=False, repr=False)
class MDP(AttributeHints):
    """A Markov decision process, validated when it is built.

    Build one with `from_arrays`, `from_transitions`, `from_function`, `mdp.from_gymnasium`,
    `mdp.gridworld` or `mdp.load`. Taking an available action in a state draws an outcome: a next
    state, a reward, and whether the episode terminates. A terminal state has no action, and its
    value is 0. Arrays hold indices; arguments, dicts and messages use labels.

    Attributes:
        discount: The discount factor, from 0 to 1.
        start: The (S,) initial state distribution.
        features: An (S, d) array of state features for function approximation, or None.
        time_limit: The step at which `as_env()` and training truncate an episode, or None.
            Planners and `evaluate` ignore it.
        grid: The layout of the states, if the model is a gridworld.
        measures: Named quantities that accrue like rewards, such as costs: name to (S, A) expected
            amounts, with the signs that they were given. If the rewards were given as named
            amounts, "reward" or "cost" is among them.
        groups: Named sets of states: name to boolean (S,) array.
        observations: The env's observation in each state, by index, or None. Learners receive
            these, as do policies other than tables and those of planners.
        outcomes: The sparse storage that kernels read. Its layout is not public.
    """

    outcomes: Outcomes
    discount: float
    start: Array
    state_labels: Labels
    action_labels: Labels
    features: Array | None = None
    time_limit: int | None = None
    grid: GridLayout | None = None
    measures: Measures = field(default_factory=lambda: NO_MEASURES, kw_only=True)
    groups: Groups = field(default_factory=lambda: NO_GROUPS, kw_only=True)
    observations: ObservationTable | None = field(default=None, kw_only=True)
    # If an env's table also lists the actions that its mask hides: all its outcomes, for scoring.
    _unmasked: Outcomes | None = field(default=None, kw_only=True, metadata={"digest": False})
    # Whether its numbers come from samples, so that no result on it is exact.
    _estimated: ClassVar[bool] = False

    _attribute_hints: ClassVar = {
        "states": "use state_labels, or n_states for their number",
        "actions": "use action_labels, n_actions for their number, or available for each state's",
        "gamma": "use discount",
        "R": "use rewards, the (S, A) expected rewards",
    } | dict.fromkeys(("P", "T"), "use transitions(state, action), or to_arrays() for the matrix")

    def __new__(cls, *parts: Any, **named_parts: Any) -> Self:
        if not any(isinstance(part, Labels) for part in (*parts, *named_parts.values())):
            raise TypeError(
                "a model is built by one of MDP's functions, such as MDP.from_arrays(transitions, "
                'rewards, discount=0.99, layout="state_first"), MDP.from_transitions or '
                "MDP.from_function"
            )
        return super().__new__(cls)

    def __post_init__(self) -> None:
        object.__setattr__(self, "start", frozen(self.start))
        if self.features is not None:
            object.__setattr__(self, "features", frozen(self.features))

    @staticmethod
    @explains_keywords
    def from_arrays(
        transitions: Any,
        rewards: Any,
        *,
        discount: float,
        then: Any = None,
        layout: str | None = None,
        start: Any = None,
        terminal: Any = None,
        available: ArrayLike | None = None,
        state_labels: Iterable[Hashable] | None = None,
        action_labels: Iterable[Hashable] | None = None,
        features: ArrayLike | None = None,
        time_limit: int | None = None,
        normalize: bool = False,
    ) -> MDP:
        """Build a model from transition and reward arrays, which are copied.

        DataFrames, Series and dicts are matched by label, in every argument.

        Args:
            transitions: A sparse (S*A, S) matrix with row `s * A + a`, a list of A sparse (S, S)
                matrices, or a dense array with its `layout`.
            rewards: Shaped (S,), by the state that is left; (S, A); or like `transitions`. Or a
                dict of name to such arrays, which become `measures`: "reward" is then maximised
                or, without it, "cost" is minimised.
            then: A matrix, or a list of them, for random stages that follow the decision.
                `transitions` then leads to P post-decision states in place of S states, and its
                product with these is the transition matrix. Frames are matched by label.
            layout: "state_first" (S, A, S), "action_first" (A, S, S) or "action_last" (S, S, A).
            start: A label, a dict of label to probability or an (S,) array. By default, uniform
                over the non-terminal states.
            terminal: Labels, or a boolean (S,) array. The rows of these states are ignored.
            available: A boolean (S, A) array. The rows of other actions are ignored.
            normalize: Rescale every row, not only those within 1e-6 of summing to 1.
        """
        from mdp.builders.arrays import from_arrays

        return from_arrays(
            transitions,
            rewards,
            then=then,
            layout=layout,
            available=available,
            state_labels=state_labels,
            action_labels=action_labels,
            discount=discount,
            start=start,
            terminal=terminal,
            features=features,
            time_limit=time_limit,
            normalize=normalize,
        )

    @staticmethod
    @explains_keywords
    def from_transitions(
        rows: Any, *, discount: float, start: Any = None, terminal: Any = None
    ) -> MDP:
        """Build a model from a DataFrame, or from rows of labels and numbers.

        A row is `(state, action, next_state, probability, reward[, terminated])`. Dicts and
        namedtuples are read by name. A reward may be a dict of named amounts. Those, and other
        columns of numbers, become `measures`.

        `rows` may also be a table in Gymnasium's form: `P[state][action]` is a list of
        `(probability, next_state, reward[, terminated])`.
        """
        from mdp.io.tables.in_memory import as_table
        from mdp.io.tables.nested import is_nested, nested_model
        from mdp.io.tables.transitions import TRANSITION_COLUMNS, table_model

        discount = arguments.read_discount(discount)
        if is_nested(rows):
            return nested_model(rows, discount=discount, start=start, terminal=terminal)
        table = as_table(rows, TRANSITION_COLUMNS)
        return table_model(table, discount=discount, start=start, terminal=terminal)

    @staticmethod
    @explains_keywords
    def from_function(
        start: Any,
        actions: Any,
        outcomes: Callable[[Any, Any], Any],
        *,
        discount: float,
        then: Callable[[Any], Any] | Iterable[Callable[[Any], Any]] | None = None,
        max_states: int = 1_000_000,
        action_labels: Iterable[Hashable] | None = None,
        batched: bool = False,
    ) -> MDP:
        """Build the model of every state that can be reached from `start`.

        `outcomes` must list the possible outcomes, not sample one. Some calls are repeated to check
        this, and a result that differs raises ModelError.

        Args:
            start: A state, or a dict of state to probability.
            actions: `actions(state)` gives the state's actions, and none if it is terminal. Or
                one list for every state: one entered only by terminated outcomes is then terminal.
            outcomes: `outcomes(state, action)` gives or yields
                `(next_state, probability, reward[, terminated])`. A reward may be a dict of
                named amounts, as in `from_arrays`.
            then: A function, or a list of them, for random stages that follow the decision.
                `outcomes` then leads to a post-decision state. Each stage takes one and no action,
                and gives outcomes as `outcomes` does; the last leads to states. Rewards add up, and
                the discount applies once a step. An outcome that terminates skips the later stages,
                and its next state is a state. The stages are stored, not multiplied out.
            max_states: The search stops with an error if it finds more states than this, or more
                post-decision states in one stage.
            action_labels: The order of the actions, which are otherwise sorted.
            batched: Pass many states in each call, which is far faster. A state is then a tuple
                of d integers, or of real numbers if `start` holds a float. `outcomes` gets an
                (n, d) array and one action, and each part of an outcome has n rows or is a scalar.
                `actions` is a list, or a function from the array to a boolean (n, A) mask whose
                columns are `action_labels`.
        """
        from mdp.builders.batched import from_batches
        from mdp.builders.function import from_function
        from mdp.builders.user_functions import read_stages

        if not callable(outcomes):
            raise TypeError("outcomes must be a function of a state and an action")
        build = from_batches if batched else partial(from_function, probe=True)
        return build(
            start,
            actions,
            outcomes,
            discount=discount,
            then=read_stages(then),
            max_states=max_states,
            action_labels=action_labels,
        )

    @property
    def n_states(self) -> int:
        """S, the number of states, terminal ones included."""
        return self.outcomes.n_states

    @property
    def n_actions(self) -> int:
        """A, the number of distinct actions."""
        return self.outcomes.n_actions

    @cached_property
    def available(self) -> Array:
        """The boolean (S, A) array of the actions that are available in each state."""
        indptr = self.outcomes.stages[0].indptr
        return frozen((indptr[1:] > indptr[:-1]).reshape(self.n_states, self.n_actions))

    @cached_property
    def terminal(self) -> Array:
        """The boolean (S,) array of the terminal states, which have no available action."""
        firsts = self.outcomes.stages[0].indptr[:: self.n_actions]
        return frozen(firsts[1:] == firsts[:-1])

    @property
    def rewards(self) -> Array:
        """The (S, A) expected rewards; 0 where an action is not available."""
        return self.outcomes.rewards.reshape(self.n_states, self.n_actions)

    def index(self, label: Hashable) -> int:
        """Return the index of the state with this label."""
        return self.state_labels.index(label)

    def transitions(self, state: Hashable, action: Hashable) -> list[Outcome]:
        """List an action's outcomes, `(next_state, probability, reward, terminated)`, by label."""
        row, column = self.index(state), self.action_labels.index(action)
        if not self.available[row, column]:
            available = Labels(compress(self.action_labels, self.available[row]))
            why = f"its actions are {available}" if available else "it is terminal"
            raise ModelError(f"state {state!r} does not offer action {action!r}: {why}")
        (stored, pair), outcomes = self.outcomes.of_pair(row * self.n_actions + column), []
        for position in range(stored.indptr[pair], stored.indptr[pair + 1]):
            next_state = int(stored.successors[position])
            terminated = next_state == self.n_states
            if terminated:
                next_state = int(stored.ended_in[stored.endings.searchsorted(position)])
            reward = float(stored.rewards_at(pair, position))
            probability = float(stored.probabilities[position])
            outcomes.append(Outcome(self.state_labels[next_state], probability, reward, terminated))
        return outcomes

    @explains_keywords
    def replace(
        self,
        *,
        discount: float = _KEEP,
        start: Any = _KEEP,
        time_limit: int | None = _KEEP,
        features: ArrayLike | None = _KEEP,
        rewards: Any = _KEEP,
        terminal: Any = None,
        groups: Mapping[str, Any] | None = None,
        observations: Any = _KEEP,
    ) -> MDP:
        """Return a copy of the model with these changes. It keeps the measures and groups.

        Args:
            rewards: What to maximise: a measure's name, a dict of name to weight, or an array as
                in `from_arrays`. A dict of name to array also adds those measures.
            terminal: States to make terminal too: labels, groups' names, a boolean (S,)
                array, or a function that tests a label.
            groups: A dict of name to states, in any of those forms, to add. None removes one.
            observations: An array with a row for each state. With None, learners see the states.
        """
        from mdp.builders.replace import with_rewards, with_terminal

        all_groups = arguments.read_groups(groups, self.state_labels, self.groups)
        model = self
        if terminal is not None:
            mask = arguments.read_states(terminal, "terminal", self.state_labels, all_groups)
            model = with_terminal(model, mask)
        if rewards is not _KEEP:
            model = with_rewards(model, rewards)
        changes: dict[str, Any] = {"groups": all_groups}
        if discount is not _KEEP:
            changes["discount"] = arguments.read_discount(discount)
        if start is not _KEEP:
            changes["start"] = arguments.read_start(start, self.state_labels, model.terminal)
        if time_limit is not _KEEP:
            changes["time_limit"] = arguments.read_time_limit(time_limit)
        if features is not _KEEP:
            changes["features"] = arguments.read_features(features, self.state_labels)
        if observations is not _KEEP:
            if is_labelled(observations):
                observations = by_label(observations, "observations", self.state_labels)
            table = read_observations(observations, self.n_states, self._action_space)
            changes["observations"] = table
        return dataclasses.replace(model, **changes)

    def chain(self, policy: Any) -> Chain:
        """Return the Markov chain that `policy` induces, from the initial state distribution."""
        from mdp.evaluation.markov_chain import Chain

        return Chain._of(policy, self)

    def as_env(self, *, render_mode: str | None = None) -> ModelEnv:
        """Return a Gymnasium env whose observations are `observations`, or else state indices."""
        from mdp.envs.model_env import ModelEnv

        return ModelEnv(self, render_mode=render_mode)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model as an .npz archive or as a table, by the file's suffix."""
        from mdp.io.models import save_model

        save_model(self, path)

    def to_frame(self) -> pd.DataFrame:
        """Return the transition table: a row for each outcome, and a column for each measure."""
        from mdp.io.frames import model_frame

        return model_frame(self)

    def to_arrays(self) -> dict[str, Any]:
        """Return the keyword arguments with which `from_arrays` builds this problem, as copies.

        "transitions" is sparse (S*A, S), and "rewards" holds the (S, A) expected rewards. If an
        episode can end in a state that is not terminal, a last state, "end", is added for that.
        """
        stored, labels = self.outcomes, list(self.state_labels)
        next_states = stored.next_states()
        # In the form of arrays, an episode can terminate only by entering a terminal state.
        next_states[stored.terminated() & ~self.terminal[next_states]] = self.n_states
        n_added = int(next_states.max() == self.n_states)
        if n_added:
            names = (f"end{number or ''}" for number in count())
            labels.append(next(name for name in names if name not in self.state_labels))

        def padded(array: Array, fill: Any = 0) -> Array:
            return np.concatenate([array, np.full((n_added, *array.shape[1:]), fill, array.dtype)])

        indptr = np.pad(stored.indptr, (0, n_added * self.n_actions), "edge")
        transitions = sparse_rows(indptr, next_states, stored.probabilities.copy(), len(labels))
        transitions.sum_duplicates()
        return {
            "transitions": transitions,
            "rewards": padded(self.rewards),
            "discount": self.discount,
            "start": padded(self.start),
            "terminal": padded(self.terminal, True),
            "available": padded(self.available),
            "state_labels": labels,
            "action_labels": list(self.action_labels),
            "features": None if self.features is None else padded(self.features),
            "time_limit": self.time_limit,
        }

    def sample(
        self, policy: Any, *, episodes: int, horizon: int | None = None, seed: Seed = None
    ) -> pd.DataFrame:
        """Sample episodes of any policy, as a log with a row for each step, for `estimate_model`.

        An episode is truncated after `horizon` steps: by default at `time_limit` or, without one,
        where `evaluate` would truncate it.
        """
        from mdp.evaluation.logs import sample_log

        return sample_log(self, policy, episodes, horizon, seed)

    def __eq__(self, other: object) -> bool:
        """Whether two models define the same problem. Grid layouts are not compared."""
        if not isinstance(other, MDP):
            return NotImplemented
        return (
            (self.discount, self.time_limit) == (other.discount, other.time_limit)
            and self.outcomes == other.outcomes
            and (self.measures, self.groups) == (other.measures, other.groups)
            and self.observations == other.observations
            and np.array_equal(self.start, other.start)
            and np.array_equal(np.asarray(self.features), np.asarray(other.features))
            and (self.state_labels, self.action_labels) == (other.state_labels, other.action_labels)
        )

    def __hash__(self) -> int:
        return hash((self.n_states, self.n_actions, self.outcomes.n_stored, self.discount))

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(type(self), **self._fields()), ()

    @cached_property
    def _without_mask(self) -> MDP:
        """The model with every action that a policy may take when it is scored."""
        if self._unmasked is None:
            return self
        return dataclasses.replace(self, outcomes=self._unmasked, _unmasked=None)

    @property
    def _multiplied_out(self) -> MDP:
        """The same problem in one stage."""
        if not isinstance(self.outcomes, StagedOutcomes):
            return self
        outcomes, measures = self.outcomes.multiplied_out
        return dataclasses.replace(self, outcomes=outcomes, measures=measures)

    @property
    def _action_space(self) -> Space[Any]:
        """The action space of the model's env."""
        table = self.observations
        return spaces.Discrete(self.n_actions) if table is None else table.action_space

    @property
    def _notes(self) -> list[str]:
        """Notes, shown with results, on how the model differs from the env it was built from."""
        notes = () if self.observations is None else self.observations.notes
        return [note for note in (*notes, self._aliasing_note) if note]

    @property
    def _aliasing_note(self) -> str:
        """A note if several states share an observation, and otherwise empty."""
        return "" if self.observations is None else self.observations.aliasing_note(self.terminal)

    def _fields(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def __repr__(self) -> str:
        limit = "" if self.time_limit is None else f", time limit {self.time_limit:,}"
        stages = f" in {count} stages" if (count := len(self.outcomes.stages)) > 1 else ""
        named = "".join(
            f"; {each.kind}s {Labels(each)}" for each in (self.measures, self.groups) if each
        )
        return (
            f"MDP({self.n_states:,} states ({self.terminal.sum():,} terminal), "
            f"{self.n_actions:,} actions, {self.outcomes.n_stored:,} outcomes{stages}, "
            f"discount {self.discount}{limit}{named})"
        ) + "".join(f"\n{note}" for note in self._notes)
