"""Policy iteration with exact evaluation, which needs few rounds however slowly a model mixes."""

from mdp.chains.band import Band, Numbering, numbering_within
from mdp.chains.linear import LinearSystem
from mdp.outcomes import Array
from planners.exact.choices import Choices, fingerprint, magnitude, taken
from planners.exact.fast.search import Search
from planners.exact.undiscounted.graphs import made_proper

_SWEEPS_A_SOLVE, _SMALL_FLOPS = 8, 5e6


def cheap_band(choices: Choices) -> Numbering | None:
    """A numbering under which evaluating any policy costs only a few sweeps, if one is found."""
    flops = _SWEEPS_A_SOLVE * choices.successors.size + _SMALL_FLOPS
    width = int((flops / choices.n) ** 0.5)
    return numbering_within(choices.indptr[choices.first], choices.successors, width)


class PolicyIteration:
    """Rounds of evaluation and improvement: along a band if there is a `numbering`."""

    def __init__(self, search: Search, numbering: Numbering | None) -> None:
        self._search = search
        self._band = Band(numbering, search.choices.discount) if numbering else None
        self._seen: set[bytes] = set()
        self.name = "banded policy iteration" if numbering else "policy iteration"

    def run(self, rounds: float) -> None:
        """Stop sooner if the search is done."""
        search, choices = self._search, self._search.choices
        if choices.discount == 1 and not search.done:
            search.policy = made_proper(choices, search.policy)
        seen, end = self._seen, len(self._seen) + rounds
        while not search.done and len(seen) < end:
            # A policy comes round again only when rounding is all that tells policies apart.
            if (digest := fingerprint(search.policy)) in seen:
                search.settle()
                return
            seen.add(digest)
            search.backup[:-1] = values = self._evaluate(search.policy)
            # Undiscounted, a switch on noise could pick a tied action that barely makes progress.
            search.improve(
                tie=choices.rounding(magnitude(values)) if choices.discount == 1 else 0.0
            )

    def _evaluate(self, policy: Array) -> Array:
        choices = self._search.choices
        if self._band is None:
            chain = choices.chain(policy)
            system = LinearSystem(chain, choices.discount)
            values = system.solve(chain.rewards, guess=self._search.values())
            return values
        self._band.factor(policy, choices.indptr, choices.successors, choices.probabilities)
        return self._band.solve(taken(choices.rewards, policy))
