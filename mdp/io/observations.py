"""A model's observations as the arrays of an archive."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from mdp._utils.arrays import Array, frozen
from mdp._utils.spaces import Numbering, batched, build_space, describe_space, map_parts, parts_of
from mdp.errors import FileError
from mdp.models.observations import ObservationTable

_PREFIX = "observations/"


def pack_observations(table: ObservationTable | None) -> dict[str, Array]:
    """Arrays, one of which is JSON that says how the others go together."""
    if table is None:
        return {}
    arrays = {"numbers": table.numbers}

    def set_aside(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if value.dtype.hasobject:
            if not all(isinstance(each, str) for each in value):
                raise FileError(
                    f"Cannot save observations from {table.space}: only numbers and text."
                )
            return value.tolist()
        arrays[name := str(len(arrays))] = value
        return {"array": name}

    layout = [*map(describe_space, (table.space, table.action_space)), table.notes]
    text = json.dumps([*layout, parts_of(table.distinct)], default=set_aside)
    arrays["layout"] = np.frombuffer(text.encode(), np.uint8)
    return {_PREFIX + name: array for name, array in arrays.items()}


def unpack_observations(
    arrays: dict[str, Array], n_states: int, n_actions: int
) -> ObservationTable | None:
    """The inverse of `pack_observations`. Raises ValueError if they do not fit the sizes."""
    if f"{_PREFIX}layout" not in arrays:
        return None
    space, actions, notes, parts = json.loads(
        arrays[f"{_PREFIX}layout"].tobytes(), object_hook=lambda x: arrays[_PREFIX + x["array"]]
    )
    space, actions, numbers = build_space(space), build_space(actions), arrays[f"{_PREFIX}numbers"]
    given: Iterator[Any] = iter(parts)

    def part_like(form: Array) -> Array:
        part = frozen(next(given, ()), form.dtype)
        if part.shape != (numbers.max() + 1, *form.shape[1:]):
            raise ValueError("its observations do not fit their space")
        return part

    if numbers.shape != (n_states,) or numbers.min() < 0 or Numbering(actions).size != n_actions:
        raise ValueError("its observations do not fit its states and actions")
    distinct = map_parts(part_like, batched(space, [space.sample()]))
    return ObservationTable(space, actions, distinct, frozen(numbers, np.int64), tuple(notes))
