"""Every kind of problem, through everything that users do with one.

Each kind is the same corridor, so that one hand calculation gives every answer. A walker starts in
the first of three cells. Going on from the last ends the episode with a reward of 1, and stopping
anywhere ends it with 0.25. At discount 0.9 it is best to go on, which is worth 0.81 at the start.
"""

import re
from functools import cache

import gymnasium as gym
import matplotlib
import numpy as np
import pytest
from gymnasium import spaces
from matplotlib import pyplot

import bellmark
import deep
from mdp import MDP, POMDP, Game, Schedule, estimate_model, evaluate, from_simulator, plot
from planners import QLearning, solve

matplotlib.use("Agg")

DISCOUNT, VALUES, STOP_REWARD = 0.9, [0.81, 0.9, 1.0], 0.25
OPTIMUM = VALUES[0]
LEARNING_ERROR, DISPLAY_ERROR = 0.15, 0.006
CELLS = ["porch", "hall", "study", "outside"]


def outcomes(cell, action):
    if action == "stop":
        return [("outside", 1, STOP_REWARD, True)]
    following = CELLS[CELLS.index(cell) + 1]
    return [(following, 1, float(following == "outside"), following == "outside")]


def labelled(actions=("stop", "go")):
    return MDP.from_function("porch", actions, outcomes, discount=DISCOUNT)


def masked():
    allowed = {"porch": ["stop", "go"], "hall": ["go", "stop"], "study": ["go"], "outside": []}
    return labelled(allowed.get)


def with_features():
    model = labelled()
    positions = [CELLS.index(cell) for cell in model.state_labels]
    return model.replace(features=[[x, x % 2] for x in positions])


def estimated():
    log = [
        {"state": cell, "action": action, "next_state": to, "reward": reward, "terminated": ends}
        for cell in CELLS[:3]
        for action in ("stop", "go")
        for to, _, reward, ends in outcomes(cell, action) * 50
    ]
    return estimate_model(log, discount=DISCOUNT, start="porch")


def pomdp():
    """The sensor shows the cell after each step. Before the first there is no observation."""
    model = labelled()
    return POMDP(model, np.eye(model.n_states), observation_labels=model.state_labels)


def game():
    """The other player moves in the hall, and has no choice there."""
    allowed = {"porch": ["stop", "go"], "hall": ["go"], "study": ["stop", "go"], "outside": []}
    return Game.from_function(
        "porch", lambda cell: int(cell == "hall"), allowed.get, outcomes, discount=DISCOUNT
    )


OBSERVERS = {
    "vector": (spaces.Box(0, 3, (2,), np.float32), lambda x: np.float32([x, x % 2])),
    "dict": (
        spaces.Dict(position=spaces.Box(0, 3, (1,), np.float32), odd=spaces.Discrete(2)),
        lambda x: {"position": np.float32([x]), "odd": x % 2},
    ),
    "image": (
        spaces.Box(0, 255, (4, 4, 3), np.uint8),
        lambda x: np.uint8(255 * np.tile((np.arange(4) == x)[None, :, None], (4, 1, 3))),
    ),
}


class Corridor(gym.Env):
    """With MultiDiscrete actions, the walker goes on only if both parts are 1."""

    def __init__(self, observations, two_part_actions=False):
        self.kind = observations
        self.observation_space = OBSERVERS[observations][0]
        self.action_space = spaces.MultiDiscrete([2, 2]) if two_part_actions else spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.cell = 0
        return OBSERVERS[self.kind][1](self.cell), {}

    def step(self, action):
        goes = bool(np.all(action))
        reward = float(self.cell == 2) if goes else STOP_REWARD
        self.cell = self.cell + 1 if goes else 3
        return OBSERVERS[self.kind][1](self.cell), reward, self.cell == 3, False, {}


def explored(*arguments):
    return lambda: from_simulator(Corridor(*arguments), discount=DISCOUNT)


KINDS = {
    "labelled": labelled,
    "masked": masked,
    "features": with_features,
    "vector": explored("vector"),
    "dict": explored("dict"),
    "image": explored("image"),
    "multidiscrete": explored("vector", True),
    "estimated": estimated,
    "pomdp": pomdp,
    "game": game,
}


@cache
def problem_of(kind):
    return KINDS[kind]()


@cache
def solution_of(kind):
    return solve(problem_of(kind))


def plotted_on(kind):
    return problem_of(kind).model if kind == "game" else problem_of(kind)


def cells_of(kind):
    """The indices of the three cells, in order, among the states or a POMDP's observations."""
    problem = problem_of(kind)
    if kind == "pomdp":
        return [problem.n_observations, *map(problem.observation_labels.index, CELLS[1:3])]
    return np.argsort(solution_of(kind).values)[1:]


STEPS = 600
# Random play tries every action often, and frequent updates fit the values in few steps.
DEEP_SETTINGS = {
    "epsilon": 1.0,
    "hidden": (32,),
    "batch_size": 32,
    "warmup_steps": 100,
    "update_every": 2,
    "target_every": 10,
}
STEP_SIZE = Schedule.linear(1e-2, 0)


@cache
def trained(kind, family):
    problem = problem_of(kind)
    if family == "tabular":
        agent = QLearning(problem, seed=0, epsilon=1.0, step_size=0.5)
    elif kind == "game":
        agent = deep.SelfPlay(problem, seed=0, envs=2, step_size=STEP_SIZE, **DEEP_SETTINGS)
    else:
        agent = deep.DQN(problem, seed=0, n_step=1, step_size=STEP_SIZE, **DEEP_SETTINGS)
    return agent.learn(STEPS, record=True)


def learned_values(kind, family):
    """The agent's own values of the three cells, from inputs that are written out here."""
    inputs = cells_of(kind)
    if family == "deep" and kind in (*OBSERVERS, "multidiscrete"):
        observe = OBSERVERS["vector" if kind == "multidiscrete" else kind][1]
        inputs = [observe(cell) for cell in range(3)]
        if kind == "dict":
            inputs = {key: np.array([each[key] for each in inputs]) for key in inputs[0]}
    return list(trained(kind, family).values(inputs))


def value_of(policy, kind):
    problem = problem_of(kind)
    return evaluate(policy, problem.against("random") if kind == "game" else problem)


def train(kind, family, folder):
    agent = trained(kind, family)
    assert agent.steps == STEPS
    assert set(agent.metrics["return"]) == {STOP_REWARD, 1}
    assert learned_values(kind, family) == pytest.approx(VALUES, abs=LEARNING_ERROR)


def score(kind, family, folder):
    result = value_of(trained(kind, family), kind)
    assert result.mean == pytest.approx(OPTIMUM)
    assert result.exact == (kind != "estimated")


def regret(kind, family, folder):
    assert solution_of(kind).regret(trained(kind, family)).total == pytest.approx(0, abs=1e-6)


def record(kind, family, folder):
    first, *_, last = trained(kind, family).history
    assert (first.steps, last.steps) == (0, STEPS)
    assert value_of(last.policy, kind).mean == pytest.approx(OPTIMUM)
    assert last.values[cells_of(kind)] == pytest.approx(learned_values(kind, family), abs=1e-5)


def numbers_drawn(ax):
    """The numbers that are written on a plot or its panels, or that lie on its curves."""
    texts = [text.get_text() for each in (ax, *ax.child_axes) for text in each.texts]
    written = [float(x) for text in texts for x in re.findall(r"^\d\.\d+", text)]
    return sorted([*written, *(y for line in ax.lines for y in line.get_ydata())])


def plot_values(kind, family, folder):
    ax = plot.values(trained(kind, family), plotted_on(kind))
    assert numbers_drawn(ax) == pytest.approx(learned_values(kind, family), abs=DISPLAY_ERROR)


def plot_q_values(kind, family, folder):
    ax = plot.q_values(trained(kind, family), plotted_on(kind))
    stops = [STOP_REWARD] * {"masked": 2, "game": 2, "multidiscrete": 9}.get(kind, 3)
    drawn = numbers_drawn(ax)
    assert drawn[:-3] == pytest.approx(stops, abs=LEARNING_ERROR)
    assert drawn[-3:] == pytest.approx(learned_values(kind, family), abs=DISPLAY_ERROR)


def actions_drawn(ax):
    """The heights of a plot's dots, or the colours of its cells."""
    images = [image.get_array().tolist() for x in (ax, *ax.child_axes) for image in x.images]
    return images or ax.collections[0].get_offsets()[:, 1].tolist()


def plot_policy(kind, family, folder):
    drawn = actions_drawn(plot.policy(trained(kind, family), plotted_on(kind)))
    model = getattr(problem_of(kind), "model", problem_of(kind))
    assert drawn == actions_drawn(plot.policy(solve(model).policy, model))


def plot_history(kind, family, folder):
    (ax,) = plot.iterations(trained(kind, family), plotted_on(kind), at=[-1])
    assert ax.get_title() == f"after {STEPS} steps"
    assert numbers_drawn(ax) == pytest.approx(learned_values(kind, family), abs=DISPLAY_ERROR)


def compare(kind, family, folder):
    method, settings = {
        "tabular": ("q_learning", {}),
        "deep": ("dqn", DEEP_SETTINGS | {"step_size": STEP_SIZE, "n_step": 1}),
    }[family]
    options = {"steps": STEPS, "seeds": 1, "jobs": 1, "settings": {method: settings}}
    result = bellmark.compare(problem_of(kind), [method], **options)
    runs = result.runs.set_index("method")
    assert runs.loc[method, "regret"] == pytest.approx(0, abs=1e-6)
    assert runs.loc["random", "regret"] > 0.3


def save_agent(kind, family, folder):
    agent, problem = trained(kind, family), problem_of(kind)
    agent.save(folder / "agent.npz")
    problem.save(folder / "problem.npz")
    loaded_problem = bellmark.load(folder / "problem.npz")
    assert loaded_problem == problem
    loaded = bellmark.load(folder / "agent.npz", loaded_problem)
    assert value_of(loaded, kind).mean == pytest.approx(OPTIMUM)
    assert loaded.learn(10).steps == STEPS + 10


def save_policy(kind, family, folder):
    trained(kind, family).snapshot().save(folder / "policy.npz")
    for problem in (None, problem_of(kind)):
        loaded = bellmark.load(folder / "policy.npz", problem)
        assert value_of(loaded, kind).mean == pytest.approx(OPTIMUM)


USES = [
    train,
    score,
    regret,
    record,
    plot_values,
    plot_q_values,
    plot_policy,
    plot_history,
    compare,
    save_agent,
    save_policy,
]

# The cells that are refused, with a part of the message. Each message says what to do instead.
REFUSED = {
    **{("game", "tabular", use): "game.against" for use in USES},
    ("game", "deep", compare): "game.against",
    ("game", "deep", plot_q_values): "cannot plot this SelfPlay: pass an array",
    ("pomdp", "tabular", regret): "it is start_value - evaluate",
    ("pomdp", "deep", regret): "it is start_value - evaluate",
    ("pomdp", "tabular", save_policy): "save the agent",
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("family", ["tabular", "deep"])
@pytest.mark.parametrize("kind", KINDS)
def test_each_use_of_each_kind_of_problem(kind, family, use, tmp_path):
    if message := REFUSED.get((kind, family, use)):
        with pytest.raises((TypeError, ValueError, AttributeError), match=message):
            use(kind, family, tmp_path)
    else:
        use(kind, family, tmp_path)
    pyplot.close("all")
