"""Minimax values and regret, against closed forms and every pair of strategies."""

from fractions import Fraction

import numpy as np
import pytest

from mdp import ConvergenceError, Game
from planners import solve
from support.small_games import from_rules, minimax, nim, random_rules, secured

KINDS = pytest.mark.parametrize(("kind", "discount"), [("prize", 1), ("leaky", 1), ("loose", 0.9)])
WIN, LOSS = [("end", 1, 1)], [("end", 1, -1)]


def random_games(kind, discount, count=15):
    for seed in range(count):
        rules = random_rules(np.random.default_rng(seed), kind)
        yield rules, from_rules(rules, discount, dict.fromkeys(rules, 0.25))


@KINDS
@pytest.mark.parametrize("misled", [False, True])
def test_values_and_policy_match_brute_force(kind, discount, misled, monkeypatch):
    if misled:  # The bound must not rely on value iteration.
        noise = np.random.default_rng(0).normal
        guess = "planners.games.minimax.value_iteration_values"
        monkeypatch.setattr(guess, lambda _, signs: noise(size=signs.size) * signs)
    for rules, game in random_games(kind, discount):
        best, values = solve(game), minimax(rules, discount)
        assert best.error_bound < 1e-9
        assert best.values[:4] == pytest.approx(values, abs=1e-6)
        for player in (0, 1):
            sure = secured(rules, best.policy.to_dict(game), player, discount)
            assert sure == pytest.approx(values, abs=1e-6)


@KINDS
def test_regret_matches_brute_force_and_blame_sums_to_it(kind, discount):
    for rules, game in random_games(kind, discount, 10):
        values, policy = minimax(rules, discount), {s: min(rules[s][1]) for s in rules}
        first, second = (secured(rules, policy, player, discount) for player in (0, 1))
        regret = solve(game).regret(policy)
        assert regret.per_state[:4] == pytest.approx((second - first) / 2, abs=1e-6)
        by_seat = np.mean(values - first), np.mean(second - values)
        assert regret.by_seat == pytest.approx(by_seat, abs=1e-6)
        assert regret.blame.min() >= 0 and regret.blame.sum() == pytest.approx(regret.total)


def test_a_game_with_rewards_on_a_cycle_is_right_or_refused():
    solved = 0
    for rules, game in random_games("loose", 1, 25):
        values = minimax(rules, 1)
        try:
            assert solve(game).values[:4] == pytest.approx(values, abs=1e-6)
            solved += 1
        except ConvergenceError as error:
            assert "lower discount" in str(error)
            assert np.abs(values).max() > 1e4 or "has no limit" in str(error)
    assert 10 < solved < 25


def test_nim_is_won_where_the_piles_do_not_cancel():
    game = nim(3, 4, 5)
    for (a, b, c, player), value in zip(game.state_labels, solve(game).values, strict=True):
        assert value == (1 - 2 * player) * (1 if a ^ b ^ c else -1 if a + b + c else 0)


def test_the_player_ahead_makes_progress_and_the_one_behind_stalls():
    ahead = {"a": (0, {"idle": [("b", 1, 0)], "win": WIN}), "b": (1, {"back": [("a", 1, 0)]})}
    best = solve(from_rules(ahead))
    assert (best.start_value, best.policy["a"]) == (1, "win")
    regret = best.regret({"a": "idle", "b": "back"})
    assert (regret.by_seat, list(regret.blame)) == ((1, 0), [0.5, 0, 0])
    behind = solve(from_rules({"a": (0, {"give up": LOSS, "idle": [("a", 1, 0)]})}))
    assert (behind.start_value, behind.policy["a"]) == (0, "idle")


def test_blame_falls_on_the_mistake_even_if_the_response_takes_a_risk_to_get_there():
    rules = {
        "a": (1, {"draw": [("end", 1, 0)], "lure": [("b", 1, 0)]}),
        "b": (0, {"fall": LOSS, "punish": WIN}),
    }
    regret = solve(from_rules(rules)).regret({"a": "draw", "b": "fall"})
    assert (regret.total, list(regret.blame)) == (0.5, [0, 0.5, 0])


@pytest.mark.parametrize("discount", [1, 1 - 1e-6])
def test_the_bound_holds_where_sweeps_are_too_slow(discount):
    """A fair walk, which either player may let run or push one step the wrong way."""

    def outcomes(state, action):
        place, player = state
        steps = (-1, 1) if action == "toss" else (2 * player - 1,)
        for step in steps:
            yield (place + step, 1 - player), 1 / len(steps), place + step == 200

    def actions(state):
        return ["push", "toss"] if 0 < state[0] < 200 else []

    game = Game.from_function((50, 0), lambda s: s[1], actions, outcomes, discount=discount)
    angle = np.arcsinh(np.sqrt((1 - discount) * (1 + discount)) / discount)
    exact = np.sinh(50 * angle) / np.sinh(200 * angle) / discount if angle else 0.25
    best = solve(game)
    assert abs(best.start_value - exact) <= best.error_bound + 1e-15 < 1e-7


def test_one_huge_reward_does_not_loosen_other_bounds():
    rules = {
        "a": (0, {"less": [("end", 1, 1)], "more": [("end", 1, 1.001)], "pit": [("b", 1, 0)]}),
        "b": (1, {"take": [("end", 1, -1e15)]}),
    }
    best = solve(from_rules(rules))
    assert best.start_value == 1.001 and best.error_bounds[0] < 1e-6
    assert best.regret({"a": "less", "b": "take"}).total == pytest.approx(0.0005)


def test_q_values_are_player_0s_and_a_tolerance_is_met_or_refused():
    rules = {"a": (0, {"x": [("b", 1, 1)]}), "b": (1, {"y": WIN, "z": LOSS})}
    best = solve(from_rules(rules, 0.5), tolerance=1e-12)
    assert best.q_values[:2].tolist() == [[0.5, -np.inf, -np.inf], [np.inf, 1, -1]]
    assert best.optimal_actions[1].tolist() == [False, False, True]
    with pytest.raises(ConvergenceError, match="out of reach"):
        solve(best.game, tolerance=1e-30)


@pytest.mark.parametrize("discount", [0.9, 0.99, 0.995])
def test_the_bound_covers_a_residual_that_recurs_at_every_step(discount):
    """On a cycle, value iteration stops with an error many times its last change."""
    for first, second in np.random.default_rng(0).uniform(0.5, 2, (5, 2)):
        rules = {"a": (0, {"go": [("b", 1, first)]}), "b": (1, {"go": [("a", 1, second)]})}
        best, g = solve(from_rules(rules, discount)), Fraction(discount)
        exact = (Fraction(first) + g * Fraction(second)) / (1 - g**2)
        assert abs(Fraction(best.start_value) - exact) <= best.error_bounds[0] < 1e-8


def test_a_long_discounted_game_takes_few_rounds():
    """A tug of war. Both players push, so every two moves are one step of a symmetric walk."""
    length, discount = 600, 0.9999

    def outcomes(state, action):
        place, player = state
        if action == "rest":
            return [((place, 1 - player), 1.0, 0)]
        ends = (place + 1 - 2 * player, 0.6), (place - 1 + 2 * player, 0.4)
        return [((end, 1 - player), p, (end == length) - (end == 0)) for end, p in ends]

    def actions(state):
        return [] if state[0] in (0, length) else ["push", "rest"]

    game = Game.from_function((300, 0), lambda s: s[1], actions, outcomes, discount=discount)
    best = solve(game)
    assert best.iterations < 20 and best.error_bound < 1e-6
    # The values are sinh(rate * steps from the middle), by the walk's characteristic equation.
    rate = np.arccosh((discount**-2 - 0.52) / 0.48)
    near, further = (best.values[game.model.index((place, 0))] for place in (590, 588))
    assert further / near == pytest.approx(np.sinh(144 * rate) / np.sinh(145 * rate), abs=1e-6)
