"""`solve` on a POMDP: initialise the bounds, run trials until a limit, and build the solution."""

import math
import time
from functools import cached_property

import numpy as np
from numba.core import event

from mdp._utils.arrays import Array
from mdp._utils.progress import Progress
from mdp.errors import ConvergenceError, warn
from mdp.models.pomdp import POMDP
from planners.exact.optimum import cancellation_errors, certified_optimum
from planners.exact.solution import Solution
from planners.exact.target import ErrorTarget
from planners.pomdp.blocks import OBSERVATION_ENTRY, find_blocks
from planners.pomdp.horizon import pomdp_to_search
from planners.pomdp.hsvi import MAX_STALLED_ROUNDS, run_trials
from planners.pomdp.lower_bound import blind_values, reevaluate_vectors
from planners.pomdp.policy_extraction import extract_controller, reachable_vectors
from planners.pomdp.search_state import grow_pools, initial_search, root_values, rounding_bound
from planners.pomdp.solution import CLOSED, INTERRUPTED, POMDPSolution, StartBounds, extract_bounds
from planners.pomdp.upper_bound import fast_informed_sweeps, fully_observable_bound

# A unit of work is about a nanosecond. Limiting work, not time, makes the default reproducible.
_DEFAULT_WORK = 4 * 10**9
_WORK_PER_CALL = 10**7  # Python checks the limits and Ctrl-C between calls of the kernel.
_DEFAULT_RELATIVE_GAP = 1e-6
_INFORMED_BOUND_FRACTION = 0.2  # The fast informed bound gets at most this much of the effort.
# Each time the work has grown by 20%, another 4% goes to policy evaluation of the alpha vectors.
_EVALUATION_INTERVAL, _EVALUATION_FRACTION = 0.2, 0.04
# With two states, the value function is also refined for plotting: at this many beliefs, to this
# relative gap, and with at most this much work.
_CURVE_POINTS, _CURVE_GAP, _CURVE_WORK = 41, 1e-4, 10**8
# Two of the reasons for stopping.
_ROUNDING, _MEMORY = "only rounding error was left", "memory ran short"


def solve_pomdp(
    pomdp: POMDP, tolerance: float | None, seconds: float | None, horizon: int | None
) -> POMDPSolution:
    """See `solve`. An interrupted search returns the policy and bounds that it has reached."""
    searched, steps = pomdp_to_search(pomdp, horizon)
    # Compilation is timed so that it does not count towards `seconds`.
    with event.install_listener("numba:compiler_lock", event.TimingListener()) as compiling:
        solver = _POMDPSolver(searched, steps, pomdp._has_1d_beliefs, tolerance, seconds, compiling)
        try:
            stopped = solver.close_gap()
            solver.refine_curve()
        except KeyboardInterrupt:
            stopped = INTERRUPTED
        except MemoryError:
            stopped = _MEMORY
        last = solver.start_bounds()
    gap = last.upper - last.lower
    gap = gap and math.nextafter(gap, math.inf)
    if stopped == _ROUNDING and tolerance is not None:
        raise ConvergenceError(
            f"tolerance {tolerance:g} is out of reach: on this POMDP rounding error alone may "
            f"reach {gap:.2g}. Use a larger tolerance, or leave it out"
        )
    if stopped == _MEMORY:
        warn(f"solve stopped with a gap of {gap:.3g}, since {_MEMORY}")
    return POMDPSolution(
        pomdp,
        extract_controller(pomdp, solver.search, solver.first_observations),
        start_value=last.lower,
        error_bound=gap,
        full_sight=solver.fully_observable.start_value,
        iterations=int(solver.status["trials"]),
        stopped=stopped,
        history=(*solver.history, last),
        horizon=horizon,
        _belief_bounds=extract_bounds(solver.search, solver.blind, pomdp.n_states),
        _reward_error=pomdp.model.outcomes.reward_error * solver.search.effective_horizon,
    )


class _POMDPSolver:
    """A search and its stopping rules. Both bounds are valid between any two kernel calls."""

    def __init__(
        self,
        pomdp: POMDP,
        steps: Array,
        wants_curve: bool,
        tolerance: float | None,
        seconds: float | None,
        compiling: event.TimingListener,
    ) -> None:
        self._start_time, self._compiling = time.perf_counter(), compiling
        self._pomdp, self._tolerance, self._seconds = pomdp, tolerance, seconds or math.inf
        self._budget = _DEFAULT_WORK if tolerance is None and seconds is None else math.inf
        model = pomdp.model
        optimum = certified_optimum(model, ErrorTarget.of(model, None))
        self.fully_observable = Solution._of(model, optimum, None)
        blocks = find_blocks(pomdp, coarse=pomdp._has_1d_beliefs)
        rounding, work = rounding_bound(pomdp, blocks), 0
        self.blind = blind_values(model, rounding, steps)
        informed_q = fully_observable_bound(self.fully_observable, rounding)
        for done in fast_informed_sweeps(pomdp, blocks, informed_q, rounding):
            work += done
            effort = max(work / _DEFAULT_WORK, self._elapsed() / self._seconds)
            if effort > _INFORMED_BOUND_FRACTION:
                break
        self.first_observations = np.unique(blocks.starts["observation"])
        roots, block = blocks.starts, blocks.starts["block"][0]
        if wants_curve and blocks.first[block + 1] - blocks.first[block] == 2:
            roots = np.r_[roots, _curve_roots(pomdp, block)]
        self.search = initial_search(
            pomdp, blocks, roots, informed_q, self.blind, rounding, float(steps.max())
        )
        # The roots of the curve have no weight until `refine_curve`.
        self.search.roots["weight"][self.first_observations.size :] = 0.0
        self._weights, self.status = self.search.roots["weight"].copy(), self.search.status[0]
        self.history, self._evaluated_until = [self.start_bounds()], _WORK_PER_CALL

    def close_gap(self) -> str:
        """Run trials from the start beliefs, and return the reason for stopping."""
        search, current, start = self.search, self.history[0], self._pomdp.model.start
        with Progress("solve", unit=" trials") as progress:
            while True:
                size = max(0.0, current.lower, -current.upper)
                target_gap = self._tolerance or _DEFAULT_RELATIVE_GAP * size
                # No search reduces the error of the rewards, so it must not end one early.
                gap, reward_error = current.upper - current.lower, self._reward_error(current.lower)
                search_gap = gap - 2 * reward_error
                scale = max(abs(current.upper), float(start @ np.abs(self.search.corner_upper)))
                # The smallest gap that can be proved: each backup adds its allowance for rounding,
                # and those sum geometrically. The factor is a safety margin. It only decides when
                # the search stops, and no bound depends on it.
                rounding_floor = 20 * search.rounding * scale * search.effective_horizon
                if (gap if self._tolerance else search_gap) < target_gap:
                    return CLOSED
                stalled = self.status["stalled"] > MAX_STALLED_ROUNDS
                if search_gap <= rounding_floor or stalled:
                    return _ROUNDING if self._tolerance else CLOSED
                if current.seconds >= self._seconds:
                    return "time ran out"
                if self.status["work"] >= self._budget:
                    return "the default effort was spent"
                trials = self.status["trials"]
                # Aim below the target, since `start_bounds` widens the gap for rounding.
                margin = rounding_floor + 2 * reward_error
                self._advance(max(target_gap - margin, target_gap / 2, rounding_floor / 2))
                current, last = self.start_bounds(), self.history[-1]
                # Record at geometrically spaced times, so the history stays short.
                if current.seconds > 1.05 * last.seconds:
                    self.history.append(current)
                gap = current.upper - current.lower
                note = f"from {current.lower:.6g} to {current.upper:.6g}, gap {gap:.2g}"
                progress.update(int(self.status["trials"] - trials), note)

    def refine_curve(self) -> None:
        """With two states, briefly search from evenly spaced beliefs, for the plot of V(b)."""
        if self._weights.size == self.first_observations.size:
            return
        self.search.roots["weight"][self.first_observations.size :] = 1 / _CURVE_POINTS
        self.search.roots["weight"][: self.first_observations.size] = 0.0
        # Abandon the current trial, and begin a new round over the roots.
        self.status["root"], self.status["changes"], self.status["depth"] = self._weights.size, 1, 0
        work_limit = self.status["work"] + _CURVE_WORK
        while self.status["work"] < work_limit and self._elapsed() < self._seconds:
            target = _CURVE_GAP * np.abs(self.search.corner_upper).max()
            self._advance(target)
            gap = self.status["upper"] - self.status["lower"]
            if gap <= target or self.status["stalled"] > MAX_STALLED_ROUNDS:
                return

    def start_bounds(self) -> StartBounds:
        """The current bounds on the start value, rounded outwards."""
        search = self.search
        lower, upper = root_values(search), search.nodes["upper"][search.roots["node"]]
        lower, upper = lower - search.rounding * abs(lower), upper + search.rounding * abs(upper)
        low, high = (math.fsum(self._weights * bound) for bound in (lower, upper))
        reward_error = self._reward_error(low)
        return StartBounds(self._elapsed(), low - reward_error, high + reward_error)

    def _advance(self, target: float) -> None:
        """Make one call of the kernel, followed by policy evaluation if that is due."""
        self.search = grow_pools(self.search)
        run_trials(self.search, target, int(self.status["work"]) + _WORK_PER_CALL)
        if (work := int(self.status["work"])) > (1 + _EVALUATION_INTERVAL) * self._evaluated_until:
            self.search, vectors = grow_pools(self.search), reachable_vectors(self.search)
            self._evaluated_until = int((1 + _EVALUATION_FRACTION) * work)
            while self.status["work"] < self._evaluated_until and self._elapsed() < self._seconds:
                if not reevaluate_vectors(self.search, vectors, self._evaluated_until):
                    break

    def _reward_error(self, lower: float) -> float:
        """A bound on the effect of rounding in the expected rewards, on a policy worth `lower`.

        A good policy can incur large losses only rarely, so their errors count in proportion.
        """
        model, horizon = self._pomdp.model, self.search.effective_horizon
        everywhere = model.outcomes.reward_error * horizon
        if not everywhere:
            return 0.0
        rewards, errors = model.outcomes.rewards, self._cancellation_errors
        best_case = max(rewards.max(), 0.0) * horizon
        # The discounted total of the policy's losses is at most this.
        losses = best_case - lower + 2 * everywhere
        is_large = rewards * horizon < -losses
        rare = (errors[is_large] / -rewards[is_large]).max(initial=0.0) * losses
        return float(min(everywhere, errors[~is_large].max(initial=0.0) * horizon + rare))

    @cached_property
    def _cancellation_errors(self) -> Array:
        return cancellation_errors(self._pomdp.model)

    def _elapsed(self) -> float:
        compiled = self._compiling.duration if self._compiling.done else 0.0
        return time.perf_counter() - self._start_time - compiled


def _curve_roots(pomdp: POMDP, block: int) -> Array:
    """Evenly spaced beliefs over two states, as roots with dummy observations."""
    grid = np.linspace(0, 1, _CURVE_POINTS)
    entries = np.zeros((_CURVE_POINTS, 2), OBSERVATION_ENTRY)
    entries["probability"] = np.c_[1 - grid, grid]
    entries["position"], entries["block"] = (0, 1), block
    entries["observation"] = pomdp.n_observations + 1 + np.arange(_CURVE_POINTS)[:, None]
    return entries[entries["probability"] > 0]
