"""The states that cost a policy most, in the model's own words."""

import numpy as np

from bellmark.results.table import NOTHING, Printout, number, percent
from mdp import MDP
from mdp._utils.arrays import Array
from mdp.models.grid_layout import MOVES
from planners import Solution
from planners.games.solution import GameSolution

STATES_LISTED, ACTIONS_LISTED = 8, 3


def costliest(solution: Solution | GameSolution, table: Array, blame: Array) -> Printout:
    """The states with the most blame, with the action taken under `table` and the best one."""
    model, total = _model_of(solution), blame.sum()
    best = best_actions(solution)
    rows = [
        [
            _state_name(model, state),
            _action_names(model, table[state]),
            _action_names(model, best[state]),
            number(blame[state]),
            percent(blame[state] / total) if np.isfinite(total) else NOTHING,
        ]
        for state in np.argsort(-blame, kind="stable")[:STATES_LISTED]
        if blame[state] > 0
    ]
    header = ["state", "action taken", "best action", "blame", "share"]
    return Printout("The costliest states", [], header, rows, names=3)


def best_actions(solution: Solution | GameSolution) -> Array:
    """The (S, A) mask of the actions to recommend: all that tie for best, where that is safe.

    At discount 1 standing still can tie with the best action, and only the policy makes progress.
    """
    if (model := _model_of(solution)).discount < 1:
        return solution.optimal_actions
    return solution.policy.actions[:, None] == np.arange(model.n_actions)


def _model_of(solution: Solution | GameSolution) -> MDP:
    return solution.game.model if isinstance(solution, GameSolution) else solution.model


def _state_name(model: MDP, state: int) -> str:
    label = model.state_labels[state]
    if model.grid is None or isinstance(label, tuple):
        return str(label)
    return f"{label} at {tuple(model.grid.cells[state].tolist())}"


def _action_names(model: MDP, weights: Array) -> str:
    """The likeliest few actions, with their chances if they are a mixture."""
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
