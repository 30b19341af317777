"""One feature's objects, and users' own, given to calls that were written for another."""

import copy
import pickle
import random
from dataclasses import make_dataclass

import numpy as np
import openpyxl
import pandas as pd
import pytest
import scipy.sparse as sp

from mdp import (
    MDP,
    POMDP,
    Chain,
    FileError,
    ModelError,
    Policy,
    TabularPolicy,
    estimate_model,
    evaluate,
    load,
    load_policy,
    worlds,
)
from planners import (
    Sarsa,
    constrained,
    policy_evaluation,
    q_values,
    qmdp,
    reachability,
    solve,
    value_iteration,
)

LOOP = MDP.from_transitions([(0, 0, 0, 1, 1), (0, 1, 0, 1, 0)], discount=0.5)
WALK = np.array([[0.5, 0.5, 0], [0, 0.5, 0.5], [0, 0, 1]])


def walk(**options):
    return MDP.from_arrays([WALK], [1, 1, 1], discount=1, layout="action_first", **options)


@pytest.mark.parametrize("flags", [[0, 0, 1], np.array([0, 0, 1]), np.array([0.0, 0.0, 1.0])])
def test_a_zero_or_one_for_each_state_marks_states(flags):
    assert solve(walk(terminal=flags)).values == pytest.approx([4, 2, 0])
    assert walk().replace(groups={"far": flags}).groups["far"].tolist() == [False, False, True]
    assert Chain(WALK, start=0).chance_of(flags, within=2) == 0.25


def test_zero_and_one_are_still_labels_in_a_list_of_states():
    assert walk(terminal=[0, 1]).terminal.tolist() == [True, True, False]
    assert Chain(np.eye(2), start=0).chance_of([0, 1]) == 1


def test_a_series_of_weights_is_not_a_reward_for_each_state():
    model = walk().replace(rewards={"reward": [1, 1, 1], "a": [1, 0, 0], "b": [0, 1, 0]})
    weighed = model.replace(rewards=pd.Series({"b": 5, "reward": 1, "a": 2}))
    assert weighed.rewards[:, 0].tolist() == [3, 6, 1]


def test_dok_matrices_are_matrices_though_they_are_dicts():
    moves, pay = sp.dok_array(WALK), sp.dok_array(np.array([[1.0], [2], [0]]))
    for transitions in moves, [moves], {"go": moves}:
        model = MDP.from_arrays(transitions, pay, discount=1, terminal=[2])
        assert solve(model).values == pytest.approx([6, 4, 0])
    assert solve(model.replace(rewards=moves)).values == pytest.approx([2, 1, 0])
    assert POMDP(walk(), moves) == POMDP(walk(), WALK)
    assert Chain(moves, start=0).chance_of(2, within=2) == 0.25


def test_a_sensor_that_samples_is_refused():
    rng = random.Random(0)
    with pytest.raises(ModelError, match="must not draw at random"):
        POMDP(walk(), lambda state, action: rng.choice("xy"))
    for rule in (lambda s, a: (s, a), lambda s, a: {"x": 1}, lambda s, a: WALK[s]):
        assert POMDP(walk(), rule).n_states == 3


def test_a_policy_may_miss_zero_by_rounding():
    class Rounded(Policy):
        def probabilities(self, observations, context):
            return [[1, 1 - 0.9 - 0.1]] * len(observations)

    for policy in Rounded(), np.array([[1, 1 - 0.9 - 0.1]]), {0: {0: 1, 1: 1 - 0.9 - 0.1}}:
        assert evaluate(policy, LOOP).mean == pytest.approx(2)


def test_assigning_another_librarys_word_is_refused():
    agent = Sarsa(LOOP, seed=0)
    agent.alpha = 0.5
    with pytest.raises(AttributeError, match=r"agent.alpha has no effect.*'step_size'"):
        agent.learn(1)


def test_a_log_of_dataclasses_is_read_by_name():
    step = make_dataclass("Step", ["next_state", "reward", "state", "action"])
    assert solve(estimate_model([step(0, 2, 0, 0)], discount=0.5)).start_value == pytest.approx(4)


def test_chains_as_users_write_them():
    weather = Chain({"rain": {"sun": 1}, "sun": {"sun": 0.5, "rain": 0.5}, "fog": {"sun": 1}})
    assert weather.stationary == pytest.approx([1 / 3, 2 / 3, 0])
    counted = pd.crosstab(pd.Series([*"abbc"]), pd.Series([*"bbcb"]), normalize="index")
    assert Chain(counted, start="a").stationary == pytest.approx([0, 2 / 3, 1 / 3])
    with pytest.raises(ModelError, match="pass the transpose"):
        Chain(counted.T)
    with pytest.raises(ModelError, match=r"^state 0: .* 0.5, not 1. The columns do"):
        Chain(WALK.T)
    with pytest.raises(ModelError, match=r"model\.chain"):
        Chain(LOOP)


def test_a_plan_for_some_steps_is_saved_whole(tmp_path):
    model = walk(start=0)
    soon = reachability(model, 2, horizon=2)
    chances = soon.to_frame().pivot(index="step", columns="state", values="value")
    assert chances.to_numpy().tolist() == [[0.25, 0.75, 1], [0, 0.5, 1]]
    assert reachability(model, 2, horizon=0).to_frame().empty
    soon.save(tmp_path / "soon.csv")
    with pytest.raises(FileError, match="an action for each step"):
        load_policy(tmp_path / "soon.csv", model)


def test_a_saved_reachability_reads_back_as_its_policy(tmp_path):
    model = worlds.gambler(goal=4)
    best = reachability(model, 4)
    best.save(tmp_path / "best.csv")
    assert load_policy(tmp_path / "best.csv", model).to_dict(model) == best.policy.to_dict(model)


def test_a_matrix_of_uncalculated_formulas_is_refused_for_that(tmp_path):
    book = openpyxl.Workbook()
    for row in [None, "a", "b"], ["a", "=1-C2", 1], ["b", 0, 1]:
        book.active.append(row)
    book.save(tmp_path / "matrix.xlsx")
    with pytest.raises(FileError, match="calculated the formula in B2"):
        load(tmp_path / "matrix.xlsx", discount=0.5)


def test_bounds_are_shown_as_text_and_without_rounding_noise():
    model = LOOP.replace(rewards={"reward": LOOP.rewards, "\x1b": [[0.3, -0.7]]})
    assert "\\x1b" in repr(constrained(model, at_most={"\x1b": 0}))
    with pytest.raises(ValueError, match=r"at most (0|0\.5), .* at least \1$"):
        constrained(model, at_most={"\x1b": 0}, at_least={"\x1b": 0.5})


def test_what_only_a_model_offers_says_where_to_find_it():
    tiger, game = worlds.tiger(), worlds.pig(goal=2)
    for ask, advice in [
        (lambda: value_iteration(tiger), r"pomdp\.model"),
        (lambda: TabularPolicy.uniform(tiger), r"pomdp\.model"),
        (lambda: tiger.sample, r"pomdp\.model"),
        (lambda: game.chain, r"game\.against"),
        (lambda: qmdp(tiger).save, "Save the POMDP"),
        (lambda: policy_evaluation([0], LOOP, sweeps=1).regret, r"solve\(model\)\.regret"),
        (lambda: q_values(solve(LOOP), LOOP), r"Solution's \.values"),
        (lambda: tiger.misspelt, "'POMDP' object has no attribute 'misspelt'"),
    ]:
        with pytest.raises((AttributeError, TypeError), match=advice):
            ask()
    assert pickle.loads(pickle.dumps(game)) == copy.deepcopy(game) == game
