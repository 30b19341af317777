"""Small random models in stages, and the same models multiplied out in plain Python."""

from collections import Counter

import numpy as np

from mdp import MDP

N_STATES, N_ACTIONS = 7, 3


class RandomStages:
    """States are (s,), and post-decision states (k, j). It has masks, measures and any endings."""

    def __init__(self, seed, *, endings=True, costs_only=False):
        rng = np.random.default_rng(seed)
        self.n_stages = 2 + seed % 3
        self.mask = rng.random((N_STATES, N_ACTIONS)) < 0.6
        self.mask[np.arange(N_STATES), rng.integers(N_ACTIONS, size=N_STATES)] = True
        self.mask[-1] &= not endings
        sizes = [*rng.integers(2, 6, self.n_stages - 1).tolist(), N_STATES]
        rows = [((s,), a) for s in range(N_STATES) for a in range(N_ACTIONS)]
        self.table = {}
        for k, size in enumerate(sizes):
            labels = [(j,) if k == self.n_stages - 1 else (k, j) for j in range(size)]
            for row in rows:
                self.table[row] = []
                for probability in rng.dirichlet(np.ones(rng.integers(1, 4))):
                    ends = bool(endings and rng.random() < 0.1)
                    entered = (int(rng.integers(N_STATES)),) if ends else labels[rng.integers(size)]
                    amounts = {"reward": -rng.random() if costs_only else rng.normal()}
                    if k == 1:
                        amounts["fuel"] = float(rng.integers(3))
                    self.table[row].append((entered, probability, amounts, ends))
            rows = labels
        self.start = {(s,): 1 / N_STATES for s in range(N_STATES)}

    def actions(self, state):
        return np.flatnonzero(self.mask[state]).tolist()

    def staged(self, discount):
        then = [self.table.__getitem__] * (self.n_stages - 1)
        return self._build(lambda *row: self.table[row], discount, then=then)

    def multiplied(self, discount):
        return self._build(lambda *row: list(self._paths(row, 1.0, {})), discount)

    def batched(self, discount):
        def outcomes(batch, action=None):
            for i, label in enumerate(map(tuple, batch.tolist())):
                for entered, p, amounts, ends in self.table[
                    label if action is None else (label, action)
                ]:
                    yield entered, p * (np.arange(len(batch)) == i), amounts, ends

        return MDP.from_function(
            self.start,
            lambda batch: self.mask[batch[:, 0]],
            outcomes,
            then=[outcomes] * (self.n_stages - 1),
            discount=discount,
            action_labels=range(N_ACTIONS),
            batched=True,
        ).replace(groups={"low": [(1,), (2,)]})

    def _build(self, outcomes, discount, **stages):
        model = MDP.from_function(
            self.start,
            self.actions,
            outcomes,
            discount=discount,
            action_labels=range(N_ACTIONS),
            **stages,
        )
        return model.replace(groups={"low": [(1,), (2,)]})

    def _paths(self, row, probability, earlier):
        for entered, p, amounts, ends in self.table[row]:
            total = Counter(earlier)
            total.update(amounts)
            if len(entered) == 1:
                yield entered, probability * p, dict(total), ends
            else:
                yield from self._paths(entered, probability * p, total)
