"""Define your own Policy and your own Agent, and evaluate them exactly beside the optimum."""

import numpy as np

from mdp import Agent, Policy, evaluate, worlds
from planners import solve


class UpOrRight(Policy):
    """A policy needs only its probabilities. The actions are up, right, down and left."""

    def probabilities(self, observations, context):
        return np.tile([0.5, 0.5, 0, 0], (len(observations), 1))


class ActorCritic(Agent):
    """One-step actor-critic, with a softmax over action preferences and a table of state values."""

    def __init__(self, model, *, seed=None, discount=None, step_size=0.1):
        super().__init__(model, seed=seed, discount=discount)
        self.step_size = step_size
        self.preferences = np.where(model.available, 0.0, -np.inf)
        self.critic = np.zeros(model.n_states)
        self.env = model.as_env()
        self.state, _ = self.env.reset(seed=int(self.rng.integers(2**32)))

    def probabilities(self, observations, context):
        """Outside training, the agent takes its most probable action."""
        return np.eye(self.problem.n_actions)[self.preferences[observations].argmax(axis=1)]

    def _train(self, steps):
        for _ in range(steps):
            preferences = self.preferences[self.state]
            policy = np.exp(preferences - preferences.max())
            policy /= policy.sum()
            action = self.rng.choice(len(policy), p=policy)
            next_state, reward, terminated, truncated, _ = self.env.step(action)

            next_value = 0 if terminated else self.critic[next_state]
            td_error = reward + self.discount * next_value - self.critic[self.state]
            self.critic[self.state] += self.step_size * td_error
            preferences += self.step_size * td_error * (np.eye(len(policy))[action] - policy)
            self.state = self.env.reset()[0] if terminated or truncated else next_state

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
