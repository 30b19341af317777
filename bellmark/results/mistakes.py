"""The states that contribute most to a policy's regret, as a table or as an env's own images.

A state's blame is its term in the performance difference lemma: its discounted occupancy under the
policy, times V*(s) - Q*(s, a) for the actions taken there.
"""

from collections.abc import Iterator

import numpy as np

from bellmark.formatting import MISSING, TextTable, format_number, format_percent, state_names
from bellmark.results.scenes import render_states
from mdp import MDP, TabularPolicy
from mdp._utils.arrays import Array
from mdp.evaluation.exact import FiniteHorizonScore
from mdp.models.grid_layout import MOVES
from planners import Solution
from planners.exact.backward_induction import HorizonSolution
from planners.exact.regret import action_gaps
from planners.exact.sparse_model import SparseModel
from planners.games.solution import GameSolution

STATES_LISTED, ACTIONS_LISTED = 8, 3
_STATES_SHOWN = 4

AnySolution = Solution | HorizonSolution | GameSolution


def costliest_states(solution: AnySolution, table: Array, blame: Array) -> TextTable:
    """The states with the most blame, with the action taken under `table` and the best one."""
    model = solution.game.model if isinstance(solution, GameSolution) else solution.model
    total, states = blame.sum(), _costliest(blame, STATES_LISTED)
    best, when = _best_actions(solution, model, table)
    rows = [
        [
            name,
            _action_names(model, table[state]),
            _action_names(model, best[state]) + when[state],
            format_number(blame[state]),
            format_percent(blame[state] / total) if np.isfinite(total) else MISSING,
        ]
        for state, name in zip(states, state_names(model, states), strict=True)
    ]
    header = ["state", "action taken", "best action", "blame", "share"]
    return TextTable("The costliest states", [], header, rows, name_columns=3)


def _costliest(blame: Array, count: int) -> list[int]:
    return [s for s in np.argsort(-blame, kind="stable")[:count].tolist() if blame[s] > 0]


def _best_actions(solution: AnySolution, model: MDP, table: Array) -> tuple[Array, list[str]]:
    """The (S, A) mask of the actions to recommend, and for each state any words on when.

    At discount 1 a self-loop can tie with the best action, so only the solution's policy is
    recommended. Within a horizon, that is at the step at which `table` loses most in the state.
    """
    actions, when = solution.policy.actions, [""] * model.n_states
    if isinstance(solution, HorizonSolution):
        steps = _costliest_steps(solution, table)
        actions = actions[steps, np.arange(model.n_states)]
        when = [f" at step {step:,}" for step in steps.tolist()]
    elif model.discount < 1:
        return solution.optimal_actions, when
    return actions[:, None] == np.arange(model.n_actions), when


def _costliest_steps(solution: HorizonSolution, table: Array) -> Array:
    model = solution.model._without_mask
    score = FiniteHorizonScore(TabularPolicy(table, model=model), model, solution.horizon)
    sparse, steps, largest = SparseModel.of(model), *np.zeros((2, model.n_states))
    for step, (_, _, distribution) in enumerate(score.steps()):
        gaps = action_gaps(sparse, table, solution.values[step + 1])
        losses = model.discount**step * distribution * gaps
        steps[losses > largest], largest = step, np.maximum(largest, losses)
    return steps.astype(int)


def _action_names(model: MDP, weights: Array) -> str:
    """The most probable actions, with their probabilities if the policy is stochastic."""
    actions = np.argsort(-weights.astype(float), kind="stable")[: np.count_nonzero(weights)]
    mixed = weights.dtype != bool and len(actions) > 1
    if mixed and len(actions) > ACTIONS_LISTED and np.ptp(weights[actions]) < 1e-9:
        return f"any of {len(actions)}"
    names = [
        _action_name(model, action) + (f" {weights[action]:.0%}" if mixed else "")
        for action in actions[:ACTIONS_LISTED]
    ]
    return ", ".join(names) + (", ..." if len(actions) > ACTIONS_LISTED else "")


def _action_name(model: MDP, action: int) -> str:
    label = model.action_labels[action]
    if model.grid is None or isinstance(label, str):
        return str(label)
    down, right = model.grid.moves[action].tolist()
    return f"{label} ({MOVES[down, right][0]})"


def costliest_scenes(
    solution: Solution | HorizonSolution, table: Array, blame: Array
) -> Iterator[tuple[str, Array | str, str]]:
    """A title, the env's own rendering and a caption for the states with the most blame."""
    frames, words = render_states(solution.model, _costliest(blame, _STATES_SHOWN))
    if not frames:
        return
    best, when = _best_actions(solution, solution.model, table)
    names = [
        f"{words[label]} ({label})" if label in words else str(label)
        for label in solution.model.action_labels
    ]
    for state, frame in frames.items():
        share = f"{blame[state] / blame.sum():.0%} of the regret" if blame.sum() < np.inf else ""
        others = " or ".join(names[action] for action in np.flatnonzero(best[state]))
        action = "Its action" if table[state].max() == 1 else "Its likeliest action"
        caption = f"{action} is {names[table[state].argmax()]}; the best is {others}{when[state]}."
        yield share or "Infinite regret", frame, caption
