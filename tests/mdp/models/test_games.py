"""Building a game, saving it, and fixing one of its players."""

import pickle

import numpy as np
import pytest

from mdp import (
    FileError,
    Game,
    ModelError,
    PolicyError,
    TabularPolicy,
    as_policy,
    evaluate,
    load,
    load_policy,
    worlds,
)
from planners import QLearning, solve, value_iteration
from support.small_games import from_rules, nim, played, random_rules, secured


@pytest.mark.parametrize(
    ("world", "positions", "figures"),
    [
        (worlds.tic_tac_toe, 5_478, (0, 187 / 630, 191 / 192, -874 / 945)),
        (worlds.hex_game, 5_514, (1, 1 / 3, 1, -43 / 45)),
    ],
)
def test_the_board_games_have_their_known_values(world, positions, figures):
    game = world()
    best, first, second = solve(game), game.against("random"), game.against("random", player=1)
    both_random = evaluate(TabularPolicy.uniform(game), first).mean
    found = best.start_value, both_random, solve(first).start_value, -solve(second).start_value
    assert game.n_states == positions
    assert found == pytest.approx(figures, abs=1e-9)
    assert best.regret("random").total == pytest.approx((figures[2] - figures[3]) / 2)
    assert best.regret(best).total == 0


def test_pig_has_its_known_value():
    best = solve(worlds.pig(goal=20))
    assert (best.start_value + 1) / 2 == pytest.approx(0.615559, abs=5e-7)
    assert best.error_bound < 1e-9
    # A roll of 2 or more wins, so the first player's probability p is 5/6 + (1 - p) / 6.
    assert solve(worlds.pig(goal=2)).start_value == pytest.approx(2 * 6 / 7 - 1)


@pytest.mark.parametrize(("world", "size"), [(worlds.hex_game, "size"), (worlds.pig, "goal")])
def test_a_world_too_large_is_refused_at_once(world, size):
    with pytest.raises(ValueError, match="limit"):
        world(**{size: 10**6})


def test_the_batched_builder_gives_the_same_game():
    def outcomes(states, take):
        sticks, player = np.transpose(states)
        yield (sticks - take, 1 - player), 1.0, (sticks == take) * (1 - 2 * player)

    def one_by_one(state, take):
        return [
            (after, probability, int(paid)) for after, probability, paid in outcomes(state, take)
        ]

    def takes(state):
        return range(1, min(state[0], 2) + 1)

    plain = Game.from_function((7, 0), lambda s: s[1], takes, one_by_one, discount=0.9)
    batched = Game.from_function(
        (7, 0),
        lambda states: states[:, 1],
        lambda states: states[:, :1] >= [1, 2],
        outcomes,
        discount=0.9,
        action_labels=[1, 2],
        batched=True,
    )
    assert plain == batched
    assert solve(batched).start_value == pytest.approx(0.9**4)  # 7, 6, then two rounds of three.


@pytest.mark.parametrize("answer", [-1, 2, 0.5, "X", "0", None, (0, 1)])
def test_a_player_is_0_or_1(answer):
    with pytest.raises(ModelError, match=r"state 'a'.*0 or 1"):
        Game.from_function("a", lambda _: answer, ["go"], lambda *_: [("a", 1, 0)], discount=0.5)


def test_replace_keeps_what_is_not_named_and_none_removes_features():
    game = worlds.pig(goal=4)
    featured = game.replace(features=np.ones((game.n_states, 2)))
    assert featured.replace(discount=0.5).features.shape == (game.n_states, 2)
    assert featured.replace(features=None).features is None


def test_a_game_and_its_policies_survive_files(tmp_path):
    game = worlds.pig(goal=6)
    game.save(tmp_path / "pig.npz")
    assert load(tmp_path / "pig.npz") == game == pickle.loads(pickle.dumps(game))
    assert load(tmp_path / "pig.npz", discount=0.5) == worlds.pig(goal=6, discount=0.5) != game
    assert Game(game.model, 1 - game.players) != game
    with pytest.raises(FileError, match=r"\.npz"):
        game.save(tmp_path / "pig.csv")
    best = solve(game)
    best.save(tmp_path / "best.csv")
    assert best.regret(load_policy(tmp_path / "best.csv", game)).total == 0
    assert as_policy(lambda turn: "roll", game)[0, 0, 0, 0] == "roll"


@pytest.mark.parametrize("discount", [1, 0.7])
@pytest.mark.parametrize("seed", range(6))
def test_against_gives_the_learner_what_the_game_would(seed, discount):
    rng = np.random.default_rng(seed)
    rules = random_rules(rng, "leaky")
    game = from_rules(rules, discount, dict.fromkeys(rules, 0.25))
    mine, theirs = (
        {s: dict(zip(x, rng.dirichlet([1] * len(x)), strict=True)) for s, (_, x) in rules.items()}
        for _ in range(2)
    )
    for player, sign in enumerate((1, -1)):
        only_theirs = {state: x for state, x in theirs.items() if rules[state][0] != player}
        model = game.against(only_theirs, player=player)
        together = sign * played(rules, mine | only_theirs, discount)
        assert evaluate(mine, model).values[:4] == pytest.approx(together)
        best = sign * secured(rules, theirs, 1 - player, discount)
        assert solve(model).values[:4] == pytest.approx(best, abs=1e-6)


def test_the_second_player_gets_the_negative_reward_and_other_measures_keep_their_sign():
    game = from_rules({"a": (0, {"go": [("end", 1, {"reward": 2, "minutes": 3})]})})
    totals = evaluate({"a": "go"}, game.against("random", player=1)).totals
    assert totals == {"reward": -2, "minutes": 3}


def test_an_agent_trained_against_an_opponent_is_a_policy_of_the_game():
    game = nim(1, 2, 2)
    best = solve(game)
    agent = QLearning(game.against("random"), seed=0).learn(20_000)
    assert best.regret(agent).by_seat[0] == 0 < best.regret("random").by_seat[0]
    assert best.regret((agent, best)).total == 0


def test_a_policy_is_matched_by_label_to_another_build():
    rules = {
        "a": (0, {None: [(1, 1, 0)], "quit": [("end", 1, -1)]}),
        1: (1, {"quit": [("end", 1, 1)], None: [("end", 1, 0)]}),
    }
    game = from_rules(rules, start={"a": 1, 1: 0})
    other = from_rules(rules, start={1: 0, "a": 1})
    assert (game.state_labels, game.action_labels) != (other.state_labels, other.action_labels)
    assert solve(game).regret(solve(other)).total == 0
    assert solve(game.against(solve(other))).start_value == 0


def test_mistakes_are_explained():
    game = nim(2)
    for call in (QLearning, value_iteration, lambda game: evaluate(solve(game), game)):
        with pytest.raises(TypeError, match=r"game\.against"):
            call(game)
    with pytest.raises(ValueError, match="0 or 1"):
        game.against("random", player=2)
    with pytest.raises(PolicyError, match=r"solve\(game\)"):
        game.against("solve")
    with pytest.raises(PolicyError, match="not available"):
        game.against(lambda state: (0, 2))
    with pytest.raises(PolicyError, match=r"no action for state \(1, 1\)"):
        solve(game).regret({(2, 0): (0, 2)})


def test_a_table_that_lacks_a_position_is_refused_though_its_own_play_never_goes_there():
    opening = {"a": (0, {"win": [("end", 1, 1)]})}
    fuller = {"a": (0, {"win": [("end", 1, 1)], "on": [("b", 1, 0)]})}
    fuller["b"] = 1, {"win": [("end", 1, -1)], "on": [("end", 1, 0)]}
    with pytest.raises(PolicyError, match="'b'"):
        solve(from_rules(fuller)).regret(solve(from_rules(opening)))
