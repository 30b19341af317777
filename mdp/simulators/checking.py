"""A search with all of its checks, begun again if a short cut does not suit the env."""

from collections.abc import Sequence
from contextlib import suppress

from mdp.errors import ModelError
from mdp.simulators import refusals
from mdp.simulators.carrying import Carried
from mdp.simulators.episodes import Episodes, check_copies, first_look, repeats
from mdp.simulators.laps import check_late_steps
from mdp.simulators.search import EndAtLimit, Search
from mdp.simulators.simulator import Simulator
from mdp.simulators.variants import Variants

_MANY_STARTS, _SCOUTS = 3000, 300


class _TableChanged(Exception):
    """An attribute that was shared as a constant has to be copied after all."""


def checked_search(
    simulator: Simulator,
    limit: int | None,
    seeds: Sequence[int] | None,
    samples: int | None,
    max_states: int,
) -> tuple[Search, list[str]]:
    """The finished search, and the names of what the env carries between episodes."""
    in_steps, in_resets = first_look(simulator, seeds)
    if in_steps and not samples:
        raise refusals.other_source(in_steps)
    seed = seeds[0] if seeds else 0
    past_limit, carried = True, Carried(simulator, seed)
    while True:
        simulator.be_original()
        simulator.reset(seed)
        simulator.begin_copying()
        search = Search(simulator, limit, seeds, samples, max_states, past_limit)
        variants = Variants(search, not samples or (not in_steps and repeats(simulator, seeds)))
        episodes = Episodes(search, in_resets)
        try:
            if not (seeds or samples) and simulator.breadth(None, None) > _MANY_STARTS:
                _scout(Search(simulator, limit, range(_SCOUTS), None, max_states, past_limit))
            _explore(search, variants, episodes)
        except EndAtLimit:
            past_limit = False
        except _TableChanged:
            pass
        except Exception as error:
            if simulator.snapshots.changed_tables():
                continue
            replay = _copies_are_at_fault(error, search, variants)
            # Starting again would model the env that our own playing has made of it.
            unexplained = type(error) in (refusals.Mismatch, refusals.BadCopy)
            if unexplained and not (in_steps or in_resets) and (kept := carried.names()):
                raise refusals.carried_over(kept) from None
            if not replay:
                raise
            simulator.replays = True
        else:
            kept = carried.names()
            _check_old_age(search, variants, episodes, carried, kept)
            return search, [] if in_resets else kept


def _explore(search: Search, variants: Variants, episodes: Episodes) -> None:
    simulator, watch = search.simulator, search.simulator.watch

    def check(last: bool = False) -> None:
        work = simulator.steps - began
        budget = max(3000, min(10 * work, 20_000), work // 2) if last else min(work // 4, 4000)
        _check_tables(simulator)
        variants.hunt(budget)
        if last and variants.repeatable:
            check_late_steps(search, variants, min(budget // 4, 20_000))
        _check_tables(simulator)
        if not (search.samples or simulator.replays) and (source := watch.drawn_from()):
            raise refusals.other_source(source)
        if last:
            check_copies(search, variants, min(budget // 4, 2000))
        episodes.play(min(budget, 4000) if last else 200, variants.repeatable)
        if last:
            episodes.play(1000, variants.repeatable, winning=True)
        watch.begin()

    search.find_starts()
    episodes.check_starts()
    began = simulator.steps
    watch.begin()
    search.explore(check)
    check(last=True)


def _scout(search: Search) -> None:
    """Look for a hidden variable among a few starts, before the long job of listing them all."""
    variants = Variants(search, True)
    search.find_starts()
    with suppress(EndAtLimit):
        search.explore(lambda: None, steps=3000)
    variants.hunt(3000)


def _check_tables(simulator: Simulator) -> None:
    if simulator.snapshots.changed_tables():
        raise _TableChanged


def _check_old_age(
    search: Search, variants: Variants, episodes: Episodes, carried: Carried, kept: list[str]
) -> None:
    """Refuse an env that would be another after many more episodes."""
    with carried.aged() as has_counters, suppress(ArithmeticError, LookupError):
        try:
            if has_counters:
                episodes.check_starts()
                check_copies(search, variants, 2000)
                episodes.play(1000, variants.repeatable)
        except refusals.Mismatch:
            raise refusals.carried_over(kept) from None


def _copies_are_at_fault(error: Exception, search: Search, variants: Variants) -> bool:
    """Whether replaying may succeed where copying failed. A faulty `restore` is raised."""
    simulator = search.simulator
    if simulator.replays or (
        isinstance(error, ModelError) and not isinstance(error, refusals.Mismatch)
    ):
        return False
    if not isinstance(error, refusals.Mismatch):
        return simulator.restore is None  # If the env itself raises, it will do so again.
    try:
        check_copies(search, variants, 4000)
    except refusals.BadCopy as fault:
        error = fault
    if isinstance(error, refusals.BadCopy) and simulator.restore:
        raise error from None
    return isinstance(error, refusals.BadCopy)
