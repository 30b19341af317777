"""A checkpoint's state, for the same model with its states and actions in another order."""

from __future__ import annotations

from typing import Any

import numpy as np

from deep.parts.buffers import Transitions
from deep.parts.networks import Network
from mdp._utils.arrays import Array


def renumber(state: dict[str, Any], agent: Any, states: Array, actions: Array) -> None:
    """Rearrange `state`, in which the agent's state s is `states[s]`, and likewise its actions."""
    new_state, new_action = np.argsort(states), np.argsort(actions)
    order = _order(agent._policy.network, states, actions)
    _reorder(state, order)
    if "critic" in state:
        _reorder(state["critic"], _order(agent.critic.network, states, actions[:0]))
    if explorer := state.get("explorer"):
        tries = explorer["tries"][:, actions]
        explorer["tries"] = tries[states] if len(tries) else tries
        explorer["held"] = int(new_action[explorer["held"]])
    for name, table in state.get("novelty", {}).items():
        if agent.additions.exact:
            table = table[states]
        state["novelty"][name] = table[:, actions]
    state["collector"]["states"] = [int(new_state[x]) for x in state["collector"]["states"]]

    steps = Transitions(*state["buffer"]["fields"])
    steps = steps._replace(actions=new_action[steps.actions])
    if steps.masks.size:
        steps = steps._replace(
            masks=steps.masks[:, actions], next_masks=steps.next_masks[:, actions]
        )
    if agent.observations.kind == "index":
        seen, following = new_state[steps.observations], new_state[steps.next_observations]
        steps = steps._replace(observations=seen, next_observations=following)
    state["buffer"]["fields"] = steps


def _order(network: Network, states: Array, actions: Array) -> Array:
    """Where each flat weight comes from: an input row by its state, an output by its action."""
    order, plan = np.arange(len(network.weights)), network.architecture
    pieces = np.split(order, np.cumsum([np.prod(shape) for shape in network.shapes]))
    pieces = [piece.reshape(shape) for piece, shape in zip(pieces, network.shapes, strict=False)]
    if network.looks_up:
        pieces[0][:] = pieces[0][states]
    last = 2 * len(plan.hidden)  # A noisy network's noise scales follow all its layers.
    for piece in pieces[last : last + 2] + pieces[2 * last : 2 * last + 2] * plan.noisy:
        piece[..., : len(actions)] = piece[..., actions]
    return order


def _reorder(state: dict[str, Any], order: Array) -> None:
    for name in state.keys() & {"network", "target", "actor", "optimizer"}:
        for flat in state[name].keys() & {"weights", "mean", "square"}:
            state[name][flat] = state[name][flat][order]
