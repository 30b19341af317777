"""Small textbook examples that are not gridworlds, from Sutton and Barto and from Puterman."""

from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from mdp._utils.checks import check_count, check_fraction, check_number
from mdp._utils.keywords import explains_keywords
from mdp.builders.function import from_function
from mdp.models.model import MDP
from mdp.models.observations import ObservationTable
from mdp.worlds.common import OutcomeIterator, check_world_size, uniform

_CARDS = {card: (4 if card == 10 else 1) / 13 for card in range(1, 11)}


@explains_keywords
def gambler(*, goal: int = 100, win: float = 0.4, discount: float = 1.0) -> MDP:
    """The gambler's problem: bet on coin flips to reach a goal (Sutton and Barto, Example 4.3).

    The state is the capital and the action the stake, which is won with probability `win`.
    Reaching `goal` gives a reward of 1, so at discount 1 a value is the probability of reaching it.
    """
    goal, win = check_count("goal", goal, least=2), check_fraction("win", win)
    check_world_size(goal + 1, goal**2 // 2)

    def stakes(capital: int) -> range:
        return range(1, min(capital, goal - capital) + 1)

    def outcomes(capital: int, stake: int) -> OutcomeIterator:
        yield capital + stake, win, capital + stake == goal
        yield capital - stake, 1 - win, 0

    start = {0: 0.0, **uniform(range(1, goal)), goal: 0.0}
    return from_function(start, stakes, outcomes, discount=discount)


@explains_keywords
def random_walk(*, length: int = 5, left_reward: float = 0.0, discount: float = 1.0) -> MDP:
    """A random walk between two exits, with a single action (Sutton and Barto, Example 6.2).

    States 1 to `length` lie between the exits. The left exit gives the reward `left_reward`, and
    the right one 1. Example 7.1 is `length=19, left_reward=-1`.
    """
    length = check_count("length", length)
    check_world_size(length + 2, 2 * length)
    exits = {0: check_number("left_reward", left_reward), length + 1: 1.0}

    def outcomes(state: int, action: str) -> OutcomeIterator:
        for neighbour in (state - 1, state + 1):
            yield neighbour, 0.5, exits.get(neighbour, 0), neighbour in exits

    return from_function((length + 1) // 2, ["step"], outcomes, discount=discount)


class Hand(NamedTuple):
    """A state of blackjack. It equals, and prints as, Gymnasium's observation."""

    player_total: int
    dealer_card: int
    usable_ace: int

    def __repr__(self) -> str:
        return repr(tuple(self))


@explains_keywords
def blackjack(*, naturals: bool = True, discount: float = 1.0) -> MDP:
    """Blackjack against a dealer, with an infinite deck (Sutton and Barto, Example 5.1).

    States, (player's total, dealer's card, usable ace), and actions are those of Blackjack-v1, so
    a policy for this model plays there. With `naturals`, a two-card 21 is a further state,
    "natural", which wins unless the dealer has one too. Without, it is an ordinary 21.
    """

    def actions(hand: Any) -> list[str]:
        return ["stick"] if hand == "natural" else ["stick", "hit"]

    def outcomes(hand: Any, action: str) -> OutcomeIterator:
        # An outcome that ends the game keeps the hand as its next state, which nothing reads.
        if hand == "natural":
            tie = 2 * _CARDS[1] * _CARDS[10]
            yield from ((hand, tie, 0, True), (hand, 1 - tie, 1, True))
        elif action == "stick":
            for dealer, probability in _dealer_totals(*_draw(0, 0, hand.dealer_card)).items():
                lead = 1 if dealer > 21 else hand.player_total - dealer
                yield hand, probability, (lead > 0) - (lead < 0), True
        else:
            for card, probability in _CARDS.items():
                total, ace = _draw(hand.player_total, hand.usable_ace, card)
                bust = total > 21
                yield hand if bust else Hand(total, hand.dealer_card, ace), probability, -bust, bust

    return from_function(
        _deal(naturals), actions, outcomes, discount=discount, action_labels=["stick", "hit"]
    )


def gymnasium_blackjack(env: Any, discount: float) -> MDP:
    """The model of Gymnasium's BlackjackEnv, with its observations and its rule for naturals.

    The env's hidden card is independent of all else, so the model draws it when the player sticks.
    A natural is observed as any other soft 21 is, and may be hit.
    """
    plain, rules = blackjack(naturals=False), env.unwrapped
    naturals = {f"natural against {card}": Hand(21, card, 1) for card in _CARDS}
    start = _deal(naturals=False)
    for name, hand in naturals.items():
        start[name], start[hand] = start[hand], 0.0

    def outcomes(state: Any, action: int) -> OutcomeIterator:
        hand = naturals.get(state, state)
        sticks_on_natural = state in naturals and action == 0
        if sticks_on_natural and rules.sab:
            tie = {1: _CARDS[10], 10: _CARDS[1]}.get(hand.dealer_card, 0.0)
            yield from ((hand, tie, 0, True), (hand, 1 - tie, 1, True))
            return
        payout = 1.5 if sticks_on_natural and rules.natural else 1
        for outcome in plain.transitions(hand, plain.action_labels[action]):
            yield outcome._replace(reward=payout * outcome.reward)

    model = from_function(start, [0, 1], outcomes, discount=discount)
    observed = [tuple(naturals.get(state, state)) for state in model.state_labels]
    table = ObservationTable.of(env.observation_space, env.action_space, observed)
    return replace(model, observations=table, time_limit=env.spec.max_episode_steps)


def _deal(naturals: bool) -> dict[Any, float]:
    """Return the probability of being dealt each hand, with every hand listed in order."""
    probabilities: dict[Any, float] = {
        Hand(total, dealer, ace): 0.0
        for total in range(4, 22)
        for dealer in _CARDS
        for ace in ((0, 1) if total >= 12 else (0,))
    }
    for first in _CARDS:
        for second in _CARDS:
            total, ace = _draw(*_draw(0, 0, first), second)
            for dealer in _CARDS:
                hand = "natural" if naturals and total == 21 else Hand(total, dealer, ace)
                probability = _CARDS[first] * _CARDS[second] * _CARDS[dealer]
                probabilities[hand] = probabilities.get(hand, 0) + probability
    return probabilities


def _draw(total: int, usable_ace: int, card: int) -> tuple[int, int]:
    """Return a hand's total after one more card, and whether an ace then counts 11."""
    hard = total - 10 * usable_ace + card
    return (hard + 10, 1) if (usable_ace or card == 1) and hard <= 11 else (hard, 0)


@cache
def _dealer_totals(total: int, usable_ace: int) -> dict[int, float]:
    """Return the distribution of the dealer's final total. The dealer sticks at 17 or more."""
    if total >= 17:
        return {total: 1.0}
    probabilities: dict[int, float] = {}
    for card, probability in _CARDS.items():
        for final, rest in _dealer_totals(*_draw(total, usable_ace, card)).items():
            probabilities[final] = probabilities.get(final, 0) + probability * rest
    return probabilities


@explains_keywords
def two_states(*, discount: float = 0.95) -> MDP:
    """A reward of 5 that may recur, or 10 and then -1 for ever (Puterman, Section 3.1)."""
    table = {
        1: {"a": [(1, 0.5, 5), (2, 0.5, 5)], "b": [(2, 1.0, 10)]},
        2: {"a": [(2, 1.0, -1)]},
    }
    return from_function(1, table.__getitem__, lambda s, a: table[s][a], discount=discount)


@explains_keywords
def baird(*, discount: float = 0.99) -> MDP:
    """Baird's counterexample, in which off-policy TD diverges (Sutton and Barto, Figure 11.1).

    "dashed" leads to any of the states 1 to 6, and "solid" to 7. All rewards are 0. With the
    model's eight `features`, the value of state s is 2 w[s] + w[8], and that of 7 is w[7] + 2 w[8].
    """

    def outcomes(state: int, action: str) -> OutcomeIterator:
        for next_state, probability in uniform([7] if action == "solid" else range(1, 7)).items():
            yield next_state, probability, 0

    model = from_function(uniform(range(1, 8)), ["dashed", "solid"], outcomes, discount=discount)
    features = np.column_stack([np.diag([2, 2, 2, 2, 2, 2, 1]), [1, 1, 1, 1, 1, 1, 2]])
    return model.replace(features=features)
