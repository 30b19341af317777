"""A model that was estimated from samples says so everywhere, with an interval that covers."""

import re

import numpy as np
import pytest

from bellmark import compare
from mdp import (
    MDP,
    POMDP,
    EstimatedMDP,
    TabularPolicy,
    estimate_model,
    evaluate,
    from_simulator,
    load,
)
from planners import average_reward, backward_induction, reachability, solve, value_iteration
from support.corridors import Corridor

CLAIMS_EXACTNESS = re.compile(r"(?<!not )exact|to within \S+e-|error at most")


def random_model(seed, spread):
    rng = np.random.default_rng(seed)
    transitions = rng.dirichlet(np.full(6, 0.3), (6, 4))
    rewards = spread * rng.normal(size=(6, 4))
    return MDP.from_arrays(transitions, rewards, layout="state_first", discount=0.9, start=0)


def noisy_estimate(model, samples, rng):
    log = []
    for state, action in np.argwhere(model.available).tolist():
        outcomes = model.transitions(state, action)
        for drawn in rng.choice(len(outcomes), samples, p=[x.probability for x in outcomes]):
            next_state, _, reward, terminated = outcomes[drawn]
            log.append((state, action, reward + rng.normal(), next_state, terminated))
    return estimate_model(log, discount=model.discount, start=0)


@pytest.fixture(scope="module")
def estimate():
    return noisy_estimate(random_model(0, 1), 10, np.random.default_rng(0))


@pytest.mark.parametrize("spread", [0, 1])  # With 0 all actions tie, and the bias is greatest.
def test_intervals_cover_the_true_values(spread):
    true = random_model(1, spread)
    uniform, best = TabularPolicy.uniform(true), solve(true)
    covered, widths = [], []
    for seed in range(20):
        model = noisy_estimate(true, 30, np.random.default_rng(seed))
        planned = solve(model)
        checks = [
            (planned.interval, best.start_value),
            (planned.interval, evaluate(planned.policy, true).mean),
            (evaluate(uniform, model).interval, evaluate(uniform, true).mean),
            (planned.regret(planned.policy).interval, best.regret(planned.policy).total),
            (backward_induction(model, 5).interval, backward_induction(true, 5).start_value),
        ]
        covered.append([low <= value <= high for (low, high), value in checks])
        widths.append(np.ptp(planned.interval))
    assert (np.mean(covered, axis=0) >= 0.85).all()
    assert np.mean(widths) < 10


def test_no_result_claims_exactness(estimate):
    best = solve(estimate)
    results = [
        best,
        value_iteration(estimate),
        best.regret(best.policy),
        evaluate(best.policy, estimate),
        evaluate(best.policy, estimate, episodes=5, seed=0),
        backward_induction(estimate, 3),
        average_reward(estimate),
        reachability(estimate, [2]),
        POMDP(estimate, np.eye(6)),
        comparison := compare(estimate, ["solve"], seeds=1, jobs=1),
    ]
    for text in map(repr, results):
        assert "estimated" in text and not CLAIMS_EXACTNESS.search(text), text
    assert not evaluate(best.policy, estimate).exact and not comparison.runs["exact"].any()
    assert comparison.error_bound > 0.1


@pytest.mark.parametrize("suffix", ["npz", "csv", "xlsx"])
def test_the_mark_and_the_interval_are_saved(estimate, suffix, tmp_path):
    changed = estimate.replace(discount=0.8, rewards={"reward": 2}, terminal=[5])
    changed.save(tmp_path / f"model.{suffix}")
    loaded = load(tmp_path / f"model.{suffix}")
    assert isinstance(loaded, EstimatedMDP) and not loaded.measures
    assert np.array_equal(loaded.counts[:5], estimate.counts[:5])
    assert solve(loaded).interval == pytest.approx(solve(changed).interval)


def test_the_interval_scales_with_the_rewards(estimate):
    tripled = solve(estimate.replace(rewards={"reward": 3})).interval
    assert tripled == pytest.approx(3 * np.array(solve(estimate).interval), rel=1e-5)


def test_a_seed_fixes_the_samples_and_averaged_noise_counts():
    def sampled(seed):
        env = Corridor(2, pay=lambda e: 10 * e.np_random.normal(), move=lambda *_: 1)
        return from_simulator(env, discount=0.9, samples=400, seed=seed)

    assert sampled(1) == sampled(1) != sampled(2)
    low, high = evaluate(TabularPolicy([0, 0]), sampled(1)).interval
    assert low < 0 < high and 2 * 1.96 * 0.45 < high - low < 3
