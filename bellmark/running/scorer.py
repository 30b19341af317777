"""Scoring policies on a comparison's objective: value, regret, and the model's measures."""

import math
import warnings
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from bellmark.inputs.methods import solve_or_interrupt
from bellmark.inputs.problems import NamedProblem
from mdp import (
    MDP,
    Agent,
    ConvergenceError,
    Evaluation,
    ModelError,
    Policy,
    TabularPolicy,
    evaluate,
)
from mdp._utils.arrays import Array
from mdp._utils.spaces import to_numpy
from mdp._utils.statistics import UNBOUNDED, Range
from mdp.continuous import classic
from mdp.continuous.conversion import dynamics_of, has_dynamics
from mdp.evaluation.evaluate import exact_on_pomdp
from mdp.evaluation.results import describe_estimate
from mdp.policies.conversion import for_scoring, reachable_states
from mdp.policies.query import is_table, policy_table
from mdp.policies.sb3 import is_sb3_model, normalizers_of
from mdp.simulators import minigrid
from mdp.training.estimates import q_values_by_state, values_by_state
from mdp.training.exploration import aligned_visits
from planners import Solution, backward_induction, solve
from planners.exact.backward_induction import HorizonSolution
from planners.pomdp.solution import POMDPSolution

# Seed k trains with `seed=k`, and is scored on the episodes of `seed=EPISODE_SEEDS + k`.
EPISODE_SEEDS = 1_000_000
CURVE_EPISODES = 20
NO_LIMIT = "with no time limit"
# Rewards that are discounted below this weight are too small to show in a score.
_NEGLIGIBLE_WEIGHT = 1e-8
# A time limit changes what is best if ignoring it costs this share of the random policy's regret.
_MATERIAL_SHARE = 1e-3
# The least and greatest reward of a step, with 0 for the steps after an episode has ended.
_CLASSIC_REWARDS: dict[type, Range] = {
    classic.CartPole: (0, 1),
    classic.MountainCar: (-1, 0),
    classic.Acrobot: (-1, 0),
    classic.Pendulum: (-math.inf, 0),
}


@dataclass(frozen=True)
class OptimalValue:
    """The optimal value from the start, against which regret is measured. NaN means unknown.

    Attributes:
        value: On a POMDP, the lower bound; the upper bound is `error_bound` above it.
        tolerance: The largest regret that counts as zero.
        full_sight: On a POMDP, the optimal value of the fully observable MDP.
        low, high: On an estimated model, a 95% confidence interval for the true optimum.
        limit_regret: If the horizon or the time limit changes what is best, the regret within it
            of the policy that is optimal without it.
    """

    value: float = math.nan
    error_bound: float = math.nan
    tolerance: float = 0.0
    full_sight: float = math.nan
    low: float = math.nan
    high: float = math.nan
    limit_regret: float = math.nan

    @classmethod
    def of_mdp(cls, best: Solution | HorizonSolution, value: float) -> "OptimalValue":
        """The tolerance is twice a planner's default one, and at most 1e-4 of the optimum.

        It scales with the smallest value of any start state, so that one huge value hides no loss
        in the others.
        """
        if isinstance(best, HorizonSolution):
            values, error_bound = best.values[0], best.error_bound
        else:
            values, error_bound = best.values, best._start_bound
        least = np.abs(values[best.model.start > 0]).min()
        tolerance = min(2 * max(min(error_bound, 1e-8 * least), 1e-6), 1e-4 * abs(value))
        low, high = best.interval if best.model._estimated else (math.nan, math.nan)
        return cls(value, error_bound, float(tolerance), low=low, high=high)

    @classmethod
    def of_pomdp(cls, solution: POMDPSolution) -> "OptimalValue":
        # The second term covers rounding error where the optimum is near zero.
        tolerance = 1e-5 * abs(solution.start_value) + min(1e-9 * abs(solution.full_sight), 2e-6)
        optimum = cls(solution.start_value, solution.error_bound, tolerance, solution.full_sight)
        estimated = solution.pomdp.model._estimated
        return replace(optimum, low=-math.inf, high=math.inf) if estimated else optimum

    @property
    def is_known(self) -> bool:
        return not math.isnan(self.value)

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
        """A sentence for the optimum if it is known, and one for a POMDP's fully observable MDP."""
        text = f"{self.value:.6g}"
        if self.is_estimate:
            text += f", {describe_estimate((self.low, self.high))}"
        elif self.is_pomdp and not self.is_tight:
            text = f"from {text} to {self.value + self.error_bound:.6g}"
        elif not math.isnan(self.error_bound):
            text += f", to within {self.error_bound:.1e}"
        if not self.is_pomdp:
            return [f"Optimum: {text}."] if self.is_known else []
        return [f"Optimum: {text}.", f"Optimum with full observability: {self.full_sight:.6g}."]


@dataclass(frozen=True)
class ProblemSummary:
    """What a comparison's tables need to know of its problem. A results folder stores it.

    Attributes:
        time_limit: The model's, within which `episode_return` is measured.
        quantities: What `quantity_names` gives.
        reward_is_measure: Whether the measure "reward" only repeats the value.
        horizon: How many steps the objective counts, if it was given a limit.
        bounds: The lowest value that any policy has and, without an optimum, the highest.
        notes: How the model differs from the env that it was built from.
    """

    name: str
    objective: str
    episodes: int
    optimum: OptimalValue
    time_limit: int | None
    quantities: dict[str, list[str]]
    reward_is_measure: bool = False
    horizon: int | None = None
    bounds: Range = UNBOUNDED
    notes: list[str] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        """Its fields. The optimum and the bounds are text, since JSON has no NaN or infinity."""
        optimum = {key: str(float(x)) for key, x in asdict(self.optimum).items()}
        return asdict(self) | {"optimum": optimum, "bounds": [str(float(x)) for x in self.bounds]}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> "ProblemSummary":
        values = {x.name: saved[x.name] for x in fields(cls) if x.name in saved}
        optimum = {key: float(x) for key, x in (values["optimum"] or {}).items()}
        values["optimum"] = OptimalValue(**optimum)
        values["bounds"] = tuple(map(float, values.get("bounds", UNBOUNDED)))
        return cls(**values)


@dataclass(frozen=True)
class Scorer:
    """Evaluates policies on one problem, against its optimum if the model is known.

    Attributes:
        points: How many points a learning curve has, unless that is the default.
        best: On an MDP, the solution within the horizon, against which regret is measured.
        solution: That with no limit on steps. Given a horizon, there may be none.
        optimum_error: A bound on the error of `optimum.value`, and `certified` whether it is tight
            enough to call a policy optimal.
        solve_settings: Those that gave `pomdp_solution`.
    """

    problem: NamedProblem
    episodes: int
    points: int | None = None
    optimum: OptimalValue = field(default_factory=OptimalValue)
    best: Solution | HorizonSolution | None = None
    solution: Solution | None = None
    optimum_error: float = 0.0
    certified: bool = True
    pomdp_solution: POMDPSolution | None = None
    solve_settings: dict[str, Any] | None = None
    _by_discount: dict[float, Solution | None] = field(default_factory=dict)

    def solved(self, **settings: Any) -> "Scorer":
        """This scorer with the problem's optimum, if it has one. `settings` are for a POMDP."""
        model, pomdp, horizon = self.problem.model, self.problem.pomdp, self.problem.horizon
        if pomdp is not None:
            try:
                bounded = solve_or_interrupt(pomdp, horizon=horizon, **settings)
            except ModelError:  # An undiscounted POMDP has no bounds, so no regrets.
                return self
            optimum = OptimalValue.of_pomdp(bounded)
            return replace(self, optimum=optimum, pomdp_solution=bounded, solve_settings=settings)
        if model is None:
            return self
        if horizon is not None:
            best = backward_induction(model, horizon)
            optimum, error = OptimalValue.of_mdp(best, best.start_value), best.error_bound
            unlimited = _solve_if_finite(model)
            return replace(
                self, optimum=optimum, best=best, solution=unlimited, optimum_error=error
            )
        solution = solve(model)
        # `regret` is accurate to rounding error, so this is more precise than `start_value`.
        regret = solution.regret(solution.policy)
        value = evaluate(solution.policy, model).mean + regret.total
        solved = replace(self, optimum=OptimalValue.of_mdp(solution, value), best=solution)
        return replace(
            solved, solution=solution, optimum_error=regret.error_bound, certified=regret._proved
        )

    @cached_property
    def within_limit(self) -> tuple[float, float]:
        """The optimum within the model's time limit, and the regret there of `solution`'s policy.

        Both are NaN unless that limit, which is the horizon if there is one, changes what is best.
        """
        model, solution = self.problem.model, self.solution
        if model is None or solution is None or (limit := model.time_limit) is None:
            return math.nan, math.nan
        if model.discount**limit < _NEGLIGIBLE_WEIGHT:
            return math.nan, math.nan
        optimum = self.optimum.value
        try:
            if self.problem.horizon is None:
                optimum = backward_induction(model, limit).start_value
        except ValueError:  # There is no memory for a value at each step.
            return math.nan, math.nan
        regret, random = (
            optimum - evaluate(policy, model, horizon=limit).mean
            for policy in (solution.policy, TabularPolicy.uniform(model))
        )
        matters = regret > max(self.optimum.tolerance, _MATERIAL_SHARE * random)
        return (optimum, regret) if matters else (math.nan, math.nan)

    @cached_property
    def summary(self) -> ProblemSummary:
        model = self.problem.underlying_model
        measure: Any = None if model is None else model.measures.get("reward")
        return ProblemSummary(
            self.problem.name,
            self.objective,
            self.episodes,
            optimum=replace(self.optimum, limit_regret=self.within_limit[1]),
            time_limit=None if model is None else model.time_limit,
            quantities=quantity_names(model),
            reward_is_measure=model is not None and np.array_equal(measure, model.rewards),
            horizon=self.problem.horizon,
            bounds=_value_bounds(self.problem),
            notes=[] if self.problem.model is None else self.problem.model._notes,
        )

    @property
    def objective(self) -> str:
        """The objective in words."""
        problem = self.problem
        objective = describe_objective(problem.discount, problem.horizon)
        if problem.underlying_model is not None:
            return objective
        if problem.is_team:  # The env has its own limit.
            return f"{objective.removesuffix(f', {NO_LIMIT}')}, summed over agents"
        return describe_objective(problem.discount, problem.horizon or problem.time_limit)

    def table(self, policy: Policy) -> Array | None:
        """The policy's (S, A) probabilities, if it is on a model and has them."""
        model = self.problem.model
        return policy_table(*for_scoring(policy, model)) if model and is_table(policy) else None

    def is_exact(self, policy: Policy) -> bool:
        """Whether a policy on an MDP can be scored without sampling episodes."""
        endless = policy.uses_step and self.problem.discount == 1 and self.problem.horizon is None
        return policy.has_probabilities and not (policy.has_memory or endless)

    def evaluate(
        self, policy: Policy, seed: int, episodes: int | None = None, *, sampled: bool = False
    ) -> Evaluation:
        """The exact score if possible, or else a Monte Carlo one from this seed's episodes.

        `sampled` skips the attempt at an exact score on a POMDP, which can be slow to fail.
        """
        problem, pomdp, horizon = self.problem, self.problem.pomdp, self.problem.horizon
        if pomdp and not sampled and (score := exact_on_pomdp(policy, pomdp, horizon)):
            return score
        if problem.model and self.is_exact(policy):
            return evaluate(policy, problem.model, horizon=horizon)
        return evaluate(
            policy,
            problem.given,
            discount=problem.discount,
            horizon=horizon,
            episodes=min(self.episodes, episodes or self.episodes),
            seed=EPISODE_SEEDS + seed,
        )

    def metrics(self, policy: Policy, score: Evaluation, seed: int) -> dict[str, Any]:
        """A run's metrics, from the policy's `score`."""
        optimum, model, exact = self.optimum, self.problem.underlying_model, score._computed
        regret = optimum.regret(score.mean)
        if self.best and exact and (self.problem.horizon or not policy.uses_step):
            # Subtraction loses a regret below the values' rounding error, or beside an infinity.
            rounding = self.optimum_error + 1e-12 * abs(optimum.value)
            if rounding > optimum.tolerance / 10 and not abs(regret) > 1e3 * rounding:
                regret = self.best.regret(policy).total
        optimal = exact and self.certified and regret <= optimum.tolerance
        if optimum.is_pomdp and exact:
            optimal, regret = regret + optimum.error_bound <= optimum.tolerance, max(regret, 0.0)
        can_terminate = model is None or model.outcomes.terminates
        metrics = {
            "value": score.mean,
            "regret": max(regret, 0.0) if optimal else regret,
            "exact": exact,
            "optimal": bool(optimal),
            "finish_chance": termination_probability(score) if can_terminate else math.nan,
            "truncated_by": truncation_step(score),
        }
        if model is not None and model.time_limit is not None:
            metrics |= self._metrics_within_limit(policy, model, seed, exact)
        if score._estimated and exact:
            metrics["true_low"], metrics["true_high"] = score.interval
        return metrics | evaluate_quantities(score, model)

    def _metrics_within_limit(
        self, policy: Policy, model: MDP, seed: int, exact: bool
    ) -> dict[str, float]:
        """The undiscounted return within the model's time limit, and any regret there."""
        problem, episodes = self.problem, None if exact else self.episodes
        options = {"horizon": model.time_limit, "episodes": episodes, "seed": EPISODE_SEEDS + seed}
        within_limit = partial(evaluate, policy, problem.given, **options)
        undiscounted = within_limit(discount=1)
        metrics = {"episode_return": undiscounted.mean}
        if minigrid.REWARD_NOTE in model._notes:  # MiniGrid's own reward needs its own time limit.
            is_own = problem.spec is not None and "max_episode_steps" not in problem.parameters
            original = minigrid.original_return(undiscounted, model) if is_own else math.nan
            metrics["episode_return"] = original
        if problem.horizon is None and not math.isnan(optimum := self.within_limit[0]):
            metrics["regret_in_limit"] = optimum - within_limit().mean
        return metrics

    def q_error(self, agent: Any, q_values: Any = None) -> float:
        """The root mean square of Q - Q*, over the actions of the states that can be reached.

        Q* has no limit on steps, and the agent's own discount factor. A function `q_values` of one
        observation stands in for an agent. The result is NaN if either has no such values.
        """
        model = self.problem.model
        if model is None or not (q_values or hasattr(agent, "q_values") or hasattr(agent, "q_net")):
            return math.nan
        if (estimates := self._q_estimates(agent, q_values, model)) is None:
            return math.nan
        discount = getattr(agent, "discount", getattr(agent, "gamma", model.discount))
        if discount != model.discount and discount not in self._by_discount:
            self._by_discount[discount] = _solve_if_finite(model.replace(discount=discount))
        if (solution := self._by_discount.get(discount, self.solution)) is None:
            return math.nan
        optimal = solution.q_values[self._reachable_states]
        if estimates.shape != optimal.shape or not (finite := np.isfinite(optimal)).any():
            return math.nan
        return float(np.sqrt(np.mean((estimates[finite] - optimal[finite]) ** 2)))

    def _q_estimates(self, agent: Any, q_values: Any, model: MDP) -> Array | None:
        """Those of a function, of Stable-Baselines3's DQN or of an Agent, in reachable states."""
        states = self._reachable_states
        observations: Any = np.arange(model.n_states)
        if model.observations is not None:
            observations = model.observations
        if q_values is not None:
            return np.array([np.ravel(to_numpy(q_values(observations[s]))) for s in states])
        if is_sb3_model(agent):
            if normalizers_of(agent) or agent.observation_space != self.problem.observation_space:
                return None
            inputs, _ = agent.policy.obs_to_tensor(observations[states])
            return np.asarray(to_numpy(agent.q_net(inputs)))
        if isinstance(agent, Agent) and not agent.has_memory:
            # A user's agent may mean something else by `q_values`.
            with suppress(TypeError, ValueError, LookupError):
                return q_values_by_state(agent, model, states)
        return None

    @cached_property
    def _reachable_states(self) -> Array:
        model = self.problem.model
        assert model is not None
        return np.flatnonzero(reachable_states(model.available, model) & ~model.terminal)

    def diagnose(self, table: Array, agent: Any) -> dict[str, Array]:
        """Each state's blame and, for an agent, its visited states and its value estimates."""
        model = self.problem.model
        assert model is not None and self.best is not None
        policy = TabularPolicy(table, model=model)
        arrays = {"table": table, "blame": self.best.regret(policy).blame}
        if (visits := aligned_visits(agent, model)) is not None:
            arrays["seen"] = visits.sum(axis=1) > 0
        has_values = isinstance(agent, Agent) and callable(getattr(agent, "values", None))
        if has_values and getattr(agent, "discount", None) == model.discount:
            states = np.flatnonzero(~model.terminal)
            # A critic estimates the value of the stochastic policy, not of its mode.
            evaluated = agent.stochastic_policy() if hasattr(agent, "stochastic_policy") else policy
            arrays["believed"] = values_by_state(agent, model, states)
            arrays["true"] = evaluate(evaluated, model).values[states]
            arrays["of_stochastic"] = np.array(evaluated is not policy)
        return arrays


def _solve_if_finite(model: MDP) -> Solution | None:
    """The solution with no limit on steps, unless the optimum is infinite or undefined."""
    with warnings.catch_warnings(action="ignore"):  # It is not the objective that was asked for.
        try:
            solution = solve(model)
        except ConvergenceError:
            return None
    return solution if math.isfinite(solution.start_value) else None


def _value_bounds(problem: NamedProblem) -> Range:
    """On a model, the worst policy's value. On a classic env, the range of the returns."""
    horizon = problem.horizon
    if (model := problem.underlying_model) is not None:
        negated = model._without_mask.replace(rewards=-model._without_mask.rewards)
        worst = backward_induction(negated, horizon) if horizon else _solve_if_finite(negated)
        return UNBOUNDED if worst is None else (0.0 - worst.start_value, math.inf)
    steps = horizon or problem.time_limit
    dynamics = dynamics_of(problem) if steps and has_dynamics(problem) else None
    if not steps or type(dynamics) not in _CLASSIC_REWARDS:
        return UNBOUNDED
    if getattr(dynamics, "penalize_failure", False):
        return -1.0, 0.0
    discount = 1.0 if problem.discount is None else problem.discount
    weight = steps if discount == 1 else (1 - discount**steps) / (1 - discount)
    least, greatest = _CLASSIC_REWARDS[type(dynamics)]
    return weight * least, weight * greatest


def termination_probability(score: Evaluation) -> float:
    """The probability that an episode terminates, or the fraction of sampled ones that did."""
    return float(score.finish_chance if score._computed else 1 - score.truncated.mean())


def truncation_step(score: Evaluation) -> int:
    """The length of the longest sampled episode that was truncated while rewards counted, or 0."""
    if score._computed:
        return 0
    lengths = score.lengths[score.truncated]
    return int(lengths[score.discount**lengths > _NEGLIGIBLE_WEIGHT].max(initial=0))


def with_truncation(objective: str, step: int) -> str:
    """An objective in words, corrected if it has no limit and its episodes were truncated."""
    truncated = f"with sampled episodes truncated by step {step:,}"
    return objective.replace(NO_LIMIT, truncated) if step else objective


def describe_objective(discount: float | None, horizon: int | None) -> str:
    """An objective in words. Results folders store and compare this text, so it must not change."""
    what = "undiscounted return" if discount in (None, 1) else f"return at discount {discount}"
    limit = NO_LIMIT if horizon is None else f"within {horizon:,} steps"
    return f"expected {what}, {limit}"


class Quantity(NamedTuple):
    """A measure's total, or a group's probability or visits: `getattr(evaluation, kind)[name]`."""

    kind: str
    name: str

    @property
    def heading(self) -> str:
        """Its heading in a printed table, which leaves out the visits."""
        return f"{'reaches' if self.kind == 'chances' else 'total'} {self.name}"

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
