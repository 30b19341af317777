"""What assignments ask for: the textbook's stopping rule, values by label, and helpful errors."""

import pickle

import gymnasium as gym
import numpy as np
import pytest

import planners
from mdp import MDP, Chain, ConvergenceError, ModelError, TabularPolicy, evaluate, worlds
from planners import policy_evaluation, solve, value_iteration
from tests.support.oracle import random_oracle
from tests.support.small_games import nim

WORLD = worlds.gridworld_4x3()
STAY_OR_GO = MDP.from_transitions(
    [("a", "stay", "a", 1, 1.0), ("a", "go", "b", 1, 0.0), ("b", "go", "end", 1, 10.0)],
    discount=0.5,
    terminal=["end"],
)


def river_swim():
    moves, rewards = np.zeros((6, 2, 6)), np.zeros((6, 2))
    rewards[0, 0], rewards[5, 1] = 0.005, 1
    for state in range(6):
        moves[state, 0, max(state - 1, 0)] = 1
        for step, probability in {-1: 0.09, 0: 0.6, 1: 0.31}.items():
            moves[state, 1, np.clip(state + step, 0, 5)] += probability
    moves[0, 1, :2], moves[5, 1, 4:] = (0.6, 0.4), (0.4, 0.6)
    return moves, rewards


def textbook_loop(moves, rewards, theta, in_place):
    values, sweeps, delta = np.zeros(len(moves)), 0, np.inf
    while not delta < theta:
        old = values.copy()
        for state in range(len(moves)):
            values[state] = max(
                rewards[state] + 0.99 * moves[state] @ (values if in_place else old)
            )
        sweeps, delta = sweeps + 1, np.abs(values - old).max()
    return values, sweeps


def test_theta_gives_the_answer_of_stanfords_cs234():
    model = MDP.from_arrays(*river_swim(), discount=0.99, layout="state_first")
    run = value_iteration(model, theta=1e-3)
    assert (round(run.value(0), 3), run.iterations) == (30.328, 586)
    assert 0.09 < solve(model).value(0) - run.value(0) <= run.error_bound < 0.11


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("theta", [1, 0.5, 1e-7])
def test_theta_stops_where_the_textbooks_loop_does(theta, in_place):
    moves, rewards = river_swim()
    model = MDP.from_arrays(moves, rewards, discount=0.99, layout="state_first")
    options = {"theta": theta, "in_place": in_place, "record": True}
    values, sweeps = textbook_loop(moves, rewards, theta, in_place)
    run = value_iteration(model, **options)
    assert run.values == pytest.approx(values, rel=1e-12)
    assert run.iterations == len(run.history) - 1 == sweeps
    values, sweeps = textbook_loop(moves[:, 1:], rewards[:, 1:], theta, in_place)
    run = policy_evaluation([1] * 6, model, **options)
    assert run.values == pytest.approx(values, rel=1e-12)
    assert run.iterations == len(run.history) - 1 == sweeps
    assert policy_evaluation([1] * 6, model, theta=theta, in_place=in_place).iterations == sweeps
    assert policy_evaluation([1] * 6, model, sweeps=7, in_place=in_place).iterations == 7


@pytest.mark.parametrize("discount", [0.9, 1])
def test_the_bound_after_theta_is_true(discount):
    finite = 0
    for seed in range(60):
        model = random_oracle(seed, discount).model()
        try:
            best, run = solve(model), value_iteration(model, theta=0.3)
        except ConvergenceError:
            continue
        if np.isfinite(best.values).all() and run.error_bound < np.inf:
            slack, finite = run.error_bounds + best.error_bounds, finite + 1
            assert (np.abs(run.values - best.values) <= slack).all()
            assert (best.values - evaluate(run.policy, model).values <= 2 * slack + 1e-9).all()
    assert finite > 20


def test_theta_that_is_never_met_raises():
    loop = MDP.from_transitions([("a", 0, "a", 1, -1.0), ("a", 1, "a", 1, 0.0, True)], discount=1)
    with pytest.raises(ConvergenceError, match="'a' this policy never terminates"):
        policy_evaluation([0], loop, theta=0.1)
    rows = [(0, 0, 1, 1, 1.0), (1, 0, 0, 1, -1.0), (0, 1, 0, 1, 1.0, True)]
    swing = MDP.from_transitions(rows, discount=1)
    with pytest.raises(ConvergenceError, match="not falling"):
        value_iteration(swing, theta=0.1, initial=[5, 0])


def test_theta_waits_for_a_value_that_falls_at_a_constant_rate():
    rows = [("a", "wait", "a", 1, -1.0), ("a", "quit", "a", 1, -20_000.0, True)]
    assert value_iteration(MDP.from_transitions(rows, discount=1), theta=0.1).value("a") == -20_000


@pytest.mark.parametrize(
    "options", [{"sweeps": 2}, {"tolerance": 1e-3}, {"order": "turns"}, {"theta": 0}]
)
def test_theta_is_the_only_stopping_rule(options):
    with pytest.raises(ValueError, match="theta"):
        value_iteration(WORLD, **{"theta": 0.1} | options)


def test_policy_evaluation_needs_a_stopping_rule():
    with pytest.raises(TypeError, match="sweeps or theta"):
        policy_evaluation(TabularPolicy.uniform(WORLD), WORLD)


GO = {"a": "go", "b": "go"}


@pytest.mark.parametrize(
    "make",
    [
        solve,
        value_iteration,
        planners.linear_program,
        lambda model: evaluate(GO, model),
        lambda model: policy_evaluation(GO, model, sweeps=5),
        lambda model: planners.td_evaluation(GO, model, episodes=50, step_size=1.0, seed=0),
        lambda model: planners.QLearning(model, step_size=1.0, seed=0).learn(2000),
        lambda model: planners.QLearning(
            model.replace(observations=np.array([2, 0, 1])), step_size=1.0, seed=0
        ).learn(2000),
        lambda model: planners.RTDP(model, seed=0).learn(500),
    ],
)
def test_values_by_label(make):
    result = make(STAY_OR_GO)
    assert [result.value(state) for state in ("a", "b", "end")] == pytest.approx([5, 10, 0])
    assert result.q_value("a", "stay") == pytest.approx(3.5)
    assert result.q_value("b", "stay") == result.q_value("end", "go") == -np.inf
    with pytest.raises(ModelError, match="no state 0"):
        result.value(0)
    with pytest.raises(ModelError, match="no action 'Go'"):
        result.q_value("a", "Go")


def test_a_deep_agent_is_given_the_states_observation():
    deep = pytest.importorskip("deep")
    model = STAY_OR_GO.replace(observations=np.array([[0.5, 1], [2, -1], [0, 3]]))
    agent, state = deep.DQN(model, seed=0), model.index("a")
    expected = agent.q_values(model.observations[[state]])[0]
    assert [agent.q_value("a", action) for action in model.action_labels] == list(expected)
    assert (agent.value("a"), agent.value("end")) == (expected.max(), 0)
    assert agent.value("b") == agent.q_value("b", "go")
    with pytest.raises(TypeError, match="PPO has no q_values"):
        deep.PPO(model, seed=0).q_value("a", "go")


def test_a_games_values_by_label_are_player_0s():
    solution = solve(game := nim(1, 2))
    start = game.state_labels[game.start.argmax()]
    moves = [solution.q_value(start, move) for move in game.action_labels]
    assert solution.value(start) == max(moves) == 1
    assert -1 in moves


def test_results_without_such_values_say_what_they_have():
    with pytest.raises(AttributeError, match="gain and bias"):
        planners.average_reward(STAY_OR_GO).value("a")
    with pytest.raises(AttributeError, match="guarantee"):
        planners.robust(STAY_OR_GO, radius=0.1).q_value("a", "go")
    with pytest.raises(TypeError, match=r"bounds\(belief\)"):
        solve(worlds.tiger(), horizon=1).value(0)
    with pytest.raises(AttributeError, match="sampled"):
        evaluate(GO, STAY_OR_GO, episodes=5, seed=0).value("a")
    with pytest.raises(ValueError, match="no horizon"):
        evaluate(GO, STAY_OR_GO, horizon=1).q_value("a", "go")
    with pytest.raises(ValueError, match="not an MDP"):
        planners.QLearning(gym.make("FrozenLake-v1")).value(0)


def test_textbook_habits_get_helpful_errors():
    with pytest.raises(TypeError, match=r"\.values and \.policy"):
        _, _ = value_iteration(WORLD)
    with pytest.raises(AttributeError, match=r"value\(state\)"):
        _ = solve(WORLD).V
    with pytest.raises(AttributeError, match="state_labels"):
        _ = WORLD.states
    with pytest.raises(TypeError, match="from_arrays"):
        MDP(*river_swim(), 0.99)
    with pytest.raises(ImportError, match="from planners import value_iteration"):
        from mdp import value_iteration as _  # noqa: F401
    assert pickle.loads(pickle.dumps(WORLD)) == WORLD
    assert np.array([solve(WORLD)] * 2).shape == (2,)


@pytest.mark.parametrize(
    ("guess", "hint"),
    [
        (lambda grid, policy: policy_evaluation(grid, policy, sweeps=1), "arguments' order"),
        (lambda grid, policy: policy_evaluation(policy, grid, sweeps=1).policy, "greedy_policy"),
        (lambda grid, _: value_iteration(grid, gamma=0.9), r"model\.replace\(discount="),
        (lambda grid, _: value_iteration(grid, 0.9), "by keyword: tolerance, theta"),
        (lambda grid, _: worlds.random_walk(19), "by keyword: length"),
        (lambda grid, _: grid.grid.numbers(solve(grid)), r"16 states.*\.values"),
        (lambda grid, _: planners.Sarsa(grid, alpha=0.5), "^Sarsa has no keyword"),
        (lambda grid, _: planners.Sarsa(grid).policy, r"snapshot\(\)"),
        (lambda grid, _: planners.td_evaluation([["A", 0]]), "go in episodes="),
    ],
)
def test_a_wrong_first_guess_is_told_what_to_write(guess, hint):
    grid = worlds.gridworld_4x4()
    with pytest.raises((TypeError, ValueError, AttributeError), match=hint):
        guess(grid, TabularPolicy.uniform(grid))


def test_a_chains_distribution_is_the_start_times_powers_of_its_matrix():
    matrix = np.array([[0.5, 0.3, 0.2], [1, 0, 0], [0, 0, 1]])
    expected = [np.linalg.matrix_power(matrix, step)[1] for step in range(6)]
    assert Chain(matrix, start=1).distribution(5) == pytest.approx(np.array(expected))
    assert Chain(matrix * [[1], [1], [0]], start=1).distribution(5) == pytest.approx(
        np.array(expected)
    )


def test_an_episode_that_has_ended_stays_in_its_last_state():
    rows = [(0, 0, 1, 0.5, 0.0, True), (0, 0, 1, 0.5, 0.0, False), (1, 0, 0, 1, 0.0, False)]
    chain = MDP.from_transitions(rows, discount=1, start=0).chain([0, 0])
    assert chain.distribution(4)[:, 0].tolist() == [1, 0, 0.5, 0, 0.25]
    assert chain.distribution(200)[-1] == pytest.approx(chain.stationary)


def test_uniformisation_gives_the_values_in_continuous_time():
    """The manual's recipe, against the continuous equation (beta - generator) V = reward rate."""
    generator = np.array([[-3, 3, 0], [4, -7, 3], [0, 4, -4.0]])
    reward_rates, clock, beta = -np.arange(3.0), 9, 0.1
    model = MDP.from_arrays(
        [np.eye(3) + generator / clock],
        reward_rates / (clock + beta),
        discount=clock / (clock + beta),
        layout="action_first",
    )
    expected = np.linalg.solve(beta * np.eye(3) - generator, reward_rates)
    assert solve(model).values == pytest.approx(expected)
