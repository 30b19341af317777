"""Enumerating every way in which an env's draws from `np_random` can fall.

The draws of one step form a tree, with a branch for each value of each draw. The step is run once
for each leaf, depth first, with a `ScriptedGenerator` in place of `np_random`. A `DrawScript` says
which branches to take, and multiplies their probabilities.

`random()` and `uniform()` have infinitely many values, but most envs only compare the value with a
threshold. They return a `SymbolicUniform`, which branches when it is compared.
"""

from __future__ import annotations

import math
import numbers
import operator
import random
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

# The most leaves, and the greatest depth, of one step's tree.
MAX_BRANCHES = 200_000
_MAX_DRAWS = 200

# Probabilities that sum to 0.9999999999999999 must not leave a branch for the remainder.
_ROUNDING = 1e-15


class NotEnumerable(BaseException):
    """A draw has too many outcomes. It is no Exception, so an env's `except` cannot swallow it."""


class DrawScript:
    """The branches that one run takes. After the given ones, it takes the first of each draw.

    Attributes:
        taken: The branch taken at each draw so far.
        probability: The product of their probabilities.
        random_branches: If set, it picks the branches after the given ones at random.
    """

    def __init__(self) -> None:
        self.random_branches: random.Random | None = None
        self.start(())

    def start(self, given: Sequence[int]) -> None:
        """Begin a run that takes the `given` branches first."""
        self._given = given
        self.taken: list[int] = []
        self._widths: list[int] = []
        self.probability, self._n_draws = 1.0, 0

    def count_draw(self) -> None:
        self._n_draws += 1
        if self._n_draws > _MAX_DRAWS:
            raise NotEnumerable(f"draws over {_MAX_DRAWS} numbers, as rejection sampling can")

    def choose_uniform(self, width: int) -> int:
        """One of `width` equally likely branches."""
        branch = self._next_branch(width)
        self.probability /= width
        return branch

    def choose_weighted(self, weights: Sequence[float]) -> int:
        """A branch whose probability is proportional to its weight."""
        possible = [branch for branch, weight in enumerate(weights) if weight > 0]
        branch = possible[self._next_branch(len(possible))]
        self.probability *= weights[branch] / math.fsum(weights)
        return branch

    def next_run(self) -> list[int] | None:
        """The branches to give the next run in depth-first order, or None after the last."""
        for depth in reversed(range(len(self.taken))):
            if self.taken[depth] + 1 < self._widths[depth]:
                return [*self.taken[:depth], self.taken[depth] + 1]
        return None

    def leaf_estimate(self) -> int:
        """With `random_branches`, an unbiased estimate of the number of leaves (Knuth, 1975)."""
        return math.prod(self._widths)

    def _next_branch(self, width: int) -> int:
        if width == 1:
            return 0
        if width > MAX_BRANCHES:
            raise NotEnumerable(f"draws one of {width:,} values")
        depth = len(self.taken)
        if depth < len(self._given):
            # Only an env that is not repeatable overruns. Its probabilities then fail to sum to 1.
            branch = min(self._given[depth], width - 1)
        else:
            branch = self.random_branches.randrange(width) if self.random_branches else 0
        self.taken.append(branch)
        self._widths.append(width)
        return branch


def _unsupported(name: str) -> Callable[..., NoReturn]:
    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise NotEnumerable(f"draws from np_random.{name}")

    return refuse


# A subclass of Generator, for envs that check the type, in which every public method raises.
_RefusingGenerator: Any = type(
    "_RefusingGenerator",
    (np.random.Generator,),
    {name: _unsupported(name) for name in dir(np.random.Generator) if not name.startswith("_")}
    | {"bit_generator": property(_unsupported("bit_generator"))},
)


class ScriptedGenerator(_RefusingGenerator):  # type: ignore[misc]
    """A NumPy Generator whose draws follow a script. Other distributions raise NotEnumerable.

    Each method first calls a real generator. That checks the arguments, and gives a template with
    the result's shape and type.
    """

    def __init__(self, script: DrawScript) -> None:
        super().__init__(np.random.PCG64(0))
        self._script, self._real = script, np.random.default_rng(0)

    def __repr__(self) -> str:
        return "ScriptedGenerator()"

    def random(self, size: Any = None, dtype: Any = None, out: Any = None) -> Any:
        if out is not None:
            raise NotEnumerable("draws from np_random.random into an array")
        if size is None:
            return SymbolicUniform(_UnitDraw(self._script))
        return self.uniform(0, 1, size)

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        def draw(low: float, high: float) -> Any:
            return self.random() * (high - low) + low

        template = self._real.uniform(low, high, size)
        if not isinstance(template, np.ndarray):
            return draw(low, high)
        return _fill(np.empty(template.shape, object), draw, low, high)

    def integers(
        self,
        low: Any,
        high: Any = None,
        size: Any = None,
        dtype: Any = np.int64,
        endpoint: bool = False,
    ) -> Any:
        def draw(low: int, high: int) -> int:
            return int(low) + self._draw_uniform(int(high) - int(low) + endpoint)

        template = self._real.integers(low, high, size, dtype, endpoint)
        return _fill(template, draw, *((0, low) if high is None else (low, high)))

    def binomial(self, n: Any, p: Any, size: Any = None) -> Any:
        return _fill(self._real.binomial(n, p, size), self._draw_binomial, n, p)

    def hypergeometric(self, ngood: Any, nbad: Any, nsample: Any, size: Any = None) -> Any:
        def draw(good: int, bad: int, taken: int) -> int:
            ways = math.comb(good + bad, taken)
            counts = (math.comb(good, k) * math.comb(bad, taken - k) for k in range(taken + 1))
            return self._draw_weighted([count / ways for count in counts])

        template = self._real.hypergeometric(ngood, nbad, nsample, size)
        return _fill(template, draw, ngood, nbad, nsample)

    def multinomial(self, n: Any, pvals: Any, size: Any = None) -> Any:
        # Each category's count is binomial, given the counts of those before it.
        counts = self._real.multinomial(n, pvals, size)
        trials = np.broadcast_to(n, counts.shape[:-1])
        probabilities = np.broadcast_to(np.asarray(pvals, float), counts.shape)
        for row in np.ndindex(trials.shape):
            trials_left, mass_left = int(trials[row]), 1.0
            for category, p in enumerate(probabilities[row][:-1].tolist()):
                conditional = 1.0 if p >= mass_left - _ROUNDING else p / mass_left
                counts[row][category] = count = self._draw_binomial(trials_left, conditional)
                trials_left, mass_left = trials_left - count, mass_left - p
            counts[row][-1] = trials_left
        return counts

    def choice(
        self,
        a: Any,
        size: Any = None,
        replace: bool = True,
        p: Any = None,
        axis: int = 0,
        shuffle: bool = True,
    ) -> Any:
        if not replace and not shuffle:
            raise NotEnumerable("draws from np_random.choice with shuffle=False")
        items = np.asarray(a)
        n = items.shape[axis] if items.ndim else int(items)
        nothing_to_check = size is None and p is None and n > 0
        template = 0 if nothing_to_check else self._real.choice(n, size, replace, p)
        weights = None if p is None else np.asarray(p, float).tolist()
        if weights is None and not replace:
            weights = [1.0] * n
        elif weights is None and items.ndim == 1 and items.dtype.kind in "biuU":
            # Equal items, such as a deck's tens, need only one branch between them.
            counts = Counter(values := items.tolist())
            weights = [counts.pop(value, 0) for value in values]

        def draw() -> int:
            index = self._draw_uniform(n) if weights is None else self._draw_weighted(weights)
            if weights is not None and not replace:
                weights[index] = 0.0
            return index

        indices = _fill(template, draw)
        return items.take(indices, axis) if items.ndim else indices

    def permutation(self, x: Any, axis: int = 0) -> Any:
        items = np.arange(x) if isinstance(x, int | np.integer) else np.asarray(x)
        return items.take(self._draw_order(items.shape[axis]), axis)

    def shuffle(self, x: Any, axis: int = 0) -> None:
        if isinstance(x, np.ndarray):
            x[...] = self.permutation(x, axis)
        else:
            for index, item in enumerate([x[i] for i in self._draw_order(len(x))]):
                x[index] = item

    def _draw_order(self, n: int) -> list[int]:
        remaining = list(range(n))
        return [remaining.pop(self._draw_uniform(len(remaining))) for _ in range(n)]

    def _draw_binomial(self, n: int, p: float) -> int:
        if n == 1:
            return self._draw_weighted([1 - p, p])
        from scipy.stats import binom

        return self._draw_weighted(binom.pmf(np.arange(int(n) + 1), int(n), p).tolist())

    def _draw_uniform(self, width: int) -> int:
        self._script.count_draw()
        return self._script.choose_uniform(width)

    def _draw_weighted(self, weights: list[Any]) -> int:
        self._script.count_draw()
        return self._script.choose_weighted(weights)


def _fill(template: Any, draw: Callable[..., Any], *parameters: Any) -> Any:
    """A draw for each entry of `template`, in its type, with the parameters broadcast."""
    if not isinstance(template, np.ndarray):
        return type(template)(draw(*parameters))
    arrays = [np.broadcast_to(parameter, template.shape) for parameter in parameters]
    for index in np.ndindex(template.shape):
        template[index] = draw(*(array[index].item() for array in arrays))
    return template


class _UnitDraw:
    """A uniform draw from 0 to 1, of which it is known only that it lies from `low` to `high`."""

    def __init__(self, script: DrawScript) -> None:
        script.count_draw()
        self._script, self._run = script, script.taken
        self.low, self.high = 0.0, 1.0

    def split(self, thresholds: list[float]) -> float:
        """Branch on the pieces between ascending thresholds, and return the chosen one's middle."""
        if self._run is not self._script.taken:
            raise NotEnumerable("uses a number that random() or uniform() drew at an earlier step")
        edges = [self.low]
        for threshold in thresholds:
            if edges[-1] * (1 + _ROUNDING) < threshold < self.high * (1 - _ROUNDING):
                edges.append(threshold)
        if len(edges) > 1:
            edges.append(self.high)
            piece = self._script.choose_weighted(list(map(operator.sub, edges[1:], edges)))
            self.low, self.high = edges[piece : piece + 2]
        return (self.low + self.high) / 2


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


class SymbolicUniform:
    """The number `offset + scale * u`, for a uniform draw u that has no value yet.

    It can be shifted, scaled, compared and rounded. Any other use raises NotEnumerable.
    """

    def __init__(self, draw: _UnitDraw, offset: float = 0.0, scale: float = 1.0) -> None:
        self._draw, self._offset, self._scale = draw, offset, scale

    def _representative(self, thresholds: Any) -> float:
        """Branch, and return a value that compares with each threshold as this number does."""
        on_unit_scale = sorted((float(each) - self._offset) / self._scale for each in thresholds)
        return self._offset + self._scale * self._draw.split(on_unit_scale)

    def _compare(self, other: Any, below: bool) -> Any:
        if np.ndim(other):
            return self.__array_ufunc__(np.less if below else np.greater, "__call__", self, other)
        return (self._representative([other]) < float(other)) == below

    def __lt__(self, other: Any) -> Any:
        return other is not self and self._compare(other, below=True)

    def __gt__(self, other: Any) -> Any:
        return other is not self and self._compare(other, below=False)

    def __le__(self, other: Any) -> Any:
        return other is self or self < other

    def __ge__(self, other: Any) -> Any:
        return other is self or self > other

    def _affine(self, factor: Any, shift: Any) -> Any:
        if not isinstance(factor, numbers.Real) or not isinstance(shift, numbers.Real):
            self._refuse()
        offset, scale = self._offset * float(factor) + float(shift), self._scale * float(factor)
        return SymbolicUniform(self._draw, offset, scale) if scale else offset

    def __add__(self, other: Any) -> Any:
        return self._affine(1, other)

    def __mul__(self, other: Any) -> Any:
        return self._affine(other, 0)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Any:
        return self._affine(-1, 0)

    def __sub__(self, other: Any) -> Any:
        return self._affine(1, -other)

    def __rsub__(self, other: Any) -> Any:
        return self._affine(-1, other)

    def __truediv__(self, other: Any) -> Any:
        return self._affine(1 / other, 0)

    def __abs__(self) -> Any:
        return -self if self < 0 else self

    def __floor__(self) -> int:
        if abs(self._scale) > MAX_BRANCHES:
            raise NotEnumerable(f"draws one of {abs(self._scale):,.0f} values")
        low, high = sorted((self._offset, self._offset + self._scale))
        return math.floor(self._representative(range(math.ceil(low), math.ceil(high))))

    def __ceil__(self) -> int:
        return math.floor(self) + 1

    def __int__(self) -> int:
        floor = math.floor(self)
        return floor + (floor < 0)

    def __floordiv__(self, other: Any) -> float:
        return float(math.floor(self / other))

    def __round__(self, digits: int | None = None) -> Any:
        if digits is None:
            return math.floor(self + 0.5)
        return round(round(self * 10**digits) / 10**digits, digits)

    def item(self) -> SymbolicUniform:
        return self

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        others = [np.asarray(each) for each in inputs if each is not self]
        if method != "__call__" or options or any(each.dtype.hasobject for each in others):
            self._refuse()
        if ufunc in _COMPARISONS and others:
            value = np.float64(self._representative(others[0].ravel().tolist()))
            return ufunc(*(value if each is self else others[0] for each in inputs))
        if ufunc not in _ARITHMETIC or any(each.ndim for each in others):
            self._refuse()
        return _ARITHMETIC[ufunc](*(each if each is self else float(each) for each in inputs))

    def _refuse(self, *_: Any) -> NoReturn:
        raise NotEnumerable("uses the value of random() or uniform(), and does not only compare it")

    __float__ = __hash__ = __eq__ = __bool__ = __format__ = __repr__ = _refuse
    __pow__ = __rpow__ = __mod__ = __rmod__ = __rtruediv__ = __rfloordiv__ = _refuse
