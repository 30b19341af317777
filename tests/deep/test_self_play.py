import pickle
from dataclasses import dataclass

import numpy as np
import pytest

from mdp import Game, evaluate, worlds
from planners import solve
from support.small_games import from_rules, nim

deep = pytest.importorskip("deep")
torch = pytest.importorskip("torch")

SMALL = {"hidden": (32,), "envs": 8, "update_every": 8, "batch_size": 32, "warmup_steps": 16}

# Player 0 moves twice running, and chance and a reward on the way decide what is best.
RULES = {
    "open": (0, {"again": [("twice", 1, 0)], "safe": [("end", 1, 100)]}),
    "twice": (0, {"again": [("reply", 1, 300)], "safe": [("end", 1, 0)]}),
    "reply": (1, {"bet": [("end", 0.5, -200), ("end", 0.5, 0)], "safe": [("end", 1, 200)]}),
}


def test_the_target_flips_only_where_the_turn_changes():
    from deep.agents.self_play import negamax_targets

    signs, next_signs = torch.tensor([[1.0, 1, -1, -1, 1], [1, -1, 1, -1, 1]])
    discounts = torch.tensor([0.5, 0.5, 0.5, 0.5, 0])
    targets = negamax_targets(torch.ones(5), discounts, torch.full((5,), 4.0), signs, next_signs)
    assert targets.tolist() == [3, -1, -3, 1, 1]


def test_it_learns_the_minimax_values():
    game = from_rules(RULES, 0.9)
    agent = deep.SelfPlay(game, seed=0, target_every=10, **SMALL).learn(3000)
    best = solve(game)
    assert best.values[game.index("open")] == pytest.approx(0.9 * (300 - 90))
    assert agent.values(range(game.n_states)) == pytest.approx(best.values, abs=15)
    assert best.regret(agent).total == 0


def test_it_learns_nim_and_does_not_without_random_moves():
    game = nim(2, 4)
    best, settings = solve(game), SMALL | {"seed": 0, "target_every": 10, "step_size": 0.005}
    assert best.regret(deep.SelfPlay(game, **settings).learn(3000)).total == 0
    assert best.regret(deep.SelfPlay(game, epsilon=0, **settings).learn(3000)).total > 0


def test_a_checkpoint_goes_on_exactly_and_keeps_the_snapshots(tmp_path):
    game = worlds.pig(goal=6)
    whole = deep.SelfPlay(game, seed=1, **SMALL).learn(200)
    deep.SelfPlay(game, seed=1, **SMALL).learn(91, total=200).save(tmp_path / "part.npz")
    part = deep.load(tmp_path / "part.npz", game).learn(109)
    assert [each.steps for each in part.snapshots] == list(range(20, 201, 20))
    for one, other in zip([whole, *whole.snapshots], [part, *part.snapshots], strict=True):
        assert torch.equal(one.network.weights, other.network.weights)
    assert not torch.equal(part.snapshots[0].network.weights, part.network.weights)
    assert part.metrics.equals(whole.metrics) and set(part.metrics["return"]) == {-1, 1}

    part.snapshots[-1].save(tmp_path / "last.npz")
    model = game.against("random", player=1)
    copies = whole, deep.load(tmp_path / "last.npz"), pickle.loads(pickle.dumps(part))
    assert len({evaluate(each, model).mean for each in copies}) == 1


def test_a_game_without_an_end_is_cut():
    game = from_rules({"a": (0, {"on": [("b", 1, 1)]}), "b": (1, {"on": [("a", 1, 0)]})}, 0.5)
    agent = deep.SelfPlay(game, time_limit=6, snapshot_every=25, **SMALL).learn(episodes=8)
    assert agent.metrics[["length", "return", "truncated"]].values.tolist() == [[6, 3, True]] * 8
    assert [each.steps for each in agent.snapshots] == [25]


@dataclass(frozen=True)
class Cell:
    number: int


@pytest.mark.parametrize(
    "label",
    [int, str, Cell, lambda n: ((n % 3, n // 3), "x"), lambda n: frozenset(range(n))],
)
def test_features_tell_all_states_apart_whatever_their_labels(label):
    from deep.parts.positions import position_features

    numbers = {label(number): number for number in range(40)}
    game = Game.from_function(
        label(0),
        lambda state: numbers[state] % 2,
        ["on"],
        lambda state, _: [(label((numbers[state] + 1) % 40), 1, 0)],
        discount=0.5,
    )
    assert len(np.unique(position_features(game), axis=0)) == 40


def test_it_needs_a_game():
    with pytest.raises(TypeError, match="two-player Game, not MDP"):
        deep.SelfPlay(worlds.forest())
