import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from mdp import MDP, Chain, ModelError, TabularPolicy, evaluate, worlds
from planners import average_reward


def test_a_weather_chain_is_read_by_label():
    matrix = pd.DataFrame([[0.1, 0.9], [0.5, 0.5]], ["sun", "rain"], ["rain", "sun"])
    chain = Chain(matrix, start="sun", rewards=pd.Series({"rain": 0.0, "sun": 6.0}))
    assert dict(zip(chain.state_labels, chain.stationary, strict=True)) == pytest.approx(
        {"sun": 5 / 6, "rain": 1 / 6}
    )
    assert chain.gain == pytest.approx(5)
    assert chain.chance_of("rain") == 1
    assert [chain.chance_of("rain", within=k) for k in range(3)] == pytest.approx([0, 0.1, 0.19])
    assert chain.chance_of("sun", within=0) == 1


@pytest.mark.parametrize("seed", range(25))
def test_periodic_and_multichain_ones_match_the_limit_of_their_powers(seed):
    rng, n = np.random.default_rng(seed), 9
    matrix = np.zeros((n, n))
    for row in matrix:
        row[rng.choice(n, rng.choice([1, 1, 2]), replace=False)] = rng.uniform(0.2, 1)
    matrix /= matrix.sum(axis=1, keepdims=True)
    start, rewards = rng.dirichlet(np.ones(n)), rng.normal(size=n)
    chain = Chain(sp.csr_array(matrix) if seed % 2 else matrix, start=start, rewards=rewards)
    # Staying put half of the time keeps the limit, and takes away any period.
    limit = start @ np.linalg.matrix_power((matrix + np.eye(n)) / 2, 2**16)
    assert chain.stationary == pytest.approx(limit, abs=1e-9)
    assert chain.gain == pytest.approx(limit @ rewards, abs=1e-9)
    matrix[0] = np.eye(n)[0]
    for steps, within in (3, 3), (2**16, None):
        reached = (start @ np.linalg.matrix_power(matrix, steps))[0]
        assert chain.chance_of([0], within=within) == pytest.approx(reached, abs=1e-9)


def test_a_long_queue_has_a_geometric_tail_far_below_rounding():
    n, up, down = 300, 0.2, 0.4
    matrix = sp.diags([[down] * (n - 1), [up] * (n - 1)], [-1, 1]).toarray()
    matrix += np.diag(1 - matrix.sum(axis=1))
    assert Chain(matrix).stationary == pytest.approx(0.5 ** np.arange(1, n + 1), rel=1e-9, abs=0)


def test_a_random_walks_episodes():
    walk = worlds.random_walk()
    chain = walk.chain(TabularPolicy.uniform(walk))
    lengths = chain.lengths(400)
    assert lengths[:6] == pytest.approx([0, 0, 0, 1 / 4, 0, 3 / 16])
    assert lengths @ np.arange(401) == pytest.approx(9)
    assert chain.stationary[walk.terminal] == pytest.approx([0.5, 0.5])
    assert chain.gain == 0


def test_a_matrixs_episode_ends_where_it_is_absorbed():
    chain = Chain([[0.75, 0.25], [0, 1]], rewards=[0, 2])
    assert chain.lengths(2) == pytest.approx([0.5, 0.125, 0.09375])
    assert chain.gain == 2


def test_an_episode_may_end_in_a_state_that_is_not_terminal():
    rows = [("a", 0, "b", 0.5, 1, True), ("a", 0, "c", 0.5, 0, False)]
    rows += [("b", 0, "a", 1, 0, False), ("c", 0, "c", 1, 4, False)]
    model = MDP.from_transitions(rows, discount=0.9, start="a")
    chain = model.chain([0, 0, 0])
    assert chain.stationary.tolist() == [0, 0.5, 0.5]
    assert (chain.gain, chain.chance_of("b"), chain.lengths(3).sum()) == (2, 0.5, 0.5)
    assert evaluate([0, 0, 0], model).finish_chance == 0.5


def test_a_rules_gain_stands_beside_the_optimum():
    queue = worlds.access_control()
    accept = np.where(queue.terminal, -1, queue.available.sum(axis=1) - 1)
    assert queue.chain(accept).gain == pytest.approx(2.181413, abs=1e-6)
    assert queue.chain(average_reward(queue)).gain == pytest.approx(2.747642, abs=1e-6)


@pytest.mark.parametrize("matrix", [[[0.5, 0.5]], [[0.5, 0.4], [0, 1]], [[0.3, 0.6], [0.7, 0.4]]])
def test_what_is_no_chain_is_refused(matrix):
    with pytest.raises(ModelError, match=r"square|sum to"):
        Chain(matrix)


def birth_death(up, down):
    """The matrix that moves from k to k + 1 with probability up[k], and back with down[k]."""
    moves = sp.diags_array([up, down], offsets=[1, -1], format="csr")
    return moves + sp.diags_array((1 - moves.sum(axis=1)).clip(min=0))


def two_wells(n, seed):
    """A drift to the nearer end. The last state is 3 times as likely as the first."""
    away = np.random.default_rng(seed).uniform(0.001, 0.01, n // 2)
    towards = np.full(n // 2, 0.4)
    up, down = np.r_[away, towards], np.r_[towards, away[::-1]]
    down[n // 2] /= 3
    return up, down


def detailed_balance(up, down):
    logs = np.r_[0, np.cumsum(np.log(up / down))]
    return np.exp(logs - logs.max()) / np.exp(logs - logs.max()).sum()


@pytest.mark.parametrize("n", [20, 200, 310, 330, 600])
def test_deep_wells_have_the_stationary_distribution_of_detailed_balance(n):
    up, down = two_wells(n, seed=n)
    order = np.random.default_rng(0).permutation(n + 1)
    chain = Chain(birth_death(up, down)[order][:, order], start=0, rewards=1.0 * (order > n // 2))
    assert chain.stationary == pytest.approx(detailed_balance(up, down)[order], 1e-9, 1e-200)
    assert chain.gain == pytest.approx(0.75, rel=1e-9)


def test_deep_wells_in_two_dimensions_and_in_two_closed_classes():
    wells, shallow = two_wells(400, seed=0), (np.full(7, 0.3), np.full(7, 0.2))
    plane = sp.kronsum(birth_death(*shallow), birth_death(*wells)) / 2
    matrix = sp.block_diag([plane, birth_death(*wells)], format="csr")
    chain = Chain(matrix, start={0: 0.2, plane.shape[0]: 0.8})
    in_plane = np.kron(detailed_balance(*wells), detailed_balance(*shallow))
    expected = np.r_[0.2 * in_plane, 0.8 * detailed_balance(*wells)]
    assert chain.stationary == pytest.approx(expected, rel=1e-9, abs=1e-200)


@pytest.mark.parametrize("depth", [10, 150, 160, 170, 400])
def test_the_way_out_of_a_deep_well(depth):
    """Both ends absorb, and the last step to the right is 3 times as likely as that to the left."""
    up = np.r_[0, np.full(depth - 1, 0.5), np.full(depth - 1, 0.005), 0.015]
    down = np.r_[np.full(depth, 0.005), np.full(depth - 1, 0.5), 0]
    odds = np.r_[0, np.cumsum(np.log(down[:-1] / up[1:]))]  # The gambler's ruin, in logarithms.
    right = np.exp(odds[:depth]).sum() / np.exp(odds).sum()
    chain = Chain(birth_death(up, down), start=depth, rewards=np.arange(2 * depth + 1) / depth)
    assert 0.7 < right < 0.8
    assert [chain.chance_of(0), chain.chance_of(2 * depth)] == pytest.approx([1 - right, right])
    assert chain.stationary[[0, -1]] == pytest.approx([1 - right, right])
    assert chain.gain == pytest.approx(2 * right)
