"""Policies and values on a grid, as text and as RGB."""

import io
from contextlib import redirect_stdout

import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_allclose

from mdp import ModelError, PolicyError, TabularPolicy, from_gymnasium, gridworld, worlds
from mdp.models.grid_layout import GridLayout, layout_of_env

WORLD = worlds.gridworld_4x3()
ACTIONS = [1, 1, 1, 0, 0, 0, 3, 3, 2]


def test_a_policy_prints_as_arrows():
    policy = TabularPolicy([1, 1, 1, -1, 0, 0, -1, 0, 3, 3, 2], model=WORLD)
    assert str(policy) == " →  →  → +1\n ↑  #  ↑ -1\n ↑  ←  ←  ↓"


def test_a_console_without_arrows_gets_letters():
    with redirect_stdout(io.TextIOWrapper(io.BytesIO(), encoding="cp1252")):
        assert gridworld("S.G", discount=1).grid.arrows(np.eye(4)[[1, 2, 0]]) == "E S G"


@pytest.mark.parametrize(
    "text",
    [
        "→ → → +1\n↑ # ↑ -1\n↑ ← ← ↓",
        "→→→G\n↑#↑H\n↑←←↓",
        "EEE*\nN#N*\nNWWS",
        "\ufeff  e e e .\r\n\r\n  n # n .\r\n  n w w s\r\n",
        "R,R,R,\nU,,U,\nU,L,L,D",
        "R\tR\tR\t\nU\t\tU\t\nU\tL\tL\tD",
        "right;right;right;goal\nUp;wall;Up;pit\nup;left;left;down\n;;;",
        ">>>G\n^ ^H\n^<<v",
        "➡️➡️➡️G\n⬆️#⬆️H\n⬆️⬅️⬅️⬇️",
        "My policy\n\nE E E *\nN # N *\nN W W S",
        "Policy for week 3\nEEE*\nN#N*\nNWWS",
    ],
)
def test_arrows_and_letters_read_back(text):
    assert WORLD.grid.read_arrows(text)[~WORLD.terminal].tolist() == np.eye(4)[ACTIONS].tolist()


@pytest.mark.parametrize("letters", [False, True])
@pytest.mark.parametrize(
    "model",
    [
        WORLD,
        worlds.windy_gridworld(diagonal=True, stay=True),
        gridworld("S\n.\nG", discount=1),
        from_gymnasium("FrozenLake-v1", discount=1),
        from_gymnasium("CliffWalking-v1", discount=1),
    ],
)
def test_ties_survive_a_round_trip(model, letters):
    rng = np.random.default_rng(0)
    scores = rng.integers(3, size=model.available.shape)
    ties = scores == scores.max(axis=1, keepdims=True)
    read = model.grid.read_arrows(model.grid.arrows(ties, letters=letters))
    assert_allclose(
        read[model.grid.has_moves], (ties / ties.sum(axis=1)[:, None])[model.grid.has_moves]
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("EEE*\nN#X*\nNWWS", r"'X' at row 1, column 2 \(counting from 0; line 2 "),
        ("E E ↗ *\nN # N *\nN W W S", "'↗' at row 0, column 2"),
        ("E,E,E,\nN,,,\nN,W,W,S", "'' at row 1, column 2"),
        ("EEE*\nNN*\nNWWS", "3 cells in row 1"),
        ("EEE*\nN#N*", "2 rows, but the grid has 3"),
        ("EEE*\nEEE*\nN#N*\nNWWS", "4 rows, but the grid has 3"),
        ("", "0 rows"),
    ],
)
def test_a_bad_policy_is_reported_with_its_location(text, message):
    with pytest.raises(PolicyError, match=message):
        WORLD.grid.read_arrows(text)


@pytest.mark.parametrize(
    ("name", "options"), [("FrozenLake8x8-v1", {"is_slippery": False}), ("CliffWalking-v1", {})]
)
def test_an_envs_arrows_point_where_it_moves(name, options):
    env = gymnasium.make(name, **options)
    grid = layout_of_env(env)
    state = grid.shape[1] + 2
    for action, move in enumerate(grid.moves):
        [(_, landing, _, _)] = env.unwrapped.P[state][action]
        assert (grid.cells[landing] == grid.cells[state] + move).all()


def test_other_envs_have_no_layout():
    assert layout_of_env(gymnasium.make("CartPole-v1")) is None


def test_values_and_the_agent_print_in_their_cells():
    grid = gridworld("S.\n#G", discount=1).grid
    assert grid.numbers([-1e-9, -np.inf, 0], digits=1) == " 0.0 -inf\n   #    G"
    assert grid.text(1) == "S @\n# G"


def test_the_picture_shows_the_agent_in_its_cell_alone():
    empty, occupied = WORLD.grid.image(), WORLD.grid.image(WORLD.index((1, 2)))
    cell = empty.shape[0] // 3
    assert (occupied.dtype, occupied.shape) == (np.uint8, (3 * cell, 4 * cell, 3))
    assert np.unique(np.argwhere(empty != occupied)[:, :2] // cell, axis=0).tolist() == [[1, 2]]


def test_a_layout_whose_arrays_disagree_is_refused():
    arrays = WORLD.grid.to_arrays()
    assert GridLayout(**arrays) == WORLD.grid
    with pytest.raises(ModelError, match="do not agree"):
        GridLayout(**{**arrays, "cells": arrays["cells"] + 1})
