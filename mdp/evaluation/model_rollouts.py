"""Sampled episodes of a model, run in a kernel."""

from typing import Any

import numpy as np

from mdp.asking import Question, policy_table
from mdp.evaluation.results import Episodes
from mdp.kernels import kernel, signed
from mdp.model import MDP
from mdp.outcomes import Array, frozen
from mdp.policy import Policy
from mdp.progress import Progress
from mdp.sampling import scan
from mdp.seeding import Seed, spawn

_STEPS_A_CALL = 2_000_000


def simulate(policy: Policy, model: MDP, episodes: int, steps: int, seed: Seed) -> Episodes:
    """Play `episodes` episodes of at most `steps` steps."""
    world_rng, policy_rng = spawn(seed, 2)
    outcomes, played = model.outcomes, Episodes.empty(episodes)
    states = world_rng.choice(model.n_states, size=episodes, p=model.start)
    states[model.terminal[states]] = model.n_states
    per_outcome = outcomes.outcome_rewards is not None
    rewards = outcomes.outcome_rewards if per_outcome else outcomes.rewards
    world = (outcomes.indptr, outcomes.successors, outcomes.probabilities, rewards, per_outcome)
    progress = (states, played.returns, played.lengths)

    if policy.has_probabilities and not policy.uses_step:
        table = frozen(policy_table(policy, model))
        done = 0
        with Progress("evaluate", total=episodes, unit="episode") as bar:
            while done < episodes:
                before = done
                done = _follow(table, world, model.discount, *progress, done, steps, world_rng)
                bar.update(done - before)
    else:
        for step in range(steps):
            running = np.flatnonzero(states < model.n_states)
            if running.size == 0:
                break
            pairs = _choose(policy, model, states[running], step, policy_rng)
            _advance(running, pairs, world, model.discount**step, *progress, world_rng)
    played.truncated[:] = states < model.n_states
    return played


def _choose(
    policy: Policy, model: MDP, states: Array, step: int, rng: np.random.Generator
) -> Array:
    """The pair, `s * A + a`, that the policy takes in each of these states."""
    return states * model.n_actions + Question.on_model(policy, model, states, rng, step).actions()


@kernel
def _step(pair: int, world: tuple[Any, ...], uniform: float) -> tuple[int, float]:
    indptr, successors, probabilities, rewards, per_outcome = world
    outcome = scan(probabilities, signed(indptr[pair]), signed(indptr[pair + 1]), uniform)
    return signed(successors[outcome]), rewards[outcome if per_outcome else pair]


@kernel
def _follow(
    table: Array,
    world: tuple[Any, ...],
    discount: float,
    states: Array,
    returns: Array,
    lengths: Array,
    episode: int,
    steps: int,
    rng: np.random.Generator,
) -> int:
    """Play on from `episode` for a while, and return the first one that is not finished."""
    n_states, n_actions = table.shape
    budget = _STEPS_A_CALL
    while episode < states.size and budget > 0:
        state, length, weight = states[episode], lengths[episode], discount ** lengths[episode]
        while state < n_states and length < steps and budget > 0:
            action = scan(table[state], 0, n_actions, rng.random())
            state, reward = _step(state * n_actions + action, world, rng.random())
            returns[episode] += weight * reward
            length, weight, budget = length + 1, weight * discount, budget - 1
        states[episode], lengths[episode] = state, length
        if state == n_states or length == steps:
            episode += 1
    return episode


@kernel
def _advance(
    running: Array,
    pairs: Array,
    world: tuple[Any, ...],
    weight: float,
    states: Array,
    returns: Array,
    lengths: Array,
    rng: np.random.Generator,
) -> None:
    """Take one step in each running episode."""
    for i, episode in enumerate(running):
        states[episode], reward = _step(pairs[i], world, rng.random())
        returns[episode] += weight * reward
        lengths[episode] += 1
