"""The names of labels' fields in an archive, beside the labels themselves."""

import json

import numpy as np

from mdp._utils.arrays import Array
from mdp.models.labels import Labels, fields_of, record_type

_MOST_TYPES, _MOST_FIELDS = 1_000, 1_000


def pack_fields(labels: Labels) -> dict[str, Array]:
    """The names and fields of the labels' types, and each label's type; nothing if none has any."""
    kinds = [kind for kind in labels.types if fields_of(kind)]
    if not 0 < len(kinds) <= _MOST_TYPES:
        return {}
    described = json.dumps([(kind.__name__, fields_of(kind)) for kind in kinds])
    arrays = {f"{labels.kind}_fields": np.frombuffer(described.encode(), np.uint8)}
    if len(labels.types) > 1:
        numbers = {kind: number for number, kind in enumerate(kinds)}
        arrays[f"{labels.kind}_types"] = np.array([numbers.get(type(x), -1) for x in labels])
    return arrays


def unpack_fields(arrays: dict[str, Array], labels: Labels) -> Labels:
    """`labels` with the fields that `pack_fields` stored. Raises ValueError or TypeError."""
    if f"{labels.kind}_fields" not in arrays:
        return labels
    try:
        described = json.loads(arrays[f"{labels.kind}_fields"].tobytes())
    except RecursionError:
        raise ValueError(f"the fields of its {labels.kind}s cannot be read") from None
    if len(described) > _MOST_TYPES or any(len(fields) > _MOST_FIELDS for _, fields in described):
        raise ValueError(f"its {labels.kind}s have too many fields")
    kinds = [record_type(name, tuple(fields)) for name, fields in described]
    if isinstance(labels.items, np.ndarray):
        return Labels(labels.items, labels.kind, kinds[0]._make(labels[0])._fields)
    numbers = arrays.get(f"{labels.kind}_types", np.zeros(len(labels), int)).tolist()
    pairs = zip(labels, numbers, strict=True)
    return Labels((x if number < 0 else kinds[number]._make(x) for x, number in pairs), labels.kind)
