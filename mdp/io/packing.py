"""Labels, grids and observations as the plain arrays that an archive holds.

Each `unpack_` function inverts its `pack_` function, and raises ValueError, TypeError or KeyError
for arrays that it could not have written.
"""

import json
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from mdp._utils.arrays import Array, frozen
from mdp._utils.spaces import Numbering, batched, build_space, describe_space, map_parts, parts_of
from mdp.errors import FileError
from mdp.io.tables.cells import storable
from mdp.models.grid_layout import GridLayout
from mdp.models.labels import Labels, fields_of, record_type
from mdp.models.model import MDP
from mdp.models.observations import ObservationTable
from mdp.policies.tabular import TabularPolicy

_PREFIX = "observations/"


def pack_axes(owner: MDP | TabularPolicy) -> dict[str, Array]:
    """The state labels, action labels and grid of a model or a policy."""
    if owner.state_labels is None or owner.action_labels is None:
        return {}
    grid = {} if owner.grid is None else owner.grid.to_arrays()
    arrays = {f"grid/{name}": array for name, array in grid.items()}
    for kind, labels in ("state", owner.state_labels), ("action", owner.action_labels):
        arrays |= pack_axis(labels, kind)
    return arrays


def pack_axis(labels: Labels, kind: str) -> dict[str, Array]:
    """Labels and their aliases, and the name and fields of each namedtuple type among them."""
    arrays = {f"{kind}_labels": pack_labels(labels)}
    if labels.aliases:
        arrays[f"{kind}_aliases"] = pack_labels(storable_aliases(labels.aliases))
    if types := [cls for cls in labels.types if fields_of(cls)]:
        arrays[f"{kind}_fields"] = _pack_json([(cls.__name__, fields_of(cls)) for cls in types])
        if len(labels.types) > 1:
            numbers = {cls: number for number, cls in enumerate(types)}
            arrays[f"{kind}_types"] = np.array([numbers.get(type(x), -1) for x in labels])
    return arrays


def unpack_axis(arrays: dict[str, Array], kind: str) -> Labels:
    labels = unpack_labels(arrays[f"{kind}_labels"], kind)
    if f"{kind}_fields" in arrays:
        described = json.loads(arrays[f"{kind}_fields"].tobytes())
        types = [record_type(name, tuple(fields)) for name, fields in described]
        if isinstance(labels.items, np.ndarray):
            labels = Labels(labels.items, kind, types[0]._make(labels[0])._fields)
        else:
            numbers = arrays.get(f"{kind}_types", np.zeros(len(labels), int)).tolist()
            pairs = zip(labels, numbers, strict=True)
            labels = Labels((x if n < 0 else types[n]._make(x) for x, n in pairs), kind)
    if f"{kind}_aliases" in arrays:
        labels.aliases = unpack_labels(arrays[f"{kind}_aliases"], kind)
        if len(labels.aliases) != len(labels):
            raise ValueError(f"its aliases do not fit its {kind}s")
    return labels


def unpack_axes(arrays: dict[str, Array]) -> tuple[Labels, Labels, GridLayout | None]:
    """The state labels, action labels and grid that `pack_axes` stored."""
    states, actions = unpack_axis(arrays, "state"), unpack_axis(arrays, "action")
    parts = {name[5:]: array for name, array in arrays.items() if name.startswith("grid/")}
    grid = GridLayout(**parts) if parts else None
    if grid is not None and (len(grid.cells), len(grid.moves)) != (len(states), len(actions)):
        raise ValueError("its grid does not fit its states and actions")
    return states, actions, grid


def storable_aliases(aliases: Labels) -> Labels:
    """The labels of a model's frames, or their text if a file cannot hold them, as for dates."""
    try:
        pack_labels(aliases)
    except FileError:
        return Labels(map(str, aliases), aliases.kind)
    return aliases


def pack_labels(labels: Labels) -> Array:
    """Labels as int64 numbers or rows of coordinates, or else as the bytes of a JSON list."""
    if isinstance(labels.items, range | np.ndarray):
        return np.asarray(labels.items, dtype=np.int64)
    return _pack_json(list(map(storable, labels)))


def _pack_json(value: Any, default: Any = None) -> Array:
    return np.frombuffer(json.dumps(value, default=default).encode(), np.uint8)


def unpack_labels(packed: Array, kind: str) -> Labels:
    """The labels that `pack_labels` stored. `kind` is "state", "action" and so on."""
    if packed.dtype == np.int64 and packed.ndim in (1, 2) and packed.size:
        are_indices = np.array_equal(packed, np.arange(len(packed)))
        return Labels(range(len(packed)) if are_indices else packed, kind)
    return Labels(map(_lists_to_tuples, json.loads(packed.tobytes())), kind)


def _lists_to_tuples(value: Any) -> Hashable:
    return tuple(map(_lists_to_tuples, value)) if isinstance(value, list) else value


def pack_observations(table: ObservationTable | None) -> dict[str, Array]:
    """The observations' arrays, and a JSON "layout" that describes their spaces and structure."""
    if table is None:
        return {}
    arrays = {"numbers": table.numbers}

    def encode(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if value.dtype.hasobject:
            if not all(isinstance(each, str) for each in value):
                raise FileError(f"Cannot save {table.space}: observations are numbers and text.")
            return value.tolist()
        arrays[name := str(len(arrays))] = value
        return {"array": name}

    layout = [*map(describe_space, (table.space, table.action_space)), table.notes]
    arrays["layout"] = _pack_json([*layout, parts_of(table.distinct)], encode)
    return {_PREFIX + name: array for name, array in arrays.items()}


def unpack_observations(
    arrays: dict[str, Array], n_states: int, n_actions: int
) -> ObservationTable | None:
    """The observations that `pack_observations` stored, checked against the model's size."""
    if f"{_PREFIX}layout" not in arrays:
        return None
    space, actions, notes, parts = json.loads(
        arrays[f"{_PREFIX}layout"].tobytes(), object_hook=lambda x: arrays[_PREFIX + x["array"]]
    )
    space, actions, numbers = build_space(space), build_space(actions), arrays[f"{_PREFIX}numbers"]
    stored_parts: Iterator[Any] = iter(parts)

    def next_part(template: Array) -> Array:
        part = frozen(next(stored_parts, ()), template.dtype)
        if part.shape != (numbers.max() + 1, *template.shape[1:]):
            raise ValueError("its observations do not fit their space")
        return part

    if numbers.shape != (n_states,) or numbers.min() < 0 or Numbering(actions).size != n_actions:
        raise ValueError("its observations do not fit its states and actions")
    distinct = map_parts(next_part, batched(space, [space.sample()]))
    return ObservationTable(space, actions, distinct, frozen(numbers, np.int64), tuple(notes))
