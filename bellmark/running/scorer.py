"""Scoring policies on a comparison's objective: value, regret, and the model's measures."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bellmark.inputs.methods import solve_or_interrupt
from bellmark.inputs.problems import NamedProblem
from mdp import MDP, ConvergenceError, Evaluation, ModelError, Policy, TabularPolicy, evaluate
from mdp._utils.arrays import Array
from mdp.evaluation.evaluate import exact_on_pomdp
from mdp.evaluation.results import describe_estimate
from mdp.policies.conversion import for_scoring
from mdp.policies.query import is_table, policy_table
from mdp.simulators import minigrid
from mdp.training.exploration import aligned_visits
from planners import Solution, solve
from planners.pomdp.solution import POMDPSolution

# Seed k trains with `seed=k`, and is scored on the episodes of `seed=EPISODE_SEEDS + k`.
EPISODE_SEEDS = 1_000_000
CURVE_EPISODES = 20


@dataclass(frozen=True)
class OptimalValue:
    """The optimal value from the start, against which regret is measured. NaN means unknown.

    Attributes:
        value: On a POMDP, the lower bound; the upper bound is `error_bound` above it.
        tolerance: The largest regret that counts as zero.
        full_sight: On a POMDP, the optimal value of the fully observable MDP.
        low, high: On an estimated model, a 95% confidence interval for the true optimum.
    """

    value: float = math.nan
    error_bound: float = math.nan
    tolerance: float = 0.0
    full_sight: float = math.nan
    low: float = math.nan
    high: float = math.nan

    @classmethod
    def of_pomdp(cls, solution: POMDPSolution) -> "OptimalValue":
        # The second term covers rounding error where the optimum is near zero.
        tolerance = 1e-5 * abs(solution.start_value) + min(1e-9 * abs(solution.full_sight), 2e-6)
        optimum = cls(solution.start_value, solution.error_bound, tolerance, solution.full_sight)
        estimated = solution.pomdp.model._estimated
        return replace(optimum, low=-math.inf, high=math.inf) if estimated else optimum

    @property
    def is_estimate(self) -> bool:
        return not math.isnan(self.low)

    @property
    def distance_to_truth(self) -> float:
        """`error_bound` or, on an estimated model, the distance to the far end of the interval."""
        if self.is_estimate:
            return max(self.value - self.low, self.high - self.value)
        return self.error_bound

    @property
    def is_pomdp(self) -> bool:
        return not math.isnan(self.full_sight)

    @property
    def is_tight(self) -> bool:
        """Whether the gap between a POMDP's bounds is negligible."""
        return self.error_bound <= self.tolerance

    def regret(self, value: float) -> float:
        """The optimum minus `value`; 0 if both are -inf, or differ only by rounding error."""
        return 0.0 if math.isclose(value, self.value, rel_tol=1e-12) else self.value - value

    def pomdp_regrets(self, value: float) -> dict[str, float]:
        """On a POMDP, the regrets against the upper bound and the fully observable optimum."""
        if not self.is_pomdp:
            return {}
        upper = self.value + self.error_bound
        return {"regret_at_most": upper - value, "regret_full_sight": self.full_sight - value}

    def describe(self) -> list[str]:
        """One sentence; or on a POMDP two, for the optimum with and without full observability."""
        text = f"{self.value:.6g}"
        if self.is_estimate:
            text += f", {describe_estimate((self.low, self.high))}"
        elif self.is_pomdp and not self.is_tight:
            text = f"from {text} to {self.value + self.error_bound:.6g}"
        elif not math.isnan(self.error_bound):
            text += f", to within {self.error_bound:.1e}"
        if not self.is_pomdp:
            return [f"Optimum: {text}."]
        observable = f"Optimum with full observability: {self.full_sight:.6g}."
        return [observable, f"Optimum without it: {text}."]


@dataclass(frozen=True)
class ProblemSummary:
    """What a comparison's tables need to know of its problem. A results folder stores it.

    Attributes:
        optimum: None if there is none, as on an env, and so no regret.
        time_limit: The model's, within which `episode_return` is measured.
        quantities: What `quantity_names` gives.
        reward_is_measure: Whether the measure "reward" only repeats the value.
    """

    name: str
    objective: str
    episodes: int
    optimum: OptimalValue | None
    has_model: bool
    time_limit: int | None
    quantities: dict[str, list[str]]
    reward_is_measure: bool = False

    def to_json(self) -> dict[str, Any]:
        """Its fields. Those of the optimum are text, since JSON has no NaN or infinity."""
        saved = asdict(self)
        if self.optimum is not None:
            saved["optimum"] = {key: str(float(x)) for key, x in saved["optimum"].items()}
        return saved

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> "ProblemSummary":
        values = {field.name: saved[field.name] for field in fields(cls)}
        if optimum := values["optimum"]:
            values["optimum"] = OptimalValue(**{key: float(x) for key, x in optimum.items()})
        return cls(**values)


@dataclass(frozen=True)
class Scorer:
    """Evaluates policies on one problem, against its optimum if the model is known."""

    problem: NamedProblem
    episodes: int
    solution: Solution | None = None
    optimum: float = math.nan
    optimum_error: float = 0.0  # A bound on the error of `optimum`.
    certified: bool = True  # Whether that bound is tight enough to call a policy optimal.
    pomdp_solution: POMDPSolution | None = None  # With one, `optimum` is its lower bound.
    solve_settings: dict[str, Any] | None = None  # Those that gave `pomdp_solution`.

    @classmethod
    def of(cls, problem: NamedProblem, episodes: int, solve_settings: dict[str, Any]) -> "Scorer":
        if problem.pomdp is not None:
            try:
                bounded = solve_or_interrupt(problem.pomdp, **solve_settings)
            except ModelError:  # An undiscounted POMDP has no bounds, so no regrets.
                return cls(problem, episodes)
            return cls(
                problem,
                episodes,
                None,
                bounded.start_value,
                pomdp_solution=bounded,
                solve_settings=solve_settings,
            )
        if (model := problem.model) is None:
            return cls(problem, episodes)
        solution = solve(model)
        # `regret` is accurate to rounding error, so this is more precise than `start_value`.
        regret = solution.regret(solution.policy)
        optimum = evaluate(solution.policy, model).mean + regret.total
        return cls(problem, episodes, solution, optimum, regret.error_bound, regret._proved)

    @property
    def has_optimum(self) -> bool:
        """Whether the optimum is known, so that regret can be measured."""
        return self.solution is not None or self.pomdp_solution is not None

    @property
    def error_bound(self) -> float:
        """The solution's error bound at the start, which also bounds the error of `optimum`."""
        if self.pomdp_solution is not None:
            return self.pomdp_solution.error_bound
        return math.nan if self.solution is None else self.solution._start_bound

    @cached_property
    def tolerance(self) -> float:
        """The largest regret that counts as optimal: twice a planner's default tolerance.

        It is capped at 1e-4 of the optimum. It scales with the smallest value of any start state,
        so that one huge value hides no loss in the others.
        """
        if self.solution is None:
            return (
                OptimalValue.of_pomdp(self.pomdp_solution).tolerance if self.pomdp_solution else 0.0
            )
        least = np.abs(self.solution.values[self.solution.model.start > 0]).min()
        bound = 2 * max(min(self.error_bound, 1e-8 * least), 1e-6)
        return float(min(bound, 1e-4 * abs(self.optimum)))

    @cached_property
    def optimal_value(self) -> OptimalValue:
        """The optimum and its error bound, apart from the solution that gave them."""
        if self.pomdp_solution is not None:
            return OptimalValue.of_pomdp(self.pomdp_solution)
        optimum = OptimalValue(self.optimum, self.error_bound, self.tolerance)
        if self.solution is None or not self.solution.model._estimated:
            return optimum
        low, high = self.solution.interval
        return replace(optimum, low=low, high=high)

    @cached_property
    def summary(self) -> ProblemSummary:
        model = self.problem.underlying_model
        measure: Any = None if model is None else model.measures.get("reward")
        return ProblemSummary(
            self.problem.name,
            self.objective,
            self.episodes,
            optimum=self.optimal_value if self.has_optimum else None,
            has_model=model is not None,
            time_limit=None if model is None else model.time_limit,
            quantities=quantity_names(model),
            reward_is_measure=model is not None and np.array_equal(measure, model.rewards),
        )

    def regret(self, value: float) -> float:
        """The optimum minus `value`."""
        return self.optimal_value.regret(value)

    @property
    def objective(self) -> str:
        """The objective in words."""
        if self.problem.underlying_model is not None:
            return describe_objective(self.problem.discount, None)
        if self.problem.is_team:
            unlimited = describe_objective(
                self.problem.discount, None
            )  # The env has its own limit.
            return unlimited.replace("with no time limit", "summed over agents")
        return describe_objective(self.problem.discount, self.problem.time_limit)

    def table(self, policy: Policy) -> Array | None:
        """The policy's (S, A) probabilities, if it is on a model and has them."""
        model = self.problem.model
        if model is None or not is_table(policy):
            return None
        return policy_table(*for_scoring(policy, model))

    def evaluate(
        self, policy: Policy, seed: int, episodes: int | None = None, *, sampled: bool = False
    ) -> Evaluation:
        """The exact score if possible, or else a Monte Carlo one from this seed's episodes.

        `sampled` skips the attempt at an exact score on a POMDP, which can be slow to fail.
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

    def metrics(self, policy: Policy, score: Evaluation, seed: int) -> dict[str, Any]:
        """A run's metrics, from the policy's `score`."""
        regret = self.regret(score.mean)
        if self.solution and score._computed and not policy.uses_step:
            # Subtraction loses a regret below the values' rounding error, or beside an infinity.
            rounding = self.optimum_error + 1e-12 * abs(self.optimum)
            if rounding > self.tolerance / 10 and not abs(regret) > 1e3 * rounding:
                regret = self.solution.regret(policy).total
        optimal = score._computed and self.certified and regret <= self.tolerance
        if self.pomdp_solution and score._computed:
            optimal, regret = regret + self.error_bound <= self.tolerance, max(regret, 0.0)
        model = self.problem.underlying_model
        finish_chance = episode_return = math.nan
        if model is None or model.outcomes.terminates:
            finish_chance = score.finish_chance if score._computed else 1 - score.truncated.mean()
        if model is not None and model.time_limit is not None:
            episodes = evaluate(
                policy,
                self.problem.given,
                discount=1,
                horizon=model.time_limit,
                episodes=None if score._computed else self.episodes,
                seed=EPISODE_SEEDS + seed,
            )
            episode_return = episodes.mean
            if minigrid.REWARD_NOTE in model._notes:
                episode_return = self._minigrid_return(episodes, model)
        low, high = score.interval if score._estimated and score._computed else (None, None)
        return {
            "value": score.mean,
            "regret": max(regret, 0.0) if optimal else regret,
            "exact": score._computed,
            "optimal": bool(optimal),
            "finish_chance": float(finish_chance),
            "episode_return": episode_return,
            **({} if low is None else {"true_low": low, "true_high": high}),
            **evaluate_quantities(score, model),
        }

    def _minigrid_return(self, score: Evaluation, model: MDP) -> float:
        """The return under MiniGrid's own reward, if the model's time limit is the env's."""
        if self.problem.spec is None or "max_episode_steps" in self.problem.parameters:
            return math.nan
        return minigrid.original_return(score, model)

    def diagnose(self, table: Array, agent: Any) -> dict[str, Array]:
        """Each state's blame and, for an agent, its visited states and its value estimates."""
        model = self.problem.model
        assert model is not None and self.solution is not None
        policy = TabularPolicy(table, model=model)
        arrays = {"table": table, "blame": self.solution.regret(policy).blame}
        if (visits := aligned_visits(agent, model)) is not None:
            arrays["seen"] = visits.sum(axis=1) > 0
        estimate_values = getattr(agent, "values", None)
        if callable(estimate_values) and getattr(agent, "discount", None) == model.discount:
            states = np.flatnonzero(~model.terminal)
            shown = None if getattr(agent, "model_labels", None) else model.observations
            seen = states if shown is None else shown[states]
            # A critic estimates the value of the stochastic policy, not of its mode.
            evaluated = agent.stochastic_policy() if hasattr(agent, "stochastic_policy") else policy
            arrays["believed"] = np.ravel(estimate_values(seen))
            arrays["true"] = evaluate(evaluated, model).values[states]
            arrays["of_stochastic"] = np.array(evaluated is not policy)
        return arrays


def describe_objective(discount: float | None, horizon: int | None) -> str:
    """An objective in words. Results folders store and compare this text, so it must not change."""
    what = "undiscounted return" if discount in (None, 1) else f"return at discount {discount}"
    limit = "with no time limit" if horizon is None else f"within {horizon:,} steps"
    return f"expected {what}, {limit}"


class Quantity(NamedTuple):
    """A measure's total, or a group's probability or visits: `getattr(evaluation, kind)[name]`."""

    kind: str
    name: str

    def read(self, quantities: Mapping[str, Any]) -> float:
        """Its value in what `evaluate_quantities` returned, or NaN if it is not there."""
        return float(quantities.get(self.kind, {}).get(self.name, math.nan))


def evaluate_quantities(score: Evaluation, model: MDP | None) -> dict[str, dict[str, float]]:
    """A score's `totals`, `chances` and `visits`. Those that do not converge are NaN."""
    quantities = {}
    for kind, names in quantity_names(model).items():
        try:
            quantities[kind] = getattr(score, kind)
        except ConvergenceError:
            quantities[kind] = dict.fromkeys(names, math.nan)
    return quantities


def quantity_columns(by_kind: Mapping[str, list[str]], taken: Iterable[str]) -> dict[str, Quantity]:
    """A column name not in `taken` for each quantity: "cost", "chance_sick", "visits_sick"."""
    taken, columns = set(taken), {}
    for kind, names in by_kind.items():
        for name in names:
            column = {"totals": "", "chances": "chance_", "visits": "visits_"}[kind] + name
            while column in taken or column in columns:
                column = f"total_{column}" if kind == "totals" else f"{column}_"
            columns[column] = Quantity(kind, name)
    return columns


def quantity_names(model: MDP | None) -> dict[str, list[str]]:
    """The names of a model's measures and groups, by the kind of quantity."""
    if model is None:
        return {}
    named = {"totals": model.measures, "chances": model.groups, "visits": model.groups}
    return {kind: list(names) for kind, names in named.items() if names}
