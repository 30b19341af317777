"""The base class of results that convert to a DataFrame and save as a table."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from mdp._utils.arrays import Array
from mdp.errors import AttributeHints
from mdp.io.files import FilePath
from mdp.io.frames import LabelFormatter, cell_text, label_array, with_fields, write_table

if TYPE_CHECKING:
    import pandas as pd


class Tabulated(AttributeHints):
    """A result with a table. A subclass builds the table in `_frame`."""

    _attribute_hints: ClassVar = {
        "regret": "it is measured from the optimum, solve(model).regret(policy)"
    }

    def to_frame(self) -> pd.DataFrame:
        """The result as a table. A state with named fields gets a column for each."""
        return self._frame(None)

    def save(self, path: FilePath) -> None:
        """Write `to_frame()` as CSV, TSV or xlsx, by the file's suffix."""
        write_table(self._frame(cell_text), path)

    def _frame(self, formatter: LabelFormatter | None) -> pd.DataFrame:
        """The table, with any labels turned into text by `formatter`."""
        raise NotImplementedError


def state_frame(
    labels: Sequence[Hashable],
    columns: Mapping[str, Any],
    formatter: LabelFormatter | None = None,
    states: Array | None = None,
    first: Mapping[str, Array] | None = None,
) -> pd.DataFrame:
    """A row for each state, or for each of `states`, with these columns after the `first`."""
    import pandas as pd

    states = np.arange(len(labels)) if states is None else states
    frame = pd.DataFrame(
        {**(first or {}), "state": label_array(labels, formatter)[states], **columns}
    )
    return with_fields(frame, labels, states, formatter)
