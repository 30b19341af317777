import warnings

import numpy as np
import pytest
from scipy.optimize import linprog
from scipy.stats import binom

from mdp import MDP, ConvergenceError, TabularPolicy, estimate_model, evaluate, worlds
from planners import robust, solve


def least_mean(probabilities, values, radius):
    """The least mean of `values` within an L1 ball, as a linear program in p and |p - p0|."""
    n, eye = len(values), np.eye(len(values))
    rows = np.block([[eye, -eye], [-eye, -eye], [np.zeros(n), np.ones(n)]])
    limits, sums = np.r_[probabilities, -probabilities, radius], [np.r_[np.ones(n), np.zeros(n)]]
    return linprog(np.r_[values, np.zeros(n)], rows, limits, sums, [1]).fun


@pytest.mark.parametrize(("seed", "radius"), [(0, 0.05), (1, 0.3), (2, 1.0), (3, 2.0)])
def test_the_values_solve_the_robust_bellman_equation(seed, radius):
    model = worlds.garnet(n_states=6, n_actions=2, branching=3, seed=seed).replace(discount=0.95)
    model = model.replace(rewards=model.rewards - 0.6, terminal=[5] * (seed % 2))
    best = robust(model, radius=radius)
    rows = model.outcomes.matrix().toarray().reshape(6, 2, 7)
    values = np.append(best.values, 0 if seed % 2 else best.values.max())
    for state in np.flatnonzero(~model.terminal):
        q = model.rewards[state] + [0.95 * least_mean(p, values, radius) for p in rows[state]]
        assert best.values[state] == pytest.approx(q.max(), abs=1e-7)
        assert best.policy.actions[state] == q.argmax()


def test_no_radius_is_the_optimum_and_a_larger_one_lowers_the_value():
    world = worlds.gridworld_4x3()
    values = [robust(world, radius=radius).start_value for radius in (0, 0.01, 0.1)]
    assert values[0] == pytest.approx(solve(world).start_value)
    assert values[0] > values[1] > values[2]


def test_closed_forms_at_discount_1():
    def coin(reward):
        rows = [(0, "go", 0, 0.5, reward), (0, "go", 1, 0.5, reward)]
        return MDP.from_transitions(rows, discount=1, terminal=[1])

    assert robust(coin(1), radius=0.2).start_value == pytest.approx(1 / 0.6)
    assert robust(coin(-1), radius=0.2).start_value == pytest.approx(-1 / 0.4)
    with pytest.raises(ConvergenceError, match="prolong an episode"):
        robust(coin(-1), radius=1)


def bandit():
    """Eight Bernoulli(0.3) arms and one state, so that only the rewards are uncertain."""
    rows = [(0, arm, 0, p, r) for arm in range(8) for p, r in [(0.3, 1), (0.7, 0)]]
    return MDP.from_transitions(rows, discount=0.5)


@pytest.mark.parametrize("truth", [bandit(), worlds.river_swim(length=3), worlds.forest()])
def test_the_guarantee_holds_where_the_nominal_value_is_optimistic_and_it_tightens(truth):
    truth = truth.replace(discount=0.8, start=None)
    uniform, rewards = TabularPolicy.uniform(truth), (0, truth.outcomes.each_reward().max())

    def planned(episodes, seed):
        log = truth.sample(uniform, episodes=episodes, horizon=10, seed=seed)
        with warnings.catch_warnings(action="ignore"):
            model = estimate_model(log, discount=0.8)
        return solve(model), robust(model, confidence=0.9, reward_range=rewards)

    def holds(plan):
        return plan.start_value <= evaluate(plan, truth).mean + 1e-9

    plans = [planned(10, seed) for seed in range(12)]
    assert all(holds(guarded) for _, guarded in plans) and not all(holds(x) for x, _ in plans)
    gaps = [solve(truth).start_value - planned(n, 0)[1].start_value for n in (100, 1_000, 20_000)]
    assert gaps[0] > gaps[1] > 3 * gaps[2] > 0


def test_a_dead_end_is_taken_for_the_worst():
    with pytest.warns(UserWarning, match="Dead ends"):
        model = estimate_model([("a", "go", -1, "b")] * 50, discount=0.9)
    assert solve(model).start_value == -1
    assert robust(model, confidence=0.9, reward_range=(-1, 0)).start_value == pytest.approx(-10)
    wider = robust(model, confidence=0.9, reward_range=(-2, 0))
    assert wider.start_value < -19 and "from -2 to 0" in wider.assumptions


@pytest.mark.parametrize(
    ("options", "message"),
    [({}, "one of"), ({"radius": 3}, "from 0 to 2"), ({"confidence": 0.9}, "estimate_model")],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        robust(worlds.forest(), **options)


@pytest.mark.parametrize("n", [100, 400])
def test_the_confidence_set_covers_a_binomial_samples_upper_quantile(n):
    """The guarantee grows with the successes, so it must hold at their 95% quantile."""
    successes = int(binom.ppf(0.95, n, 0.5))
    log = [("start", "go", 0, "good")] * successes + [("start", "go", 0, "bad")] * (n - successes)
    log += [("good", "go", 1, "good"), ("bad", "go", 0, "bad")] * 10_000
    with warnings.catch_warnings(action="ignore"):
        model = estimate_model(log, discount=0.5)
    start = list(model.state_labels).index("start")
    true_value = 0.5 * 0.5 / (1 - 0.5)  # Discount * P(good) * V(good).
    assert 0.19 < robust(model, confidence=0.95, reward_range=(0, 1)).values[start] <= true_value


def test_the_error_bound_covers_a_closed_form():
    rows = [(0, "go", 0, 0.5, 1), (0, "go", 1, 0.5, 1)]
    best = robust(MDP.from_transitions(rows, discount=0.5, terminal=[1]), radius=0.5)
    assert 0 <= 1 / (1 - 0.5 * 0.25) - best.start_value <= best.error_bound < 1e-9


def test_confidence_asks_for_the_range_that_a_log_cannot_show():
    model = estimate_model([("a", "go", 1, "a")] * 50, discount=0.9)
    with pytest.raises(ValueError, match=r"needs reward_range.*from 1 to 1"):
        robust(model, confidence=0.95)
    with pytest.raises(ConvergenceError, match="no log can rule out"):
        robust(model.replace(discount=1), confidence=0.95, reward_range=(-1, 1))


@pytest.mark.parametrize("n", [50, 5_000])
@pytest.mark.parametrize("surprise", [(0, -1000), (1, 1), (2, 1)], ids=["loss", "trap", "end"])
def test_the_guarantee_allows_for_what_the_log_is_likely_to_lack(n, surprise):
    """The surprise is absent from 6% of logs, so a guarantee at 95% must hold for those."""
    p, (state, reward) = 1 - 0.06 ** (1 / n), surprise
    rows = [(0, "go", 0, 1 - p, 1), (0, "go", state, p, reward), (1, "go", 1, 1, -1000)]
    truth = MDP.from_transitions(rows, discount=0.99, start=0, terminal=[2] * (state == 2))
    model = estimate_model([(0, "go", 1, 0)] * n, discount=0.99)
    least = 1 if state == 2 else -1000
    best = robust(model, confidence=0.95, reward_range=(least, 1))
    assert least / 0.01 * (least < 0) < best.start_value <= solve(truth).start_value


@pytest.mark.parametrize("penalty", [-10, -1e9, -1e15])
def test_an_unused_penalty_changes_no_guarantee_at_discount_1(penalty):
    rows = [(0, "try", 0, 0.25, -2), (0, "try", 1, 0.75, -2), (0, "jump", 1, 1, penalty)]
    best = robust(MDP.from_transitions(rows, discount=1, terminal=[1]), radius=0.3)
    assert 0 <= -2 / 0.6 - best.start_value < 1e-12


def test_waiting_for_free_avoids_a_loss_at_discount_1():
    rows = [(0, "wait", 0, 1, 0), (0, "borrow", 1, 1, 5)]
    rows += [(s, "go", s + 1, 1, 0) for s in range(1, 9)] + [(9, "go", 10, 1, -6)]
    model = MDP.from_transitions(rows, discount=1, start=0, terminal=[10])
    # If waiting is certain it is worth 0. Otherwise nature ends it in the worst state.
    certain = np.zeros((11, 3))
    certain[1] = 0.1
    assert robust(model, radius=certain).start_value == pytest.approx(0, abs=1e-12)
    assert robust(model, radius=0.1).start_value == pytest.approx(5 - 6 / 0.95)
    quit_or_wait = [(0, "quit", 1, 1, -1), (0, "wait", 0, 1, 0)]
    best = robust(MDP.from_transitions(quit_or_wait, discount=1, terminal=[1]), radius=0.1)
    assert best.start_value == 0 and best.policy[0] == "wait"


def test_a_large_final_loss_is_preferred_to_small_ones_for_ever():
    rows = [(0, "stay", 0, 1, -1), (0, "leave", 1, 1, -1e6)]
    best = robust(MDP.from_transitions(rows, discount=1, terminal=[1]), radius=0.2)
    assert best.start_value == pytest.approx(-1e6 / 0.9)


def test_long_rows_solve_the_robust_bellman_equation():
    model = worlds.garnet(n_states=40, n_actions=2, branching=35, seed=0).replace(discount=0.9)
    best, rows = robust(model, radius=0.4), model.outcomes.matrix().toarray()[:2, :40]
    q = model.rewards[0] + [0.9 * least_mean(p, best.values, 0.4) for p in rows]
    assert best.values[0] == pytest.approx(q.max(), abs=1e-7)


def test_a_start_that_is_estimated_from_few_episodes_is_uncertain():
    """All five episodes start well, as they do in 7% of logs if 41% of starts are bad."""
    truth = MDP.from_transitions([(0, "go", 0, 1, 1), (1, "go", 1, 1, 0)], discount=0.5, start=0)
    log = truth.sample(TabularPolicy.uniform(truth), episodes=5, horizon=2_000, seed=0)
    estimated, known = (
        robust(estimate_model(log, discount=0.5, start=start), confidence=0.95, reward_range=(0, 1))
        for start in (None, 0)
    )
    assert estimated.start_value <= 0.59 * 2 < known.start_value == estimated.values[0]


def test_the_worst_case_after_a_truncated_episode_is_counted_once():
    with pytest.warns(UserWarning, match="Dead ends"):
        model = estimate_model([("a", "go", -1, "b", False)] * 50, discount=0.9)
    guarantee = robust(model, confidence=0.9, reward_range=(-2, -1)).values
    assert guarantee[1] == pytest.approx(-20) and -20 <= guarantee[0] <= -19
