"""Names before positions: whatever carries labels is matched to a model here."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from mdp._utils.arrays import Array
from mdp.errors import ModelError, PolicyError
from mdp.models.labels import Labels

if TYPE_CHECKING:
    from mdp.models.grid_layout import GridLayout
    from mdp.models.observations import ObservationTable

READS_A_SENSOR = "this policy reads a POMDP's observations: score it on the POMDP"


def by_label(given: Any, name: str, *axes: Labels | None, fill: Any = None) -> Any:
    """A Series, DataFrame or dict as an array whose axes are in the order of these labels.

    Anything else comes back as it is. An axis is taken by position if it has no names: a default
    RangeIndex, or labels of which none is ours. `fill` stands for entries that are left out;
    without it they are refused.
    """
    if is_dict(given):
        labels, *deeper = axes
        assert labels is not None
        entries = [by_label(x, name, *deeper, fill=fill) if deeper else x for x in given.values()]
        return _taken(np.array(entries), 0, places_in(list(given), labels, name, fill), fill)
    if not is_labelled(given):
        return given
    array = given.to_numpy()
    for axis, (index, labels) in enumerate(zip(given.axes, axes, strict=False)):
        if labels is not None and has_names(index, labels):
            array = _taken(array, axis, places_in(list(index), labels, name, fill), fill)
    return array


def axes_of(given: Any) -> list[Any]:
    """The index and columns of a Series or DataFrame, and None for each that it lacks."""
    return [*(given.axes if is_labelled(given) else ()), None, None][:2]


def aligned(given: Any, *axes: Any) -> Any:
    """A Series or DataFrame in the order of these axes, wherever it has the same labels."""
    for number, (own, wanted) in enumerate(zip(axes_of(given), axes, strict=False)):
        named = own is not None and wanted is not None and not is_default_index(own)
        if named and own.is_unique and len(own) == len(wanted) and own.isin(wanted).all():
            given = given.reindex(wanted, axis=number)
    return given


def is_dict(given: Any) -> bool:
    """Whether `given` is a dict of labels. SciPy's DOK matrix is a dict too, of positions."""
    return isinstance(given, Mapping) and not hasattr(given, "tocoo")


def depth(given: Any) -> int:
    """How many axes nested lists, dicts, frames and arrays have."""
    if is_dict(given) or isinstance(given, list | tuple):
        return 1 + depth(next(iter(given.values() if isinstance(given, Mapping) else given), 0))
    return int(getattr(given, "ndim", 0))


def is_labelled(given: Any) -> bool:
    """Whether `given` is a Series or a DataFrame. Asking does not load pandas."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(given, pandas.Series | pandas.DataFrame)


def is_default_index(index: Any) -> bool:
    """Whether a pandas index is the one that a table gets when it is given none."""
    return type(index).__name__ == "RangeIndex" and (index.start, index.step) == (0, 1)


def are_indices(labels: Labels) -> bool:
    """Whether the labels are 0, 1, 2 and so on, as those of a model without names are."""
    if isinstance(labels.items, range):
        return labels.items == range(len(labels))
    return labels == range(len(labels))


def has_names(index: Any, labels: Labels) -> bool:
    """Whether a pandas index is written in these labels."""
    if is_default_index(index):
        return False
    found = _find(list(index), labels)
    if len(index) == len(labels) and are_indices(labels):
        return None not in found
    return found.count(None) < len(found)


def _find(given: list[Any], labels: Labels) -> list[int | None]:
    found = [labels.find(label) for label in given]
    if None in found:  # A CSV file's header turns 1 and (0, 1) into text.
        by_text = {str(label): place for place, label in enumerate(labels)}
        if len(by_text) == len(labels):
            pairs = zip(given, found, strict=True)
            return [by_text.get(str(label)) if at is None else at for label, at in pairs]
    return found


def places_in(given: list[Any], labels: Labels, name: str, fill: Any) -> Array:
    """For each of our labels, where it stands in `given`; -1 if it is left out."""
    places = np.full(len(labels), -1)
    for position, (label, found) in enumerate(zip(given, _find(given, labels), strict=True)):
        try:
            found = labels.index(label) if found is None else found
        except ModelError as error:
            raise ModelError(f"in {name}, {error}") from None
        if places[found] >= 0:
            raise ModelError(f"{name} has two entries for {labels.kind} {label!r}")
        places[found] = position
    if fill is None and places.min() < 0:
        raise ModelError(f"{name} has no entry for {labels.kind} {labels[places.argmin()]!r}")
    return places


def _taken(array: Array, axis: int, places: Array, fill: Any) -> Array:
    if places.min() < 0:
        shape = (*array.shape[:axis], 1, *array.shape[axis + 1 :])
        array = np.concatenate([array, np.full(shape, fill)], axis)
    return array.take(places, axis)


@dataclass(frozen=True, eq=False)
class Names:
    """What the states and actions were called in the model that a policy was made for.

    Attributes:
        spelled: The labels came from a file that could hold only their text.
        observations, terminal: The model's, if it has observations.
        available: The model's, unless the names came from a file.
        sensed: The states are a sensor's observations, and last None, for having seen nothing.
    """

    states: Labels
    actions: Labels
    grid: GridLayout | None = None
    spelled: bool = False
    observations: ObservationTable | None = None
    terminal: Array | None = None
    available: Array | None = None
    sensed: bool = False

    @staticmethod
    def of(model: Any) -> Names | None:
        """The names of a model, if there is one."""
        if model is None:
            return None
        names = Names(
            model.state_labels, model.action_labels, model.grid, available=model.available
        )
        if model.observations is None:
            return names
        return replace(names, observations=model.observations, terminal=model.terminal)

    def as_text(self) -> Names | None:
        """These names as text that is the same in every process, if they have such a form."""
        texts = [[_spell(label) for label in labels] for labels in (self.states, self.actions)]
        if any(" at 0x" in "".join(each) or len(set(each)) < len(each) for each in texts):
            return None
        labels = Labels(texts[0]), Labels(texts[1], "action")
        return Names(*labels, self.grid, spelled=True, sensed=self.sensed)

    def places_of(self, model: Any) -> tuple[Array, Array] | None:
        """The number that each of `model`'s states, and each of its actions, has here.

        It is -1 for one that has none. None means that the two are numbered alike. Names that
        belong to another model raise PolicyError.
        """
        theirs = Names(model.state_labels, model.action_labels, model.grid)
        if self.sensed and theirs.states[-1] is not None:
            raise PolicyError(READS_A_SENSOR)
        theirs = (self.spelled and theirs.as_text()) or theirs
        rows = (_match_sensed if self.sensed else _match)(self.states, theirs.states)
        columns = _match(self.actions, theirs.actions)
        if columns is None:
            self.check_moves(model.grid)
        if rows is None and columns is None:
            return None
        rows = np.arange(len(self.states)) if rows is None else rows
        if self.grid and model.grid and len(rows) != len(self.states):
            known = rows >= 0
            if not np.array_equal(self.grid.cells[rows[known]], model.grid.cells[known]):
                raise _foreign(self.states, theirs.states)
        return rows, np.arange(len(self.actions)) if columns is None else columns

    def check_moves(self, grid: GridLayout | None) -> None:
        """Refuse a grid on which the same numbers stand for other moves."""
        if self.grid and grid and not np.array_equal(self.grid.moves, grid.moves):
            raise PolicyError(
                "this policy comes from a grid that numbers its moves differently. For a "
                "Gymnasium env, plan on from_gymnasium(env)"
            )

    def __deepcopy__(self, memo: Any) -> Names:
        return self


def _spell(label: Any) -> str:
    if isinstance(label, frozenset):
        return f"{{{', '.join(sorted(map(_spell, label)))}}}"
    return f"({', '.join(map(_spell, label))})" if isinstance(label, tuple) else repr(label)


def _match(known: Labels, wanted: Labels) -> Array | None:
    """Where each wanted label is among the known, one set of which must hold the other."""
    if known == wanted:
        return None
    places = np.array([-1 if (at := known.find(label)) is None else at for label in wanted])
    shared = np.count_nonzero(places >= 0)
    unnamed = are_indices(known), are_indices(wanted)
    if shared < len(known) == len(wanted) and any(unnamed):
        return None
    # The first few of a larger model's numbers are no evidence that they mean the same.
    if shared == len(known) or (shared == len(wanted) and not all(unnamed)):
        return places
    raise _foreign(known, wanted)


def _match_sensed(known: Labels, wanted: Labels) -> Array | None:
    """The same for observations, whose last label is no name."""
    places = _match(*(Labels(list(labels)[:-1], "observation") for labels in (known, wanted)))
    return None if places is None else np.r_[places, len(known) - 1]


def _foreign(known: Labels, wanted: Labels) -> PolicyError:
    return PolicyError(
        f"this policy is for another model: its {known.kind}s are {known}, and this model's are "
        f"{wanted}. To match a table by position, pass policy.table"
    )
