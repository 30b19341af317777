"""Gridworlds whose exits are an action, against a literal reading of CS188's rules."""

import matplotlib.pyplot as plt
import numpy as np
import pytest

from mdp import PolicyError, TabularPolicy, evaluate, gridworld, load, plot
from planners import solve, value_iteration

BOOK = [". . . 1", ". # . -1", "S . . ."]
DISCOUNT = [". . . . .", ". # . . .", ". # 1 # 10", "S . . . .", "-10 -10 -10 -10 -10"]


def sweep(rows, values, discount, slip, living):
    cells = {(r, c): x for r, row in enumerate(rows) for c, x in enumerate(row.split()) if x != "#"}

    def q_value(cell, down, right):
        total = living
        for (d, r), probability in (
            ((down, right), 1 - slip),
            ((right, down), slip / 2),
            ((-right, -down), slip / 2),
        ):
            landing = cell[0] + d, cell[1] + r
            total += probability * discount * values.get(landing if landing in cells else cell, 0)
        return total

    moves = [(-1, 0), (0, 1), (1, 0), (0, -1)]
    return {
        cell: max(q_value(cell, *move) for move in moves) if x in ".S" else float(x)
        for cell, x in cells.items()
    }


@pytest.mark.parametrize("all_cells", [False, True])
@pytest.mark.parametrize(("rows", "rules"), [(BOOK, (0.9, 0.2, 0)), (DISCOUNT, (0.5, 0.3, -1))])
def test_every_sweep_has_the_courses_numbers(rows, rules, all_cells):
    options = dict(zip(("discount", "slip", "step_reward"), rules, strict=True))
    world, values = gridworld(rows, exits="action", all_cells=all_cells, **options), {}
    for iterate in value_iteration(world, sweeps=8, record=True).history[1:]:
        values = sweep(rows, values, *rules)
        assert iterate.values == pytest.approx([values.get(x, 0) for x in world.state_labels])


def test_the_published_answers():
    book = solve(gridworld(BOOK, discount=0.9, slip=0.2, exits="action"))
    assert book.values[:4].round(2).tolist() == [0.64, 0.74, 0.85, 1]
    world = gridworld(DISCOUNT, discount=0.5, slip=0.2, step_reward=-1, exits="action")
    plan = solve(world).policy
    route = [(3, 0), (2, 0), (1, 0), (0, 0), (0, 1), (0, 2), (1, 2), (2, 2)]
    moves = [world.action_labels[plan(world.index(cell))] for cell in route]
    assert moves == ["up", "up", "up", "right", "right", "down", "down", "exit"]


def test_it_prints_reads_saves_and_draws(tmp_path):
    world = gridworld(BOOK, discount=0.9, slip=0.2, stay=True, exits="action")
    best = solve(world)
    typed = TabularPolicy(world.grid.read_arrows(str(best.policy)), model=world)
    assert evaluate(typed, world).mean == pytest.approx(best.start_value)
    with pytest.raises(PolicyError, match="not a move"):
        world.grid.read_arrows("xxx*\nN#N*\nNWNW")
    world.save(tmp_path / "book.npz")
    assert load(tmp_path / "book.npz").grid == world.grid
    assert not any(
        "inf" in x.get_text() or "∞" in x.get_text() for x in plot.q_values(best, world).texts
    )
    assert plot.values(best, world).images
    plt.close("all")


def test_no_episode_starts_in_an_exit_and_a_teleport_into_one_is_rewarded_once():
    legend = {"P": {"to": (0, 2), "reward": 1}}
    world = gridworld([". P 5"], discount=0.5, legend=legend, exits="action")
    assert world.start.tolist() == [1, 0]
    assert solve(world).values == pytest.approx([3.5, 5])


def test_with_all_cells_only_the_numbering_differs():
    rows, options = ["S.#.", ".C.G"], {"discount": 0.9, "slip": 0.2, "wind": [0, 1, 1, 0]}
    few, every = gridworld(rows, **options), gridworld(rows, all_cells=True, **options)
    assert list(every.state_labels) == list(np.ndindex(2, 4))
    assert every.grid.numbers(solve(every).values) == few.grid.numbers(solve(few).values)
