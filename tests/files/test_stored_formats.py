"""What a release stored opens in this version, and behaves as it did then.

`python -m tests.files.test_stored_formats` writes the folder of a new format version. Until
that version is released, `--replace` writes it again.
"""

import json
import shutil
import sys
from collections import namedtuple
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

import bellmark
import deep
from bellmark import compare, sweep, tournament
from mdp import (
    MDP,
    POMDP,
    Experience,
    FileError,
    LinearDynamics,
    as_policy,
    estimate_model,
    evaluate,
    from_simulator,
    load,
    load_policy,
    worlds,
)
from mdp.io.archive import FORMAT_VERSION
from mdp.training.registry import DEEP, METHODS
from planners import DynaQ, QLearning, solve

HERE = Path(__file__).parent
TABULAR = {name: x.load() for name, x in METHODS.items() if x.steps and x.family != DEEP}
CONTINUOUS = ("ddpg", "td3", "sac", "learned_mpc", "deep_dyna")
COMPARISON = {"methods": ["solve", "sarsa"], "steps": 40, "seeds": 2}
STEPS = 30
STUDIES = ("several", "sweep")
LOG = [("a", "go", 1, "a"), ("a", "go", 3, "a"), ("a", "go", 0, "b"), ("a", "stay", 0, "a")]


def problem_for(name, folder):
    if name == "self_play":
        return load(folder / "game.npz")
    if name in ("recurrent", "patches"):
        return load(folder / ("pomdp.npz" if name == "recurrent" else "pictures.npz"))
    return worlds.linear_quadratic() if name in CONTINUOUS else load(folder / "model.npz")


def checkpoint(name, folder):
    path, problem = folder / f"{name}.checkpoint.npz", problem_for(name, folder)
    if name in TABULAR:
        return TABULAR[name].load(path, problem)
    teacher = {"teacher": load(folder / "policy.npz")} if name == "behavior_cloning" else {}
    return deep.load(path, problem, **teacher)


def prediction(model):
    parts = model.mean_step(np.ones((1, 2)), np.ones((1, 1)), None)
    return np.hstack([part.ravel() for part in parts]).tolist()


def behaviour(file, folder):
    """Numbers that depend on what the file holds, and on no random stream."""
    name, kind, _ = file.split(".")
    if kind == "dynamics":
        return prediction((LinearDynamics if name == "linear" else deep).load(folder / file))
    agent = checkpoint(name, folder) if kind == "checkpoint" else deep.load(folder / file)
    numbers = [agent.steps, *agent.metrics["return"]] if kind == "checkpoint" else []
    if name == "learned_mpc":
        return numbers + prediction(agent.dynamics)
    if name == "self_play" and kind == "policy":
        result = tournament(problem_for(name, folder), {"old": folder / file, "coin": "random"})
        return result.ranking.loc["old", ["steps", "value", "regret"]].astype(float).tolist()
    if name == "self_play":
        return numbers + agent.values([0, 1]).tolist()
    if name == "recurrent":
        play = agent.new_episode(rng=0)
        play(0)
        return numbers + np.ravel(play.memory).tolist()
    if name == "patches":
        picture = np.full((1, 4, 4, 1), 9, np.uint8)
        seen = agent.q_values(picture) if kind == "checkpoint" else agent(picture[0])
        return numbers + np.ravel(seen).tolist()
    if name in CONTINUOUS:
        return numbers + np.ravel(agent(np.ones(2))).tolist()
    if name.startswith("linear_"):
        return numbers + agent.weights.ravel().tolist()
    if hasattr(agent, "q_values"):
        numbers += agent.q_values([0, 1]).ravel().tolist()
    return [*numbers, evaluate(agent, problem_for(name, folder)).mean]


def expected(folder):
    return json.loads((folder / "expected.json").read_text("utf-8"))


FOLDERS = sorted(path.parent for path in HERE.glob("format*/expected.json"))
FILES = [
    pytest.param(folder, file, id=f"{folder.name}/{file}")
    for folder in FOLDERS
    for file in expected(folder)["files"]
]


def test_every_format_version_has_its_folder():
    assert [each.name for each in FOLDERS] == [f"format{n + 1}" for n in range(FORMAT_VERSION)]


@pytest.mark.parametrize("folder", FOLDERS)
def test_a_model_and_its_policy(folder):
    model, policy = load(folder / "model.npz"), load(folder / "policy.npz")
    assert (model.discount, model.time_limit, model.grid.text()) == (0.9, 20, "S . G")
    assert model.state_labels == policy.state_labels == [(0, 0), (0, 1), (0, 2)]
    assert model.action_labels == policy.action_labels == ["up", "right", "down", "left"]
    assert model.rewards[1] == pytest.approx([0.1, 0.8, 0.1, 0])
    assert (model.start.tolist(), model.features.tolist()) == ([1, 0, 0], [[0], [1], [2]])
    assert policy.actions.tolist() == [1, 1, -1]


@pytest.mark.parametrize("folder", FOLDERS[1:])
def test_measures_groups_fields_and_observations(folder):
    model = load(folder / "measured.npz")
    assert [state.stage for state in model.state_labels] == [0, 1]
    assert model.measures["qaly"].tolist() == [[1], [0.5]]
    assert (model.rewards.tolist(), model.groups["ill"].tolist()) == ([[-3], [-3]], [False, True])
    assert load(folder / "pictures.npz").observations[1].tolist() == [[[100]] * 4] * 4
    explored = load(folder / "explored.npz")
    assert solve(explored).start_value == pytest.approx(0.542026, abs=1e-6)
    assert explored.observations.space.n == 16


@pytest.mark.parametrize("folder", FOLDERS[1:])
def test_a_pomdp_its_controller_and_a_game(folder):
    tiger, controller = load(folder / "pomdp.npz"), load(folder / "controller.npz")
    assert evaluate(controller, tiger).mean == pytest.approx(19.3714, abs=1e-3)
    assert solve(load(folder / "game.npz")).start_value == pytest.approx(
        solve(worlds.pig(goal=4)).start_value
    )


@pytest.mark.parametrize("folder", FOLDERS[1:])
def test_a_policy_and_a_pomdp_that_use_observations(folder):
    pictures, policy = load(folder / "pictures.npz"), load(folder / "pictures_policy.npz")
    assert as_policy(policy, pictures.as_env())(pictures.observations[1]) == 1
    seen = load(folder / "pictures_pomdp.npz")
    assert seen == POMDP(pictures) and (seen.sensor, seen.n_observations) == (None, 3)


@pytest.mark.parametrize("folder", FOLDERS[1:])
def test_a_budget_in_episodes_goes_on_in_episodes(folder):
    agent = DynaQ.load(folder / "episodes.npz", load(folder / "model.npz"))
    assert (len(agent.metrics), agent.total, agent.time_bonus) == (3, 6, 0.01)
    assert agent.visits.sum() == agent.steps == agent.metrics.length.sum()
    assert len(agent.learn(episodes=3).metrics) == 6


@pytest.mark.parametrize(("folder", "file"), FILES)
def test_agents_networks_and_learned_models(folder, file):
    assert behaviour(file, folder) == pytest.approx(expected(folder)["files"][file], abs=1e-4)
    if ".checkpoint." in file:
        assert checkpoint(file.split(".")[0], folder).learn(10).steps == STEPS + 10


@pytest.mark.parametrize("folder", FOLDERS)
def test_a_later_version_reports_on_a_comparison_and_adds_nothing(folder, tmp_path, monkeypatch):
    monkeypatch.setattr("bellmark.running.folder.version", lambda library: "1000")
    out, model = (
        shutil.copytree(folder / "comparison", tmp_path / "out"),
        load(folder / "model.npz"),
    )
    with pytest.raises(FileError, match="to which 1000 cannot add"):
        compare(model, **COMPARISON | {"seeds": 3}, out=out)
    runs = compare(model, **COMPARISON, out=out).runs
    assert runs[["value", "seconds"]].to_numpy().tolist() == expected(folder)["runs"]
    assert (out / "report.html").exists()
    assert "1000" not in json.loads((out / "settings.json").read_bytes())["versions"][-1].values()


@pytest.mark.parametrize("folder", FOLDERS[2:])
def test_a_model_in_stages(folder):
    model = load(folder / "stages.npz")
    assert model == staged_model() and "in 3 stages" in repr(model)
    assert (list(model.measures), list(model.groups)) == (["reward", "fuel"], ["low"])
    # A step gives 1, and then 2 with probability 1/2. The next follows with probability 1/2.
    assert solve(model).start_value == pytest.approx(2 / (1 - 0.5 * 0.5))


@pytest.mark.parametrize("folder", FOLDERS[2:])
@pytest.mark.parametrize("suffix", [".npz", ".csv", ".xlsx"])
def test_an_estimate_and_the_labels_of_frames(folder, suffix):
    model = load(folder / f"estimated{suffix}")
    assert model.counts.tolist() == [[3, 1], [0, 0]] and model.dead_ends.tolist() == [False, True]
    assert solve(model).start_value == pytest.approx(2)  # V = 4/3 + V/3.
    assert not evaluate(solve(model), model).exact
    aliased = load(folder / f"aliased{suffix}")
    assert aliased.replace(start=pd.Series({"old": 1.0, "new": 0.0})).start.tolist() == [0, 1]


@pytest.mark.parametrize("folder", FOLDERS[2:])
def test_soft_and_finite_horizon_solutions(folder):
    model = load(folder / "model.npz")
    soft = solve(model, temperature=0.5).policy.table
    for name in "soft.csv", "soft_policy.npz":
        assert load_policy(folder / name, model).table == pytest.approx(soft, abs=1e-6)
    stored, now = pd.read_csv(folder / "horizon.csv"), solve(model, horizon=3).to_frame()
    assert stored["value"].tolist() == pytest.approx(now["value"].tolist())


@pytest.mark.parametrize("folder", FOLDERS[2:])
def test_a_second_run_and_the_statistics_of_an_env_are_resumed(folder):
    agent = QLearning.load(folder / "second_run.npz", load(folder / "model.npz"))
    assert (agent.steps, agent.total.start, agent.total) == (2 * STEPS, STEPS, 2 * STEPS)
    assert agent.learn(STEPS).steps == 3 * STEPS
    agent = deep.load(folder / "normalized.npz", normalized_env())
    assert agent(np.ones(4, np.float32)) in (0, 1) and agent.learn(10).steps == STEPS + 10


@pytest.mark.parametrize("folder", FOLDERS[2:])
@pytest.mark.parametrize("name", STUDIES)
def test_a_folder_of_several_comparisons_opens_whole(folder, name):
    runs = bellmark.load(folder / name).runs
    assert sorted(runs["value"]) == expected(folder)[name]


def staged_model():
    def gain(state):
        return [(state, 0.5, {"reward": 2}), (state, 0.5, {"reward": 0})]

    def end(state):
        return [(0, 0.5, {"reward": 0}), (1, 0.5, {"reward": 0}, True)]

    step = [("moved", 1, {"reward": 1, "fuel": 3})]
    model = MDP.from_function(0, ["go"], lambda *_: step, then=[gain, end], discount=0.5)
    return model.replace(groups={"low": [0]})


def normalized_env():
    return gym.wrappers.NormalizeObservation(gym.make("CartPole-v1"))


def write_problems(folder):
    """A model of each kind, and the tables that go with them."""
    for file in "model.npz", "policy.npz":
        load(HERE / "format1" / file).save(folder / file)
    patient = namedtuple("Patient", "stage")
    measured = MDP.from_function(
        patient(0),
        ["wait"],
        lambda state, _: [(patient(1), 1, {"cost": 3, "qaly": 1 - state.stage / 2})],
        discount=0.5,
    )
    measured.replace(groups={"ill": [patient(1)]}).save(folder / "measured.npz")
    pictures = np.ones((3, 4, 4, 1), np.uint8) * np.uint8([0, 100, 200])[:, None, None, None]
    seen = load(folder / "model.npz").replace(observations=pictures, features=None)
    seen.save(folder / "pictures.npz")
    solve(seen).policy.save(folder / "pictures_policy.npz")
    POMDP(seen).save(folder / "pictures_pomdp.npz")
    from_simulator("FrozenLake-v1", discount=0.99).save(folder / "explored.npz")
    worlds.pig(goal=4).save(folder / "game.npz")
    worlds.tiger().save(folder / "pomdp.npz")
    solve(worlds.tiger(), tolerance=1e-4).policy.save(folder / "controller.npz")
    staged_model().save(folder / "stages.npz")
    with pytest.warns(UserWarning, match="Dead ends"):
        estimate = estimate_model(LOG, discount=0.5)
    frame = pd.DataFrame(np.eye(2), ["new", "old"], ["new", "old"])
    for suffix in ".npz", ".csv", ".xlsx":
        estimate.save(folder / f"estimated{suffix}")
        MDP.from_arrays({"go": frame}, [1, 2], discount=0.5).save(folder / f"aliased{suffix}")
    model = load(folder / "model.npz")
    solve(model, temperature=0.5).save(folder / "soft.csv")
    solve(model, temperature=0.5).policy.save(folder / "soft_policy.npz")
    solve(model, horizon=3).save(folder / "horizon.csv")


def write_results(folder):
    """A results folder of each kind, without what is derived from the runs. Return their scores."""
    model, small = load(folder / "model.npz"), COMPARISON | {"seeds": 1}
    runs = compare(model, **COMPARISON, out=folder / "comparison").runs
    problems = {"grid": model, "forest": worlds.forest()}
    several = compare(problems, **small, horizon=5, out=folder / "several").runs
    over = {"sarsa.step_size": [0.1, 0.5], "discount": [0.8]}
    swept = sweep(model, **small, over=over, out=folder / "sweep").runs
    for pattern in "*/**/*.csv", "*/**/report.html", "*/**/.lock":
        for derived in list(folder.glob(pattern)):
            derived.unlink()
    return {
        "runs": runs[["value", "seconds"]].to_numpy().tolist(),
        "several": sorted(several["value"]),
        "sweep": sorted(swept["value"]),
    }


def write(folder):
    """Store one small thing of each kind, and what each does."""
    from tests.support.tiny_problems import quick

    folder.mkdir(exist_ok=True)
    write_problems(folder)
    learned = {"warmup_steps": 24, "members": 2, "model_hidden": (4,), "model_updates": 5}
    for name in *TABULAR, *deep.METHODS, "recurrent", "patches":
        problem = problem_for(name, folder)
        if name in TABULAR:
            agent = TABULAR[name](problem, seed=0)
        elif name == "learned_mpc":
            agent = deep.LearnedMPC(problem, seed=0, horizon=4, **learned)
        elif name == "self_play":
            agent = deep.SelfPlay(
                problem, seed=0, hidden=(4,), envs=2, warmup_steps=0, update_every=4
            )
        elif name == "recurrent":
            agent = quick("ppo", problem, hidden=(4,), recurrent=True, memory_size=3)
        elif name == "patches":
            agent = quick(
                "dqn", problem, hidden=(4,), encoder=deep.PatchDictionary(patch_size=2, atoms=3)
            )
        elif name == "deep_dyna":
            small = {"hidden": (4,), "batch_size": 8, "rollouts": 4, "updates": 1}
            agent = deep.DeepDyna(problem, seed=0, **small, **learned)
        else:
            agent = quick(name, problem, hidden=(4,))
        agent.learn(STEPS, total=2 * STEPS).save(folder / f"{name}.checkpoint.npz")
        if name in ("dqn", "ddpg", "learned_mpc", "recurrent", "patches", "self_play"):
            agent.snapshot().save(folder / f"{name}.policy.npz")
    agent = DynaQ(load(folder / "model.npz"), seed=0, time_bonus=0.01)
    agent.learn(episodes=3, total=6).save(folder / "episodes.npz")
    agent = QLearning(load(folder / "model.npz"), seed=0).learn(STEPS)
    agent.learn(STEPS).save(folder / "second_run.npz")
    quick("dqn", normalized_env(), hidden=(4,)).learn(STEPS).save(folder / "normalized.npz")
    steps = Experience.collect(worlds.linear_quadratic(), 120, seed=0)
    LinearDynamics.fit(steps).save(folder / "linear.dynamics.npz")
    deep.MLPDynamics.fit(steps, hidden=(4,), updates=5, seed=0).save(folder / "mlp.dynamics.npz")
    files = {path.name: behaviour(path.name, folder) for path in sorted(folder.glob("*.*.npz"))}
    record = {"files": files} | write_results(folder)
    (folder / "expected.json").write_text(json.dumps(record, indent=1) + "\n", "utf-8")


if __name__ == "__main__":
    newest = HERE / f"format{FORMAT_VERSION}"
    if newest in FOLDERS and "--replace" not in sys.argv:
        raise SystemExit(f"{newest.name} exists. If no release has written it, pass --replace.")
    shutil.rmtree(newest, ignore_errors=True)
    write(newest)
