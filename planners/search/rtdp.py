"""Real-time dynamic programming (Barto, Bradtke and Singh, 1995)."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mdp.agent import Agent
from mdp.kernels import kernel, signed
from mdp.model import MDP
from mdp.outcomes import Array
from mdp.policy import Context
from mdp.seeding import Seed
from mdp.tabular import TabularPolicy
from planners.sampling import World, index32, inner_kernel, state_indices, world_of

_BLOCK = 8192


class RTDP(Agent):
    """Act greedily from the start, and give each state on the way one Bellman backup.

    The values start above the optimum and stay there, so states that look bad even then are never
    visited. They converge to the optimum on the states that an optimal policy reaches. At discount
    1 that needs every endless path to lose without bound.

    Args:
        problem: An MDP. Each step reads its table for one state, and samples one outcome.
        initial: A number or an (S,) array, no lower than the optimal values. The closer it is, the
            fewer states are visited. By default, a bound from the greatest rewards.
    """

    def __init__(
        self,
        problem: MDP,
        *,
        seed: Seed = None,
        discount: float | None = None,
        initial: ArrayLike | None = None,
    ) -> None:
        if not isinstance(problem, MDP):
            raise ValueError("RTDP reads a model's table, so it needs an MDP: see from_gymnasium")
        super().__init__(problem, seed=seed, discount=discount)
        self._model, self._world = problem, world_of(problem)
        first = np.asarray(self._upper_bound() if initial is None else initial, np.float64)
        if first.shape not in ((), (problem.n_states,)) or not np.isfinite(first).all():
            raise ValueError(f"initial must be one finite number, or {problem.n_states} of them")
        self.initial = None if initial is None else first
        self._values = np.append(np.where(problem.terminal, 0.0, first), 0.0)
        self._position = np.array([-1.0, 0.0, 0.0])
        self._greedy: TabularPolicy | None = None

    def values(self, observations: Any = None) -> Array:
        """The upper bounds on the optimal values of these states, or of all."""
        values = self._values[:-1].copy()
        return values if observations is None else values[state_indices(self._model, observations)]

    def q_values(self, observations: Any = None) -> Array:
        """One step of lookahead on those values; -inf where an action is unavailable."""
        ahead = self._per_pair(self._values[self._model.outcomes.successors])
        q = np.where(self._model.available, self._model.rewards + self.discount * ahead, -np.inf)
        return q if observations is None else q[state_indices(self._model, observations)]

    def probabilities(self, observations: Any, context: Context) -> Array:
        return self.snapshot().probabilities(observations, context)

    def snapshot(self) -> TabularPolicy:
        """The greedy policy, ties going to the lowest action."""
        self._greedy = self._greedy or TabularPolicy.greedy(self.q_values(), model=self._model)
        return self._greedy

    def _per_pair(self, quantity: Array) -> Array:
        """The (S, A) expectations of a quantity that is given for each outcome."""
        stored, shape = self._model.outcomes, self._model.available.shape
        totals = np.bincount(stored.pairs(), stored.probabilities * quantity, stored.rewards.size)
        return totals.reshape(shape)

    def _upper_bound(self) -> float:
        """The least constant of at least 0 that a backup cannot raise."""
        lost = 1 - self.discount + self.discount * self._per_pair(self._model.outcomes.terminated())
        gains = self._model.rewards > 0
        if (lost[gains] == 0).any():
            raise ValueError(
                "at discount 1 these rewards give no bound on a value: pass initial=, a number "
                "that no state's optimal value exceeds"
            )
        return (self._model.rewards[gains] / lost[gains]).max(initial=0.0)

    def _train(self, steps: int) -> None:
        self._greedy, stored = None, self._model.outcomes
        model = self._world, stored.probabilities, self.discount
        for done in range(0, steps, _BLOCK):
            log = np.empty((min(_BLOCK, steps - done), 4))
            logged = _trials(*model, self._values, self._position, log, self.steps, self.rng)
            self.log.extend(log[:logged])
            self.steps += len(log)

    def _state(self) -> dict[str, Any]:
        return {"values": self._values, "position": self._position}

    def _restore(self, state: dict[str, Any]) -> None:
        self._values[:] = np.asarray_chkfinite(state["values"]).reshape(self._values.shape)
        self._values[:-1][self._model.terminal] = 0
        if state["position"][0] in np.flatnonzero(~self._model.terminal):
            self._position[:] = state["position"]


@kernel
def _trials(
    world: World,
    chances: Array,
    discount: float,
    values: Array,
    position: Array,
    log: Array,
    steps_before: int,
    rng: np.random.Generator,
) -> int:
    """Take a step for each row of `log`, write the trials that end to it, and count them."""
    state, length, earned, logged = int(position[0]), position[1], position[2], 0
    for step in range(steps_before + 1, steps_before + len(log) + 1):
        if state < 0:
            state = world.successors[_pick(world, world.n_states * world.n_actions, rng.random())]
        pair = _back_up(world, chances, discount, values, state)
        outcome = _pick(world, pair, rng.random())
        state = signed(world.successors[outcome])
        length, earned = length + 1, earned + world.rewards[outcome]
        if state == world.n_states or length >= world.time_limit:
            log[logged, 0], log[logged, 1], log[logged, 2] = step, length, earned
            log[logged, 3] = state != world.n_states
            state, length, earned, logged = -1, 0.0, 0.0, logged + 1
    position[0], position[1], position[2] = state, length, earned
    return logged


@inner_kernel
def _pick(world: World, row: int, draw: float) -> int:
    """Draw as `World` describes. A cached kernel cannot call the one in sampling.py."""
    place = draw * signed(world.indptr[row + 1] - world.indptr[row])
    outcome = index32(world.indptr[row] + int(place))
    alias = world.aliases[outcome]
    return outcome if place - int(place) < world.thresholds[outcome] else alias


@inner_kernel
def _back_up(world: World, chances: Array, discount: float, values: Array, state: int) -> int:
    """V(s) = max over a of E[r + discount * V(s')]. Returns the first best pair."""
    best, best_pair = -np.inf, -1
    for pair in range(state * world.n_actions, (state + 1) * world.n_actions):
        first, stop, q = signed(world.indptr[pair]), signed(world.indptr[pair + 1]), 0.0
        for k in range(first, stop):
            q += chances[k] * (world.rewards[k] + discount * values[world.successors[k]])
        if stop > first and (q > best or best_pair < 0):
            best, best_pair = q, pair
    values[state] = best
    return best_pair
