"""The costliest states of an explored env, as the env's own pictures."""

from collections.abc import Iterator

import numpy as np

from bellmark.problems import NamedProblem
from bellmark.results.mistakes import best_actions
from mdp._utils.arrays import Array
from mdp.simulators import minigrid
from planners import Solution

_STATES_SHOWN = 4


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
        yield share or "An endless loss", image, caption
