"""`solve`: the optimal values and policy of any model, with a proved error bound.

For an MDP the work is done by `optimum.certified_optimum`, in four stages.

1. Reduce (`undiscounted`). At discount 1 the Bellman equation can have many solutions or none, so
   the model is first reduced to a stochastic shortest-path problem, which has exactly one.
2. Solve (`solvers`). Five methods take turns at improving one shared `SolverState`, until a Bellman
   backup changes the values by little enough. They return a `SparseSolution`.
3. Certify (`certification`). The bound that is reported always comes from the Bellman residual of
   the final values, with rounding error included, so it does not depend on which methods ran.
   `error_bounds` has the two proofs: a cheap bound for all states at once, and if that is too loose
   a bound for each state. If neither meets the `ErrorTarget`, the values are refined.
4. Lift. The reduction is undone, and the arrays become a `Solution` with the model's labels.

Every stage works on a `SparseModel`. Games are solved in `planners.games`, and POMDPs in
`planners.pomdp`.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, overload

from mdp._utils.keywords import explains_keywords
from mdp.models.game import Game
from mdp.models.model import MDP
from mdp.models.pomdp import POMDP
from planners.exact.greedy import check_model
from planners.exact.optimum import certified_optimum
from planners.exact.solution import Solution
from planners.exact.target import ErrorTarget

if TYPE_CHECKING:
    from planners.games.solution import GameSolution
    from planners.pomdp.solution import POMDPSolution


@overload
def solve(model: MDP, *, tolerance: float | None = None) -> Solution: ...
@overload
def solve(model: Game, *, tolerance: float | None = None) -> GameSolution: ...
@overload
def solve(
    model: POMDP, *, tolerance: float | None = None, seconds: float | None = None
) -> POMDPSolution: ...
@explains_keywords
def solve(
    model: MDP | Game | POMDP, *, tolerance: float | None = None, seconds: float | None = None
) -> Solution | GameSolution | POMDPSolution:
    """Find the optimal values and policy, by the fastest sound method for this model.

    In every state the value is within `error_bound` of the optimum, rounding error included, and
    the policy's value is within twice that. At discount 1, a state that cannot avoid an infinite
    loss has the value -inf, and ties are broken so that the policy makes progress.

    For a `Game` it finds the minimax values, which are player 0's, and one policy for both players.

    For a `POMDP` it finds a policy whose value is proved to be at least `start_value`, and no
    policy's value exceeds that by more than `error_bound`. The search stops at `tolerance`, after
    `seconds` or on Ctrl-C, and its bounds hold in each case. By default it stops at a millionth of
    the value, or after a fixed amount of work.

    Args:
        tolerance: The error bound to meet. By default it is 1e-6, or the best that rounding error
            allows, with a warning if that is too loose to be useful.
        seconds: The time limit for a POMDP, not counting compilation.

    Raises:
        ConvergenceError: `tolerance` cannot be met, or the optimum is +inf or undefined.
    """
    if isinstance(model, POMDP):
        from planners.pomdp.solver import solve_pomdp

        return solve_pomdp(model, tolerance, seconds)
    if seconds is not None:
        raise ValueError("seconds is for a POMDP: any other model is solved to its tolerance")
    if isinstance(model, Game):
        from planners.games.solution import solve_game

        return solve_game(model, tolerance)
    target = ErrorTarget.of(check_model(model), tolerance)
    return Solution._of(model, certified_optimum(model, target), target)
