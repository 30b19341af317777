"""One call that solves any model."""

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

    In every state the values are within `error_bound` of the optimum, rounding included, and the
    policy is worth within twice that. At discount 1, states that cannot avoid endless loss are
    worth -inf, and the policy makes progress where standing still ties.

    A `Game` gets its minimax values, which are player 0's, and one policy for both players.

    A `POMDP` gets a policy that is proved to earn `start_value`, and no policy earns `error_bound`
    more. The search stops at `tolerance`, `seconds` or Ctrl-C, and its bounds hold whenever that
    is. Given neither, it stops at a millionth of the value, or after a fixed amount of work.

    Args:
        tolerance: The error bound to meet. By default it is 1e-6, or as close as rounding can be
            certified. A bound too poor to use is warned of.
        seconds: How long to search a POMDP for, compiling aside.

    Raises:
        ConvergenceError: `tolerance` is out of reach, or the optimum is +inf or undefined.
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
