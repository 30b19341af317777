"""A learner's memory on its way to and from a checkpoint."""

from typing import Any

import numpy as np

from mdp.outcomes import Array
from planners.td.memory import (
    COUNT,
    NEXT_OF_PAIR,
    PAIR,
    SUCCESSOR,
    Episode,
    Memory,
    Position,
    Traces,
)


def pack(memory: Memory, position: Position) -> dict[str, Any]:
    """The arrays of each part that is in use."""
    parts = memory._asdict() | {"position": position}
    if (counts := memory.counts) is not None:
        used = slice(counts.size[0])
        parts["counts"] = counts._replace(
            outcomes=counts.outcomes[used], rewards=counts.rewards[used]
        )
    return {name: part._asdict() for name, part in parts.items() if part is not None}


def unpack(saved: dict[str, Any], fresh: Memory) -> tuple[Memory, Position]:
    """What `pack` gave, shaped like `fresh`. Kernels check no index, so this does."""
    if fresh.counts is not None:
        fresh = fresh._replace(counts=fresh.counts.with_room(len(saved["counts"]["rewards"])))
    parts = fresh._asdict().items()
    memory = Memory(*(part and _like(part, saved[name]) for name, part in parts))
    position = _like(Position.between_episodes(), saved["position"])
    n_rows, n_actions = memory.table.q.shape
    n_pairs = (n_rows - 1) * n_actions
    _check_range(position.place[:1], -1, n_rows - 2)
    _check_range(position.place[1:2], 0, n_actions - 1)
    if (traces := memory.traces) is not None:
        _check_range(traces.active, 0, n_pairs - 1)
        _check_range(traces.size, 0, np.count_nonzero(traces.weights))
    if (episode := memory.episode) is not None:
        _check_range(episode.pairs, 0, n_pairs - 1)
        _check_range(episode.size, 0, len(episode.pairs) - 1)
    if (counts := memory.counts) is not None:
        rows = np.arange(len(counts.outcomes))
        _check_range(np.r_[counts.outcomes[:, PAIR], counts.tried], 0, n_pairs - 1)
        seen = np.bincount(counts.outcomes[:, PAIR], counts.outcomes[:, COUNT], counts.tries.size)
        _check_range(counts.tries - seen, 0, 0)
        _check_range(counts.outcomes[:, SUCCESSOR], 0, n_rows - 1)
        _check_range(counts.outcomes[:, NEXT_OF_PAIR:], -1, rows[:, None] - 1)
        _check_range(np.r_[counts.first_of_pair, counts.first_into_state], -1, len(rows) - 1)
        _check_range(counts.size, 0, [len(rows), np.count_nonzero(counts.first_of_pair >= 0)])
    return memory, position


def without_episode(memory: Memory) -> Memory:
    """`memory`, with what it holds of an unfinished episode settled or dropped."""
    table = memory.table
    if memory.traces is not None:
        table.q[:] = memory.traces.settled(table.q)
        return memory._replace(traces=Traces.of(table.q))
    if memory.episode is not None:
        return memory._replace(episode=Episode.of(table, len(memory.episode.pairs)))
    return memory


def _like(fresh: Any, saved: dict[str, Array]) -> Any:
    for name, array in fresh._asdict().items():
        if np.shape(saved[name]) != array.shape or not np.isfinite(saved[name]).all():
            raise ValueError(f"its {name} are not finite numbers of shape {array.shape}")
        array[...] = saved[name]
    return fresh


def _check_range(indices: Array, least: int, most: Any) -> None:
    if not ((indices >= least) & (indices <= most)).all():
        raise ValueError("it holds an index that is out of range")
