"""Small random POMDPs of many kinds, and their values by brute force from the plain arrays."""

from dataclasses import dataclass

import numpy as np

from mdp import MDP, POMDP

KINDS = ["dense", "sparse", "costs", "endings", "masked", "no sensor", "pit", "still"]


@dataclass
class Small:
    """`moves`, (S, A, S), lacks what ends an episode. `firsts` has a row for each first sight."""

    pomdp: POMDP
    moves: np.ndarray
    rewards: np.ndarray
    sensor: np.ndarray
    available: np.ndarray
    firsts: np.ndarray

    def optimum(self, depth, beliefs=None):
        """Bounds from every history of this length, and the worst and best that can follow."""
        beliefs, discount = self.firsts if beliefs is None else beliefs, self.pomdp.discount
        worst = np.where(self.available, self.rewards, np.inf).min(axis=0, initial=0).max()
        if not self.available.all():
            worst = self.rewards.min(initial=0)
        tails = np.array([worst, self.rewards.max(initial=0)]) / (1 - discount)

        def values(beliefs, depth):
            if depth == 0:
                return beliefs.sum(axis=1)[:, None] * tails
            joint = np.einsum("ns,sat,ato->naot", beliefs, self.moves, self.sensor, optimize=True)
            later = values(joint.reshape(-1, joint.shape[-1]), depth - 1)
            later = later.reshape(*joint.shape[:3], 2).sum(axis=2)
            q = (beliefs @ self.rewards)[..., None] + discount * later
            barred = beliefs @ ~self.available > 0
            return np.where(barred[..., None], -np.inf, q).max(axis=1)

        return values(beliefs, depth).sum(axis=0)

    def value_of(self, controller):
        """A controller's value, by one dense solve over every node and state."""
        n = len(controller.nodes)
        _, n_states, n_seen = self.sensor.shape
        matrix, rewards = np.zeros((n, n_states, n, n_states)), np.zeros((n, n_states))
        shown = self.pomdp._env_observations(np.arange(n_seen))
        for node, action in enumerate(controller.actions):
            following = controller.next_memory(np.full(n_seen, node), None, shown)
            for state, offered in enumerate(self.available):
                taken = action if offered[action] else offered.argmax()
                rewards[node, state] = self.rewards[state, taken]
                for seen, then in enumerate(following):
                    matrix[node, state, then] += (
                        self.moves[state, taken] * self.sensor[taken, :, seen]
                    )
        system = np.eye(rewards.size) - self.pomdp.discount * matrix.reshape(rewards.size, -1)
        values = np.linalg.solve(system, rewards.ravel()).reshape(rewards.shape)
        seen = np.flatnonzero(self.firsts.any(axis=1))
        nodes = controller.first_memory(shown[seen] if self.pomdp.sensor is None else [n_seen])
        return (values[nodes] * self.firsts[seen]).sum()


def small_pomdp(kind, seed, discount):
    rng = np.random.default_rng([seed, KINDS.index(kind)])
    n, n_actions, n_seen = int(rng.integers(2, 7)), 2, 2

    def chances(*shape, kept=1.0):
        drawn = rng.gamma(0.4, size=shape) + 1e-3
        drawn *= (rng.random(shape) < kept) | (drawn == drawn.max(axis=-1, keepdims=True))
        return drawn / drawn.sum(axis=-1, keepdims=True)

    kept = 1.0 if kind in ("dense", "still") else 0.3
    moves, sensor = chances(n, n_actions, n, kept=kept), chances(n_actions, n, n_seen, kept=kept)
    paid, start = rng.normal(size=moves.shape), chances(n, kept=0.7)
    available, ends = np.ones((n, n_actions), bool), np.zeros(moves.shape, bool)
    terminal, looks = np.zeros(n, bool), np.arange(n) % 2
    if kind == "costs":
        paid = -1e3 * (1 + np.abs(paid))
    elif kind == "endings":
        terminal[start.argmin()], ends = True, rng.random(moves.shape) < 0.2
        start = (start + 1 / n) / 2
    elif kind == "pit":
        paid[0, 1] = -1e12
    elif kind == "still":
        moves[:, 0] = np.eye(n)
    elif kind in ("masked", "no sensor"):
        sensor = np.array([np.eye(2)[looks]] * n_actions)
    if kind == "masked":
        available[looks == 1, seed % 2], start = False, (looks == 0) / np.sum(looks == 0)
    available[terminal] = False
    rows = [
        (s, a, t, moves[s, a, t], paid[s, a, t], bool(ends[s, a, t]))
        for s, a, t in np.argwhere((moves > 0) & available[..., None]).tolist()
    ]
    model = MDP.from_function(
        dict(enumerate(np.full(n, 1 / n))),
        lambda s: np.flatnonzero(available[s]).tolist(),
        lambda s, a: [row[2:] for row in rows if row[:2] == (s, a)],
        discount=discount,
        action_labels=range(n_actions),
    ).replace(start=start)
    firsts = (start * ~terminal)[None]
    if kind == "no sensor":
        pomdp, firsts = POMDP(model.replace(observations=looks)), firsts * sensor[0].T
    else:
        pomdp = POMDP(model, sensor)
    rewards = (moves * paid).sum(axis=2) * available
    going = moves * ~ends * ~terminal * available[..., None]
    return Small(pomdp, going, rewards, sensor, available | terminal[:, None], firsts)
