"""Standard POMDPs: Tiger, the T-maze and RockSample."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.checks import check_count, check_fraction
from mdp._utils.keywords import explains_keywords
from mdp.builders.batched import from_batches
from mdp.builders.function import from_function
from mdp.errors import ModelError
from mdp.models.labels import record_type
from mdp.models.pomdp import POMDP
from mdp.worlds.common import MAX_STATES, OutcomeIterator, check_world_size, uniform

_MOVES = {"north": (0, 1), "east": (1, 0), "south": (0, -1), "west": (-1, 0)}
_PUBLISHED_ROCKS = [(2, 0), (0, 1), (3, 1), (6, 3), (2, 4), (3, 4), (5, 5), (1, 6)]


@explains_keywords
def tiger(*, accuracy: float = 0.85, discount: float = 0.95) -> POMDP:
    """Listen for a tiger, then open the other door (Kaelbling, Littman and Cassandra, 1998).

    Listening costs 1, and is correct with probability `accuracy`. Opening gives a reward of -100 at
    the tiger's door and 10 at the other, and places the tiger at random again.
    """
    accuracy = check_fraction("accuracy", accuracy)
    sides, actions = ["left", "right"], ["listen", "open left", "open right"]

    def outcomes(side: str, action: str) -> OutcomeIterator:
        if action == "listen":
            yield side, 1, -1
        else:
            for new_side in sides:
                yield new_side, 0.5, -100 if action == f"open {side}" else 10

    def sensor(side: str, action: str) -> dict[str, float]:
        correct = accuracy if action == "listen" else 0.5
        return {f"hear {heard}": correct if heard == side else 1 - correct for heard in sides}

    return POMDP(from_function(uniform(sides), actions, outcomes, discount=discount), sensor)


@explains_keywords
def t_maze(*, length: int = 10, discount: float = 0.98) -> POMDP:
    """Remember a sign along a corridor, and turn the way that it pointed (Bakker, 2001).

    The state is (cell, goal). The sign is in cell 0 and the junction in cell `length`, and those
    between give the same observation. The goal's arm gives a reward of 4. The other arm, and
    walking into a wall, give -0.1.
    """
    length = check_count("length", length)
    check_world_size(2 * (length + 1), 8 * (length + 1))
    place = record_type("Place", ("cell", "goal"))

    def outcomes(state: Any, action: str) -> OutcomeIterator:
        east, north = _MOVES[action]
        if north and state.cell == length:
            yield state, 1, 4 if action == state.goal else -0.1, True
        elif east and 0 <= state.cell + east <= length:
            yield place(state.cell + east, state.goal), 1, 0
        else:
            yield state, 1, -0.1

    start = uniform([place(0, "north"), place(0, "south")])
    model = from_function(start, list(_MOVES), outcomes, discount=discount, action_labels=_MOVES)
    observation_labels = ["sign north", "sign south", "corridor", "junction"]
    if length == 1:
        observation_labels.remove("corridor")
    observations = [
        observation_labels.index({0: f"sign {goal}", length: "junction"}.get(cell, "corridor"))
        for cell, goal in model.state_labels
    ]
    return POMDP(model.replace(observations=observations), observation_labels=observation_labels)


@explains_keywords
def rock_sample(*, size: int = 7, rocks: int = 8, seed: int = 0, discount: float = 0.95) -> POMDP:
    """A rover checks rocks from afar, and samples the good ones (Smith and Simmons, 2004).

    The state is (x, y) and a 1 for each good rock. Sampling gives a reward of 10 or -10, and leaves
    the rock bad. Leaving by the east gives 10; leaving elsewhere, or sampling bare ground, gives
    -100. A check at distance d is correct with probability (1 + 2^(-d / 20)) / 2. The default is
    the published RockSample(7, 8). Otherwise `seed` places the rocks.
    """
    size, rocks = check_count("size", size), check_count("rocks", rocks)
    seed = check_count("seed", seed, least=0)
    n_states = size**2 * 2 ** min(rocks, 64)
    check_world_size(n_states, n_states * (rocks + 5))
    if rocks > size**2:
        raise ModelError(f"{rocks} rocks do not fit on a grid of size {size}")
    drawn = np.random.default_rng(seed).choice(size**2, rocks, replace=False)
    published = (size, rocks, seed) == (7, 8, 0)
    cells = np.array(_PUBLISHED_ROCKS) if published else np.column_stack(divmod(drawn, size))

    def outcomes(states: Array, action: str) -> Iterator[tuple[Any, ...]]:
        if action in _MOVES:
            moved = states[:, :2] + _MOVES[action]
            exits = ((moved < 0) | (moved >= size)).any(axis=1)
            states[~exits, :2] = moved[~exits]
            yield states, 1, exits * (10 if action == "east" else -100), exits
        elif action == "sample":
            here = (states[:, None, :2] == cells).all(axis=2)
            good, bare = (states[:, 2:] * here).any(axis=1), ~here.any(axis=1)
            states[:, 2:] *= ~here
            yield states, 1, np.select([bare, good], [-100, 10], -10), bare
        else:
            yield states, 1, 0

    rover = record_type("Rover", ("x", "y", *(f"rock_{rock}" for rock in range(rocks))))
    start = uniform(rover(0, size // 2, *good) for good in product((0, 1), repeat=rocks))
    actions = [*_MOVES, "sample", *(f"check {rock}" for rock in range(rocks))]
    model = from_batches(
        start, actions, outcomes, discount=discount, max_states=MAX_STATES, action_labels=actions
    )
    states = model.state_labels.items
    sensor = [np.tile([1.0, 0, 0], (len(states), 1))] * 5
    for rock, cell in enumerate(cells):
        correct = (1 + 2 ** (-np.hypot(*(states[:, :2] - cell).T) / 20)) / 2
        good = np.where(states[:, 2 + rock], correct, 1 - correct)
        sensor.append(np.column_stack([np.zeros(len(states)), good, 1 - good]))
    return POMDP(model, sensor, observation_labels=["nothing", "good", "bad"])
