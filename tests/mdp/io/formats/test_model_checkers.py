"""PRISM's and Storm's files, on one small model whose answers are worked out by hand.

From state 1, "risk" costs 1 and reaches the goal (2) with probability 2/5, the pit (3) with 1/5,
and otherwise stays. "walk" costs 3 and leads to state 0, which costs 2 to leave and reaches the
goal.
"""

import gzip
import lzma
import tarfile
import tracemalloc

import numpy as np
import pytest

from mdp import FileError, load
from planners import reachability, solve

TRA = """\
4 5 7
0 0 2 1 walk
1 0 1 0.4 risk
1 0 2 2/5 risk
1 0 3 0.2 risk
1 1 0 1 walk
2 0 2 1
3 0 3 1
"""
ROWS = "4 5 7\n0 1:2 walk\n1 0.4:1 2/5:2 0.2:3 risk\n1 1:0 walk\n2 1:2\n3 1:3\n"
LAB = '0="init" 1="deadlock" 2="goal" 3="end"\n1: 0\n2: 2 3\n3: 3\n'
SREW = "4 2\n0 2\n1 1\n"
TREW = "4 5 1\n1 1 0 2\n"
PRISM = {"m.tra": TRA, "m.lab": LAB, "m.srew": SREW, "m.trew": TREW}
STORM = {
    "m.tra": "MdP \n" + TRA.split("\n", 1)[1].replace("walk", "").replace("risk", ""),
    "m.lab": "#DECLARATION\ninit goal end\n#END\n1 init\n2 goal end \n3 end\n",
    "m.state.rew": "0 2\n1 1\n",
    "m.trans.rew": "1 1 0 2\n",
}
PEXP = f"""\
# Transitions (MDP)
{TRA}
# Labels
{LAB}
# Reward structure "time"
# State rewards
{SREW}
# Reward structure "time"
# Transition rewards
{TREW}"""
DRN = """\
// Original model type: CTMC
@type: MDP
@parameters

@placeholders
$0 : 1/5
@reward_models
time
@nr_states
4
@nr_choices
5
@model
state 0 [2]
//[x=0]
\taction walk [0]
\t\t2 : 1
state 1 [1] init
  action risk
\t\t1 : 0.4
        2 : 2/5
\t\t3 : $0
\taction walk [2]
\t\t0 : 1
state 2 [0] goal end "a good end"
\taction __NOLABEL__ [0]
\t\t2 : 1
state 3 end
\taction 0
\t\t3 : 1
"""


@pytest.fixture
def opened(tmp_path):
    def write_and_load(files, **options):
        for name, text in files.items():
            pack = {"gz": gzip.compress, "xz": lzma.compress}.get(name[-2:], bytes)
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_bytes(pack(text.encode() if isinstance(text, str) else text))
        return load(tmp_path / next(iter(files)), **options)

    return write_and_load


@pytest.mark.parametrize(
    "files",
    [
        PRISM,
        PRISM | {"m.tra": ROWS, "m.trew": "4 5 1\n0\n1\n1 2:0\n2\n3\n"},
        {name: "# A note\n\n" + text.replace("\n", " \r\n") for name, text in PRISM.items()},
        {name: text.replace(" ", "\t").encode("utf-16") for name, text in PRISM.items()},
        {"m.tra.gz": TRA, "m.lab.xz": LAB, "m.srew": SREW, "m.srew.gz": SREW, "m.trew": TREW},
        PRISM | {"m2.tra": "1 1\n0 0 1\n", "m2.srew": "1 0\n"},
        STORM,
        {
            f"{x[-3:]}/{x.replace('m.s', 'm.t.s').replace('m.tran', 'm.t.tran')}": STORM[x]
            for x in STORM
        },
        {"m.pexp": PEXP},
        {"m.drn": DRN},
        {"M.DRN.xz": DRN.replace("time\n", " \n").replace("@nr_choices\n5\n", "")},
    ],
)
def test_every_dialect_gives_the_answers_worked_by_hand(opened, files):
    model = opened(files)
    assert (model.discount, len(model.measures)) == (1, 1)
    assert model.start.tolist() == [0, 1, 0, 0] and model.available.sum() == 5
    assert reachability(model, "goal").start_value == pytest.approx(1)
    assert reachability(model, "goal", minimize=True).start_value == pytest.approx(2 / 3)
    assert reachability(model, "goal", horizon=1).start_value == pytest.approx(0.4)
    least = solve(model.replace(rewards={"reward": -1}, terminal="end"))
    assert least.start_value == pytest.approx(-5 / 3)
    assert solve(model.replace(terminal="end")).start_value == pytest.approx(5)


def test_actions_keep_their_names_and_a_repeated_name_is_two_actions(opened):
    assert opened(PRISM).action_labels == [0, "walk", "risk"]
    model = opened(PRISM | {"m.tra": TRA.replace("risk", "walk")}, discount=0.5)
    assert model.action_labels == [0, "walk", "walk #2"] and model.discount == 0.5
    assert model.rewards[1].tolist() == [0, 1, 3]


def test_too_many_names_are_replaced_by_numbers(opened):
    lines = "".join(f"{s} 0 {s} 1 a{s}\n" for s in range(3000))
    with pytest.warns(UserWarning, match="names are left out"):
        assert opened({"m.tra": f"3000 3000 3000\n{lines}"}).n_actions == 1


def test_several_reward_models_are_measures_and_none_is_chosen(opened):
    named = '# Reward structure: "time"\n'
    files = {"m.tra": TRA, "m1.srew": named + SREW, "m1.trew": TREW, "m3.trew": "4 5 0\n"}
    model = opened(files)
    assert list(model.measures) == ["time", "reward3"] and not model.rewards.any()
    assert model.measures["time"][1].tolist() == [0, 3, 1]
    two = "@type: DTMC\n@reward_models\n fuel \n@nr_states\n1\n@model\n"
    two += "state 0 [1, 2]\naction 0 [0, 5]\n0 : 1"
    assert opened({"m.drn": two}).measures == {"reward1": [[1]], "fuel": [[7]]}


def test_a_chain_has_one_action_and_a_state_without_lines_loops(opened):
    files = {"c.tra": "3 2\n0 1 1/2 a\n0 2 1/2 b\n", "c.trew": "3 1\n0 2 4\n"}
    model = opened(files | {"c.lab": '0="init"\n0: 0\n1: 0\n'})
    assert model.rewards.tolist() == [[2], [0], [0]] and model.start.tolist() == [0.5, 0.5, 0]
    assert model.groups["deadlock"].tolist() == [False, True, True]
    assert model.outcomes.next_states().tolist() == [1, 2, 1, 2]


@pytest.mark.parametrize("flags", [("false", "true"), ("0", "1")])
def test_variables_become_the_fields_of_states(opened, tmp_path, flags):
    rows = "".join(f"{s}:({s // 2 - 1},{flags[s % 2]})\n" for s in range(4))
    model = opened(PRISM | {"m.sta": f"(x,up)\n{rows}"})
    assert model.state_labels[1]._asdict() == {"x": -1, "up": True}
    assert model.start[model.index((-1, True))] == 1
    model.save(tmp_path / "m.npz")
    assert load(tmp_path / "m.npz") == model


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"m.tra": STORM["m.tra"]}, "no .lab file"),
        ({"m.tra": TRA, "m.lab": '0="goal"\n2: 0\n'}, "no state is labelled init"),
        (STORM | {"m.state.rew": ""}, "m.state.rew: it is empty"),
        ({"m.tra": TRA, "m.chlab": ""}, "m.chlab: this kind of companion is not read"),
        ({"m.tra": "3 3\n0 0 0.333\n0 1 0.333\n0 2 0.333\n"}, "line 2: .* taken for rounding"),
        ({"m.tra": "2 1\n0 1 1\n", "m.sta": "(x)\n0:(1)\n1:(1)\n"}, "numbered instead"),
    ],
)
def test_what_is_assumed_or_left_out_gives_a_warning(opened, files, message):
    with pytest.warns(UserWarning, match=message):
        opened(files)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"m.tra": "# Transitions (CTMC)\n1 1\n0 0 1\n"}, "line 1: .*continuous-time"),
        ({"m.tra": "2 2\n0 1 3\n1 0 0.5\n"}, "line 2: .*sum to 3.*continuous time"),
        ({"m.tra": "ma\n0 !\n* 1 1\n"}, "Markov automaton"),
        ({"m.tra": "2 2 2 1\n- - 0 - 0\n0 0 1 1 0\n"}, "POMDP"),
        ({"m.tra": TRA, "m.obs": "(o)\n"}, "POMDP"),
        ({"m.tra": "2:2 2 2\n0:1 0 1 1\n"}, "game"),
        ({"m.tra": "2 2 2\n0 0 1\n1 0 1\n"}, "without probabilities"),
        ({"m.tra": "1 1\n0 0 [0.5,1]\n"}, "line 2: .*interval"),
        ({"m.tra": "1 1\n0 0 1-p\n"}, "line 2: .*parameters"),
        ({"m.tra": "STATES 1\nTRANSITIONS 1\n1 1 1\n"}, "MRMC"),
        ({"m.tra": "0 1 0.5\n"}, "line 1: expected"),
        ({"m.tra": ""}, "empty"),
        ({"m.tra": TRA[:-8]}, "declares 7 transitions, but there are 6"),
        ({"m.tra": TRA.replace("4 5 7", "4 6 7")}, "declares 6 choices"),
        ({"m.tra": TRA.replace("1 0 3", "1 0 4")}, "line 5: there is no state 4"),
        ({"m.tra": TRA.replace("1 0 3", "1 0 " + "9" * 30)}, "line 5: expected"),
        ({"m.tra": TRA.replace("0.2", "nan")}, "line 5: nan is not a probability"),
        ({"m.tra": TRA.replace("2/5", "2/0")}, "line 4: '2/0' is not a number"),
        ({"m.tra": TRA.replace("0.2 risk", "0.2 walk")}, "line 5: .*another name"),
        ({"m.tra": "dtmc\n0 0 1\n0 0 1\n"}, "line 3: a transition is given again"),
        ({"m.tra": "dtmc\n0 0 0 1\n"}, "line 2: expected `state next_state"),
        ({"m.tra": f"{10**12} 1\n0 0 1\n"}, "claims 1,000,000,000,000 states"),
        ({"m.tra": "dtmc\n0 900000000 1\n"}, "claims 900,000,001 states"),
        (PRISM | {"m.lab": LAB + "4: 0\n"}, "m.lab, line 5: '4' is not a state"),
        (PRISM | {"m.lab": LAB + "0: 7\n"}, "m.lab, line 5: .*not been declared"),
        (STORM | {"m.lab": "#DECLARATION\ninit\n0 init\n"}, "no #END"),
        (PRISM | {"m.srew": "5 0\n"}, "m.srew, line 1: it declares 5 states"),
        (PRISM | {"m.srew": "4 2\n0 1\n0 1\n"}, "line 3: state 0 is given a second"),
        (PRISM | {"m.srew": "4 1\n0 inf\n"}, "line 2: .*finite"),
        (PRISM | {"m.trew": "4 5 1\n1 1 2 2\n"}, "m.trew, line 2: .*no such transition"),
        (PRISM | {"m.state.rew": "0 1\n"}, "also gives these rewards"),
        (PRISM | {"m.sta": "(x)\n0:(1,2)\n"}, "m.sta, line 2"),
        ({"m.pexp": PEXP.replace("1 1 0 2", "1 1 0 ?")}, "line 26"),
        ({"m.state.rew": "0 1\n1 0\n"}, "companion file"),
        ({"m.jani": '{"type": "mdp"}'}, "JANI"),
        ({"m.lab": LAB}, "companion file.*Load the .tra"),
        ({"m.drn": DRN.replace("@type: MDP", "@type: Markov Automaton")}, "line 2: .*continuous"),
        ({"m.drn": DRN.replace("@parameters\n", "@parameters\np q")}, r"parameters \(p q\)"),
        ({"m.drn": DRN.replace("0.4", "[0.3, 0.5]")}, "line 20: .*interval"),
        ({"m.drn": DRN.replace("state 3", "state 3 {1}")}, "POMDP"),
        ({"m.drn": DRN.replace("state 3", "state 4")}, "expected state 3, not 4"),
        ({"m.drn": DRN.replace("walk [2]", "walk [2, 1]")}, "line 23: expected a reward for each"),
        ({"m.drn": DRN.replace("walk [2]", "walk [inf]")}, "line 23: the reward is inf"),
        ({"m.drn": DRN.replace("\t\t0 : 1\n", "")}, "line 23: .*no transitions"),
        ({"m.drn": DRN.replace("states\n4", f"states\n{10**12}")}, "declares 1,000,000,000,000"),
        ({"m.drn": DRN.replace("@type: MDP", "@type: DTMC")}, "only one action"),
    ],
)
def test_refusals_name_the_cause(opened, files, message):
    with pytest.raises(FileError, match=message):
        opened(files)


def test_a_file_that_unpacks_too_far_is_refused_without_holding_it(tmp_path):
    (path := tmp_path / "m.tra.gz").write_bytes(gzip.compress(b"\n" * 2**22) * 10)
    tracemalloc.start()
    with pytest.raises(FileError, match="unpacks to over"):
        load(path)
    assert tracemalloc.get_traced_memory()[1] < 2**24
    tracemalloc.stop()
    path.write_bytes(gzip.compress(TRA.encode())[:-12])
    with pytest.raises(FileError, match="cannot be unpacked"):
        load(path)


@pytest.mark.parametrize("name", ["m.pexp", "m.drn"])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_typo_anywhere_is_read_or_refused_and_never_crashes(opened, name):
    text, rng, refused = {"m.pexp": PEXP, "m.drn": DRN}[name], np.random.default_rng(0), 0
    for at in rng.integers(len(text), size=250):
        try:
            opened({name: text[:at] + rng.choice([*' \n-9:[]"x/', ""]) + text[at + 1 :]})
        except FileError:
            refused += 1
    assert refused > 80


@pytest.mark.parametrize("compression", ["gz", "xz"])
def test_storm_compresses_a_tar_archive(opened, tmp_path, compression):
    model, path = opened({"m.drn": DRN}), tmp_path / f"m.drn.{compression}"
    for names in (["m.drn"], ["m.drn", "n.drn"]):
        with tarfile.open(path, f"w:{compression}") as archive:
            for name in names:
                archive.add(tmp_path / "m.drn", name)
        if len(names) == 1:
            assert load(path) == model
    with pytest.raises(FileError, match="tar archive of 2 files"):
        load(path)


@pytest.mark.parametrize(
    ("name", "sign"), [("time", 1), ("cost", -1), ("total_Costs", -1), ("costume", 1)]
)
def test_a_lone_reward_model_keeps_its_name_and_a_cost_is_minimised(opened, name, sign):
    for file, text in (("m.drn", DRN), ("m.pexp", PEXP)):
        model = opened({file: text.replace("time", name)})
        assert list(model.measures) == [name] and model.measures[name].sum() == 6
        assert (model.rewards == sign * model.measures[name]).all()


@pytest.mark.parametrize(
    ("split", "rewards", "mean"),
    [((0.5, 0.5), [10], 5), ((0.25, 0.75), [8, 4], 5), ((0.25, 0.75), [8], None)],
)
def test_parallel_transitions_of_a_chain_have_their_own_rewards(opened, split, rewards, mean):
    files = {
        "c.tra": "2 3\n0 1 {} a\n0 1 {} b\n1 1 1\n".format(*split),
        "c.trew": f"2 {len(rewards)}\n" + "".join(f"0 1 {reward}\n" for reward in rewards),
    }
    if mean is None:
        with pytest.raises(FileError, match="does not say which has the reward"):
            opened(files)
    else:
        assert opened(files).rewards[0, 0] == mean


@pytest.mark.parametrize("label", ["INIT", "Initial", "start"])
def test_another_word_for_init_gives_the_start_unless_init_does(opened, label):
    for renamed in ("init", "goal"):
        model = opened(PRISM | {"m.lab": LAB.replace(renamed, label)})
        assert model.start.tolist() == [0, 1, 0, 0]
