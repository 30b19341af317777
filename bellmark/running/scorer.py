"""The one objective on which every row of a comparison is scored."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bellmark import pomdp_bounds
from bellmark.accounts import figures_of
from bellmark.problems import NamedProblem
from mdp import Evaluation, ModelError, Policy, TabularPolicy, evaluate
from mdp._utils.arrays import Array
from mdp.evaluation.evaluate import exact_on_pomdp
from mdp.policies.query import is_table, policy_table
from mdp.training.exploration import aligned_visits
from planners import Solution, solve
from planners.pomdp.solution import POMDPSolution

# Seed k trains with `seed=k`, and is scored on the episodes of `seed=EPISODE_SEEDS + k`.
EPISODE_SEEDS = 1_000_000
CURVE_EPISODES = 20


@dataclass(frozen=True)
class Scorer:
    """A problem, its optimum if the model is known, and how many episodes a sampled score takes."""

    problem: NamedProblem
    episodes: int
    solution: Solution | None = None
    optimum: float = math.nan
    doubt: float = 0.0  # How far `optimum` may be out.
    proved: bool = True  # Whether that is little enough to call any policy optimal.
    bounds: POMDPSolution | None = None  # On a POMDP, whose `optimum` is then the lower one.
    limits: dict[str, Any] | None = None  # The settings with which they were found.

    @classmethod
    def of(cls, problem: NamedProblem, episodes: int, limits: dict[str, Any]) -> "Scorer":
        if problem.pomdp is not None:
            try:
                found = pomdp_bounds.solved(problem.pomdp, **limits)
            except ModelError:  # Without discounting there are values, and no regrets.
                return cls(problem, episodes)
            return cls(problem, episodes, None, found.start_value, bounds=found, limits=limits)
        if (model := problem.model) is None:
            return cls(problem, episodes)
        best = solve(model)
        # `regret` works to rounding, so this is sharper than the solution's own start value.
        own = best.regret(best.policy)
        optimum = evaluate(best.policy, model).mean + own.total
        return cls(problem, episodes, best, optimum, own.error_bound, own._proved)

    @property
    def has_optimum(self) -> bool:
        """Whether there are regrets."""
        return self.solution is not None or self.bounds is not None

    @property
    def error_bound(self) -> float:
        """The solution's bound at the start, which is also one on `optimum`."""
        if self.bounds is not None:
            return self.bounds.error_bound
        return math.nan if self.solution is None else self.solution._start_bound

    @cached_property
    def tolerance(self) -> float:
        """The regret that still counts as optimal: a planner's own, unless the optimum is tiny.

        Only the start of least value widens it, so a huge one excuses no loss in the others.
        """
        if self.solution is None:
            return pomdp_bounds.tolerance_of(self.bounds) if self.bounds else 0.0
        least = np.abs(self.solution.values[self.solution.model.start > 0]).min()
        own = 2 * max(min(self.error_bound, 1e-8 * least), 1e-6)
        return float(min(own, 1e-4 * abs(self.optimum)))

    def regret(self, value: float) -> float:
        """The optimum minus `value`. Two endless losses are equal, and rounding is no loss."""
        same = math.isclose(value, self.optimum, rel_tol=1e-12)
        return 0.0 if same else self.optimum - value

    @property
    def objective(self) -> str:
        """The objective in words."""
        if self.problem.rules is not None:
            return objective_of(self.problem.discount, None)
        if self.problem.is_team:
            unlimited = objective_of(self.problem.discount, None)  # The env has its own limit.
            return unlimited.replace("with no time limit", "summed over agents")
        return objective_of(self.problem.discount, self.problem.time_limit)

    def table(self, policy: Policy) -> Array | None:
        """The policy's (S, A) probabilities, if it is on a model and has them."""
        model = self.problem.model
        return policy_table(policy, model) if model is not None and is_table(policy) else None

    def measure(
        self, policy: Policy, seed: int, episodes: int | None = None, *, sampled: bool = False
    ) -> Evaluation:
        """The exact score if there is one, or else one from this seed's episodes.

        Finding that a POMDP has none takes time, which is saved if it is known to be `sampled`.
        """
        model, pomdp, discount = self.problem.model, self.problem.pomdp, self.problem.discount
        if pomdp and not sampled and (score := exact_on_pomdp(policy, pomdp, None)):
            return score
        sampled = policy.has_memory or (policy.uses_step and discount == 1)
        if model and policy.has_probabilities and not sampled:
            return evaluate(policy, model)
        count = min(self.episodes, episodes or self.episodes)
        problem = self.problem.given
        return evaluate(
            policy, problem, discount=discount, episodes=count, seed=EPISODE_SEEDS + seed
        )

    def figures(self, policy: Policy, score: Evaluation, seed: int) -> dict[str, Any]:
        """A run's columns, from the policy's `score`."""
        regret = self.regret(score.mean)
        if self.solution and score.exact and not policy.uses_step:
            # Subtracting cannot tell a loss below the values' rounding, nor beside an endless one.
            rounding = self.doubt + 1e-12 * abs(self.optimum)
            if rounding > self.tolerance / 10 and not abs(regret) > 1e3 * rounding:
                regret = self.solution.regret(policy).total
        optimal = score.exact and self.proved and regret <= self.tolerance
        if self.bounds and score.exact:
            optimal, regret = regret + self.error_bound <= self.tolerance, max(regret, 0.0)
        model = self.problem.rules
        finish_chance = episode_return = math.nan
        if model is None or model.outcomes.terminated().any():
            finish_chance = score.finish_chance if score.exact else 1 - score.truncated.mean()
        if model is not None and model.time_limit is not None:
            episode_return = evaluate(
                policy,
                self.problem.given,
                discount=1,
                horizon=model.time_limit,
                episodes=None if score.exact else self.episodes,
                seed=EPISODE_SEEDS + seed,
            ).mean
        return {
            "value": score.mean,
            "regret": max(regret, 0.0) if optimal else regret,
            "exact": score.exact,
            "optimal": bool(optimal),
            "finish_chance": float(finish_chance),
            "episode_return": episode_return,
            **figures_of(score, model),
        }

    def diagnose(self, table: Array, agent: Any) -> dict[str, Array]:
        """Where a policy loses its return, and what its agent believes beside what is true."""
        model = self.problem.model
        assert model is not None and self.solution is not None
        policy = TabularPolicy(table, model=model)
        found = {"table": table, "blame": self.solution.regret(policy).blame}
        if (visits := aligned_visits(agent, model)) is not None:
            found["seen"] = visits.sum(axis=1) > 0
        believes = getattr(agent, "values", None)
        if callable(believes) and getattr(agent, "discount", None) == model.discount:
            states = np.flatnonzero(~model.terminal)
            shown = None if getattr(agent, "_learned_on", None) else model.observations
            seen = states if shown is None else shown[states]
            # A critic estimates the value of the policy that explores, not of its mode.
            valued = agent.stochastic_policy() if hasattr(agent, "stochastic_policy") else policy
            found["believed"] = np.ravel(believes(seen))
            found["true"] = evaluate(valued, model).values[states]
            found["of_stochastic"] = np.array(valued is not policy)
        return found


def objective_of(discount: float | None, horizon: int | None) -> str:
    """An objective in words."""
    what = "undiscounted return" if discount in (None, 1) else f"return at discount {discount}"
    limit = "with no time limit" if horizon is None else f"within {horizon:,} steps"
    return f"expected {what}, {limit}"
