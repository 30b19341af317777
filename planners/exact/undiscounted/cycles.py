"""Cycles that pay: those that gain for ever, and those whose rewards cancel."""

import numpy as np

from mdp._utils.arrays import Array
from mdp.errors import ConvergenceError
from mdp.linalg.total_reward import CANCELLING, Totals
from mdp.models.model import MDP
from planners.exact.gains import best_gains
from planners.exact.greedy import roundings
from planners.exact.target import Target
from planners.exact.undiscounted.graphs import Graph

_STEPS_NAMED = 6


def level_cycles(model: MDP, graph: Graph, free: Array) -> tuple[Array, Array]:
    """The pairs on cycles that neither gain nor lose, and a potential that explains their rewards.

    On those pairs the reward is the expected drop in the potential. They include the `free` ones,
    whose cycles pay nothing at all. A cycle that gains raises ConvergenceError.
    """
    choices, flat = graph.choices, np.zeros(graph.choices.n)
    paying = graph.inside(choices.rewards > 0, np.zeros(choices.n, np.int32))
    if not paying.any():
        return free, flat
    if ((never_losing := graph.end_components(choices.rewards >= 0)) & paying).any():
        raise _unbounded(model, graph, never_losing, paying)
    cyclic, groups = graph.end_groups(graph.staying)
    component = groups[choices.owners]
    mixed = cyclic & np.isin(component, component[cyclic & paying])
    if not mixed.any():
        return free, flat

    best = best_gains(choices, mixed, groups, Target.of(model, None))
    totals = Totals(choices.chain(best.policy), 1.0)
    if (gaining := totals.drift() > 0).any():
        raise _unbounded(model, graph, graph.pairs_of(best.policy[gaining]), paying)
    potential = np.nan_to_num(best.bias)
    shortfall = potential[choices.owners] - choices.action_values(potential)
    noise = CANCELLING * np.abs(choices.rewards) + 16 * roundings(choices, potential)
    noise += 8 * choices.reward_error
    level = graph.end_components(free | (mixed & (shortfall <= noise)))
    # The potential of a component in which every cycle loses would only add its rounding.
    swinging = np.isin(component, component[level & (choices.rewards != 0)])
    needed = np.bincount(choices.owners[swinging & mixed], minlength=choices.n) > 0
    return (level, np.where(needed, potential, 0.0)) if needed.any() else (free, flat)


def undefined(model: MDP, graph: Graph, level: Array, tempting: Array) -> ConvergenceError:
    """The error for a cycle that swings up and down, sometimes above every total that settles."""
    return ConvergenceError(
        "at discount 1 the best total reward is undefined: the rewards on the cycle "
        f"{_name_cycle(model, graph, level, tempting)} cancel, so their sum never settles. Use a "
        "discount below 1, a horizon (backward_induction), or average_reward"
    )


def _unbounded(model: MDP, graph: Graph, cyclic: Array, paying: Array) -> ConvergenceError:
    return ConvergenceError(
        "at discount 1 the total reward is unbounded: the cycle "
        f"{_name_cycle(model, graph, cyclic, paying)} gains for ever. Use a discount below 1, a "
        "horizon (backward_induction), or the average reward (average_reward)"
    )


def _name_cycle(model: MDP, graph: Graph, cyclic: Array, marked: Array) -> str:
    """A short cycle of `cyclic` pairs, through one that is also `marked`."""
    choices = graph.choices
    pair = int((cyclic & marked).argmax())
    home = int(choices.owners[pair])
    back = graph.towards(cyclic, np.arange(choices.n) == home)
    depths = graph.depths(cyclic, np.arange(choices.n) == home)
    steps: list[str] = []
    while len(steps) < _STEPS_NAMED:
        state, action = divmod(pair, model.n_actions)
        steps.append(f"{model.state_labels[state]!r} (action {model.action_labels[action]!r})")
        successors = choices.successors[choices.indptr[pair] : choices.indptr[pair + 1]]
        if (state := int(successors[depths[successors].argmin()])) == home:
            break
        pair = int(back[state])
    else:
        steps.append("...")
    return " -> ".join([*steps, repr(model.state_labels[home])])
