"""What is saved reads back equal."""

import csv
import enum

import numpy as np
import openpyxl
import pandas as pd
import pytest

from mdp.builders.assemble import assemble
from mdp.builders.gridworld import gridworld
from mdp.envs.from_gymnasium import from_gymnasium
from mdp.errors import FileError
from mdp.io.archive import read_archive, write_archive
from mdp.io.frames import write_table
from mdp.io.loading import load
from mdp.models.model import MDP
from mdp.worlds import blackjack

SUFFIXES = [".npz", ".csv", ".tsv", ".xlsx"]
AWKWARD = [
    *(None, True, False, -3, 2**80, 0.5, -1e-7, 1e22, np.inf, -np.inf),
    *((), (2,), (2, -3), ("a", (None, 1.5, np.inf), "it's")),
    *("", " ", "NA", "nan", "None", "True", "7", "007", "-3", "+1", "0.5", "(2, -3)", "(a)", "'"),
    *(
        "=1+1",
        "@x",
        "-",
        "# note",
        "```",
        "a,b;c\td",
        "two\nlines",
        "'q'",
        '"',
        "\\",
        "\0",
        "\ud800",
    ),
    *("é", "e\u0301", "高", "high", "High", "#N/A", "state", "\u200bx", "inf"),
]


def random_model(seed):
    rng = np.random.default_rng(seed)
    n_states, n_actions = rng.integers(2, 8), rng.integers(1, 5)
    states, actions = (
        [AWKWARD[i] for i in rng.permutation(len(AWKWARD))[:n]] if rng.random() < 0.7 else range(n)
        for n in (n_states, n_actions)
    )
    available = rng.random((n_states, n_actions)) < 0.5
    available[0, -1] = True
    pairs = np.repeat(np.argwhere(available), 3, axis=0)
    return assemble(
        *pairs.T,
        rng.integers(n_states, size=len(pairs)),
        rng.dirichlet(np.ones(3), len(pairs) // 3).ravel(),
        rng.choice([0, 1.125, rng.normal(), 1e-300], len(pairs)),
        rng.random(len(pairs)) < 0.2,
        state_labels=states,
        action_labels=actions,
        discount=rng.choice([0, 1, rng.random()]),
        terminal=~available.any(axis=1),
        start=rng.dirichlet(np.ones(n_states)) if rng.random() < 0.5 else None,
        time_limit=17 if rng.random() < 0.5 else None,
        features=rng.normal(size=(n_states, 2)) if rng.random() < 0.3 else None,
    )


def spelled(labels):
    return repr([label._asdict() if hasattr(label, "_fields") else label for label in labels])


def assert_reads_back(model, path):
    model.save(path)
    back = load(path)
    assert back == model
    for labels in ("state_labels", "action_labels"):  # 1, 1.0 and True are equal, but differ here.
        assert spelled(getattr(back, labels)) == spelled(getattr(model, labels))
    return back


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_random_models(tmp_path, suffix):
    for seed in range(8 if suffix == ".xlsx" else 50):
        assert_reads_back(random_model(seed), tmp_path / f"model{suffix}")


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_every_awkward_label(tmp_path, suffix):
    rows = [(label, label, AWKWARD[i - 1], 1, i) for i, label in enumerate(AWKWARD)]
    assert_reads_back(MDP.from_transitions(rows, discount=0.5), tmp_path / f"model{suffix}")


@pytest.mark.parametrize("name", ["FrozenLake-v1", "CliffWalkingSlippery-v1", "Taxi-v4"])
def test_gymnasiums_models(tmp_path, name):
    model = from_gymnasium(name, discount=0.99)
    assert assert_reads_back(model, tmp_path / "model.npz").grid == model.grid
    assert_reads_back(model, tmp_path / "model.csv")
    assert load(tmp_path / "model.npz", discount=0.5).discount == 0.5


def test_a_written_table_is_plain_enough_for_other_tools_and_for_editing(tmp_path):
    rows, path = [("a", "go", "b", 1, 2.5)], tmp_path / "model.csv"
    MDP.from_transitions(rows, discount=0.9, terminal=["b"]).save(path)
    assert path.read_text().splitlines() == [
        "state,action,next_state,probability,reward,terminated,discount",
        "a,go,b,1.0,2.5,True,0.9",
        "b,,,,,,",
    ]
    model = load(path)
    assert MDP.from_transitions(pd.read_csv(path), discount=0.9) == model


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("label", [frozenset([1]), (1, b"x"), enum.IntEnum("Side", "LEFT").LEFT])
def test_other_labels_are_refused_by_name_and_nothing_is_written(tmp_path, suffix, label):
    with pytest.raises(FileError, match=r"the label (frozenset|b'x'|<Side.LEFT)"):
        MDP.from_transitions([(label, 0, label, 1, 0)], discount=0).save(tmp_path / f"m{suffix}")
    assert not list(tmp_path.iterdir())


def test_an_unknown_suffix_or_kind_is_refused(tmp_path):
    with pytest.raises(FileError, match=r"end its name in \.npz"):
        random_model(0).save(tmp_path / "model.json")
    write_archive(tmp_path / "agent.npz", "checkpoint", {}, {})
    with pytest.raises(FileError, match="holds an agent's checkpoint, not a model"):
        load(tmp_path / "agent.npz")


def test_an_archive_with_inconsistent_contents_never_becomes_a_model(tmp_path):
    path = tmp_path / "model.npz"
    gridworld("S.G", discount=0.9, slip=0.2).save(path)
    saved = read_archive(path)
    changes = [{name: array[:-1]} for name, array in saved.arrays.items() if array.size > 1]
    changes += [
        {"next_states": saved.arrays["next_states"] + 10**9},
        {"next_states": saved.arrays["next_states"] + 0.5},
        {"indptr": saved.arrays["indptr"][::-1]},
        {"probabilities": saved.arrays["probabilities"] * 2},
    ]
    for arrays in [saved.arrays | change for change in changes] + [{}]:
        write_archive(path, saved.kind, saved.header, arrays)
        with pytest.raises(FileError, match="damaged"):
            load(path)


def test_text_is_never_written_as_a_formula(tmp_path):
    texts = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1", "plain", "-2"]
    frame = pd.DataFrame({"=name": texts, "value": -0.1 - 0.2}, pd.RangeIndex(8, name="seed"))
    write_table(frame, tmp_path / "t.csv")
    header, *rows = csv.reader((tmp_path / "t.csv").read_text().splitlines())
    assert header == ["seed", "'=name'", "value"]
    assert [row[1][0] for row in rows] == [*"''''''p-"]
    assert float(rows[0][2]) == -0.1 - 0.2
    write_table(frame, tmp_path / "t.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "t.xlsx").active
    assert [(cell.data_type, cell.value) for cell in sheet["B"]] == [
        ("s", text) for text in ["=name", *texts]
    ]
    assert sheet["C2"].value == -0.1 - 0.2
    assert frame["=name"].tolist() == texts


def test_named_tuples_and_text_among_tuples(tmp_path):
    model = blackjack()
    for suffix in (".npz", ".csv"):
        assert_reads_back(model, tmp_path / f"model{suffix}")
