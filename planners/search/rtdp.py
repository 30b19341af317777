"""Real-time dynamic programming (RTDP; Barto, Bradtke and Singh 1995)."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mdp._utils.arrays import Array
from mdp._utils.checks import check_fraction
from mdp._utils.kernels import inner_kernel, signed
from mdp._utils.seeding import Seed
from mdp.envs.problem import ProblemLike
from mdp.linalg.bellman import Rows, q_table, q_value, rows_of
from mdp.models.matching import by_label
from mdp.models.model import MDP
from mdp.models.sampling import sampler_of
from mdp.policies.tabular import TabularPolicy
from mdp.training.agent import Agent
from mdp.training.hyperparameters import setting, settings
from planners.learning.agent import GreedyAgent
from planners.learning.interaction import Actor, loop, observe, running, take
from planners.learning.runner import Runner
from planners.states import state_indices


@settings
class RTDP(GreedyAgent):
    """Act greedily from the start, and apply a Bellman backup to each state that is visited.

    The values start as upper bounds and remain so, and a state whose upper bound is poor is never
    visited. They converge to the optimal values on the states that an optimal policy reaches. At
    discount 1 this requires every nonterminating policy to have a return of -inf.

    Args:
        problem: An MDP. Each step reads the transitions of one state, and samples one outcome.
        initial: An upper bound on the optimal values: a number, an (S,) array, or a Series or dict
            by state. The tighter it is, the fewer states are visited. By default it follows from
            the largest rewards. Changing `discount` resets the values to it.
    """

    problem: ProblemLike = setting(fixed=True, kw_only=False)
    seed: Seed = setting(None, fixed=True)
    discount: float = setting(None, check_fraction)
    initial: ArrayLike | Mapping[Any, float] | None = setting(None, fixed=True)

    def __post_init__(self) -> None:
        Agent.__init__(self, self.problem, seed=self.seed, discount=self.discount)
        if (model := self._resolved.model) is None:
            raise ValueError("RTDP reads a model's table, so it needs an MDP: see from_gymnasium")
        self._model: MDP = model
        self._sampler = sampler_of(model)
        self._runner = Runner(model.n_states, model.n_actions)
        if self.initial is not None:
            initial = np.array(by_label(self.initial, "initial", model.state_labels), np.float64)
            if initial.shape not in ((), (model.n_states,)) or not np.isfinite(initial).all():
                raise ValueError(f"initial must be one finite number, or {model.n_states} of them")
            self.initial = initial
        self._on_setting_changed("discount")

    def _on_setting_changed(self, name: str) -> None:
        initial: Any = self._upper_bound() if self.initial is None else self.initial
        self._values = np.append(np.where(self._model.terminal, 0.0, initial), 0.0)
        self._greedy: TabularPolicy | None = None

    def _train(self, steps: int) -> None:
        self._greedy, rows = None, rows_of(self._model.outcomes)
        for actor in self._runner.actors(self, self._sampler, steps):
            run(actor, rows, self._values, self.discount, self.rng)

    def values(self, observations: Any = None) -> Array:
        """The upper bounds on the optimal values of these states, or of all."""
        values = self._values[:-1].copy()
        return values if observations is None else values[state_indices(len(values), observations)]

    def q_values(self, observations: Any = None) -> Array:
        """The Q values from one step of lookahead; -inf where an action is unavailable."""
        q = q_table(self._model.outcomes, self.discount, self._values[:-1])
        return q if observations is None else q[state_indices(len(q), observations)]

    def snapshot(self) -> TabularPolicy:
        """The greedy policy, with ties broken by the lowest action index."""
        self._greedy = self._greedy or TabularPolicy.greedy(self.q_values(), model=self._model)
        return self._greedy

    def _upper_bound(self) -> float:
        """The smallest nonnegative constant value function that a backup cannot increase."""
        # A backup of the constant c gives r + (1 - decay) c, which is at most c if c >= r / decay.
        outcomes = self._model.outcomes
        decay = 1 - self.discount + self.discount * outcomes.expectation(outcomes.terminated())
        positive = self._model.rewards > 0
        if (decay[positive] == 0).any():
            raise ValueError(
                "at discount 1 these rewards give no bound on a value: pass initial=, a number "
                "that no state's optimal value exceeds"
            )
        return (self._model.rewards[positive] / decay[positive]).max(initial=0.0)

    def _state(self) -> dict[str, Any]:
        now = self._runner.now
        position = np.array([now.state, now.length, now.total_reward])
        return {"values": self._values, "position": position}

    def _reindex_state(
        self, state: dict[str, Any], states: Array, actions: Array
    ) -> dict[str, Any]:
        current, *rest = state["position"]
        position = -1 if current < 0 else np.argsort(states)[int(current)], *rest
        if isinstance(self.initial, np.ndarray) and self.initial.ndim:
            self.initial[:] = self.initial[states]
        return {"values": np.append(state["values"][states], 0.0), "position": position}

    def _restore(self, state: dict[str, Any]) -> None:
        self._values[:] = np.asarray_chkfinite(state["values"]).reshape(self._values.shape)
        self._values[:-1][self._model.terminal] = 0
        current, length, episode_return = state["position"]
        position = {"place": (current, -1, length), "earned": (episode_return,)}
        self._runner.resume(position, self._model.available)


@loop
def run(actor: Actor, rows: Rows, values: Array, discount: float, rng: np.random.Generator) -> None:
    """Back up the current state, and take its greedy action, until the actor's steps are used."""
    while running(actor.now):
        state = observe(actor, rng)
        action = back_up(rows, values, state, discount)
        take(actor, action, rng)


@inner_kernel
def back_up(rows: Rows, values: Array, state: int, discount: float) -> int:
    """V(s) = max over a of E[r + discount * V(s')]. Returns the first best action."""
    first, indptr = rows[0], rows[1]
    best, best_action = -np.inf, -1
    for pair in range(signed(first[state]), signed(first[state + 1])):
        q = q_value(rows, discount, values, pair)
        if indptr[pair] < indptr[pair + 1] and (q > best or best_action < 0):
            best, best_action = q, pair - signed(first[state])
    values[state] = best
    return best_action
