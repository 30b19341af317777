"""Standard and randomly generated problems. Each is a function that returns a model."""

from collections.abc import Callable

from mdp.continuous.linear_quadratic import linear_quadratic
from mdp.models.model import MDP
from mdp.worlds.exploration import bandit, deep_sea, river_swim
from mdp.worlds.generated import garnet, maze
from mdp.worlds.gridworlds import (
    cliff_walking,
    dyna_maze,
    frozen_lake,
    gridworld_4x3,
    gridworld_4x4,
    gridworld_5x5,
    heading_robot,
    reset_grid,
    windy_gridworld,
)
from mdp.worlds.operations import (
    access_control,
    automobile_replacement,
    car_rental,
    forest,
    inventory,
    taxicab,
)
from mdp.worlds.pomdps import rock_sample, t_maze, tiger
from mdp.worlds.textbook import baird, blackjack, gambler, random_walk, two_states
from mdp.worlds.two_player import hex_game, pig, tic_tac_toe

__all__ = [
    "access_control",
    "automobile_replacement",
    "baird",
    "bandit",
    "blackjack",
    "car_rental",
    "cliff_walking",
    "deep_sea",
    "dyna_maze",
    "forest",
    "frozen_lake",
    "gambler",
    "garnet",
    "gridworld_4x3",
    "gridworld_4x4",
    "gridworld_5x5",
    "heading_robot",
    "hex_game",
    "inventory",
    "linear_quadratic",
    "maze",
    "pig",
    "random_walk",
    "reset_grid",
    "river_swim",
    "rock_sample",
    "t_maze",
    "taxicab",
    "tic_tac_toe",
    "tiger",
    "two_states",
    "windy_gridworld",
]

WORLDS: dict[str, Callable[..., MDP]] = {
    name: globals()[name]
    for name in __all__
    if globals()[name].__annotations__["return"] in (MDP, "MDP")
}
"""Every world that is an MDP, by its name."""
