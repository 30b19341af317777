"""A tabular learner's arrays on their way to and from a checkpoint.

A learner's state is a dict of parts, each a named tuple of arrays. A checkpoint stores each array
under the name of its part and of its field, so those names belong to the file format.
"""

from typing import Any

import numpy as np

from mdp._utils.arrays import Array
from planners.tabular.empirical_model import COUNT, NEXT_OF_PAIR, NEXT_STATE, PAIR, TransitionCounts

# The fields that the file format names differently.
_KEYS = {"applied": "paid", "shared": "clock"}
# The stored arrays whose last two axes are the state and the action.
_BY_STATE_AND_ACTION = {
    "q", "updates", "available", "weights", "paid", "visits", "tried_at", "novelty", "squares",
    "lost",
}  # fmt: skip
_MAX_COUNT = 2**62


def pack(parts: dict[str, Any]) -> dict[str, Any]:
    """Each part as a dict of its arrays, without the unused rows of the transition counts."""
    packed = {name: _arrays(part) for name, part in parts.items()}
    if counts := packed.get("counts"):
        counts |= {key: counts[key][: counts["size"][0]] for key in ("outcomes", "rewards")}
    return packed


def unpack(saved: dict[str, Any], parts: dict[str, Any]) -> dict[str, Any]:
    """Fill `parts` in place with what `pack` gave. Only the transition counts are built anew."""
    if "counts" in parts:
        n_outcomes = len(saved["counts"]["rewards"])
        parts["counts"] = TransitionCounts.of(parts["table"]).with_capacity_for(n_outcomes)
    for name, part in parts.items():
        for key, array in _arrays(part).items():
            if np.shape(found := saved[name][key]) != array.shape or not np.isfinite(found).all():
                raise ValueError(f"its {key} are not finite numbers of shape {array.shape}")
            array[...] = found
    _check_indices(parts)
    return parts


def unpack_tally(saved: dict[str, Any], shape: tuple[int, ...]) -> tuple[Array, Array]:
    """The stored visit counts, and the novelty table of the count bonus."""
    visits, novelty = (np.reshape(saved["tally"][key], shape) for key in ("visits", "novelty"))
    _check_range(visits, 0, _MAX_COUNT)
    _check_range(novelty, 0, 1)
    return visits, novelty


def reindex(saved: dict[str, Any], states: Array, actions: Array) -> dict[str, Any]:
    """What `pack` gave, for a model whose state s had index `states[s]`, and likewise actions."""
    rows = np.append(states, len(states))
    pairs = (rows[:, None] * len(actions) + actions).ravel()
    new_row, new_pair = np.argsort(rows), np.argsort(pairs)
    for part in (value for value in saved.values() if isinstance(value, dict)):
        for key, array in part.items():
            part[key] = array = np.array(array)
            if key in _BY_STATE_AND_ACTION:
                array[:] = array[..., rows, :][..., actions]
            elif key in ("occurrences", "tries", "first_of_pair"):
                array[:] = array[pairs]
            elif key in ("first_into_state", "values", "value_updates", "values_lost", "errors"):
                array[:] = array[rows]
            elif key in ("active", "pairs", "tried"):
                array[:] = new_pair[array]
            elif key == "outcomes":
                array[:, PAIR] = new_pair[array[:, PAIR]]
                array[:, NEXT_STATE] = new_row[array[:, NEXT_STATE]]
            elif key == "priorities":  # Permute the leaves of the tournament tree, and rebuild it.
                array[len(pairs) :] = array[len(pairs) + pairs]
                for node in range(len(pairs) - 1, 0, -1):
                    array[node] = max(array[2 * node], array[2 * node + 1])
    return saved


def _arrays(part: Any) -> dict[str, Array]:
    fields = part._asdict()
    fields.pop("step_sizes", None)  # They follow from a setting.
    return {_KEYS.get(field, field): array for field, array in fields.items()}


def _check_indices(parts: dict[str, Any]) -> None:
    """Kernels do not check bounds, so an index from a damaged file must be refused here."""
    n_rows, n_actions = parts["table"].q.shape
    n_pairs = (n_rows - 1) * n_actions
    for part in parts.values():  # A count of updates is an index into tabulated step sizes.
        for field in {"updates", "value_updates"} & set(part._fields):
            _check_range(getattr(part, field), 0, _MAX_COUNT)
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
        _check_range(counts.tries[counts.tried[: counts.size[1]]], 1, _MAX_COUNT)
        _check_range(counts.outcomes[:, NEXT_STATE], 0, n_rows - 1)
        # Each link points to an earlier row, so no list has a cycle.
        _check_range(counts.outcomes[:, NEXT_OF_PAIR:], -1, rows[:, None] - 1)
        _check_range(np.r_[counts.first_of_pair, counts.first_into_state], -1, len(rows) - 1)
        _check_range(counts.size, 0, [len(rows), np.count_nonzero(counts.first_of_pair >= 0)])


def _check_range(values: Array, low: int, high: Any) -> None:
    if not ((values >= low) & (values <= high)).all():
        raise ValueError("it holds an index that is out of range")
