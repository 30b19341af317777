"""A policy's measures and groups, and its log."""

import math

import numpy as np
import pytest

from mdp import MDP, Policy, TabularPolicy, estimate_model, evaluate
from planners import backward_induction

ROWS = [
    ("up", "run", "up", 0.5, {"reward": 2, "hours": 1}),
    ("up", "run", "worn", 0.3, {"reward": 1, "hours": 1, "faults": 1}),
    ("up", "run", "sold", 0.2, {"reward": 9}),
    ("worn", "run", "worn", 0.5, {"hours": 1}),
    ("worn", "run", "wreck", 0.5, {"faults": 3}, True),
    ("worn", "fix", "up", 1, {"reward": -1}),
    ("wreck", "run", "wreck", 1, {"hours": -1}),
]
GROUPS = {"bad": ["worn", "wreck"], "lost": "wreck", "gone": "sold", "new": "up", "none": []}
MODEL = MDP.from_transitions(ROWS, discount=0.9, start="up", terminal="sold").replace(groups=GROUPS)
RULE = {"up": "run", "worn": {"run": 0.4, "fix": 0.6}, "wreck": "run"}


def enumerated(discount, horizon):
    """Follow every path, remembering which groups it has met."""
    totals, visits = dict.fromkeys(MODEL.measures, 0.0), dict.fromkeys(GROUPS, 0.0)
    chances = dict.fromkeys(GROUPS, 0.0) | {"new": 1.0}
    paths = {("up", frozenset(["new"])): 1.0}
    for step in range(horizon):
        later = {}
        for (state, met), mass in paths.items():
            for _, action, target, chance, paid, *ends in (r for r in ROWS if r[0] == state):
                chance *= mass * (RULE[state][action] if state == "worn" else 1)
                for name, amount in paid.items():
                    totals[name] += discount**step * chance * amount
                for name, members in GROUPS.items():
                    visits[name] += discount**step * chance * (state in members)
                    chances[name] += chance * (target in members and name not in met)
                if target != "sold" and not ends:
                    key = target, met | {name for name in GROUPS if target in GROUPS[name]}
                    later[key] = later.get(key, 0) + chance
        paths = later
    return totals, chances, visits


@pytest.mark.parametrize(
    ("discount", "horizon"), [(0.9, None), (1, None), (1, 3), (0.5, 0), (0, 4)]
)
def test_exact_and_sampled_figures_match_enumeration(discount, horizon):
    expected = enumerated(discount, 300 if horizon is None else horizon)
    for episodes, error in (None, 1e-12), (40_000, 0.06):
        score = evaluate(RULE, MODEL, discount=discount, horizon=horizon, episodes=episodes, seed=0)
        assert score.totals["reward"] == pytest.approx(score.mean)
        for found, wanted in zip(
            (score.totals, score.chances, score.visits), expected, strict=True
        ):
            assert found == pytest.approx(wanted, abs=error)


def test_a_divergent_measure_is_infinite_where_the_reward_is_not():
    score = evaluate(RULE, MODEL.replace(start="wreck", discount=1))
    assert (score.mean, score.totals["hours"], score.totals["faults"]) == (0, -math.inf, 0)
    assert (score.visits["lost"], score.chances["lost"], score.chances["new"]) == (math.inf, 1, 0)


def test_a_policy_that_depends_on_the_step_has_totals():
    plan = backward_induction(MODEL, 4)
    exact, sampled = (evaluate(plan, MODEL, horizon=4, episodes=n, seed=0) for n in (None, 20_000))
    assert exact.totals["reward"] == pytest.approx(plan.start_value)
    assert sampled.totals == pytest.approx(exact.totals, abs=0.08)
    assert sampled.chances == pytest.approx(exact.chances, abs=0.02)


def test_a_plain_model_has_no_totals():
    plain = MDP.from_transitions([(0, 0, 0, 1, 1)], discount=0.5)
    assert evaluate([0], plain).totals == evaluate([0], plain, episodes=2).chances == {}


class LastAction(Policy):
    def act(self, observations, context):
        return np.ones(len(observations), int)


@pytest.mark.parametrize("policy", [RULE, LastAction()])
def test_a_log_holds_the_episodes_that_evaluate_scores(policy):
    log = MODEL.sample(policy, episodes=20_000, horizon=5, seed=3)
    score = evaluate(policy, MODEL, episodes=20_000, horizon=5, seed=3)
    episodes = log.assign(worth=log.reward * 0.9**log.step).groupby("episode")
    assert np.allclose(episodes.worth.sum(), score.returns)
    assert np.array_equal(episodes.truncated.sum(), score.truncated)
    assert np.array_equal(log.terminated | log.truncated, log.step.shift(-1, fill_value=0) == 0)
    assert (log.next_state.shift() == log.state)[log.step > 0].all()
    assert set(log.faults) == {0, 1, 3}


def test_a_log_reads_back_as_the_model():
    model = MDP.from_transitions(
        [
            (s, a, t, 0.5, {"cost": s + a, "time": t})
            for s in (0, 1)
            for a in (0, 1)
            for t in (0, 1)
        ],
        discount=0.9,
    ).replace(time_limit=50)
    log = model.sample(TabularPolicy.uniform(model), episodes=400, seed=0)
    estimate = estimate_model(log, discount=0.9)
    assert estimate.counts.sum() == 20_000 and np.array_equal(estimate.rewards, model.rewards)
    assert set(estimate.measures) == {"cost", "time"}
    assert np.allclose(estimate.measures["time"], 0.5, atol=0.03)
