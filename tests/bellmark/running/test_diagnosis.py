"""Each cause is named when it was planted, and none when the agent is optimal."""

import matplotlib.pyplot as plt
import numpy as np
import pytest

import bellmark
from bellmark.cli import options
from bellmark.running.diagnosis import likely_causes
from bellmark.running.scorer import Scorer
from mdp import TabularPolicy, evaluate, plot, worlds
from planners import QLearning, Sarsa


def causes(name, agent_for, *parameters, earlier=None):
    problem = options.read_problem(name, None, list(parameters))
    agent = agent_for(problem.given)
    score = evaluate(agent, problem.given)
    return " ".join(likely_causes(agent, Scorer(problem, 20).solved(), score, earlier, 0))


def plain(steps):
    return lambda model: QLearning(model, seed=0, epsilon=0.5).learn(steps)


@pytest.mark.parametrize(
    ("problem", "steps", "said", "unsaid"),
    [
        (["frozen_lake"], 60, "never saw a reward in", "improving"),
        (["deep_sea", "size=20"], 4000, "never visited", "only"),
        (["deep_sea", "size=20"], 4000, "Try a count_bonus", "usual causes"),
        (["forest", "ages=1000"], 300_000, "only 3 episodes", "never saw"),
    ],
)
def test_a_planted_cause_is_named(problem, steps, said, unsaid):
    text = causes(problem[0], plain(steps), *problem[1:])
    assert said in text
    assert unsaid not in text


def test_an_optimal_agent_has_no_causes():
    assert causes("dyna_maze", lambda model: QLearning(model, seed=0).learn(100_000)) == ""


def test_a_regret_that_was_falling_is_named():
    assert "still improving" in causes("garnet", plain(500), earlier=0.0)
    assert "still improving" not in causes("garnet", plain(500), earlier=80.0)


def test_a_greedy_policy_that_never_finishes_is_told_from_its_stochastic_one():
    class Stuck(QLearning):
        def snapshot(self):
            return TabularPolicy(np.zeros(self.problem.n_states, int), model=self.problem)

        def stochastic_policy(self):
            return TabularPolicy.uniform(self.problem)

    text = causes("dyna_maze", lambda model: Stuck(model, seed=0).learn(20_000))
    assert "greedy policy never terminates, though its stochastic one does in 100%" in text


def test_values_above_the_optimum_are_named_with_their_source():
    text = causes("gambler", lambda model: QLearning(model, seed=0, plain=True).learn(100_000))
    assert "values are too high" in text and "only 0.399" in text
    text = causes("gambler", lambda model: QLearning(model, seed=0, initial=1).learn(99))
    assert "began at initial=1" in text and "biased" not in text


def limited(model, limit, folder):
    model.replace(time_limit=limit).save(folder / "limited.npz")
    return str(folder / "limited.npz")


def test_restarts_are_advised_only_where_they_would_change_something(tmp_path):
    assert "restarts=True" in causes("forest", plain(300_000), "ages=1000")
    for text in (
        causes(limited(worlds.river_swim(), 30, tmp_path), plain(90)),
        causes("garnet", lambda model: QLearning(model, seed=0).learn(300)),
    ):
        assert "It had only" in text and "restarts" not in text


def test_a_time_limit_that_no_policy_could_meet_is_named_alone(tmp_path):
    maze = worlds.dyna_maze()  # The goal is 14 steps away.
    assert causes(limited(maze, 13, tmp_path), plain(2000)).endswith("Raise the time limit.")
    text = causes(limited(maze, 14, tmp_path), plain(2000))
    assert "never saw a reward" in text and text.count("Try a count_bonus") == 1


def test_a_table_whose_greedy_policy_cycles_is_named():
    class Stuck(QLearning):
        def snapshot(self):
            return TabularPolicy(np.zeros(self.problem.n_states, int), model=self.problem)

    for name, discount, advice in [
        ("dyna_maze", 1, "try 0.99"),
        ("dyna_maze", 0.9, "Train for longer"),
        ("cliff_walking", 1, "Train for longer"),
    ]:
        text = causes(name, lambda x: Stuck(x, seed=0).learn(50_000), f"discount={discount}")
        assert "never terminates, though" in text and advice in text


def test_no_arrow_is_drawn_where_an_agent_has_not_been():
    maze = worlds.dyna_maze()
    agent = QLearning(maze, seed=0).learn(20)
    ax = plot.policy(agent, maze)
    [arrows] = [each for each in ax.collections if hasattr(each, "U")]
    assert len(arrows.U) == agent.visits.any(axis=1).sum() < 21
    plt.close("all")


def test_the_report_names_the_causes_and_the_additions(tmp_path):
    bellmark.compare(worlds.dyna_maze(), ["q_learning"], steps=60, seeds=1, out=tmp_path)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    for words in ("never saw a reward", "count_bonus, restarts", "No action is drawn in the"):
        assert words in page


def test_sarsas_detour_round_the_cliff_is_put_down_to_its_exploration():
    text = causes("cliff_walking", lambda model: Sarsa(model, seed=0).learn(50_000))
    assert text.startswith("It is on-policy") and "more steps" not in text
    assert "on-policy" not in causes("dyna_maze", lambda model: Sarsa(model, seed=0).learn(60))
