"""Problems that were made to show one thing about learning."""

import numpy as np

from mdp._utils.checks import check_count, check_number
from mdp._utils.keywords import explains_keywords
from mdp._utils.seeding import spawn
from mdp.builders.assemble import assemble
from mdp.builders.function import from_function
from mdp.models.model import MDP
from mdp.worlds.common import Outcomes, check_room, uniform

_PAYOUTS = 128


@explains_keywords
def bandit(*, arms: int = 10, noise: float = 1.0, seed: int = 0, discount: float = 1.0) -> MDP:
    """One state, in which each pull of an arm is an episode (Sutton and Barto, Section 2.3).

    The arms' means are drawn from a standard normal, by `seed`. A pull pays its arm's mean plus one
    of 128 equally likely quantiles of a normal, whose standard deviation is exactly `noise`.
    """
    from scipy.special import ndtri

    arms, noise = check_count("arms", arms), check_number("noise", noise, least=0)
    check_room(1, arms * _PAYOUTS)
    [rng] = spawn(seed, 1)
    quantiles = ndtri((np.arange(_PAYOUTS) + 0.5) / _PAYOUTS)
    rewards = (rng.normal(size=(arms, 1)) + noise * quantiles / quantiles.std()).ravel()
    state, chances = np.zeros(len(rewards), int), np.full(len(rewards), 1 / _PAYOUTS)
    outcomes = state, np.arange(arms).repeat(_PAYOUTS), state, chances, rewards, state == 0
    return assemble(*outcomes, state_labels=range(1), action_labels=range(arms), discount=discount)


@explains_keywords
def baird(*, discount: float = 0.99) -> MDP:
    """Seven states on which off-policy linear TD diverges (Sutton and Barto, Figure 11.1).

    "dashed" leads to any of the states 1 to 6, and "solid" to 7. Nothing pays. With the model's
    eight `features`, state s is worth 2 w[s] + w[8], and state 7 is worth w[7] + 2 w[8].
    """

    def outcomes(state: int, action: str) -> Outcomes:
        for landing, chance in uniform([7] if action == "solid" else range(1, 7)).items():
            yield landing, chance, 0

    model = from_function(uniform(range(1, 8)), ["dashed", "solid"], outcomes, discount=discount)
    features = np.column_stack([np.diag([2, 2, 2, 2, 2, 2, 1]), [1, 1, 1, 1, 1, 1, 2]])
    return model.replace(features=features)
