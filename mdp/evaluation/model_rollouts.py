"""Sampled episodes of a model, run in a kernel."""

from collections.abc import Callable
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from mdp._utils.arrays import Array, frozen
from mdp._utils.kernels import kernel, signed
from mdp._utils.progress import Progress
from mdp._utils.seeding import Seed, spawn
from mdp._utils.spaces import map_parts
from mdp.evaluation.results import Episodes
from mdp.models.model import MDP
from mdp.models.sampling import draw_by_scan
from mdp.policies.policy import Policy, remembered
from mdp.policies.query import PolicyQuery, is_table, policy_table

_STEPS_A_CALL = 2_000_000
_STEPS_A_BLOCK = 2**15


class Steps(NamedTuple):
    """Steps that were taken: each one's episode, its number there, its pair and its outcome."""

    episodes: Array
    numbers: Array
    pairs: Array
    outcomes: Array


class Simulation:
    """Episodes of a model, whose first states are drawn at once."""

    def __init__(self, model: MDP, episodes: int, seed: Seed) -> None:
        self._model, (self._world_rng, self._policy_rng) = model, spawn(seed, 2)
        self.first_states = self._world_rng.choice(model.n_states, size=episodes, p=model.start)

    def play(
        self, policy: Policy, steps: int, listener: Callable[[Steps], None] | None = None
    ) -> Episodes:
        """Play each for at most `steps` steps, which a `listener` is told in blocks."""
        model, rng, episodes = self._model, self._world_rng, self.first_states.size
        stored, played = model.outcomes, Episodes.empty(episodes)
        states = np.where(model.terminal[self.first_states], model.n_states, self.first_states)
        per_outcome = stored.outcome_rewards is not None
        rewards = stored.outcome_rewards if per_outcome else stored.rewards
        world = (stored.indptr, stored.successors, stored.probabilities, rewards, per_outcome)
        progress = (states, played.returns, played.lengths)

        if is_table(policy):
            table = frozen(policy_table(policy, model))
            done, trail = 0, np.empty((_STEPS_A_BLOCK if listener else 0, 4), np.int64)
            with Progress("evaluate", total=episodes, unit="episode") as bar:
                while (before := done) < episodes:
                    done, n = _follow(
                        table, world, model.discount, *progress, done, steps, rng, trail
                    )
                    if listener:
                        listener(Steps(*trail[:n].T.copy()))
                    bar.update(done - before)
        else:
            running, actions, memory = np.arange(episodes), np.zeros(episodes, np.int64), None
            for step in range(steps):
                going = states[running] < model.n_states
                if (running := running[going]).size == 0:
                    break
                here = states[running]
                if policy.has_memory:
                    kept = map_parts(itemgetter(going), memory) if step else None
                    memory = remembered(policy, kept, actions[going], here)
                question = PolicyQuery.on_model(policy, model, here, self._policy_rng, step, memory)
                actions = question.actions()
                pairs = here * model.n_actions + actions
                drawn = _advance(running, pairs, world, model.discount**step, *progress, rng)
                if listener:
                    listener(Steps(running, np.full(running.size, step), pairs, drawn))
        played.truncated[:] = states < model.n_states
        return played


@kernel
def _step(pair: int, world: tuple[Any, ...], uniform: float) -> tuple[int, int, float]:
    indptr, successors, probabilities, rewards, per_outcome = world
    outcome = draw_by_scan(probabilities, signed(indptr[pair]), signed(indptr[pair + 1]), uniform)
    return outcome, signed(successors[outcome]), rewards[outcome if per_outcome else pair]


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
    trail: Array,
) -> tuple[int, int]:
    """Play on from `episode` for a while: if there is a `trail`, until it is full of `Steps`.

    Returns the first episode that is not finished, and how many steps were taken.
    """
    n_states, n_actions = table.shape
    taken, budget = 0, len(trail) if len(trail) else _STEPS_A_CALL
    while episode < states.size and taken < budget:
        state, length, weight = states[episode], lengths[episode], discount ** lengths[episode]
        while state < n_states and length < steps and taken < budget:
            pair = state * n_actions + draw_by_scan(table[state], 0, n_actions, rng.random())
            outcome, state, reward = _step(pair, world, rng.random())
            if len(trail):
                trail[taken, 0], trail[taken, 1] = episode, length
                trail[taken, 2], trail[taken, 3] = pair, outcome
            returns[episode] += weight * reward
            length, weight, taken = length + 1, weight * discount, taken + 1
        states[episode], lengths[episode] = state, length
        if state == n_states or length == steps:
            episode += 1
    return episode, taken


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
) -> Array:
    """Take one step in each running episode, and return the outcomes."""
    drawn = np.empty(running.size, np.int64)
    for i, episode in enumerate(running):
        drawn[i], states[episode], reward = _step(pairs[i], world, rng.random())
        returns[episode] += weight * reward
        lengths[episode] += 1
    return drawn
