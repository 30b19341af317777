"""Generators whose draws follow a `DrawScript`, with the interfaces of NumPy's and of Python's."""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, NoReturn

import numpy as np

from mdp.simulators.script import MAX_BRANCHES, DrawScript, NotEnumerable
from mdp.simulators.symbolic import (
    ROUNDING,
    ExponentialDraw,
    NormalDraw,
    SymbolicArray,
    SymbolicNumber,
    UniformDraw,
)


def _unsupported(name: str) -> Callable[..., NoReturn]:
    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise NotEnumerable(f"draws from `{name}`")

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
            return SymbolicNumber(UniformDraw(self._script))
        return self.uniform(0, 1, size)

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        template = self._real.uniform(low, high, size)
        return self._continuous(UniformDraw, template, low, np.subtract(high, low))

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return self._continuous(NormalDraw, self._real.normal(loc, scale, size), loc, scale)

    def standard_normal(self, size: Any = None, dtype: Any = None) -> Any:
        return self.normal(size=size)

    def exponential(self, scale: Any = 1.0, size: Any = None) -> Any:
        return self._continuous(ExponentialDraw, self._real.exponential(scale, size), 0.0, scale)

    def standard_exponential(self, size: Any = None, dtype: Any = None) -> Any:
        return self.exponential(size=size)

    def poisson(self, lam: Any = 1.0, size: Any = None) -> Any:
        return _fill(self._real.poisson(lam, size), partial(self._draw_count, "poisson"), lam)

    def geometric(self, p: Any, size: Any = None) -> Any:
        return _fill(self._real.geometric(p, size), partial(self._draw_count, "geom"), p)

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
        return _fill(self._real.binomial(n, p, size), partial(self._draw_count, "binom"), n, p)

    def hypergeometric(self, ngood: Any, nbad: Any, nsample: Any, size: Any = None) -> Any:
        template = self._real.hypergeometric(ngood, nbad, nsample, size)
        draw = partial(self._draw_count, "hypergeom")
        return _fill(template, draw, np.add(ngood, nbad), ngood, nsample)

    def multinomial(self, n: Any, pvals: Any, size: Any = None) -> Any:
        # Each category's count is binomial, given the counts of those before it.
        counts = self._real.multinomial(n, pvals, size)
        trials = np.broadcast_to(n, counts.shape[:-1])
        probabilities = np.broadcast_to(np.asarray(pvals, float), counts.shape)
        for row in np.ndindex(trials.shape):
            trials_left, mass_left = int(trials[row]), 1.0
            for category, p in enumerate(probabilities[row][:-1].tolist()):
                conditional = 1.0 if p >= mass_left - ROUNDING else p / mass_left
                counts[row][category] = count = self._draw_count("binom", trials_left, conditional)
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

    def _draw_count(self, law: str, *parameters: Any) -> int:
        """A draw from the discrete distribution that `scipy.stats` calls `law`."""
        tails = self._script.cut_tails() if law in ("poisson", "geom") else 0.0
        first, weights = _probabilities(law, tuple(map(float, parameters)), tails)
        return first + self._draw_weighted(weights)

    def _draw_uniform(self, width: int) -> int:
        self._script.count_draw()
        return self._script.choose_uniform(width)

    def _draw_weighted(self, weights: Sequence[Any]) -> int:
        self._script.count_draw()
        return self._script.choose_weighted(weights)

    def _continuous(self, kind: type[UniformDraw], template: Any, offset: Any, scale: Any) -> Any:
        def draw(offset: float, scale: float) -> Any:
            offset, scale = float(offset), float(scale)
            return SymbolicNumber(kind(self._script), offset, scale) if scale else offset

        if not isinstance(template, np.ndarray):
            return draw(offset, scale)
        return _fill(np.empty(template.shape, object), draw, offset, scale).view(SymbolicArray)


def _fill(template: Any, draw: Callable[..., Any], *parameters: Any) -> Any:
    """A draw for each entry of `template`, in its type, with the parameters broadcast."""
    if not isinstance(template, np.ndarray):
        return type(template)(draw(*parameters))
    if parameters:
        template.flat[:] = [draw(*values[1:]) for values in np.broadcast(template, *parameters)]
    else:
        template.flat[:] = [draw() for _ in range(template.size)]
    return template


@lru_cache(maxsize=1024)
def _probabilities(law: str, parameters: tuple[float, ...], tails: float) -> tuple[int, Any]:
    """The first count that is kept without the `tails`, and the probabilities from there on."""
    from scipy import stats

    distribution = getattr(stats, law)
    with np.errstate(divide="ignore"):  # Where the count is certain.
        first, last = distribution.support(*parameters)
        if tails:
            first = max(first, distribution.ppf(tails / 2, *parameters))
            last = max(first, distribution.isf(tails / 2, *parameters))
    if not first < last:
        return int(np.nan_to_num(first)), [1.0]
    if last - first >= MAX_BRANCHES:
        raise NotEnumerable(f"draws one of {last - first + 1:,.0f} values")
    return int(first), distribution.pmf(np.arange(first, last + 1), *parameters).tolist()


class _Adapter:
    """Another library's interface to the Generator `generator`, which may be scripted."""

    generator: Any

    def seed(self, seed: Any = None, *_: Any) -> None:
        if seed is not None:
            raise NotEnumerable(f"seeds a generator with {seed!r:.40}")


class LegacyAdapter(_Adapter):
    """Replaces `np.random`'s functions, and a RandomState."""

    def __getattr__(self, name: str) -> Any:
        return getattr(self.generator, "random" if name in ("ranf", "sample") else name)

    def random_sample(self, size: Any = None) -> Any:
        return self.generator.random(size)

    def rand(self, *shape: int) -> Any:
        return self.generator.random(shape or None)

    def randn(self, *shape: int) -> Any:
        return self.generator.standard_normal(shape or None)

    def randint(self, low: Any, high: Any = None, size: Any = None, dtype: Any = int) -> Any:
        return self.generator.integers(low, high, size, dtype)


class PythonAdapter(_Adapter, random.Random):
    """Replaces Python's `random`. Its other methods are written in terms of these."""

    def random(self) -> Any:
        return self.generator.random()

    def _randbelow(self, n: int) -> int:
        return int(self.generator.integers(n))

    def getrandbits(self, k: int) -> int:
        return sum(self._randbelow(2) << bit for bit in range(k))

    def gauss(self, mu: float = 0.0, sigma: float = 1.0) -> Any:
        return mu + sigma * self.generator.standard_normal()

    normalvariate = gauss

    def expovariate(self, lambd: float = 1.0) -> Any:
        return self.generator.standard_exponential() / lambd
