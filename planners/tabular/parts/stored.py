"""A learner's parts, each a named tuple of arrays, on their way to and from a checkpoint."""

from typing import Any

import numpy as np

from mdp._utils.arrays import Array
from planners.tabular.parts.counts import COUNT, NEXT_OF_PAIR, PAIR, SUCCESSOR, Counts

_LIKE_Q = {"q", "updates", "available", "weights", "paid", "visits", "tried_at"}
_LIKE_Q |= {"novelty", "squares"}


def pack(parts: dict[str, Any]) -> dict[str, Any]:
    """The arrays of each part."""
    packed = {name: part._asdict() for name, part in parts.items()}
    if counts := packed.get("counts"):
        counts |= {name: counts[name][: counts["size"][0]] for name in ("outcomes", "rewards")}
    return packed


def unpack(saved: dict[str, Any], parts: dict[str, Any]) -> dict[str, Any]:
    """`parts`, filled with what `pack` gave. Kernels check no index, so this does."""
    if "counts" in parts:
        parts["counts"] = Counts.of(parts["table"]).with_room(len(saved["counts"]["rewards"]))
    for name, part in parts.items():
        for field, array in part._asdict().items():
            if np.shape(found := saved[name][field]) != array.shape or not np.isfinite(found).all():
                raise ValueError(f"its {field} are not finite numbers of shape {array.shape}")
            array[...] = found
    n_rows, n_actions = parts["table"].q.shape
    n_pairs = (n_rows - 1) * n_actions
    _check_range(parts["position"].place[:2], -1, [n_rows - 2, n_actions - 1])
    if traces := parts.get("traces"):
        _check_range(traces.active, 0, n_pairs - 1)
        _check_range(traces.size, 0, np.count_nonzero(traces.weights))
    if episode := parts.get("episode"):
        _check_range(episode.pairs, 0, n_pairs - 1)
        _check_range(episode.size, 0, len(episode.pairs) - 1)
    if counts := parts.get("counts"):
        rows = np.arange(len(counts.outcomes))
        _check_range(np.r_[counts.outcomes[:, PAIR], counts.tried], 0, n_pairs - 1)
        seen = np.bincount(counts.outcomes[:, PAIR], counts.outcomes[:, COUNT], counts.tries.size)
        _check_range(counts.tries - seen, 0, 0)
        _check_range(counts.tries[counts.tried[: counts.size[1]]], 1, 2**62)
        _check_range(counts.outcomes[:, SUCCESSOR], 0, n_rows - 1)
        _check_range(counts.outcomes[:, NEXT_OF_PAIR:], -1, rows[:, None] - 1)
        _check_range(np.r_[counts.first_of_pair, counts.first_into_state], -1, len(rows) - 1)
        _check_range(counts.size, 0, [len(rows), np.count_nonzero(counts.first_of_pair >= 0)])
    return parts


def visits_in(saved: dict[str, Any], shape: tuple[int, ...]) -> Array:
    """The stored visit counts, checked."""
    _check_range(visits := np.reshape(saved["tally"]["visits"], shape), 0, 2**62)
    return visits


def novelty_in(saved: dict[str, Any], shape: tuple[int, ...]) -> Array:
    """The stored table of the count bonus, checked."""
    novelty = np.reshape(saved["tally"]["novelty"], shape)
    _check_range(novelty, 0, 1)
    return novelty


def renumbered(saved: dict[str, Any], states: Array, actions: Array) -> dict[str, Any]:
    """What `pack` gave, for a model whose state s was number `states[s]`, and likewise actions."""
    rows = np.append(states, len(states))
    pairs = (rows[:, None] * len(actions) + actions).ravel()
    new_row, new_pair = np.argsort(rows), np.argsort(pairs)
    for part in (each for each in saved.values() if isinstance(each, dict)):
        for field, array in part.items():
            part[field] = array = np.array(array)
            if field in _LIKE_Q:
                array[:] = array[..., rows, :][..., actions]
            elif field in ("occurrences", "tries", "first_of_pair", "first_into_state"):
                array[:] = array[rows if field == "first_into_state" else pairs]
            elif field in ("active", "pairs", "tried"):
                array[:] = new_pair[array]
            elif field == "outcomes":
                array[:, PAIR] = new_pair[array[:, PAIR]]
                array[:, SUCCESSOR] = new_row[array[:, SUCCESSOR]]
            elif field == "place":
                now = new_row[array[0]], np.argsort(actions)[array[1]]
                array[:2] = np.where(array[:2] < 0, -1, now)
            elif field == "priorities":
                array[len(pairs) :] = array[len(pairs) + pairs]
                for node in range(len(pairs) - 1, 0, -1):
                    array[node] = max(array[2 * node], array[2 * node + 1])
    return saved


def _check_range(indices: Array, least: int, most: Any) -> None:
    if not ((indices >= least) & (indices <= most)).all():
        raise ValueError("it holds an index that is out of range")
