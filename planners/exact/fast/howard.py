"""Policy iteration with exact evaluation, which needs few rounds however slowly a model mixes."""

import hashlib
from collections.abc import Callable

import numpy as np

from mdp.chains.band import Band, Numbering, narrow_numbering
from mdp.chains.linear import LinearSystem
from mdp.outcomes import Array
from planners.exact.choices import Choices, taken
from planners.exact.fast.search import Search
from planners.exact.undiscounted.graphs import made_proper

_SWEEPS_A_SOLVE, _SMALL_FLOPS = 8, 3e6
_BANDED_ROUNDS = 60


def cheap_band(choices: Choices) -> Numbering | None:
    """A numbering under which evaluating any policy costs only a few sweeps, if one is found."""
    flops = _SWEEPS_A_SOLVE * choices.successors.size + _SMALL_FLOPS
    width = int((flops / choices.n) ** 0.5)
    numbering = narrow_numbering(choices.indptr[choices.first], choices.successors, width)
    return numbering if numbering.width <= width else None


def banded_policy_iteration(search: Search, numbering: Numbering) -> None:
    """Give up after a while: along a corridor, news may travel only one state a round."""
    choices = search.choices
    band, never = Band(numbering, choices.discount), np.zeros(choices.n)

    def evaluate(policy: Array) -> Array:
        band.factor(policy, choices.indptr, choices.successors, choices.probabilities, never)
        return band.solve(taken(choices.rewards, policy))

    _iterate(search, evaluate, _BANDED_ROUNDS)


def sparse_policy_iteration(search: Search) -> None:
    """The last resort, which always finishes: every round improves on all before it."""
    choices = search.choices

    def evaluate(policy: Array) -> Array:
        chain = choices.chain(policy)
        return LinearSystem(chain, choices.discount).solve(chain.rewards, guess=search.values())

    _iterate(search, evaluate, np.inf)


def _iterate(search: Search, evaluate: Callable[[Array], Array], most: float) -> None:
    undiscounted = search.choices.discount == 1
    seen: set[bytes] = set()
    while not search.done and len(seen) < most:
        if undiscounted and not seen:
            search.policy = made_proper(search.choices, search.policy)
        # A policy comes round again only when rounding is all that tells policies apart.
        if (digest := fingerprint(search.policy)) in seen:
            search.settle()
            return
        seen.add(digest)
        values = evaluate(search.policy)
        if not np.isfinite(values).all():
            return
        search.backup[:-1] = values
        # Undiscounted, a switch on noise could pick a tied action that barely makes progress.
        tie = search.choices.rounding(np.abs(values).max()) if undiscounted else 0.0
        search.improve(tie=tie)


def fingerprint(policy: Array) -> bytes:
    """A short stand-in for `policy`, to tell whether it has been seen before."""
    return hashlib.sha1(policy.data, usedforsecurity=False).digest()
