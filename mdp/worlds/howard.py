"""The problems of Howard's Dynamic Programming and Markov Processes."""

from mdp._utils.keywords import explains_keywords
from mdp.builders.function import from_function
from mdp.models.model import MDP
from mdp.worlds.common import Outcomes, uniform

# For each town and action: the chances, in sixteenths, and the fares of a trip to A, B and C.
_TRIPS = {
    "A": {
        "cruise": ((8, 4, 4), (10, 4, 8)),
        "stand": ((1, 12, 3), (8, 2, 4)),
        "radio": ((4, 2, 10), (4, 6, 4)),
    },
    "B": {
        "cruise": ((8, 0, 8), (14, 0, 18)),
        "stand": ((1, 14, 1), (8, 16, 8)),
    },
    "C": {
        "cruise": ((4, 4, 8), (10, 2, 8)),
        "stand": ((2, 12, 2), (6, 4, 2)),
        "radio": ((12, 1, 3), (4, 0, 8)),
    },
}

# By a car's age in quarters, from 0 to 40.
# fmt: off
_PRICE = (
    2000, 1840, 1680, 1560, 1300, 1220, 1150, 1080, 900, 840, 780, 730, 600, 560,
    520, 480, 440, 420, 400, 380, 360, 345, 330, 315, 300, 290, 280, 265,
    250, 240, 230, 220, 210, 200, 190, 180, 170, 160, 150, 140, 130,
)
_TRADE_IN = (
    1600, 1460, 1340, 1230, 1050, 980, 910, 840, 710, 650, 600, 550, 480, 430,
    390, 360, 330, 310, 290, 270, 255, 240, 225, 210, 200, 190, 180, 170,
    160, 150, 145, 140, 135, 130, 120, 115, 110, 105, 95, 87, 80,
)
_RUNNING_COST = (
    50, 53, 56, 59, 62, 65, 68, 71, 75, 78, 81, 84, 87, 90,
    93, 96, 100, 103, 106, 109, 112, 115, 118, 121, 125, 129, 133, 137,
    141, 145, 150, 155, 160, 167, 175, 182, 190, 205, 220, 235, 250,
)
_SURVIVAL_PER_THOUSAND = (
    1000, 999, 998, 997, 996, 994, 991, 988, 985, 983, 980, 975, 970, 965,
    960, 955, 950, 945, 940, 935, 930, 925, 919, 910, 900, 890, 880, 865,
    850, 820, 790, 760, 730, 660, 590, 510, 430, 300, 200, 100, 0,
)
# fmt: on


@explains_keywords
def taxicab(*, discount: float = 0.9) -> MDP:
    """A driver in three towns cruises, waits at a stand or listens to the radio (Howard)."""

    def outcomes(town: str, action: str) -> Outcomes:
        for destination, sixteenths, fare in zip("ABC", *_TRIPS[town][action], strict=True):
            yield destination, sixteenths / 16, fare

    return from_function(
        uniform("ABC"), _TRIPS.__getitem__, outcomes, discount=discount, action_labels=_TRIPS["A"]
    )


@explains_keywords
def automobile_replacement(*, discount: float = 0.97) -> MDP:
    """Keep an ageing car, or trade it for one of any age (Howard).

    The state is the car's age in quarters, 1 to 40; a breakdown makes it 40. The actions are
    "keep", and "buy 0" to "buy 39".
    """
    purchases = {f"buy {age}": age for age in range(40)}

    def outcomes(age: int, action: str) -> Outcomes:
        driven = purchases.get(action, age)
        trade = 0 if action == "keep" else _TRADE_IN[age] - _PRICE[driven]
        reward, survival = trade - _RUNNING_COST[driven], _SURVIVAL_PER_THOUSAND[driven] / 1000
        yield min(driven + 1, 40), survival, reward
        yield 40, 1 - survival, reward

    start, actions = uniform(range(1, 41)), ["keep", *purchases]
    return from_function(start, actions, outcomes, discount=discount, action_labels=actions)
