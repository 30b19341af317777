"""Maps as people type them, and the models that they give."""

from collections import Counter

import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_allclose

from mdp import ModelError, gridworld
from mdp.builders import grid_maps
from planners import solve

CLEAN = ". . . +1\n. # . -0.5\nS . . ."


def build(text, **options):
    return gridworld(text, discount=0.9, **options)


def outcomes(model, state, action):
    """The probability of each (next state, reward, terminated)."""
    table = model.outcomes
    here = table.pairs() == model.index(state) * model.n_actions + model.action_labels.index(action)
    probabilities = Counter()
    for index in np.flatnonzero(here):
        label = model.state_labels[table.next_states()[index]]
        key = (label, table.each_reward()[index], table.terminated()[index])
        probabilities[key] += table.probabilities[index]
    return dict(probabilities)


def test_rows_and_columns_count_from_the_top_left():
    model = gridworld(". . 0\n. . .", discount=1, step_reward=-1)
    assert model.action_labels == ["up", "right", "down", "left"]
    assert model.state_labels[:4] == [(0, 0), (0, 1), (0, 2), (1, 0)]
    assert_allclose(solve(model).values.reshape(2, 3), [[-2, -1, 0], [-3, -2, -1]], atol=1e-6)
    assert model.start.tolist() == [0.2, 0.2, 0, 0.2, 0.2, 0.2]


@pytest.mark.parametrize(
    "text",
    [
        "\n    . . .  +1\n    . # .  -.5\n    S . .   .\n    ",
        "\ufeff. . . 1\r\n. # . -0.5\r\n\r\ns . . .\r\n",
        ".,.,.,+1\n.,#,.,-0.5\nS,.,.,.",
        "., ., ., 1.0\n., #, ., -5e-1\nS, ., ., .",
        ".;.;.;1\n.;#;.;-0,5\nS;.;.;.",
        ".\t.\t.\t1\n.\t#\t.\t\N{MINUS SIGN}0.5\nS\t.\t.\t.",
        '".",".",".","1"\n".","#",".","-0.5"\n"S",".",".","."',
        ",,,,,\n,.,.,.,1,\n,.,#,.,-0.5,\n,,,,,\n,S,.,.,.,\n",
        ",,,1\n,#,,-0.5\nS,,,",
        "\t\t\t1\n\t#\t\t-0.5\nS\t\t\t",
        "My first world\n\n" + CLEAN,
        f"```text\n{CLEAN}\n```",
        "My first world,,,\n,,,\n.,.,.,+1\n.,#,.,-0.5\nS,.,.,.",
        ["F F F +1", "F # F -0.5", "S F F F"],
        [". . . +1\n", ". # . -0.5\n", "S . . .\n"],
        [[".", ".", ".", 1], [".", "#", ".", -0.5], ["S", ".", ".", "."]],
    ],
)
def test_every_way_of_typing_a_map_gives_the_same_model(text):
    assert build(text) == build(CLEAN)


@pytest.mark.parametrize(
    ("text", "same"),
    [
        ("sffh\nfffg", "S . . H\n. . . G"),
        ("S..H\n        ...G", "S . . H\n. . . G"),
        ("A maze\nS..H\n...G", "S . . H\n. . . G"),
        ("#####\n#S  #\n# #G#\n## ##", "#####\n#S..#\n#.#G#\n##.##"),
        ("S\n.\n+1", "S\n.\nG"),
        ("S,,\n,,\n,,G", "S..\n...\n..G"),
        ("S##\n  G", "S##\n..G"),
        ("S,,,G", "S..G"),
        (gymnasium.make("FrozenLake-v1").unwrapped.desc, "SFFF\nFHFH\nFFFH\nHFFG"),
    ],
)
def test_other_shapes_of_map(text, same):
    assert build(text) == build(same)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("S..\n.X.\n..G", r"'X' at row 1, column 1 \(counting from 0; line 2 "),
        ("\n\nS.?\n..G", r"'\?' at row 0, column 2 \(counting from 0; line 3 "),
        ("S . .\n. .. G", "'..' at row 1, column 1"),
        ("S.X.\n...\n..G", "'X' at row 0, column 2"),
        ("S...\n..\n...G", "ragged at row 1, column 2 .* has 2 cells, and others have 4"),
        ("S....\n....\n...G", "ragged at row 0, column 4"),
        ("lava,,\n,#,\nS,,G", "'lava' at row 0, column 0.* If that line is a title"),
        ("S..1\n....", "'1' at row 0, column 3.* put spaces between the cells"),
        ("S,.,.\n.,,G", "blank cell at row 1, column 1"),
        ("S;.;1,000", "'1,000' at row 0, column 2.* thousands"),
        ("S . nan", "'nan' at row 0, column 2"),
        ("S . 1e999", "'1e999' at row 0, column 2"),
        ("0 0 1\n0 0 -1", "no floor"),
        (".CG", "'C' leads to 'S', which is not on the map"),
        (" \n\n", "empty"),
        ("maze.txt", "use mdp.load"),
    ],
)
def test_a_bad_map_is_reported_with_its_location(text, message):
    with pytest.raises(ModelError, match=message):
        build(text)


def test_a_map_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(grid_maps, "MAX_CELLS", 11)
    with pytest.raises(ModelError, match="12 cells; the limit is 11"):
        build(CLEAN)


def test_slip_is_the_total_probability_of_moving_sideways():
    model = build(CLEAN, slip=0.2, step_reward=-1)
    assert outcomes(model, (1, 2), "up") == pytest.approx(
        {((0, 2), -1, False): 0.8, ((1, 2), -1, False): 0.1, ((1, 3), -1.5, True): 0.1}
    )


def test_a_cliff_leads_to_every_start_without_terminating():
    assert outcomes(build("SCS\n..G", step_reward=-1), (1, 1), "up") == {
        ((0, 0), -101, False): 0.5,
        ((0, 2), -101, False): 0.5,
    }


def test_a_legend_adds_rewards_terminals_walls_starts_and_teleports():
    legend = {
        "m": -3,
        "G": 10,
        "$": {"reward": 5, "terminal": True},
        "X": {"wall": True},
        "A": {"start": True},
        "P": {"reward": 2, "to": (0, 0)},
        "Q": {"to": "$"},
    }
    model = build("mGX\nPAQ\n.$.", legend=legend)
    assert model.start[model.index((1, 1))] == 1
    assert (0, 2) not in model.state_labels
    assert outcomes(model, (1, 1), "up") == {((0, 1), 10, True): 1}
    assert outcomes(model, (1, 1), "down") == {((2, 1), 5, True): 1}
    assert outcomes(model, (1, 1), "left") == {((0, 0), 2 - 3, False): 1}
    assert outcomes(model, (1, 1), "right") == {((2, 1), 5, True): 1}
    assert outcomes(model, (0, 0), "up") == {((0, 0), -3, False): 1}


def test_a_legend_can_claim_digits_separators_and_blanks():
    digits = build("S01\n00G", legend={"0": {"terminal": False}, "1": {"wall": True}})
    assert digits == build("S.#\n..G")
    assert build("S01\n00G", legend={"0": 0, "1": {"wall": True}}) == digits
    assert build("S,#\n,,G", legend={",": 0}) == digits
    assert build("S #\n  G", legend={" ": 0}) == digits


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"rewrd": 1}, "'rewrd' is not one of reward"),
        ("goal", "'goal' is not a reward"),
        (float("inf"), "inf is not a reward"),
        ({"terminal": "yes"}, "terminal must be True or False"),
        ({"terminal": True, "to": (0, 0)}, "both 'terminal' and 'to'"),
        ({"wall": True, "reward": -1}, "never be given"),
        ({"to": 3}, r"a symbol or a \(row, column\)"),
        ({"to": (0, -1)}, "not on the map"),
        ({"to": (0, 2)}, "a wall, a cliff or a teleport"),
        ({"to": "P"}, "a wall, a cliff or a teleport"),
    ],
)
def test_a_bad_legend_is_explained(entry, message):
    with pytest.raises(ModelError, match=message):
        build("SP#G", legend={"P": entry})


@pytest.mark.parametrize("wind", [[1, 2], [0, 0.5, 0], "012", [0, np.nan, 0]])
def test_wind_needs_a_whole_number_for_each_column(wind):
    with pytest.raises(ModelError, match="3 whole numbers"):
        build("S.G", wind=wind)


def lands(drawn, wind, cell, move):
    """Where a move ends, worked out one cell at a time."""
    height, width = drawn.shape
    row, column = (
        min(max(cell[0] + move[0], 0), height - 1),
        min(max(cell[1] + move[1], 0), width - 1),
    )
    aim = cell[0] + move[0] - wind[cell[1]]
    if drawn[row, column] == "#":
        (row, column), aim = cell, cell[0] - wind[cell[1]]
    while row != aim:
        ahead = row + np.sign(aim - row)
        if not 0 <= ahead < height or drawn[ahead, column] == "#":
            break
        row = ahead
    return row, column


@pytest.mark.parametrize("seed", range(6))
def test_random_maps_agree_with_moving_one_cell_at_a_time(seed):
    rng = np.random.default_rng(seed)
    drawn = rng.choice(list("....#GHC"), size=(5, 4))
    drawn[0, 0] = drawn[4, 3] = "S"
    wind = rng.integers(-2, 3, size=4) * (seed % 2)
    model = build(drawn, slip=0.3, step_reward=-1, wind=wind, diagonal=True, stay=True)
    for cell in map(tuple, model.grid.cells[~model.terminal]):
        for action, (down, right) in zip(model.action_labels, model.grid.moves, strict=True):
            expected = Counter()
            for move, probability in [
                ((down, right), 0.7),
                ((right, -down), 0.15),
                ((-right, down), 0.15),
            ]:
                end = lands(drawn, wind, cell, move)
                reward = -1 + {"G": 1, "C": -100}.get(drawn[end], 0)
                places = [(0, 0), (4, 3)] if drawn[end] == "C" else [end]
                for place in places:
                    expected[place, reward, drawn[end] in "GH"] += probability / len(places)
            assert outcomes(model, cell, action) == pytest.approx(dict(expected))


def test_a_million_cells_build():
    model = build(["S" + "." * 999] + ["." * 1000] * 998 + ["." * 999 + "G"])
    assert (model.n_states, len(model.outcomes)) == (10**6, 4 * (10**6 - 1))
    assert model.state_labels[-1] == (999, 999)


@pytest.mark.parametrize("drawn", [["S  ", " # ", "  G"], ["   ", "S#G"], ["S#G", "   "], ["S G"]])
def test_a_map_as_lists_can_have_spaces_for_floor(drawn):
    expected = gridworld([row.replace(" ", ".") for row in drawn], discount=0.9)
    cells = [list(row) for row in drawn]
    for given in (cells, np.array(cells), [[cell.strip() for cell in row] for row in cells]):
        assert gridworld(given, discount=0.9) == expected
    if len(drawn) > 1:
        assert gridworld(drawn, discount=0.9) == expected
    paying = gridworld(cells, discount=0.9, legend={" ": {"reward": -1}})
    assert paying.state_labels == expected.state_labels and paying.rewards.min() == -1


@pytest.mark.parametrize(
    "zeros",
    [
        [[0, 0, 0, 1], [0, "#", 0, -0.5], ["S", 0, 0, 0]],
        "0.0,0.0,0.0,1\n0.0,#,0.0,-0.5\nS,0,0,0",
    ],
)
def test_zero_is_floor_in_a_map_with_no_other(zeros):
    assert gridworld(zeros, discount=0.9) == gridworld(CLEAN, discount=0.9)


@pytest.mark.parametrize("text", ["0 S 1", "0 . S . 1"])
def test_zero_is_an_exit_where_the_map_works_so(text):
    assert gridworld(text, discount=1).terminal.sum() == 2


@pytest.mark.parametrize(
    ("text", "legend", "n_exits"),
    [
        ("0 0 1\n0 0 -1", {"0": 0.0}, 2),
        ("S -0.1 -0.1 1", {"-0.1": -0.1}, 1),
        ("S 0 1\n1 0 G", {"1": {"wall": True}}, 1),
        ("S..F", {"F": {"terminal": True}}, 1),
    ],
)
def test_a_doubtful_map_is_refused_with_a_legend_that_works(text, legend, n_exits):
    with pytest.raises(ModelError) as refusal:
        gridworld(text, discount=0.9)
    assert f"legend={legend}" in str(refusal.value)
    assert gridworld(text, discount=0.9, legend=legend).terminal.sum() == n_exits
