"""`solve(horizon=...)` and a model for each period, against recursion over every history."""

from functools import cache

import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import poisson

from mdp import MDP, POMDP, ModelError, PolicyError, TabularPolicy, evaluate, plot, worlds
from planners import backward_induction, solve
from tests.support.small_games import from_rules, random_rules
from tests.support.small_pomdps import KINDS, small_pomdp


def random_period(rng):
    """Rows in a random order, so that each period numbers its states and actions differently."""
    rules = {
        (state, action): [
            (str(to), p, float(rng.normal()), bool(rng.random() < 0.1))
            for to, p in zip(rng.choice(list("xyz"), 2), (0.25, 0.75), strict=True)
        ]
        for state in "xyz"
        for action in ("abc" if state == "x" else "abc"[: rng.integers(1, 4)])
    }
    model = MDP.from_function(
        dict.fromkeys(rng.permutation(list("xyz")).tolist(), 1 / 3),
        lambda state: [action for own, action in rules if own == state],
        lambda state, action: rules[state, action],
        discount=rng.choice([0.5, 1]),
        action_labels=rng.permutation(list("abc")).tolist(),
    )
    return rules, model


def by_recursion(periods, combine, final=lambda state: 0.0):
    @cache
    def q_values(state, step):
        rules, model = periods[step]
        return {
            action: sum(
                p * (reward + (not ends) * model.discount * value(to, step + 1))
                for to, p, reward, ends in outcomes
            )
            for (own, action), outcomes in rules.items()
            if own == state
        }

    def value(state, step):
        return final(state) if step == len(periods) else combine(q_values(state, step))

    return value, q_values


@pytest.mark.parametrize("seed", range(10))
def test_a_model_for_each_period(seed):
    rng, final = np.random.default_rng(seed), {"x": 1.0, "y": -2.0, "z": 0.5}
    periods = [random_period(rng) for _ in range(4)]
    plan = backward_induction([model for _, model in periods], final_values=final)
    value, q_values = by_recursion(periods, lambda q: max(q.values()), final.get)
    for step in range(4):
        for state in "xyz":
            q = q_values(state, step)
            assert abs(plan.value(state, step) - value(state, step)) <= plan.error_bound
            assert plan.q_value(state, "a", step) == pytest.approx(q["a"])
            assert plan.policy.at(step)[state] == max(q, key=q.get)
    always_a, _ = by_recursion(periods, lambda q: q["a"], final.get)
    regret = plan.regret(dict.fromkeys("xyz", "a"))
    assert regret.total == pytest.approx(np.mean([value(s, 0) - always_a(s, 0) for s in "xyz"]))
    assert regret.blame.sum() == pytest.approx(regret.total)
    assert plan.regret(plan.policy).total == 0


def test_time_varying_inventory_gives_rossis_policy():
    stocks = np.arange(-120, 200)

    def period(mean):
        demands = np.arange(130)
        probabilities = poisson.pmf(demands, mean) / poisson.cdf(129, mean)
        levels, left = np.arange(0, 200), np.arange(0, 200)[:, None] - demands
        costs = np.maximum(left, -10 * left) @ probabilities
        moves = np.zeros((levels.size, stocks.size))
        np.add.at(moves, (levels[:, None], (left - stocks[0]).clip(min=0)), probabilities)
        # The action is the stock after ordering.
        return MDP.from_arrays(
            np.broadcast_to(moves, (stocks.size, *moves.shape)),
            -(costs + 100 * (levels > stocks[:, None])),
            layout="state_first",
            available=levels >= stocks[:, None],
            state_labels=stocks.tolist(),
            start=0,
            discount=1,
        )

    plan = backward_induction([period(mean) for mean in (20, 40, 60, 40)])
    assert plan.start_value == pytest.approx(-332.1, abs=0.1)
    assert plan.policy.at(0)[0] == 67
    for step, (reorder_at, up_to) in enumerate([(28, 49), (55, 109), (28, 49)], 1):
        rule = plan.policy.at(step)
        assert (rule[reorder_at], rule[reorder_at + 1]) == (up_to, reorder_at + 1)


def test_periods_that_do_not_fit_together_are_refused():
    model = random_period(np.random.default_rng(0))[1]
    other = MDP.from_transitions([(s, "a", s, 1, 0.0) for s in "xyw"], discount=1)
    with pytest.raises(ModelError, match=r"period 1.*same states and actions"):
        backward_induction([model, other])
    with pytest.raises(ValueError, match="has 2 for a horizon of 3"):
        backward_induction([model, model], 3)
    with pytest.raises(ValueError, match="has 0"):
        backward_induction([])
    with pytest.raises(ValueError, match="horizon must be"):
        backward_induction(model)
    with pytest.raises(ValueError, match="step must be at most 1"):
        solve(model, horizon=2).q_value("x", "a", 2)


@pytest.mark.parametrize("seed", range(5))
def test_a_horizon_with_and_without_a_temperature(seed):
    periods = [random_period(np.random.default_rng(seed))] * 5
    model = periods[0][1]
    hard, _ = by_recursion(periods, lambda q: max(q.values()))
    assert solve(model, horizon=5).value("x") == pytest.approx(hard("x", 0))
    soft, q_values = by_recursion(periods, lambda q: 0.5 * logsumexp([2 * x for x in q.values()]))
    plan = solve(model, horizon=5, temperature=0.5)
    assert abs(plan.value("x") - soft("x", 0)) <= plan.error_bound < 1e-12
    expected = {a: np.exp(2 * (q - soft("x", 2))) for a, q in q_values("x", 2).items()}
    assert plan.policy.at(2)["x"] == pytest.approx(expected)
    uniform, _ = by_recursion(periods, lambda q: np.mean([*q.values()]) + 0.5 * np.log(len(q)))
    regret = plan.regret(TabularPolicy.uniform(model)).per_state[model.index("x")]
    assert regret == pytest.approx(soft("x", 0) - uniform("x", 0))
    assert plan.to_frame().probability.sum() == pytest.approx(15)
    with pytest.raises(PolicyError, match="mixes"):
        _ = plan.policy.actions


@pytest.mark.parametrize("seed", range(15))
def test_a_game_with_a_horizon(seed):
    rules = random_rules(np.random.default_rng(seed), "loose")

    def value(state, left, at_random=None):
        if not left or state not in rules:
            return 0.0
        player, moves = rules[state]
        q = [
            sum(p * (r + value(to, left - 1, at_random)) for to, p, r in x) for x in moves.values()
        ]
        return np.mean(q) if player == at_random else min(q) if player else max(q)

    plan = solve(game := from_rules(rules), horizon=4)
    for state in game.state_labels:
        assert plan.value(state, step=1) == pytest.approx(value(state, 3), abs=1e-12)
    q = [plan.q_value(0, action) for action in game.action_labels]
    assert (min(q) if rules[0][0] else max(q)) == pytest.approx(value(0, 4), abs=1e-12)
    assert plan.regret(plan.policy).total == 0
    regret = plan.regret("random")
    by_seat = value(0, 4) - value(0, 4, at_random=0), value(0, 4, at_random=1) - value(0, 4)
    assert regret.by_seat == pytest.approx(by_seat, abs=1e-9)
    assert regret.to_frame().blame.sum() == pytest.approx(regret.total)


def belief_value(small, belief, steps):
    if not steps or not belief.any():
        return 0.0
    return max(
        belief @ small.rewards[:, action]
        + small.pomdp.discount
        * sum(
            belief_value(small, (belief @ small.moves[:, action]) * likelihood, steps - 1)
            for likelihood in small.sensor[action].T
        )
        for action in np.flatnonzero(small.available[belief > 0].all(axis=0))
    )


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("discount", "horizon"), [(1, 1), (1, 5), (0.9, 4)])
def test_a_pomdp_with_a_horizon(kind, discount, horizon):
    for seed in range(2):
        small = small_pomdp(kind, seed, discount)
        solution = solve(small.pomdp, horizon=horizon)
        optimum = sum(belief_value(small, first, horizon) for first in small.firsts)
        assert solution.start_value <= optimum <= solution.start_value + solution.error_bound
        assert solution.error_bound <= 1e-5 * max(1, abs(optimum))
        assert evaluate(solution.policy, small.pomdp, horizon=horizon).mean >= solution.start_value
        belief = small.firsts[small.firsts.any(axis=1)][0]
        lower, upper = solution.bounds(belief / belief.sum())
        assert lower <= belief_value(small, belief / belief.sum(), horizon) <= upper


def test_the_undiscounted_tiger_for_three_steps():
    tiger = worlds.tiger().replace(discount=1)
    solution = solve(tiger, horizon=3)
    assert solution.start_value == pytest.approx(2.72)
    assert solution.action([0.5, 0.5]) == "listen"
    lower, upper = solution.bounds([0.95, 0.05])
    assert upper - lower < 0.01  # The curve of a two-state POMDP is refined, for its plot.
    assert plot.belief_values(solution).lines
    with pytest.raises(ModelError, match=r"can return to state.*horizon="):
        solve(tiger)


@pytest.mark.parametrize("terminates", [True, False])
def test_a_pomdp_whose_episodes_are_bounded_is_solved_at_discount_1(terminates):
    """The tiger's three steps end by terminating, or in a state that is never left."""

    def outcomes(state, action):
        door, left = state
        if not left:
            return [(state, 1, 0)]
        if action == "listen":
            return [((door, left - 1), 1, -1, terminates and left == 1)]
        reward = -100 if action == door else 10
        return [((to, left - 1), 0.5, reward, terminates and left == 1) for to in "ab"]

    def sensor(state, action):
        right = 0.85 if action == "listen" else 0.5
        return {door: right if door == state[0] else 1 - right for door in "ab"}

    start = {("a", 3): 0.5, ("b", 3): 0.5}
    pomdp = POMDP(MDP.from_function(start, ["a", "b", "listen"], outcomes, discount=1), sensor)
    solution = solve(pomdp)
    assert solution.start_value <= 2.72 <= solution.start_value + solution.error_bound < 2.72001
    assert evaluate(solution.policy, pomdp).mean == pytest.approx(2.72)


def test_calls_that_do_not_suit_a_plan_name_the_one_that_does():
    model = worlds.gridworld_4x3()
    with pytest.raises(TypeError, match="for a model in each period, use backward_induction"):
        solve([model, model])
    plan = backward_induction([model, model])
    with pytest.raises(AttributeError, match=r"at\(step\), or the plan's to_frame"):
        plan.policy.save("plan.npz")
    assert set(plan.to_frame().reset_index()["step"]) == {0, 1}
