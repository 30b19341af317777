"""DQN's steps between two updates, on a model without features, in one kernel.

It calls the kernels behind `DQN._choose_actions` and `ModelCollector.step`, in the same order, so
the steps are the same to the last bit. It only saves the cost of calling each from Python.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from deep.additions import Additions, count_visits, replace_by_novel
from deep.collectors.compiled import Episodes, ModelCollector, step_models
from deep.parts.buffers import Transitions
from deep.parts.dense import NO_VECTORS, Layers, forward_pass
from deep.parts.exploration import EpsilonGreedy, count_tries, replace_by_exploring
from deep.parts.networks import Network
from deep.parts.observations import Array
from deep.parts.state import by_seed
from deep.parts.streams import fill_uniform
from deep.rules import first_maxima
from mdp._utils.kernels import kernel
from mdp.models.sampling import Sampler


def can_compile(network: Network, additions: Additions) -> bool:
    """Whether `epsilon_greedy_steps` can act for this network."""
    dense = network.layers is not None and network.looks_up and not network.architecture.noisy
    return dense and additions.exact and isinstance(additions.collector, ModelCollector)


def epsilon_greedy_steps(
    network: Network,
    explorer: EpsilonGreedy,
    additions: Additions,
    rates: list[tuple[float, float]],
    max_repeat: int,
    log: Any,
    step: int,
) -> Transitions:
    """Take a step for each (epsilon, count bonus) in `rates`, after `step` steps in all."""
    collector: Any = additions.collector
    streams, tables = explorer.streams.counter.reshape(-1), (additions.novelty, additions.visits)
    arguments: Any = (
        by_seed(network.array),
        network.layers,
        *collector.tables,
        collector.draws,
        collector.available,
        collector.states.ravel(),
        collector.running(),
        *(by_seed(x, 3) for x in (explorer.tries, explorer.repeats, *tables)),
        streams,
        np.array(rates),
        max_repeat,
    )
    indices, rewards, flags, finished = _steps(*arguments)
    collector.log_episodes(finished, log, step, len(rates))
    collector.look()
    shape = *collector.states.shape[:-1], len(rates)
    (states, actions, reached), flags = indices.reshape(3, *shape), flags.reshape(2, *shape)
    masks, next_masks = collector.masks_of(states), collector.masks_of(reached)
    return Transitions(states, masks, actions, rewards.reshape(shape), reached, next_masks, *flags)


@kernel
def _steps(
    weights: Array,
    layers: Layers,
    sampler: Sampler,
    endings: Array,
    ended_in: Array,
    draws: int,
    available: Array,
    states: Array,
    episodes: Episodes,
    tries: Array,
    repeats: Array,
    novelty: Array,
    visits: Array,
    streams: Array,
    rates: Array,
    max_repeat: int,
) -> tuple[Array, Array, Array, Array]:
    """Each seed's states, actions and next states; its rewards; its flags; and its episodes."""
    seeds, count, width = len(states), len(rates), tries.shape[2]
    indices, rewards = np.empty((3, seeds, count), np.int64), np.empty((seeds, count))
    flags, log, logged = np.empty((2, seeds, count), np.bool_), np.empty((seeds * count, 4)), 0
    rows, starts = np.empty((seeds, 1), np.int64), np.empty((seeds, 1), np.bool_)
    masks, vectors = np.empty((seeds, 1, available.shape[1]), np.bool_), NO_VECTORS.copy()
    for_epsilon, for_bonus = np.empty((seeds, 1, width + 2)), np.empty((seeds, 1, width + 1))
    for_model = np.empty((seeds, draws))
    for step in range(count):
        epsilon, bonus = rates[step, 0], rates[step, 1]
        for seed in range(seeds):
            rows[seed, 0], starts[seed, 0] = states[seed], episodes.lengths[seed] == 0
            for action in range(available.shape[1]):
                masks[seed, 0, action] = available[states[seed], action]

        q, _ = forward_pass(weights, layers, rows, vectors, vectors, False)
        chosen = first_maxima(q.reshape(seeds, width), masks.reshape(seeds, available.shape[1]))
        actions = chosen.reshape(seeds, 1)
        fill_uniform(streams, for_epsilon.reshape(-1))
        replace_by_exploring(
            actions, rows, masks, starts, tries, repeats, for_epsilon, epsilon, max_repeat
        )
        if bonus:
            fill_uniform(streams, for_bonus.reshape(-1))
            replace_by_novel(actions, novelty, rows, masks, for_bonus, bonus)
        count_tries(tries, rows, actions)

        fill_uniform(streams, for_model.reshape(-1))
        outcomes = step_models(sampler, endings, ended_in, states, chosen, for_model, episodes)
        reached, paid, stops, finished = outcomes
        following, terminated = reached.reshape(seeds, 1), stops.reshape(2, seeds, 1)[0]
        count_visits(novelty, visits, masks, rows, actions, following, terminated, bonus > 0)

        for seed in range(seeds):
            indices[0, seed, step], indices[1, seed, step] = rows[seed, 0], chosen[seed]
            indices[2, seed, step], rewards[seed, step] = reached[seed], paid[seed]
            flags[0, seed, step], flags[1, seed, step] = stops[0, seed], stops[1, seed]
        for episode in finished:
            log[logged, 0] = episode[0] * count + step
            for column in range(1, 4):
                log[logged, column] = episode[column]
            logged += 1
    return indices, rewards, flags, log[:logged]
