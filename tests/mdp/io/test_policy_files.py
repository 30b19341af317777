import numpy as np
import pytest

from mdp.builders.gridworld import gridworld
from mdp.envs.from_gymnasium import from_gymnasium
from mdp.errors import FileError
from mdp.io.frames import policy_frame, write_table
from mdp.io.loading import load
from mdp.io.policies import load_policy
from mdp.models.model import MDP
from mdp.policies.tabular import TabularPolicy

ROBOT = MDP.from_transitions(
    [
        ("high", "search", "low", 1, 3),
        ("high", "-1", "high", 1, 1),
        ("low", "-1", "low", 1, 1),
        ("low", "quit", "off", 1, 0, True),
    ],
    discount=0.9,
)
GRID = gridworld("S.G\n.#.", discount=0.9)


@pytest.fixture
def read(tmp_path):
    def read(text, model=ROBOT):
        (tmp_path / "policy.txt").write_text(text, encoding="utf-8")
        return load_policy(tmp_path / "policy.txt", model)

    return read


@pytest.mark.parametrize("suffix", [".npz", ".csv", ".tsv", ".xlsx"])
@pytest.mark.parametrize("model", [ROBOT, GRID], ids=["robot", "grid"])
def test_saved_policies_read_back(tmp_path, suffix, model):
    q_values = np.random.default_rng(0).normal(size=model.available.shape)
    for make in (TabularPolicy.greedy, TabularPolicy.softmax):
        policy = make(q_values, model=model)
        policy.save(tmp_path / f"policy{suffix}")
        back = load_policy(tmp_path / f"policy{suffix}", model)
        np.testing.assert_array_equal(back.table, policy.table, strict=True)
        assert repr(back) == repr(policy)


@pytest.mark.parametrize("suffix", [".npz", ".csv"])
def test_without_a_model_a_policy_is_in_indices(tmp_path, suffix):
    TabularPolicy([2, 0, -1]).save(tmp_path / f"policy{suffix}")
    assert load_policy(tmp_path / f"policy{suffix}").actions.tolist() == [2, 0, -1]


def test_a_table_of_values_reads_back_as_its_policy(tmp_path):
    policy = TabularPolicy([2, 0, -1], model=ROBOT)
    frame = policy_frame(policy, columns={"value": np.array([3.0, 1.0, 0.0])})
    assert frame.to_numpy().tolist() == [["high", "search", 3], ["low", "-1", 1], ["off", None, 0]]
    write_table(frame, tmp_path / "solution.csv")
    assert load_policy(tmp_path / "solution.csv", ROBOT).actions.tolist() == [2, 0, -1]


def test_typed_tables(read):
    policy = read("My plan\nAction;State\nSearch;HIGH\n\n-1;low\n-;off")
    assert policy.to_dict(ROBOT) == {"high": "search", "low": "-1"}
    policy = read("s,a,p\nhigh,search,25%\nhigh,-1,3/4\nlow,quit,1\nlow,search,0")
    assert policy.table.tolist() == [[0.75, 0, 0.25], [0, 1, 0], [0, 0, 0]]


def test_arrows_and_letters(read):
    for text in ("→ → G\n↑ # ↑", "E,E,G\nN,#,N"):
        assert read(text, GRID).actions.tolist() == [1, 1, -1, 0, 0]
    assert read("S,NS,G\nN,#,N", GRID).table[1].tolist() == [0.5, 0, 0.5, 0]


@pytest.mark.parametrize(
    ("text", "model", "cause"),
    [
        ("s,a\nhigh,search", ROBOT, "no row for state 'low'"),
        ("s,a\nhigh,serch\nlow,quit", ROBOT, "line 2: .*no action 'serch'.*Did you mean 'search'"),
        ("s,a\nhigh,search\nlwo,quit", ROBOT, "line 3: there is no state 'lwo'"),
        ("s,a\nhigh,quit\nlow,quit", ROBOT, "line 2: 'quit' .* not available"),
        ("s,a\nhigh,search\nlow,", ROBOT, "line 3: .* is empty"),
        ("s,a\nhigh,search\nlow,quit\nhigh,-1", ROBOT, "lines 2, 4: .* same state"),
        ("s,a,p\nhigh,search,0.5\nlow,quit,1", ROBOT, "line 2: .*state 'high' sum to 0.5"),
        ("s,a,to,p,r\nhigh,search,low,1,0", ROBOT, "an MDP, not a policy. Open it with mdp.load"),
        ("s,a\nhigh,search", None, "give the model"),
        (f"s,a\n{10**12},0", None, "line 2: .* not an index below 10,000,000"),
        ("s,a\n9999999,9999999", None, "needs .* GB"),
        ("→ → G\n↑ # ↑", ROBOT, "only for a model on a grid"),
        ("→ ? G\n↑ # ↑", GRID, "row 0, column 1"),
    ],
)
def test_a_policy_that_does_not_fit_is_refused_by_cause(read, text, model, cause):
    with pytest.raises(ValueError, match=f"policy.txt.*{cause}"):
        read(text, model)


def test_a_saved_policy_is_not_applied_to_other_labels_by_position(tmp_path):
    grid, path = gridworld("SFFF\nFHFH\nFFFH\nHFFG", discount=0.9), tmp_path / "policy.npz"
    TabularPolicy.uniform(grid).save(path)
    assert load(path).grid == grid.grid
    with pytest.raises(FileError, match="saved for another model"):
        load_policy(path, from_gymnasium("FrozenLake-v1", discount=0.9))
