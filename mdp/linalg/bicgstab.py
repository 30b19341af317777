"""Van der Vorst's BiCGSTAB, which finds and removes the few slow modes of a preconditioner."""

from collections.abc import Callable, Iterator

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.kernels import kernel_with

Step = Callable[[Array], tuple[Array, Array]]
"""Gives a rough solution for a right-hand side, and the matrix times that solution."""

_LEAST_COSINE = 0.7
_ALL_BUT_SIGN = 2**63 - 1
_vector_kernel = kernel_with(_nrt=False, fastmath={"contract", "reassoc"})


def bicgstab(precondition: Step, x: Array, residual: Array) -> Iterator[float]:
    """Improve `x` and its `residual` in place, until the method breaks down.

    Yields the residual's largest size after each step. It may rise on the way.
    """
    # The usual shadow, the residual alone, is blind to most states if the residual is sparse.
    shadow = residual + np.sqrt(dot(residual, residual) / x.size) * np.random.default_rng(0).random(
        x.size
    )
    direction, rho = residual.copy(), dot(shadow, residual)
    while True:
        step, image = precondition(direction)
        if not (rho and (slope := dot(shadow, image))):
            return
        length, largest = _advance(x, residual, rho / slope, step, image)
        yield largest

        step, second = precondition(residual)
        if not (size := dot(second, second) ** 0.5) > 0 < length:
            return
        # Sleijpen and van der Vorst's safeguard: on a cycle the best step is near 0, and stalls.
        cosine = dot(second, residual) / size / length
        omega = float(np.copysign(max(abs(cosine), _LEAST_COSINE), cosine)) * length / size
        yield _advance(x, residual, omega, step, second)[1]

        rho = dot(shadow, residual)
        _turn(direction, residual, rho / slope / omega, omega, image)


@_vector_kernel
def dot(a: Array, b: Array) -> float:
    """The inner product. BLAS's would wake threads that gain nothing on one vector."""
    total = 0.0
    for k in range(a.size):
        total += a[k] * b[k]
    return total


@_vector_kernel
def _advance(
    x: Array, residual: Array, distance: float, step: Array, image: Array
) -> tuple[float, float]:
    """Returns the residual's length and largest size."""
    squares, largest, bits = 0.0, 0, residual.view(np.int64)
    for k in range(x.size):
        x[k] += distance * step[k]
        residual[k] -= distance * image[k]
        squares += residual[k] * residual[k]
    for k in range(x.size):  # Sizes sort as their bits do, and integers compare many at a time.
        largest = max(largest, bits[k] & _ALL_BUT_SIGN)
    return np.sqrt(squares), np.int64(largest).view(np.float64)


@_vector_kernel
def _turn(direction: Array, residual: Array, beta: float, omega: float, image: Array) -> None:
    for k in range(direction.size):
        direction[k] = residual[k] + beta * (direction[k] - omega * image[k])
