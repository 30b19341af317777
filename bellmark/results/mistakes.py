"""The states that contribute most to a policy's regret, as a table or as an env's own images.

A state's blame is its term in the performance difference lemma: its discounted occupancy under the
policy, times V*(s) - Q*(s, a) for the actions taken there.
"""

from collections.abc import Iterator

import numpy as np

from bellmark.formatting import MISSING, TextTable, format_number, format_percent
from bellmark.inputs.problems import NamedProblem
from mdp import MDP
from mdp._utils.arrays import Array
from mdp.models.grid_layout import MOVES
from mdp.simulators import minigrid
from planners import Solution
from planners.games.solution import GameSolution

STATES_LISTED, ACTIONS_LISTED = 8, 3
_STATES_SHOWN = 4


def costliest_states(solution: Solution | GameSolution, table: Array, blame: Array) -> TextTable:
    """The states with the most blame, with the action taken under `table` and the best one."""
    model, total = _model_of(solution), blame.sum()
    best = best_actions(solution)
    rows = [
        [
            _state_name(model, state),
            _action_names(model, table[state]),
            _action_names(model, best[state]),
            format_number(blame[state]),
            format_percent(blame[state] / total) if np.isfinite(total) else MISSING,
        ]
        for state in np.argsort(-blame, kind="stable")[:STATES_LISTED]
        if blame[state] > 0
    ]
    header = ["state", "action taken", "best action", "blame", "share"]
    return TextTable("The costliest states", [], header, rows, name_columns=3)


def best_actions(solution: Solution | GameSolution) -> Array:
    """The (S, A) mask of the actions to recommend: all optimal ones, if the discount is below 1.

    At discount 1 a self-loop can tie with the best action, so only the solution's policy is
    recommended.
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
    problem: NamedProblem, solution: Solution, table: Array, blame: Array
) -> Iterator[tuple[str, Array, str]]:
    """A title, an image and a caption for each of the states with the most blame."""
    if problem.spec is None:
        return
    states = [s for s in np.argsort(-blame, kind="stable")[:_STATES_SHOWN] if blame[s] > 0]
    best = best_actions(solution)
    for state, (image, words) in minigrid.pictures(problem.spec, solution.model, states).items():
        names = [f"{word} ({action})" for action, word in enumerate(words)]
        share = f"{blame[state] / blame.sum():.0%} of the regret" if blame.sum() < np.inf else ""
        others = " or ".join(names[action] for action in np.flatnonzero(best[state]))
        caption = f"Its action is {names[table[state].argmax()]}; the best is {others}."
        yield share or "Infinite regret", image, caption
