"""A comparison that is checked and ready, and carrying out what it still lacks."""

import dataclasses
import logging
import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

from bellmark.problems import NamedProblem
from bellmark.rows import FIXED, prepare, read_methods, with_references
from bellmark.running import executors
from bellmark.running.executors import Failure
from bellmark.running.identities import Identity, problem_identity, row_identity
from bellmark.running.run import Job, Run, carry_out
from bellmark.running.scorer import Scorer
from bellmark.running.store import Store
from mdp import as_policy
from mdp._utils.checks import check_count
from mdp._utils.keywords import check_names
from mdp._utils.progress import Progress
from mdp.errors import printable
from mdp.training.registry import DEEP, method_named

MAX_SEEDS = 10_000

log = logging.getLogger("bellmark")


class Plan:
    """The rows and seeds of one comparison, and the runs that it has so far.

    Making one checks everything, and neither trains nor writes anything.
    """

    def __init__(
        self,
        problem: NamedProblem,
        methods: Any,
        *,
        settings: Mapping[str, Mapping[str, Any]],
        steps: int | None,
        seeds: int | Iterable[int],
        episodes: int,
    ) -> None:
        steps = None if steps is None else check_count("steps", steps)
        episodes = check_count("episodes", episodes)
        self.seeds = _read_seeds(seeds)
        rows = with_references(read_methods(methods), problem)
        _check_settings(settings, rows)
        for kind in rows.values():
            if isinstance(kind, str):
                method_named(kind)
        self.methods = [
            prepare(name, given, problem, settings.get(name, {}), steps)
            for name, given in rows.items()
        ]
        limits = next((row.settings for row in self.methods if row.kind == "solve"), {})
        self.scorer = Scorer.of(problem, episodes, limits)
        self.runs: dict[tuple[str, int], Run | Failure] = {}
        self.store: Store | None = None

    def use(self, folder: Path) -> None:
        """Keep the runs in a folder, unless it holds another experiment."""
        self.store = Store(folder, *self._identities(), self._scores_the_same)

    def describe(self) -> None:
        """Record the settings in the folder, if there is one."""
        if self.store is not None:
            self.store.describe(self.scorer.problem.name, *self._identities())

    def keep(self, name: str, seed: int, run: Run | Failure) -> None:
        """Take a run's result."""
        if isinstance(run, Run):
            if self.store is not None:
                self.store.save(name, seed, run)
            run = dataclasses.replace(run, policy_files={})
        self.runs[name, seed] = run

    def finished(self, name: str) -> dict[int, Run]:
        """A method's successful runs, by seed."""
        runs = {seed: self.runs.get((name, seed)) for seed in self.seeds}
        return {seed: run for seed, run in runs.items() if isinstance(run, Run)}

    def _scores_the_same(self, name: str, seed: int, run: Run) -> bool:
        """Whether a row is a finished policy that earns just what this run did."""
        method = next(method for method in self.methods if method.name == name)
        if method.kind != FIXED:
            return False
        policy = as_policy(method.subject, self.scorer.problem.given)
        value = self.scorer.measure(policy, seed).mean
        return math.isclose(value, run.figures["value"], rel_tol=1e-9)

    def _identities(self) -> tuple[Identity, dict[str, Identity]]:
        scorer = self.scorer
        facts = {"objective": scorer.objective, "episodes": scorer.episodes}
        problem = problem_identity(scorer.problem.given, facts)
        return problem, {method.name: row_identity(method) for method in self.methods}


def _read_seeds(seeds: int | Iterable[int]) -> tuple[int, ...]:
    counted = isinstance(seeds, str) or not isinstance(seeds, Iterable)
    given: Any = range(check_count("seeds", seeds)) if counted else seeds
    if not 0 < len(given) <= MAX_SEEDS:
        raise ValueError(f"A comparison takes from 1 to {MAX_SEEDS:,} seeds, not {len(given):,}.")
    listed = tuple(check_count("each seed", seed, least=0) for seed in given)
    if len(set(listed)) < len(listed):
        raise ValueError(f"A repeated seed would count as new evidence: {list(listed)}.")
    return listed


def _check_settings(settings: Mapping[str, Any], rows: dict[str, Any]) -> None:
    if not isinstance(settings, Mapping) or not all(
        isinstance(each, Mapping) for each in settings.values()
    ):
        raise ValueError('settings go by method, as in {"dqn": {"step_size": 0.001}}.')
    check_names(settings, rows, owner="The comparison", kind="method")


def complete(
    plans: Sequence[Plan], *, jobs: int | None, scheduler: str | None, progress: bool | None
) -> None:
    """Do every run that the plans lack, keeping each as it finishes."""
    work = _distinct_work(plans)
    for plan in plans:
        plan.describe()
    jobs = _default_jobs([job for job, _ in work]) if jobs is None else jobs
    if jobs > 1:
        # Long runs first. Also, joblib restarts a worker that grows late, as by importing torch.
        work.sort(key=lambda each: each[0].method.family != DEEP)
    tasks = [(carry_out, waiting[0].scorer, job) for job, waiting in work]
    if scheduler is not None and tasks:
        results = executors.on_cluster(tasks, scheduler)
    elif jobs > 1 and len(tasks) > 1:
        results = executors.on_cores(tasks, min(jobs, len(tasks)))
    else:
        results = executors.in_this_process(tasks)
    if progress is None and sys.stderr.isatty() and any(job.method.steps for job, _ in work):
        progress = True  # The first run may be long, so the bar does not wait for it.
    try:
        with Progress("compare", total=len(tasks), unit="job", show=progress) as bar:
            bar.update(0)
            for index, result in results:
                job, waiting = work[index]
                _keep(waiting, job, result)
                bar.update(1, job.method.name)
    finally:
        for plan in plans:
            plan.describe()


def _distinct_work(plans: Sequence[Plan]) -> list[tuple[Job, list[Plan]]]:
    """Each job, with the plans that wait for it: a sweep does not repeat what it does not vary."""
    work: dict[Any, tuple[Job, list[Plan]]] = {}
    for plan in plans:
        for job in _jobs(plan):
            row = job.method.name, job.method.steps, _digest(job.method.settings)
            work.setdefault((id(plan.scorer.problem), row, job.seeds), (job, []))[1].append(plan)
    return list(work.values())


def _digest(settings: dict[str, Any]) -> str:
    return Identity.of({}, settings).digest


def _jobs(plan: Plan) -> list[Job]:
    """Take up the folder's finished runs, and return the work that is left."""
    jobs = []
    for method in plan.methods:
        for seed in plan.seeds:
            if plan.store and (run := plan.store.load(method.name, seed)):
                plan.runs[method.name, seed] = run
        missing = tuple(seed for seed in plan.seeds if (method.name, seed) not in plan.runs)
        groups = [(seed,) for seed in missing] if method.seeded else [missing]
        jobs += [Job(method, seeds, plan.store is not None) for seeds in groups if seeds]
    if plan.store and jobs:
        plan.store.check_can_grow()
    if plan.store and plan.runs:
        total = len(plan.methods) * len(plan.seeds)
        log.info(
            printable(f"{plan.store.folder} already holds {len(plan.runs)} of the {total} runs.")
        )
    return jobs


def _default_jobs(jobs: list[Job]) -> int:
    """Starting a worker takes seconds, which only deep runs repay."""
    from joblib import cpu_count

    return min(cpu_count(), sum(job.method.family == DEEP for job in jobs))


def _keep(plans: list[Plan], job: Job, result: list[Run] | Failure) -> None:
    name = job.method.name
    if isinstance(result, Failure):
        seeds = ", ".join(map(str, job.seeds))
        log.error(printable(f"{name} failed on seed {seeds}. {result.message}", keep="\n"))
    for plan, (index, seed) in product(plans, enumerate(job.seeds)):
        plan.keep(name, seed, result if isinstance(result, Failure) else result[index])
