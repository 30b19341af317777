"""Problems from operations research: inventory, queueing, harvesting and replacement."""

import math
from functools import lru_cache, reduce
from itertools import product
from typing import NamedTuple

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.checks import check_count, check_fraction, check_number, require_memory
from mdp._utils.keywords import explains_keywords
from mdp.builders.function import from_function
from mdp.models.model import MDP
from mdp.worlds.common import OutcomeIterator, check_world_size, uniform


class Cars(NamedTuple):
    """The cars at each of Jack's sites. It equals, and prints as, a plain tuple."""

    cars_at_first_site: int
    cars_at_second_site: int

    def __repr__(self) -> str:
        return repr(tuple(self))


class Queue(NamedTuple):
    """A state of `access_control`. It equals, and prints as, a plain tuple."""

    free_servers: int
    priority: int

    def __repr__(self) -> str:
        return repr(tuple(self))


@explains_keywords
def car_rental(
    *,
    capacity: int = 20,
    max_move: int = 5,
    price: float = 10.0,
    move_cost: float = 2.0,
    first_requests: float = 3.0,
    second_requests: float = 4.0,
    first_returns: float = 3.0,
    second_returns: float = 2.0,
    discount: float = 0.9,
) -> MDP:
    """Jack moves cars between two rental sites overnight (Sutton and Barto, Example 4.2).

    The state is the cars at each site in the evening. The action is how many go from the first to
    the second, or back if it is negative. Requests and returns are Poisson with these means, and
    their tails are kept. A reward is the day's expected profit.
    """
    capacity = check_count("capacity", capacity)
    max_move = min(check_count("max_move", max_move, least=0), capacity)
    price, move_cost = check_number("price", price), check_number("move_cost", move_cost)
    n_states = (capacity + 1) ** 2
    require_memory(50 * n_states**2 * (2 * max_move + 1), f"A capacity of {capacity:,}")
    first_day, first_rentals = _rental_day(capacity, "first", first_requests, first_returns)
    second_day, second_rentals = _rental_day(capacity, "second", second_requests, second_returns)

    moves = np.arange(-max_move, max_move + 1)
    first, second = np.divmod(np.arange(n_states)[:, None], capacity + 1)
    available = (moves <= first) & (-moves <= second)
    first, second = (first - moves).clip(0, capacity), (second + moves).clip(0, capacity)
    # The sites are independent, so their transition probabilities multiply.
    transitions = first_day[first][..., :, None] * second_day[second][..., None, :]
    return MDP.from_arrays(
        transitions.reshape(n_states, len(moves), n_states),
        price * (first_rentals[first] + second_rentals[second]) - move_cost * np.abs(moves),
        discount=discount,
        layout="state_first",
        available=available,
        state_labels=map(Cars._make, product(range(capacity + 1), repeat=2)),
        action_labels=moves,
    )


def _rental_day(capacity: int, site: str, requests: float, returns: float) -> tuple[Array, Array]:
    """Return one site's morning-to-evening transition matrix, and its expected rentals."""
    requests = check_number(f"{site}_requests", requests, least=0)
    returns = check_number(f"{site}_returns", returns, least=0)
    renting, returning = np.zeros((2, capacity + 1, capacity + 1))
    for cars in range(capacity + 1):
        renting[cars, : cars + 1] = _poisson_up_to(cars, requests)[::-1]
        returning[cars, cars:] = _poisson_up_to(capacity - cars, returns)
    counts = np.arange(capacity + 1)
    return renting @ returning, counts - renting @ counts


def _poisson_up_to(limit: int, mean: float) -> Array:
    """Return the distribution of min(Poisson(mean), limit)."""
    below = math.exp(-mean) * np.cumprod(np.r_[1.0, mean / np.arange(1, limit)])[:limit]
    return np.r_[below, max(1 - below.sum(), 0.0)]


@explains_keywords
def inventory(
    *,
    capacity: int = 3,
    max_demand: int = 2,
    price: float = 8.0,
    order_cost: float = 4.0,
    unit_cost: float = 2.0,
    holding_cost: float = 1.0,
    discount: float = 0.9,
) -> MDP:
    """Order stock each month to meet a random demand (Puterman, Section 3.2).

    The state is the stock and the action the order, which arrives at once. Demand is binomial,
    `max_demand` fair trials, and is lost if it is not met.
    """
    capacity, max_demand = check_count("capacity", capacity), check_count("max_demand", max_demand)
    price, holding_cost = check_number("price", price), check_number("holding_cost", holding_cost)
    order_cost = check_number("order_cost", order_cost)
    unit_cost = check_number("unit_cost", unit_cost)
    check_world_size(capacity + 1, (capacity + 1) * (capacity + 2) // 2 * (max_demand + 1))
    check_number("max_demand", max_demand, least=1, most=10_000)
    demands = _binomial(max_demand, 0.5)

    def orders(stock: int) -> range:
        return range(capacity - stock + 1)

    def outcomes(stock: int, order: int) -> OutcomeIterator:
        cost = order_cost * (order > 0) + unit_cost * order + holding_cost * (stock + order)
        for demand, probability in enumerate(demands):
            sold = min(demand, stock + order)
            yield stock + order - sold, probability, price * sold - cost

    return from_function(uniform(range(capacity + 1)), orders, outcomes, discount=discount)


@explains_keywords
def access_control(*, servers: int = 10, finish: float = 0.06, discount: float = 0.99) -> MDP:
    """Admit paying customers to a few servers (Sutton and Barto, Example 10.2).

    The state is (free servers, the next customer's priority). Accepting gives the priority as a
    reward. Then each busy server, the one just taken included, becomes free with probability
    `finish`. The book maximises the average reward.
    """
    servers, finish = check_count("servers", servers), check_fraction("finish", finish)
    priorities = (1, 2, 4, 8)
    check_world_size(4 * (servers + 1), 16 * (servers + 2) ** 2)

    def actions(queue: Queue) -> list[str]:
        return ["reject", "accept"] if queue.free_servers else ["reject"]

    def outcomes(queue: Queue, action: str) -> OutcomeIterator:
        accepted = action == "accept"
        free = queue.free_servers - accepted
        for freed, probability in enumerate(_binomial(servers - free, finish)):
            for priority in priorities:
                yield Queue(free + freed, priority), probability / 4, accepted * queue.priority

    start = uniform(map(Queue._make, product(range(servers + 1), priorities)))
    labels = ["reject", "accept"]
    return from_function(start, actions, outcomes, discount=discount, action_labels=labels)


@lru_cache(maxsize=2)
def _binomial(trials: int, probability: float) -> list[float]:
    """Return the binomial distribution, by convolving one trial at a time."""
    return reduce(np.convolve, [[1 - probability, probability]] * trials, np.ones(1)).tolist()


@explains_keywords
def forest(
    *,
    ages: int = 3,
    fire: float = 0.1,
    wait_reward: float = 4.0,
    cut_reward: float = 2.0,
    discount: float = 0.9,
) -> MDP:
    """Cut a forest or let it grow, at the risk of fire (the MDPtoolbox example).

    The state is the forest's age. At the oldest, the reward is `wait_reward` for waiting and
    `cut_reward` for cutting. Before that it is 0 for waiting, and 1 for cutting, or 0 at age 0.
    """
    oldest, fire = check_count("ages", ages, least=2) - 1, check_fraction("fire", fire)
    wait_reward = check_number("wait_reward", wait_reward)
    cut_reward = check_number("cut_reward", cut_reward)
    check_world_size(oldest + 1, 3 * (oldest + 1))

    def outcomes(age: int, action: str) -> OutcomeIterator:
        if action == "cut":
            yield 0, 1, cut_reward if age == oldest else min(age, 1)
        else:
            reward = wait_reward if age == oldest else 0
            yield 0, fire, reward
            yield min(age + 1, oldest), 1 - fire, reward

    start, actions = uniform(range(oldest + 1)), ["wait", "cut"]
    return from_function(start, actions, outcomes, discount=discount, action_labels=actions)


# The data below are from Howard (1960), Dynamic Programming and Markov Processes.
# For each town and action: the probabilities, in sixteenths, and fares of a trip to A, B and C.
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

    def outcomes(town: str, action: str) -> OutcomeIterator:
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

    def outcomes(age: int, action: str) -> OutcomeIterator:
        driven = purchases.get(action, age)
        trade = 0 if action == "keep" else _TRADE_IN[age] - _PRICE[driven]
        reward, survival = trade - _RUNNING_COST[driven], _SURVIVAL_PER_THOUSAND[driven] / 1000
        yield min(driven + 1, 40), survival, reward
        yield 40, 1 - survival, reward

    start, actions = uniform(range(1, 41)), ["keep", *purchases]
    return from_function(start, actions, outcomes, discount=discount, action_labels=actions)
