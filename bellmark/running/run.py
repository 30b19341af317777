"""One run: make a method's policy, training it if it learns, and score it."""

import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from numba.core import event

from bellmark.rows import Row
from bellmark.running.diagnosis import LOOK_BACK, aids_of, likely_causes
from bellmark.running.plane import plane_of
from bellmark.running.scorer import CURVE_EPISODES, Scorer
from mdp import Agent, Evaluation, FileError, Policy, TabularPolicy, as_policy
from mdp._utils.arrays import Array
from mdp.policies.sb3 import normalizers_of
from mdp.training.registry import EXACT

EXACT_CURVE_POINTS, SAMPLED_CURVE_POINTS = 20, 10
# A planner quicker than this is timed again, since its first call may have imported a library.
RETIMED_SECONDS = 2.0

Point = tuple[int, float, float]


@dataclass(frozen=True)
class Job:
    """The work for some seeds of a method. One whose policy has no seed is made only once."""

    method: Row
    seeds: tuple[int, ...]
    keeps_policy: bool
    version: str = field(default_factory=lambda: version("bellmark"))


@dataclass(frozen=True)
class Run:
    """What one seed of one method gave.

    Attributes:
        figures: Its row of `Comparison.runs`.
        arrays: Its `curve`, with columns steps, seconds and value, and what the report draws.
        policy_files: The bytes of its trained policy, by the suffix of their file.
    """

    figures: dict[str, Any]
    arrays: dict[str, Array]
    policy_files: dict[str, bytes] = field(default_factory=dict)


class Stopwatch:
    """Adds up seconds, less those in which Numba compiles or loads kernels."""

    def __init__(self) -> None:
        self.seconds = 0.0

    @contextmanager
    def running(self) -> Iterator[None]:
        compiling: list[float] = []
        started = time.perf_counter()
        with event.install_timer("numba:compiler_lock", compiling.append):
            yield
        self.seconds += max(0.0, time.perf_counter() - started - sum(compiling))


@contextmanager
def _one_torch_thread() -> Iterator[None]:
    """A large network's rounding depends on the number of threads, which workers set otherwise."""
    if (torch := sys.modules.get("torch")) is None:
        yield
        return
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@_one_torch_thread()
def carry_out(scorer: Scorer, job: Job) -> list[Run]:
    """The job's runs. What is scored is the final policy, never the best one along the way."""
    if job.version != version("bellmark"):
        raise RuntimeError(f"A worker has Bellmark {version('bellmark')}, not {job.version}.")
    method, problem = job.method, scorer.problem
    made, clock = _build(method, scorer, job.seeds[0])
    curve = _train(made, method.steps, scorer, job.seeds[0], clock)
    steps = _steps_taken(made) or (method.steps if curve else None)
    frozen = made.snapshot() if isinstance(made, Agent) else made
    policy = as_policy(frozen, problem.given)
    # An online planner does its work when it is asked to act.
    acting = clock.running if method.plans_online else nullcontext
    with acting():
        table = scorer.table(policy)
    drawn = _to_draw(method, scorer, policy, table, made)
    files = _saved(made, frozen, table, scorer) if job.keeps_policy and method.seeded else {}
    earlier = curve[int(LOOK_BACK * len(curve))][2] if curve else None
    runs: list[Run] = []
    for seed in job.seeds:
        if runs and runs[0].figures["exact"]:
            runs.append(runs[0])
            continue
        with acting():
            score = scorer.measure(policy, seed, sampled=bool(runs))
        figures = scorer.figures(policy, score, seed) | {
            "steps": steps,
            "seconds": clock.seconds,
            "iterations": _iterations(made),
            "aids": aids_of(made),
            "causes": likely_causes(made, scorer, score, earlier, seed),
        }
        points = [*curve, (steps or 0, clock.seconds, _on_curve(score))]
        runs.append(Run(figures, drawn | {"curve": np.array(points, dtype=float)}, files))
    return runs


def _build(method: Row, scorer: Scorer, seed: int) -> tuple[Any, Stopwatch]:
    if scorer.bounds and method.kind == "solve" and method.settings == scorer.limits:
        clock = Stopwatch()
        clock.seconds = scorer.bounds.history[-1].seconds
        return scorer.bounds, clock
    for _ in range(2):
        clock = Stopwatch()
        with clock.running():
            made = method.build(scorer.problem, seed)
        if method.seeded or clock.seconds > RETIMED_SECONDS:
            break
    return made, clock


def _iterations(made: Any) -> int | None:
    """Those behind a planner's result. What a policy or an agent has by that name is a setting."""
    is_result = isinstance(getattr(made, "policy", None), Policy) and not isinstance(made, Policy)
    count = getattr(made, "iterations", None)
    return int(count) if is_result and isinstance(count, int | np.integer) else None


def _steps_taken(made: Any) -> int | None:
    """The steps behind one of our agents or one of Stable-Baselines3's; None for a policy."""
    if isinstance(made, Agent):
        return getattr(made, "steps", 0)
    return getattr(made, "num_timesteps", None)


def _train(
    agent: Any, steps: int | None, scorer: Scorer, seed: int, clock: Stopwatch
) -> list[Point]:
    """Train an agent that has not learned yet, and return its curve but for the last point."""
    if steps is None or _steps_taken(agent) != 0:
        return []
    count = EXACT_CURVE_POINTS if scorer.problem.model else SAMPLED_CURVE_POINTS
    marks = sorted({steps * point // count for point in range(1, count)} - {0})
    curve: list[Point] = []

    def look(mark: int, seconds: float) -> None:
        frozen = agent.snapshot() if isinstance(agent, Agent) else agent
        policy = as_policy(frozen, scorer.problem.given)
        curve.append((mark, seconds, scorer.measure(policy, seed, CURVE_EPISODES).mean))

    if not isinstance(agent, Agent):
        _train_baseline(agent, steps, marks, look, clock)
        return curve
    for before, mark in zip([0, *marks], [*marks, steps], strict=True):
        with clock.running():
            # An agent with several envs may have gone past the last mark.
            due = max(0, mark - max(before, getattr(agent, "steps", 0)))
            agent.learn(due, total=steps, progress=False)
        if mark < steps:
            look(mark, clock.seconds)
    return curve


def _train_baseline(
    model: Any, steps: int, marks: list[int], look: Callable[[int, float], None], clock: Stopwatch
) -> None:
    """Stable-Baselines3's schedules run over one call of `learn`, so it is watched from inside."""
    started, looking = time.perf_counter(), 0.0

    def watch(*_: Any) -> bool:
        nonlocal looking
        while marks and model.num_timesteps >= marks[0]:
            now = time.perf_counter()
            look(marks.pop(0), clock.seconds + now - started - looking)
            looking += time.perf_counter() - now
        return True

    model.learn(steps, callback=watch)
    clock.seconds += time.perf_counter() - started - looking


def _on_curve(score: Evaluation) -> float:
    return score.mean if score.exact else float(score.returns[:CURVE_EPISODES].mean())


def _to_draw(
    method: Row, scorer: Scorer, policy: Policy, table: Array | None, made: Any
) -> dict[str, Array]:
    if method.kind == "random":
        return {}
    if table is not None and method.family != EXACT:
        return scorer.diagnose(table, made)
    plane = plane_of(scorer.problem)
    if plane is None or policy.has_memory:
        return {}
    searches = method.record is None or method.record.online  # The user's own may.
    return {"actions": plane.actions_of(policy, 32) if searches else plane.actions_of(policy)}


def _saved(made: Any, frozen: Any, table: Array | None, scorer: Scorer) -> dict[str, bytes]:
    """The policy in its own format; or else as a table, labelled if it can be; or a checkpoint.

    A model of Stable-Baselines3's needs the statistics of its normaliser too.
    """
    forms = [(frozen, ".zip" if hasattr(frozen, "num_timesteps") else ".npz")]
    if table is not None:
        forms += [(TabularPolicy(table, model=m), ".npz") for m in (scorer.problem.model, None)]
    forms += [(made, ".npz")] if isinstance(made, Agent) else []
    with tempfile.TemporaryDirectory() as folder:
        for policy, suffix in forms:
            path = Path(folder, f"policy{suffix}")
            with suppress(NotImplementedError, FileError):
                if hasattr(policy, "save"):
                    policy.save(path)
                    for count, normalizer in enumerate(normalizers_of(policy)):
                        normalizer.save(path.with_suffix(f".vecnormalize{count or ''}.pkl"))
                    return {"".join(x.suffixes): x.read_bytes() for x in Path(folder).iterdir()}
    return {}
