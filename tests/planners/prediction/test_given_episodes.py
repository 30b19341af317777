"""Prediction on episodes that the user gives, and step sizes that are functions of a count."""

import numpy as np
import pytest

from mdp import TabularPolicy, worlds
from planners import monte_carlo_evaluation, td_evaluation

PREDICTOR = [["A", 0, "B", 0], *[["B", 1]] * 6, ["B", 0]]  # Sutton and Barto, Example 6.4.
WALK = worlds.random_walk()


def test_batch_td_and_monte_carlo_disagree_about_a():
    td = td_evaluation(episodes=PREDICTOR).to_frame()
    assert td.to_dict("list") == {"state": ["A", "B"], "value": [0.75, 0.75], "visits": [1, 8]}
    assert monte_carlo_evaluation(episodes=PREDICTOR).values == pytest.approx([0, 0.75])


def test_batch_td_is_the_limit_of_repeating_the_episodes():
    rng = np.random.default_rng(0)
    episodes = [[(int(rng.integers(4)), rng.normal()) for _ in range(5)] for _ in range(6)]
    options = {"discount": 0.9, "step_size": lambda n: 20 / (19 + n)}
    repeated = td_evaluation(episodes=episodes * 1500, **options)
    batch = td_evaluation(episodes=iter(episodes), discount=0.9)
    assert repeated.values == pytest.approx(batch.values, abs=0.01)


@pytest.mark.parametrize(
    "episode",
    [
        [(0, 0), 1, (0, 1), 2],
        [(0, 0), 1, (0, 1), 2, "end"],
        [((0, 0), 1), ((0, 1), 2)],
        [[[0, 0], 1], [[0, 1], 2]],
    ],
)
def test_each_way_of_writing_an_episode_gives_one_pass_of_td(episode):
    estimate = td_evaluation(episodes=[episode], step_size=0.5, initial=4, discount=0.5)
    assert estimate.values.tolist() == [4 + 0.5 * (1 + 2 - 4), 4 + 0.5 * (2 - 4)]


def test_a_model_gives_the_states_and_a_policy_the_error():
    """Exercise 6.3: the first episode changes only the leftmost value."""
    options = {"step_size": 0.1, "initial": 0.5, "record": True}
    episodes = [[3, 0, 2, 0, 1, 0, 0], [2, 0, 1]]  # The second is truncated.
    estimate = td_evaluation(TabularPolicy.uniform(WALK), WALK, episodes=episodes, **options)
    assert estimate.history[1].values == pytest.approx([0, 0.45, 0.5, 0.5, 0.5, 0.5, 0])
    assert estimate.values[2] == pytest.approx(0.495)
    assert estimate.history[0].error == pytest.approx(np.std(np.arange(1, 6) / 6))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"episodes": []}, "is empty"),
        ({"episodes": ["A", 0, "B", 1]}, "pass a list of them"),
        ({"episodes": [[("A", "go", 1), ("B", "go", 0)]]}, "pairs"),
        ({"episodes": [["A", 0, "B", np.nan]]}, "a reward of episode 1"),
        ({"episodes": [["A", 1, "A"]]}, "never terminate from state 'A'"),
        ({"episodes": [[0, 1]], "problem": WALK}, "is terminal"),
        ({"episodes": PREDICTOR, "problem": "Taxi-v4"}, "no env"),
        ({"episodes": PREDICTOR, "n_step": 2}, "need a step_size"),
        ({"episodes": 5}, "give a policy and a problem"),
    ],
)
def test_episodes_that_cannot_be_read_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        td_evaluation(**options)


@pytest.mark.parametrize("first_visit", [True, False])
def test_a_step_size_of_1_over_n_gives_monte_carlos_mean(first_visit):
    options = {"episodes": 5000, "seed": 0, "first_visit": first_visit}
    mean, stepped = (
        monte_carlo_evaluation(TabularPolicy.uniform(WALK), WALK, step_size=x, **options).values
        for x in (None, lambda n: 1 / n)
    )
    assert stepped == pytest.approx(mean)
