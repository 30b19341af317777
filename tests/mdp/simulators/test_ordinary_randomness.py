"""Unbounded draws, noise, other generators, loops and step counters, against closed forms."""

# ruff: noqa: NPY002

import random
from random import choice

import numpy as np
import pytest
from scipy import stats

from mdp import ModelError, from_simulator
from support.corridors import Corridor

POISSON, NORMAL, EXPONENTIAL = stats.poisson(1.5), stats.norm(1, 0.8), stats.expon(scale=2)
MODULE_RNG = np.random.default_rng(1)


class OneStep(Corridor):
    """Its only step goes to the cell that `draw(env)` gives, from 0 to 2, and ends."""

    def __init__(self, draw=lambda _: 0, pay=lambda _: 0.0, **attributes):
        super().__init__(4, begin=lambda env: setattr(env, "x", 3), pay=pay)
        self.draw = draw
        vars(self).update(attributes)

    def step(self, action):
        self.x = int(min(max(self.draw(self), 0), 2))
        return self.x, self.pay(self), True, False, {}


def distribution(draw, **attributes):
    outcomes = from_simulator(OneStep(draw, **attributes), discount=1).transitions(3, 0)
    return [sum(x.probability for x in outcomes if x.next_state == cell) for cell in range(3)]


def between(law, *edges):
    return np.diff([0, *law.cdf(edges), 1])


def until(draw, accept, tries=10**9):
    for _ in range(tries):
        if accept(value := draw()):
            break
    return value


def failures(rng, p):
    count = 0
    while rng.random() < p:
        count += 1
    return count


def place(rng, count):
    """The last of several objects that are put on distinct cells of a 2 by 3 grid, by column."""
    taken = [(0, 0), (1, 0)]
    for _ in range(count):
        taken.append(until(lambda: (rng.integers(2), rng.integers(3)), lambda x: x not in taken))
    return taken[-1][1]


DRAWS = {
    "poisson": (lambda r: r.poisson(1.5), between(POISSON, 0, 1)),
    "poisson array": (lambda r: r.poisson([1, 0.5, 0]).sum(), between(POISSON, 0, 1)),
    "large poisson": (lambda r: r.poisson(400) - 399, between(stats.poisson(400), 399, 400)),
    "geometric": (lambda r: r.geometric(0.3) - 1, [0.3, 0.21, 0.49]),
    "certain counts": (
        lambda r: (
            r.geometric(1)
            + r.binomial(0, 0.5)
            + r.binomial(1, 1)
            - r.binomial(1, 1.0)
            + r.binomial(4, 0)
            + r.hypergeometric(0, 0, 0)
            + r.hypergeometric(3, 0, 2)
            - 2
        ),
        [0, 1, 0],
    ),
    "rounded": (lambda r: round(r.normal(1, 0.8)), between(NORMAL, 0.5, 1.5)),
    "np.round": (lambda r: np.round(r.normal(1, 0.8)).astype(int), between(NORMAL, 0.5, 1.5)),
    "truncated": (lambda r: int(1 + 0.8 * r.standard_normal()), between(NORMAL, 1, 2)),
    "clipped": (lambda r: round(np.clip(r.normal(1, 0.8), 0, 2)), between(NORMAL, 0.5, 1.5)),
    "clipped array": (
        lambda r: np.rint(np.clip(r.normal([1, 1], 0.8), 0, 2)).astype(int)[1],
        between(NORMAL, 0.5, 1.5),
    ),
    "used as indices": (
        lambda r: np.arange(3)[np.clip(np.floor(r.normal([1], 0.8)).astype(int) + 0, 0, 2)][0],
        between(NORMAL, 1, 2),
    ),
    "compared": (lambda r: 2 * (r.normal(1, 0.8) > 2), [NORMAL.cdf(2), 0, NORMAL.sf(2)]),
    "exponential": (lambda r: np.ceil(r.exponential(2)) - 1, between(EXPONENTIAL, 1, 2)),
    "rejection": (lambda r: until(lambda: r.integers(6), lambda x: x < 3), [1 / 3] * 3),
    "100 tries": (lambda r: until(lambda: r.integers(6), lambda x: x < 3, 100), [1 / 3] * 3),
    "3 tries": (lambda r: until(lambda: r.integers(2), bool, 3), [1 / 8, 7 / 8, 0]),
    "30 tries": (
        lambda r: until(lambda: r.choice(3, p=[0.9, 0.05, 0.05]), bool, 30),
        [0.9**30, *[(1 - 0.9**30) / 2] * 2],
    ),
    "loops in turn": (lambda r: place(r, 3), [0, 0.5, 0.5]),
    "rejected normal": (
        lambda r: int(until(lambda: r.normal(1, 0.8), lambda x: x > 0)),
        np.diff(NORMAL.cdf([0, 1, 2, np.inf])) / NORMAL.sf(0),
    ),
    "counted tries": (lambda r: failures(r, 0.5), [0.5, 0.25, 0.25]),
    "many tries": (lambda r: failures(r, 0.8) >= 12, [1 - 0.8**12, 0.8**12, 0]),
    "random": (lambda _: random.randint(0, 1) + (random.random() < 0.2), [0.4, 0.5, 0.1]),
    "choices": (lambda _: random.choices(range(3), [5, 3, 2])[0], [0.5, 0.3, 0.2]),
    "sample": (lambda _: min(random.sample(range(3), 2)), [2 / 3, 1 / 3, 0]),
    "gauss": (lambda _: round(random.gauss(1, 0.8)), between(NORMAL, 0.5, 1.5)),
    "imported": (lambda _: choice([0, 0, 2, 1]), [0.5, 0.25, 0.25]),
    "np.random": (lambda _: np.random.randint(2) + (np.random.rand() < 0.2), [0.4, 0.5, 0.1]),
    "np.poisson": (lambda _: np.random.poisson(1.5), between(POISSON, 0, 1)),
    "fresh": (lambda _: np.random.default_rng().integers(3), [1 / 3] * 3),
    "module": (lambda _: MODULE_RNG.integers(3), [1 / 3] * 3),
}


@pytest.mark.parametrize(("draw", "expected"), DRAWS.values(), ids=DRAWS)
def test_a_draw_has_its_exact_distribution(draw, expected):
    assert distribution(lambda env: draw(env.np_random)) == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState, random.Random])
def test_a_generator_of_the_envs_own_is_enumerated_and_given_back(make):
    env = OneStep(lambda env: env.parts["rng"].random() < 0.3, parts={"rng": (rng := make(0))})
    assert from_simulator(env, discount=1).transitions(3, 0)[1].probability == pytest.approx(0.3)
    assert env.parts["rng"] is rng


def test_the_action_space_is_a_generator():
    assert distribution(lambda env: env.action_space.sample()) == pytest.approx([0.5, 0.5, 0])


def test_the_observation_space_is_a_generator():
    env = Corridor(4, begin=lambda e: setattr(e, "x", int(e.observation_space.sample()) // 2))
    assert from_simulator(env, discount=0.9).start[:2] == pytest.approx([0.5, 0.5])


def test_the_generator_of_an_env_inside_the_env_is_enumerated():
    inner = Corridor()
    inner.reset(seed=0)
    found = distribution(lambda env: env.inner.np_random.random() < 0.3, inner=inner)
    assert found == pytest.approx([0.7, 0.3, 0])


def keep_total(env, reward):
    env.total = getattr(env, "total", 0.0) + reward
    return reward


def keep_noise(env):
    env.noise = float(env.np_random.normal())
    return env.noise


REWARDS = {
    "added": (lambda e, r: 2 + r.normal(0, 3), 2),
    "float": (lambda e, r: float(2 - r.exponential(0.5)), 1.5),
    "float32": (lambda e, r: np.float32(r.uniform(1, 2)), 1.5),
    "several": (lambda e, r: r.normal([1, 2], 1).sum() - random.uniform(0, 1), 2.5),
    "clipped": (lambda e, r: max(0, r.normal()), stats.norm.pdf(0)),
    "tail": (lambda e, r: x if (x := r.exponential()) > 2 else 0, 3 * np.exp(-2)),
    "summed floats": (lambda e, r: keep_total(e, float(r.normal(1))), 1),
    "summed": (lambda e, r: keep_total(e, r.normal(1)), 1),
}


@pytest.mark.parametrize(("pay", "mean"), REWARDS.values(), ids=REWARDS)
def test_noise_in_the_reward_counts_as_its_mean(pay, mean):
    model = from_simulator(Corridor(3, pay=lambda e: pay(e, e.np_random)), discount=0.9)
    assert model.rewards[:2] == pytest.approx(mean, abs=1e-12)
    assert "replaced by its mean" in repr(model)


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (OneStep(lambda e: float(e.np_random.normal()) > 5), "uses the value"),
        (OneStep(lambda e: 0.3 < float(e.np_random.random()) < 0.301), "uses the value"),
        (OneStep(lambda e: e.np_random.normal() > e.np_random.normal(1)), "uses the value"),
        (OneStep(lambda e: e.np_random.poisson(e.np_random.exponential())), "uses the value"),
        (OneStep(pay=lambda e: np.exp(e.np_random.normal())), "uses the value"),
        (OneStep(pay=lambda e: (x := e.np_random.normal()) * x), "uses the value"),
        (OneStep(pay=lambda e: 2.0 ** e.np_random.geometric(0.5)), "no tail"),
        (Corridor(move=lambda e, _: getattr(e, "noise", 0) > 5, pay=keep_noise), "earlier step"),
        (OneStep(lambda e: e.np_random.gamma(2)), "`gamma`.*samples="),
        (
            Corridor(begin=lambda _: random.seed(3), move=lambda *_: random.random() < 0.5),
            "the same seed",
        ),
    ],
)
def test_what_a_mean_or_a_cut_would_get_wrong_is_refused(env, message):
    with pytest.raises(ModelError, match=message):
        from_simulator(env, discount=0.9)


def test_the_cut_is_stated():
    model = from_simulator(OneStep(lambda e: e.np_random.poisson(2)), discount=1)
    assert "cut: at most 1e-12" in repr(model)


@pytest.mark.parametrize("error", [None, RuntimeError, KeyboardInterrupt])
def test_the_global_generators_are_restored(error):
    def move(env, _):
        if error and not isinstance(value := random.random(), float):
            raise error
        return np.random.rand() < 0.5 and (not error or value < 1)

    def globals_now():
        functions = dict(vars(random)), dict(vars(np.random))
        return functions, random.getstate(), np.random.get_state()[1].tolist()

    before = globals_now()
    try:
        from_simulator(Corridor(3, move=move), discount=0.9)
    except (RuntimeError, KeyboardInterrupt):
        assert error
    assert globals_now() == before


def test_samples_of_other_generators_follow_the_seed():
    def sampled(seed):
        env = OneStep(lambda _: np.random.gamma(1) + random.betavariate(2, 2))
        return from_simulator(env, discount=1, samples=50, seed=seed)

    assert sampled(0) == sampled(0) != sampled(1)


def test_a_reset_may_pass_its_seed_to_the_global_generator():
    class Seeding(Corridor):
        def reset(self, *, seed=None, options=None):
            random.seed(seed)
            return super().reset(seed=seed)

    env = Seeding(
        begin=lambda e: setattr(e, "x", random.randrange(2)), move=lambda *_: choice([0, 1])
    )
    assert from_simulator(env, discount=0.9).start[:2] == pytest.approx([0.5, 0.5])
    assert from_simulator(env, discount=0.9, seeds=range(9)).transitions(0, 0)[0][1] == 0.5


class Ending(Corridor):
    def __init__(self, ends):
        super().__init__(begin=lambda env: setattr(env, "lefts", 0))
        self.ends = ends

    def step(self, action):
        self.lefts += action == 0
        observation, reward, done, *_ = super().step(action)
        return observation, reward, done or self.ends(self), False, {}


@pytest.mark.parametrize("limit", [10, 60, 3000])
def test_a_step_counter_that_terminates_is_the_time_limit(limit):
    model = from_simulator(Ending(lambda env: env.t >= limit), discount=0.9)
    assert (model.time_limit, model.n_states) == (limit, 8)


@pytest.mark.parametrize(
    "ends", [lambda e: e.lefts >= 5, lambda e: e.lefts >= 3000, lambda e: e.t >= 20 and e.x < 3]
)
def test_another_ending_is_no_time_limit(ends):
    with pytest.raises(ModelError, match="hidden variable"):
        from_simulator(Ending(ends), discount=0.9)


CODE = (1, 0, 0, 1, 1, 1, 0, 1, 0, 0, 0, 1, 1, 0, 1, 0, 0, 1, 0, 0, 0, 0)


@pytest.mark.parametrize(
    ("empty", "remember", "key"),
    [
        ((), lambda last, action: (*last, action)[-len(CODE) :], CODE),
        ([], lambda last, action: [*last, action][-len(CODE) :], list(CODE)),
        (0, lambda last, action: (2 * last + action) % 2**22, int("".join(map(str, CODE)), 2)),
    ],
)
def test_an_attribute_with_untried_values_is_named(empty, remember, key):
    env = Corridor(
        2,
        begin=lambda e: setattr(e, "last", empty),
        move=lambda e, action: setattr(e, "last", remember(e.last, action)) or e.last == key,
    )
    with pytest.raises(ModelError, match=r"`Corridor.last`.*state="):
        from_simulator(env, discount=0.9)


def test_a_record_that_no_step_reads_is_no_hidden_variable():
    def move(env, action):
        env.path.append((env.x, action))
        env.stats["rights"] += action * len(env.path)
        env.info = dict(env.stats)
        return 2 * action - 1

    env = Corridor(begin=lambda e: vars(e).update(path=[], stats={"rights": 0}), move=move)
    assert from_simulator(env, discount=0.9).n_states == 8
