"""L1 uncertainty sets around a model's transitions, and their worst case for given values."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from mdp._utils.arrays import Array, frozen
from mdp._utils.checks import check_fraction, check_number
from mdp._utils.kernels import kernel, signed
from mdp.builders.estimated import EstimatedMDP
from mdp.errors import ConvergenceError
from mdp.linalg.sparse_chain import SparseChain
from mdp.models.arguments import read_numbers
from mdp.models.matching import by_label
from mdp.models.model import MDP
from planners.exact.sparse_model import SparseModel, at_policy

_SHORT_ROW = 32


@dataclass(frozen=True)
class UncertaintySet:
    """The models that move at most `budgets[pair]` of each state-action pair's probability.

    A budget is half of an L1 radius. Pairs vary independently, so the set is (s, a)-rectangular.

    Attributes:
        unseen_budgets: The part of each budget that may go to outcomes that the pair lacks.
        rewards: The reward of each of the model's outcomes.
        min_rewards: Each pair's reward for the probability that is moved to the worst state.
        min_terminal_value: The value of the worst termination, or inf if episodes never terminate.
        start_budgets: The budget and the unseen budget of the start distribution.
    """

    model: MDP
    budgets: Array
    unseen_budgets: Array
    rewards: Array
    min_rewards: Array
    min_terminal_value: float
    assumptions: str
    start_budgets: tuple[float, float] = (0.0, 0.0)

    @cached_property
    def sparse(self) -> SparseModel:
        """The nominal model."""
        return SparseModel.of(self.model)

    @cached_property
    def contraction(self) -> float:
        """The factor by which a robust Bellman backup shrinks an error."""
        if self.min_terminal_value > 0 or self.rewards.min() < 0:
            return self.model.discount
        # With no negative rewards, termination is the worst outcome, and every step moves all that
        # it may there.
        return self.model.discount * (1 - self.unseen_budgets[self.model.available.ravel()].min())

    def worst_case(self, values: Array) -> "WorstCase":
        """For every state-action pair, the probabilities that minimise its Q value."""
        model, outcomes = self.model, self.model.outcomes
        worst = int(np.where(model.terminal, np.inf, values).argmin())
        terminates = self.min_terminal_value <= values[worst] or self.contraction < model.discount
        moved_rewards = self.min_rewards + (
            model.discount * self.min_terminal_value if terminates else 0.0
        )
        worst_returns = (
            moved_rewards if terminates else moved_rewards + model.discount * values[worst]
        )
        returns = self.rewards + model.discount * np.append(values, 0.0)[outcomes.successors]
        kept = outcomes.probabilities.copy()
        moved, q = np.zeros((2, len(worst_returns)))
        budgets = self.budgets, self.unseen_budgets
        _move_probability(outcomes.indptr, returns, worst_returns, *budgets, kept, moved, q)
        sizes = (
            self._reward_sizes
            + outcomes.matrix() @ np.append(np.abs(values), 0.0)
            + moved * (np.abs(moved_rewards) + np.abs(worst_returns))
        )
        errors = 4 * self.sparse.relative_error * sizes
        worst = model.n_states if terminates else worst
        return WorstCase(self, q, errors, kept, moved, worst, moved_rewards)

    def worst_start_value(self, values: Array) -> float:
        """The smallest expectation of `values` under any start distribution of the set."""
        starts = np.flatnonzero(self.model.start)
        indptr = frozen(np.array([0, starts.size]), np.uint32)
        worst = np.array([min(self.min_terminal_value, values.min())])
        budget, unseen = np.array(self.start_budgets)[:, None]
        moved, value = np.zeros((2, 1))
        _move_probability(
            indptr, values[starts], worst, budget, unseen, self.model.start[starts], moved, value
        )
        return float(value[0])

    @cached_property
    def _reward_sizes(self) -> Array:
        return self.model.outcomes.expectation(np.abs(self.rewards)).ravel()


@kernel
def _move_probability(
    indptr: Array,
    returns: Array,
    worst_returns: Array,
    budgets: Array,
    unseen_budgets: Array,
    kept: Array,
    moved: Array,
    q: Array,
) -> None:
    """Move each pair's budget from its best outcomes to the worst state, and fill in `q`.

    This greedy rule is the exact minimiser over an L1 ball (Strehl and Littman 2008). What
    exceeds the unseen budget goes to the worst of the pair's own outcomes instead.
    """
    order = np.empty(0, np.int64)
    for pair in range(len(worst_returns)):
        first, stop = signed(indptr[pair]), signed(indptr[pair + 1])
        # Searching a short row for its best outcome is faster than sorting it.
        is_short = stop - first <= _SHORT_ROW
        if not is_short:
            order = first + np.argsort(-returns[first:stop])
        for rank in range(stop - first):
            best = first if is_short else order[rank]
            for outcome in range(first + 1, stop if is_short else first):
                if kept[best] == 0 or (kept[outcome] > 0 and returns[outcome] > returns[best]):
                    best = outcome
            if returns[best] <= worst_returns[pair]:
                break
            taken = max(0.0, min(kept[best], budgets[pair] - moved[pair]))
            kept[best] -= taken
            moved[pair] += taken
            if kept[best] > 0:
                break
        if moved[pair] > unseen_budgets[pair]:
            kept[first + returns[first:stop].argmin()] += moved[pair] - unseen_budgets[pair]
            moved[pair] = unseen_budgets[pair]
        total = moved[pair] * worst_returns[pair]
        for outcome in range(first, stop):
            total += kept[outcome] * returns[outcome]
        q[pair] = total if stop > first else -np.inf


@dataclass(frozen=True)
class WorstCase:
    """Outcomes have the probabilities `kept`, and each pair's rest is `moved` to state `worst`.

    `errors` bounds the rounding error of each Q value, that of moving probability included.
    """

    uncertainty: UncertaintySet
    q: Array
    errors: Array
    kept: Array
    moved: Array
    worst: int
    moved_rewards: Array

    def chain(self, policy: Array) -> SparseChain:
        """The Markov chain of a policy, given as pair indices."""
        uncertainty, states = self.uncertainty, np.arange(len(policy), dtype=np.int32)
        kept = replace(uncertainty.sparse, probabilities=self.kept).chain(policy).rows()
        moved = at_policy(self.moved, policy), (states, np.full_like(states, self.worst))
        rows, pairs = kept + sp.csr_array(moved, kept.shape), uncertainty.model.outcomes.pairs()
        rewards = np.bincount(pairs, self.kept * uncertainty.rewards, len(self.q))
        rewards += self.moved * self.moved_rewards
        return SparseChain.of_rows(rows, at_policy(rewards, policy))


def l1_ball(model: MDP, radius: Any) -> UncertaintySet:
    """The models whose transition probabilities are within this L1 distance of `model`'s."""
    labels = model.state_labels, model.action_labels
    radii = read_numbers("radius", by_label(radius, "radius", *labels))
    if radii.shape not in ((), model.rewards.shape) or not ((radii >= 0) & (radii <= 2)).all():
        raise ValueError(
            f"radius must be a number from 0 to 2, or an array of them of shape "
            f"{model.rewards.shape}, not {radius!r}"
        )
    outcomes = model.outcomes
    min_rewards = np.full(model.rewards.size, np.inf)
    np.minimum.at(min_rewards, outcomes.pairs(), outcomes.each_reward())
    distance = f"{radii:g}" if radii.ndim == 0 else "its radius"
    budgets = (model.available * radii / 2).ravel()
    return UncertaintySet(
        model,
        budgets,
        budgets,
        outcomes.each_reward(),
        np.where(model.available.ravel(), min_rewards, 0.0),
        0.0 if model.terminal.any() or outcomes.ended_in.size else np.inf,
        "Assumed: each state-action pair's true probabilities are within an L1 distance of "
        f"{distance} of the model's, over the same states, and an outcome that the model lacks has "
        "at least the pair's smallest reward.",
    )


def confidence_set(model: MDP, confidence: float, reward_range: Any) -> UncertaintySet:
    """A set that contains the model that generated the log, with probability `confidence`.

    The true model may have states and outcomes that the log lacks, so the number of outcomes is
    not known. A union bound divides the risk among three bounds for each pair, among the
    state-action pairs in order of appearance, and among the counts that a pair might have had.
    The j-th pair, or the count j, gets a fraction 1 / (j (j + 1)), and these sum to 1.
    """
    if not isinstance(model, EstimatedMDP):
        raise ValueError(
            "confidence needs the counts of a model from estimate_model. For this one, give radius"
        )
    if check_fraction("confidence", confidence) in (0, 1):
        raise ValueError(f"confidence must lie between 0 and 1, such as 0.95, not {confidence}")
    low, high = _read_range(model, reward_range)
    counts = np.maximum(model.counts, 1).ravel().astype(float)
    outcomes, n_pairs = model.outcomes, np.count_nonzero(model.counts) + 1.0  # One is the start.

    def log_inverse_risk(counts: Any) -> Any:
        return np.log(3 * n_pairs * (n_pairs + 1) * counts * (counts + 1) / (1 - confidence))

    budgets, unseen_budgets = _budgets(counts, np.diff(outcomes.indptr), log_inverse_risk(counts))
    start_budgets, known_start = (0.0, 0.0), ", and episodes start as this model's do"
    if episodes := model._start_samples:
        start_budgets = _budgets(
            episodes, np.count_nonzero(model.start), log_inverse_risk(episodes)
        )
        known_start = ""
    # A dead end's pairs have no samples, so nothing bounds their reward above the lowest.
    scaled_means = (model.outcomes.rewards - low) / (high - low or 1) * (model.counts.ravel() > 0)
    rewards = low + (high - low) * _kl_lower_bound(
        scaled_means.clip(0, 1), log_inverse_risk(counts) / counts
    )

    # After an unseen outcome, or a dead end (a state that the log never leaves), the worst case is
    # to terminate or to receive the smallest reward for ever.
    if low < 0 and model.discount == 1:
        raise ConvergenceError(
            "at discount 1 no log can rule out a state that gives negative rewards for ever, so "
            "nothing can be guaranteed: use a discount below 1, or give a radius"
        )
    worst_value = low / (1 - model.discount) if low < 0 else 0.0
    dead_ends = model.dead_ends & model.terminal  # Any other already repeats the worst reward.
    dead_end_values = model.discount * worst_value * dead_ends[outcomes.next_states()]
    return UncertaintySet(
        model,
        budgets * model.available.ravel(),
        unseen_budgets * model.available.ravel(),
        rewards[outcomes.pairs()] + dead_end_values,
        rewards,
        worst_value,
        f"This holds with probability at least {confidence:g}. Assumed: rewards are from {low:g} "
        f"to {high:g}{known_start}.",
        start_budgets,
    )


def _budgets(n: Any, seen: Any, log_inverse_risk: Any) -> tuple[Any, Any]:
    """Bounds on half the L1 error, and on the unseen probability, of `n` samples of `seen` values.

    Half the L1 error is the largest overestimate of the probability of a set of seen values. Such a
    set is named by j <= `seen` of the samples, and Hoeffding's inequality holds for the others
    (sample compression; Littlestone and Warmuth 1986). Each naming gets n^-j / 2 of the risk, and
    these sum to less than 1. Likewise, the other samples all miss values of total probability m
    with a probability below exp(-m (n - seen)).
    """
    log_namings = seen * np.log(n) + np.log(2) + log_inverse_risk
    budgets = np.minimum(seen / n + np.sqrt(log_namings / (2 * n)), 1.0)
    return budgets, np.minimum(log_namings / np.maximum(n - seen, 1), budgets)


def _read_range(model: EstimatedMDP, given: Any) -> tuple[float, float]:
    observed = model.outcomes.each_reward()
    if model._logged_rewards is not None:
        means, *extremes = model._logged_rewards
        if np.array_equal(means[model.available], model.rewards[model.available]):
            observed = np.array(extremes)
    low, high = float(observed.min()), float(observed.max())
    if given is None:
        raise ValueError(
            "confidence needs reward_range=(least, most), the rewards that one step can give. No "
            f"log can rule out a rare, large loss; this one has rewards from {low:g} to {high:g}"
        )
    if np.shape(given) != (2,):
        raise ValueError(f"reward_range is (least, most), not {given!r}")
    return (
        check_number("the least of reward_range, given the log,", given[0], most=low),
        check_number("the most of reward_range, given the log,", given[1], least=high),
    )


def _kl_lower_bound(means: Array, divergence: Array) -> Array:
    """The smallest mean m with KL(means, m) <= divergence, by bisection.

    This is the lower end of the Chernoff-Hoeffding interval for samples in [0, 1].
    """
    from scipy.special import rel_entr

    low, high = np.zeros(len(means)), means
    for _ in range(50):
        middle = (low + high) / 2
        too_low = rel_entr(means, middle) + rel_entr(1 - means, 1 - middle) > divergence
        low, high = np.where(too_low, middle, low), np.where(too_low, high, middle)
    return low
