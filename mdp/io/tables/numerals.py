"""A long column of plain numbers, kept as one text until a single cell is asked for."""

import io
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from mdp._utils.arrays import Array


class Numerals(Sequence[str]):
    """Cells that hold only digits, signs, marks and exponents, one on each line of `text`."""

    def __init__(self, text: bytes) -> None:
        self.text, self._size = text.decode(), text.count(b"\n") + 1

    @staticmethod
    def fit(text: bytes) -> bool:
        """Whether every line of `text` is such a cell."""
        blank = not text or b"\n\n" in text or b"\n" in (text[:1], text[-1:])
        return not blank and not text.translate(None, b"0123456789+-.,eE\n")

    def numbers(self) -> Array:
        """What `float` makes of each cell, with a comma for a point; or else ValueError."""
        import pandas as pd

        # Before 3.1, pandas gets the last digit right only if it is asked to.
        version = tuple(map(int, pd.__version__.split(".")[:2]))
        exactly = {"float_precision": "round_trip"} if version < (3, 1) else {}
        lines = io.BytesIO(self.text.replace(",", ".").encode())
        frame = pd.read_csv(lines, header=None, dtype=np.float64, na_filter=False, **exactly)
        return frame[0].to_numpy()

    @cached_property
    def _cells(self) -> list[str]:
        return self.text.split("\n")

    def __getitem__(self, position: Any) -> Any:
        return self._cells[position]

    def __iter__(self) -> Iterator[str]:
        return iter(self._cells)

    def __len__(self) -> int:
        return self._size
