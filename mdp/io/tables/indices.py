"""Finding the labels that a table's cells spell among those of a model."""

from collections import Counter

import numpy as np

from mdp._utils.arrays import Array
from mdp.errors import ModelError
from mdp.io.tables.rows import MAX_ROWS
from mdp.io.tables.table import TypedTable
from mdp.models.labels import Labels


def indices_of(table: TypedTable, role: str, labels: Labels | None, used: Array) -> Array:
    """Each row's index in `labels`, or its own number if there are none; -1 where unused."""
    typed, (codes,) = table.labels(role)
    known = Labels(range(MAX_ROWS), role) if labels is None else labels
    found = [known.find(label) for label in typed]
    if labels is not None and None in found:
        # The text "1", None and labels of the user's own types are matched as they print.
        spellings = [str(label).casefold() for label in labels]
        shared = Counter(spellings)
        by_text = {text: index for index, text in enumerate(spellings) if shared[text] == 1}
        found = [
            by_text.get(str(label).casefold()) if index is None else index
            for label, index in zip(typed, found, strict=True)
        ]
    indices = np.array([-1 if index is None else index for index in [*found, None]])[codes]
    if (unknown := used & (indices < 0)).any():
        if labels is None:
            problem = f"is not an index below {MAX_ROWS:,}. For labels, give the model, or use .npz"
            table.refuse(unknown, role, problem)
        try:
            known.index(typed[codes[unknown.argmax()]])
        except ModelError as error:
            raise table.error(str(error), unknown.argmax()) from None
    return np.where(used, indices, -1)
