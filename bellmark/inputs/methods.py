"""The methods of a comparison: reading the user's list, and checking each against the problem."""

import dataclasses
import functools
import inspect
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

import mdp
from bellmark.inputs.problems import NamedProblem
from bellmark.inputs.saved_policies import open_policy
from mdp import MDP, POMDP, Agent, ConvergenceError, ModelError, Policy, as_policy, discretize
from mdp._utils.checks import check_count
from mdp._utils.keywords import check_names, options_of, takes_any_option
from mdp._utils.spaces import to_numpy
from mdp.continuous.classic import ClassicDynamics
from mdp.continuous.conversion import dynamics_of, has_dynamics
from mdp.errors import printable
from mdp.policies.sb3 import normalizers_of
from mdp.training.registry import DEFAULT_STEPS, EXACT, METHODS, Method, method_named
from planners import qmdp, solve
from planners.exact.solve import check_options
from planners.pomdp.horizon import pomdp_to_search
from planners.pomdp.solution import INTERRUPTED, POMDPSolution

FACTORY, FIXED = "factory", "policy"
PLANNERS = [name for name, method in METHODS.items() if method.family == EXACT]
GRID_OPTIONS = ("bounds", "bins", "actions", "samples", "discount")
# The learners' own default on an env.
LEARNERS_DISCOUNT = 0.99


@dataclasses.dataclass(frozen=True)
class MethodSpec:
    """A method with its settings, checked and ready to build. It is one row of a comparison.

    Attributes:
        kind: A built-in method's name, or FACTORY or FIXED for the user's own.
        source: The function that makes its policy or agent, or else the fixed policy.
        steps: Its training budget, or None if it does not learn.
        teacher: The planner's policy, if the method needs a teacher and was given none.
    """

    name: str
    kind: str
    source: Any
    settings: dict[str, Any]
    steps: int | None = None
    teacher: Policy | None = None

    @property
    def registered(self) -> Method | None:
        """Its entry in the registry, if it is built in."""
        return METHODS.get(self.kind)

    @property
    def family(self) -> str | None:
        """Its method's family, if that is built in."""
        return self.registered.family if self.registered else None

    @property
    def seeded(self) -> bool:
        """Whether its policy can depend on the seed."""
        return self.registered.seeded if self.registered else self.kind == FACTORY

    @property
    def plans_online(self) -> bool:
        """Whether it searches a simulator each time that it acts."""
        return self.registered is not None and self.registered.online and self.steps is None

    def asks_for(self, name: str) -> bool:
        """Whether it is a factory with such a parameter, which no setting or partial fills."""
        if self.kind != FACTORY or name in self.settings:
            return False
        return name in options_of(self.source) and name not in getattr(self.source, "keywords", ())

    def build(self, problem: NamedProblem, seed: int, report: Any = None) -> Any:
        """Make an untrained agent, a policy, or a planner's result.

        `report` is told of a factory that trains by itself: the step, a function that gives its
        policy, and any function for its Q values.
        """
        if self.kind == FIXED:
            return self.source
        if self.kind != FACTORY:
            teacher = {} if self.teacher is None else {"teacher": self.teacher}
            return self.source(problem.given, seed=seed, **self.settings, **teacher)
        on_envs = next(iter(options_of(self.source)), None) == "make_env"

        def read(policy: Any) -> Any:
            return _policy_of_env(policy, problem) if on_envs else policy

        def report_policy(step: int, policy: Any, q_values: Any = None) -> None:
            report(step, functools.partial(read, policy), q_values)

        offered = {"steps": self.steps, "report": report_policy}
        asked = {key: value for key, value in offered.items() if self.asks_for(key)}
        argument = _env_maker(problem) if on_envs else problem.for_factory()
        return read(self.source(argument, seed=seed, **asked, **self.settings))


def _env_maker(problem: NamedProblem) -> Callable[[], Any]:
    """A function that makes a new env of the problem, and can be sent to another process."""
    return lambda: getattr(env := problem.another_env(), "parallel", env)


def _policy_of_env(policy: Any, problem: NamedProblem) -> Any:
    """Read a function from an env's observations to its actions, which need not be labels."""
    model = problem.model
    if isinstance(policy, Policy) or not callable(policy) or problem.underlying_model is None:
        return policy
    if model is None or model.observations is not None:
        return as_policy(policy, problem.given, reads="observations")

    def by_label(state: Any) -> Any:
        answer = np.ravel(to_numpy(policy(model.index(state))))
        return answer if answer.size > 1 else model.action_labels[answer.item()]

    return as_policy(by_label, model, reads="labels")


def read_methods(methods: Any) -> dict[str, Any]:
    """A dict from each row's name to its method's name, factory or policy."""
    if isinstance(methods, Mapping):
        rows = [(name, _planner_name(method) or method) for name, method in methods.items()]
    elif isinstance(methods, Iterable):
        listed = methods.replace(",", " ").split() if isinstance(methods, str) else methods
        rows = [_parse_entry(each) for each in listed]
    else:
        rows = [_parse_entry(methods)]
    if not rows:
        raise ValueError("There are no methods to compare. `bellmark list` shows their names.")
    names = [name for name, _ in rows]
    for name in names:
        if not isinstance(name, str) or not name.strip():
            raise ValueError(f"A method's name must be some text, not {name!r}.")
        if names.count(name) > 1:
            name = printable(name)
            raise ValueError(f"{name} is listed twice. To run it twice, name one: other={name}.")
    return dict(rows)


def _planner_name(given: Any) -> str | None:
    """The name of an exact planner that is given as its function, such as `value_iteration`."""
    name = given.__name__ if inspect.isfunction(given) else None
    return name if name in PLANNERS and METHODS[name].load() is given else None


def _parse_entry(item: Any) -> tuple[str, str]:
    item = _planner_name(item) or item
    if not isinstance(item, str):
        raise ValueError(f"A list of methods holds names. Put {item!r} in a dict: {{name: it}}.")
    name, _, kind = (part.strip() for part in item.partition("="))
    return name, kind or name


def add_baselines(rows: dict[str, Any], problem: NamedProblem) -> dict[str, Any]:
    """Add LQR first if it is the optimum, and the uniform random policy last."""
    kinds = {kind for kind in rows.values() if isinstance(kind, str)}

    def row(kind: str) -> dict[str, str]:
        return {} if kind in kinds else {f"{kind} (built in)" if kind in rows else kind: kind}

    return (row("lqr") if is_linear_quadratic(problem) else {}) | rows | row("random")


def prepare_method(
    name: str, given: Any, problem: NamedProblem, settings: Mapping[str, Any], steps: int | None
) -> MethodSpec:
    """Check that a method and its settings fit the problem, without training anything."""
    settings, label = dict(settings), printable(name)
    if isinstance(given, str):
        known = default_settings(method_named(given), problem)
    elif _is_factory(given):
        names = settings if takes_any_option(given) else list(options_of(given))[1:]
        known = {key: None for key in names if key != "seed"}
    else:
        check_names(settings, (), owner=f"{label}, a finished policy,", kind="setting")
        return MethodSpec(name, FIXED, _fixed_policy(label, given, problem), {})
    check_names(settings, list({**known, "steps": None}), owner=label, kind="setting")
    own_steps = settings.pop("steps", None)
    steps = steps if own_steps is None else check_count(f"{label}'s steps", own_steps)
    if not isinstance(given, str):
        row = MethodSpec(name, FACTORY, given, settings)
        default = options_of(given)["steps"] if row.asks_for("steps") else None
        steps = steps or (int(default) if isinstance(default, int | float) else DEFAULT_STEPS)
        return dataclasses.replace(row, steps=steps)
    method = METHODS[given]
    if own_steps is not None and method.steps is None:
        raise ValueError(f"{label} does not learn from steps, so it has no setting 'steps'.")
    try:
        row = _prepare_built_in(name, method, problem, known, settings)
        if method.family != EXACT:
            row.build(problem, 0)
    except (ValueError, TypeError, ConvergenceError) as error:
        raise ValueError(f"Cannot run {label} on {problem.name}: {error}") from error
    default_steps = (problem.model and method.steps_on_a_model) or method.steps
    return dataclasses.replace(row, steps=default_steps and (steps or default_steps))


def default_settings(method: Method, problem: NamedProblem | None = None) -> dict[str, Any]:
    """A method's settings and their defaults. An exact planner on an env also has its grid's."""
    options = options_of(method.load())
    taken = (next(iter(options)), "seed", "record", "horizon")
    on_grid = method.family == EXACT and problem is not None and problem.underlying_model is None
    planner_settings = {key: value for key, value in options.items() if key not in taken}
    return planner_settings | dict.fromkeys(GRID_OPTIONS if on_grid else ())


def _is_factory(given: Any) -> bool:
    """A factory takes a seed, or is a class. Any other function is a policy."""
    if isinstance(given, Policy) or not callable(given):
        return False
    return inspect.isclass(given) or "seed" in options_of(given) or takes_any_option(given)


def _fixed_policy(name: str, given: Any, problem: NamedProblem) -> Any:
    """Check an agent that has learned, or a fixed policy, and return what each run evaluates."""
    if isinstance(given, Agent):
        if getattr(given, "steps", None) == 0:
            raise ValueError(
                f"{name} is an agent that has not learned. To have it trained for each seed, pass "
                "its class, or a function (problem, *, seed) that makes it."
            )
        return given.snapshot()
    try:
        policy = as_policy(given, problem.given)
    except Exception as error:
        hint = " A factory must take (problem, *, seed)." if inspect.isfunction(given) else ""
        cause = str(error).rstrip(".")
        raise ValueError(f"{name} is not a policy for {problem.name}: {cause}.{hint}") from error
    # On an env the adapter is stateful, so each run makes its own. The exception is a normalised
    # Stable-Baselines3 model: pickling it drops its normalisers, which the adapter keeps.
    return given if problem.model is None and not normalizers_of(given) else policy


def _prepare_built_in(
    name: str,
    method: Method,
    problem: NamedProblem,
    known: dict[str, Any],
    settings: dict[str, Any],
) -> MethodSpec:
    # For an undiscounted objective, each method keeps its own default discount factor.
    if problem.model is None and problem.discount not in (None, 1) and "discount" in known:
        settings = {"discount": problem.discount} | settings
    elif lacks_unlimited_values(problem) and method.steps and "discount" in known:
        settings = {"discount": LEARNERS_DISCOUNT} | settings
    kind = method.name
    # Of the planners, only solve plans for a horizon. On an env it is given a discounted grid.
    has_horizon = kind == "solve" and problem.horizon and problem.underlying_model is not None
    limit: dict[str, Any] = {"horizon": problem.horizon} if has_horizon else {}
    if method.needs == "pomdp" or (kind == "solve" and problem.pomdp is not None):
        if problem.pomdp is None:
            raise ValueError("it is for a POMDP, and this problem is not one.")
        if kind == "solve":
            check_options(problem.pomdp, **settings)
            pomdp_to_search(problem.pomdp, problem.horizon)
        return MethodSpec(name, kind, functools.partial(plan_on_pomdp, kind, **limit), settings)
    if method.family == EXACT:
        _check_planner(method, problem, settings)
        return MethodSpec(name, kind, functools.partial(plan_exactly, kind, **limit), settings)
    teacher = None
    if isinstance(settings.get("teacher"), str | os.PathLike):
        settings = settings | {"teacher": open_policy(settings["teacher"], problem)}
    elif "teacher" in known and not {"teacher", "demonstrations"} & settings.keys():
        require_plannable(problem, "Its default teacher, the planner,")
        if is_linear_quadratic(problem):
            planned = prepare_method("lqr", "lqr", problem, {}, None).build(problem, 0)
        else:  # A learner does not see the step, so its teacher plans with no horizon.
            discount = settings.get("discount") if lacks_unlimited_values(problem) else None
            given = problem.given if discount is None else problem.given.replace(discount=discount)
            planned = plan_exactly("solve", given)
        teacher = planned if isinstance(planned, Policy) else planned.policy
    return MethodSpec(name, kind, method.load(), settings, teacher=teacher)


def lacks_unlimited_values(problem: NamedProblem) -> bool:
    """Whether only its horizon keeps a model's returns finite, so that learners must discount."""
    model = problem.underlying_model
    if model is None or problem.horizon is None or model.discount < 1:
        return False
    return not model.outcomes.terminated().any()


def _check_planner(method: Method, problem: NamedProblem, settings: dict[str, Any]) -> None:
    """Validate the grid's settings, and try the planner's on a one-state model."""
    require_plannable(problem, "it")
    grid = {key: value for key, value in settings.items() if key in GRID_OPTIONS}
    if problem.model is None and (grid or not isinstance(dynamics_of(problem), ClassicDynamics)):
        discretize(problem.given, **grid)
    if planner_settings := {k: x for k, x in settings.items() if k not in (*grid, "initial")}:
        method.load()(MDP.from_transitions([(0, 0, 0, 1, 0)], discount=0.5), **planner_settings)


class PlannedPolicy(NamedTuple):
    """A planner's policy, and its number of iterations."""

    policy: Policy
    iterations: int


def plan_exactly(
    name: str, problem: Any, *, seed: int | None = None, **settings: Any
) -> PlannedPolicy:
    """Run an exact planner on a model, or on a discretisation of an env's dynamics."""
    planner = METHODS[name].load()
    if isinstance(problem, MDP):
        solution = planner(problem, **settings)
        return PlannedPolicy(solution.policy, settings.get("horizon") or solution.iterations)
    grid_options = {key: settings.pop(key) for key in GRID_OPTIONS if key in settings}
    grid = discretize(problem, **grid_options)
    solution = planner(grid.model, **settings)
    return PlannedPolicy(grid.policy(solution), solution.iterations)


def require_plannable(problem: NamedProblem, caller: str) -> None:
    """Refuse a problem that has neither a model nor dynamics, with the reason."""
    if problem.model is not None or has_dynamics(problem):
        return
    if problem.pomdp is not None:
        raise ValueError(f"{caller} needs to see the state. On a POMDP, use solve or qmdp.")
    try:
        if isinstance(problem.observation_space, spaces.Box):
            dynamics_of(problem)
        mdp.from_gymnasium(problem, discount=1)
    except ModelError as error:
        raise ValueError(f"{caller} needs a model of the problem, but {error}.") from None
    raise ValueError(f"{caller} needs a model: pass the env's id, or from_gymnasium(env, ...).")


def is_linear_quadratic(problem: NamedProblem) -> bool:
    """Whether LQR is the problem's known optimum."""
    is_continuous = problem.model is None and has_dynamics(problem)
    return is_continuous and isinstance(dynamics_of(problem), mdp.LinearQuadratic)


def solve_or_interrupt(pomdp: POMDP, **limits: Any) -> POMDPSolution:
    """`solve` a POMDP, but re-raise Ctrl-C, which should stop the whole job and not just this."""
    solution = solve(pomdp, **limits)
    if solution.stopped == INTERRUPTED:
        raise KeyboardInterrupt
    return solution


def plan_on_pomdp(
    name: str, pomdp: POMDP, *, seed: int | None = None, **limits: Any
) -> Policy | POMDPSolution:
    """Run "solve" or "qmdp"."""
    return qmdp(pomdp) if name == "qmdp" else solve_or_interrupt(pomdp, **limits)
