"""One run: build a method, train it if it learns, score its policy, and record what to plot."""

import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces
from numba.core import event

from bellmark.inputs.methods import MethodSpec
from bellmark.inputs.problems import NamedProblem
from bellmark.running.diagnosis import EARLIER_FRACTION, additions_of, likely_causes
from bellmark.running.file_reads import recording_reads
from bellmark.running.scorer import CURVE_EPISODES, Scorer
from mdp import Agent, Dynamics, FileError, Policy, TabularPolicy, as_policy
from mdp._utils.arrays import Array
from mdp._utils.checks import check_count
from mdp.continuous.classic import ClassicDynamics
from mdp.continuous.conversion import dynamics_of, has_dynamics
from mdp.policies.query import PolicyQuery
from mdp.policies.sb3 import normalizers_of
from mdp.training.registry import EXACT

# A planner quicker than this is timed again, since its first call may have imported a library.
RETIMED_SECONDS = 2.0
EXACT_CURVE_POINTS, SAMPLED_CURVE_POINTS = 21, 11
CurvePoint = tuple[int, float, float, float]  # Steps, seconds, value, and the error against Q*.


@dataclass(frozen=True)
class Job:
    """Some seeds of one method.

    If its policy does not depend on the seed, it is built once. Otherwise the seeds are a batch of
    deep agents that train together.
    """

    method: MethodSpec
    seeds: tuple[int, ...]
    saves_policy: bool


@dataclass(frozen=True)
class Run:
    """The result of one method on one seed. The keys of its dicts are stored in results folders.

    Attributes:
        metrics: Its row of `Comparison.runs`.
        arrays: Its `curve`, with a row for each CurvePoint, and what the report draws. A curve
            in format 1 has no step 0 and no error against Q*.
        policy_files: The bytes of its trained policy, by the suffix of their file.
        files_read: The digest of each of the user's files that it read, by path.
    """

    metrics: dict[str, Any]
    arrays: dict[str, Array]
    policy_files: dict[str, bytes] = field(default_factory=dict)
    files_read: dict[str, str | None] = field(default_factory=dict)


@dataclass(frozen=True)
class RunFailure:
    """The error message and traceback of a run that gave no result."""

    message: str
    trace: str = ""

    @classmethod
    def of(cls, error: BaseException) -> "RunFailure":
        return cls(f"{type(error).__name__}: {error}", "".join(traceback.format_exception(error)))


class Stopwatch:
    """Accumulates seconds, excluding those in which Numba compiles or loads kernels.

    Time that serves several runs at once is divided into that many `shares`.
    """

    def __init__(self, shares: int = 1) -> None:
        self.seconds, self._shares = 0.0, shares
        self._started, self._compiling = 0.0, ExitStack()

    @contextmanager
    def running(self) -> Iterator[None]:
        self._start()
        try:
            yield
        finally:
            self._stop()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leave a block out of the time for which it is running."""
        self._stop()
        try:
            yield
        finally:
            self._start()

    def _start(self) -> None:
        self._compiling.enter_context(event.install_timer("numba:compiler_lock", self._subtract))
        self._started = time.perf_counter()

    def _stop(self) -> None:
        self.seconds += (time.perf_counter() - self._started) / self._shares
        self._compiling.close()

    def _subtract(self, seconds: float) -> None:
        self.seconds = max(0.0, self.seconds - seconds / self._shares)


class Curve:
    """One run's learning curve: its policy is scored at evenly spaced steps of the budget.

    Attributes:
        points: Those so far. The final policy's is added when the run is scored.
        due: The steps of the points to come.
        steps: The latest step that a function reported, and `q_values` its latest Q function.
    """

    def __init__(self, scorer: Scorer, seed: int, budget: int | None, clock: Stopwatch) -> None:
        self._scorer, self.seed, self._budget, self.clock = scorer, seed, budget or 0, clock
        default = EXACT_CURVE_POINTS if scorer.problem.model else SAMPLED_CURVE_POINTS
        count = (scorer.points or default) - 1
        self.due = sorted({self._budget * point // count for point in range(count)})
        self.points: list[CurvePoint] = []
        self.steps = 0
        self.q_values: Any = None

    def add(self, step: int, agent: Any) -> None:
        """Score an agent or a policy as it stands."""
        scorer, self.due = self._scorer, [each for each in self.due if each > step]
        try:
            policy = as_policy(_frozen(agent), scorer.problem.given)
            value = scorer.evaluate(policy, self.seed, CURVE_EPISODES).mean
        except Exception:
            if step > 0:
                raise
            return  # A user's agent may be unable to act before it has learned.
        self.points.append((step, self.clock.seconds, value, scorer.q_error(agent, self.q_values)))

    def report(self, step: int, policy: Callable[[], Any], q_values: Any = None) -> None:
        """Called from inside training, at any rate. Score the policy if a point is due."""
        step = check_count("The step of report(step, policy)", step, least=self.steps)
        if q_values is not None and not callable(q_values):
            raise TypeError(
                "report's q_values is a function of an observation, such as lambda state: q[state]"
            )
        self.steps, self.q_values = step, q_values
        if self.due and self.due[0] <= step < self._budget:
            with self.clock.paused():
                self.add(step, policy())


@contextmanager
def one_torch_thread() -> Iterator[None]:
    """Use one thread, so that a network's rounding errors do not depend on `jobs`."""
    if (torch := sys.modules.get("torch")) is None:
        yield
        return
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@one_torch_thread()
def execute_job(scorer: Scorer, job: Job) -> list[Run | RunFailure]:
    """Execute a job's runs, and return the result of each seed.

    A seed gives the same numbers in any batch. So after an error each half of a batch runs again,
    until the seeds that fail are alone.
    """
    try:
        with recording_reads(enabled=job.saves_policy) as read:
            runs = _execute(scorer, job)
        return [replace(run, files_read=read) for run in runs]
    except Exception as error:
        if len(job.seeds) == 1 or not job.method.seeded:
            return [RunFailure.of(error)] * len(job.seeds)
    halves = job.seeds[: len(job.seeds) // 2], job.seeds[len(job.seeds) // 2 :]
    return [run for half in halves for run in execute_job(scorer, replace(job, seeds=half))]


def _execute(scorer: Scorer, job: Job) -> list[Run]:
    """Build, train and score. Seeds that train together are charged equal shares of the time."""
    method = job.method
    groups = [(seed,) for seed in job.seeds] if method.seeded else [job.seeds]
    clock = Stopwatch(shares=len(groups))
    curves = [Curve(scorer, seeds[0], method.steps, clock) for seeds in groups]
    built = [_build(method, scorer, curve) for curve in curves]
    if method.steps is not None and _steps_taken(built[0]) == 0:
        _train(built, method.steps, curves)
    return [
        run
        for seeds, each, curve in zip(groups, built, curves, strict=True)
        for run in _score(scorer, replace(job, seeds=seeds), each, curve)
    ]


def _build(method: MethodSpec, scorer: Scorer, curve: Curve) -> Any:
    """Make an untrained agent, a policy or a planner's result, and time that."""
    solution, clock = scorer.pomdp_solution, curve.clock
    if solution and method.kind == "solve" and method.settings == scorer.solve_settings:
        clock.seconds = solution.history[-1].seconds  # The scorer has run this search.
        return solution
    build = clock.running()(method.build)
    built = build(scorer.problem, curve.seed, curve.report)
    if built is None:
        raise TypeError(f"{method.name} returned None: end it by returning the policy to score")
    if method.seeded or clock.seconds > RETIMED_SECONDS:
        return built
    clock.seconds = 0.0
    return build(scorer.problem, curve.seed)


def _train(agents: list[Any], steps: int, curves: list[Curve]) -> None:
    """Train untrained agents, one for each curve."""
    first, clock = agents[0], curves[0].clock
    if not isinstance(first, Agent):
        # Stable-Baselines3's schedules span one call of `learn`, so it is scored from a callback.
        def report(*_: Any) -> bool:
            curves[0].report(first.num_timesteps, lambda: first)
            return True

        with clock.running():
            report()
            first.learn(steps, callback=report)
        return
    with clock.running():
        learner = first if len(agents) == 1 else agents[0]._batch_of(agents)
    for before, milestone in pairwise([0, *curves[0].due, steps]):
        with clock.running():
            # An agent with several envs may have gone past the previous milestone.
            if remaining := max(0, milestone - max(before, getattr(first, "steps", 0))):
                learner.learn(remaining, total=steps, progress=False)
        if milestone < steps:
            for agent, curve in zip(agents, curves, strict=True):
                curve.add(milestone, agent)


def _score(scorer: Scorer, job: Job, built: Any, curve: Curve) -> list[Run]:
    """Score what was built, on each of the job's seeds: its final policy, never its best one."""
    method, clock, steps = job.method, curve.clock, _steps_taken(built)
    if not steps and (curve.points or curve.steps or method.asks_for("steps")):
        steps = max(method.steps or 0, curve.steps)
    policy = as_policy(frozen := _frozen(built), scorer.problem.given)
    # An online planner does its work when it is asked to act.
    acting = clock.running if method.plans_online else nullcontext
    with acting():
        table = scorer.table(policy)
    arrays = _plot_arrays(method, scorer, policy, table, built)
    saves_policy = job.saves_policy and method.seeded
    files = _serialize_policy(built, frozen, table, scorer) if saves_policy else {}
    late = (value for step, _, value, _ in curve.points if step >= EARLIER_FRACTION * (steps or 0))
    earlier, q_error = next(late, None), scorer.q_error(built, curve.q_values)
    runs: list[Run] = []
    for seed in job.seeds:
        with acting():
            score = scorer.evaluate(policy, seed, sampled=bool(runs))
        metrics = scorer.metrics(policy, score, seed) | {
            "steps": steps,
            "seconds": clock.seconds,
            "iterations": _iterations(built),
            "aids": additions_of(built),
            "causes": likely_causes(built, scorer, score, earlier, seed),
        }
        value = score.mean if score._computed else score.returns[:CURVE_EPISODES].mean()
        points = [*curve.points, (steps or 0, clock.seconds, value, q_error)]
        runs.append(Run(metrics, arrays | {"curve": np.array(points, dtype=float)}, files))
        if score._computed:  # An exact score is the same on every seed.
            return runs * len(job.seeds)
    return runs


def _frozen(built: Any) -> Any:
    return built.snapshot() if isinstance(built, Agent) else built


def _iterations(built: Any) -> int | None:
    """A planner's number of iterations. On a policy or an agent, that name is a setting."""
    is_result = isinstance(getattr(built, "policy", None), Policy) and not isinstance(built, Policy)
    count = getattr(built, "iterations", None)
    return int(count) if is_result and isinstance(count, int | np.integer) else None


def _steps_taken(built: Any) -> int | None:
    """The training steps of our agent or Stable-Baselines3's; None for a policy."""
    if isinstance(built, Agent):
        return getattr(built, "steps", 0)
    return getattr(built, "num_timesteps", None)


def _plot_arrays(
    method: MethodSpec, scorer: Scorer, policy: Policy, table: Array | None, built: Any
) -> dict[str, Array]:
    """The arrays that the report plots for this policy."""
    if method.kind == "random":
        return {}
    if table is not None and method.family != EXACT:
        return scorer.diagnose(table, built)
    plane = state_plane(scorer.problem)
    if plane is None or policy.has_memory:
        return {}
    searches = method.registered is None or method.registered.online  # The user's own may.
    return {"actions": plane.action_map(policy, 32) if searches else plane.action_map(policy)}


def _serialize_policy(
    built: Any, frozen: Any, table: Array | None, scorer: Scorer
) -> dict[str, bytes]:
    """The bytes of the policy's files: its own format, or else a table, or else a checkpoint.

    A Stable-Baselines3 model also needs its normaliser's statistics.
    """
    candidates = [(frozen, ".zip" if hasattr(frozen, "num_timesteps") else ".npz")]
    if table is not None:
        candidates += [
            (TabularPolicy(table, model=m), ".npz") for m in (scorer.problem.model, None)
        ]
    candidates += [(built, ".npz")] if isinstance(built, Agent) else []
    with tempfile.TemporaryDirectory() as folder:
        for policy, suffix in candidates:
            path = Path(folder, f"policy{suffix}")
            with suppress(NotImplementedError, FileError):
                if hasattr(policy, "save"):
                    policy.save(path)
                    for count, normalizer in enumerate(normalizers_of(policy)):
                        normalizer.save(path.with_suffix(f".vecnormalize{count or ''}.pkl"))
                    return {"".join(x.suffixes): x.read_bytes() for x in Path(folder).iterdir()}
    return {}


@dataclass(frozen=True)
class StatePlane:
    """A rectangle of states, with a (low, high) row of `bounds` and a name for each coordinate."""

    bounds: Array
    names: tuple[str, ...]
    action_space: spaces.Discrete | spaces.Box
    dynamics: Dynamics | None

    def action_map(self, policy: Policy, points: int = 100) -> Array:
        """The policy's action at step 0 on a grid of states, with the first coordinate as x."""
        centres = (np.arange(points) + 0.5) / points
        axes = [low + centres * (high - low) for low, high in self.bounds]
        states = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2)
        observations = states if self.dynamics is None else self.dynamics.observation_of(states)
        rng = np.random.default_rng(0)
        query = PolicyQuery(policy, observations.astype(np.float32), self.action_space, rng, step=0)
        return np.reshape(query.actions(), (points, points))


def state_plane(problem: NamedProblem) -> StatePlane | None:
    """The problem's state space, if it has two coordinates and its action is a scalar."""
    if problem.model is not None:
        return None
    dynamics = dynamics_of(problem.given) if has_dynamics(problem.given) else None
    observations, actions = problem.observation_space, problem.action_space
    if not isinstance(actions, spaces.Discrete | spaces.Box) or actions.shape not in ((), (1,)):
        return None
    names = dynamics.state_names if dynamics is not None else ()
    if isinstance(dynamics, ClassicDynamics):
        bounds = np.array(dynamics.default_grid().bounds)
    elif (
        isinstance(observations, spaces.Box)
        and observations.shape == (2,)
        and observations.is_bounded()
    ):
        if dynamics is not None and type(dynamics).state_of is not Dynamics.state_of:
            names = ()  # They are the state's, and this plane is of observations.
        bounds, dynamics = np.column_stack([observations.low, observations.high]), None
    elif dynamics is not None:
        starts = dynamics.start(1000, np.random.default_rng(0))
        bounds = np.column_stack([starts.min(axis=0), starts.max(axis=0)])
    else:
        return None
    names = names if len(names) == 2 else ("coordinate 0", "coordinate 1")
    is_plane = bounds.shape == (2, 2) and (bounds[:, 0] < bounds[:, 1]).all()
    return StatePlane(bounds, names, actions, dynamics) if is_plane else None
