"""Where every builder ends: outcomes in, a validated model out."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from mdp._utils.checks import require_memory
from mdp.builders.rows import Rows, stable_order
from mdp.builders.validation import checked_outcomes
from mdp.errors import ModelError
from mdp.models import arguments
from mdp.models.labels import Labels
from mdp.models.measures import NO_GROUPS
from mdp.models.model import MDP
from mdp.models.outcomes import MAX_ENTRIES

if TYPE_CHECKING:
    from mdp.models.grid_layout import GridLayout


def check_size(n_states: int, n_actions: int, n_outcomes: int, *, held: bool = False) -> None:
    """Refuse a model that cannot be indexed or held. `held`: its outcomes are in memory."""
    size = f"{n_states:,} states, {n_actions:,} actions and {n_outcomes:,} outcomes"
    if n_states == 0 or n_actions == 0:
        raise ModelError(f"a model needs a state and an action, and this one has {size}")
    if max(n_states * n_actions, n_outcomes) > MAX_ENTRIES:
        raise ModelError(
            f"a model with {size} is too large: the limit is {MAX_ENTRIES:,} outcomes, and as "
            "many state-action pairs"
        )
    needed = (0 if held else 16 * n_outcomes) + 48 * n_states * n_actions
    require_memory(needed, f"A model with {size}")


def assemble(
    states: ArrayLike,
    actions: ArrayLike,
    next_states: ArrayLike,
    probabilities: ArrayLike,
    rewards: ArrayLike,
    terminated: ArrayLike | None = None,
    *,
    state_labels: Iterable[Hashable],
    action_labels: Iterable[Hashable],
    measures: Mapping[str, ArrayLike] | None = None,
    **settings: Any,
) -> MDP:
    """Build a model from parallel arrays with one entry for each outcome, in any order.

    States and actions are indices into their labels. A pair is available if it has an outcome.
    A measure is one more such array, or is (S, A). `settings` are those of `assemble_rows`.
    """
    state_labels, action_labels = Labels(state_labels, "state"), Labels(action_labels, "action")
    n_states, n_actions = len(state_labels), len(action_labels)
    check_size(n_states, n_actions, np.size(states))
    pairs = np.asarray(states, np.int64) * n_actions + np.asarray(actions, np.int64)
    counts = np.bincount(pairs, minlength=n_states * n_actions)
    rows = Rows(
        state_labels,
        action_labels,
        available=(counts > 0).reshape(n_states, n_actions),
        indptr=np.r_[0, np.cumsum(counts)],
        next_states=np.array(next_states),
        probabilities=arguments.read_numbers("probabilities", probabilities),
        rewards=arguments.read_numbers("rewards", rewards),
        per_outcome=True,
        terminated=None if terminated is None else np.array(terminated, bool),
        measures={name: np.array(x, np.float64) for name, x in (measures or {}).items()},
    )
    if (pairs[1:] >= pairs[:-1]).all():
        rows = replace(rows, probabilities=rows.probabilities.copy(), rewards=rows.rewards.copy())
    else:
        rows = rows.take(stable_order(pairs), rows.indptr)
    return assemble_rows(rows, **settings)


def assemble_rows(
    rows: Rows,
    *,
    discount: float,
    start: Any = None,
    terminal: Any = None,
    features: ArrayLike | None = None,
    time_limit: int | None = None,
    normalize: bool = False,
    grid: GridLayout | None = None,
    groups: Mapping[str, Any] | None = None,
) -> MDP:
    """Validate `rows` and build their model. The options are those of `MDP.from_arrays`."""
    discount = arguments.read_discount(discount)
    terminal = arguments.read_terminal(terminal, rows.state_labels)
    outcomes, measures = checked_outcomes(rows, terminal, normalize)
    return MDP(
        outcomes,
        discount,
        arguments.read_start(start, rows.state_labels, terminal),
        rows.state_labels,
        rows.action_labels,
        arguments.read_features(features, rows.state_labels),
        arguments.read_time_limit(time_limit),
        grid,
        measures=measures,
        groups=arguments.read_groups(groups, rows.state_labels, NO_GROUPS),
    )
