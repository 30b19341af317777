"""`compare` and `sweep`: run several methods on a problem, and score them on one objective."""

import math
import os
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import nullcontext
from dataclasses import replace
from itertools import islice, product
from pathlib import Path
from typing import Any

from bellmark.formatting import format_settings
from bellmark.inputs.methods import read_methods
from bellmark.report.pages import comparison_page, sweep_page
from bellmark.results.comparison import Comparison, Sweep, build_comparison, build_sweep
from bellmark.results.grid import PROBLEM, SEVERAL_PROBLEMS, Cell, Grid, method_of
from bellmark.results.table import experiment_notes
from bellmark.running.experiment import Experiment, Study, run_experiments
from bellmark.running.fingerprints import Identity, to_readable, without_addresses
from bellmark.running.folder import (
    REPORT,
    USE_ANOTHER_FOLDER,
    ignores_time_limits,
    lock_folder,
    read_settings,
    write_settings,
    write_text,
)
from bellmark.running.scorer import Scorer
from mdp import FileError
from mdp._utils.checks import check_count
from mdp._utils.keywords import check_names, explains_keywords
from mdp._utils.processes import count_cores
from mdp.errors import warn
from mdp.io.files import expand_home
from mdp.io.frames import write_table
from mdp.models.labels import to_python

MAX_CELLS = 1_000


@explains_keywords
def compare(
    problem: Any,
    methods: Any,
    *,
    steps: int | Mapping[str, int] | None = None,
    seeds: int | Iterable[int] = 5,
    discount: float | Mapping[str, float] | None = None,
    horizon: float | Mapping[str, float] | None = None,
    out: str | os.PathLike[str] | None = None,
    jobs: int | None = None,
    settings: Mapping[str, Mapping[str, Any]] | None = None,
    parameters: Mapping[str, Any] | None = None,
    episodes: int | None = None,
    points: int | None = None,
    scheduler: str | None = None,
    progress: bool | None = None,
) -> Comparison | Sweep:
    """Run each method on each seed, and score them all on the problem's objective.

    Everything is checked before the first run. A run that fails is reported and the others go on.
    The numbers, seconds aside, do not depend on `jobs`, on `scheduler` or on interruptions.

    Args:
        problem: An MDP, an env, a function that makes either, a world's name, a file or a
            Gymnasium id. An id with a transition table becomes an MDP, at discount 0.99. A dict
            from names to problems gives a `Sweep` over them, with summaries across problems. Its
            `parameters` then go by those names, as `steps`, `discount` and `horizon` may.
        methods: A list of names, such as "solve" or "dqn"; or a dict from a row's name to such a
            name, a policy, or a factory `(problem, *, seed)`. An agent or a Stable-Baselines3
            model that a factory returns untrained is trained here. One that trains by itself may
            take `steps` and `report`. A random row is always added.
        steps: Each learner's budget. By default, one that suits the method.
        seeds: How many seeds, counted from 0, or a list of them.
        discount: The discount factor, in place of the problem's own.
        horizon: Counts only this many steps, which become a model's time limit. At discount 1 it
            is by default the model's time limit. math.inf means no limit.
        out: A folder for the runs, the policies and report.html. Runs that it already holds are
            not repeated, and one that holds results for other settings, or that another call
            is using, is refused.
        jobs: How many processes to use; -1 for one on each core. By default, deep agents use
            every core and other methods run in this process.
        settings: Keyword options by row, as in `{"dqn": {"step_size": 1e-3, "steps": 50_000}}`.
        parameters: Keyword options for the world, the env or the function that makes the problem.
        episodes: How many episodes give each sampled score; by default 100. It is no training
            budget. If it is given and no score is sampled, there is a warning.
        points: How many points a learning curve has, with step 0 and the last: by default 21 on an
            MDP, and otherwise 11.
        scheduler: The address of a Dask scheduler to run on.
    """
    study = Study(methods, steps, seeds, discount, horizon, settings, parameters, episodes, points)
    execute, folder = _executor(jobs, scheduler, progress, episodes), _read_folder(out)
    if isinstance(problem, Mapping):
        return _run_grid(problem, study, {}, execute, folder)
    experiment = Experiment(problem, _for_folder(study, folder))
    with lock_folder(folder, "comparison") if folder else nullcontext():
        if folder is not None:
            experiment.open_folder(folder)
        execute([experiment])
        return _summarize(experiment, folder)


@explains_keywords
def sweep(
    problem: Any,
    methods: Any,
    *,
    over: str | Mapping[str, Iterable[Any]],
    values: Iterable[Any] | None = None,
    steps: int | Mapping[str, int] | None = None,
    seeds: int | Iterable[int] = 5,
    discount: float | Mapping[str, float] | None = None,
    horizon: float | Mapping[str, float] | None = None,
    out: str | os.PathLike[str] | None = None,
    jobs: int | None = None,
    settings: Mapping[str, Mapping[str, Any]] | None = None,
    parameters: Mapping[str, Any] | None = None,
    episodes: int | None = None,
    points: int | None = None,
    scheduler: str | None = None,
    progress: bool | None = None,
) -> Sweep:
    """Compare the methods at each combination of some settings. The rest is as in `compare`.

    Args:
        over: A dict from each setting to its values. A setting is "discount", "steps", a parameter
            of the problem such as "slip", or a row's setting such as "dqn.step_size".
        values: Those of the one setting, if `over` is only its name.
        out: Each combination's runs go in a folder of their own inside this one.
    """
    if not over or (isinstance(over, Mapping) and values is not None):
        raise ValueError('A sweep takes over={"setting": [values], ...}, or one name and values=.')
    listed = over.items() if isinstance(over, Mapping) else [(over, values)]
    axes = {key: _read_values(key, each) for key, each in listed}
    study = Study(methods, steps, seeds, discount, horizon, settings, parameters, episodes, points)
    execute = _executor(jobs, scheduler, progress, episodes)
    return _run_grid(problem, study, axes, execute, _read_folder(out))


def _for_folder(study: Study, folder: Path | None) -> Study:
    """The call that made a folder in format 1 keeps its objective, and so still reports."""
    keeps_objective = study.horizon is None and folder and ignores_time_limits(folder)
    return replace(study, horizon=math.inf) if keeps_objective else study


def _for_problem(study: Study, name: str, names: Collection[str]) -> Study:
    """Choose one problem's value of each argument that goes by problem."""
    own: dict[str, Any] = {}
    for key in ("steps", "discount", "horizon", "parameters"):
        if isinstance(given := getattr(study, key), Mapping):
            check_names(given, names, owner=f"With several problems, {key}", kind="problem")
            own[key] = given.get(name)
    return replace(study, **own)


def _with_swept(study: Study, key: str, value: Any) -> Study:
    """Set the value of one axis of a sweep."""
    row, _, name = key.rpartition(".")
    settings, parameters = study.settings or {}, study.parameters or {}
    own = {"steps": study.steps, "discount": study.discount}
    fixed = settings.get(row, {}) if row else {**own, **parameters}
    if fixed.get(name) is not None:
        raise ValueError(f"{key} is both swept and set to {fixed[name]!r}. Keep one of the two.")
    if row:
        check_names([row], study.methods, owner="The comparison", kind="method")
        return replace(study, settings={**settings, row: {**fixed, name: value}})
    if key in own:
        return replace(study, **{key: value})
    return replace(study, parameters={**parameters, key: value})


def _run_grid(
    problem: Any,
    study: Study,
    axes: dict[str, dict[str, Any]],
    execute: Callable[[list[Experiment]], None],
    folder: Path | None,
) -> Sweep:
    """Run a comparison for each combination of the axes and, if there are several, the problems."""
    if several := isinstance(problem, Mapping):
        if not problem or PROBLEM in axes or not all(isinstance(x, str) and x for x in problem):
            raise ValueError('Several problems go in a dict, as in {"lake": "FrozenLake-v1", ...}.')
        axes = {PROBLEM: {name: name for name in problem}} | axes
    if (count := math.prod(map(len, axes.values()))) > MAX_CELLS:
        raise ValueError(f"A sweep has at most {MAX_CELLS:,} combinations, not {count:,}.")
    grid = Grid(SEVERAL_PROBLEMS if several else "", axes, list(product(*axes.values())))
    study = replace(_for_folder(study, folder), methods=read_methods(study.methods))
    experiments = _experiments_of(grid, problem, study)
    if not several:
        fixed = {key: to_readable(x) for key, x in sorted((study.parameters or {}).items())}
        name = experiments[0].scorer.problem.title
        grid = replace(grid, name=name, parameters=format_settings(fixed))
    with lock_folder(folder, "sweep") if folder else nullcontext():
        if folder is not None:
            _open_sweep_folder(folder, grid, experiments)
        execute(experiments)
        # Each of several problems has its own report, with the states where agents go wrong.
        parts = tuple(
            _summarize(each, each.folder.path if each.folder and grid.only_problems else None)
            for each in experiments
        )
        result = build_sweep(grid, parts, folder and folder / REPORT)
        if folder is not None:
            _write_tables(result, folder)
            write_text(folder / REPORT, sweep_page(experiments, result))
    return result


def _experiments_of(grid: Grid, problem: Any, study: Study) -> list[Experiment]:
    """One for each cell. Those on one problem share the runs that their settings leave alone."""
    experiments, scorers = [], dict[Cell, Scorer]()
    for cell in grid.cells:
        texts, own, given = grid.texts(cell), study, problem
        key = tuple(text for x, text in texts.items() if not method_of(x) and x != "steps")
        if grid.has_problems:
            name = texts.pop(PROBLEM)
            own, given = _for_problem(own, name, problem), problem[name]
        for setting, text in texts.items():
            own = _with_swept(own, setting, grid.axes[setting][text])
        experiments.append(Experiment(given, own, scorers.get(key)))
        scorer = scorers.setdefault(key, experiments[-1].scorer)
        if grid.has_problems:
            scorer.problem.title = cell[0]
    return experiments


def _summarize(experiment: Experiment, folder: Path | None) -> Comparison:
    """An experiment's Comparison. Given a folder, write its tables and its report there."""
    notes, report = experiment_notes(experiment), folder and folder / REPORT
    comparison = build_comparison(experiment.records, notes, report)
    if folder is not None:
        _write_tables(comparison, folder)
        write_text(folder / REPORT, comparison_page(experiment, comparison))
    return comparison


def _open_sweep_folder(folder: Path, grid: Grid, experiments: list[Experiment]) -> None:
    saved = grid.to_json() | read_settings(folder, "sweep")
    if any(saved[key] != grid.to_json()[key] for key in ("title", "parameters")):
        given = f", with {saved['parameters'] or 'no parameters'}"
        raise FileError(
            f"{folder} holds another sweep: {saved['title']}{given}. {USE_ANOTHER_FOLDER}"
        )
    for cell, experiment in zip(grid.cells, experiments, strict=True):
        experiment.open_folder(grid.folder(cell, folder))
    cells = list(dict.fromkeys([*Grid.from_json(saved).cells, *grid.cells]))
    old = {"format": 1} if ignores_time_limits(folder) else {}
    write_settings(folder, "sweep", replace(grid, cells=cells).to_json() | old)


def _executor(
    jobs: int | None, scheduler: str | None, progress: bool | None, episodes: int | None
) -> Callable[[list[Experiment]], None]:
    """Check where the runs are to go, and return a function that executes them there."""
    if scheduler is not None and (jobs is not None or not isinstance(scheduler, str)):
        raise ValueError("Give either jobs, or the address of a scheduler as text.")
    if jobs is not None:
        jobs = count_cores() if jobs == -1 else check_count("jobs", jobs)

    def execute(experiments: list[Experiment]) -> None:
        no_effect = (
            f"episodes={episodes} has no effect, since every score here is exact. It is the number "
            "of episodes in a sampled score. For a training budget, use steps."
        )
        foreseen = episodes is not None and all(each.will_be_exact() for each in experiments)
        if foreseen:
            warn(no_effect)
        run_experiments(experiments, jobs, scheduler, progress)
        # On a POMDP, or with a user's factory, only the runs show whether any score is sampled.
        if episodes is not None and not foreseen and all(each.was_exact() for each in experiments):
            warn(no_effect)

    return execute


def _read_folder(out: str | os.PathLike[str] | None) -> Path | None:
    return None if out is None else expand_home(out)


def _read_values(over: Any, values: Any) -> dict[str, Any]:
    """The swept values, keyed by their text. Distinct values that print alike are numbered."""
    if not isinstance(over, str) or isinstance(values, str) or not isinstance(values, Iterable):
        raise ValueError("A sweep takes each setting's name, and a list of its values.")
    given = [to_python(value) for value in islice(values, MAX_CELLS + 1)]
    by_text: dict[str, Any] = {}
    digests_by_text: dict[str, set[Any]] = {}
    for value in given:
        text = f"{value:.12g}" if isinstance(value, float) else without_addresses(str(value))
        digests = digests_by_text.setdefault(text, set())
        digests.add("a number" if type(value) in (int, float) else Identity.of({}, value).digest)
        by_text[text if len(digests) == 1 else f"{text} ({len(digests)})"] = value
    if not 0 < len(given) <= MAX_CELLS or len(by_text) < len(given):
        raise ValueError(f"A sweep over {over} needs from 1 to {MAX_CELLS:,} distinct values.")
    return by_text


def _write_tables(results: Comparison | Sweep, folder: Path) -> None:
    for name in ("runs", "summary", "curves"):
        write_table(getattr(results, name), folder / f"{name}.csv")
