"""Sampled episodes of a Gymnasium env, several in step so that the policy is asked in batches."""

from collections.abc import Sequence

from mdp._utils.progress import Progress
from mdp._utils.seeding import Seed, env_seed, spawn
from mdp.envs.model_env import Env
from mdp.envs.multi_agent import choose_all, stepper_for
from mdp.evaluation.results import Episodes
from mdp.policies.policy import Policy


def play(
    policy: Policy, envs: Sequence[Env], episodes: int, discount: float, steps: int, seed: Seed
) -> Episodes:
    """Play `episodes` episodes of at most `steps` steps.

    The episodes are fixed beforehand: keeping the first ones to finish would favour short ones.
    """
    seed_rng, policy_rng = spawn(seed, 2)
    played, steppers = Episodes.empty(episodes), [stepper_for(env, steps) for env in envs]
    with Progress("evaluate", total=episodes, unit="episode") as bar:
        for first in range(0, episodes, len(envs)):
            batch = dict(zip(range(first, episodes), steppers, strict=False))
            for stepper in batch.values():
                stepper.reset(env_seed(seed_rng))
            played.truncated[list(batch)] = True
            for step in range(steps):
                if not (running := {k: each for k, each in batch.items() if each.running}):
                    break
                actions = choose_all(policy, list(running.values()), policy_rng)
                for (episode, stepper), action in zip(running.items(), actions, strict=True):
                    _, reward, terminated, _ = stepper.step(action)
                    played.returns[episode] += discount**step * reward
                    played.truncated[episode] = not terminated
            played.lengths[list(batch)] = [each.length for each in batch.values()]
            bar.update(len(batch))
    return played
