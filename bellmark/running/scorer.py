"""Scoring policies on a comparison's objective: value, regret, and the model's measures."""

import math
import warnings
from collections.abc import Iterable, Mapping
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
from mdp._utils.spaces import same_structure, to_numpy
from mdp._utils.statistics import UNBOUNDED, Range
from mdp.continuous import classic
from mdp.continuous.conversion import dynamics_of, has_dynamics
from mdp.evaluation.evaluate import exact_on_pomdp
from mdp.evaluation.results import describe_estimate
from mdp.policies.conversion import for_scoring, reachable_states
from mdp.policies.query import is_table, policy_table
from mdp.policies.sb3 import is_sb3_model, normalizers_of
from mdp.simulators import minigrid
from mdp.training.exploration import aligned_visits
from planners import Solution, backward_induction, solve
from planners.exact.backward_induction import HorizonSolution
from planners.pomdp.solution import POMDPSolution

# Seed k trains with `seed=k`, and is scored on the episodes of `seed=EPISODE_SEEDS + k`.
EPISODE_SEEDS = 1_000_000
CURVE_EPISODES = 20
EXACT_CURVE_POINTS, SAMPLED_CURVE_POINTS = 21, 11
NO_LIMIT = "with no time limit"
# Rewards that are discounted below this weight are too small to show in a score.
_NEGLIGIBLE_WEIGHT = 1e-8
# A time limit changes what is best if ignoring it costs this share of random play's regret.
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
        horizon: How many steps the objective counts, if it was given a limit.
        bounds: The lowest value that any policy has and, without an optimum, the highest.
        notes: How the model differs from the env that it was built from.
    """

    name: str
    objective: str
    episodes: int
    optimum: OptimalValue | None
    has_model: bool
    time_limit: int | None
    quantities: dict[str, list[str]]
    reward_is_measure: bool = False
    horizon: int | None = None
    bounds: Range = UNBOUNDED
    notes: list[str] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        """Its fields. The optimum and the bounds are text, since JSON has no NaN or infinity."""
        saved = asdict(self)
        saved["bounds"] = [str(float(x)) for x in self.bounds]
        if self.optimum is not None:
            saved["optimum"] = {key: str(float(x)) for key, x in saved["optimum"].items()}
        return saved

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> "ProblemSummary":
        values = {x.name: saved[x.name] for x in fields(cls) if x.name in saved}
        if optimum := values["optimum"]:
            values["optimum"] = OptimalValue(**{key: float(x) for key, x in optimum.items()})
        values["bounds"] = tuple(map(float, values.get("bounds", UNBOUNDED)))
        return cls(**values)


@dataclass(frozen=True)
class Scorer:
    """Evaluates policies on one problem, against its optimum if the model is known.

    Attributes:
        solution: The optimum with no limit on steps. Given a horizon, there may be none.
        episodic: The optimum within the horizon, if there is one.
        points: How many points a learning curve has, unless that is the default.
    """

    problem: NamedProblem
    episodes: int
    solution: Solution | None = None
    optimum: float = math.nan
    optimum_error: float = 0.0  # A bound on the error of `optimum`.
    certified: bool = True  # Whether that bound is tight enough to call a policy optimal.
    pomdp_solution: POMDPSolution | None = None  # With one, `optimum` is its lower bound.
    solve_settings: dict[str, Any] | None = None  # Those that gave `pomdp_solution`.
    episodic: HorizonSolution | None = None
    points: int | None = None
    _by_discount: dict[float, Solution | None] = field(default_factory=dict)

    @classmethod
    def of(cls, problem: NamedProblem, episodes: int, solve_settings: dict[str, Any]) -> "Scorer":
        if problem.pomdp is not None:
            try:
                bounded = solve_or_interrupt(
                    problem.pomdp, horizon=problem.horizon, **solve_settings
                )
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
        if problem.horizon is not None:
            best = backward_induction(model, problem.horizon)
            unlimited = _solve_if_finite(model)
            return cls(
                problem, episodes, unlimited, best.start_value, best.error_bound, episodic=best
            )
        solution = solve(model)
        # `regret` is accurate to rounding error, so this is more precise than `start_value`.
        regret = solution.regret(solution.policy)
        optimum = evaluate(solution.policy, model).mean + regret.total
        return cls(problem, episodes, solution, optimum, regret.error_bound, regret._proved)

    @property
    def best(self) -> Solution | HorizonSolution | None:
        """On an MDP, the solution against which regret is measured."""
        return self.episodic or self.solution

    @property
    def has_optimum(self) -> bool:
        """Whether the optimum is known, so that regret can be measured."""
        return self.best is not None or self.pomdp_solution is not None

    @property
    def curve_points(self) -> int:
        return self.points or (EXACT_CURVE_POINTS if self.problem.model else SAMPLED_CURVE_POINTS)

    @property
    def error_bound(self) -> float:
        """The solution's error bound at the start, which also bounds the error of `optimum`."""
        if (solution := self.pomdp_solution or self.episodic) is not None:
            return solution.error_bound
        return math.nan if self.solution is None else self.solution._start_bound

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
        try:
            optimum = (self.episodic or backward_induction(model, limit)).start_value
        except ValueError:  # There is no memory for a value at each step.
            return math.nan, math.nan
        regret, random = (
            optimum - evaluate(policy, model, horizon=limit).mean
            for policy in (solution.policy, TabularPolicy.uniform(model))
        )
        matters = regret > max(self.tolerance, _MATERIAL_SHARE * random)
        return (optimum, regret) if matters else (math.nan, math.nan)

    @cached_property
    def tolerance(self) -> float:
        """The largest regret that counts as optimal: twice a planner's default tolerance.

        It is capped at 1e-4 of the optimum. It scales with the smallest value of any start state,
        so that one huge value hides no loss in the others.
        """
        if self.best is None:
            return (
                OptimalValue.of_pomdp(self.pomdp_solution).tolerance if self.pomdp_solution else 0.0
            )
        values = self.episodic.values[0] if self.episodic else self.best.values
        least = np.abs(values[self.best.model.start > 0]).min()
        bound = 2 * max(min(self.error_bound, 1e-8 * least), 1e-6)
        return float(min(bound, 1e-4 * abs(self.optimum)))

    @cached_property
    def optimal_value(self) -> OptimalValue:
        """The optimum and its error bound, apart from the solution that gave them."""
        if self.pomdp_solution is not None:
            return OptimalValue.of_pomdp(self.pomdp_solution)
        optimum = OptimalValue(self.optimum, self.error_bound, self.tolerance)
        if self.best is None or not self.best.model._estimated:
            return optimum
        low, high = self.best.interval
        return replace(optimum, low=low, high=high)

    @cached_property
    def summary(self) -> ProblemSummary:
        model = self.problem.underlying_model
        measure: Any = None if model is None else model.measures.get("reward")
        optimum = replace(self.optimal_value, limit_regret=self.within_limit[1])
        return ProblemSummary(
            self.problem.name,
            self.objective,
            self.episodes,
            optimum=optimum if self.has_optimum else None,
            has_model=model is not None,
            time_limit=None if model is None else model.time_limit,
            quantities=quantity_names(model),
            reward_is_measure=model is not None and np.array_equal(measure, model.rewards),
            horizon=self.problem.horizon,
            bounds=_value_bounds(self.problem),
            notes=[] if self.problem.model is None else self.problem.model._notes,
        )

    def regret(self, value: float) -> float:
        """The optimum minus `value`."""
        return self.optimal_value.regret(value)

    @property
    def objective(self) -> str:
        """The objective in words."""
        discount, horizon = self.problem.discount, self.problem.horizon
        if self.problem.underlying_model is not None:
            return describe_objective(discount, horizon)
        if self.problem.is_team:  # The env has its own limit.
            return (
                describe_objective(discount, horizon).removesuffix(f", {NO_LIMIT}")
                + ", summed over agents"
            )
        return describe_objective(discount, horizon or self.problem.time_limit)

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
        problem, horizon = self.problem, self.problem.horizon
        if (
            problem.pomdp
            and not sampled
            and (score := exact_on_pomdp(policy, problem.pomdp, horizon))
        ):
            return score
        endless = policy.uses_step and problem.discount == 1 and horizon is None
        if problem.model and policy.has_probabilities and not (policy.has_memory or endless):
            return evaluate(policy, problem.model, horizon=horizon)
        return evaluate(
            policy,
            problem.given,
            discount=problem.discount,
            horizon=horizon,
            episodes=min(self.episodes, episodes or self.episodes),
            seed=EPISODE_SEEDS + seed,
        )

    def q_error(self, agent: Any, q_values: Any = None) -> float:
        """The root mean square of Q - Q*, over the actions of the states that can be reached.

        Q* has no limit on steps, and the agent's own discount factor. A function `q_values` of one
        observation stands in for an agent. The result is NaN if either has no such values.
        """
        model = self.problem.model
        if model is None or not (q_values or hasattr(agent, "q_values") or hasattr(agent, "q_net")):
            return math.nan
        if q_values is None:
            estimates = _q_estimates(agent, self.problem, self._reachable_states)
        else:
            rows = (q_values(_inputs(None, model, s)) for s in self._reachable_states.tolist())
            estimates = np.array([np.ravel(to_numpy(row)) for row in rows])
        if estimates is None:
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

    @cached_property
    def _reachable_states(self) -> Array:
        model = self.problem.model
        assert model is not None
        return np.flatnonzero(reachable_states(model.available, model) & ~model.terminal)

    def metrics(self, policy: Policy, score: Evaluation, seed: int) -> dict[str, Any]:
        """A run's metrics, from the policy's `score`."""
        regret = self.regret(score.mean)
        if self.best and score._computed and (self.episodic or not policy.uses_step):
            # Subtraction loses a regret below the values' rounding error, or beside an infinity.
            rounding = self.optimum_error + 1e-12 * abs(self.optimum)
            if rounding > self.tolerance / 10 and not abs(regret) > 1e3 * rounding:
                regret = self.best.regret(policy).total
        optimal = score._computed and self.certified and regret <= self.tolerance
        if self.pomdp_solution and score._computed:
            optimal, regret = regret + self.error_bound <= self.tolerance, max(regret, 0.0)
        model = self.problem.underlying_model
        finish_chance = episode_return = math.nan
        if model is None or model.outcomes.terminates:
            finish_chance = score.finish_chance if score._computed else 1 - score.truncated.mean()
        more = {}
        if model is not None and model.time_limit is not None:
            within_limit = partial(
                evaluate,
                policy,
                self.problem.given,
                horizon=model.time_limit,
                episodes=None if score._computed else self.episodes,
                seed=EPISODE_SEEDS + seed,
            )
            if self.episodic is None and not math.isnan(optimum := self.within_limit[0]):
                more["regret_in_limit"] = optimum - within_limit().mean
            episodes = within_limit(discount=1)
            episode_return = episodes.mean
            if minigrid.REWARD_NOTE in model._notes:
                episode_return = self._minigrid_return(episodes, model)
        if score._estimated and score._computed:
            more["true_low"], more["true_high"] = score.interval
        if step := truncation_step(score):
            more["truncated_by"] = step
        return {
            "value": score.mean,
            "regret": max(regret, 0.0) if optimal else regret,
            "exact": score._computed,
            "optimal": bool(optimal),
            "finish_chance": float(finish_chance),
            "episode_return": episode_return,
            **more,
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
        assert model is not None and self.best is not None
        policy = TabularPolicy(table, model=model)
        arrays = {"table": table, "blame": self.best.regret(policy).blame}
        if (visits := aligned_visits(agent, model)) is not None:
            arrays["seen"] = visits.sum(axis=1) > 0
        estimate_values = getattr(agent, "values", None)
        if callable(estimate_values) and getattr(agent, "discount", None) == model.discount:
            states = np.flatnonzero(~model.terminal)
            # A critic estimates the value of the stochastic policy, not of its mode.
            evaluated = agent.stochastic_policy() if hasattr(agent, "stochastic_policy") else policy
            arrays["believed"] = np.ravel(estimate_values(_inputs(agent, model, states)))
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


def _inputs(agent: Any, model: MDP, states: Any) -> Any:
    """What an agent is given in these states: their indices, or else the env's observations."""
    reads_indices = getattr(agent, "model_labels", None) or model.observations is None
    return states if reads_indices else model.observations[states]  # type: ignore[index]


def _q_estimates(agent: Any, problem: NamedProblem, states: Array) -> Array | None:
    """The Q values of our agent or of Stable-Baselines3's DQN, if it reads the model's inputs."""
    model = problem.model
    assert model is not None
    if is_sb3_model(agent):
        if normalizers_of(agent) or agent.observation_space != problem.observation_space:
            return None
        observations, _ = agent.policy.obs_to_tensor(_inputs(None, model, states))
        return np.asarray(to_numpy(agent.q_net(observations)))
    if not isinstance(agent, Agent) or agent.has_memory:
        return None
    if (labels := agent.model_labels) is not None:
        fits = labels.positions_of(model) is None
    else:
        space = agent.input_space
        fits = space is not None and same_structure(space, problem.observation_space)
    try:
        return np.asarray(agent.q_values(_inputs(agent, model, states))) if fits else None  # type: ignore[attr-defined]
    except (TypeError, ValueError, LookupError):  # A user's agent may mean something else by it.
        return None


def truncation_step(score: Evaluation) -> int | None:
    """The length of the longest sampled episode that was truncated while rewards still counted."""
    if score._computed:
        return None
    lengths = score.lengths[score.truncated]
    return int(lengths[score.discount**lengths > _NEGLIGIBLE_WEIGHT].max(initial=0)) or None


def with_truncation(objective: str, step: int | None) -> str:
    """An objective in words, corrected if it has no limit and its episodes were truncated."""
    if step is None:
        return objective
    return objective.replace(NO_LIMIT, f"with sampled episodes truncated by step {step:,}")


def describe_objective(discount: float | None, horizon: int | None) -> str:
    """An objective in words. Results folders store and compare this text, so it must not change."""
    what = "undiscounted return" if discount in (None, 1) else f"return at discount {discount}"
    limit = NO_LIMIT if horizon is None else f"within {horizon:,} steps"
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
