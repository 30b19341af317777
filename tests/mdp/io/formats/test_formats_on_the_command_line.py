"""Other tools' files on the command line."""

import json

import pytest

from bellmark.cli import main

TRIP = """\
@type: MDP
@reward_models
time fuel
@nr_states
2
@model
state 0 init
action slow [4, 1]
1 : 1
action fast [1, 3]
0 : 0.5
1 : 0.5
state 1 home
"""
# Waiting for ever and falling into the pit (3) take no time, but do not reach home.
DETOUR = """\
@type: MDP
@reward_models
time
@nr_states
4
@model
state 0 init
action wait [0]
0 : 1
action gamble [0]
1 : 0.5
3 : 0.5
action cross [0]
2 : 1
state 1 home
state 2
action back [0]
0 : 1
action go [5]
1 : 1
state 3
"""


@pytest.mark.parametrize(
    ("name", "text", "options", "value"),
    [
        ("m.drn", TRIP, "-p rewards=-time -p terminal=home", -2),
        ("m.drn", TRIP, "-p rewards=-fuel -p terminal=home", -1),
        ("m.drn", DETOUR, "-p rewards=-time -p terminal=home", -5),
        ("m.mdp", "states: 2 actions: 1 T: 0 uniform R: 0 : 1 : * 6", "--discount 0.5", 6),
    ],
)
def test_solve_reads_them(tmp_path, capsys, name, text, options, value):
    (tmp_path / name).write_text(text)
    assert main(["solve", str(tmp_path / name), "--json", *options.split()]) == 0
    assert json.loads(capsys.readouterr().out)["start_value"] == pytest.approx(value)


@pytest.mark.filterwarnings("default::UserWarning")
def test_a_file_with_several_reward_models_says_that_none_is_chosen(tmp_path, capsys):
    (tmp_path / "m.drn").write_text(TRIP)
    assert main(["solve", str(tmp_path / "m.drn")]) == 0
    assert "-p rewards=time" in capsys.readouterr().err
