"""DQN's steps between two updates, on a model or in classic control, in one kernel.

It calls the kernels behind `DQN._choose_actions` and `CompiledCollector.step`, in the same order,
so the steps are the same to the last bit. It only saves the cost of calling each from Python.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from deep.additions import count_visits, replace_by_novel
from deep.collectors.base import log_episodes
from deep.collectors.compiled import CompiledCollector, Tables, step_envs, write_rows
from deep.parts.buffers import Transitions
from deep.parts.dense import Layers, forward_pass
from deep.parts.exploration import count_tries, replace_by_exploring
from deep.parts.observations import standardize
from deep.parts.state import by_seed
from deep.parts.streams import fill_uniform
from deep.rules import first_maxima
from mdp._utils.arrays import Array
from mdp._utils.kernels import kernel
from mdp.continuous.classic import Equations


def can_compile(agent: Any) -> bool:
    """Whether `epsilon_greedy_steps` can act for this DQN."""
    dense = agent.network.layers is not None and not agent.noisy
    hashes = not agent.additions.exact and any(agent.count_bonus.values)
    return dense and not hashes and isinstance(agent.collector, CompiledCollector)


def epsilon_greedy_steps(agent: Any, rates: list[tuple[float, float]]) -> Transitions:
    """Take a step for each (epsilon, count bonus) in `rates`."""
    collector, explorer, additions = agent.collector, agent.explorer, agent.additions
    normalizer, count = agent.observations.normalizer, len(rates)
    counts = (additions.novelty, additions.visits) if additions.exact else None
    visited, actions, rewards, flags, finished = _steps(
        by_seed(agent.network.array),
        agent.network.layers,
        agent.observations.features,
        normalizer and (normalizer.shift, normalizer.scale),
        counts and (by_seed(counts[0], 3), by_seed(counts[1], 3)),
        (by_seed(explorer.tries, 3), by_seed(explorer.repeats, 3), agent.max_repeat),
        np.array(rates),
        collector.available,
        *collector.running(),
    )
    log_episodes(finished.tolist(), agent.log, agent.steps, count)
    collector.look()
    *seeds, _ = collector.lengths.shape
    shape, state_shape = (*seeds, count), collector.states.shape[len(seeds) + 1 :]
    rows, masks = collector.observe(visited.reshape(2, *shape, *state_shape))
    masks = np.empty((2, *shape, 0), bool) if masks is None else masks
    actions, rewards, flags = (
        actions.reshape(shape),
        rewards.reshape(shape),
        flags.reshape(2, *shape),
    )
    return Transitions(rows[0], masks[0], actions, rewards, rows[1], masks[1], flags[0], flags[1])


@kernel
def _steps(
    weights: Array,
    layers: Layers,
    features: Array | None,
    normalizer: tuple[Array, Array] | None,
    counts: tuple[Array, Array] | None,
    explorer: tuple[Array, Array, int],
    rates: Array,
    available: Array,
    tables: Tables | None,
    equations: Equations | None,
    states: Array,
    episodes: tuple[Array, Array, Array],
    limits: tuple[int, int],
    streams: Array,
    draws: int,
) -> tuple[Array, Array, Array, Array, Array]:
    """Each seed's states before and after each step; its actions, rewards, flags and episodes."""
    (tries, repeats, max_repeat), seeds, count = explorer, len(states), len(rates)
    width, inputs = tries.shape[2], 0 if layers.looks_up else layers.sizes[0]
    visited = np.empty((2, seeds, count, states.shape[1]), states.dtype)
    taken, rewards = np.empty((seeds, count), np.int64), np.empty((seeds, count))
    flags, log, logged = np.empty((2, seeds, count), np.bool_), np.empty((seeds * count, 4)), 0
    rows, vectors = np.zeros((seeds, 1), np.int64), np.empty((seeds, 1, inputs), np.float32)
    starts, masks = (
        np.empty((seeds, 1), np.bool_),
        np.empty((seeds, 1, available.shape[1]), np.bool_),
    )
    for_epsilon, for_bonus = np.empty((seeds, 1, width + 2)), np.empty((seeds, 1, width + 1))
    no_actions = np.empty((0, 0, 0), np.float32)
    for step in range(count):
        epsilon, bonus = rates[step, 0], rates[step, 1]
        for seed in range(seeds):
            starts[seed, 0] = episodes[1][seed] == 0
            for axis in range(states.shape[1]):
                visited[0, seed, step, axis] = states[seed, axis]
            if tables is not None:
                rows[seed, 0] = states[seed, 0]
            for action in range(available.shape[1]):
                masks[seed, 0, action] = available[rows[seed, 0], action]
            if features is not None:
                for column in range(inputs):
                    vectors[seed, 0, column] = features[rows[seed, 0], column]
        if equations is not None:
            write_rows(equations, states, vectors.reshape(seeds, inputs))
        if normalizer is not None:
            standardize(vectors.reshape(-1), *normalizer, vectors.reshape(-1))

        q, _ = forward_pass((weights, layers, rows, vectors, no_actions), np.bool_(False))
        chosen = first_maxima(q.reshape(seeds, width), masks.reshape(seeds, available.shape[1]))
        actions = chosen.reshape(seeds, 1)
        fill_uniform(streams, for_epsilon.reshape(-1))
        replace_by_exploring(
            actions, rows, masks, starts, tries, repeats, for_epsilon, epsilon, max_repeat
        )
        if counts is not None:  # noqa: SIM102  (Numba drops a branch only on this test alone)
            if bonus:
                fill_uniform(streams, for_bonus.reshape(-1))
                replace_by_novel(actions, counts[0], rows, masks, for_bonus, bonus)
        count_tries(tries, rows, actions)

        outcomes = step_envs(chosen, tables, equations, states, episodes, limits, streams, draws)
        reached, step_rewards, step_flags, finished = outcomes
        if counts is not None:
            terminated = step_flags.reshape(2, seeds, 1)[0]
            count_visits(*counts, masks, rows, actions, reached, terminated, bonus > 0)

        for seed in range(seeds):
            for axis in range(states.shape[1]):
                visited[1, seed, step, axis] = reached[seed, axis]
            taken[seed, step], rewards[seed, step] = chosen[seed], step_rewards[seed]
            flags[0, seed, step], flags[1, seed, step] = step_flags[0, seed], step_flags[1, seed]
        for episode in finished:
            log[logged, 0] = episode[0] * count + step
            for column in range(1, 4):
                log[logged, column] = episode[column]
            logged += 1
    return visited, taken, rewards, flags, log[:logged]
