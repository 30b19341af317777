"""Your own Policy and your own Agent, scored by the same call as everything else."""

import numpy as np

from mdp import Agent, Policy, evaluate, worlds
from planners import solve


class UpOrRight(Policy):
    """A policy needs only its probabilities. The actions are up, right, down and left."""

    def probabilities(self, observations, context):
        return np.tile([0.5, 0.5, 0, 0], (len(observations), 1))


class ActorCritic(Agent):
    """A softmax over preferences, which the TD error of a learned value table pushes around."""

    def __init__(self, model, *, seed=None, discount=None, step_size=0.1):
        super().__init__(model, seed=seed, discount=discount)
        self.step_size = step_size
        self.preferences = np.where(model.available, 0.0, -np.inf)
        self.critic = np.zeros(model.n_states)
        self.env = model.as_env()
        self.state, _ = self.env.reset(seed=int(self.rng.integers(2**32)))

    def probabilities(self, observations, context):
        return np.eye(self.problem.n_actions)[self.preferences[observations].argmax(axis=1)]

    def _train(self, steps):
        for _ in range(steps):
            preferences = self.preferences[self.state]
            chances = np.exp(preferences - preferences.max())
            chances /= chances.sum()
            action = self.rng.choice(len(chances), p=chances)
            successor, reward, terminated, truncated, _ = self.env.step(action)

            ahead = 0 if terminated else self.critic[successor]
            error = reward + self.discount * ahead - self.critic[self.state]
            self.critic[self.state] += self.step_size * error
            preferences += self.step_size * error * (np.eye(len(chances))[action] - chances)
            self.state = self.env.reset()[0] if terminated or truncated else successor

    # These two are needed only for `save` and `load`.
    def _state(self):
        return {"preferences": self.preferences, "critic": self.critic}

    def _restore(self, state):
        self.preferences, self.critic = state["preferences"], state["critic"]


world = worlds.gridworld_4x3()
policies = {
    "up or right": UpOrRight(),
    "actor-critic": ActorCritic(world, seed=0).learn(20_000),
    "optimal": solve(world).policy,
}
for name, policy in policies.items():
    print(f"{name:>12}: {evaluate(policy, world).mean:.3f}")
