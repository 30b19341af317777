"""One huge or tiny entry, on an action that is never taken, changes no planner's answer."""

import numpy as np
import pytest

from mdp import MDP, POMDP, Game, TabularPolicy, evaluate
from planners import (
    RTDP,
    average_reward,
    backward_induction,
    constrained,
    greedy_policy,
    linear_program,
    policy_iteration,
    qmdp,
    reachability,
    robust,
    solve,
    value_iteration,
)

N = 5


def make_model(seed, discount, unit, extra, island=None):
    """A random model whose action 2 is `extra`, in state 0, and otherwise a worse action 0."""
    rng, rows = np.random.default_rng(seed), []
    for state in range(N):
        for action in 0, 1:
            successors = [*rng.choice(N, 2, replace=False).tolist(), N]
            probabilities = rng.dirichlet([4, 4, 2])
            reward, cost = unit * rng.uniform(-1, 1), rng.uniform(0, 1)
            for successor, p in zip(successors, probabilities, strict=True):
                rows.append((state, action, successor, p, {"reward": reward, "cost": cost}))
                if action == 0 and state > 0:
                    rows.append((state, 2, successor, p, {"reward": reward - unit, "cost": 2}))
    rows += [(0, 2, to, p, {"reward": unit * r, "cost": c}) for to, p, r, c in extra]
    if island is not None:
        rows += [(N + 1, action, N, 1, {"reward": island}) for action in range(3)]
    return MDP.from_transitions(rows, discount=discount, start=0, terminal=[N])


ORDINARY = [(0, 1.0, -100, 100)]
EXTREME = {
    "huge penalty": [(0, 1.0, -1e13, 100)],
    "huge cost": [(0, 1.0, -100, 1e13)],
    "huge amounts that cancel": [(0, 0.5, -1e12, 100), (0, 0.5, 1e12 - 1e6, 100)],
    "tiny probability": [(0, 1.0, -100, 100), (N, 1e-200, -100, 100)],
}


def within_budget(model):
    cheapest = -solve(model.replace(rewards={"cost": -1})).start_value
    usual = evaluate(solve(model), model).totals["cost"]
    best = constrained(model, at_most={"cost": (cheapest + usual) / 2})
    assert best.error_bound < 1e-8
    return best.start_value


def without_action_2(model):
    return TabularPolicy(np.tile([0.5, 0.5, 0], (model.n_states, 1)), model=model)


def continuing(model):
    """The model that returns to state 0 in place of terminating."""
    transitions = model.outcomes.matrix().toarray().reshape(N + 1, 3, N + 2)[:N]
    transitions[..., 0] += transitions[..., -1]
    return MDP.from_arrays(
        transitions[..., :N], model.rewards[:N], discount=1, start=0, layout="state_first"
    )


def game(model):
    return Game(model, np.array([0, 1, 0, 0, 1, 0, 0])[: model.n_states])


def pomdp(model):
    sensor = np.array([[0.9, 0.1], [0.1, 0.9]])[np.arange(model.n_states) % 2]
    return POMDP(model.replace(discount=0.6), sensor)


def rtdp(model):
    agent = RTDP(model, seed=0, initial=100 * np.abs(model.rewards[:, :2]).max())
    agent.learn(20_000)
    return agent.values()[0]


PLANNERS = {
    "solve": lambda model: solve(model).start_value,
    "value_iteration": lambda model: value_iteration(model).start_value,
    "policy_iteration": lambda model: policy_iteration(model).start_value,
    "modified": lambda model: policy_iteration(model, evaluation_sweeps=3).start_value,
    "linear_program": lambda model: linear_program(model).start_value,
    "backward_induction": lambda model: backward_induction(model, 9).start_value,
    "greedy": lambda model: evaluate(greedy_policy(solve(model).values, model), model).mean,
    "regret": lambda model: solve(model).regret(without_action_2(model)).total,
    "horizon regret": lambda m: backward_induction(m, 9).regret(without_action_2(m)).total,
    "average_reward": lambda model: average_reward(continuing(model)).start_value,
    "reachability": lambda model: reachability(model, 3, avoid=[4]).start_value,
    "constrained": within_budget,
    "robust": lambda model: robust(model, radius=0.05).start_value,
    "game": lambda model: solve(game(model)).start_value,
    "game regret": lambda model: solve(game(model)).regret(without_action_2(model)).total,
    "pomdp": lambda model: solve(pomdp(model)).start_value,
    "qmdp": lambda model: evaluate(qmdp(pomdp(model)), pomdp(model), horizon=5).mean,
    "rtdp": rtdp,
}


@pytest.mark.parametrize("planner", PLANNERS)
@pytest.mark.parametrize("extreme", EXTREME)
@pytest.mark.parametrize(("seed", "discount", "unit"), [(0, 0.9, 1), (1, 1, 1), (2, 0.99, 1e-9)])
def test_an_unused_entry_changes_no_answer(planner, extreme, seed, discount, unit):
    usual, mixed = (make_model(seed, discount, unit, x) for x in (ORDINARY, EXTREME[extreme]))
    expected = PLANNERS[planner](usual)
    assert PLANNERS[planner](mixed) == pytest.approx(expected, rel=1e-5, abs=1e-5 * unit)


BOUNDED = {
    "solve": solve,
    "value_iteration": value_iteration,
    "policy_iteration": policy_iteration,
    "linear_program": linear_program,
    "backward_induction": lambda model: backward_induction(model, 9),
    "average_reward": lambda model: average_reward(continuing(model)),
    "robust": lambda model: robust(model.replace(discount=0.9), radius=0.05),
    "game": lambda model: solve(game(model)),
    "pomdp": lambda model: solve(pomdp(model)),
}


@pytest.mark.parametrize("planner", BOUNDED)
@pytest.mark.parametrize("extreme", EXTREME)
@pytest.mark.parametrize(("seed", "discount", "unit"), [(0, 0.9, 1), (1, 1, 1), (2, 0.99, 1e-9)])
def test_an_unused_entry_leaves_the_error_bound_tight(planner, extreme, seed, discount, unit):
    model = make_model(seed, discount, unit, EXTREME[extreme])
    assert BOUNDED[planner](model).error_bound <= 1e-4 * unit


@pytest.mark.parametrize("planner", sorted(set(PLANNERS) - {"average_reward", "rtdp"}))
@pytest.mark.parametrize("discount", [0.9, 1])
def test_a_huge_value_in_an_unreachable_state_changes_no_answer(planner, discount):
    def with_island(reward):
        model = make_model(3, discount, 1, ORDINARY, island=reward)
        return PLANNERS[planner](model)

    assert with_island(1e13) == pytest.approx(with_island(100), rel=1e-5, abs=1e-5)
