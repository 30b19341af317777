"""An experiment: the methods and seeds of one comparison, and executing the runs that it lacks."""

import dataclasses
import logging
import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import islice, starmap
from pathlib import Path
from typing import Any

import numpy as np

from bellmark.inputs.methods import FACTORY, MethodSpec, add_baselines, prepare_method, read_methods
from bellmark.inputs.problems import open_problem
from bellmark.running import executors
from bellmark.running.batches import CLUSTER_WORKERS, agent_class, merge_seeds
from bellmark.running.fingerprints import Identity, is_literal, method_identity, problem_identity
from bellmark.running.folder import ResultsFolder
from bellmark.running.run import Job, Run, RunFailure, execute_job
from bellmark.running.scorer import ProblemSummary, Scorer
from mdp import PolicyError, TabularPolicy, as_policy
from mdp._utils.arrays import Array
from mdp._utils.checks import check_count
from mdp._utils.keywords import check_names
from mdp._utils.processes import count_cores
from mdp._utils.progress import Progress
from mdp.errors import printable
from mdp.training.registry import DEEP, EXACT, method_named, method_of_agent

MAX_SEEDS = MAX_POINTS = 10_000
DEFAULT_EPISODES = 100
Work = list[tuple[Job, list["Experiment"]]]  # Each job, with the experiments that need it.

log = logging.getLogger("bellmark")


@dataclasses.dataclass(frozen=True)
class RunRecords:
    """The runs of a comparison, from an Experiment or a results folder. Tables are made from this.

    Attributes:
        seeded: For each method in order, whether its policy depends on the seed.
        runs: By method and seed. An interrupted comparison lacks some.
        random: The name of the row that plays uniformly at random.
    """

    problem: ProblemSummary
    seeded: dict[str, bool]
    seeds: tuple[int, ...]
    runs: Mapping[tuple[str, int], Run | RunFailure]
    random: str

    def is_deterministic(self, name: str) -> bool:
        """Whether a method's score is exact and independent of the seed."""
        runs = self.finished(name).values()
        return not self.seeded[name] and all(run.metrics["exact"] for run in runs)

    def finished(self, name: str) -> dict[int, Run]:
        """A method's successful runs, by seed."""
        runs = {seed: self.runs.get((name, seed)) for seed in self.seeds}
        return {seed: run for seed, run in runs.items() if isinstance(run, Run)}

    def training_values(self, name: str) -> Array:
        """The value at every point of a method's learning curves."""
        curves = [run.arrays["curve"][:, 2] for run in self.finished(name).values()]
        return np.concatenate([[], *(curve for curve in curves if len(curve) > 1)])


@dataclasses.dataclass(frozen=True)
class Study:
    """The arguments of `compare` that define an experiment, apart from its problem."""

    methods: Any
    steps: Any = None
    seeds: Any = 1
    discount: Any = None
    horizon: Any = None
    settings: Any = None
    parameters: Mapping[str, Any] | None = None
    episodes: int | None = None
    points: int | None = None


class Experiment:
    """The methods and seeds of one comparison, and the runs that it has so far.

    The constructor checks every argument, and neither trains nor writes anything. `solved` is
    the scorer of another experiment on the same problem, whose optimum need not be found again.
    """

    def __init__(self, given: Any, study: Study, solved: Scorer | None = None) -> None:
        if solved is None:
            opened = open_problem(given, discount=study.discount, parameters=study.parameters)
            problem = opened.with_horizon(study.horizon)
        else:
            problem = solved.problem
        steps = None if study.steps is None else check_count("steps", study.steps)
        episodes = DEFAULT_EPISODES if study.episodes is None else study.episodes
        episodes, settings = check_count("episodes", episodes), study.settings or {}
        points = None if study.points is None else check_count("points", study.points, least=2)
        if (points or 0) > MAX_POINTS:
            raise ValueError(f"A curve has at most {MAX_POINTS:,} points, not {points:,}.")
        self.seeds = _read_seeds(study.seeds)
        rows = add_baselines(read_methods(study.methods), problem)
        if not isinstance(settings, Mapping) or not all(
            isinstance(each, Mapping) for each in settings.values()
        ):
            raise ValueError('settings go by method, as in {"dqn": {"step_size": 0.001}}.')
        check_names(settings, rows, owner="The comparison", kind="method")
        for kind in rows.values():
            if isinstance(kind, str):
                method_named(kind)  # A misspelt name is refused before any slow import.
        self.methods = [
            prepare_method(name, method, problem, settings.get(name, {}), steps)
            for name, method in rows.items()
        ]
        solve_settings = next((row.settings for row in self.methods if row.kind == "solve"), {})
        if solved is None or solved.solve_settings not in (None, solve_settings):
            solved = Scorer(problem, episodes, points).solved(**solve_settings)
        self.scorer = solved
        self.runs: dict[tuple[str, int], Run | RunFailure] = {}
        self.folder: ResultsFolder | None = None

    def open_folder(self, path: Path) -> None:
        """Store the runs in a folder. One that holds another experiment is refused."""
        folder = ResultsFolder(path)
        self.check_problem(folder)
        for method in self.methods:
            verify = partial(self._runs_match, folder, method)
            folder.check_method(method.name, method_identity(method), verify)
        self.folder = folder

    def check_problem(self, folder: ResultsFolder) -> None:
        """Refuse a folder whose runs are of another problem."""
        folder.check_problem(self._problem_identity(), partial(self._scores_match, folder))

    def write_settings(self) -> None:
        """Record the experiment in its folder, if it has one."""
        if self.folder is not None:
            methods = {method.name: method_identity(method) for method in self.methods}
            description = self.scorer.summary.to_json()
            self.folder.write_settings(self._problem_identity(), methods, description)

    def missing_jobs(self) -> list[Job]:
        """Load the folder's finished runs, and return a job for each method that lacks some."""
        jobs, folder = [], self.folder
        for method in self.methods:
            for seed in self.seeds:
                if folder and (run := folder.find_run(method.name, seed)):
                    self.runs[method.name, seed] = run
            if missing := [seed for seed in self.seeds if (method.name, seed) not in self.runs]:
                jobs.append(Job(method, tuple(missing), saves_policy=folder is not None))
        if folder and jobs:
            folder.check_version()
        if folder and self.runs:
            done, total = len(self.runs), len(self.methods) * len(self.seeds)
            log.info(printable(f"{folder.path} already holds {done} of the {total} runs."))
        return jobs

    def add_run(self, name: str, seed: int, run: Run | RunFailure) -> None:
        """Record a run's result, and store it if it succeeded."""
        if isinstance(run, Run):
            if self.folder is not None:
                self.folder.save_run(name, seed, run)
            run = dataclasses.replace(run, policy_files={})
        self.runs[name, seed] = run

    @property
    def records(self) -> RunRecords:
        """The runs so far, with what the tables need to know of them."""
        seeded = {method.name: method.seeded for method in self.methods}
        random = next(method.name for method in self.methods if method.kind == "random")
        return RunRecords(self.scorer.summary, seeded, self.seeds, self.runs, random)

    def will_be_exact(self) -> bool:
        """Whether every score is known, before any training, to be exact."""
        problem = self.scorer.problem

        def is_exact(method: MethodSpec) -> bool:
            if method.family == EXACT:
                return True
            if method.kind == FACTORY and not _is_built_in_agent(method.source):
                return False  # To see its policy, it must be called, and it may train by itself.
            try:
                return self.scorer.is_exact(as_policy(method.build(problem, 0), problem.given))
            except (ValueError, TypeError):  # Its runs will report the error.
                return False

        return problem.model is not None and all(map(is_exact, self.methods))

    def was_exact(self) -> bool:
        """Whether every run has finished, with an exact score."""
        return all(isinstance(run, Run) and run.metrics["exact"] for run in self.runs.values())

    def _problem_identity(self) -> Identity:
        scorer = self.scorer
        facts = {
            "objective": scorer.objective,
            "episodes": scorer.episodes,
            "points": scorer.points,
        }
        return problem_identity(scorer.problem.given, {key: x for key, x in facts.items() if x})

    def _scores_match(self, folder: ResultsFolder) -> bool:
        """Whether the stored scores are this problem's: the optimum, random's and every table's."""
        scorer, model, matches = self.scorer, self.scorer.problem.model, []
        for name, entry in folder.settings["methods"].items():
            seed = folder.seeds(name)[0]
            run = folder.read_run(name, seed)
            value, table = run.metrics["value"], run.arrays.get("table")
            # Each version's optimum is known only to within its error bound.
            slack = scorer.optimum.tolerance + 2 * np.nan_to_num(scorer.optimum.error_bound)
            matches.append(_agree(scorer.optimum.regret(value), run.metrics["regret"], slack))
            if entry["facts"]["method"] == "random":
                random = prepare_method(name, "random", scorer.problem, {}, None)
                matches.append(self._reproduces(random, seed, run))
            elif table is not None and run.metrics["exact"]:
                try:
                    score = scorer.evaluate(TabularPolicy(table, model=model), seed)
                except PolicyError:
                    return False
                matches.append(_agree(score.mean, value))
        return all(matches)

    def _runs_match(self, folder: ResultsFolder, method: MethodSpec) -> bool:
        """Whether the runs stored under a method's name, with the same facts, are its own."""
        if method.registered and all(map(is_literal, method.settings.values())):
            return True  # Its facts describe it completely.
        seeds = folder.seeds(method.name)
        log.info(printable(f"Running {method.name} again, to check the stored runs against it."))
        for seed in seeds:
            run = folder.read_run(method.name, seed)
            if not self._reproduces(method, seed, run):
                return False
            if len(run.arrays["curve"]) > 1:  # One whole learning curve is evidence enough.
                break
        return True

    def _reproduces(self, method: MethodSpec, seed: int, stored: Run) -> bool:
        """Whether a new run has the stored one's value at every point of its curve."""
        [run] = execute_job(self.scorer, Job(method, (seed,), saves_policy=False))
        if isinstance(run, RunFailure):
            log.error(printable(f"{method.name} failed on seed {seed}. {run.message}", keep="\n"))
            return False
        new, old = ([*each.arrays["curve"][:, 2], each.metrics["value"]] for each in (run, stored))
        if stored.arrays["curve"][0, 0] > run.arrays["curve"][0, 0] == 0:
            new = new[1:]  # A curve in format 1 has no step 0.
        return len(new) == len(old) and _agree(new, old)


def _is_built_in_agent(factory: Any) -> bool:
    method = method_of_agent(getattr(factory, "__name__", ""))
    return method is not None and method.load() is factory


def _agree(new: Any, stored: Any, slack: float = 0.0) -> bool:
    """Whether scores are equal but for the error of a linear solve, and `slack`."""
    return bool(np.allclose(new, stored, rtol=1e-7, atol=slack, equal_nan=True))


def _read_seeds(seeds: Any) -> tuple[int, ...]:
    if isinstance(seeds, str) or not isinstance(seeds, Iterable):
        seeds = range(check_count("seeds", seeds))
    listed = tuple(check_count("each seed", x, least=0) for x in islice(seeds, MAX_SEEDS + 1))
    if not 0 < len(listed) <= MAX_SEEDS:
        raise ValueError(f"A comparison takes from 1 to {MAX_SEEDS:,} seeds.")
    if len(set(listed)) < len(listed):
        raise ValueError(f"A repeated seed would count as new evidence: {list(listed)}.")
    return listed


def run_experiments(
    experiments: Sequence[Experiment],
    jobs: int | None,
    scheduler: str | None,
    progress: bool | None,
) -> None:
    """Execute every run that the experiments lack, recording each as it finishes."""
    rows = _distinct_rows(experiments)
    for experiment in experiments:
        experiment.write_settings()
    if jobs is None:  # Only a deep agent's runs are long enough to gain from another process.
        jobs = min(count_cores(), sum(len(x.seeds) for x, _ in rows if x.method.family == DEEP))
    work = _split_seeds(rows, jobs if scheduler is None else CLUSTER_WORKERS)
    if jobs > 1:
        # Start the long runs first. joblib also restarts a worker that imports torch late.
        work.sort(key=lambda each: each[0].method.family != DEEP)
    tasks = [(needed_by[0].scorer, job) for job, needed_by in work]
    if scheduler is not None and tasks:
        results = executors.run_on_cluster(tasks, scheduler)
    elif jobs > 1 and len(tasks) > 1:
        results = executors.run_on_cores(tasks, min(jobs, len(tasks)))
    else:
        results = enumerate(starmap(execute_job, tasks))
    if progress is None and sys.stderr.isatty() and any(job.method.steps for job, _ in work):
        progress = True  # The first run may be long, so the bar does not wait for it.
    try:
        with Progress("compare", total=len(tasks), unit="job", show=progress) as bar:
            bar.update(0)
            for index, result in results:
                job, needed_by = work[index]
                _record_result(needed_by, job, result)
                bar.update(1, job.method.name)
    finally:
        for experiment in experiments:
            experiment.write_settings()


def _distinct_rows(experiments: Sequence[Experiment]) -> Work:
    """A job for each method's missing seeds. A sweep shares the rows that it does not vary."""
    rows: dict[Any, tuple[Job, list[Experiment]]] = {}
    for experiment in experiments:
        for job in experiment.missing_jobs():
            row = job.method.name, job.method.steps, Identity.of({}, job.method.settings).digest
            key = id(experiment.scorer.problem), row, job.seeds
            rows.setdefault(key, (job, []))[1].append(experiment)
    return list(rows.values())


def _split_seeds(rows: Work, workers: int) -> Work:
    """A job for each seed that needs its own, or for a deep agent each batch of seeds."""
    batched = sum(agent_class(job.method) is not None for job, _ in rows)
    work: Work = []
    for row, needed_by in rows:
        jobs = [dataclasses.replace(row, seeds=(seed,)) for seed in row.seeds]
        if agent_class(row.method) is not None:
            # Rows differ in cost, so with two batches for each worker none waits long for the last.
            parts = 1 if workers == 1 else math.ceil(2 * workers / batched)
            jobs = merge_seeds(jobs, needed_by[0].scorer.problem, parts)
        work += [(job, needed_by) for job in (jobs if row.method.seeded else [row])]
    return work


def _record_result(
    experiments: list[Experiment], job: Job, result: list[Run | RunFailure] | RunFailure
) -> None:
    name = job.method.name
    runs = [result] * len(job.seeds) if isinstance(result, RunFailure) else result
    failed: dict[str, list[str]] = {}
    for seed, run in zip(job.seeds, runs, strict=True):
        if isinstance(run, RunFailure):
            failed.setdefault(run.message, []).append(str(seed))
        for experiment in experiments:
            experiment.add_run(name, seed, run)
    for message, seeds in failed.items():
        log.error(printable(f"{name} failed on seed {', '.join(seeds)}. {message}", keep="\n"))
