"""Whatever carries labels is matched by label."""

import enum

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

from mdp import (
    MDP,
    Agent,
    Experience,
    FileError,
    LinearQuadratic,
    ModelError,
    Policy,
    PolicyError,
    TabularPolicy,
    as_policy,
    discretize,
    evaluate,
    gridworld,
    worlds,
)
from mdp.plot.inputs import numbers_of
from planners import RTDP, UCT, DynaQ, QLearning, backward_induction, solve

Door = enum.Enum("Door", "LEFT RIGHT")
LABELS = {
    "mixed": (["a", 1, ("c",)], ["go", 7]),
    "own types": ([frozenset("ab"), Door.LEFT, "c"], [Door.LEFT, Door.RIGHT]),
}


def doors(states, actions, *, reverse=False):
    """Two rooms, each with a reward of 1 for a different door, built in either order."""
    rows = [
        (states[s], actions[a], states[2], 1, float(s == a), True) for s in (0, 1) for a in (0, 1)
    ]
    rows = [rows[2], rows[3], rows[0], rows[1]] if reverse == "states" else rows
    rows = [rows[1], rows[0], rows[3], rows[2]] if reverse == "actions" else rows
    return MDP.from_transitions(rows, discount=0.9)


def trained(kind, model):
    if kind == "DQN":
        return pytest.importorskip("deep").DQN(model, seed=0, warmup_steps=50).learn(600)
    return kind(model, seed=0).learn(600)


@pytest.mark.parametrize("labels", LABELS)
@pytest.mark.parametrize("kind", [QLearning, DynaQ, RTDP, "DQN"])
def test_an_agent_is_right_on_the_same_model_built_in_another_order(kind, labels, tmp_path):
    agent = trained(kind, doors(*LABELS[labels]))
    agent.save(tmp_path / "agent.npz")
    for reverse in "states", "actions":
        other = doors(*LABELS[labels], reverse=reverse)
        loaded = type(agent).load(tmp_path / "agent.npz", other)
        for policy in agent, agent.snapshot(), loaded:
            assert evaluate(policy, other).mean == 1
            assert evaluate(policy, other.as_env, episodes=20, seed=0).mean == 1
        assert loaded(0) == solve(other).policy(0)


def test_every_kind_of_plan_is_matched_too():
    model, other = doors(*LABELS["mixed"]), doors(*LABELS["mixed"], reverse="states")
    for plan in solve(model), UCT(model, seed=0), backward_induction(model, 1):
        assert evaluate(plan, other, horizon=1).mean == 1


def test_a_checkpoint_from_another_map_is_refused(tmp_path):
    QLearning(gridworld("S.#\n..G", discount=0.9), seed=0).learn(10).save(tmp_path / "a.npz")
    with pytest.raises(FileError, match="another model"):
        QLearning.load(tmp_path / "a.npz", gridworld("#.G\nS..", discount=0.9))


def test_a_users_agent_is_matched_when_scored_and_refused_when_loaded(tmp_path):
    class Own(Agent):
        def probabilities(self, observations, context):
            return self.problem.rewards[observations]

        def _state(self):
            return {}

    agent, other = Own(doors(*LABELS["mixed"])), doors(*LABELS["mixed"], reverse="states")
    assert evaluate(agent, other).mean == 1
    agent.save(tmp_path / "own.npz")
    with pytest.raises(FileError, match="numbers the same states"):
        Own.load(tmp_path / "own.npz", other)


def walk(*rows):
    return MDP.from_transitions(
        [(s, a, t, 1, r, t > 2) for s, a, t, r in rows], discount=1, start=0
    )


def test_a_plan_from_a_log_that_missed_states_is_scored_where_they_do_not_matter():
    truth = walk((0, "a", 1, 1), (0, "b", 2, 0), (1, "a", 4, 1), (1, "b", 3, 0), (2, "a", 4, 9))
    score = evaluate(solve(walk((0, "a", 1, 1), (1, "a", 4, 1))), truth)
    assert score.mean == 2
    assert np.array_equal(score.values, [2, 1, np.nan, 0, 0], equal_nan=True)
    with pytest.raises(PolicyError, match="no action for state 2"):
        evaluate(solve(walk((0, "b", 4, 1))), truth)


def test_a_plan_for_a_grid_of_another_size_is_refused():
    coarse, fine = (discretize("MountainCar-v0", bins=bins) for bins in (4, 5))
    for own, other in (coarse, fine), (fine, coarse):
        with pytest.raises(PolicyError):
            other.policy(solve(own.model))


MACHINE = MDP.from_transitions(
    [
        ("new", "keep", "worn", 1, 10),
        ("new", "fix", "new", 1, -5),
        ("worn", "keep", "worn", 1, 2),
        ("worn", "fix", "new", 1, -1),
    ],
    discount=0.5,
)
BACKWARDS = pd.DataFrame([[0.0, 1.0], [1.0, 0.0]], ["worn", "new"], ["keep", "fix"])


@pytest.mark.parametrize(
    "policy",
    [
        BACKWARDS.iloc[:, ::-1],
        TabularPolicy(BACKWARDS.iloc[::-1]),
        TabularPolicy(BACKWARDS.iloc[::-1], model=MACHINE),
        TabularPolicy.greedy(BACKWARDS.iloc[::-1]),
        TabularPolicy.softmax(BACKWARDS.iloc[::-1], 1e-3),
        BACKWARDS.idxmax(axis=1),
        pd.DataFrame({"state": ["worn", "new"], "action": ["fix", "keep"]}),
    ],
)
def test_a_policy_in_pandas_is_read_by_label(policy):
    assert evaluate(policy, MACHINE).values == pytest.approx([38 / 3, 16 / 3])


def test_plots_read_values_by_label():
    values = pd.Series({"worn": 1.0, "new": 2.0})
    assert numbers_of(values, "values", MACHINE).tolist() == [2, 1]
    model, other = doors(*LABELS["mixed"]), doors(*LABELS["mixed"], reverse="actions")
    for source in solve(model), RTDP(model, seed=0):
        live = ~other.terminal
        assert np.array_equal(numbers_of(source, "q_values", other)[live], other.rewards[live])


def test_continuous_problems_read_frames_by_label():
    a = pd.DataFrame([[0.1, 1], [1, 0]], ["x", "v"], ["v", "x"])
    world = LinearQuadratic(a, pd.Series({"v": 1.0, "x": 0.0}))
    assert world.state_matrix.tolist() == [[1, 0.1], [0, 1]]
    assert world.action_matrix.tolist() == [[0], [1]]
    steps = Experience(a, [0, 1], pd.Series({"v": 5, "x": 3}), a[["x", "v"]])
    assert np.array_equal(steps.next_states, steps.states) and steps.rewards.tolist() == [3, 5]
    assert discretize("MountainCar-v0", bins={"velocity": 3, "position": 5}).shape == (5, 3)


@pytest.mark.parametrize("names", [["v", "X"], ["v", "v"], ["x", "next_v"]])
def test_continuous_problems_refuse_labels_that_partly_match(names):
    square = pd.DataFrame([[1.0, 2], [3, 4]], ["x", "v"], ["x", "v"])
    with pytest.raises(ModelError, match=r"columns of next_observations.*only partly match"):
        Experience(square, [0, 1], None, square.set_axis(names, axis=1))
    with pytest.raises(ModelError, match=r"rows of action_matrix.*only partly match"):
        LinearQuadratic(square, pd.Series([1.0, 0], names))


def test_a_shifted_log_and_other_column_names_are_read_by_position():
    log = pd.DataFrame({"x": [1.0, 2, 3], "v": [4.0, 5, 6]}, [10, 20, 30])
    for following in log.iloc[1:], log.iloc[1:].add_prefix("next_"), log.iloc[1:][["v", "x"]]:
        steps = Experience(log.iloc[:-1], [0, 1], log.x.iloc[1:], following)
        assert steps.next_states.tolist() == [[2, 5], [3, 6]] and steps.rewards.tolist() == [2, 3]


def test_tables_are_equal_if_they_agree_by_label():
    rows = [("a", "go", "b", 1, 1), ("a", "stay", "a", 1, 0), ("b", "go", "a", 1, 0)]
    model, reordered = (MDP.from_transitions(x, discount=0.5) for x in (rows, rows[::-1]))
    go = as_policy({"a": "go", "b": "go"}, model)
    same = as_policy({"a": {"go": 1.0}, "b": "go"}, reordered)
    assert go == same == TabularPolicy(same.table, model=reordered) and len({go, same}) == 1
    assert go == TabularPolicy(go.table)
    assert go != as_policy({"a": "stay", "b": "go"}, model)
    assert go != TabularPolicy.uniform(model)


def test_a_policy_for_tuple_observations_reads_a_models_tuple_labels():
    class StickAt17(Policy):
        input_space = gym.make("Blackjack-v1").observation_space

        def probabilities(self, observations, context):
            hits = (observations[0] < 17) & context.mask[:, 1]
            return np.c_[~hits, hits]

    world = worlds.blackjack()
    by_label = evaluate(lambda x: "stick" if x == "natural" or x[0] >= 17 else "hit", world)
    assert evaluate(StickAt17(), world).mean == by_label.mean
    with pytest.raises(PolicyError, match="is not in it"):
        evaluate(StickAt17(), worlds.gambler())
