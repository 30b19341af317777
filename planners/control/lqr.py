"""The linear-quadratic regulator (LQR), by the discrete Riccati equation."""

from __future__ import annotations

from typing import Any

import numpy as np

from mdp._utils.checks import check_count, check_fraction, require_memory
from mdp._utils.keywords import explains_keywords
from mdp.continuous.conversion import dynamics_of
from mdp.continuous.dynamics import Floats, checked_states
from mdp.continuous.linear_quadratic import LinearQuadratic
from mdp.envs.problem import ProblemLike
from mdp.errors import ConvergenceError, ModelError, PolicyError
from mdp.policies.policy import Context, Policy

_NOISE_STDS = 5  # Gaussian noise exceeds this about once in two million steps.
_DEFAULT_STEPS = 1000  # The steps that `saturates` checks, if there is no horizon or time limit.


@explains_keywords
def lqr(problem: ProblemLike, *, horizon: int | None = None, discount: float = 1.0) -> Regulator:
    """The optimal policy u = -K x of a linear-quadratic problem, with an optional `horizon`.

    With g the discount and P the cost matrix one step later, the Riccati equation is

        K = (R + g B'P B)^-1 g B'P A,    P <- Q + K'R K + g (A - B K)'P (A - B K).

    A finite horizon runs it backward from P = 0; an infinite one takes its stabilising fixed
    point, and raises ConvergenceError if there is none. Noise leaves K as it is.
    """
    system, discount = dynamics_of(problem), check_fraction("discount", discount)
    if not isinstance(system, LinearQuadratic):
        raise ModelError(f"lqr needs a LinearQuadratic, not {type(system).__name__}: use ilqr")
    for method in ("step", "mean_step", "start"):
        if getattr(type(system), method) is not getattr(LinearQuadratic, method):
            raise ModelError(f"lqr cannot see what {type(system).__name__}.{method} does: use ilqr")
    if horizon is None:
        cost = _fixed_point(system, discount)
        return Regulator(system, _riccati(system, cost, discount)[0], cost, discount)
    horizon = check_count("horizon", horizon)
    n_states, n_actions = system.action_matrix.shape
    require_memory(8 * horizon * n_states * (n_states + n_actions), f"A horizon of {horizon:,}")
    gains = np.empty((horizon, n_actions, n_states))
    costs = np.zeros((horizon + 1, n_states, n_states))
    for step in reversed(range(horizon)):
        with np.errstate(over="ignore", invalid="ignore"):
            gains[step], costs[step] = _riccati(system, costs[step + 1], discount)
        if not np.isfinite(costs[step]).all():
            raise ConvergenceError(
                f"the cost overflows within {horizon - step} steps: this system is not "
                "stabilisable, since part of the state grows and no action reaches it"
            )
    return Regulator(system, gains, costs, discount)


class Regulator(Policy):
    """The policy that `lqr` returns. Its actions are clipped to the problem's `action_limit`.

    Attributes:
        gain: K, of shape (m, d); with a horizon H, one for each step: (H, m, d).
        cost_matrix: P, of shape (d, d) or (H + 1, d, d). Without noise, V(x) = -x'P x.
    """

    def __init__(
        self, system: LinearQuadratic, gain: Floats, cost: Floats, discount: float
    ) -> None:
        self.dynamics, self.gain, self.cost_matrix, self.discount = system, gain, cost, discount
        self.horizon = len(gain) if gain.ndim == 3 else None
        self.uses_step = self.horizon is not None

    def act(self, observations: Any, context: Context) -> Floats:
        gain = self.gain if self.horizon is None else self.gain[step_within(self.horizon, context)]
        actions = -checked_states(self.dynamics, observations) @ gain.T
        return actions.clip(-self.dynamics.action_limit, self.dynamics.action_limit)

    @property
    def expected_return(self) -> float:
        """The closed form -E[x'P x] - noise^2 sum_t g^t tr(P_t), from the start distribution.

        This is the policy's expected return unless it `saturates`. No other policy's is higher;
        over an infinite horizon, no other stabilising policy's.
        """
        traces, g = np.trace(self.cost_matrix, axis1=-2, axis2=-1), self.discount
        if self.horizon is None:
            first = traces
            discounted_traces = traces and traces * (g / (1 - g) if g < 1 else np.inf)
        else:
            first, discounted_traces = traces[0], traces[1:] @ g ** np.arange(1, self.horizon + 1)
        noise = self.dynamics.noise**2 * discounted_traces if self.dynamics.noise else 0.0
        return float(-first * self.dynamics.start_limit**2 / 3 - noise)

    @property
    def saturates(self) -> bool:
        """Whether an action may be clipped, from the worst start state or with 5-sigma noise."""
        system = self.dynamics
        if system.action_limit == np.inf:
            return False
        identity = np.eye(len(system.state_matrix))
        from_start, covariance = system.start_limit * identity, 0 * identity
        for gain in (
            self.gain if self.horizon else [self.gain] * (system.time_limit or _DEFAULT_STEPS)
        ):
            stds = np.sqrt(abs(np.vecdot(gain @ covariance, gain)))
            if (
                abs(gain @ from_start).sum(axis=1) + _NOISE_STDS * stds > system.action_limit
            ).any():
                return True
            closed_loop = system.state_matrix - system.action_matrix @ gain
            from_start = closed_loop @ from_start
            covariance = closed_loop @ covariance @ closed_loop.T + system.noise**2 * identity
        return False

    def __repr__(self) -> str:
        horizon = "infinite horizon" if self.horizon is None else f"horizon {self.horizon}"
        note = ", but its actions may be clipped" if self.saturates else ""
        return (
            f"LQR({horizon}, discount {self.discount:g}, "
            f"expected return {self.expected_return:.6g}{note})"
        )


def step_within(horizon: int, context: Context) -> int:
    """The context's step, for a policy that was planned for `horizon` steps."""
    if context.step is None or not 0 <= context.step < horizon:
        raise PolicyError(
            f"this policy was planned for steps 0 to {horizon - 1}, not step {context.step}: "
            "plan with a longer horizon"
        )
    return context.step


def _riccati(system: LinearQuadratic, next_cost: Floats, discount: float) -> tuple[Floats, Floats]:
    """One step of the Riccati recursion: the gain and cost matrix, given the next cost matrix."""
    a, b, q, r = system.state_matrix, system.action_matrix, system.state_cost, system.action_cost
    gain: Any = np.linalg.solve(r + discount * b.T @ next_cost @ b, discount * b.T @ next_cost @ a)
    closed_loop = a - b @ gain
    return gain, q + gain.T @ r @ gain + discount * closed_loop.T @ next_cost @ closed_loop


def _fixed_point(system: LinearQuadratic, discount: float) -> Floats:
    """The stabilising solution of the algebraic Riccati equation, checked by substitution."""
    from scipy.linalg import solve_discrete_are

    a, b = np.sqrt(discount) * system.state_matrix, np.sqrt(discount) * system.action_matrix
    try:
        cost = solve_discrete_are(a, b, system.state_cost, system.action_cost)
        gain, backed_up = _riccati(system, cost, discount)
        stable = abs(np.linalg.eigvals(a - b @ gain)).max() < 1
        if stable and abs(backed_up - cost).max() <= 1e-6 * abs(cost).max() + 1e-12:
            return cost
    except (np.linalg.LinAlgError, ValueError):
        pass
    raise ConvergenceError(
        "the Riccati equation has no stabilising solution: part of the state does not decay, "
        "and either no action reaches it (the system is not stabilisable) or state_cost ignores "
        "it. Give a horizon, or a lower discount"
    )
