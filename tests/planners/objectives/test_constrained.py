import re

import numpy as np
import pytest
from scipy.optimize import linprog

from mdp import MDP, ConvergenceError, evaluate, worlds
from planners import constrained, reachability, solve


def one_state(discount=0.5, **actions):
    rows = [(0, name, 0, 1, {"reward": r, "fuel": f}) for name, (r, f) in actions.items()]
    return MDP.from_transitions(rows, discount=discount)


def test_a_budget_is_spent_by_mixing_and_has_a_price():
    model = one_state(fast=(5, 4), slow=(2, 1), rest=(0, 0))
    best = constrained(model, at_most={"fuel": 4})
    assert best.start_value == pytest.approx(6) and best.totals["fuel"] == pytest.approx(4)
    assert best.prices == pytest.approx({"fuel": 1})
    assert best.policy.to_dict(model)[0] == pytest.approx({"fast": 1 / 3, "slow": 2 / 3})
    assert constrained(model, at_most={"fuel": 1}).prices == pytest.approx({"fuel": 2})
    loose = constrained(model, at_most={"fuel": 9}, at_least={"fuel": 1})
    assert (loose.start_value, loose.prices) == (pytest.approx(10), {"fuel": 0})


def test_an_impossible_budget_is_refused_with_one_that_can_be_met():
    model = one_state(0.7, fast=(5, 4), slow=(2, 1))
    with pytest.raises(ValueError, match=r"fuel at most 3\.33333") as refusal:
        constrained(model, at_most={"fuel": 3})
    nearest = float(re.findall(r"[\d.]+$", str(refusal.value))[0])
    assert constrained(model, at_most={"fuel": nearest}).start_value == pytest.approx(2 / 0.3)
    with pytest.raises(ValueError, match=r"fuel at least 13\.3333"):
        constrained(model, at_least={"fuel": 20})
    with pytest.raises(ValueError, match="Did you mean 'fuel'"):
        constrained(model, at_most={"feul": 3})


def occupancy_optimum(model, rows, limits):
    """The textbook's linear program, dense."""
    n, a = model.rewards.shape
    moves = model.outcomes.matrix().toarray()[:, :n]
    flow = np.repeat(np.eye(n), a, axis=1) - model.discount * moves.T
    live, most = ~model.terminal, np.where(model.available.ravel(), np.inf, 0)
    bounds = np.column_stack([np.zeros(n * a), most])
    return linprog(-model.rewards.ravel(), rows, limits, flow[live], model.start[live], bounds)


@pytest.mark.parametrize("seed", range(24))
def test_it_matches_the_occupancy_program(seed):
    rng, k = np.random.default_rng(seed), 1 + seed % 3
    model = worlds.garnet(n_states=25, n_actions=3, branching=4, seed=seed).replace(discount=0.9)
    if seed % 2:
        model = model.replace(discount=1, terminal=list(range(15, 25)), start=0)
    amounts = {f"m{i}": 10.0 ** (3 * i - 3) * rng.random((25, 3)) for i in range(k)}
    model = model.replace(rewards={"reward": -model.rewards, **amounts})
    signs, usual = np.array([1, -1, 1])[:k], evaluate(solve(model), model).totals
    limits = [
        usual[name] * (1 - sign * rng.uniform(0, 0.5))
        for name, sign in zip(amounts, signs, strict=True)
    ]
    bounds = [
        {n: x for n, x, s in zip(amounts, limits, signs, strict=True) if s == sign}
        for sign in (1, -1)
    ]
    rows = [sign * model.measures[name].ravel() for name, sign in zip(amounts, signs, strict=True)]
    wanted = occupancy_optimum(model, rows, signs * limits)
    if not wanted.success:
        with pytest.raises(ValueError, match="nearest"):
            constrained(model, at_most=bounds[0], at_least=bounds[1])
        return
    best = constrained(model, at_most=bounds[0], at_least=bounds[1])
    assert best.start_value == pytest.approx(-wanted.fun, abs=1e-7) and best.error_bound < 1e-7
    assert [best.prices[name] for name in amounts] == pytest.approx(-wanted.ineqlin.marginals)
    assert np.count_nonzero(np.count_nonzero(best.policy.table, axis=1) > 1) <= k


def test_many_tied_states_are_not_all_mixed():
    rows = [(s, a, s, 1, {"reward": a, "fuel": a}) for s in range(10) for a in (0, 1)]
    best = constrained(MDP.from_transitions(rows, discount=0.5), at_most={"fuel": 0.7})
    assert best.start_value == pytest.approx(0.7)
    assert np.count_nonzero(np.count_nonzero(best.policy.table, axis=1) > 1) == 1


def test_infinite_totals_at_discount_1():
    idle = one_state(1, idle=(0, 1), off=(0, 0))
    assert constrained(idle, at_most={"fuel": 1}).totals["fuel"] == 0
    with pytest.raises(ConvergenceError, match="discount below 1"):
        constrained(one_state(1, work=(1, 1), off=(0, 0)), at_most={"fuel": 1})


def test_a_bound_limits_an_otherwise_infinite_reward():
    rows = [
        ("mine", "dig", "mine", 1, {"reward": 3, "fuel": 2}),
        ("mine", "leave", "home", 1, {"reward": -1}),
        ("moon", "dig", "moon", 1, {"reward": 99, "fuel": 1}),
    ]
    model = MDP.from_transitions(rows, discount=1, start="mine", terminal=["home"])
    best = constrained(model, at_most={"fuel": 10})
    assert best.start_value == pytest.approx(14) and best.prices == pytest.approx({"fuel": 1.5})
    assert best.policy["mine"] == pytest.approx({"dig": 5 / 6, "leave": 1 / 6})
    thrifty = model.replace(rewards={"fuel": -1})
    assert constrained(thrifty, at_least={"reward": 14}).start_value == pytest.approx(-10)


def test_an_optimum_that_no_policy_attains_is_refused():
    rows = [
        ("home", "stay", "end", 1, {"reward": 0}),
        ("home", "go", "mine", 1, {"reward": -1}),
        ("mine", "dig", "mine", 1, {"reward": 3, "fuel": 2}),
        ("mine", "leave", "end", 1, {"reward": 0}),
    ]
    model = MDP.from_transitions(rows, discount=1, start="home", terminal=["end"])
    with pytest.raises(ConvergenceError):  # Going ever more rarely, for longer, is ever better.
        constrained(model, at_most={"fuel": 10})


@pytest.mark.parametrize("unused", [(0, 1e15), (-1e15, 0), (5, 1e15), (1e-15, 1), (-1e15, -1)])
@pytest.mark.parametrize("unit", [1, 1e-12])
def test_an_extreme_action_changes_no_budget(unused, unit):
    model = one_state(slow=(1, unit), fast=(3, 2 * unit), unused=(unused[0], unused[1] * unit))
    best = constrained(model, at_most={"fuel": 3 * unit})
    assert best.totals["fuel"] <= 3 * unit * (1 + 1e-9)
    assert best.start_value == pytest.approx(4, rel=1e-9) and best.error_bound < 1e-8


def test_an_extreme_action_is_taken_rarely_where_that_is_best():
    best = constrained(one_state(rest=(0, 0), rocket=(2e14, 1e14)), at_most={"fuel": 3})
    assert (best.start_value, best.totals["fuel"]) == pytest.approx((6, 3), rel=1e-9)


def test_a_bound_of_zero_allows_no_small_cost():
    model = one_state(rest=(0, 0), risky=(1, 1e-15), reckless=(2, 1))
    assert constrained(model, at_most={"fuel": 0}).start_value == 0
    with pytest.raises(ValueError, match="fuel at most 2e-15"):
        constrained(one_state(risky=(1, 1e-15), reckless=(2, 1)), at_most={"fuel": 1e-15})


@pytest.mark.parametrize("unused", [(0, 1e13), (-1e13, 0), (5, 1e13)])
def test_an_extreme_action_changes_no_occupancy_program(unused):
    rows = [
        ("mine", "dig", "mine", 1, {"reward": 3, "fuel": 2}),
        ("mine", "scrape", "mine", 1, {"reward": 1, "fuel": 1}),
        ("mine", "blast", "mine", 1, {"reward": unused[0], "fuel": unused[1]}),
        ("mine", "leave", "home", 1, {"reward": -1}),
    ]
    best = constrained(
        MDP.from_transitions(rows, discount=1, terminal=["home"]), at_most={"fuel": 10}
    )
    assert best.start_value == pytest.approx(14) and best.error_bound < 1e-6


@pytest.mark.parametrize("seed", range(6))
def test_bounds_that_depend_on_each_other(seed):
    """The two shares always total 10, so bounding both is the same as fixing one."""
    model = worlds.garnet(n_states=20, n_actions=3, branching=3, seed=seed).replace(discount=0.9)
    share = np.random.default_rng(seed).random((20, 3))
    model = model.replace(rewards={"reward": model.rewards, "a": share, "b": 1 - share})
    expected = -occupancy_optimum(model, [share.ravel(), -share.ravel()], [4.5, -4.5]).fun
    for bounds in (
        {"at_most": {"a": 4.5, "b": 5.5}},
        {"at_most": {"a": 4.5}, "at_least": {"a": 4.5}},
    ):
        best = constrained(model, **bounds)
        assert best.start_value == pytest.approx(expected) and best.error_bound < 1e-7


def test_the_nearest_of_several_bounds_can_be_met():
    model = one_state(0.7, petrol=(1, 1), battery=(0, 1 / 7))
    model = model.replace(rewards={**model.measures, "charge": 1 / 3 + (model.rewards == 0)})
    with pytest.raises(ValueError, match="nearest") as refusal:
        constrained(model, at_most={"fuel": 1, "charge": 1.3})
    nearest = {x: float(y) for x, y in re.findall(r"(\w+) at most ([\d.]+)", str(refusal.value))}
    totals = constrained(model, at_most=nearest).totals
    assert [totals[name] for name in nearest] == pytest.approx(list(nearest.values()))


def crossing(start="bank"):
    rows = [
        ("bank", "swim", "wet", 0.5, -1),
        ("bank", "swim", "across", 0.5, -1),
        ("bank", "ferry", "across", 1, -9),
        ("wet", "swim", "wet", 0.5, -1),
        ("wet", "swim", "across", 0.5, -1),
    ]
    model = MDP.from_transitions(rows, discount=1, start=start, terminal=["across"])
    return model.replace(groups={"soaked": ["wet"], "dry": ["bank", "across"]})


@pytest.mark.parametrize(("start", "value"), [("bank", -6.2), ({"bank": 0.9, "wet": 0.1}, -6.9)])
def test_a_groups_probability_is_bounded(start, value):
    model = crossing(start)
    best = constrained(model, at_most={"soaked": 0.2})
    assert best.start_value == pytest.approx(value) and best.prices == pytest.approx({"soaked": 14})
    assert best.totals["soaked"] == pytest.approx(0.2)
    assert model.chain(best.policy).chance_of("soaked") == pytest.approx(0.2)
    most = reachability(model, "soaked").start_value
    with pytest.raises(ValueError, match=f"soaked at least {most:g}"):
        constrained(model, at_least={"soaked": 0.9})


def test_a_group_whose_probability_is_no_total_is_refused():
    with pytest.raises(ValueError, match="enter it again, from state 'wet'"):
        constrained(crossing(), at_least={"dry": 0.5})
    with pytest.raises(ValueError, match="needs discount 1"):
        constrained(crossing().replace(discount=0.9), at_most={"soaked": 0.2})
    with pytest.raises(ValueError, match="Did you mean 'soaked'"):
        constrained(crossing(), at_most={"soked": 0.2})
