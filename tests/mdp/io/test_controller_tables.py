"""A finite controller, saved as a table and read back."""

import numpy as np
import pytest

from bellmark.inputs.problems import open_problem
from bellmark.inputs.saved_policies import open_policy
from mdp import MDP, POMDP, Controller, FileError, load, load_policy, worlds

TIGER = worlds.tiger()
HEADER = "node,action,observation,next_node\n"
HASTY = {
    "ask": ("listen", {"hear left": "right", "hear right": "left"}),
    "left": ("open left", "ask"),
    "right": ("open right", {}),
}


def parts(controller):
    arrays = controller.actions, controller._moves, controller._starts[:-1]
    return list(controller.nodes), *(x.tolist() for x in arrays), controller._falls_back


@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx"])
def test_it_reads_back(tmp_path, suffix):
    hasty, path = Controller(TIGER, HASTY, start="left"), tmp_path / f"policy.{suffix}"
    hasty.save(path)
    read = load_policy(path, TIGER)
    assert parts(read) == parts(hasty) and read.new_episode()(2) == hasty.actions[1]
    assert parts(open_policy(path, open_problem("tiger"))) == parts(hasty)
    for door in (load, load_policy):
        with pytest.raises(FileError, match=r"load_policy\(path, pomdp\)"):
            door(path)


def test_it_keeps_its_starts_and_falls_back_as_it_did(tmp_path):
    rows = [(0, "x", 1, 1, 0), (0, "y", 1, 1, 1), (1, "x", 0, 1, 0)]
    pomdp = POMDP(MDP.from_transitions(rows, discount=0.9).replace(observations=np.arange(2)))
    planned = Controller(pomdp, {0: ("x", 1), 1: ("y", {})}, start={0: 0, 1: 1})
    planned._falls_back = True
    planned.save(tmp_path / "policy.csv")
    read = load_policy(tmp_path / "policy.csv", pomdp)
    assert parts(read) == parts(planned) and read.new_episode()(1) == 0


def test_a_row_with_no_observation_holds_for_all_the_others(tmp_path):
    rows = "ask,listen,,left\nask,listen,hear left,right\nleft,open left,,ask\n"
    (tmp_path / "policy.csv").write_text(f"{HEADER}{rows}right,open right,,right")
    assert parts(load_policy(tmp_path / "policy.csv", TIGER)) == parts(Controller(TIGER, HASTY))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{HEADER}a,listen,,b", "line 2: .*node 'b'"),
        (f"{HEADER}a,lissen,,a", "line 2: .*'listen'"),
        (f"{HEADER}a,listen,roar,a", "line 2: .*'roar'"),
        (f"{HEADER}a,listen,hear left,a\na,listen,hear left,a", "line 3: .*already has a row"),
        (f"{HEADER}a,listen,hear left,a\na,open left,,a", "not that of the node's other rows"),
        (f"{HEADER},,hear left,a\na,listen,,a", "line 2: .*before the first action"),
        (f"{HEADER},,,a", "no row for a node"),
        ("state,action\ntiger left,listen", "a POMDP's policy is a controller"),
    ],
)
def test_a_faulty_table_is_refused(tmp_path, text, message):
    (tmp_path / "policy.csv").write_text(text)
    with pytest.raises(FileError, match=message):
        load_policy(tmp_path / "policy.csv", TIGER)
