"""Policies on a POMDP: exact scores where memory is finite, and sampled ones otherwise."""

import gymnasium as gym
import numpy as np
import pytest

from mdp import (
    MDP,
    POMDP,
    Controller,
    Policy,
    PolicyError,
    as_policy,
    evaluate,
    from_simulator,
    worlds,
)
from planners import QLearning, solve
from support.small_pomdps import small_pomdp

TIGER, MAZE = worlds.tiger(), worlds.t_maze(length=3)
HASTY = {
    "ask": ("listen", {"hear left": "right", "hear right": "left"}),
    "left": ("open left", "ask"),
    "right": ("open right", "ask"),
}
HASTY_VALUE = (-1 + 0.95 * (8.5 - 15)) / (1 - 0.95**2)


class Counting(Policy):
    """Opens a door once it has heard one side twice more than the other."""

    def __init__(self, unit):
        self.unit = unit

    def first_memory(self, observations):
        return np.zeros(len(observations)) * self.unit

    def next_memory(self, memory, actions, observations):
        return np.where(actions == 0, memory + self.unit * (1 - 2 * observations), 0)

    def probabilities(self, observations, context):
        lead = context.memory / self.unit
        return np.c_[abs(lead) < 2, lead <= -2, lead >= 2].astype(float)


def test_a_controller_is_scored_exactly_and_by_name():
    hasty = Controller(TIGER, HASTY)
    assert evaluate(hasty, TIGER).mean == pytest.approx(HASTY_VALUE)
    assert evaluate(hasty, TIGER, horizon=2, discount=1).mean == pytest.approx(-7.5)
    assert evaluate(hasty, TIGER).occupancy == pytest.approx([10, 10])
    arrays = TIGER.model.to_arrays()
    order = [2, 1, 0, 5, 4, 3]
    arrays |= {"transitions": arrays["transitions"][order], "rewards": arrays["rewards"][:, ::-1]}
    model = MDP.from_arrays(**arrays | {"action_labels": TIGER.model.action_labels[::-1]})
    sensor = [matrix.toarray()[:, ::-1] for matrix in TIGER.sensor[::-1]]
    turned = POMDP(model, sensor, observation_labels=TIGER.observation_labels[::-1])
    assert evaluate(hasty, turned).mean == pytest.approx(HASTY_VALUE)
    played = evaluate(hasty, turned.as_env(), horizon=2, episodes=300, seed=0)
    assert played.interval[0] < -7.5 < played.interval[1]
    assert hasty.to_frame().iloc[1].tolist() == ["ask", "listen", "hear left", "right"]


def test_any_memory_of_integers_is_exact_and_any_other_is_sampled(monkeypatch):
    assert evaluate(Counting(1), TIGER).mean == pytest.approx(19.371368)
    sampled = evaluate(Counting(0.5), TIGER, seed=0)
    assert not sampled.exact and sampled.interval[0] < 19.371368 < sampled.interval[1]

    class Clock(Counting):
        def next_memory(self, memory, actions, observations):
            return memory + 1

    monkeypatch.setattr("mdp.evaluation.pomdp._MAX_DEPTH", 20)
    assert not evaluate(Clock(1), TIGER, discount=0.5).exact
    assert evaluate(Clock(1), TIGER, horizon=3, discount=1).interval == (-47, -47)


@pytest.mark.parametrize("kind", ["dense", "endings", "no sensor"])
def test_a_rule_without_memory_scores_the_return_of_its_episodes(kind):
    pomdp = small_pomdp(kind, 0, 0.6).pomdp
    table = np.array([[0.9, 0.1], [0.2, 0.8], [0.5, 0.5]])[: 2 + (kind != "no sensor")]
    exact, played = evaluate(table, pomdp), evaluate(table, pomdp, episodes=4_000, seed=1)
    assert exact.exact and abs(exact.mean - played.mean) < np.ptp(played.interval)
    by_rule = evaluate(lambda seen: dict(enumerate(table[seen])), pomdp)
    assert by_rule.mean == pytest.approx(exact.mean) == pomdp.start @ np.nan_to_num(exact.values)


def test_without_memory_the_t_maze_is_a_coin_toss():
    guess = {"sign north": "east", "sign south": "east", "corridor": "east", "junction": "north"}
    for rule in guess, guess.get, [1, 1, 1, 0]:
        assert evaluate(rule, MAZE).mean == pytest.approx(0.98**3 * 3.9 / 2)
    nodes = {side: ("east", {"junction": f"turn {side}"}) for side in ("north", "south")}
    nodes |= {f"turn {side}": (side, {}) for side in ("north", "south")}
    signs = {"sign north": "north", "sign south": "south"}
    maze = MAZE.replace(groups={"junction": lambda state: state.cell == 3})
    score = evaluate(Controller(MAZE, nodes, start=signs), maze)
    assert (score.mean, score.finish_chance) == pytest.approx((4 * 0.98**3, 1))
    assert (score.chances, score.visits) == ({"junction": 1}, pytest.approx({"junction": 0.98**3}))
    assert evaluate(Controller(MAZE, nodes, start=signs), maze, horizon=3).finish_chance == 0


def test_measures_are_totalled():
    model = TIGER.model.replace(rewards={"reward": TIGER.model.rewards, "ears": [[1, 0, 0]] * 2})
    pomdp = POMDP(model, TIGER.sensor, observation_labels=TIGER.observation_labels)
    assert evaluate(Controller(pomdp, HASTY), pomdp).totals["ears"] == pytest.approx(
        1 / (1 - 0.95**2)
    )


def test_a_learner_sees_only_the_observations():
    agent = QLearning(TIGER, seed=0).learn(300)
    assert agent.discount == 0.95
    score = evaluate(agent, TIGER)
    assert score.exact and score.mean <= -20 + 1e-9


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: evaluate(solve(TIGER.model), TIGER), "hides them"),
        (lambda: evaluate(solve(MAZE.model), MAZE), "look alike"),
        (lambda: evaluate(Controller(TIGER, HASTY), TIGER.model), "score it on the POMDP"),
        (lambda: evaluate(Controller(TIGER, HASTY), MAZE), "another POMDP"),
        (lambda: as_policy({"hear left": 0, "hear right": 0}, TIGER), "first step"),
        (lambda: as_policy({"left": "listen"}, TIGER), "no observation 'left'"),
        (lambda: as_policy(lambda seen: "lisen", TIGER), "Did you mean 'listen'"),
        (lambda: Controller(TIGER, {"a": ("listen", "b")}), "in node 'a', there is no node 'b'"),
        (lambda: Controller(TIGER, HASTY, start={"hear left": "ask"}), "nothing is seen"),
    ],
)
def test_a_policy_that_does_not_fit_is_refused(make, message):
    with pytest.raises(PolicyError, match=message):
        make()


def inspection(actions, observations):
    """A machine that wears unseen, with its actions and observations in this order."""

    def outcomes(state, action):
        if action == "fix":
            return [("ok", 1, -3)]
        return [("ok", 0.8, 5), ("bad", 0.2, 5)] if state == "ok" else [("bad", 1, -4)]

    model = MDP.from_function("ok", actions, outcomes, discount=0.9, action_labels=actions)
    chances = {"green": [0.1, 0.9], "red": [0.9, 0.1]}
    sensor = np.transpose([chances[sight] for sight in observations])
    return POMDP(model, sensor, observation_labels=observations)


@pytest.mark.parametrize(
    ("actions", "observations"),
    [(["run", "fix"], ["green", "red"]), (["fix", "run"], ["red", "green"])],
)
def test_an_agent_that_learned_on_a_sensor_is_matched_by_name(actions, observations, tmp_path):
    home, other = inspection(["fix", "run"], ["green", "red"]), inspection(actions, observations)
    rule = {None: "run", "green": "run", "red": "fix"}
    wanted = evaluate(rule, home).mean
    agent = QLearning(home, seed=0).learn(20_000)
    assert {seen: agent[seen] for seen in rule} == rule
    agent.save(tmp_path / "agent.npz")
    loaded = QLearning.load(tmp_path / "agent.npz", other)
    for policy in agent, agent.snapshot(), as_policy(agent, other), loaded:
        assert evaluate(policy, other).mean == pytest.approx(wanted)
    played, by_rule = (
        evaluate(each, other.as_env(), horizon=20, episodes=5, seed=0).mean
        for each in (agent, as_policy(rule, other))
    )
    assert played == by_rule
    with pytest.raises(PolicyError, match="reads a POMDP's observations"):
        evaluate(agent, home.model)
    unnamed = POMDP(home.model, home.sensor[0].toarray())
    assert evaluate(agent, unnamed).mean == pytest.approx(wanted)


@pytest.mark.parametrize("recurrent", [False, True])
def test_a_saved_network_remembers_a_sensors_names(recurrent, tmp_path):
    deep = pytest.importorskip("deep")
    home = inspection(["fix", "run"], ["green", "red"])
    other = inspection(["run", "fix"], ["green", "red"])
    deep.PPO(home, recurrent=recurrent, seed=0).learn(1000).snapshot().save(tmp_path / "net.npz")
    policy = deep.load(tmp_path / "net.npz")
    plays = [as_policy(policy, each).new_episode() for each in (home, other)]
    for seen in 2, 0, 1, 1, 0:
        assert plays[0](seen) == 1 - plays[1](seen)


def test_actions_with_several_parts_are_scored_exactly():
    class Switches(gym.Env):
        observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.MultiDiscrete([2, 3])

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            return 0, {}

        def step(self, action):
            return 0, float(action[0] + 10 * action[1]), self.np_random.random() < 0.5, False, {}

    pomdp = POMDP(from_simulator(Switches(), discount=0.5))
    in_turns = Controller(pomdp, {"a": ((1, 0), "b"), "b": ((0, 2), "a")})
    for policy, value in (lambda seen: (1, 1), 11 / 0.75), (in_turns, (1 + 20 / 4) / (15 / 16)):
        score = evaluate(policy, pomdp)
        assert score.exact and score.mean == pytest.approx(value)
