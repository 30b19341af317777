"""Continuous random draws that have no value until the env needs one.

A uniform, normal or exponential draw has infinitely many values, but most envs only compare it,
round it or add it to the reward. A `SymbolicNumber` branches when it is compared or rounded, which
narrows the interval that its draw lies in. As a reward it counts as its mean over that interval.

Any other use fixes the draw at that mean. `Simulator` accepts this only if other values change
nothing but the reward, and that linearly.
"""

from __future__ import annotations

import functools
import math
import numbers
from collections.abc import Callable, Sequence
from itertools import pairwise
from statistics import NormalDist
from typing import Any, NoReturn

import numpy as np

from mdp.simulators.script import MAX_BRANCHES, NEGLIGIBLE, DrawScript, NotEnumerable

# Probabilities that sum to 0.9999999999999999 must not leave a branch for the remainder.
ROUNDING = 1e-15
_NORMAL = NormalDist()
USES_VALUE = (
    "uses the value of a continuous draw, other than to compare, round or add to the reward"
)


class UniformDraw:
    """A uniform draw from 0 to 1, of which it is known only that it lies from `low` to `high`."""

    low, high = 0.0, 1.0

    def __init__(self, script: DrawScript) -> None:
        script.count_draw()
        self.script, self._run = script, script.taken

    @staticmethod
    def mass(low: float, high: float) -> float:
        """The probability of an interval."""
        return high - low

    def mean(self) -> float:
        """The mean, given that the draw lies from `low` to `high`."""
        return (self.low + self.high) / 2

    def without_tails(self, tails: float) -> tuple[float, float]:
        """Finite limits that leave out at most this probability."""
        return self.low, self.high

    @property
    def is_stale(self) -> bool:
        """Whether it was drawn in an earlier move."""
        return self._run is not self.script.taken

    def bound(self) -> None:
        """Cut the tails, if the interval is infinite."""
        if math.isinf(self.high - self.low):
            tails = self.script.cut_tails() * self.mass(self.low, self.high)
            self.low, self.high = self.without_tails(tails)

    def split(self, thresholds: Sequence[float], offset: float, scale: float) -> float:
        """Branch on which thresholds `offset + scale * draw` lies between. Return such a value."""
        if self.is_stale:
            UNKNOWN.refuse()
        pieces, masses = _pieces(self.mass, self.low, self.high, thresholds, offset, scale)
        if len(pieces) > 1:
            self.low, self.high = pieces[self.script.choose_weighted(masses)]
        low, high = max(self.low, min(self.high, 0) - 2), min(self.high, max(self.low, 0) + 2)
        return offset + scale * (low + high) / 2

    def fix(self) -> float:
        """Give the draw one value: its mean, or the point that the script probes."""
        if self.is_stale:
            UNKNOWN.refuse()
        if self.low < self.high:
            value = self.mean()
            if (share := self.script.probes.get(len(self.script.fixed))) is not None:
                low, high = self.without_tails(NEGLIGIBLE * self.mass(self.low, self.high))
                value = low + share * (high - low)
            self.low = self.high = value
            self.script.fixed.append(value)
        return self.low


@functools.lru_cache(maxsize=1024)
def _pieces(
    mass: Callable[[float, float], float],
    low: float,
    high: float,
    thresholds: Sequence[float],
    offset: float,
    scale: float,
) -> tuple[list[tuple[float, float]], list[float]]:
    """The intervals into which the thresholds divide a draw's range, and their probabilities."""
    edges = [low]
    for edge in sorted((threshold - offset) / scale for threshold in thresholds):
        if edges[-1] < edge - ROUNDING * abs(edge) and edge + ROUNDING * abs(edge) < high:
            edges.append(edge)
    pieces = list(pairwise([*edges, high]))
    return pieces, [mass(*piece) for piece in pieces]


class NormalDraw(UniformDraw):
    """A standard normal draw."""

    low, high = -math.inf, math.inf

    @staticmethod
    def mass(low: float, high: float) -> float:
        if high <= 0:  # Upper tails keep their precision.
            low, high = -high, -low
        return (math.erfc(low / math.sqrt(2)) - math.erfc(high / math.sqrt(2))) / 2

    def mean(self) -> float:
        density = _NORMAL.pdf
        return (density(self.low) - density(self.high)) / self.mass(self.low, self.high)

    def without_tails(self, tails: float) -> tuple[float, float]:
        limit = -_NORMAL.inv_cdf(max(tails / 2, 5e-324))
        return max(self.low, -limit), min(self.high, limit)


class ExponentialDraw(UniformDraw):
    """An exponential draw with mean 1."""

    low, high = 0.0, math.inf

    @staticmethod
    def mass(low: float, high: float) -> float:
        return -math.exp(-low) * math.expm1(low - high)

    def mean(self) -> float:
        width = self.high - self.low
        return self.low + 1 - (width / math.expm1(width) if width < 700 else 0)

    def without_tails(self, tails: float) -> tuple[float, float]:
        return self.low, min(self.high, -math.log(max(tails, 5e-324)))


class Unknown:
    """A value that may be added to, stored or overwritten, but not read.

    It replaces a draw from an earlier step, and an attribute that is being shown to be unused.
    """

    def refuse(self, *_: Any) -> NoReturn:
        raise NotEnumerable("uses a continuous draw from an earlier step")

    def _absorb(self, *_: Any, **__: Any) -> Unknown:
        return self

    def _ignore(self, *_: Any, **__: Any) -> None:
        pass

    def __reduce__(self) -> tuple[Any, ...]:
        return Unknown, ()

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = _absorb
    __getitem__ = __array_ufunc__ = copy = _absorb
    __setitem__ = append = appendleft = extend = add = update = clear = _ignore
    __bool__ = __float__ = __hash__ = __eq__ = __lt__ = __le__ = __gt__ = __ge__ = refuse
    __iter__ = __len__ = __contains__ = __repr__ = refuse


UNKNOWN = Unknown()


def unreadable(value: Any) -> Any:
    """`value` with its contents unknown. A list keeps its length, and a record its names."""
    if type(value) is list:
        return [Unknown() for _ in value]
    if type(value) is dict and value and all(type(key) is str for key in value):
        return {key: unreadable(part) for key, part in value.items()}
    return Unknown()


class SymbolicNumber:
    """The number `offset + scale * x`, for a draw x that has no value yet."""

    def __init__(self, draw: UniformDraw, offset: float = 0.0, scale: float = 1.0) -> None:
        self._draw, self._offset, self._scale = draw, offset, scale

    def mean(self) -> float:
        draw = self._draw
        is_open = draw.low < draw.high and not draw.is_stale
        return self._offset + self._scale * (draw.mean() if is_open else draw.fix())

    def __float__(self) -> float:
        return self._offset + self._scale * self._draw.fix()

    def _compare(self, other: Any, below: bool) -> Any:
        if isinstance(other, np.ndarray | list | tuple):
            return self.__array_ufunc__(np.less if below else np.greater, "__call__", self, other)
        threshold = float(other)
        return (self._draw.split((threshold,), self._offset, self._scale) < threshold) == below

    def __lt__(self, other: Any) -> Any:
        return other is not self and self._compare(other, below=True)

    def __gt__(self, other: Any) -> Any:
        return other is not self and self._compare(other, below=False)

    def __le__(self, other: Any) -> Any:
        return other is self or self < other

    def __ge__(self, other: Any) -> Any:
        return other is self or self > other

    def __eq__(self, other: object) -> bool:
        if isinstance(other, SymbolicNumber) and other is not self:
            return float(self) == float(other)
        return other is self  # No single value has any probability.

    def _affine(self, factor: Any, shift: Any) -> Any:
        if self._draw.is_stale or Unknown in (type(factor), type(shift)):
            return UNKNOWN
        if not (isinstance(factor, _NUMBER_TYPES) and isinstance(shift, _NUMBER_TYPES)):
            return NotImplemented
        if isinstance(shift, SymbolicNumber) and shift._draw is self._draw:
            offset, scale = self._offset + shift._offset, self._scale + shift._scale
        else:
            factor, shift = float(factor), float(shift)
            if self._draw.low == self._draw.high:
                return float(self) * factor + shift
            offset, scale = self._offset * factor + shift, self._scale * factor
        return SymbolicNumber(self._draw, offset, scale) if scale else offset

    def __add__(self, other: Any) -> Any:
        return self._affine(1.0, other)

    def __mul__(self, other: Any) -> Any:
        return self._affine(other, 0)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Any:
        return self._affine(-1, 0)

    def __sub__(self, other: Any) -> Any:
        return self + -1 * other

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __truediv__(self, other: Any) -> Any:
        return self * (1 / other)

    def __abs__(self) -> Any:
        return -self if self < 0 else self

    def __floor__(self) -> int:
        self._draw.bound()
        ends = self._draw.low, self._draw.high
        low, high = sorted(self._offset + self._scale * end for end in ends)
        if high - low > MAX_BRANCHES:
            raise NotEnumerable(f"draws one of {high - low:,.0f} values")
        integers = range(math.ceil(low), math.ceil(high))
        return math.floor(self._draw.split(integers, self._offset, self._scale))

    def __ceil__(self) -> int:
        return -math.floor(-self)

    def __int__(self) -> int:
        return math.ceil(self) if self < 0 else math.floor(self)

    __trunc__ = __int__

    def __floordiv__(self, other: Any) -> float:
        return float(math.floor(self / other))

    def __round__(self, digits: int | None = None) -> Any:
        if digits is None:
            return math.floor(self + 0.5)
        return round(round(self * 10**digits) / 10**digits, digits)

    def round(self, decimals: int = 0, out: None = None) -> np.float64:
        return np.float64(round(self, decimals))

    rint = round

    def item(self) -> SymbolicNumber:
        return self

    def astype(self, dtype: Any) -> Any:
        return np.array(self, object).astype(dtype)[()]

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        other = np.asarray(inputs[inputs[0] is self]) if ufunc in _COMPARISONS else None
        if other is not None and method == "__call__" and not other.dtype.hasobject:
            # One branching serves all the thresholds.
            value = self._draw.split(tuple(other.ravel().tolist()), self._offset, self._scale)
            return ufunc(*(np.float64(value) if x is self else other for x in inputs), **options)
        return _apply(ufunc, *inputs, method=method, **options)

    def __reduce__(self) -> tuple[Any, ...]:
        return Unknown, ()  # A snapshot is restored for a later step.

    def _refuse(self, *_: Any) -> NoReturn:
        raise NotEnumerable(USES_VALUE)

    __hash__ = __format__ = __repr__ = __deepcopy__ = _refuse
    __pow__ = __rpow__ = __mod__ = __rmod__ = __rtruediv__ = __rfloordiv__ = _refuse


_NUMBER_TYPES = (float, int, SymbolicNumber, np.bool_, numbers.Real)


class SymbolicArray(np.ndarray[Any, Any]):
    """An array of symbolic numbers. A ufunc that leaves none gives an ordinary array."""

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        return _apply(ufunc, *inputs, method=method, **options)


_COMPARISONS = (np.less, np.less_equal, np.greater, np.greater_equal)
# On an array of objects, NumPy computes these with Python's operators, which keep a draw open.
_OPERATOR_UFUNCS = (
    "add subtract multiply divide floor_divide negative absolute sign floor ceil trunc minimum "
    "maximum clip less less_equal greater greater_equal"
)


def _apply(
    ufunc: Any, *inputs: Any, method: str = "__call__", out: Any = None, **options: Any
) -> Any:
    """Apply a NumPy ufunc to arguments that may have symbolic numbers in them."""
    arrays = [np.asarray(each) for each in inputs]
    if method == "__call__" and not ufunc.signature and any(x.dtype.hasobject for x in arrays):
        if ufunc is np.rint:
            ufunc = np.frompyfunc(round, 1, 1)
        elif ufunc.__name__ not in _OPERATOR_UFUNCS.split():
            arrays = [each.astype(float) for each in arrays]
    result = np.asarray(getattr(ufunc, method)(*arrays, **options))
    if result.dtype.hasobject and all(isinstance(x, numbers.Real) for x in result.flat):
        result = result.astype(float)
    if out is not None and out[0] is not None:
        out[0][...] = result
        return out[0]
    return result.view(SymbolicArray) if result.dtype.hasobject and result.ndim else result[()]
