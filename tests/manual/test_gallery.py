"""Each script of the gallery, on a smaller budget, comes to its figure's conclusion."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest

from mdp import evaluate
from planners import QLearning, Sarsa, greedy_policy, solve

ROOT = Path(__file__).parents[2]


@pytest.fixture
def script(request, monkeypatch):
    """Runs the script that the test is named after, with other values for its constants."""

    def run(**constants):
        name = request.node.name.removeprefix("test_")
        source = (ROOT / "examples/gallery" / f"{name}.py").read_text(encoding="utf-8")
        for key, value in constants.items():
            source, found = re.subn(rf"(?m)^{key} = .*", f"{key} = {value}", source)
            assert found == 1
        exec(compile(source, name, "exec"), names := {})
        assert all(ax.has_data() or ax.child_axes for ax in plt.gcf().axes)
        return names

    plt.switch_backend("agg")
    monkeypatch.setattr(plt, "show", lambda: None)
    yield run
    plt.close("all")


def test_every_script_has_a_test_and_a_picture():
    page = (ROOT / "docs/gallery.md").read_text(encoding="utf-8")
    for path in (ROOT / "examples/gallery").glob("*.py"):
        assert f"test_{path.stem}" in globals() and f"images/gallery/{path.stem}.png" in page


def test_figure_2_2(script):
    names = script(RUNS=80)
    shares = {epsilon: share[-100:].mean() for epsilon, share in names["shares"].items()}
    assert shares == pytest.approx({0.1: 0.8, 0.01: 0.58, 0: 0.35}, abs=0.11)
    assert names["rewards"][0.1][500:].mean() > names["rewards"][0][500:].mean() + 0.2


def test_figure_2_4(script):
    ucb, greedy = script(RUNS=80)["rewards"].values()
    assert ucb[200:].mean() > greedy[200:].mean() + 0.05
    assert abs(ucb[:10].mean()) < 0.15 and ucb[10] > ucb[11:16].mean() + 0.15


def test_figure_4_1(script):
    names = script()
    world, history = names["world"], names["run"].history
    assert history[-1].values[:4] == pytest.approx([0, -14, -20, -22])
    assert history[3].values[:4].round(1).tolist() == [0, -2.4, -2.9, -3]
    early = [evaluate(greedy_policy(history[k].values, world), world).mean for k in (1, 3)]
    assert early[0] < early[1] == pytest.approx(-2)


def test_figure_4_2(script):
    run = script()["run"]
    actions = np.array([iterate.policy.actions for iterate in run.history])
    assert np.count_nonzero(np.diff(actions, axis=0), axis=1).tolist() == [318, 272, 79, 8]
    assert run.values[0] == pytest.approx(421.414063)


def test_figure_4_3(script):
    names = script()
    assert [names["stakes"][capital - 1] for capital in (25, 50, 51, 64, 75)] == [25, 50, 1, 11, 25]
    assert names["run"].values[[25, 50, 75]] == pytest.approx([0.16, 0.4, 0.64])


def test_figure_5_2(script):
    names = script(EPISODES=1_000_000)
    agent, best = names["agent"], solve(names["blackjack"])
    assert best.regret(agent).total < 0.002
    assert best.optimal_actions[range(len(best.values)), agent.snapshot().actions].mean() > 0.96


def test_example_6_6(script):
    names = script(RUNS=20)
    late = [names["returns"][method][300:].mean() for method in (Sarsa, QLearning)]
    assert late == pytest.approx([-27, -50], abs=5)
    assert evaluate(names["agents"][QLearning], names["cliff"]).mean == pytest.approx(-13)


def test_figure_7_2(script):
    errors = script(RUNS=8, STEPS_AHEAD=[1, 4, 512], STEP_SIZES=[0.02, 0.4, 0.8])["errors"]
    assert min(errors[4]) + 0.04 < min(errors[1]) < min(errors[512])


def test_figure_8_2(script):
    lengths = script(RUNS=10)["lengths"]
    needed = [(lengths[n] <= 25).argmax() + 1 for n in (0, 5, 50)]
    assert needed == pytest.approx([25, 5, 3], rel=0.35) and needed[1] > needed[2]


def test_figure_8_4(script):
    plus, plain = script(RUNS=20)["earned"].values()
    assert plus[1100] - plus[1000] < 1 < plus[1000] - plus[900]  # The way is blocked.
    assert plus[-1] - plus[1000] > 1.5 * (plain[-1] - plain[1000])


def test_figure_10_1(script):
    names = script(EPISODES=[12, 1000])
    first, early, late = names["costs"].values()
    assert (first == 0).mean() > 0.5 and 0 < first.max() < early.max() < late.max()
    position, velocity = names["points"][late.argmax()]
    assert 100 < late.max() < 140 and abs(position + 0.52) < 0.3 and abs(velocity) < 0.015


def test_figure_10_2(script):
    lengths = script(RUNS=3)["lengths"]
    assert lengths[0.1][:100].mean() > lengths[0.2][:100].mean() > lengths[0.5][:100].mean()
    assert lengths[0.5][400:].mean() < 130


def test_figure_11_2(script):
    names = script()
    for weights in names["sampled"], names["expected"]:
        assert 250 < weights[1000][7] < 400 and weights[1000][7] > 2 * weights[500][7]
        assert weights[1000][6] < 10
