"""What a chain earns for each step in the long run."""

import numpy as np

from mdp.chains.chain import Chain
from mdp.chains.linear import LinearSystem
from mdp.outcomes import Array


def gain_and_bias(chain: Chain) -> tuple[Array, Array]:
    """The g and h with g = P g, g + h = r + P h, and h averaging 0 in the long run.

    The chain is cut into excursions at one state of each closed class. A long-run mean is then an
    excursion's total over its length, whatever the period and however many classes there are.
    """
    anchors = _busiest_states(chain)
    system = LinearSystem(chain.ending_at(anchors), 1.0)
    lengths = system.solve(np.ones(len(chain)))

    def long_run_mean(amounts: Array) -> Array:
        of_class = np.where(anchors, system.solve(amounts) / lengths, 0.0)
        if anchors.sum() == 1 and not chain.ending.any():
            return np.full(len(chain), of_class.sum())
        return system.solve(chain.moves @ of_class)

    gain = long_run_mean(chain.rewards)
    relative = system.solve(chain.rewards - gain)
    return gain, relative - long_run_mean(relative)


def _busiest_states(chain: Chain) -> Array:
    """A much-visited state of each closed class. Excursions from a rare one are too long."""
    anchors = np.zeros(len(chain), dtype=bool)
    closed = np.flatnonzero(chain.classes >= 0)
    if closed.size:
        system = LinearSystem(chain.within(chain.classes >= 0), 1 - 1e-6)
        visits = system.solve(np.ones(closed.size), transposed=True)
        by_visits = closed[np.argsort(-visits, kind="stable")]
        anchors[by_visits[np.unique(chain.classes[by_visits], return_index=True)[1]]] = True
    return anchors
