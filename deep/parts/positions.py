"""Features for a game that has none, read off its states' labels."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Iterator
from numbers import Real
from typing import Any

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.checks import require_memory
from mdp.models.game import Game
from mdp.models.labels import Labels
from mdp.models.matching import stable_repr

_MOST_FLAGS = 24  # A part with more values than this is written in binary.


def position_features(game: Game) -> Array:
    """(S, d) Whose turn it is, and what each part of the label holds: a cell, a pile, a score.

    Each value of a part gets a flag. If there are many, their ranks are given, and those in binary.
    """
    columns = [(game.players == 1)[:, None]]
    for ranks in _ranked_parts(game.state_labels):
        count = int(ranks.max()) + 1
        width = sum(each.shape[1] for each in columns) + min(count, _MOST_FLAGS)
        require_memory(
            12 * game.n_states * width,
            f"Reading {game.n_states:,} states off their labels",
            "Give the game a few features, with game.replace(features=...).",
        )
        if count > _MOST_FLAGS:
            digits = ranks[:, None] >> np.arange((count - 1).bit_length()) & 1
            columns += [ranks[:, None].astype(np.float32), digits.astype(bool)]
        elif count > 1:
            columns.append(ranks[:, None] == np.arange(count == 2, count))
    return np.hstack(columns, dtype=np.float32)


def _ranked_parts(labels: Labels) -> Iterator[Array]:
    """For each part, the rank of its value in every state; 0 stands for no such part."""
    if isinstance(labels.items, np.ndarray):
        yield from (np.unique(column, return_inverse=True)[1] for column in labels.items.T)
        return
    holders: dict[Any, dict[Any, list[int]]] = defaultdict(lambda: defaultdict(list))
    for state, label in enumerate(labels):
        for place, value in _parts(label, ()):
            holders[place][value].append(state)
    for place in sorted(holders, key=_order):
        ranks = np.zeros(len(labels), np.int64)
        for rank, value in enumerate(sorted(holders[place], key=_order), 1):
            ranks[holders[place][value]] = rank
        yield ranks - ranks.min()


def _parts(label: Any, place: tuple[Any, ...]) -> Iterator[tuple[Any, Any]]:
    """Each number, letter or member in a label, and where in the label it is."""
    if isinstance(label, tuple | bytes) or (isinstance(label, str) and len(label) > 1):
        for position, part in enumerate(label):
            yield from _parts(part, (*place, position))
    elif isinstance(label, frozenset):
        yield from (((*place, stable_repr(member)), True) for member in label)
    elif dataclasses.is_dataclass(label):
        yield from _parts(tuple(getattr(label, x.name) for x in dataclasses.fields(label)), place)
    else:
        yield place, label


def _order(value: Any) -> tuple[Any, ...]:
    """An order that is the same in every process, and in which numbers rise."""
    if isinstance(value, tuple):
        return 2, tuple(map(_order, value))
    return (0, value) if isinstance(value, Real) else (1, stable_repr(value))
