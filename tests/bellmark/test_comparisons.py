"""What `compare` reports, against answers that are known independently."""

import time
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from numba import njit

from bellmark import compare, sweep
from bellmark.running.run import Stopwatch
from mdp import MDP, Agent, Policy, TabularPolicy, evaluate, from_gymnasium, worlds
from mdp.training.registry import EXACT, METHODS, TABULAR
from planners import QLearning, solve
from support.shelf import pit

# One decision: action 0 pays 0, and action 1 pays 10.
BET = MDP.from_transitions([(0, 0, 1, 1, 0, True), (0, 1, 1, 1, 10, True)], discount=1)


def lucky_on_two_seeds(problem, *, seed):
    return TabularPolicy([int(seed >= 3), -1])


def words(result):
    return " ".join(str(result).split())


def test_frozen_lake_gives_the_known_values():
    result = compare("FrozenLake-v1", ["value_iteration", "policy_iteration"], seeds=2)
    assert list(result.runs["method"]) == [m for m in result.summary.index for _ in range(2)]
    assert list(result.summary.index) == ["value_iteration", "policy_iteration", "random"]
    best, random = result.summary.iloc[0], result.summary.loc["random"]
    assert (result.optimum, best["value"]) == pytest.approx((0.542026, 0.542026), abs=1e-6)
    assert best["episode_return"] == pytest.approx(0.740165, abs=1e-6)
    assert (best["regret"], best["optimal_seeds"], best["exact"]) == (0, 2, True)
    assert (random["value"], random["optimal_seeds"]) == (pytest.approx(0.012356, abs=1e-6), 0)
    assert best["indistinct_from"] == "policy_iteration"
    for phrase in (
        "discount 0.99",
        "Optimum: 0.542026",
        "policy_iteration do not differ significantly",
    ):
        assert phrase in words(result)


def test_the_interval_is_over_seeds():
    result = compare(BET, {"lucky": lucky_on_two_seeds, "best": "solve"})
    row = result.summary.loc["lucky"]
    # Student's interval, -2.8 to 10.8, is cut to the values that a policy can have.
    assert (row["value_low"], row["value_high"]) == (0, 10)
    assert (row["regret"], row["regret_median"], row["regret_worst"]) == (6, 10, 10)
    assert row["optimal_seeds"] == 2
    # Its interval holds the optimum, but a single exact loss proves that it is not optimal.
    assert row["indistinct_from"] == "random"


def test_a_policy_that_never_finishes_is_flagged_with_its_raw_regret():
    result = compare("CliffWalking-v1", {"up": lambda state: 0}, seeds=1)
    row = result.summary.loc["up"]
    assert row["regret"] == pytest.approx(87.75, abs=0.005)
    assert (row["finish_chance"], row["never_finishes"]) == (0, 1)
    assert "up never terminates" in words(result)


def test_a_tied_action_is_no_mistake():
    taxi = from_gymnasium("Taxi-v4", discount=0.99)
    tied = solve(taxi).optimal_actions
    last = np.where(taxi.terminal, -1, tied.shape[1] - 1 - tied[:, ::-1].argmax(axis=1))
    assert (last != solve(taxi).policy.actions).sum() > 50
    assert compare(taxi, {"last": last}, seeds=1).summary.loc["last", "optimal_seeds"] == 1


def test_a_tiny_optimum_does_not_make_everything_optimal():
    tiny = MDP.from_transitions([(0, 0, 1, 1, 0, True), (0, 1, 1, 1, 1e-9, True)], discount=0.9)
    assert list(compare(tiny, ["solve"], seeds=1).summary["optimal_seeds"]) == [1, 0]


@pytest.mark.parametrize(("start", "regret"), [(0, 18.644068), (None, (18.644068 + 19.677966) / 3)])
def test_a_huge_value_does_not_make_everything_optimal(start, regret):
    model = pit(1e18).replace(start=np.full(3, 1 / 3) if start is None else start)
    runs = compare(model, {"poor": {0: "a", 1: "b", 2: "a"}, "best": solve(model).policy}).runs
    runs = runs.set_index("method")
    assert not runs.optimal["poor"].any() and runs.optimal["best"].all()
    assert np.mean(runs.regret["poor"]) == pytest.approx(regret, abs=1e-5)


def test_a_start_of_infinite_loss_does_not_make_everything_optimal():
    rows = [(0, 0, 2, 1, 0, True), (0, 1, 2, 1, 10, True), (1, 0, 1, 1, -1, False)]
    result = compare(MDP.from_transitions(rows, discount=1), ["solve"], seeds=1)
    assert list(result.runs["value"]) == [-np.inf, -np.inf]
    assert list(result.runs["regret"]) == [0, 2.5]


def test_evaluating_a_learner_does_not_change_it():
    lake = from_gymnasium("FrozenLake-v1", discount=0.9)
    settings = {"quick": {"step_size": 0.5, "steps": 2000}}
    result = compare(lake, "q_learning,quick=q_learning", steps=3000, seeds=[7], settings=settings)
    alone = QLearning(lake, seed=7).learn(3000), QLearning(lake, seed=7, step_size=0.5).learn(2000)
    assert list(result.runs["value"][:2]) == [evaluate(agent, lake).mean for agent in alone]
    assert list(result.runs["steps"][:2]) == [3000, 2000]
    curve = result.curves[result.curves["method"] == "q_learning"]
    assert list(curve["steps"]) == list(range(0, 3001, 150))
    assert curve["seconds"].is_monotonic_increasing


class Forgetful(Agent):
    """Right for the first half of its budget, and wrong from then on."""

    def _train(self, steps):
        pass

    def probabilities(self, observations, context):
        return np.tile([0, 1] if self.steps < self.total / 2 else [1, 0], (len(observations), 1))


def test_the_final_policy_is_scored_and_not_the_best():
    result = compare(BET, {"forgetful": Forgetful}, steps=100, seeds=1)
    assert result.curves["regret"].min() == 0
    assert result.runs["regret"][0] == 10


def test_a_policy_without_probabilities_is_marked_as_sampled():
    class Coin(Policy):
        def act(self, observations, context):
            return context.rng.integers(2, size=len(observations))

    result = compare(BET, {"coin": Coin()}, episodes=200)
    row = result.summary.loc["coin"]
    assert not row["exact"]
    assert row["regret_low"] < 5 < row["regret_high"]
    assert "sampled" in str(result)


@pytest.mark.parametrize(
    "methods", [["solve", "q_learning", "uct"], {"class": QLearning, "fixed": [1, -1]}]
)
@pytest.mark.parametrize("run", [compare, partial(sweep, over={"discount": [0.5, 0.9]})])
def test_episodes_with_no_effect_give_a_warning_before_training(run, methods, tmp_path):
    # The suite turns warnings into errors, so the call stops where it warns.
    with pytest.raises(UserWarning, match=r"episodes=100 has no effect.* use steps"):
        run(BET, methods, episodes=100, out=tmp_path)
    assert not list(tmp_path.rglob("*.npz"))


def test_episodes_give_one_warning_if_a_factory_turns_out_to_be_scored_exactly():
    with pytest.warns(UserWarning, match="episodes=500 has no effect") as warned:
        compare(BET, {"own": lucky_on_two_seeds}, episodes=500)
    assert [each.filename for each in warned] == [__file__]


def test_episodes_give_no_warning_if_any_of_several_problems_is_sampled():
    result = compare({"bet": BET, "pole": "CartPole-v1"}, "random", seeds=1, episodes=2)
    assert list(result.runs["exact"]) == [True, False]


def test_on_an_env_all_methods_meet_the_same_episodes():
    def lean(observation):
        return int(observation[2] > 0)

    result = compare(gym.make("CartPole-v1"), {"a": lean, "b": lean}, seeds=3, episodes=4)
    values = result.runs.pivot(index="seed", columns="method", values="value")
    again = [evaluate(lean, "CartPole-v1", episodes=4, seed=1_000_000 + k).mean for k in range(3)]
    assert list(values["a"]) == list(values["b"]) == again
    assert len(set(again)) > 1
    assert result.runs["regret"].isna().all()
    assert "undiscounted return, within 500 steps" in result.objective


def test_a_planner_plays_a_classic_env_through_its_grid():
    result = compare(
        "Pendulum-v1", ["solve"], seeds=1, episodes=5, settings={"solve": {"bins": 41}}
    )
    assert result.runs["value"][0] > -400 > -800 > result.runs["value"][1]
    assert "not a proven optimum" in words(result)


def test_lqr_is_shown_as_the_optimum_of_its_world():
    result = compare("linear_quadratic", {"idle": lambda state: np.zeros(1)}, seeds=2, episodes=4)
    assert result.summary["value"].idxmax() == "lqr"
    assert "lqr is the optimum" in words(result)
    clipped = compare("linear_quadratic", "lqr", episodes=1, parameters={"action_limit": 0.01})
    assert "lqr is the optimum" not in words(clipped)


def test_one_failing_run_is_reported_and_the_rest_go_on(caplog):
    def flaky(problem, *, seed):
        return TabularPolicy([1 // (seed - 1) * 0 + 1, -1])

    result = compare(BET, {"flaky": flaky}, seeds=3)
    assert list(result.failures) == [("flaky", 1)]
    assert "ZeroDivisionError" in result.runs["error"][1]
    assert list(result.summary.loc["flaky", ["seeds", "failed", "value"]]) == [2, 1, 10]
    assert "flaky FAILED on seed 1" in words(result)
    assert "flaky failed on seed 1" in caplog.text


@pytest.mark.parametrize(
    ("problem", "methods", "options", "message"),
    [
        (BET, {"x": "q_lerning"}, {}, "Did you mean 'q_learning'"),
        (BET, {"x": "sarsa"}, {"settings": {"x": {"epsilom": 0}}}, "Did you mean 'epsilon'"),
        (BET, {"x": "sarsa"}, {"settings": {"x": {"epsilon": 7}}}, "Cannot run x .*epsilon"),
        (BET, {"x": "solve"}, {"settings": {"x": {"tolerance": -1}}}, "tolerance"),
        (BET, {"x": "solve"}, {"settings": {"x": {"steps": 5}}}, "does not learn"),
        (BET, {"sarsa": "sarsa"}, {"settings": {"sarsaa": {}}}, "Did you mean 'sarsa'"),
        (BET, {}, {"settings": {"epsilon": 0.1}}, "settings go by method"),
        (BET, {"x": "mpc"}, {}, "Cannot run x"),
        (BET, {"x": QLearning(BET)}, {}, "has not learned"),
        (BET, {"x": [0, 0, 0]}, {}, "x is not a policy"),
        (BET, {}, {"seeds": [1, 1]}, "repeated seed"),
        (BET, {}, {"seeds": 10**12}, "from 1 to 10,000 seeds"),
        (BET, {}, {"steps": 0}, "steps must be"),
        (BET, {}, {"jobs": 0}, "jobs must be"),
        (BET, {}, {"parameters": {"slip": 0}}, "already built"),
        (lambda: gym.make("Blackjack-v1"), {"x": "solve"}, {}, "no transition table"),
        ("CartPole-v1", {"x": "sarsa"}, {}, "Cannot run x on CartPole-v1"),
        ("FrozenLake-v1", {}, {"parameters": {"is_slippery": "no"}}, "true or false"),
        ("gridworld_4x3", {}, {"parameters": {"slop": 0}}, "Did you mean 'slip'"),
    ],
)
def test_bad_input_is_refused_before_any_work(problem, methods, options, message, tmp_path):
    calls = []

    def first(problem, *, seed):
        calls.append(seed)

    with pytest.raises(ValueError, match=message):
        compare(problem, {"first": first, **methods}, out=tmp_path / "out", **options)
    assert not calls
    assert not list(tmp_path.iterdir())


def test_compiling_is_kept_out_of_the_seconds(monkeypatch):
    """The clock here moves only while Numba compiles."""
    from numba.core import event

    now = [0.0]

    class Slow(event.Listener):
        def on_start(self, _):
            now[0] += 100

        def on_end(self, _):
            pass

    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    monkeypatch.setattr(event, "timer", lambda: now[0])
    clock = Stopwatch()
    with event.install_listener("numba:compile", Slow()), clock.running():
        njit(lambda x: x + 1)(1)
        now[0] += 3
    assert now[0] > 100
    assert clock.seconds == 3


def test_a_sweep_over_the_discount_gives_each_optimum():
    loop = MDP.from_transitions([(0, 0, 0, 1, 1)], discount=0.1)
    result = sweep(loop, ["solve"], over="discount", values=np.array([0.5, 0.9]), seeds=1)
    solved = result.summary[result.summary["method"] == "solve"]
    assert list(solved["discount"]) == [0.5, 0.9]
    assert list(solved["value"]) == pytest.approx([2, 10])


def test_a_sweep_over_a_parameter_keeps_the_others():
    options = {"parameters": {"goal": 8}, "seeds": 1}
    result = sweep(worlds.gambler, ["solve"], over="win", values=[0.3, 0.5], **options)
    means = [np.mean([0.027, 0.09, 0.153, 0.3, 0.363, 0.51, 0.657]), 0.5]
    assert [part.optimum for part in result.comparisons] == pytest.approx(means)


def test_a_sweep_over_a_setting_runs_the_other_methods_once():
    calls = []

    def pick(problem, *, seed, action=1):
        calls.append(action)
        return [action, -1]

    result = sweep(BET, {"a": pick, "b": pick}, over="a.action", values=[0, 1], seeds=1)
    assert list(result.runs["value"]) == [0, 10, 5, 10, 10, 5]
    assert sorted(calls) == [0, 1, 1]


@pytest.mark.parametrize(
    ("over", "options", "message"),
    [
        ("slop", {}, "Did you mean 'slip'"),
        ("sarsa.epsilom", {}, "Did you mean 'epsilon'"),
        ("sarsaa.epsilon", {}, "Did you mean 'sarsa'"),
        ("discount", {"discount": 0.9}, "both swept and set"),
        ("slip", {"values": [0.1, 0.1]}, "distinct"),
        ("slip", {"values": [0.1, 7]}, "slip"),
    ],
)
def test_a_bad_sweep_is_refused_before_any_work(over, options, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        sweep("gridworld_4x3", "sarsa", over=over, out=tmp_path, **{"values": [0, 1]} | options)
    assert not list(tmp_path.iterdir())


def test_every_method_that_needs_no_network_runs_by_name():
    names = [name for name, x in METHODS.items() if x.family in (EXACT, TABULAR)] + ["uct", "rtdp"]
    result = compare(BET.replace(discount=0.5), names, steps=300, seeds=1)
    assert list(result.runs["regret"]) == [0] * len(names) + [5]


@pytest.mark.parametrize("rules", [{}, {"sab": False}, {"sab": False, "natural": True}])
def test_blackjack_is_scored_exactly_under_its_own_rules(rules):
    def cautious(hand):
        return int(hand[0] < 17)

    world = worlds.blackjack(naturals=not rules)
    methods = {"solve": "solve", "cautious": cautious, "textbook": solve(world).policy}
    results = compare("Blackjack-v1", methods, parameters=rules, seeds=1, jobs=1)
    values = results.runs.set_index("method")["value"]
    assert results.runs["exact"].all() and values["solve"] > values["cautious"]
    assert values["textbook"] == pytest.approx(values["solve"])
    # A natural is dealt with probability 8/169, and wins unless the dealer reaches 21.
    bonus = 0.5 * 8 / 169 * (1 - 0.1201) * rules.get("natural", False)
    assert values["solve"] == pytest.approx(solve(world).start_value + bonus, abs=1e-5)


def test_an_infinite_regret_during_training_leaves_a_finite_area_and_interval():
    """Leaving costs 1, 3 or 100, and waiting costs 1 for ever. The random policy's value is -35."""
    rows = [(0, "wait", 0, 1, -1, False)] + [(0, cost, 1, 1, -cost, True) for cost in (1, 3, 100)]

    def learner(problem, *, seed, steps, report):
        report(0, {0: "wait"})
        report(1, {0: 3})
        return {0: 1}

    model = MDP.from_transitions(rows, discount=1, start=0)
    result = compare(model, {"learner": learner}, steps=2, points=3)
    row = result.summary.loc["learner"]
    assert list(result.curves["regret"][:3]) == [np.inf, 2, 0]
    assert row["regret_area"] == pytest.approx((34 + 2 * 2 + 0) / 4)
    # Clopper and Pearson's bound on the rate of a run with regret 2, which five seeds lack.
    assert (row["regret_low"], row["regret_high"]) == pytest.approx((0, 2 * (1 - 0.025**0.2)))
    assert "learner had infinite regret at times" in words(result)


def test_seeds_may_be_an_iterator():
    assert list(compare(BET, "random", seeds=iter([4, 2])).runs["seed"]) == [4, 2]
