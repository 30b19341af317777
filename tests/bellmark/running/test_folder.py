"""A folder of results loses nothing, repeats nothing and mixes nothing."""

import copy
import json
import os
import subprocess
import sys
import textwrap

import gymnasium as gym
import pandas as pd
import pytest

from bellmark import compare, sweep
from bellmark.running.fingerprints import fingerprint, problem_identity
from bellmark.running.folder import file_name
from mdp import FileError, TabularPolicy, evaluate, load_policy, worlds
from planners import QLearning

WORLD = worlds.gridworld_4x3(discount=0.9)

pytestmark = pytest.mark.usefixtures("no_pictures")


def problem_fingerprint(problem):
    return problem_identity(problem, {}).digest


def numbers(result):
    return result.runs.drop(columns="seconds")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_after_ctrl_c_only_what_is_missing_runs_and_the_numbers_are_the_same(tmp_path):
    calls = []

    def learner(problem, *, seed):
        calls.append(seed)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return QLearning(problem, seed=seed)

    with pytest.raises(KeyboardInterrupt):
        compare(WORLD, {"q": learner}, steps=300, seeds=4, out=tmp_path)
    resumed = compare(WORLD, {"q": learner}, steps=300, seeds=4, out=tmp_path)
    assert calls == [0, 1, 2, 2, 3]
    whole = compare(WORLD, {"q": "q_learning"}, steps=300, seeds=4)
    pd.testing.assert_frame_equal(numbers(resumed), numbers(whole))
    assert resumed.runs["value"].nunique() > 2


def test_more_seeds_and_methods_run_only_the_new_ones(tmp_path):
    first = compare(WORLD, ["solve", "sarsa"], steps=300, seeds=2, out=tmp_path)
    kept = contents(tmp_path / "runs")
    more = compare(WORLD, ["solve", "sarsa", "q_learning"], steps=300, seeds=3, out=tmp_path)
    assert kept.items() < contents(tmp_path / "runs").items()
    old = more.runs[(more.runs["seed"] < 2) & (more.runs["method"] != "q_learning")]
    pd.testing.assert_frame_equal(old.reset_index(drop=True), first.runs)


def test_the_folder_holds_tables_settings_and_policies(tmp_path):
    result = compare(WORLD, ["sarsa"], steps=300, seeds=2, out=tmp_path)
    saved = pd.read_csv(tmp_path / "runs.csv")
    assert list(saved["value"]) == pytest.approx(list(result.runs["value"]), rel=1e-14)
    assert len(pd.read_csv(tmp_path / "curves.csv")) == 2 * 21 + 2
    settings = json.loads((tmp_path / "settings.json").read_text("utf-8"))
    assert settings["methods"]["sarsa"]["facts"] == {"method": "sarsa", "steps": 300}
    assert settings["versions"][0]["gymnasium"] == gym.__version__
    policy = load_policy(tmp_path / "policies/sarsa.seed1.npz", WORLD)
    assert evaluate(policy, WORLD).mean == result.runs["value"][1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"steps": 200}, r"steps: 100 \(now 200\)"),
        ({"settings": {"a": {"epsilon": 0.5}}}, r"epsilon: default \(now 0.5\)"),
        ({"methods": {"a": "q_learning"}}, r"method: sarsa \(now q_learning\)"),
        ({"discount": 0.8}, "discount 0.9.*now.*discount 0.8"),
        ({"problem": worlds.gridworld_4x3(discount=0.9, slip=0.21)}, "a different problem"),
        ({"problem": WORLD.replace(start=(0, 0))}, "a different problem"),
    ],
)
def test_other_settings_are_refused_and_change_nothing(change, message, tmp_path):
    arguments = {"problem": WORLD, "methods": {"a": "sarsa"}, "steps": 100, "seeds": 1}
    compare(**arguments, out=tmp_path)
    before = contents(tmp_path)
    with pytest.raises(FileError, match=message):
        compare(**arguments | change, out=tmp_path)
    assert contents(tmp_path) == before


def test_a_changed_factory_or_policy_is_refused(tmp_path):
    def always(action):
        return lambda problem, *, seed: [action] * problem.n_states

    methods = {"made": always(0), "fixed": TabularPolicy.uniform(WORLD)}
    compare(WORLD, methods, seeds=1, out=tmp_path)
    compare(WORLD, methods | {"made": always(0)}, seeds=2, out=tmp_path)
    for change in ({"made": always(1)}, {"fixed": lambda state: "up"}):
        with pytest.raises(FileError, match="different code or data"):
            compare(WORLD, methods | change, seeds=2, out=tmp_path)


def test_a_failed_or_damaged_run_is_done_again(tmp_path):
    broken = compare(WORLD, {"a": lambda problem, *, seed: 1 / 0}, seeds=2, out=tmp_path)
    assert len(broken.failures) == 2
    mended = compare(WORLD, {"a": "sarsa"}, steps=100, seeds=2, out=tmp_path)
    path = tmp_path / "runs/a.seed1.npz"
    path.write_bytes(path.read_bytes()[:100])
    again = compare(WORLD, {"a": "sarsa"}, steps=100, seeds=2, out=tmp_path)
    assert not again.failures
    pd.testing.assert_frame_equal(numbers(again), numbers(mended))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("runs.csv", "mine", "already holds runs.csv"),
        ("settings.json", '{"theme": "dark"}', "not written by Bellmark"),
        ("settings.json", '{"kind": "compar', "damaged"),
        ("settings.json", '{"kind": "comparison", "format": 3}', "newer version"),
        ("settings.json", '{"kind": "sweep", "format": 1}', "holds a sweep"),
    ],
)
def test_a_folder_that_holds_something_else_is_left_alone(name, text, message, tmp_path):
    (tmp_path / name).write_text(text, "utf-8")
    with pytest.raises(FileError, match=message):
        compare(WORLD, ["solve"], out=tmp_path)
    assert contents(tmp_path) == {tmp_path / name: text.encode()}


def test_a_sweep_grows_by_values_and_refuses_another_setting(tmp_path):
    options = {"steps": 100, "seeds": 1, "out": tmp_path}
    first = sweep("gridworld_4x3", ["sarsa"], over="slip", values=[0.1], **options)
    more = sweep("gridworld_4x3", ["sarsa"], over="slip", values=[0.1, 0.2], **options)
    pd.testing.assert_frame_equal(more.runs[:2], first.runs)
    with pytest.raises(FileError, match="another sweep"):
        sweep("gridworld_4x3", ["sarsa"], over="discount", values=[0.5], **options)


def test_file_names_are_safe_and_distinct():
    names = ["dqn", "DQN", "../dqn", "a/b", "a_b", "a*", "x" * 300, "é", "a.", "a.seed1"]
    made = [file_name(name) for name in names]
    assert len({name.lower() for name in made}) == len(names)
    assert all(len(name) < 70 and not set(name) & set("/\\*?") for name in made)


def test_an_envs_fingerprint_follows_its_rules_and_not_its_state():
    used = gym.make("Pendulum-v1")
    used.reset(seed=3)
    used.step(used.action_space.sample())
    plain = problem_fingerprint("Pendulum-v1")
    assert problem_fingerprint(lambda: gym.make("Pendulum-v1")) == plain
    assert problem_fingerprint(lambda: copy.deepcopy(used)) == plain
    others = [
        gym.make("Pendulum-v1", g=9.9),
        gym.make("Pendulum-v1", max_episode_steps=300),
        gym.wrappers.TransformReward(gym.make("Pendulum-v1"), lambda reward: 2 * reward),
    ]
    assert len({plain, *map(problem_fingerprint, others)}) == 4


SCRIPT = textwrap.dedent("""
    from bellmark.running.fingerprints import fingerprint
    from mdp import worlds
    OPTIONS = {"names": {"a", "b", "c"}, "rate": 0.1}
    class Mine:
        def rate(self):
            return OPTIONS["rate"]
    def factory(problem, *, seed):
        return [Mine() for name in {"x", "y", "z"}]
    digest = fingerprint([factory, worlds.forest()])
""")


def test_a_fingerprint_is_the_same_in_another_process_and_follows_the_code():
    def digest(script):
        scope = {"__name__": "__main__"}
        exec(script, scope)
        return scope["digest"]

    command = [sys.executable, "-c", f"\n\n{SCRIPT}\nprint(digest)"]
    environment = os.environ | {"PYTHONHASHSEED": "7"}
    printed = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert printed.stdout.strip() == digest(SCRIPT)
    assert digest(SCRIPT.replace("0.1", "0.2")) != digest(SCRIPT)
    assert digest(SCRIPT.replace("return OPTIONS", "return -OPTIONS")) != digest(SCRIPT)
    assert fingerprint([1, [2]]) != fingerprint([[1], 2])


def make_foreign(folder):
    """As another version would have written it: with digests that mean nothing to this one."""
    settings = json.loads((folder / "settings.json").read_bytes()) | {"bellmark": "0.0.1"}
    for entry in (settings["problem"], *settings["methods"].values()):
        entry["digests"] = ["0" * 16]
    (folder / "settings.json").write_text(json.dumps(settings), "utf-8")


def test_another_versions_folder_is_checked_by_reproducing_its_scores(tmp_path):
    def learner(step_size):
        return lambda problem, *, seed: QLearning(problem, seed=seed, step_size=step_size)

    methods = {"built in": "sarsa", "made": learner(0.5), "fixed": lambda state: "up"}
    options = {"steps": 300, "seeds": 2, "out": tmp_path}
    first = compare(WORLD, methods, **options)
    make_foreign(tmp_path)
    before = contents(tmp_path)
    assert compare(WORLD, methods, **options).runs.equals(first.runs)
    for change in ({"made": learner(0.01)}, {"fixed": lambda state: "left"}):
        with pytest.raises(FileError, match=r"different code or data.*bellmark\.load"):
            compare(WORLD, methods | change, **options)
    for other in (worlds.gridworld_4x3(discount=0.9, slip=0.21), worlds.forest(discount=0.9)):
        with pytest.raises(FileError, match="a different problem"):
            compare(other, ["solve"], **options)
    assert contents(tmp_path) == before


def test_another_versions_folder_for_an_env_is_checked_by_the_random_policy(tmp_path):
    options = {"seeds": 1, "episodes": 2, "out": tmp_path}
    first = compare("Pendulum-v1", ["random"], **options)
    make_foreign(tmp_path)
    assert compare("Pendulum-v1", ["random"], **options).runs.equals(first.runs)
    with pytest.raises(FileError, match="a different problem"):
        compare("Pendulum-v1", ["random"], parameters={"g": 9.0}, **options)
