"""A stand-in for `np_random` whose draws follow a script."""

import math
from collections import Counter
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from mdp.simulators.scripts import Script, Unlisted
from mdp.simulators.uniform import Interval, Uniform


def _refusal(name: str) -> Callable[..., NoReturn]:
    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise Unlisted(f"draws from np_random.{name}")

    return refuse


# It is a Generator to whoever checks, and inherits no way to draw.
_Refusing: Any = type(
    "_Refusing",
    (np.random.Generator,),
    {name: _refusal(name) for name in dir(np.random.Generator) if not name.startswith("_")}
    | {"bit_generator": property(_refusal("bit_generator"))},
)


class StandIn(_Refusing):  # type: ignore[misc]
    """The draws that have finitely many outcomes, or that are only compared.

    A real generator is asked first, which checks the arguments and shows the result's form.
    """

    def __init__(self, script: Script) -> None:
        super().__init__(np.random.PCG64(0))
        self._script, self._real = script, np.random.default_rng(0)

    def __repr__(self) -> str:
        return "StandIn()"

    def random(self, size: Any = None, dtype: Any = None, out: Any = None) -> Any:
        if out is not None:
            raise Unlisted("draws from np_random.random into an array")
        return Uniform(Interval(self._script)) if size is None else self.uniform(0, 1, size)

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        def one(low: float, high: float) -> Any:
            return self.random() * (high - low) + low

        form = self._real.uniform(low, high, size)
        if not isinstance(form, np.ndarray):
            return one(low, high)
        return self._each(np.empty(form.shape, object), one, low, high)

    def integers(
        self,
        low: Any,
        high: Any = None,
        size: Any = None,
        dtype: Any = np.int64,
        endpoint: bool = False,
    ) -> Any:
        def one(low: int, high: int) -> int:
            return int(low) + self._pick(int(high) - int(low) + endpoint)

        form = self._real.integers(low, high, size, dtype, endpoint)
        return self._each(form, one, *((0, low) if high is None else (low, high)))

    def binomial(self, n: Any, p: Any, size: Any = None) -> Any:
        return self._each(self._real.binomial(n, p, size), self._successes, n, p)

    def hypergeometric(self, ngood: Any, nbad: Any, nsample: Any, size: Any = None) -> Any:
        def one(good: int, bad: int, taken: int) -> int:
            ways = math.comb(good + bad, taken)
            counts = (math.comb(good, k) * math.comb(bad, taken - k) for k in range(taken + 1))
            return self._weighted([count / ways for count in counts])

        form = self._real.hypergeometric(ngood, nbad, nsample, size)
        return self._each(form, one, ngood, nbad, nsample)

    def multinomial(self, n: Any, pvals: Any, size: Any = None) -> Any:
        counts = self._real.multinomial(n, pvals, size)
        trials = np.broadcast_to(n, counts.shape[:-1])
        chances = np.broadcast_to(np.asarray(pvals, float), counts.shape)
        for row in np.ndindex(trials.shape):
            left, rest = int(trials[row]), 1.0
            for kind, chance in enumerate(chances[row][:-1].tolist()):
                share = 1.0 if chance >= rest - 1e-15 else chance / rest
                counts[row][kind] = drawn = self._successes(left, share)
                left, rest = left - drawn, rest - chance
            counts[row][-1] = left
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
            raise Unlisted("draws from np_random.choice with shuffle=False")
        items = np.asarray(a)
        n = items.shape[axis] if items.ndim else int(items)
        plain = size is None and p is None and n > 0
        form = 0 if plain else self._real.choice(n, size, replace, p)
        weights = None if p is None else np.asarray(p, float).tolist()
        if weights is None and not replace:
            weights = [1.0] * n
        elif weights is None and items.ndim == 1 and items.dtype.kind in "biuU":
            # Equal items, such as a deck's tens, need only one branch between them.
            counts = Counter(listed := items.tolist())
            weights = [counts.pop(item, 0) for item in listed]

        def one() -> int:
            place = self._pick(n) if weights is None else self._weighted(weights)
            if weights is not None and not replace:
                weights[place] = 0.0
            return place

        places = self._each(form, one)
        return items.take(places, axis) if items.ndim else places

    def permutation(self, x: Any, axis: int = 0) -> Any:
        items = np.arange(x) if isinstance(x, int | np.integer) else np.asarray(x)
        return items.take(self._order(items.shape[axis]), axis)

    def shuffle(self, x: Any, axis: int = 0) -> None:
        if isinstance(x, np.ndarray):
            x[...] = self.permutation(x, axis)
        else:
            for place, item in enumerate([x[i] for i in self._order(len(x))]):
                x[place] = item

    def _order(self, n: int) -> list[int]:
        left = list(range(n))
        return [left.pop(self._pick(len(left))) for _ in range(n)]

    def _successes(self, n: int, p: float) -> int:
        if n == 1:
            return self._weighted([1 - p, p])
        from scipy.stats import binom

        return self._weighted(binom.pmf(np.arange(int(n) + 1), int(n), p).tolist())

    def _pick(self, width: int) -> int:
        self._script.count_draw()
        return self._script.pick(width)

    def _weighted(self, weights: list[Any]) -> int:
        self._script.count_draw()
        return self._script.weighted(weights)

    @staticmethod
    def _each(form: Any, draw: Callable[..., Any], *parameters: Any) -> Any:
        """A draw for each entry of `form`, in its type."""
        if not isinstance(form, np.ndarray):
            return type(form)(draw(*parameters))
        spread = [np.broadcast_to(each, form.shape) for each in parameters]
        for place in np.ndindex(form.shape):
            form[place] = draw(*(each[place].item() for each in spread))
        return form
