"""The grid of a sweep. A comparison of several problems is a grid with the axis "problem"."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bellmark.inputs.literals import parse_value
from bellmark.running.folder import file_name

PROBLEM = "problem"
# The title of a grid whose first axis is PROBLEM. Results folders store it.
SEVERAL_PROBLEMS = "Several problems"

Cell = tuple[str, ...]
"""The text of a value on each axis. It stands for one comparison."""


@dataclass(frozen=True)
class Grid:
    """The settings that vary, and the combinations of them that are compared.

    Attributes:
        name: That of the problem, or SEVERAL_PROBLEMS.
        axes: For each setting, its values by their text.
        parameters: The problem's fixed parameters, as text.
    """

    name: str
    axes: Mapping[str, Mapping[str, Any]]
    cells: list[Cell]
    parameters: str = ""

    def to_json(self) -> dict[str, Any]:
        """What a results folder stores. With one axis, a cell is stored as its text alone."""
        values = [cell if cell[1:] else cell[0] for cell in self.cells]
        title = f"{self.name}, by {', '.join(self.axes)}"
        return {
            "title": title,
            "parameters": self.parameters,
            "over": [*self.axes],
            "values": values,
        }

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> "Grid":
        """Format 1 had one axis, which only its title names."""
        keys = saved.get("over") or [saved["title"].rpartition(", by ")[2]]
        name = saved["title"].removesuffix(f", by {', '.join(keys)}")
        cells = [(each,) if isinstance(each, str) else tuple(each) for each in saved["values"]]
        axes: dict[str, dict[str, Any]] = {key: {} for key in keys}
        for cell in cells:
            for key, text in zip(keys, cell, strict=True):
                is_name = key == PROBLEM and name == SEVERAL_PROBLEMS
                axes[key][text] = text if is_name else parse_value(text)
        return cls(name, axes, cells, saved.get("parameters", ""))

    @property
    def has_problems(self) -> bool:
        return self.name == SEVERAL_PROBLEMS

    @property
    def only_problems(self) -> bool:
        return self.has_problems and len(self.axes) == 1

    @property
    def title(self) -> str:
        name = f"{self.name} ({self.parameters})" if self.parameters else self.name
        return name if self.only_problems else f"{name}, by {', '.join(self.axes)}"

    def texts(self, cell: Cell) -> dict[str, str]:
        return dict(zip(self.axes, cell, strict=True))

    def folder(self, cell: Cell, parent: Path) -> Path:
        """Where a cell's runs are stored."""
        name = "+".join(f"{key}={text}" for key, text in self.texts(cell).items())
        return parent / file_name(name, parent)

    def entry(self, key: str, text: str) -> Any:
        """A value as DataFrames hold it: as a number if all on its axis are, and else as text."""
        values = self.axes[key]
        return values[text] if all(type(x) in (int, float) for x in values.values()) else text


def method_of(key: str) -> str:
    """The row whose setting an axis varies, or "" if it applies to every row."""
    return key.rpartition(".")[0]


def applies_to(key: str, method: str) -> bool:
    return method_of(key) in ("", method)
