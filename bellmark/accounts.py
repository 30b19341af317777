"""A score's figures for the measures and groups of its model, as commands and tables give them."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from mdp import MDP, ConvergenceError, Evaluation


class Account(NamedTuple):
    """One figure: which of an Evaluation's dicts has it, and under what name."""

    kind: str
    name: str

    def among(self, figures: Mapping[str, Any]) -> float:
        """Its value in what `figures_of` gave; NaN if that is from before there was one."""
        return float(figures.get(self.kind, {}).get(self.name, math.nan))


def figures_of(score: Evaluation, model: MDP | None) -> dict[str, dict[str, float]]:
    """`totals`, `chances` and `visits`, if the model has any. What cannot be solved for is NaN."""
    figures = {}
    for kind, names in _names(model).items():
        try:
            figures[kind] = getattr(score, kind)
        except ConvergenceError:
            figures[kind] = dict.fromkeys(names, math.nan)
    return figures


def columns_of(model: MDP | None, taken: Iterable[str]) -> dict[str, Account]:
    """A column that is not `taken` for each figure: "cost", "chance_sick", "visits_sick"."""
    taken, columns = set(taken), {}
    for kind, names in _names(model).items():
        for name in names:
            column = {"totals": "", "chances": "chance_", "visits": "visits_"}[kind] + name
            while column in taken or column in columns:
                column = f"total_{column}" if kind == "totals" else f"{column}_"
            columns[column] = Account(kind, name)
    return columns


def _names(model: MDP | None) -> dict[str, list[str]]:
    if model is None:
        return {}
    named = {"totals": model.measures, "chances": model.groups, "visits": model.groups}
    return {kind: list(names) for kind, names in named.items() if names}
