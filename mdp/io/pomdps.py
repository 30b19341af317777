"""A POMDP in an archive: its model's arrays, with its sensor and its observations' labels."""

from pathlib import Path
from typing import Any

import numpy as np

from mdp._utils.arrays import Array
from mdp.errors import FileError
from mdp.io.archive import Archive, FilePath, write_archive
from mdp.io.fields import pack_fields, unpack_fields
from mdp.io.models import archived_model, checking, pack_labels, pack_model, unpack_labels
from mdp.models.pomdp import POMDP

HIDDEN_MODEL = "POMDP"

_PARTS = {"data": np.float64, "indices": np.int64, "indptr": np.int64}


def save_pomdp(pomdp: POMDP, path: FilePath) -> None:
    """Write `pomdp` as .npz."""
    check_suffix(path, "a POMDP")
    write_archive(path, HIDDEN_MODEL, *pack_pomdp(pomdp))


def check_suffix(path: FilePath, what: str) -> None:
    """Refuse a name that promises another format."""
    if Path(path).suffix.lower() != ".npz":
        raise FileError(f"Cannot save {path}: {what} is saved as an archive. Use .npz.")


def pack_pomdp(pomdp: POMDP) -> tuple[dict[str, Any], dict[str, Array]]:
    """The header and the arrays that `archived_pomdp` reads."""
    header, arrays = pack_model(pomdp.model)
    labels, matrices = pomdp.observation_labels, [] if pomdp.sensor is None else pomdp._matrices
    arrays |= {"observation_labels": pack_labels(labels), **pack_fields(labels)}
    for number, matrix in enumerate(matrices):
        arrays |= {f"sensor/{number}/{part}": getattr(matrix, part) for part in _PARTS}
    return header | {"sensors": len(matrices)}, arrays


def archived_pomdp(archive: Archive, path: FilePath) -> POMDP:
    """The POMDP in an archive, validated like any other."""
    import scipy.sparse as sp

    model, arrays, matrices = archived_model(archive, path), archive.arrays, []
    with checking(path):
        labels = unpack_fields(arrays, unpack_labels(arrays["observation_labels"], "observation"))
        for number in range(archive.header["sensors"]):
            parts = tuple(
                arrays[f"sensor/{number}/{part}"].astype(dtype, casting="safe")
                for part, dtype in _PARTS.items()
            )
            matrices.append(sp.csr_array(parts, shape=(model.n_states, len(labels))))
            matrices[-1].check_format()
        sensor = matrices[0] if len(matrices) == 1 else matrices or None
        return POMDP(model, sensor, observation_labels=labels)
