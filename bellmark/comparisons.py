"""`compare` and `sweep`: run several methods on one problem, and score them on one objective."""

import functools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from bellmark.formatting import format_settings
from bellmark.inputs.methods import read_methods
from bellmark.inputs.problems import NamedProblem, open_problem, with_parameters
from bellmark.report.pages import comparison_page, sweep_page
from bellmark.results.comparison import Comparison, Sweep, build_comparison, build_sweep
from bellmark.results.table import experiment_notes
from bellmark.running.experiment import Experiment, run_experiments
from bellmark.running.fingerprints import Identity, to_readable, without_addresses
from bellmark.running.folder import (
    REPORT,
    SETTINGS,
    USE_ANOTHER_FOLDER,
    file_name,
    lock_folder,
    read_settings,
    write_settings,
)
from mdp import FileError
from mdp._utils.checks import check_count
from mdp._utils.keywords import check_names, explains_keywords
from mdp._utils.processes import count_cores
from mdp.io.files import atomic_write, expand_home
from mdp.io.frames import write_table
from mdp.models.labels import to_python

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
    with _folder_lock(folder, "comparison") as lock:
        experiment = Experiment(
            open_problem(problem, discount=discount, parameters=parameters),
            methods,
            settings=settings or {},
            steps=steps,
            seeds=seeds,
            episodes=episodes,
        )
        if folder is not None:
            lock()
            experiment.open_folder(folder)
        run_experiments([experiment], jobs=jobs, scheduler=scheduler, progress=progress)
        comparison = _summarize(experiment, folder and folder / REPORT)
        if folder is not None:
            _write_results(folder, comparison, comparison_page, experiment)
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
    by_text, settings, parameters = _read_values(over, values), settings or {}, parameters or {}
    row, _, key = over.rpartition(".")
    check_names([row] if row else [], rows, owner="The comparison", kind="method")
    fixed = settings.get(row, {}) if row else {"steps": steps, "discount": discount, **parameters}
    if fixed.get(key) is not None:
        raise ValueError(f"{over} is both swept and set to {fixed[key]!r}. Keep one of the two.")

    def open_with(**change: Any) -> NamedProblem:
        return open_problem(problem, discount=discount, parameters={**parameters, **change})

    with _folder_lock(folder, "sweep") as lock:
        # Experiments on the same problem object share the runs that the setting does not affect.
        shared = open_with() if row or over == "steps" else None
        experiments = [
            Experiment(
                shared or open_with(**{key: value}),
                rows,
                settings={**settings, row: {**fixed, key: value}} if row else settings,
                steps=value if over == "steps" else steps,
                seeds=seeds,
                episodes=episodes,
            )
            for value in by_text.values()
        ]
        name = experiments[0].scorer.problem.title
        if folder is not None:
            lock()
            _open_sweep_folder(
                folder, name, parameters, over, dict(zip(by_text, experiments, strict=True))
            )
        run_experiments(experiments, jobs=jobs, scheduler=scheduler, progress=progress)
        title = f"{with_parameters(name, parameters)}, by {over}"
        parts = tuple(_summarize(experiment, None) for experiment in experiments)
        result = build_sweep(title, over, by_text, parts, folder and folder / REPORT)
        if folder is not None:
            _write_results(folder, result, sweep_page, experiments)
    return result


def _summarize(experiment: Experiment, report: Path | None) -> Comparison:
    return build_comparison(experiment.records, experiment_notes(experiment), report)


@contextmanager
def _folder_lock(folder: Path | None, kind: str) -> Iterator[Callable[[], None]]:
    """Yield a function that locks the folder for the rest of the block.

    A folder that holds results is locked at once. A new one is created and locked only after the
    arguments have been checked.
    """
    with ExitStack() as stack:

        @functools.cache
        def lock() -> None:
            if folder is not None:
                stack.enter_context(lock_folder(folder, kind))

        if folder is not None and (folder / SETTINGS).exists():
            lock()
        yield lock


def _open_sweep_folder(
    folder: Path,
    name: str,
    parameters: Mapping[str, Any],
    over: str,
    experiments: Mapping[str, Experiment],
) -> None:
    fixed = format_settings({key: to_readable(value) for key, value in sorted(parameters.items())})
    wanted = {"title": f"{name}, by {over}", "parameters": fixed}
    saved = wanted | read_settings(folder, "sweep")
    if any(saved[key] != value for key, value in wanted.items()):
        given = f", with {saved['parameters'] or 'no parameters'}"
        raise FileError(
            f"{folder} holds another sweep: {saved['title']}{given}. {USE_ANOTHER_FOLDER}"
        )
    for text, experiment in experiments.items():
        experiment.open_folder(folder / file_name(f"{over}={text}", folder))
    values = list(dict.fromkeys([*saved.get("values", ()), *experiments]))
    write_settings(folder, "sweep", wanted | {"values": values})


def _read_jobs(jobs: int | None, scheduler: str | None) -> int | None:
    if scheduler is not None and (jobs is not None or not isinstance(scheduler, str)):
        raise ValueError("Give either jobs, or the address of a scheduler as text.")
    if jobs == -1:
        return count_cores()
    return None if jobs is None else check_count("jobs", jobs)


def _read_folder(out: str | os.PathLike[str] | None) -> Path | None:
    return None if out is None else expand_home(out)


def _read_values(over: str, values: Iterable[Any]) -> dict[str, Any]:
    """The swept values, keyed by their text. Distinct values that print alike are numbered."""
    if not isinstance(over, str) or isinstance(values, str) or not isinstance(values, Iterable):
        raise ValueError("A sweep is over one setting's name, and takes a list of its values.")
    given = [to_python(value) for value in islice(values, MAX_VALUES + 1)]
    by_text: dict[str, Any] = {}
    digests_by_text: dict[str, set[Any]] = {}
    for value in given:
        text = f"{value:.12g}" if isinstance(value, float) else without_addresses(str(value))
        digests = digests_by_text.setdefault(text, set())
        digests.add("a number" if type(value) in (int, float) else Identity.of({}, value).digest)
        by_text[text if len(digests) == 1 else f"{text} ({len(digests)})"] = value
    if not 0 < len(given) <= MAX_VALUES or len(by_text) < len(given):
        raise ValueError(f"A sweep over {over} needs from 1 to {MAX_VALUES:,} distinct values.")
    return by_text


def _write_results(
    folder: Path,
    results: Comparison | Sweep,
    render_page: Callable[[Any, Any], str],
    experiments: Any,
) -> None:
    for name in ("runs", "summary", "curves"):
        write_table(getattr(results, name), folder / f"{name}.csv")
    with atomic_write(folder / REPORT) as file:
        file.write(render_page(experiments, results).encode(errors="backslashreplace"))
