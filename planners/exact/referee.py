"""Deciding when the textbook's iterations may stop, and what their answer is worth."""

import math

import numpy as np

from mdp.errors import ConvergenceError
from mdp.model import MDP
from mdp.outcomes import Array
from mdp.tabular import TabularPolicy
from planners.exact.certificate import error_bound
from planners.exact.choices import Choices, magnitude, taken
from planners.exact.fast.choose import optimise
from planners.exact.one_step import greedy_pairs, greedy_policy, policy_of
from planners.exact.target import Target
from planners.exact.undiscounted.reduction import optimise_model

_MOST_SWEEPS = 1e9


class Referee:
    """Judges iterates against a target.

    With a discount, the change that one backup makes bounds the error. At discount 1 it does not,
    so iterates are measured against the certified optimum, `reference`.
    """

    def __init__(self, model: MDP, target: Target, method: str) -> None:
        self._model, self.target, self._method = model, target, method
        self.choices = Choices.of(model)
        self.reference = optimise_model(model, target, optimise) if model.discount == 1 else None
        self._pace = (0, math.inf)

    def without_doomed(self, values: Array) -> Array:
        """`values` with -inf where loss is endless, which no number of sweeps would reach."""
        if self.reference is None:
            return values
        return np.where(self.reference.values == -np.inf, -np.inf, values)

    def with_ways_out(self, pairs: Array, values: Array) -> Array:
        """Where every action is worth -inf the textbook has no advice, so take a way out."""
        if self.reference is None:
            return pairs
        lost = taken(self.choices.action_values(values), pairs) == -np.inf
        return np.where(lost & np.isfinite(self.reference.values), self.reference.policy, pairs)

    def change_to_stop_at(self, values: Array, change: float) -> float:
        """At discount 1, the change at which to look again at `values`; inf if they will do."""
        assert self.reference is not None
        rounding = self.choices.rounding(magnitude(values))
        room, error = self.target.aim - self.reference.bound, self._errors(values).max()
        if error <= max(room, 0.0):
            return math.inf
        return max(rounding, change * min(0.5, room / error))

    def check_reach(self, values: Array, least: float, greatest: float) -> None:
        """Raise if the optimum is sure to be so large that rounding exceeds the tolerance."""
        choices = self.choices
        if self.reference is None and choices.horizon < math.inf:
            if self._model.outcomes.ended_in.size:
                least, greatest = min(least, 0.0), max(greatest, 0.0)
            ahead = choices.discount / (1 - choices.discount)
            size = max(values.max() + least * ahead, -(values.min() + greatest * ahead), 0.0)
            self.target.check(choices.rounding(size) * choices.horizon)

    def is_stuck(self, values: Array, change: float, sweeps: int) -> bool:
        """Whether the pace since the last check would take a billion sweeps."""
        then, before = self._pace
        if sweeps < 2 * then + 2 * self.choices.n + 1000:
            return False
        distance = change if self.reference is None else self._errors(values).mean()
        self._pace = (sweeps, distance)
        return not distance < before * math.exp(-20 * (sweeps - then) / _MOST_SWEEPS)

    def verdict(self, values: Array, current: Array | None = None) -> tuple[Array, float]:
        """The policy's pairs and the error bound, for the values at which an iteration stopped."""
        choices, aim = self.choices, self.target.aim
        if self.reference is None:
            policy = greedy_pairs(choices, values, current)
            bound = error_bound(choices, values, policy, aim)
            floor = choices.rounding(magnitude(values)) * choices.horizon
            if bound > max(aim, min(floor * choices.horizon, 1e6 * floor), 16 * floor):
                raise ConvergenceError(
                    f"{self._method} would need over {_MOST_SWEEPS:.0e} sweeps at discount "
                    f"{choices.discount}: use solve"
                )
            return policy, self.target.check(bound)
        errors = self._errors(values)
        if errors.max() > max(aim, 16 * self.reference.bound):
            state = int(errors.argmax())
            raise ConvergenceError(
                f"at discount 1, {self._method} settles on a wrong answer here, or as good as "
                f"never settles: it gives state {self._model.state_labels[state]!r} the value "
                f"{values[state]:.9g}, and the optimum is {self.reference.values[state]:.9g}. "
                "Use solve"
            )
        return self.reference.policy, self.target.check(errors.max() + self.reference.bound)

    def _errors(self, values: Array) -> Array:
        assert self.reference is not None
        best = self.reference.values
        with np.errstate(invalid="ignore"):
            return np.where(values == best, 0.0, np.nan_to_num(np.abs(values - best), nan=np.inf))


def unconverged(values: Array, model: MDP) -> tuple[TabularPolicy, float]:
    """The greedy policy of any `values`, and whatever bound one backup can prove."""
    if model.discount == 1:
        return greedy_policy(values, model), math.inf
    pairs = greedy_pairs(choices := Choices.of(model), values)
    return policy_of(pairs, model), float(error_bound(choices, values, pairs, math.inf))
