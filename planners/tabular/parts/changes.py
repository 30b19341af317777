"""Whether one model can take another's place under a learner."""

from typing import Any

from mdp._utils.arrays import Array
from mdp.errors import ModelError
from mdp.models.matching import ModelLabels
from mdp.models.model import MDP


def places_in_changed(old: MDP | None, new: Any) -> tuple[Array, Array] | None:
    """The old number of each of the new model's states and actions, if those differ."""
    if old is None or not isinstance(new, MDP) or new.observations != old.observations:
        raise ModelError(
            "only an MDP can be replaced, and by one that shows the same. Change an env in place, "
            "between two calls of learn"
        )
    for before, after in (
        (old.state_labels, new.state_labels),
        (old.action_labels, new.action_labels),
    ):
        if odd := [x for x in after if x not in before] or [x for x in before if x not in after]:
            on_grid = old.grid is not None and before.kind == "state"
            raise ModelError(
                f"a changed world needs the same {before.kind}s, and only one of the two has "
                f"{odd[0]!r}" + ". Build both with gridworld(..., all_cells=True)" * on_grid
            )
    return ModelLabels(old.state_labels, old.action_labels, old.grid).places_of(new)
