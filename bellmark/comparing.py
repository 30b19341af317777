"""`compare` and `sweep`: methods scored on one objective, with honest statistics."""

import functools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from bellmark.problems import NamedProblem, open_problem, with_parameters
from bellmark.report.pages import comparison_page, sweep_page
from bellmark.results.comparison import Comparison, Sweep, comparison_of, sweep_of
from bellmark.rows import read_methods
from bellmark.running.identities import Identity, readable, without_addresses
from bellmark.running.plans import Plan, complete
from bellmark.running.store import (
    ELSEWHERE,
    SETTINGS,
    file_name,
    locked,
    read_settings,
    write_settings,
)
from bellmark.typed import shown
from mdp import FileError
from mdp._utils.checks import check_count
from mdp._utils.keywords import check_names, explains_keywords
from mdp.io.archive import atomic_write
from mdp.io.frames import write_table
from mdp.models.labels import to_python

REPORT = "report.html"
MAX_VALUES = 1_000


@explains_keywords
def compare(
    problem: Any,
    methods: Any,
    *,
    steps: int | None = None,
    seeds: int | Iterable[int] = 5,
    discount: float | None = None,
    out: str | os.PathLike[str] | None = None,
    jobs: int | None = None,
    settings: Mapping[str, Mapping[str, Any]] | None = None,
    parameters: Mapping[str, Any] | None = None,
    episodes: int = 100,
    scheduler: str | None = None,
    progress: bool | None = None,
) -> Comparison:
    """Run each method on each seed, and score them all on the problem's objective.

    Everything is checked before the first run. A run that fails is reported and the others go on.
    The numbers, seconds aside, do not depend on `jobs`, on `scheduler` or on interruptions.

    Args:
        problem: An MDP, an env, a function that makes either, a world's name, a file or a
            Gymnasium id. An id with a transition table becomes an MDP, at discount 0.99.
        methods: A list of names, such as "solve" or "dqn"; or a dict from a row's name to such a
            name, a policy, or a factory `(problem, *, seed)`. An agent or a Stable-Baselines3
            model that a factory returns untrained is trained here. A random row is always added.
        steps: Each learner's budget. By default, one that suits the method.
        seeds: How many seeds, counted from 0, or a list of them.
        discount: Replaces the problem's own.
        out: A folder for the runs, the policies and report.html. Runs that it already holds are
            not repeated, and one that holds results for other settings, or that another call
            is using, is refused.
        jobs: How many processes to use; -1 for one on each core. By default, deep agents use
            every core and other methods run in this process.
        settings: Keyword options by row, as in `{"dqn": {"step_size": 1e-3, "steps": 50_000}}`.
        parameters: Keyword options for the world, the env or the function that makes the problem.
        episodes: How many episodes give each sampled score.
        scheduler: The address of a Dask scheduler to run on.
    """
    jobs, folder = _read_jobs(jobs, scheduler), _read_folder(out)
    with _claimed(folder, "comparison") as claim:
        plan = Plan(
            open_problem(problem, discount=discount, parameters=parameters),
            methods,
            settings=settings or {},
            steps=steps,
            seeds=seeds,
            episodes=episodes,
        )
        if folder is not None:
            claim()
            plan.use(folder)
        complete([plan], jobs=jobs, scheduler=scheduler, progress=progress)
        comparison = comparison_of(plan, folder and folder / REPORT)
        if folder is not None:
            _write_results(folder, comparison, comparison_page, plan)
    return comparison


@explains_keywords
def sweep(
    problem: Any,
    methods: Any,
    *,
    over: str,
    values: Iterable[Any],
    steps: int | None = None,
    seeds: int | Iterable[int] = 5,
    discount: float | None = None,
    out: str | os.PathLike[str] | None = None,
    jobs: int | None = None,
    settings: Mapping[str, Mapping[str, Any]] | None = None,
    parameters: Mapping[str, Any] | None = None,
    episodes: int = 100,
    scheduler: str | None = None,
    progress: bool | None = None,
) -> Sweep:
    """Compare the methods at each of the `values` of one setting. The rest is as in `compare`.

    Args:
        over: "discount", "steps", a parameter of the problem such as "slip", or a row's setting
            such as "dqn.step_size".
        out: Each value's runs go in a folder of their own inside this one.
    """
    jobs, folder, rows = _read_jobs(jobs, scheduler), _read_folder(out), read_methods(methods)
    points, settings, parameters = _read_values(over, values), settings or {}, parameters or {}
    row, _, key = over.rpartition(".")
    check_names([row] if row else [], rows, owner="The comparison", kind="method")
    fixed = settings.get(row, {}) if row else {"steps": steps, "discount": discount, **parameters}
    if fixed.get(key) is not None:
        raise ValueError(f"{over} is both swept and set to {fixed[key]!r}. Keep one of the two.")

    def opened(**change: Any) -> NamedProblem:
        return open_problem(problem, discount=discount, parameters={**parameters, **change})

    with _claimed(folder, "sweep") as claim:
        # Plans that share their problem also share the runs that the setting does not affect.
        shared = opened() if row or over == "steps" else None
        plans = [
            Plan(
                shared or opened(**{key: value}),
                rows,
                settings={**settings, row: {**fixed, key: value}} if row else settings,
                steps=value if over == "steps" else steps,
                seeds=seeds,
                episodes=episodes,
            )
            for value in points.values()
        ]
        name = plans[0].scorer.problem.title
        if folder is not None:
            claim()
            _use_sweep_folder(folder, name, parameters, over, dict(zip(points, plans, strict=True)))
        complete(plans, jobs=jobs, scheduler=scheduler, progress=progress)
        title = f"{with_parameters(name, parameters)}, by {over}"
        result = sweep_of(title, over, points, plans, folder and folder / REPORT)
        if folder is not None:
            _write_results(folder, result, sweep_page, plans)
    return result


@contextmanager
def _claimed(folder: Path | None, kind: str) -> Iterator[Callable[[], None]]:
    """Give a function that locks the folder for the rest of the block.

    One that holds results is locked at once. A new one waits for the arguments' checks.
    """
    with ExitStack() as stack:

        @functools.cache
        def claim() -> None:
            if folder is not None:
                stack.enter_context(locked(folder, kind))

        if folder is not None and (folder / SETTINGS).exists():
            claim()
        yield claim


def _use_sweep_folder(
    folder: Path, name: str, parameters: Mapping[str, Any], over: str, plans: Mapping[str, Plan]
) -> None:
    fixed = shown({key: readable(value) for key, value in sorted(parameters.items())})
    wanted = {"title": f"{name}, by {over}", "parameters": fixed}
    saved = wanted | read_settings(folder, "sweep")
    if any(saved[key] != value for key, value in wanted.items()):
        given = f", with {saved['parameters'] or 'no parameters'}"
        raise FileError(f"{folder} holds another sweep: {saved['title']}{given}. {ELSEWHERE}")
    for text, plan in plans.items():
        plan.use(folder / file_name(f"{over}={text}"))
    write_settings(folder, "sweep", wanted | {"values": list(plans)})


def _read_jobs(jobs: int | None, scheduler: str | None) -> int | None:
    if scheduler is not None and (jobs is not None or not isinstance(scheduler, str)):
        raise ValueError("Give either jobs, or the address of a scheduler as text.")
    if jobs == -1:
        from joblib import cpu_count

        return cpu_count()
    return None if jobs is None else check_count("jobs", jobs)


def _read_folder(out: str | os.PathLike[str] | None) -> Path | None:
    return None if out is None else Path(out).expanduser()


def _read_values(over: str, values: Iterable[Any]) -> dict[str, Any]:
    """The values by how they print. Those that differ and yet print alike are numbered."""
    if not isinstance(over, str) or isinstance(values, str) or not isinstance(values, Iterable):
        raise ValueError("A sweep is over one setting's name, and takes a list of its values.")
    listed = [to_python(value) for value in islice(values, MAX_VALUES + 1)]
    points: dict[str, Any] = {}
    alike: dict[str, set[Any]] = {}
    for value in listed:
        text = f"{value:.12g}" if isinstance(value, float) else without_addresses(str(value))
        same = alike.setdefault(text, set())
        same.add("a number" if type(value) in (int, float) else Identity.of({}, value).digest)
        points[text if len(same) == 1 else f"{text} ({len(same)})"] = value
    if not 0 < len(listed) <= MAX_VALUES or len(points) < len(listed):
        raise ValueError(f"A sweep over {over} needs from 1 to {MAX_VALUES:,} distinct values.")
    return points


def _write_results(
    folder: Path, results: Comparison | Sweep, page_of: Callable[[Any, Any], str], plans: Any
) -> None:
    for name in ("runs", "summary", "curves"):
        write_table(getattr(results, name), folder / f"{name}.csv")
    with atomic_write(folder / REPORT) as file:
        file.write(page_of(plans, results).encode(errors="backslashreplace"))
