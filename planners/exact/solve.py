"""`solve`: the optimal values and policy of any model, with a proved error bound.

For an MDP the work is done by `optimum.certified_optimum`, in four steps.

1. Reduce (`undiscounted`). At discount 1 the Bellman equation can have many solutions or none, so
   the model is first reduced to a stochastic shortest-path problem, which has exactly one.
2. Solve (`solvers`). Five methods take turns at improving one shared `SolverState`, until a Bellman
   backup changes the values by little enough. They return a `SparseSolution`.
3. Certify (`certification`). The bound that is reported always comes from the Bellman residual of
   the final values, with rounding error included, so it does not depend on which methods ran.
   `error_bounds` has the two proofs. The first is a cheap bound for all states at once. If that
   misses the `ErrorTarget` even after the values are refined, the second bounds each state.
4. Lift. The reduction is undone, and the arrays become a `Solution` with the model's labels.

Every step works on a `SparseModel`. For a small discounted model, `solvers.small` first tries steps
2 and 3 in one kernel. On a GPU, `device` takes the place of the five methods. A horizon is handled
by `backward_induction`, and a temperature by `soft`. Games are solved in `planners.games`, and
POMDPs in `planners.pomdp`.
"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.checks import check_count, check_positive
from mdp._utils.keywords import explains_keywords
from mdp.models.game import Game
from mdp.models.matching import match_labels, take_positions
from mdp.models.model import MDP
from mdp.models.pomdp import POMDP
from planners.exact.backward_induction import HorizonSolution, work_backwards
from planners.exact.greedy import check_model, read_values
from planners.exact.optimum import certified_optimum
from planners.exact.soft import solve_soft
from planners.exact.solution import Solution
from planners.exact.sparse_model import SparseModel, max_abs
from planners.exact.target import ErrorTarget

if TYPE_CHECKING:
    from planners.games.solution import GameSolution
    from planners.pomdp.solution import POMDPSolution

_MAX_GUESSED_STEPS = 1e9  # An initial value counts as at most this many of the largest reward.


@overload
def solve(
    model: MDP,
    *,
    tolerance: float | None = None,
    temperature: float | None = None,
    initial: Any = None,
    device: str = "cpu",
) -> Solution: ...
@overload
def solve(model: Game, *, tolerance: float | None = None) -> GameSolution: ...
@overload
def solve(
    model: MDP | Game,
    *,
    tolerance: float | None = None,
    horizon: int,
    temperature: float | None = None,
) -> HorizonSolution: ...
@overload
def solve(
    model: POMDP,
    *,
    tolerance: float | None = None,
    horizon: int | None = None,
    seconds: float | None = None,
) -> POMDPSolution: ...
@explains_keywords
def solve(
    model: MDP | Game | POMDP,
    *,
    tolerance: float | None = None,
    horizon: int | None = None,
    temperature: float | None = None,
    initial: Any = None,
    device: str = "cpu",
    seconds: float | None = None,
) -> Solution | HorizonSolution | GameSolution | POMDPSolution:
    """Find the optimal values and policy, by the fastest sound method for this model.

    In every state the value is within `error_bound` of the optimum, rounding error included, and
    the policy's value is within twice that. At discount 1, a state that cannot avoid an infinite
    loss has the value -inf, and ties are broken so that the policy makes progress.

    For a `Game` it finds the minimax values, which are player 0's, and one policy for both players.

    For a `POMDP` it finds a policy whose value is proved to be at least `start_value`, and no
    policy's value exceeds that by more than `error_bound`. The search stops at `tolerance`, after
    `seconds` or on Ctrl-C, and its bounds hold in each case. By default it stops at a millionth of
    the value, or after a fixed amount of work. Discount 1 needs a horizon, or episodes that all end
    within a bounded number of steps.

    Args:
        tolerance: The error bound to meet. By default it is 1e-6, or the best that rounding error
            allows, with a warning if that is too loose to be useful.
        horizon: Plan for only this many steps. An MDP or a game then gives a `HorizonSolution`.
        temperature: For an MDP, solve V = temperature * logsumexp(Q / temperature) over the
            available actions. The policy is the softmax, and the values include its entropy bonus.
        initial: For an MDP without a horizon, values or an earlier solution to start from. A good
            guess saves time, and any guess gives an answer with the same guarantee.
        device: For an MDP without a horizon or a temperature, "cuda" runs the sweeps on a GPU. It
            needs torch. The bound is proved on the CPU in the same way.
        seconds: The time limit for a POMDP, not counting compilation.

    Raises:
        ConvergenceError: `tolerance` cannot be met, or the optimum is +inf or undefined.
    """
    check_options(model, tolerance, horizon, temperature, initial, device, seconds)
    horizon = None if horizon is None else int(horizon)
    temperature = None if temperature is None else float(temperature)
    if isinstance(model, POMDP):
        from planners.pomdp.solver import solve_pomdp

        return solve_pomdp(model, tolerance, seconds, horizon)
    if horizon is not None:
        return _solve_with_horizon(model, horizon, temperature, tolerance)
    if isinstance(model, Game):
        from planners.games.solution import solve_game

        return solve_game(model, tolerance)
    target = ErrorTarget.of(model, tolerance)
    guess = None if initial is None else _read_initial(initial, model, temperature)
    if temperature is not None:
        return solve_soft(model, temperature, target, guess)
    if str(device) == "cpu":
        return Solution._of(model, certified_optimum(model, target, guess=guess), target)
    from planners.exact.device import find_device, solve_on_device

    solver = partial(solve_on_device, find_device(device))
    return Solution._of(model, certified_optimum(model, target, solver, guess), target)


def check_options(
    model: MDP | Game | POMDP,
    tolerance: Any = None,
    horizon: Any = None,
    temperature: Any = None,
    initial: Any = None,
    device: Any = "cpu",
    seconds: Any = None,
) -> None:
    """Refuse options of `solve` that are invalid, or that do not suit the model or each other."""
    for name, x in {"tolerance": tolerance, "temperature": temperature, "seconds": seconds}.items():
        if x is not None:
            check_positive(name, x)
    if horizon is not None:
        check_count("horizon", horizon, least=0 if isinstance(model, MDP) else 1)
    on_gpu = str(device) != "cpu"
    if isinstance(model, Game | POMDP):
        given = {"temperature": temperature is not None, "initial": initial is not None}
        if unsupported := [name for name, x in (given | {"device": on_gpu}).items() if x]:
            raise ValueError(f"{unsupported[0]} is for an MDP, not a {type(model).__name__}")
    else:
        check_model(model)
    if seconds is not None and not isinstance(model, POMDP):
        raise ValueError("seconds is for a POMDP: any other model is solved to its tolerance")
    if initial is not None and horizon is not None:
        raise ValueError(
            "with a horizon there is no iteration for initial to start. For the values after the "
            "last step, use backward_induction(model, horizon, final_values=...)"
        )
    if on_gpu and (horizon is not None or temperature is not None):
        raise ValueError("a horizon or a temperature is solved only on the CPU: leave out device")


def _solve_with_horizon(
    model: MDP | Game, horizon: int, temperature: float | None, tolerance: float | None
) -> HorizonSolution:
    if isinstance(model, Game):
        from planners.games.horizon import solve_game_horizon

        plan: HorizonSolution = solve_game_horizon(model, horizon)
    else:
        plan = work_backwards([model], horizon, temperature=temperature)
    ErrorTarget.of(plan.model, tolerance).check(plan.error_bound)
    return plan


def _read_initial(initial: Any, model: MDP, temperature: float | None) -> Array:
    """A guess at each state's value, within the range that the rewards allow."""
    if isinstance(initial, Solution):
        own, wanted = initial.model.state_labels, model.state_labels
        positions = match_labels(own, wanted, "initial", allow_missing=True, allow_extra=True)
        initial = take_positions(initial.values, positions, fill=0.0)
        initial = np.where(np.isfinite(initial), initial, 0.0)
    values = read_values("initial", initial, model)
    # A wild guess would otherwise leave its rounding error in the answer, or overflow.
    reward = max_abs(model.outcomes.rewards) + (temperature or 0.0) * np.log(model.n_actions)
    limit = reward * min(SparseModel.staged(model).horizon, _MAX_GUESSED_STEPS)
    return np.where(np.isfinite(values), values, 0.0).clip(-limit, limit)
