"""An env that its model would not match is refused, with the cause and the remedy."""

import random
from collections import deque

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers

from mdp import ModelError, from_simulator
from planners import solve
from support.corridors import Corridor, position


def with_attributes(env, **attributes):
    vars(env).update(attributes)
    return env


def bumpy():
    def move(env, action):
        env.bumps += env.x == 3 and action == 0
        return 2 * action - 1

    return Corridor(
        begin=lambda e: with_attributes(e, bumps=0),
        move=move,
        pay=lambda e: e.done * (1 + (e.bumps == 7)),
    )


def combination():
    return Corridor(
        begin=lambda e: with_attributes(e, last=deque(maxlen=6)),
        move=lambda e, action: e.last.append(action) or 2 * action - 1,
        pay=lambda e: float(list(e.last) == [1, 0, 0, 1, 1, 0]),
    )


def coins():
    def pay(env):
        reward, env.map[env.x, 0] = env.map[env.x, 0], 0
        return reward

    return Corridor(begin=lambda e: with_attributes(e, map=np.eye(40, k=-5)), pay=pay)


def curriculum():
    env = Corridor(
        begin=lambda e: with_attributes(e, episodes=e.episodes + 1),
        pay=lambda e: e.done * (1 + (e.episodes > 5000)),
    )
    return with_attributes(env, episodes=0)


def streak():
    def pay(env):
        env.streak = env.streak + 1 if env.done else env.streak * (env.t < 8)
        env.level = max(env.level, 1 + (env.streak > 20))
        return env.level * env.done

    return with_attributes(Corridor(pay=pay), streak=0, level=1)


def slips(draw):
    """Rarely, and in a state that random play does not reach."""
    return Corridor(200, move=lambda e, a: -1 if e.x == 190 and draw() < 1e-3 else 2 * a - 1)


def lake():
    return gym.make("FrozenLake-v1")


REFUSED = {
    "counter": (bumpy, r"hidden variable \(`Corridor.bumps`\).*state="),
    "history": (combination, "`Corridor.last`"),
    "large map": (coins, "`Corridor.map`"),
    "late": (lambda: Corridor(move=lambda e, a: (2 * a - 1) * (e.t < 50_000)), "`Corridor.t`"),
    "time step": (
        lambda: Corridor(pay=lambda e: e.done / e.t),
        "depends on the time step.*reward=",
    ),
    "curriculum": (curriculum, "one episode to the next.*Corridor.episodes"),
    "streak": (streak, "one episode to the next.*Corridor.level"),
    "normaliser": (lambda: wrappers.NormalizeReward(lake()), "NormalizeReward.return_rms"),
    "sticky": (lambda: wrappers.StickyAction(lake(), 0.25), "StickyAction.last_action"),
    "random": (lambda: slips(random.random), "Python's `random`.*samples="),
    "np.random": (lambda: slips(np.random.random), "`np.random`.*samples="),
    "fresh": (lambda: slips(lambda: np.random.RandomState().random()), "newly created.*samples="),
    "normal": (lambda: Corridor(pay=lambda e: e.np_random.gamma(2)), "gamma.*samples="),
    "fickle": (lambda: gym.make("Taxi-v4", fickle_passenger=True), "TaxiEnv.fickle_step"),
    "blackjack": (lambda: "Blackjack-v1", "BlackjackEnv.dealer"),
    "continuous start": (lambda: "CartPole-v1", "seeds="),
    "continuous actions": (lambda: "Pendulum-v1", "Discrete"),
}


@pytest.mark.parametrize(("make", "message"), REFUSED.values(), ids=REFUSED)
def test_the_cause_is_named(make, message):
    with pytest.raises(ModelError, match=message):
        from_simulator(make(), discount=0.9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_states": 5}, "raise max_states"),
        ({"state": lambda env: env.x // 2}, "two different observations"),
        ({"restore": lambda env, x: with_attributes(env, x=x // 2)}, "after restore="),
    ],
)
def test_arguments_that_do_not_fit(options, message):
    with pytest.raises(ModelError, match=message):
        from_simulator(Corridor(), discount=0.9, **options)


def test_the_suggested_remedy_works():
    model = from_simulator(bumpy(), discount=0.99, state=lambda e: (position(e), min(e.bumps, 8)))
    assert solve(model).start_value == pytest.approx(2 * 0.99**20, rel=1e-5)
    model = from_simulator(
        REFUSED["time step"][0](), discount=0.9, reward=lambda reward: reward > 0
    )
    assert solve(model).start_value == pytest.approx(0.9**6, rel=1e-5)


def test_a_harmless_count_of_episodes_is_noted_and_left_as_it_would_be():
    env = with_attributes(
        Corridor(begin=lambda e: with_attributes(e, episodes=e.episodes + 1)), episodes=0
    )
    assert "carries `Corridor.episodes`" in repr(from_simulator(env, discount=0.9))
    assert env.episodes < 10_000


@pytest.mark.parametrize("seed", range(3))
def test_a_hidden_probability_is_found_when_draws_cannot_be_repeated(seed):
    rng = random.Random(seed)

    def slippery(grips):
        return Corridor(
            begin=lambda e: with_attributes(e, grip=rng.choice(grips)),
            move=lambda e, action: action and rng.random() < e.grip,
        )

    with pytest.raises(
        ModelError, match=r"^the state leaves out a hidden variable \(`Corridor.grip`\).*in state"
    ):
        from_simulator(slippery([0.5, 0.7]), discount=0.9, samples=100)
    model = from_simulator(slippery([0.5]), discount=0.9, samples=100)
    assert model.transitions(0, 1)[0][1] == pytest.approx(0.5, abs=0.2)
