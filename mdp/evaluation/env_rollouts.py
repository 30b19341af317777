"""Sampled episodes of a Gymnasium env, several in step so that the policy is asked in batches."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array

from mdp.errors import PolicyError
from mdp.evaluation.results import Episodes
from mdp.outcomes import Array
from mdp.policy import Context, Policy, batch_row, checked_actions, checked_probabilities, sample
from mdp.problems import Env, ProblemLike, make_env
from mdp.progress import Progress
from mdp.seeding import Seed, env_seed, spawn

_MOST_ENVS = 25


@contextmanager
def rollout_envs(problem: ProblemLike, episodes: int) -> Iterator[list[Env]]:
    """Envs to play on. Those made here are closed afterwards, and the user's own is not."""
    envs = [make_env(problem)]
    try:
        # A copy of a user's env might differ from it, and would hide episodes from its wrappers.
        while len(envs) < min(episodes, _MOST_ENVS) and not isinstance(problem, gym.Env):
            if (env := make_env(problem)).unwrapped is envs[0].unwrapped:
                break
            envs.append(env)
        yield envs
    finally:
        for env in envs:
            if env is not problem:
                env.close()


def play(
    policy: Policy, envs: Sequence[Env], episodes: int, discount: float, steps: int, seed: Seed
) -> Episodes:
    """Play `episodes` episodes of at most `steps` steps.

    The episodes are fixed beforehand: keeping the first ones to finish would favour short ones.
    """
    seed_rng, policy_rng = spawn(seed, 2)
    played = Episodes.empty(episodes)
    with Progress("evaluate", total=episodes, unit="episode") as bar:
        for first in range(0, episodes, len(envs)):
            batch = dict(zip(range(first, episodes), envs, strict=False))
            seen = {episode: env.reset(seed=env_seed(seed_rng)) for episode, env in batch.items()}
            for step in range(steps):
                if not seen:
                    break
                actions = _choose(policy, envs[0], list(seen.values()), step, policy_rng)
                for episode, action in zip(list(seen), actions, strict=True):
                    observation, reward, terminated, truncated, info = batch[episode].step(action)
                    played.returns[episode] += discount**step * float(reward)
                    played.lengths[episode] += 1
                    seen[episode] = observation, info
                    if terminated or truncated:
                        played.truncated[episode] = not terminated
                        del seen[episode]
            played.truncated[list(seen)] = True
            if not np.isfinite(played.returns[first : first + len(batch)]).all():
                raise ValueError("the env gave a reward that is not finite")
            bar.update(len(batch))
    return played


def _choose(
    policy: Policy,
    env: Env,
    seen: list[tuple[Any, dict[str, Any]]],
    step: int,
    rng: np.random.Generator,
) -> Sequence[Any] | Array:
    """The policy's checked action for each (observation, info)."""
    space, n = env.observation_space, len(seen)
    batch: Any = create_empty_array(space, n)
    observations = concatenate(space, [x for x, _ in seen], batch)
    actions, known_step = env.action_space, step if policy.uses_step else None
    if not isinstance(actions, spaces.Discrete):
        return _fit(policy.act(observations, Context(rng, None, known_step)), actions, n)

    n_actions, first = int(actions.n), int(actions.start)
    mask = None
    if any("action_mask" in info for _, info in seen):
        mask = np.array([info.get("action_mask", [1] * n_actions) for _, info in seen], dtype=bool)
    context = Context(rng, mask, known_step)
    if policy.has_probabilities:
        chances = checked_probabilities(
            policy, observations, context, n_actions=n_actions, action_name=lambda a: a + first
        )
        return (sample(chances, rng) + first).tolist()
    chosen = checked_actions(policy, observations, context, n_actions, first)
    if mask is not None and not (allowed := mask[np.arange(n), chosen - first]).all():
        row = int(allowed.argmin())
        raise PolicyError(
            f"in state {batch_row(observations, row)!r}, the policy takes action {chosen[row]}, "
            "which the env's action_mask forbids"
        )
    return chosen.tolist()


def _fit(actions: Any, space: spaces.Space[Any], n: int) -> Sequence[Any] | Array:
    """Continuous actions in their space's shape and type. Clipping them is left to the env."""
    if not isinstance(space, spaces.Box):
        return [batch_row(actions, row) for row in range(n)]
    actions = np.asarray(actions, dtype=space.dtype)
    if actions.shape[:1] != (n,) or actions.size != n * space.low.size:
        raise PolicyError(
            f"for {n} observations the policy must give actions of shape {(n, *space.shape)}, "
            f"not {actions.shape}"
        )
    if not np.isfinite(actions).all():
        raise PolicyError("the policy gave an action that is not finite")
    return actions.reshape(n, *space.shape)
