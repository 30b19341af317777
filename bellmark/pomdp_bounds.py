"""What comparisons and commands say of a POMDP, whose optimum is known only between bounds."""

from collections.abc import Mapping
from typing import Any

from mdp import POMDP, Policy
from planners import qmdp, solve
from planners.pomdp.solution import INTERRUPTED, POMDPSolution

_CLOSE = 1e-5


def solved(pomdp: POMDP, **limits: Any) -> POMDPSolution:
    """`solve`, as a step of a longer job, all of which Ctrl-C is meant to stop."""
    solution = solve(pomdp, **limits)
    if solution.stopped == INTERRUPTED:
        raise KeyboardInterrupt
    return solution


def plan(
    name: str, pomdp: POMDP, *, seed: int | None = None, **limits: Any
) -> Policy | POMDPSolution:
    """What "solve" or "qmdp" gives."""
    return qmdp(pomdp) if name == "qmdp" else solved(pomdp, **limits)


def tolerance_of(best: POMDPSolution) -> float:
    """A regret, or a gap between the bounds, that counts as none."""
    return _CLOSE * abs(best.start_value) + 1e-9 * abs(best.full_sight)


def is_tight(best: POMDPSolution) -> bool:
    """Whether the bounds are as good as one number."""
    return best.error_bound <= tolerance_of(best)


def optima(best: POMDPSolution) -> list[str]:
    """The optimum with full sight and without it, in a sentence each."""
    hidden = f"from {best.start_value:.6g} to {best.start_value + best.error_bound:.6g}"
    if is_tight(best):
        hidden = f"{best.start_value:.6g}, to within {best.error_bound:.1e}"
    return [f"Optimum with full sight: {best.full_sight:.6g}.", f"Optimum without it: {hidden}."]


def further_regrets(best: POMDPSolution | None, value: float) -> Mapping[str, float]:
    """The regret against the upper bound, and against the optimum with full sight."""
    if best is None:
        return {}
    upper = best.start_value + best.error_bound
    return {"regret_at_most": upper - value, "regret_full_sight": best.full_sight - value}
