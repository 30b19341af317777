"""Without `state=`, deciding whether attributes whose values were not all tried can be ignored.

`hidden_state` has a budget, so it can miss a variable with many values, such as a long history of
actions. Such an attribute is accepted only if it is a counter, which that check drives upwards, or
if steps give the same results when its value is made unreadable, as with a record for plotting.
"""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from mdp.simulators import errors
from mdp.simulators.distributions import CONTINUES, are_equal, without_endings
from mdp.simulators.hidden_state import HiddenStateCheck, Variant
from mdp.simulators.search import EnvSearch
from mdp.simulators.simulator import Simulator
from mdp.simulators.snapshots import Attribute, is_number
from mdp.simulators.symbolic import unreadable

# An attribute is tested for being a counter at this many variants.
_COUNTER_TESTS = 30
# Steps of random episodes, in which attributes may be read only late; and the most in one.
_LATE_STEPS, _EPISODE_LENGTH = 2000, 500


def check_untried_values(search: EnvSearch, hidden: HiddenStateCheck, budget: int) -> None:
    """Refuse an attribute that is read and is no counter, unless `budget` tries all its values."""
    simulator, untried = search.simulator, hidden.untried()
    suspects = [each for each in untried if not _is_counter(simulator, each, untried)]
    if not suspects or not _are_read(search, hidden, suspects):
        return
    if len(suspects) > 1:
        suspects = [each for each in suspects if _are_read(search, hidden, [each])] or suspects
    if left := hidden.try_new_values(suspects, budget):
        names = errors.code_list([simulator.snapshots.name(each) for each in left])
        raise errors.HiddenVariableError(
            f"the env's steps read {names}, which the observation leaves out, and which has too "
            f"many values to try. It may be a hidden variable. Pass {errors.STATE}, or if it has "
            "no effect, a state= without it"
        )


def _is_counter(
    simulator: Simulator, attribute: Attribute, untried: dict[Attribute, list[Variant]]
) -> bool:
    """Whether its new values come from adding to it, or from noting the value of another."""
    read, variants = simulator.snapshots.read, untried[attribute]
    for *_, parent, move, draws, _ in variants[:: 1 + len(variants) // _COUNTER_TESTS]:
        simulator.run(parent, move, draws)
        if parent is None or not is_number(value := read(attribute)):
            return False
        others = (read(each) for each in untried if each != attribute)
        is_counter = any(is_number(other) and other == value for other in others)
        with _overriding(simulator, [attribute], lambda before: before + 1):
            simulator.run(parent, move, draws)
            is_counter |= abs(read(attribute) - value - 1) < 1e-6
        if not is_counter:
            return False
    return True


def _are_read(search: EnvSearch, hidden: HiddenStateCheck, attributes: list[Attribute]) -> bool:
    """Whether any action needs their values: in random episodes, or in any state's first visit."""
    simulator, rng = search.simulator, random.Random(0)
    starts = [visit for visit in search.first_visits.values() if visit.parent is None]
    visit = rng.choice(starts)
    for rng_state in simulator.new_rng_states(_LATE_STEPS // (1 + 9 * simulator.replays)):
        action, unread = rng.choice(list(search.transitions[visit.label])), None
        with _overriding(simulator, attributes, unreadable):
            unread = simulator.run(visit, action, rng_state)
        if (result := simulator.run(visit, action, rng_state)) != unread:
            return True
        if result.status == CONTINUES and result.label in search.transitions:
            visit = simulator.save_visit(visit, action, rng_state, result)
        # After an ending, another action is often tried instead, to make episodes long.
        if visit.depth > _EPISODE_LENGTH or (result.status != CONTINUES and rng.random() < 0.3):
            visit = rng.choice(starts)
    with _overriding(simulator, attributes, unreadable):
        return not all(
            are_equal(
                without_endings(hidden.distribution(first, action)), without_endings(expected)
            )
            for first in search.first_visits.values()
            for action, expected in search.transitions[first.label].items()
        )
    return True


@contextmanager
def _overriding(
    simulator: Simulator, attributes: list[Attribute], change: Callable[[Any], Any]
) -> Iterator[None]:
    """Change the attributes before every run. If the env then raises, leave the block."""
    simulator.overrides = dict.fromkeys(attributes, change)
    try:
        with suppress(Exception):
            yield
    finally:
        simulator.overrides = {}
