"""The master program of column generation, solved by the simplex method in exact arithmetic.

    maximise rewards . w    subject to    violations w <= 0,  sum(w) = 1,  w >= 0

One policy's cost may be 1e12 times another's, and a floating-point solver's tolerances would then
hide the smaller one. The program has only a row for each constraint, so it is cheap to solve in
integers. Pivots are fraction-free (Edmonds 1967): the inverse of the basis is kept as its adjugate
and determinant. Each solve starts from the last basis.
"""

from fractions import Fraction
from math import lcm

import numpy as np

from mdp._utils.arrays import Array


class MasterProgram:
    """The variables are each of k rows' slack, each row's excess, and then each policy's weight.

    Args:
        units: (k,) The size of each constraint. Phase one minimises the sum of excess / units.
    """

    def __init__(self, units: Array) -> None:
        self._k = k = len(units)
        # A column has its entries in the k rows and in sum(w), then its coefficient in the
        # objectives of phases one and two. It is multiplied by its scale, to make them integers.
        self._columns, self._scales = np.zeros((k + 3, 0), object), np.zeros(0, object)
        for row in np.eye(k):
            self._append([*row, 0, 0, 0])
        for row, unit in zip(np.eye(k), units, strict=True):
            self._append([*-row, 0, -1 / unit, 0])
        self._basis = np.arange(k + 1)
        self._adjugate, self._determinant = np.eye(k + 1, dtype=int).astype(object), 1

    def __len__(self) -> int:
        return len(self._scales) - 2 * self._k

    def add(self, reward: float, violations: Array) -> None:
        """Add a policy, with its total reward and the amount by which it exceeds each limit."""
        k = self._k
        self._append([*violations, 1, 0, reward])
        if len(self) == 1:
            self._pivot(2 * k, k)
            for row in range(k):
                self._pivot(row + k * bool(violations[row] > 0), row)

    @property
    def is_feasible(self) -> bool:
        """Whether the current mixture meets every limit."""
        return not any(self._adjugate[self._excess_rows(), -1])

    def minimize_excess(self) -> tuple[Array, Array]:
        """Phase one: the weights and the Lagrange multipliers of the least infeasible mixture."""
        return self._maximize(self._columns[-2], np.arange(len(self._scales)))

    def maximize_reward(self) -> tuple[Array, Array]:
        """Phase two: the weights and multipliers of the best mixture. It must be feasible."""
        k = self._k
        for row in self._excess_rows():
            self._pivot(self._basis[row] - k, row)
        return self._maximize(self._columns[-1], np.r_[:k, 2 * k : len(self._scales)])

    def _maximize(self, objective: Array, allowed: Array) -> tuple[Array, Array]:
        k, degenerate = self._k, False
        while True:
            duals = objective[self._basis] @ self._adjugate
            gains = objective[allowed] * self._determinant - duals @ self._columns[:-2, allowed]
            if not (improving := gains > 0).any():
                break
            # After a pivot that gained nothing, Bland's rule prevents cycling.
            rates = gains[improving] * max(self._scales) // self._scales[allowed[improving]]
            entering = allowed[improving][0 if degenerate else rates.argmax()]
            direction = self._adjugate @ self._columns[:-2, entering]
            solution = self._adjugate.T[-1]
            step, _, row = min(
                (Fraction(solution[row], direction[row]), self._basis[row], row)
                for row in np.flatnonzero(direction > 0)
            )
            self._pivot(entering, int(row))
            degenerate = step == 0
        variables = np.zeros(len(self._scales), object)
        variables[self._basis] = self._adjugate[:, -1] * self._scales[self._basis]
        weights, multipliers = variables[2 * k :], duals[:k]
        return (
            (weights / self._determinant).astype(float),
            (multipliers / self._determinant).astype(float),
        )

    def _pivot(self, entering: int, row: int) -> None:
        direction = self._adjugate @ self._columns[:-2, entering]
        pivot, pivot_row = direction[row], self._adjugate[row]
        adjugate = (self._adjugate * pivot - np.outer(direction, pivot_row)) // self._determinant
        adjugate[row] = pivot_row
        self._adjugate, self._determinant = adjugate if pivot > 0 else -adjugate, abs(pivot)
        self._basis[row] = entering

    def _excess_rows(self) -> Array:
        return np.flatnonzero((self._basis >= self._k) & (self._basis < 2 * self._k))

    def _append(self, column: list[float]) -> None:
        fractions = [Fraction(entry) for entry in column]
        scale = lcm(*(entry.denominator for entry in fractions))
        integers = np.array([int(entry * scale) for entry in fractions], object)
        self._columns = np.column_stack([self._columns, integers])
        self._scales = np.append(self._scales, np.array([scale], object))
