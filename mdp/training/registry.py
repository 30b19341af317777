"""The built-in methods by name. A method's code is imported only when it is asked for."""

import importlib
from dataclasses import dataclass
from typing import Any, Literal

from mdp._utils.checks import did_you_mean

EXACT, TABULAR, SEARCH = "exact planners", "tabular learners", "online search"
HIDDEN = "hidden state"
CONTROL, DEEP, BASELINE = "continuous control", "deep agents", "baseline"
LINEAR = "linear learners"

DEFAULT_STEPS = 100_000


@dataclass(frozen=True)
class Method:
    """What `compare`, the command line and the loaders know of a method without importing it.

    Attributes:
        source: "module:name" of its class or function.
        needs: A "model", which an exact planner also gets from a grid over dynamics; "dynamics"; a
            "simulator", which is either; a two-player "game"; a "pomdp"; or only the "steps" of
            an env.
        steps: If it learns, a budget in which its defaults learn the classic problems.
        steps_on_a_model: The same on a model, where steps are compiled, if that differs.
        seeded: Whether its policy may differ from seed to seed.
        online: Whether it searches each time that it acts.
    """

    name: str
    family: str
    source: str
    summary: str
    needs: Literal["model", "pomdp", "dynamics", "simulator", "game", "steps"] = "steps"
    steps: int | None = None
    steps_on_a_model: int | None = None
    seeded: bool = True
    online: bool = False

    def load(self) -> Any:
        """Its class or function."""
        module, _, name = self.source.partition(":")
        return getattr(importlib.import_module(module), name)


def _exact(name: str, summary: str) -> Method:
    return Method(name, EXACT, f"planners:{name}", summary, "model", seeded=False)


def _tabular(name: str, cls: str, summary: str) -> Method:
    return Method(name, TABULAR, f"planners:{cls}", summary, "steps", DEFAULT_STEPS, 1_000_000)


def _linear(name: str, cls: str, summary: str) -> Method:
    return Method(name, LINEAR, f"planners:{cls}", summary, "steps", DEFAULT_STEPS, 1_000_000)


def _search(name: str, cls: str, summary: str) -> Method:
    return Method(name, SEARCH, f"planners:{cls}", summary, "simulator", online=True)


def _control(name: str, summary: str) -> Method:
    return Method(name, CONTROL, f"planners:{name}", summary, "dynamics", online=True)


def _deep(name: str, cls: str, summary: str, steps: int, online: bool = False) -> Method:
    return Method(name, DEEP, f"deep:{cls}", summary, steps=steps, online=online)


_BUILT_IN = (
    _exact("solve", "The optimum with a proved bound, by whichever method suits the model."),
    _exact("value_iteration", "Sweeps of the Bellman optimality backup."),
    _exact("policy_iteration", "Exact evaluation and greedy improvement, in turn."),
    _exact("linear_program", "The optimum as a linear program over occupancies."),
    _exact("average_reward", "The best long-run reward per step."),
    Method(
        "qmdp",
        HIDDEN,
        "planners:qmdp",
        "On a POMDP, acts as if fully observable from the next step.",
        "pomdp",
        seeded=False,
    ),
    _tabular("q_learning", "QLearning", "Off-policy TD control, from the best next action."),
    _tabular("double_q_learning", "DoubleQLearning", "One table selects, another evaluates."),
    _tabular("sarsa", "Sarsa", "On-policy TD control, from the action taken next."),
    _tabular("expected_sarsa", "ExpectedSarsa", "SARSA with the expected next Q value."),
    _tabular("sarsa_lambda", "SarsaLambda", "SARSA with eligibility traces."),
    _tabular("monte_carlo", "MonteCarlo", "Learns from whole episodes' returns."),
    _tabular("dyna_q", "DynaQ", "Q-learning on real and simulated steps."),
    _tabular("prioritized_sweeping", "PrioritizedSweeping", "Backs up the largest errors first."),
    _tabular("r_max", "RMax", "Explores by optimism about seldom-tried actions."),
    Method(
        "posterior_sampling",
        TABULAR,
        "planners:PosteriorSampling",
        "Acts optimally for a model sampled from the posterior.",
        steps=DEFAULT_STEPS,
    ),
    _linear("linear_sarsa", "LinearSarsa", "SARSA on tile-coded observations."),
    _linear("linear_q_learning", "LinearQLearning", "Q-learning on tile-coded observations."),
    _search("uct", "UCT", "Monte Carlo tree search with upper confidence bounds."),
    _search("sparse_sampling", "SparseSampling", "A sampled lookahead tree of fixed width."),
    _search("stop", "StOP", "Optimistic planning, with a guarantee."),
    Method("rtdp", SEARCH, "planners:RTDP", "Backups along greedy trials.", "model", DEFAULT_STEPS),
    _control("mpc", "Model predictive control by sampling."),
    Method(
        "lqr",
        CONTROL,
        "planners.control:episode_lqr",
        "The optimum of a linear-quadratic world.",
        "dynamics",
        seeded=False,
    ),
    _control("ilqr", "Iterative LQR along a trajectory."),
    _deep("dqn", "DQN", "Deep Q-network; discrete actions.", 100_000),
    _deep("ppo", "PPO", "Proximal policy optimisation.", 200_000),
    _deep("ddpg", "DDPG", "Deep deterministic policy gradient; continuous actions.", 20_000),
    _deep("td3", "TD3", "Twin delayed DDPG; continuous actions.", 20_000),
    _deep("sac", "SAC", "Soft actor-critic; continuous actions.", 20_000),
    _deep("reinforce", "REINFORCE", "Monte Carlo policy gradient.", 300_000),
    _deep("a2c", "A2C", "n-step advantage actor-critic.", 300_000),
    _deep("trpo", "TRPO", "Trust region policy optimisation.", 100_000),
    _deep("async_q_learning", "AsyncQLearning", "Processes share one Q-network.", 200_000),
    _deep("dqfd", "DQfD", "DQN from a teacher's demonstrations.", 30_000),
    _deep("behavior_cloning", "BehaviorCloning", "Copies a teacher's actions.", 20_000),
    _deep("learned_mpc", "LearnedMPC", "MPC in a learned model.", 3_000, online=True),
    _deep("deep_dyna", "DeepDyna", "An agent trained on real and simulated steps.", 5_000),
    Method("self_play", DEEP, "deep:SelfPlay", "Both sides of a two-player game.", "game", 300_000),
    Method(
        "random",
        BASELINE,
        "mdp.policies.uniform:uniform_random",
        "Each available action with equal probability.",
        seeded=False,
    ),
)
METHODS = {method.name: method for method in _BUILT_IN}


def method_named(name: str) -> Method:
    """The record of a built-in method."""
    if name == "backward_induction":
        raise ValueError(
            "backward_induction plans for a horizon, which is another objective than the one that "
            "is scored here. Use `bellmark solve PROBLEM --horizon H`."
        )
    if name not in METHODS:
        hint = did_you_mean(name, METHODS)
        raise ValueError(f"There is no method {name!r}.{hint} `bellmark list` shows them all.")
    return METHODS[name]


def method_of_agent(class_name: str) -> Method | None:
    """The built-in learner whose checkpoints have this name. A file never names code to import."""
    return next((x for x in _BUILT_IN if x.steps and x.source.endswith(f":{class_name}")), None)
