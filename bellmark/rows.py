"""From what a user lists as methods to rows that are checked and ready to run."""

import dataclasses
import functools
import inspect
import os
from collections.abc import Iterable, Mapping
from typing import Any

from bellmark import planning, pomdp_bounds
from bellmark.policies import open_policy
from bellmark.problems import NamedProblem
from mdp import MDP, Agent, ConvergenceError, Policy, as_policy, discretize
from mdp._utils.checks import check_count
from mdp._utils.keywords import check_names, options_of, takes_any_option
from mdp.continuous.classic import ClassicDynamics
from mdp.continuous.conversion import dynamics_of
from mdp.errors import printable
from mdp.policies.sb3 import normalizers_of
from mdp.training.registry import DEFAULT_STEPS, EXACT, METHODS, Method, method_named
from planners.pomdp.solver import check_solvable

FACTORY, FIXED = "factory", "policy"


@dataclasses.dataclass(frozen=True)
class Row:
    """One row of a comparison.

    Attributes:
        kind: A built-in method's name, or FACTORY or FIXED for the user's own.
        subject: The function that makes its policy or agent, or else the fixed policy.
        steps: Its budget, unless it is known not to learn.
        teacher: The planner's policy, if the method needs a teacher and was given none.
    """

    name: str
    kind: str
    subject: Any
    settings: dict[str, Any]
    steps: int | None = None
    teacher: Policy | None = None

    @property
    def record(self) -> Method | None:
        """The record of its method, if that is built in."""
        return METHODS.get(self.kind)

    @property
    def family(self) -> str | None:
        """Its method's family, if that is built in."""
        return self.record.family if self.record else None

    @property
    def seeded(self) -> bool:
        """Whether its policy may differ from seed to seed."""
        return self.record.seeded if self.record else self.kind == FACTORY

    @property
    def plans_online(self) -> bool:
        """Whether it searches a simulator each time that it acts."""
        return self.record is not None and self.record.online and self.steps is None

    def build(self, problem: NamedProblem, seed: int) -> Any:
        """A new agent, a policy, or a planner's result, which holds one."""
        if self.kind == FIXED:
            return self.subject
        source = problem.as_known() if self.kind == FACTORY else problem.given
        taught = {} if self.teacher is None else {"teacher": self.teacher}
        return self.subject(source, seed=seed, **self.settings, **taught)


def read_methods(methods: Any) -> dict[str, Any]:
    """Each row's name and what stands behind it."""
    if isinstance(methods, Mapping):
        rows = list(methods.items())
    elif isinstance(methods, Iterable):
        listed = methods.replace(",", " ").split() if isinstance(methods, str) else methods
        rows = [_named(each) for each in listed]
    else:
        rows = [_named(methods)]
    if not rows:
        raise ValueError("There are no methods to compare. `bellmark list` shows their names.")
    names = [name for name, _ in rows]
    for name in names:
        if not isinstance(name, str) or not name.strip():
            raise ValueError(f"A method's name must be some text, not {name!r}.")
        if names.count(name) > 1:
            raise ValueError(
                printable(f"{name} is listed twice. To run it twice, name one: other={name}.")
            )
    return dict(rows)


def _named(item: Any) -> tuple[str, str]:
    if not isinstance(item, str):
        raise ValueError(f"A list of methods holds names. Put {item!r} in a dict: {{name: it}}.")
    name, _, kind = (part.strip() for part in item.partition("="))
    return name, kind or name


def with_references(rows: dict[str, Any], problem: NamedProblem) -> dict[str, Any]:
    """The rows, after LQR's where that is the optimum, and before a uniform-random one."""
    kinds = {kind for kind in rows.values() if isinstance(kind, str)}
    first = ["lqr"] if planning.is_linear_quadratic(problem) else []

    def added(names: list[str]) -> dict[str, str]:
        return {f"{n} (built in)" if n in rows else n: n for n in names if n not in kinds}

    return added(first) | rows | added(["random"])


def prepare(
    name: str, given: Any, problem: NamedProblem, settings: Mapping[str, Any], steps: int | None
) -> Row:
    """Check that a method and its settings fit the problem, without training anything."""
    settings, said = dict(settings), printable(name)
    if isinstance(given, str):
        known = settings_of(method_named(given), problem)
    elif _is_factory(given):
        names = settings if takes_any_option(given) else list(options_of(given))[1:]
        known = {key: None for key in names if key != "seed"}
    else:
        check_names(settings, (), owner=f"{said}, a finished policy,", kind="setting")
        return Row(name, FIXED, _finished(said, given, problem), {})
    check_names(settings, list({**known, "steps": None}), owner=said, kind="setting")
    own_steps = settings.pop("steps", None)
    steps = steps if own_steps is None else check_count(f"{said}'s steps", own_steps)
    if not isinstance(given, str):
        return Row(name, FACTORY, given, settings, steps or DEFAULT_STEPS)
    method = METHODS[given]
    if own_steps is not None and method.steps is None:
        raise ValueError(f"{said} does not learn from steps, so it has no setting 'steps'.")
    try:
        row = _built_in(name, method, problem, known, settings)
        if method.family != EXACT:
            row.build(problem, 0)
    except (ValueError, TypeError, ConvergenceError) as error:
        raise ValueError(f"Cannot run {said} on {problem.name}: {error}") from error
    usual = (problem.model and method.steps_on_a_model) or method.steps
    return dataclasses.replace(row, steps=usual and (steps or usual))


def settings_of(method: Method, problem: NamedProblem | None = None) -> dict[str, Any]:
    """A method's settings and their defaults. An exact planner on an env also has its grid's."""
    options = options_of(method.load())
    taken = (next(iter(options)), "seed", "record")
    on_grid = method.family == EXACT and problem is not None and problem.rules is None
    own = {key: value for key, value in options.items() if key not in taken}
    return own | dict.fromkeys(planning.GRID_OPTIONS if on_grid else ())


def _is_factory(given: Any) -> bool:
    """A factory takes a seed, or is a class. Any other function is a policy."""
    if isinstance(given, Policy) or not callable(given):
        return False
    return inspect.isclass(given) or "seed" in options_of(given) or takes_any_option(given)


def _finished(name: str, given: Any, problem: NamedProblem) -> Any:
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
        raise ValueError(f"{name} is not a policy for {problem.name}: {error}.{hint}") from error
    # On an env the adapter counts its calls, so each run gets a new one. But pickling a model
    # unhooks its normalisers, which the adapter holds on to.
    return given if problem.model is None and not normalizers_of(given) else policy


def _built_in(
    name: str,
    method: Method,
    problem: NamedProblem,
    known: dict[str, Any],
    settings: dict[str, Any],
) -> Row:
    # An undiscounted return is what methods aim at anyway, each with a discount that suits it.
    if problem.model is None and problem.discount not in (None, 1) and "discount" in known:
        settings = {"discount": problem.discount} | settings
    kind = method.name
    if method.needs == "pomdp" or (kind == "solve" and problem.pomdp is not None):
        if problem.pomdp is None:
            raise ValueError("it is for a POMDP, and here nothing is hidden.")
        if kind == "solve":
            check_solvable(problem.pomdp, **settings)
        return Row(name, kind, functools.partial(pomdp_bounds.plan, kind), settings)
    if method.family == EXACT:
        _check_planner(method, problem, settings)
        return Row(name, kind, functools.partial(planning.plan_exactly, kind), settings)
    teacher = None
    if isinstance(settings.get("teacher"), str | os.PathLike):
        settings = settings | {"teacher": open_policy(settings["teacher"], problem)}
    elif "teacher" in known and not {"teacher", "demonstrations"} & settings.keys():
        planning.require_plannable(problem, "Its default teacher, the planner,")
        planner = "lqr" if planning.is_linear_quadratic(problem) else "solve"
        planned = prepare(planner, planner, problem, {}, None).build(problem, 0)
        teacher = planned if isinstance(planned, Policy) else planned.policy
    return Row(name, kind, method.load(), settings, teacher=teacher)


def _check_planner(method: Method, problem: NamedProblem, settings: dict[str, Any]) -> None:
    """Try the grid's settings, and the planner's on a model of one state."""
    planning.require_plannable(problem, "it")
    grid = {key: value for key, value in settings.items() if key in planning.GRID_OPTIONS}
    if problem.model is None and (
        grid or not isinstance(dynamics_of(problem.given), ClassicDynamics)
    ):
        discretize(problem.given, **grid)
    if own := {key: value for key, value in settings.items() if key not in (*grid, "initial")}:
        method.load()(MDP.from_transitions([(0, 0, 0, 1, 0)], discount=0.5), **own)
