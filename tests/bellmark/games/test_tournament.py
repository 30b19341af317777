import json
from math import comb

import numpy as np
import pytest
from matplotlib.figure import Figure

from bellmark import tournament
from bellmark.cli import main
from mdp import FileError, Game, PolicyError, worlds
from planners import QLearning, solve
from support.small_games import from_rules, nim, played, random_rules


def pairing(result, first, second):
    return result.pairings.set_index(["first", "second"]).loc[first, second].tolist()


def test_random_tic_tac_toe_has_its_known_odds():
    result = tournament("tic_tac_toe", ["random", "solve"])
    odds = [737 / 1260, 8 / 63, 121 / 420, 187 / 630]
    assert pairing(result, "random", "random") == pytest.approx(odds)
    assert pairing(result, "solve", "solve") == [0, 1, 0, 0]
    assert result.ranking["rank"].to_dict() == {"solve": 1, "random": 2}
    assert result.ranking.loc["solve", ["losses", "regret"]].tolist() == [0, 0]
    both_seats = pairing(result, "solve", "random")[0] + pairing(result, "random", "solve")[2]
    assert result.ranking.loc["random", "losses"] == pytest.approx(both_seats / 2)
    assert "58.5% / 12.7% / 28.8%" in str(result)


@pytest.mark.parametrize("seed", range(8))
def test_probabilities_match_brute_force_where_games_may_never_end(seed):
    rules = random_rules(np.random.default_rng(seed), "prize")
    entrants = {pick.__name__: {s: pick(rules[s][1]) for s in rules} for pick in (min, max)}
    result = tournament(from_rules(rules, 0.9, dict.fromkeys(rules, 0.25)), entrants)
    choices = {s: entrants["max" if rules[s][0] else "min"][s] for s in rules}

    def chance(sign):
        paying = {
            s: (0, {a: [(t, p, sign * r > 0) for t, p, r in x] for a, x in moves.items()})
            for s, (_, moves) in rules.items()
        }
        return played(paying, choices, 1).mean()

    expected = chance(1), 1 - chance(1) - chance(-1), chance(-1), played(rules, choices, 0.9).mean()
    assert pairing(result, "min", "max") == pytest.approx(expected, abs=1e-6)


def test_points_on_the_way_are_added_up():
    def outcomes(turn, _):  # Each of six turns scores 0.1 or nothing, for its player.
        return [(turn + 1, 0.5, 0, turn == 5), (turn + 1, 0.5, 0.1 * (-1) ** turn, turn == 5)]

    game = Game.from_function(0, lambda turn: turn % 2, ["toss"], outcomes, discount=1)
    tied = comb(6, 3) / 64
    expected = [(1 - tied) / 2, tied, (1 - tied) / 2, 0]
    assert pairing(tournament(game, ["random", "solve"]), "solve", "random") == pytest.approx(
        expected
    )

    # Player 0 scores 1 until a coin stops it, and then loses 1.
    game = from_rules({"a": (0, {"toss": [("a", 0.5, 1), ("end", 0.5, -1)]})})
    result = tournament(game, ["random", "solve"])
    assert pairing(result, "solve", "random") == pytest.approx([0.25, 0.25, 0.5, 0])
    assert result.ranking["rank"].tolist() == [1, 1]


def test_if_only_one_side_can_score_its_first_point_wins():
    game = from_rules(
        {
            "a": (0, {"toss": [("a", 0.5, 1), ("b", 0.5, 0)]}),
            "b": (0, {"toss": [("b", 0.5, 1), ("end", 0.5, 0)]}),
        }
    )
    result = tournament(game, ["random", "solve"])
    assert pairing(result, "solve", "random") == pytest.approx([0.75, 0.25, 0, 2])


def test_an_undetermined_result_is_left_out_with_a_note():
    rules = {"a": (0, {"milk": [("b", 1, 2)]}), "b": (1, {"milk": [("a", 1, -1)]})}
    result = tournament(from_rules(rules), ["random", lambda _: "milk"])
    assert result.pairings["wins"].isna().all() and result.ranking["regret"].isna().all()
    assert "no winner" in str(result) and "A regret is missing" in str(result)
    assert "no winner" in [text.get_text() for text in result.plot(ax=Figure().subplots()).texts]


def test_files_agents_and_pairs_enter_by_name(tmp_path):
    game = nim(1, 2, 2)
    agent = QLearning(game.against("random"), seed=0).learn(20_000)
    agent.save(tmp_path / "q.npz")
    solve(game).save(tmp_path / "best.csv")
    game.save(tmp_path / "nim.npz")
    files = tmp_path / "q.npz", str(tmp_path / "best.csv")
    result = tournament(tmp_path / "nim.npz", [agent, *files, (files[0], "solve"), agent])
    ranking = result.ranking
    names = {"QLearning 20,000", "q", "best", "q + solve", "QLearning 20,000 (2)"}
    assert set(ranking.index) == names and ranking.loc["q", "steps"] == 20_000
    assert ranking.loc["q"].equals(ranking.loc["QLearning 20,000"])
    assert ranking.loc[["best", "q + solve"], "regret"].tolist() == [0, 0]
    with pytest.raises(FileError, match="not a policy"):
        tournament(game, ["random", tmp_path / "nim.npz"])
    with pytest.raises(FileError):
        tournament(worlds.pig(goal=3), ["random", files[0]])


def test_mistakes_are_explained():
    game = nim(2)
    with pytest.raises(ValueError, match="Did you mean 'solve'"):
        tournament(game, ["random", "slove"])
    with pytest.raises(ValueError, match="two entrants"):
        tournament(game, ["random"])
    with pytest.raises(PolicyError, match=r"greedy cannot enter.*not available"):
        tournament(game, {"greedy": lambda state: (0, 2), "coin": "random"})
    with pytest.raises(ValueError, match="MDP is not a two-player game"):
        tournament(worlds.forest(), ["random", "solve"])


def test_the_commands(tmp_path, monkeypatch, capsys):
    pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        assert main([*line.split(), "-p", "goal=2"]) == status
        return "".join(capsys.readouterr())

    assert "Start value 0.714286 for player 0" in run("solve pig --out best.csv")
    assert "Regret 0 against its best response" in run("evaluate pig best.csv")
    assert "Regret 0" in run("train pig self_play --steps 64 --out self.npz")
    run("train pig q_learning --steps 9 --out q.npz -p opponent=random -p player=1")
    run("tournament pig self.npz $a$=q.npz solve --plot table.png --out table.csv")
    assert (tmp_path / "table.png").stat().st_size > 5_000
    assert len((tmp_path / "table.csv").read_text().splitlines()) == 1 + 9
    data = json.loads(run("tournament pig self.npz random --json"))
    assert [row["steps"] for row in data["ranking"]] == [64, None]
    assert data["pairings"][1]["wins"] == pytest.approx(6 / 7)
    assert "-0.714" in run("compare pig -m solve -p opponent=solve -p player=1")
    for line in ("compare pig -m solve", "train pig dqn --out x.npz", "solve pig --plot x.png"):
        assert "opponent=random" in run(line, status=2)
