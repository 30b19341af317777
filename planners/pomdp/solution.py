"""The result of `solve` on a POMDP, and its bounds at any belief."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from mdp._utils.arrays import Array, concatenate_ranges
from mdp.errors import ModelError
from mdp.evaluation.results import describe_estimate
from mdp.io.frames import LabelFormatter
from mdp.io.policies import controller_frame
from mdp.models.pomdp import POMDP
from mdp.models.sensors import Sparse
from mdp.policies.pomdp import Controller
from planners.pomdp.search_state import SearchState
from planners.results import PlannerResult

if TYPE_CHECKING:
    import pandas as pd


CLOSED, INTERRUPTED = "the gap closed", "it was interrupted"
_MAX_POINTS = 200  # Points in the linear program of `BeliefBounds.upper`.


class StartBounds(NamedTuple):
    """The bounds on the optimal start value after some seconds of search."""

    seconds: float
    lower: float
    upper: float


@dataclass(frozen=True, eq=False, repr=False)
class POMDPSolution(PlannerResult):
    """A policy for `pomdp`, with proved bounds on the optimal expected return.

    Attributes:
        policy: A finite-state controller, whose expected return is at least `start_value`.
            `to_frame` lists its nodes.
        start_value: A lower bound on the optimal start value.
        error_bound: No policy's expected return exceeds `start_value + error_bound`.
        full_sight: The optimal start value of the fully observable MDP.
        iterations: The number of trials of the search.
        stopped: Why the search stopped, in words.
        history: The `.seconds`, `.lower` and `.upper` as the gap closed.
        horizon: The number of steps planned for, or None. `bounds` and `action` are for the first.
    """

    pomdp: POMDP
    policy: Controller
    start_value: float = field()
    error_bound: float
    full_sight: float
    iterations: int
    stopped: str
    history: tuple[StartBounds, ...]
    horizon: int | None
    _belief_bounds: BeliefBounds
    _reward_error: float

    _attribute_hints: ClassVar = {
        "regret": "it is start_value - evaluate(policy, pomdp).mean, or up to error_bound more",
        "values": "they depend on the belief, so use bounds(belief)",
    }

    @property
    def model(self) -> POMDP:
        """The same as `pomdp`."""
        return self.pomdp

    def bounds(self, belief: Any) -> tuple[float, float]:
        """Lower and upper bounds on a belief's optimal value, tightest where the search went."""
        probabilities = self._read_belief(belief)
        if not probabilities.any():
            return 0.0, 0.0
        lower, _ = self._belief_bounds.lower(probabilities)
        upper = self._belief_bounds.upper(probabilities)
        return lower - self._reward_error, upper + self._reward_error

    def action(self, belief: Any) -> Any:
        """The action of the best alpha vector at a belief; None if the episode has terminated."""
        if not (probabilities := self._read_belief(belief)).any():
            return None
        action = self._belief_bounds.lower(probabilities)[1]
        available = self.pomdp.model.available[probabilities.argmax()]
        return self.pomdp.model.action_labels[action if available[action] else available.argmax()]

    @property
    def _lookup_model(self) -> Any:
        raise TypeError("a POMDP's values depend on the belief, not the state: use bounds(belief)")

    def _read_belief(self, belief: Any) -> Array:
        probabilities = self.pomdp._read_belief(belief)
        if len(np.unique(self.pomdp.model.available[probabilities > 0], axis=0)) > 1:
            raise ModelError(
                "no agent can hold this belief, since its states have different available actions"
            )
        return probabilities

    def _frame(self, formatter: LabelFormatter | None) -> pd.DataFrame:
        return controller_frame(self.policy, formatter)

    def __repr__(self) -> str:
        accuracy = f"at most {self.error_bound:.2g} below the optimum"
        if self.pomdp.model._estimated:
            accuracy = describe_estimate()
        steps = "" if self.horizon is None else f" over {self.horizon:,} steps"
        return (
            f"POMDPSolution(start value {self.start_value:.6g}{steps}, {accuracy}; "
            f"{self.full_sight:.6g} if fully observable; {self.iterations:,} "
            f"trials, until {self.stopped})"
        )


@dataclass(frozen=True, eq=False)
class BeliefBounds:
    """The lower and upper bounds as functions of the belief, indexed by state and not by block.

    Attributes:
        vectors, supports, actions: Each alpha vector, a 1 for each state in its block, and its
            action.
        points, point_values: The upper bound's beliefs, and its value at each.
        informed_q, corner_upper, rounding: As in `SearchState`.
    """

    vectors: Sparse
    supports: Sparse
    actions: Array
    points: Sparse
    point_values: Array
    informed_q: Array
    corner_upper: Array
    rounding: float

    def lower(self, belief: Array) -> tuple[float, int]:
        """The value and action of the best vector whose block contains the belief's support."""
        applies = self.supports @ (belief > 0) == np.count_nonzero(belief)
        values = self.vectors @ belief - self.rounding * (abs(self.vectors) @ belief)
        best = np.where(applies, values, -np.inf).argmax()
        return float(values[best]), int(self.actions[best])

    def upper(self, belief: Array) -> float:
        """The smaller of the fast informed bound and the interpolation in `upper_bound`."""
        from scipy.optimize import linprog

        support, improvement = np.flatnonzero(belief), 0.0
        improvements = self.points @ self.corner_upper - self.point_values
        useful = np.flatnonzero((self.points @ (belief == 0) == 0) & (improvements > 0))
        if useful.size:
            ratios = self.points[useful][:, support].toarray() / belief[support]
            improvements = improvements[useful] / ratios.max(axis=1)
            ratios = ratios / ratios.max(axis=1, keepdims=True)
            best = np.argsort(-improvements)[:_MAX_POINTS]
            objective = -improvements[best] / improvements.max()
            weights = linprog(objective, ratios[best].T, np.ones(support.size)).x
            if weights is not None:
                weights = weights.clip(min=0)
                overshoot = max(1.0, (weights @ ratios[best]).max())
                improvement = weights @ improvements[best] / overshoot
        value = min(
            belief @ self.corner_upper - improvement,
            (belief[support] @ self.informed_q[support]).max(),
        )
        return float(value + self.rounding * (4 * belief @ abs(self.corner_upper) + 2 * abs(value)))


def extract_bounds(search: SearchState, blind: Array, n_states: int) -> BeliefBounds:
    """The bounds from the active vectors and points, and the (A, S) blind policies' values.

    They are for beliefs on the first `n_states` states, which with a horizon are those of step 0.
    """
    import scipy.sparse as sp

    def active(items: Array, required: Array) -> Array:
        indices = np.arange(len(items))
        chosen = (items["older"] != indices) | np.isin(indices, required)
        return items[chosen & (indices >= len(search.blocks))]

    def by_state(data: Array, blocks: Array, positions: Array, counts: Array) -> Sparse:
        states = search.block_states[np.repeat(search.block_first[blocks], counts) + positions]
        return sp.csr_array(
            (data, states, np.r_[0, counts.cumsum()]), (counts.size, blind.shape[1])
        )

    used, roots = search.status[0], search.roots["node"]
    vectors = active(search.vectors[: used["vectors"]], search.nodes["vector"][roots])
    sizes = np.diff(search.block_first)[vectors["block"]]
    values = search.values[concatenate_ranges(vectors["first"], sizes)]
    positions = concatenate_ranges(0 * sizes, sizes)
    all_states = sp.csr_array(np.ones(blind.shape))
    supports = sp.vstack(
        [by_state(np.ones(values.size), vectors["block"], positions, sizes), all_states], "csr"
    )
    alpha_vectors = supports.copy()
    alpha_vectors.data = np.r_[values, blind.ravel()]
    nodes = active(search.nodes[: used["nodes"]], roots)
    counts = nodes["stop"] - nodes["first"]
    entries = search.entries[concatenate_ranges(nodes["first"], counts)]
    points = by_state(entries["probability"].copy(), nodes["block"], entries["position"], counts)
    actions = np.r_[vectors["action"], np.arange(len(blind))]
    later = np.arange(blind.shape[1]) >= n_states
    kept_vectors, kept_points = supports @ ~later > 0, points @ later == 0
    return BeliefBounds(
        alpha_vectors[kept_vectors][:, :n_states],
        supports[kept_vectors][:, :n_states],
        actions[kept_vectors],
        points[kept_points][:, :n_states],
        nodes["upper"][kept_points],
        search.informed_q[:n_states],
        search.corner_upper[:n_states],
        search.rounding,
    )
