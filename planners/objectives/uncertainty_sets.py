"""What nature may do to a model, and its best reply to given values."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from mdp._utils.arrays import Array, sparse_rows
from mdp._utils.checks import check_fraction, check_number
from mdp._utils.kernels import kernel, signed
from mdp.builders.estimated import EstimatedMDP
from mdp.errors import ConvergenceError
from mdp.linalg.sparse_chain import SparseChain
from mdp.models.arguments import read_numbers
from mdp.models.matching import by_label
from mdp.models.model import MDP


@dataclass(frozen=True)
class Nature:
    """An opponent who may move up to `budgets[pair]` of each pair's probability.

    Attributes:
        rewards: What each of the model's outcomes pays.
        least_rewards: What each pair pays when it is sent to the worst state.
        least_ending: What the worst way to end an episode is worth, or inf if there is none.
    """

    model: MDP
    budgets: Array
    rewards: Array
    least_rewards: Array
    least_ending: float
    assumptions: str

    @cached_property
    def largest_reward(self) -> float:
        return float(np.abs(self.rewards).max())

    @cached_property
    def contraction(self) -> float:
        """By how much a backup shrinks an error."""
        if self.least_ending > 0 or self.rewards.min() < 0:
            return self.model.discount
        # With nothing to lose, the end is the worst state, and each step may be sent there.
        return self.model.discount * (1 - self.budgets[self.model.available.ravel()].min())

    def reply(self, values: Array) -> "Reply":
        """Nature's best reply, at every pair, to these values of the next state."""
        model, outcomes = self.model, self.model.outcomes
        worst = int(np.where(model.terminal, np.inf, values).argmin())
        ends = self.least_ending <= values[worst] or self.contraction < model.discount
        fixed = self.least_rewards + (model.discount * self.least_ending if ends else 0.0)
        floor = fixed if ends else fixed + model.discount * values[worst]
        worth = self.rewards + model.discount * np.append(values, 0.0)[outcomes.successors]
        kept, moved, q = outcomes.probabilities.copy(), np.zeros(len(floor)), np.empty(len(floor))
        _take_from_the_best(outcomes.indptr, worth, floor, self.budgets, kept, moved, q)
        return Reply(self, q, kept, moved, model.n_states if ends else worst, fixed)


@kernel
def _take_from_the_best(
    indptr: Array, worth: Array, floor: Array, budgets: Array, kept: Array, moved: Array, q: Array
) -> None:
    for pair in range(len(floor)):
        first, stop = signed(indptr[pair]), signed(indptr[pair + 1])
        total = 0.0
        for outcome in first + np.argsort(-worth[first:stop]):
            if worth[outcome] > floor[pair]:
                taken = max(0.0, min(kept[outcome], budgets[pair] - moved[pair]))
                kept[outcome] -= taken
                moved[pair] += taken
            total += kept[outcome] * worth[outcome]
        q[pair] = total + moved[pair] * floor[pair] if stop > first else -np.inf


@dataclass(frozen=True)
class Reply:
    """Each pair keeps some of its probabilities, and the rest is `moved` to the `worst` state."""

    nature: Nature
    q: Array
    kept: Array
    moved: Array
    worst: int
    moved_rewards: Array

    def chain(self, policy: Array, margin: float) -> SparseChain:
        """What a policy of pairs then faces, with `margin` taken off each reward."""
        outcomes, n = self.nature.model.outcomes, len(policy)
        live = np.flatnonzero(policy >= 0)
        chosen = sp.csr_array((np.ones(len(live)), (live, policy[live])), (n, len(self.q)))
        moved = chosen @ self.moved
        sent = sp.csr_array((moved, (np.arange(n), np.full(n, self.worst))), (n, n + 1))
        rows = chosen @ sparse_rows(outcomes.indptr, outcomes.successors, self.kept, n + 1) + sent
        rows.eliminate_zeros()
        paid = np.bincount(outcomes.pairs(), self.kept * self.nature.rewards, len(self.q))
        rewards = chosen @ (paid + self.moved * self.moved_rewards - margin)
        parts = rows.indptr.astype(np.int32), rows.indices.astype(np.int32), rows.data
        return SparseChain.of_rows(sparse_rows(*parts, n + 1), rewards)


def within_radius(model: MDP, radius: Any) -> Nature:
    """Nature may move each pair's probabilities by this L1 distance."""
    labels = model.state_labels, model.action_labels
    radii = read_numbers("radius", by_label(radius, "radius", *labels))
    if radii.shape not in ((), model.rewards.shape) or not ((radii >= 0) & (radii <= 2)).all():
        raise ValueError(
            f"radius must be a number from 0 to 2, or an array of them of shape "
            f"{model.rewards.shape}, not {radius!r}"
        )
    outcomes = model.outcomes
    least = np.full(model.rewards.size, np.inf)
    np.minimum.at(least, outcomes.pairs(), outcomes.each_reward())
    distance = f"{radii:g}" if radii.ndim == 0 else "its radius"
    return Nature(
        model,
        (model.available * radii / 2).ravel(),
        outcomes.each_reward(),
        np.where(model.available.ravel(), least, 0.0),
        0.0 if _can_end(model) else np.inf,
        f"Assumed: each pair's true probabilities are within an L1 distance of {distance} of the "
        "model's, over the same states, and an unforeseen outcome pays no less than the pair's "
        "worst.",
    )


def within_confidence(model: MDP, confidence: float, reward_range: Any) -> Nature:
    """Nature may choose among the worlds that could well have written the model's log.

    The chance of error is shared among the pairs, between probabilities and rewards, and among the
    counts that a pair might have had, since in an episode those depend on what happens.
    """
    if not isinstance(model, EstimatedMDP):
        raise ValueError(
            "confidence needs the counts of a model from estimate_model. For this one, give radius"
        )
    if check_fraction("confidence", confidence) in (0, 1):
        raise ValueError(f"confidence must lie between 0 and 1, such as 0.95, not {confidence}")
    low, high = _read_range(model, reward_range)
    counts = np.maximum(model.counts, 1).ravel().astype(float)
    surprise = np.log(2 * counts.size * counts * (counts + 1) / (1 - confidence))
    # Weissman and others (2003), over the states and the end.
    radii = np.sqrt(2 * ((model.n_states + 1) * np.log(2) + surprise) / counts)
    shares = (model.outcomes.rewards - low) / (high - low or 1)
    rewards = low + (high - low) * _least_mean(shares.clip(0, 1), surprise / counts)

    # What follows a dead end is unknown, so it is taken to be the worst that can be.
    outcomes, ending = model.outcomes, 0.0 if _can_end(model) else np.inf
    lost: Array | float = 0.0
    if model.dead_ends.any() and low < 0:
        if model.discount == 1:
            raise ConvergenceError(
                "at discount 1 nothing can be guaranteed past a state that the log enters and "
                "never leaves: use a discount below 1, or more data"
            )
        ending = low / (1 - model.discount)
        lost = model.discount * ending * model.dead_ends[outcomes.next_states()]
    return Nature(
        model,
        np.minimum(radii / 2, 1.0) * model.available.ravel(),
        rewards[outcomes.pairs()] + lost,
        rewards,
        ending,
        f"This holds with a chance of at least {confidence:g}. Assumed: the log shows every state, "
        f"a step pays from {low:g} to {high:g}, and episodes start as this model's do.",
    )


def _can_end(model: MDP) -> bool:
    return bool(model.terminal.any() or model.outcomes.ended_in.size)


def _read_range(model: EstimatedMDP, given: Any) -> tuple[float, float]:
    seen = model.outcomes.each_reward()
    if model._paid is not None:
        means, *extremes = model._paid
        if np.array_equal(means[model.available], model.rewards[model.available]):
            seen = np.array(extremes)
        elif given is None:
            raise ValueError(
                "these are not the log's rewards, so their range is not known: give reward_range"
            )
    low, high = float(seen.min()), float(seen.max())
    if given is None:
        return low, high
    if np.shape(given) != (2,):
        raise ValueError(f"reward_range is (least, most), not {given!r}")
    return (
        check_number("the least of reward_range, given the log,", given[0], most=low),
        check_number("the most of reward_range, given the log,", given[1], least=high),
    )


def _least_mean(means: Array, divergence: Array) -> Array:
    """The lower end of Hoeffding's interval for draws from 0 to 1, in its sharp form."""
    from scipy.special import rel_entr

    low, high = np.zeros(len(means)), means
    for _ in range(50):
        middle = (low + high) / 2
        too_low = rel_entr(means, middle) + rel_entr(1 - means, 1 - middle) > divergence
        low, high = np.where(too_low, middle, low), np.where(too_low, high, middle)
    return low
