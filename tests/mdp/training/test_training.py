"""The Agent base class, schedules, callbacks and checkpoints."""

import signal
import threading

import gymnasium as gym
import numpy as np
import pytest

from mdp import (
    Agent,
    Callback,
    CheckpointCallback,
    EvaluationCallback,
    FileError,
    Schedule,
    TensorBoardCallback,
    evaluate,
    worlds,
)
from mdp.training.checkpoints import read_tree, write_tree
from mdp.training.schedules import as_schedule
from planners import QLearning
from support.tapes import loop

MAZE = worlds.dyna_maze()


class Counter(Agent):
    def __init__(self, problem, *, seed=None, discount=None, rate=1):
        super().__init__(problem, seed=seed, discount=discount)
        self.rate, self.count, self.at_step = rate, 0, {}

    def probabilities(self, observations, context):
        return np.ones((len(observations), 1))

    def _train(self, steps):
        for _ in range(steps):
            self.at_step.get(self.count, lambda: None)()
            self.count += self.rate

    def _state(self):
        return {"count": self.count}

    def _restore(self, state):
        self.count = state["count"]


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        (Schedule.constant(3), [3, 3, 3, 3, 3]),
        (Schedule.linear(1, 0.2, over=0.5), [1, 0.6, 0.2, 0.2, 0.2]),
        (Schedule.exponential(1, 1 / 16), [1, 1 / 2, 1 / 4, 1 / 16, 1 / 16]),
        (Schedule.piecewise({1: 0, 0.25: 2, 0.5: 4}), [2, 2, 4, 0, 0]),
        (Schedule.inverse_sqrt(6, 12.5), [6, 6 / 3**0.5, 6 / 5**0.5, 2, 2]),
    ],
)
def test_schedules_take_their_values_and_hold_the_last(schedule, expected):
    steps = [0, 25, 50, 100, 400]
    assert [schedule(step, 100) for step in steps] == pytest.approx(expected)
    assert schedule.at(steps, 100) == pytest.approx(expected)
    assert [schedule.at([step], 100)[0] for step in steps] == schedule.at(steps, 100).tolist()
    assert schedule(0, None) == schedule.at([0], None)[0] == pytest.approx(expected[0])
    assert eval(repr(schedule)) == schedule


def test_a_settings_file_can_hold_a_schedule():
    typed = {"kind": "piecewise", "points": {"0": 1, "0.5": 0.1}}
    assert as_schedule(typed, "epsilon") == Schedule.linear(1, 0.1, over=0.5)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Schedule.linear(1, 0, over=5000), "fractions of the run"),
        (lambda: Schedule.exponential(1, 0), "cannot reach 0"),
        (lambda: Schedule.constant(np.nan), "finite"),
        (lambda: Schedule.piecewise({}), "at least one"),
        (lambda: as_schedule({"kind": "linear", "start": 1}, "rate"), "rate: .*end"),
        (lambda: as_schedule({"kind": "cosine"}, "rate"), "kind is one of"),
        (lambda: as_schedule(lambda step: 1, "rate"), "a number or a Schedule"),
    ],
)
def test_bad_schedules_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_a_few_lines_make_an_agent_that_saves(tmp_path):
    agent = Counter(loop(), seed=0, rate=2).learn(1e3, total=1500)
    frozen = agent.snapshot()
    agent.save(tmp_path / "counter")
    loaded = Counter.load(tmp_path / "counter", loop())
    assert (loaded.rate, loaded.count, loaded.steps, loaded.total) == (2, 2000, 1000, 1500)
    assert loaded.rng.random() == agent.rng.random()
    assert Counter.load(tmp_path / "counter", loop(), rate=5).rate == 5
    assert (agent.learn(1).count, frozen.count) == (2002, 2000)
    assert evaluate(frozen, loop()).mean == pytest.approx(10)


def test_the_discount_is_the_models_or_099():
    assert (Counter(loop()).discount, Counter("CartPole-v1").discount) == (0.9, 0.99)
    assert Counter(loop(), discount=0).discount == 0


def test_a_finished_run_is_followed_by_a_new_one_and_an_unfinished_one_is_lengthened():
    agent = Counter(loop()).learn(0).learn(10)

    def run_after(steps, **options):
        total = agent.learn(steps, **options).total
        return total.start, total

    assert run_after(5, total=20) == (0, 20)
    assert run_after(15) == (0, 30)
    assert run_after(10) == (30, 40)
    assert [run_after(4, total=8) for _ in range(3)] == [(40, 48), (40, 48), (48, 56)]
    assert Schedule.linear(1, 0)(agent.steps, agent.total) == 0.5
    assert Schedule.linear(1, 0).at([48, 50, 56], agent.total).tolist() == [1, 0.75, 0]


def test_bad_arguments_are_refused_before_any_step():
    agent = Counter(loop())
    with pytest.raises(ValueError, match="steps must be"):
        agent.learn(-1)
    with pytest.raises(TypeError, match="wrap a function"):
        agent.learn(5, callbacks=[print])
    assert (agent.steps, agent.total) == (0, None)


def test_callbacks_fall_on_multiples_across_calls_and_can_stop():
    seen = []
    watch = Callback(lambda agent: seen.append(agent.count), every=30)
    agent = Counter(loop()).learn(50, total=500, callbacks=[watch])
    agent.learn(450, callbacks=[watch, Callback(lambda agent: agent.steps > 100, every=40)])
    assert (seen, agent.steps) == ([30, 60, 90, 120], 120)


def test_evaluating_keeps_the_best_and_does_not_change_training(tmp_path):
    scoring = EvaluationCallback(every=1000, save_best=tmp_path / "best.npz")
    watched = QLearning(MAZE, seed=0).learn(30_000, callbacks=[scoring])
    assert (watched.q_values() == QLearning(MAZE, seed=0).learn(30_000).q_values()).all()
    scores = scoring.scores
    assert scores.step.tolist() == list(range(1000, 30_001, 1000))
    assert scoring.best_score == evaluate(scoring.best, MAZE).mean == scores["mean"].max()
    assert QLearning.load(tmp_path / "best.npz", MAZE).steps == scores.step[scores["mean"].argmax()]


def test_evaluating_leaves_the_training_env_alone():
    def trained(*callbacks):
        return QLearning(gym.make("FrozenLake-v1"), seed=0).learn(300, callbacks=callbacks).metrics

    assert trained(EvaluationCallback(every=37, episodes=2)).equals(trained())


def test_learning_stops_at_a_score():
    enough = EvaluationCallback(every=500, stop_at=0.5)
    agent = QLearning(MAZE, seed=0).learn(500_000, callbacks=[enough])
    assert agent.steps < 100_000
    assert evaluate(agent, MAZE).mean == pytest.approx(0.95**13)


def test_checkpoints_are_periodic_and_final(tmp_path):
    Counter(loop()).learn(25, callbacks=[CheckpointCallback(tmp_path / "{steps}.npz", every=10)])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["10.npz", "20.npz", "25.npz"]


def test_tensorboard_gets_returns_diagnostics_and_scores():
    class Writer(list):
        def add_scalar(self, *entry):
            self.append(entry)

        def flush(self):
            self.append("flushed")

    writer, scoring = Writer(), EvaluationCallback(every=20)
    board = TensorBoardCallback(writer, every=10, evaluation=scoring)
    QLearning(loop(), epsilon=0.25).learn(20, callbacks=[board, scoring])
    training = [("train/return", 5), ("train/length", 5), ("train/exploration", 0.25)]
    assert writer[:6] == [(*entry, step) for step in (10, 20) for entry in training]
    assert writer[6:] == [("evaluation/mean", pytest.approx(10), 20), "flushed"]


@pytest.mark.skipif(
    threading.current_thread() is not threading.main_thread(), reason="signals need the main thread"
)
def test_ctrl_c_waits_for_a_step_boundary_unless_repeated(tmp_path):
    def press():
        signal.raise_signal(signal.SIGINT)

    agent, saving = Counter(loop()), CheckpointCallback(tmp_path / "last", every=10**9)
    agent.at_step = {100: press}
    with pytest.raises(KeyboardInterrupt):
        agent.learn(10**6, callbacks=[saving])
    assert 100 < agent.steps == agent.count < 1000
    assert Counter.load(tmp_path / "last", loop()).count == agent.count

    stuck = agent.count + 2
    agent.at_step = {stuck - 1: press, stuck: press}
    with pytest.raises(KeyboardInterrupt):
        agent.learn(1000)
    assert agent.count == stuck
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_learning_works_off_the_main_thread():
    agent = Counter(loop())
    thread = threading.Thread(target=agent.learn, args=(10,))
    thread.start()
    thread.join()
    assert agent.count == 10


def test_the_progress_bar_shows_the_return(capsys):
    QLearning(loop()).learn(100, progress=True)
    assert "return 5" in capsys.readouterr().err


@pytest.mark.parametrize("bits", [np.random.PCG64, np.random.MT19937, np.random.Philox])
def test_nested_values_come_back_as_they_were(bits, tmp_path):
    rng = np.random.Generator(bits(0))
    rng.spawn(2)
    plain = {"a": (1, [2.5, None]), "b": {3: "x", "$": "array"}, "c": Schedule.linear(1, 0)}
    write_tree(tmp_path / "tree", "test", {"plain": plain, "rng": rng, "bytes": np.ones(2, "u1")})
    tree = read_tree(tmp_path / "tree", "test")
    assert (tree["plain"], tree["bytes"].dtype) == (plain, np.uint8)
    assert tree["rng"].random() == rng.random()
    assert tree["rng"].spawn(1)[0].random() == rng.spawn(1)[0].random()


def test_what_cannot_be_stored_is_named_and_the_old_file_stays(tmp_path):
    agent = Counter(loop()).learn(3)
    agent.save(tmp_path / "counter")
    agent.rate = print
    with pytest.raises(FileError, match=r"checkpoint\.settings\.rate"):
        agent.save(tmp_path / "counter")
    assert Counter.load(tmp_path / "counter", loop()).count == 3
