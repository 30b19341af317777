"""A policy with memory is carried through each episode, or refused; never played without it."""

import gymnasium as gym
import numpy as np
import pytest

import planners
from mdp import MDP, Policy, PolicyError, as_policy, evaluate, plot
from mdp.envs.stepper import Stepper
from mdp.policies.query import choose_actions, query_policy

RNG = np.random.default_rng(0)


def corridor():
    """Start at "a" or "b", pass through 1 to 3 halls, and get a reward of 1 for naming it."""

    def outcomes(state, action):
        sign, place = state
        if place == 3:
            return [(state, 1.0, float(action == sign), True)]
        return [((sign, later), 1 / (3 - place), 0.0) for later in range(place + 1, 4)]

    start = {("a", 0): 0.5, ("b", 0): 0.5}
    return MDP.from_function(start, ["a", "b"], outcomes, discount=1)


class Recalls(Policy):
    """Takes the action that the first state stood for."""

    def __init__(self, model):
        self.signs = np.array([sign == "b" for sign, _ in model.state_labels], int)

    def first_memory(self, observations):
        return {"sign": self.signs[observations], "steps": (np.zeros(len(observations)),)}

    def next_memory(self, memory, actions, observations):
        assert (actions == memory["sign"]).all() and (self.signs[observations] == actions).all()
        return memory | {"steps": (memory["steps"][0] + 1,)}

    def probabilities(self, observations, context):
        return np.eye(2)[context.memory["sign"]]


class Alternates(Policy):
    def first_memory(self, observations):
        return np.zeros(len(observations), int)

    def next_memory(self, memory, actions, observations):
        return 1 - actions

    def act(self, observations, context):
        return context.memory


@pytest.mark.parametrize("form", ["model", "env", "factory"])
def test_each_episode_keeps_its_own_memory_while_others_end(form):
    model = corridor()
    problem = {"model": model, "env": model.as_env(), "factory": model.as_env}[form]
    score = evaluate(Recalls(model), problem, seed=0)
    assert not score.exact and score.mean == 1 and len(set(score.lengths)) == 3


def test_a_log_shows_what_memory_chose():
    log = corridor().sample(Alternates(), episodes=20, seed=0)
    assert (log["action"] == np.where(log["step"] % 2, "b", "a")).all()


def test_by_hand_it_remembers_the_action_that_was_really_taken():
    play = Alternates().new_episode()
    assert play.memory is None and [play(0), play(0), play(0)] == [0, 1, 0]
    play.action = 1
    assert play(0) == 0 and play.memory == 0
    with pytest.raises(PolicyError, match="new_episode"):
        Alternates()(0)
    with pytest.raises(PolicyError, match=r"Player.* is not a policy"):
        evaluate(play, corridor())


def test_by_hand_a_plan_for_a_horizon_is_told_the_step():
    model = MDP.from_function(0, [0, 1], lambda s, a: [(a, 1.0, 3.0 * s + 1 - a)], discount=1)
    play = planners.backward_induction(model, 2).policy.new_episode()
    assert [play(0), play(1)] == [1, 0] and play.memory is None


def test_asking_twice_does_not_advance_the_memory_and_a_missed_step_is_refused():
    stepper, policy = Stepper(gym.make("CartPole-v1")), Alternates()
    stepper.reset(0)
    for expected in (0, 1, 0):
        assert (
            query_policy(policy, [stepper], RNG).actions()
            == choose_actions(policy, [stepper], RNG)
            == [expected]
        )
        stepper.step(expected)
    stepper.step(0)
    with pytest.raises(PolicyError, match="under way"):
        choose_actions(policy, [stepper], RNG)
    stepper.reset()
    assert choose_actions(policy, [stepper], RNG) == [0]


@pytest.mark.parametrize(
    "use",
    [
        lambda policy, model: planners.solve(model).regret(policy),
        lambda policy, model: planners.backward_induction(model, 3).regret(policy),
        lambda policy, model: planners.policy_iteration(model, initial=policy),
        lambda policy, model: planners.td_evaluation(policy, model, episodes=1),
        lambda policy, model: model.chain(policy),
        lambda policy, model: plot.policy(policy, model),
    ],
)
def test_what_needs_one_action_a_state_refuses(use):
    with pytest.raises(PolicyError, match="memory"):
        use(Recalls(corridor()), corridor())


@pytest.mark.parametrize("wrong", [None, 0, np.zeros((1, 100, 8)), (np.zeros(100), [])])
def test_a_memory_needs_a_row_for_each_episode(wrong):
    class Careless(Alternates):
        def first_memory(self, observations):
            return wrong

    with pytest.raises(PolicyError, match="first_memory must give an array with a row for each"):
        evaluate(Careless(), corridor())


def test_half_a_memory_is_refused():
    class Half(Policy):
        next_memory, act = Alternates.next_memory, Alternates.act

    with pytest.raises(PolicyError, match="must define first_memory"):
        evaluate(Half(), corridor())


def test_it_reads_features_on_a_model_that_has_them():
    class Sums(Alternates):
        def first_memory(self, observations):
            return observations[:, 0].astype(int)

        def next_memory(self, memory, actions, observations):
            return memory

    model = corridor()
    signs = [[sign == "b" and place == 0] for sign, place in model.state_labels]
    model = model.replace(features=np.array(signs, float))
    policy = as_policy(Sums(), model, reads="features")
    assert evaluate(policy, model, episodes=1100, seed=0).mean == 1
