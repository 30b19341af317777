"""`load`: opening any file or results folder that Bellmark wrote."""

import dataclasses
import importlib
import math
import os
from pathlib import Path
from typing import Any

import mdp
from bellmark.inputs.methods import FACTORY
from bellmark.inputs.problems import GameProblem, NamedProblem, is_game, open_problem
from bellmark.inputs.saved_policies import POLICY_KINDS, open_policy, saved_agent_method
from bellmark.results.comparison import Comparison, Sweep, build_comparison, build_sweep
from bellmark.results.grid import Grid
from bellmark.running.experiment import Experiment, RunRecords, Study
from bellmark.running.folder import REPORT, SETTINGS, ResultsFolder, read_settings
from bellmark.running.scorer import ProblemSummary
from mdp import FileError, LinearDynamics
from mdp.io import kinds
from mdp.io.files import FilePath, expand_home
from mdp.io.loading import file_kind
from mdp.io.migrations import migrate_problem_summary
from mdp.training.checkpoints import reading
from mdp.training.registry import DEEP, METHODS


def load(path: FilePath, problem: Any = None) -> Any:
    """Open any file or results folder that Bellmark wrote. torch is imported only for a network.

    The result is an MDP, a POMDP, a Game, a policy, a Controller, an agent, a learned model of the
    dynamics, a Comparison or a Sweep. A folder gives every run that it holds, and is not changed.

    Args:
        problem: Anything that `compare` takes, or a game. A checkpoint then gives the agent, ready
            to continue learning; without it, a deep agent's gives its frozen policy. A policy is
            matched to the problem's labels, and a comparison's folder is checked against it.
    """
    if (folder := expand_home(path)).is_dir():
        return _load_folder(folder, problem)
    kind = file_kind(path)
    if kind == kinds.CHECKPOINT:
        return _load_agent(path, problem)
    if problem is not None:
        if kind not in (None, *POLICY_KINDS):
            raise FileError(f"{path} holds no policy or agent, so it takes no problem.")
        return open_policy(path, _open(problem))
    if kind in (kinds.POLICY, kinds.CONTROLLER):
        return mdp.load_policy(path)
    if kind == kinds.LINEAR_DYNAMICS:
        return LinearDynamics.load(path)
    if kind in (kinds.NETWORK_POLICY, kinds.MODEL_PLANNER, kinds.MLP_DYNAMICS):
        return importlib.import_module("deep").load(path)
    return mdp.load(path)


def _open(problem: Any) -> NamedProblem:
    return GameProblem(problem) if is_game(problem) else open_problem(problem)


def _load_agent(path: FilePath, problem: Any) -> Any:
    method = saved_agent_method(path)
    if problem is not None:
        is_name = isinstance(problem, str | os.PathLike)
        return method.load().load(path, _open(problem).given if is_name else problem)
    if method.family == DEEP:
        return importlib.import_module("deep").load(path)
    raise FileError(
        f"{path} holds a checkpoint of {method.name}, which needs the problem that it was trained "
        "on: bellmark.load(path, problem)."
    )


def _load_folder(path: Path, problem: Any) -> Comparison | Sweep:
    if not (path / SETTINGS).exists():
        raise FileError(f"{path} has no {SETTINGS}, so it is not the `out` of compare or sweep.")
    settings = read_settings(path, None)
    if settings["kind"] != "sweep":
        return _load_comparison(path, problem)
    if problem is not None:
        raise FileError(f"{path} holds a sweep, whose problem may vary, so it takes no problem.")
    with reading(path / SETTINGS):
        # An interrupted sweep has no runs for its later cells.
        grid = Grid.from_json(settings)
        started = [cell for cell in grid.cells if any(grid.folder(cell, path).glob("runs/*.npz"))]
    if not started:
        raise FileError(f"{path} holds no finished runs.")
    parts = tuple(_load_comparison(grid.folder(cell, path), None) for cell in started)
    return build_sweep(dataclasses.replace(grid, cells=started), parts, _report_in(path))


def _report_in(folder: Path) -> Path | None:
    return folder / REPORT if (folder / REPORT).exists() else None


def _load_comparison(path: Path, problem: Any) -> Comparison:
    with reading(path / SETTINGS):
        folder = ResultsFolder(path)
        methods = {name: x["facts"]["method"] for name, x in folder.settings["methods"].items()}
        runs = {(x, seed): folder.read_run(x, seed) for x in methods for seed in folder.seeds(x)}
        if not runs:
            raise FileError(f"{path} holds no finished runs.")
        entry = folder.settings["problem"]
        migrate_problem_summary(entry, [run.metrics for run in runs.values()], path / "runs.csv")
        summary = ProblemSummary.from_json(entry)
    if problem is not None:
        summary = _checked_summary(folder, problem, summary)
    seeded = {
        name: METHODS[kind].seeded if kind in METHODS else kind == FACTORY
        for name, kind in methods.items()
    }
    seeds = tuple(sorted({seed for _, seed in runs}))
    random = next((name for name, kind in methods.items() if kind == "random"), "")
    return build_comparison(RunRecords(summary, seeded, seeds, runs, random), (), _report_in(path))


def _checked_summary(folder: ResultsFolder, problem: Any, stored: ProblemSummary) -> ProblemSummary:
    """The summary of `problem`, which must be that of the folder's runs."""
    horizon, points = stored.horizon or math.inf, folder.settings["problem"]["facts"].get("points")
    study = Study(["random"], horizon=horizon, episodes=stored.episodes, points=points)
    experiment = Experiment(problem, study)
    experiment.check_problem(folder)
    if stored.optimum.is_pomdp:  # Its bounds depend on the search's settings.
        return stored
    return dataclasses.replace(experiment.scorer.summary, name=stored.name)
