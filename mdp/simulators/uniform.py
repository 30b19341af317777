"""A uniform draw that has no value yet: an interval, which splits when it is compared."""

from __future__ import annotations

import math
import numbers
import operator
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from mdp.simulators.scripts import MAX_BRANCHES, Script, Unlisted

# Chances that add up to 0.9999999999999999 leave no outcome over.
_SLIVER = 1e-15
_COMPARISONS = (np.less, np.less_equal, np.greater, np.greater_equal)
_ARITHMETIC: dict[Any, Callable[..., Any]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.true_divide: operator.truediv,
    np.negative: operator.neg,
    np.absolute: operator.abs,
    np.floor: lambda draw: np.float64(math.floor(draw)),
    np.ceil: lambda draw: np.float64(math.ceil(draw)),
}


class Interval:
    """What is known so far of one draw from 0 to 1."""

    def __init__(self, script: Script) -> None:
        script.count_draw()
        self._script, self._run = script, script.taken
        self.low, self.high = 0.0, 1.0

    def split(self, cuts: list[float]) -> float:
        """Narrow to one side of each of these rising cuts, and return a point inside."""
        if self._run is not self._script.taken:
            raise Unlisted("uses a number that random() or uniform() drew at an earlier step")
        edges = [self.low]
        for cut in cuts:
            if edges[-1] * (1 + _SLIVER) < cut < self.high * (1 - _SLIVER):
                edges.append(cut)
        if len(edges) > 1:
            edges.append(self.high)
            piece = self._script.weighted(list(map(operator.sub, edges[1:], edges)))
            self.low, self.high = edges[piece : piece + 2]
        return (self.low + self.high) / 2


class Uniform:
    """`offset + scale * u`, for a draw u. Whatever needs more than comparisons is refused."""

    def __init__(self, interval: Interval, offset: float = 0.0, scale: float = 1.0) -> None:
        self._interval, self._offset, self._scale = interval, offset, scale

    def _among(self, thresholds: Any) -> float:
        """A value that compares with each of the thresholds as the draw does."""
        cuts = sorted((float(each) - self._offset) / self._scale for each in thresholds)
        return self._offset + self._scale * self._interval.split(cuts)

    def _compared(self, other: Any, below: bool) -> Any:
        if np.ndim(other):
            return self.__array_ufunc__(np.less if below else np.greater, "__call__", self, other)
        return (self._among([other]) < float(other)) == below

    def __lt__(self, other: Any) -> Any:
        return other is not self and self._compared(other, below=True)

    def __gt__(self, other: Any) -> Any:
        return other is not self and self._compared(other, below=False)

    def __le__(self, other: Any) -> Any:
        return other is self or self < other

    def __ge__(self, other: Any) -> Any:
        return other is self or self > other

    def _mapped(self, factor: Any, shift: Any) -> Any:
        if not isinstance(factor, numbers.Real) or not isinstance(shift, numbers.Real):
            self._refuse()
        offset, scale = self._offset * float(factor) + float(shift), self._scale * float(factor)
        return Uniform(self._interval, offset, scale) if scale else offset

    def __add__(self, other: Any) -> Any:
        return self._mapped(1, other)

    def __mul__(self, other: Any) -> Any:
        return self._mapped(other, 0)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Any:
        return self._mapped(-1, 0)

    def __sub__(self, other: Any) -> Any:
        return self._mapped(1, -other)

    def __rsub__(self, other: Any) -> Any:
        return self._mapped(-1, other)

    def __truediv__(self, other: Any) -> Any:
        return self._mapped(1 / other, 0)

    def __abs__(self) -> Any:
        return -self if self < 0 else self

    def __floor__(self) -> int:
        if abs(self._scale) > MAX_BRANCHES:
            raise Unlisted(f"draws one of {abs(self._scale):,.0f} values")
        least, most = sorted((self._offset, self._offset + self._scale))
        return math.floor(self._among(range(math.ceil(least), math.ceil(most))))

    def __ceil__(self) -> int:
        return math.floor(self) + 1

    def __int__(self) -> int:
        whole = math.floor(self)
        return whole + (whole < 0)

    def __floordiv__(self, other: Any) -> float:
        return float(math.floor(self / other))

    def __round__(self, digits: int | None = None) -> Any:
        if digits is None:
            return math.floor(self + 0.5)
        return round(round(self * 10**digits) / 10**digits, digits)

    def item(self) -> Uniform:
        return self

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        others = [np.asarray(each) for each in inputs if each is not self]
        if method != "__call__" or options or any(each.dtype.hasobject for each in others):
            self._refuse()
        if ufunc in _COMPARISONS and others:
            value = np.float64(self._among(others[0].ravel().tolist()))
            return ufunc(*(value if each is self else others[0] for each in inputs))
        if ufunc not in _ARITHMETIC or any(each.ndim for each in others):
            self._refuse()
        return _ARITHMETIC[ufunc](*(x if x is self else float(x) for x in inputs))

    def _refuse(self, *_: Any) -> NoReturn:
        raise Unlisted("uses the value of random() or uniform(), and does not only compare it")

    __float__ = __hash__ = __eq__ = __bool__ = __format__ = __repr__ = _refuse
    __pow__ = __rpow__ = __mod__ = __rmod__ = __rtruediv__ = __rfloordiv__ = _refuse
