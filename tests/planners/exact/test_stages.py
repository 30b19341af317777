"""Every call that works on stages, against the same model multiplied out in plain Python."""

import pickle
from fractions import Fraction
from functools import partial

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import mdp
import planners
from mdp import MDP, TabularPolicy
from mdp.linalg import staged_chain
from mdp.models.stages import RepeatedMatrix, StagedOutcomes
from planners.exact.optimum import certified_optimum
from planners.exact.sparse_model import SparseModel
from planners.exact.target import ErrorTarget
from tests.support.stages import RandomStages

SEEDS = range(6)
MULTIPLIED_OUT = StagedOutcomes.multiplied_out


@pytest.fixture(autouse=True)
def never_multiplied_out(monkeypatch):
    def refuse(_):
        pytest.fail("the model was multiplied out")

    monkeypatch.setattr(StagedOutcomes, "multiplied_out", property(refuse))


@pytest.fixture(params=["small chain", "large chain"])
def either_chain(request, monkeypatch):
    if request.param == "large chain":
        monkeypatch.setattr(staged_chain, "_SMALL_ENTRIES", -np.inf)


def both(seed, discount, **options):
    stages = RandomStages(seed, **options)
    return stages.staged(discount), stages.multiplied(discount)


def random_policy(model, seed=0):
    weights = np.random.default_rng(seed).random(model.available.shape) * model.available
    weights[model.terminal] = 1
    return TabularPolicy(weights / weights.sum(axis=1, keepdims=True), model=model)


def close(ours, theirs, atol=1e-9):
    if isinstance(ours, dict):
        ours, theirs = [ours[name] for name in theirs], list(theirs.values())
    assert_allclose(ours, theirs, rtol=1e-9, atol=atol)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_builders_agree(seed):
    staged, flat = both(seed, 0.9)
    assert RandomStages(seed).batched(0.9) == staged == pickle.loads(pickle.dumps(staged))
    assert staged.state_labels == flat.state_labels
    assert_array_equal(staged.available, flat.available)
    close(staged.rewards, flat.rewards)
    close(dict(staged.measures), dict(flat.measures))
    for state, action in np.argwhere(flat.available).tolist():
        ours, theirs = (
            sorted(x.transitions((state,), action), key=lambda y: y.reward) for x in (staged, flat)
        )
        assert [(x[0], x[3]) for x in ours] == [(x[0], x[3]) for x in theirs]
        close([x[1:3] for x in ours], [x[1:3] for x in theirs])


@pytest.mark.parametrize("discount", [0, 0.9, 1 - 1e-7, 1])
@pytest.mark.parametrize("endings", [False, True])
def test_solve_meets_its_bound(discount, endings, either_chain):
    for seed in SEEDS:
        staged, flat = both(seed, discount, endings=endings, costs_only=discount == 1)
        ours, theirs = planners.solve(staged), planners.solve(flat)
        slack = (
            ours.error_bounds + theirs.error_bounds + 1e-13 * np.abs(theirs.values).clip(max=1e99)
        )
        assert (np.isclose(ours.values, theirs.values, 0, slack)).all()
        assert ours.error_bound <= max(1e-6, 1e-6 * np.abs(ours.values).max())
        assert theirs.regret(ours.policy).per_state.max() <= 2 * ours.error_bound + 1e-9
        assert (ours.optimal_actions | ~theirs.optimal_actions | (discount > 0.9)).all()


@pytest.mark.parametrize("discount", [0.9, 1])
@pytest.mark.parametrize("seed", SEEDS[:3])
def test_textbook_methods_take_the_same_steps(seed, discount, either_chain):
    staged, flat = both(seed, discount, costs_only=True)
    for method in (
        lambda x: planners.value_iteration(x, sweeps=4),
        lambda x: planners.value_iteration(x, record=True),
        lambda x: planners.policy_iteration(x, record=True),
        lambda x: planners.policy_iteration(x, evaluation_sweeps=3),
        lambda x: planners.backward_induction(x, 5, final_values=np.arange(7.0)),
    ):
        ours, theirs = method(staged), method(flat)
        close(ours.values, theirs.values, 2e-6)
        assert_array_equal(ours.policy.actions, theirs.policy.actions)
        close(ours.regret(random_policy(flat)).blame, theirs.regret(random_policy(flat)).blame)
    for method in (
        lambda x: planners.policy_evaluation(random_policy(x), x, sweeps=3).values,
        lambda x: planners.q_values(np.arange(7.0), x),
        lambda x: planners.greedy_policy(np.arange(7.0), x).actions,
    ):
        close(method(staged), method(flat))


@pytest.mark.parametrize("seed", SEEDS[:3])
def test_the_options_of_solve(seed, either_chain):
    staged, flat = both(seed, 0.9)
    for options in {"temperature": 0.5}, {"horizon": 3, "temperature": 1}, {"initial": np.ones(7)}:
        ours, theirs = (planners.solve(x, **options) for x in (staged, flat))
        close(ours.values, theirs.values, 2e-6)
        close(*(x.regret(random_policy(flat)).blame for x in (ours, theirs)), 1e-5)
    staged, flat = both(seed, 1, costs_only=True)
    close(planners.solve(staged, initial=-np.ones(7)).values, planners.solve(flat).values, 2e-6)


@pytest.mark.parametrize("discount", [0.9, 1])
def test_the_device_solver(discount):
    torch = pytest.importorskip("torch")
    from planners.exact.device import solve_on_device

    staged, flat = both(1, discount, costs_only=True)
    target, solver = ErrorTarget(1e-8), partial(solve_on_device, torch.device("cpu"))
    found = certified_optimum(staged, target, solver)
    close(found.values, planners.solve(flat, tolerance=1e-8).values, 2e-8)
    if discount < 1:  # The certificate would mend wrong values.
        close(solver(SparseModel.staged(staged), target, True).values, found.values, 2e-8)


@pytest.mark.parametrize("endings", [False, True])
def test_average_reward(endings, either_chain):
    for seed in SEEDS:
        ours, theirs = map(planners.average_reward, both(seed, 0.5, endings=endings))
        close(ours.gain, theirs.gain)
        close(ours.bias, theirs.bias)
        regrets = [x.regret(random_policy(theirs.model)) for x in (ours, theirs)]
        close(*(x.per_state for x in regrets))
        close(*(x.blame for x in regrets))


@pytest.mark.parametrize("horizon", [None, 4])
@pytest.mark.parametrize("discount", [0, 0.9, 1])
def test_exact_evaluation(discount, horizon, either_chain):
    for seed in SEEDS:
        models = both(seed, discount, endings=seed > 1, costs_only=True)
        ours, theirs = (mdp.evaluate(random_policy(x), x, horizon=horizon) for x in models)
        for name in ("values", "occupancy", "finish_chance", "totals", "chances", "visits"):
            close(getattr(ours, name), getattr(theirs, name))


@pytest.mark.parametrize("endings", [False, True])
def test_a_policys_chain(endings, either_chain):
    for seed in SEEDS:
        chains = [x.chain(random_policy(x)) for x in both(seed, 0.9, endings=endings)]
        assert repr(chains[0]) == repr(chains[1])
        for figure in (
            lambda x: x.stationary,
            lambda x: x.gain,
            lambda x: x.distribution(4),
            lambda x: x.lengths(4),
            lambda x: x.chance_of("low"),
            lambda x: x.chance_of("low", within=2),
        ):
            close(*map(figure, chains))


@pytest.mark.parametrize("seed", SEEDS[:3])
@pytest.mark.parametrize(
    "change",
    [
        {"rewards": "fuel"},
        {"rewards": {"reward": 1, "fuel": -2}},
        {"rewards": np.arange(7.0)},
        {"rewards": {"cost": np.arange(7.0)}},
        {"terminal": "low"},
    ],
)
def test_replace_keeps_the_stages(seed, change):
    staged, flat = (model.replace(**change) for model in both(seed, 0.9))
    close(planners.solve(staged).values, planners.solve(flat).values, 2e-6)
    close(dict(staged.measures), dict(flat.measures))


@pytest.mark.parametrize("seed", SEEDS[:3])
def test_sampling_follows_the_model(seed):
    staged, flat = both(seed, 0.8)
    policy = random_policy(flat)
    exact = mdp.evaluate(policy, flat)
    sampled = mdp.evaluate(policy, staged, episodes=20_000, seed=0)
    assert abs(sampled.mean - exact.mean) < 0.08
    close(sampled.totals, exact.totals, 0.08)
    close(sampled.chances, exact.chances, 0.02)
    in_env = mdp.evaluate(policy, staged.as_env(), discount=0.8, episodes=2000, horizon=30, seed=0)
    assert abs(in_env.mean - exact.values[~flat.terminal].mean()) < 0.3
    for step in staged.sample(policy, episodes=30, horizon=5, seed=0).itertuples():
        possible = flat.transitions(step.state, step.action)
        seen = step.next_state, pytest.approx(step.reward), step.terminated
        assert seen in [(x.next_state, x.reward, x.terminated) for x in possible]


def test_learners_learn_from_the_stages():
    staged, flat = both(1, 0.6)
    optimum, policy = planners.solve(flat), random_policy(flat)
    agent = planners.QLearning(staged, seed=0)
    agent.learn(200_000)
    assert optimum.regret(agent).total < 0.02
    estimate = planners.td_evaluation(policy, staged, episodes=20_000, step_size=0.005, seed=0)
    close(estimate.values, mdp.evaluate(policy, flat).values, 0.4)


@pytest.mark.parametrize("seed", SEEDS[:3])
def test_other_calls_multiply_out(seed, monkeypatch):
    monkeypatch.setattr(StagedOutcomes, "multiplied_out", MULTIPLIED_OUT)
    models = both(seed, 0.9)
    for call in (
        lambda x: x.to_arrays()["transitions"].toarray(),
        lambda x: x.to_frame().eval("probability * fuel * reward").sum(),
        lambda x: planners.value_iteration(x, sweeps=2, in_place=True).values,
        lambda x: planners.linear_program(x).values,
        lambda x: planners.reachability(x, "low").values,
        lambda x: x.replace(rewards=sp.csr_array(np.arange(147.0).reshape(21, 7))).rewards,
    ):
        close(*map(call, models), 2e-6)


def test_multiplying_out_is_refused_before_memory_runs_out(monkeypatch):
    monkeypatch.setattr(StagedOutcomes, "multiplied_out", MULTIPLIED_OUT)
    n = 200_000
    spread, gather = np.full((1, n), 1 / n), sp.csr_array(np.ones((n, 1)))
    model = MDP.from_arrays(gather, np.arange(n) % 2, then=spread, discount=0.5)
    close(planners.solve(model).values, np.arange(n) % 2 + 0.5, 1e-6)
    with pytest.raises(ValueError, match="Multiplying the model's stages out to 40,000,000,000"):
        model.to_arrays()


def test_the_bound_counts_the_rounding_of_every_stage():
    """Each row sums to 1 less a few roundoffs, and 40 stages lose that 40 times over."""
    row = [0.25 - 2.0**-52] * 2 + [0.25] * 2
    then, discount = [np.tile(row, (4, 1))] * 40, 1 - 2.0**-20
    model = MDP.from_arrays(sp.eye_array(4), np.ones(4), then=then, discount=discount)
    for solution in planners.solve(model), planners.backward_induction(model, 2000):
        steps = getattr(solution, "horizon", np.inf)
        exact = float((1 - Fraction(discount**steps)) / (1 - Fraction(discount)))
        assert np.abs(solution.values[0] - exact).max() <= solution.error_bound


@pytest.mark.parametrize("shock_first", [False, True])
def test_a_repeated_matrix_is_stored_once(shock_first, monkeypatch):
    rng = np.random.default_rng(0)
    small = rng.random((12, 12)) * (rng.random((12, 12)) < 0.8)
    small /= small.sum(axis=1, keepdims=True)
    stage = np.kron(small, np.eye(5)) if shock_first else np.kron(np.eye(5), small)
    first, rewards = sp.csr_array(np.eye(60)[rng.integers(60, size=180)]), rng.random((60, 3))
    staged = MDP.from_arrays(first, rewards, then=stage, discount=0.95)
    flat = MDP.from_arrays(sp.csr_array(first @ stage), rewards, discount=0.95)
    repeated = staged.outcomes.stages[1]
    assert isinstance(repeated, RepeatedMatrix)
    assert repeated.block.size <= 13 * 12  # With a row for the states that are never entered.
    close(planners.solve(staged).values, planners.solve(flat).values, 2e-6)
    values = np.where(np.arange(60) == 7, -np.inf, 1.0)
    close(*(planners.q_values(values, x.replace(discount=1)) for x in (staged, flat)))
    close(*(mdp.evaluate(random_policy(x), x).values for x in (staged, flat)))


def test_aiyagaris_household():
    assets, incomes = np.linspace(1e-10, 20, 200), np.array([0.1, 1.0])

    def consumption(states, saved):
        return 1.03 * states[:, :1] + 0.956 * states[:, 1:] - saved

    def save(states, saved):
        yield (saved, states[:, 1]), 1, np.log(consumption(states, saved))

    def earn(states):
        for income in incomes:
            yield (states[:, 0], income), np.where(states[:, 1] == income, 0.9, 0.1), 0

    model = MDP.from_function(
        (assets[0], 0.1),
        lambda states: consumption(states, assets) > 0,
        save,
        then=earn,
        discount=0.96,
        action_labels=assets,
        batched=True,
    )
    solution, state = planners.solve(model, tolerance=1e-8), (assets[3], 0.1)
    assert solution.value(state) == pytest.approx(-27.4829167, abs=1e-7)
    assert assets[solution.policy.actions[model.index(state)]] == pytest.approx(0.2010050, abs=1e-7)


def test_s_S_inventory_at_average_cost():
    demands = stats.poisson(6).pmf(np.arange(40))

    def order(stock, level):
        yield level, 1, {"cost": 5 * (level > stock)}

    def sell(level):
        for demand, probability in enumerate(demands):
            left = level - demand
            yield left, probability, {"cost": max(left, -4 * left)}

    model = MDP.from_function(
        0, lambda stock: range(max(stock, -5), 25), order, then=sell, discount=1
    )
    solution = planners.average_reward(model)
    assert solution.start_gain == pytest.approx(-8.034111561, abs=1e-8)
    levels = [model.action_labels[a] for a in solution.policy.actions]
    assert levels == [10 if stock <= 4 else stock for stock in model.state_labels]
