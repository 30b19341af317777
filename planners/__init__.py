"""Every method without a neural network: exact planners, tabular learners, search and control."""

from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

# This check cannot be imported from `mdp`, so `planners` and `deep` each have a copy.
if (_mdp := find_spec("mdp")) and not Path(_mdp.origin or "mdp").with_name("models").exists():
    raise ImportError(
        f"{_mdp.origin} hides Bellmark's own `mdp` package. Rename that file or, if it came "
        "from PyPI's MDP or mdplib, uninstall that and reinstall Bellmark"
    )

from planners.exact import (
    AverageRewardSolution,
    HorizonSolution,
    ProgramSolution,
    Regret,
    Solution,
    average_reward,
    backward_induction,
    bellman_backup,
    greedy_policy,
    linear_program,
    policy_evaluation,
    policy_iteration,
    q_values,
    solve,
    value_iteration,
)
from planners.results import Estimate

if TYPE_CHECKING:
    from planners.control import Trajectory, ilqr, lqr, mpc
    from planners.games.solution import GameRegret, GameSolution
    from planners.linear import (
        LinearQLearning,
        LinearSarsa,
        TileCoding,
        linear_td_evaluation,
        lstd_evaluation,
    )
    from planners.objectives.constrained import ConstrainedSolution, constrained
    from planners.objectives.reachability import Reachability, reachability
    from planners.objectives.robust import RobustSolution, robust
    from planners.pomdp.qmdp import qmdp
    from planners.pomdp.solution import POMDPSolution
    from planners.prediction import SampledEstimate, monte_carlo_evaluation, td_evaluation
    from planners.search import RTDP, UCT, Decision, SparseSampling, StOP
    from planners.tabular import (
        DoubleQLearning,
        DynaQ,
        ExpectedSarsa,
        MonteCarlo,
        PosteriorSampling,
        PrioritizedSweeping,
        QLearning,
        RMax,
        Sarsa,
        SarsaLambda,
        Trail,
    )

__all__ = [
    "RTDP",
    "UCT",
    "AverageRewardSolution",
    "ConstrainedSolution",
    "Decision",
    "DoubleQLearning",
    "DynaQ",
    "Estimate",
    "ExpectedSarsa",
    "GameRegret",
    "GameSolution",
    "HorizonSolution",
    "LinearQLearning",
    "LinearSarsa",
    "MonteCarlo",
    "POMDPSolution",
    "PosteriorSampling",
    "PrioritizedSweeping",
    "ProgramSolution",
    "QLearning",
    "RMax",
    "Reachability",
    "Regret",
    "RobustSolution",
    "SampledEstimate",
    "Sarsa",
    "SarsaLambda",
    "Solution",
    "SparseSampling",
    "StOP",
    "TileCoding",
    "Trail",
    "Trajectory",
    "average_reward",
    "backward_induction",
    "bellman_backup",
    "constrained",
    "greedy_policy",
    "ilqr",
    "linear_program",
    "linear_td_evaluation",
    "lqr",
    "lstd_evaluation",
    "monte_carlo_evaluation",
    "mpc",
    "policy_evaluation",
    "policy_iteration",
    "q_values",
    "qmdp",
    "reachability",
    "robust",
    "solve",
    "td_evaluation",
    "value_iteration",
]

# These are imported on first use, so that a script that only calls `solve` starts quickly.
_LAZY_MODULES = (
    "tabular",
    "prediction",
    "linear",
    "control",
    "pomdp.qmdp",
    "objectives.constrained",
    "objectives.reachability",
    "objectives.robust",
    "search",
    "games.solution",
    "pomdp.solution",
)


def __getattr__(name: str) -> Any:
    if name in _LAZY_MODULES:
        return import_module(f"planners.{name}")
    for submodule in _LAZY_MODULES if name in __all__ else ():
        module = import_module(f"planners.{submodule}")
        if hasattr(module, name):
            return globals().setdefault(name, getattr(module, name))
    raise AttributeError(f"module 'planners' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
