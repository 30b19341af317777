"""`solve` on a POMDP: set up the bounds, run trials until there is a reason to stop, and report."""

import math
import time
from typing import Any

import numpy as np
from numba.core import event

from mdp._utils.arrays import Array
from mdp._utils.checks import check_positive
from mdp._utils.progress import Progress
from mdp.errors import ConvergenceError, ModelError, warn
from mdp.models.pomdp import POMDP
from planners.exact.optimum import certified_optimum
from planners.exact.solution import Solution
from planners.exact.target import ErrorTarget
from planners.pomdp.blocks import SIGHT, blocks_of
from planners.pomdp.hsvi import STALLED, advance
from planners.pomdp.initial_bounds import blind_values, full_sight_bound, informing
from planners.pomdp.lower_bound import revalue
from planners.pomdp.policy_extraction import controller_of, envelope_of, plans_in_use
from planners.pomdp.solution import CLOSED, INTERRUPTED, Bracket, POMDPSolution
from planners.pomdp.start import new_search, root_values, rounding_of, with_room

# A unit of work is about a nanosecond. Counting it makes the default answer the same every time.
_DEFAULT_WORK, _WORK_A_CALL = 4 * 10**9, 10**7
_DEFAULT_SHARE = 1e-6
_INFORMING_SHARE = 0.2
# Each time that the work has grown by the first share, the second goes to evaluating the policy.
_REVALUING_GROWTH, _REVALUING_SHARE = 0.2, 0.04
_GREATEST_DISCOUNT = 0.999999
_CURVE_POINTS, _CURVE_SHARE, _CURVE_WORK = 41, 1e-4, 10**8
_ROUNDING, _MEMORY = "only rounding was left", "memory ran short"


def check_solvable(pomdp: POMDP, tolerance: Any = None, seconds: Any = None) -> None:
    """Refuse what `solve` cannot do, before any work."""
    for name, limit in (("tolerance", tolerance), ("seconds", seconds)):
        if limit is not None:
            check_positive(name, limit)
    if pomdp.discount > _GREATEST_DISCOUNT:
        raise ModelError(
            f"solving a POMDP needs a discount of at most {_GREATEST_DISCOUNT}, and this one's is "
            f"{pomdp.discount}: without discounting, no method can bound the optimum in general. "
            "Lower it, as with pomdp.replace(discount=0.99)"
        )
    if not (pomdp.start * ~pomdp.model.terminal).any():
        raise ModelError("this POMDP always starts in a terminal state, so it has no episodes")


def solve_hidden(pomdp: POMDP, tolerance: float | None, seconds: float | None) -> POMDPSolution:
    """See `solve`."""
    check_solvable(pomdp, tolerance, seconds)
    with event.install_listener("numba:compiler_lock", event.TimingListener()) as compiling:
        run = _Run(pomdp, tolerance, seconds, compiling)
        try:
            stopped = run.close_gap()
            run.fill_curve()
        except KeyboardInterrupt:
            stopped = INTERRUPTED
        except MemoryError:
            stopped = _MEMORY
        last = run.bracket()
    gap = last.upper - last.lower
    gap = gap and math.nextafter(gap, math.inf)
    if stopped == _ROUNDING and tolerance is not None:
        raise ConvergenceError(
            f"tolerance {tolerance:g} is out of reach: on this POMDP rounding alone may cost "
            f"{gap:.2g}. Ask for more, or leave it out"
        )
    if stopped == _MEMORY:
        warn(f"solve stopped with a gap of {gap:.3g}, since {_MEMORY}")
    return POMDPSolution(
        pomdp,
        controller_of(pomdp, run.search, run.firsts),
        start_value=last.lower,
        error_bound=gap,
        full_sight=run.full_sight.start_value,
        iterations=int(run.tally["trials"]),
        stopped=stopped,
        history=(*run.history, last),
        _envelope=envelope_of(run.search, run.blind),
    )


class _Run:
    """A search with its limits. Between two calls of a kernel, both of its bounds are true."""

    def __init__(
        self,
        pomdp: POMDP,
        tolerance: float | None,
        seconds: float | None,
        compiling: event.TimingListener,
    ) -> None:
        self._began, self._compiling = time.perf_counter(), compiling
        self._pomdp, self._tolerance, self._seconds = pomdp, tolerance, seconds or math.inf
        self._budget = _DEFAULT_WORK if tolerance is None and seconds is None else math.inf
        model = pomdp.model
        self.full_sight = Solution._of(
            model, certified_optimum(model, ErrorTarget.of(model, None)), None
        )
        blocks = blocks_of(pomdp, coarse=pomdp._has_1d_beliefs)
        rounding, work = rounding_of(pomdp, blocks), 0
        self.blind = blind_values(model, rounding)
        informed = full_sight_bound(self.full_sight, rounding)
        for done in informing(pomdp, blocks, informed, rounding):
            work += done
            if max(work / _DEFAULT_WORK, self._elapsed() / self._seconds) > _INFORMING_SHARE:
                break
        self.firsts = np.unique(blocks.starts["observation"])
        roots = np.r_[blocks.starts, _curve(pomdp)] if pomdp._has_1d_beliefs else blocks.starts
        self.search = new_search(pomdp, blocks, roots, informed, self.blind, rounding)
        self.search.roots["weight"][self.firsts.size :] = 0.0
        self._weights, self.tally = self.search.roots["weight"].copy(), self.search.tally[0]
        self.history, self._revalued = [self.bracket()], _WORK_A_CALL

    def close_gap(self) -> str:
        """Run trials from the start, and say why they stopped."""
        search, now = self.search, self.history[0]
        with Progress("solve", unit=" trials") as progress:
            while True:
                size = max(0.0, now.lower, -now.upper)
                wanted, gap = self._tolerance or _DEFAULT_SHARE * size, now.upper - now.lower
                scale = max(abs(now.upper), search.corners.max())
                least = 20 * search.rounding * scale / (1 - search.discount) + 4 * self._doubt()
                if gap < wanted:
                    return CLOSED
                if gap <= least or self.tally["stalled"] > STALLED:
                    return _ROUNDING if self._tolerance else CLOSED
                if now.seconds >= self._seconds:
                    return "time ran out"
                if self.tally["work"] >= self._budget:
                    return "the default effort was spent"
                trials = self.tally["trials"]
                self._advance(max(wanted - least, wanted / 2, least / 2))
                now, last = self.bracket(), self.history[-1]
                if now.seconds > 1.05 * last.seconds:
                    self.history.append(now)
                note = f"from {now.lower:.6g} to {now.upper:.6g}, gap {now.upper - now.lower:.2g}"
                progress.update(int(self.tally["trials"] - trials), note)

    def fill_curve(self) -> None:
        """With two states, go on for a moment at beliefs of every kind, so they can be drawn."""
        if self._weights.size == self.firsts.size:
            return
        self.search.roots["weight"][self.firsts.size :] = 1 / _CURVE_POINTS
        self.search.roots["weight"][: self.firsts.size] = 0.0
        self.tally["root"], self.tally["changes"], self.tally["depth"] = self._weights.size, 1, 0
        until = self.tally["work"] + _CURVE_WORK
        while self.tally["work"] < until and self._elapsed() < self._seconds:
            target = _CURVE_SHARE * np.abs(self.search.corners).max()
            self._advance(target)
            if (
                self.tally["upper"] - self.tally["lower"] <= target
                or self.tally["stalled"] > STALLED
            ):
                return

    def bracket(self) -> Bracket:
        """The bounds at the start, allowing for the rounding of this sum too."""
        search, doubt = self.search, self._doubt()
        lower, upper = root_values(search), search.nodes["upper"][search.roots["node"]]
        lower, upper = lower - search.rounding * abs(lower), upper + search.rounding * abs(upper)
        sums = (math.fsum(self._weights * bound) for bound in (lower, upper))
        return Bracket(self._elapsed(), next(sums) - doubt, next(sums) + doubt)

    def _advance(self, target: float) -> None:
        self.search = with_room(self.search)
        advance(self.search, target, int(self.tally["work"]) + _WORK_A_CALL)
        if (work := int(self.tally["work"])) > (1 + _REVALUING_GROWTH) * self._revalued:
            self.search, plans = with_room(self.search), plans_in_use(self.search)
            self._revalued = int((1 + _REVALUING_SHARE) * work)
            while self.tally["work"] < self._revalued and self._elapsed() < self._seconds:
                if not revalue(self.search, plans, self._revalued):
                    break

    def _doubt(self) -> float:
        return self._pomdp.model.outcomes.reward_error / (1 - self._pomdp.discount)

    def _elapsed(self) -> float:
        compiled = self._compiling.duration if self._compiling.done else 0.0
        return time.perf_counter() - self._began - compiled


def _curve(pomdp: POMDP) -> Array:
    """Evenly spaced beliefs over two states, as sights of observations that do not exist."""
    shares, sights = np.linspace(0, 1, _CURVE_POINTS), np.zeros((_CURVE_POINTS, 2), SIGHT)
    sights["chance"], sights["place"] = np.c_[1 - shares, shares], (0, 1)
    sights["observation"] = pomdp.n_observations + 1 + np.arange(_CURVE_POINTS)[:, None]
    return sights[sights["chance"] > 0]
