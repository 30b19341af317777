"""Reward files: PRISM's .srew and .trew, and Storm's .state.rew and .trans.rew."""

import re
from array import array

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.checks import require_memory
from mdp.io.formats.checkers import Entries, Transitions, first_repeat
from mdp.io.formats.companions import Part
from mdp.io.formats.entries import Words, check_count, read_counts, read_entries
from mdp.io.formats.source import Source, number, warn_about

_NAME = re.compile(r'^# *Reward structure:? *"([^"\n]+)"', re.MULTILINE)
_OF_STATES = (".srew", ".state.rew")
_NOT_FINITE = "the reward is {}. Rewards must be finite."


def read_rewards(parts: list[Part], transitions: Transitions) -> dict[str, Array]:
    """For each reward model, what each transition pays: its own reward plus its state's."""
    parts = [part for part in parts if part.suffix.endswith("rew")]
    require_memory(24 * len(parts) * transitions.states.size, f"{len(parts):,} reward files")
    stated = [_NAME.search(part.source.text, 0, 10_000) for part in parts]
    names = {part.structure: name[1] for part, name in zip(parts, stated, strict=True) if name}
    rewards: dict[str, Array] = {}
    given: dict[tuple[str, bool], Source] = {}
    for part, own in zip(parts, stated, strict=True):
        plain = f"reward{part.structure}" if part.structure.isdigit() else part.structure
        name = own[1] if own else names.get(part.structure, plain or "reward")
        earlier = given.setdefault((name, part.suffix in _OF_STATES), part.source)
        if earlier is not part.source:
            raise part.source.error(
                None, f"{earlier.path} also gives these rewards of {name!r}. Keep one of them."
            )
        rewards[name] = rewards.get(name, 0.0) + _read_part(part, transitions)
    return rewards


def _read_part(part: Part, transitions: Transitions) -> Array:
    source, body, of_states = part.source, part.source.words(), part.suffix in _OF_STATES
    line, counts = 0, []
    if part.suffix in (".srew", ".trew"):
        form = "STATES ENTRIES" if of_states or transitions.chain else "STATES CHOICES ENTRIES"
        line, words = next(body, (source.first, []))
        counts = read_counts(source, line, words, form)
        check_count(source, line, counts[0], transitions.n_states, "states")
        if len(counts) == 3 and counts[1] != transitions.keys.size:
            check_count(source, line, counts[1], transitions.n_choices, "choices")
    if of_states:
        paid, n_entries = _state_rewards(source, body, transitions)
    else:
        entries = read_entries(source, body, "reward", chain=transitions.chain)
        paid, n_entries = _transition_rewards(entries, transitions), entries.states.size
    if counts:
        check_count(source, line, counts[-1], n_entries, "entries")
    elif not n_entries:
        warn_about(source.path, "it is empty, so its rewards are 0.")
    return paid


def _state_rewards(source: Source, body: Words, transitions: Transitions) -> tuple[Array, int]:
    indices, values = array("q"), array("d")
    for line, words in body:
        try:
            state, value = words
            indices.extend((line, int(state)))
            values.append(number(value))
        except (ValueError, OverflowError) as error:
            raise source.misread(line, words, "state reward", error) from None
    (lines, states), amounts = np.asarray(indices).reshape(-1, 2).T, np.asarray(values)
    known = (states >= 0) & (states < transitions.n_states)
    source.require(known, lines, "there is no state {}.", states)
    source.require(np.isfinite(amounts), lines, _NOT_FINITE, amounts)
    if (repeat := first_repeat(states)) is not None:
        raise source.error(lines[repeat], f"state {states[repeat]} is given a second reward.")
    return np.bincount(states, amounts, transitions.n_states)[transitions.states], states.size


def _transition_rewards(entries: Entries, transitions: Transitions) -> Array:
    source, lines = entries.source, entries.lines
    entries.check_states(transitions.n_states)
    source.require(np.isfinite(entries.values), lines, _NOT_FINITE, entries.values)
    problem = "the model has no such transition to state {}. Its files must be of one export."
    known, places = np.unique(
        transitions.pairs << 32 | transitions.next_states, return_inverse=True
    )
    pairs, is_choice = _find(transitions.keys, entries.states << 32 | entries.choices)
    found, is_transition = _find(known, pairs << 32 | entries.next_states)
    source.require(is_choice & is_transition, lines, problem, entries.next_states)
    if (repeat := first_repeat(found)) is not None:
        raise source.error(lines[repeat], "this transition is given a second reward.")
    return np.bincount(found, entries.values, known.size)[places]


def _find(rising: Array, wanted: Array) -> tuple[Array, Array]:
    """Where each of `wanted` is, and whether it is there at all."""
    places = np.minimum(np.searchsorted(rising, wanted), rising.size - 1)
    return places, rising[places] == wanted
