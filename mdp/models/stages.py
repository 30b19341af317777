"""The outcomes of a model in stages: a decision, and then random stages that take no action.

The stages share one numbering of "nodes": the S states, then each later stage's post-decision
states, and last `n_nodes`, which is termination. Each stage is an `Outcomes` whose successors are
nodes. Those of the last stage are states, and so is whatever a terminating outcome ends in.

There are three ways to compute with them:

- `pull_back` extends a value function to the post-decision states, so that a Bellman backup is
  that of the first stage alone.
- `unrolled` lists the rows of all stages together, for sampling and for graph algorithms.
- `explicit` multiplies the stages out, which code that reads the arrays of `Outcomes` gets.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import fields, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from mdp._utils.arrays import UNIT_ROUNDOFF, Array, frozen
from mdp.models.measures import Measures, NamedArrays
from mdp.models.outcomes import Outcomes

_MIN_BLOCK = 8  # A smaller matrix is applied faster in sparse form than by BLAS.
_MAX_FILL = 4  # The dense product may take this many times the operations of the sparse one.


class ImplicitOutcomes(Outcomes):
    """Outcomes in a compact form. A field that they lack is read from `explicit`, when needed."""

    def __init__(self, **attributes: Any) -> None:
        vars(self).update(attributes)

    def __getattr__(self, name: str) -> Any:
        if not any(name == field.name for field in fields(Outcomes)):
            raise AttributeError(name)
        return getattr(self.explicit, name)


class RepeatedMatrix(ImplicitOutcomes):
    """A stage that applies one small (k, m) matrix to each block of m successors.

    Its successors are the nodes `columns`, in an array of shape (blocks, m, stride). Row i of the
    stage is entry `positions[i]` of the (blocks, k, stride) product. No outcome terminates, and
    the reward depends only on the row.
    """

    block: Array
    positions: Array
    columns: slice
    stride: int

    def __init__(self, parts: dict[str, Any]) -> None:
        constant = {"n_actions": 1, "outcome_rewards": None, "ended_in": frozen([], np.uint32)}
        super().__init__(**parts, **constant, reward_error=0.0, _parts=parts)

    @staticmethod
    def of(stage: Outcomes, columns: slice) -> Outcomes:
        """Return `stage` as a repeated matrix if it is one, and otherwise unchanged."""
        counts = stage.counts
        if stage.terminates or stage.outcome_rewards is not None or counts.max() < _MIN_BLOCK:
            return stage
        rows, width = stage.pairs(), columns.stop - columns.start
        successors = stage.successors.astype(np.int64) - columns.start
        firsts = successors[stage.indptr[:-1].clip(max=len(stage) - 1)]
        stride = int(np.gcd.reduce(successors - firsts[rows]))
        low, high = firsts[counts > 0], successors[stage.indptr[1:][counts > 0] - 1]
        # The smallest size of block such that no row has successors in two blocks.
        spans = range(int((high - low).max()) + stride, width + 1, stride)
        span = next((x for x in spans if width % x == 0 and (low // x == high // x).all()), None)
        if span is None or counts.size * (span // stride) > _MAX_FILL * len(stage):
            return stage
        dense = np.zeros((counts.size, span // stride))
        dense[rows, successors % span // stride] = stage.probabilities
        as_bytes = dense.view(f"V{dense.strides[0]}").ravel()
        _, examples, kinds = np.unique(as_bytes, return_index=True, return_inverse=True)
        if examples.size * width > _MAX_FILL * len(stage):
            return stage
        positions = (firsts // span * examples.size + kinds) * stride + firsts % stride
        parts = {"block": frozen(dense[examples]), "positions": frozen(positions)}
        kept = {name: getattr(stage, name) for name in ("n_states", "rewards", "row_error")}
        return RepeatedMatrix(parts | kept | {"columns": columns, "stride": stride})

    def expected(self, values: Array) -> Array:
        entered, m = values[self.columns], self.block.shape[1]
        if not np.isfinite(entered).all():  # An impossible outcome would give 0 * inf.
            return self.explicit.expected(values)
        if self.stride == 1:
            return (entered.reshape(-1, m) @ self.block.T).take(self.positions)
        return (self.block @ entered.reshape(-1, m, self.stride)).take(self.positions)

    @cached_property
    def counts(self) -> Array:
        kinds = self.positions // self.stride % len(self.block)
        return np.count_nonzero(self.block, axis=1)[kinds]

    @property
    def n_stored(self) -> int:
        return int(self.counts.sum())

    @cached_property
    def explicit(self) -> Outcomes:
        return self.to_sparse()

    def to_sparse(self) -> Outcomes:
        """Return the stage with every row written out."""
        (k, m), (rows, offsets) = self.block.shape, np.divmod(self.positions, self.stride)
        dense = self.block[rows % k]
        row, column = dense.nonzero()
        successors = self.columns.start + (rows[row] // k * m + column) * self.stride + offsets[row]
        arrays = np.r_[0, self.counts.cumsum()], successors, dense[row, column], self.rewards
        return Outcomes(self.n_states, 1, *arrays, None, self.ended_in, self.row_error, 0.0)

    def __reduce__(self) -> tuple[Any, ...]:
        return RepeatedMatrix, (self._parts,)


class StagedOutcomes(ImplicitOutcomes):
    """A model's outcomes, stored as the stages whose product they are.

    Attributes:
        stages: The first has a row for each state-action pair, and each later one a row for each
            of its post-decision states. Their rewards are their own part of a step's reward.
        measures: Each stage's part of the model's measures.
        layers: The nodes that have their rows in each stage. The first are the states.
        rewards: The expected reward of each state-action pair, over all the stages.
        stage_error: A bound on the relative error of an expectation through all the stages,
            from rounding and from rows that do not sum to exactly 1.
    """

    _stages: tuple[Outcomes, ...]
    measures: tuple[Measures, ...]
    layers: list[slice]
    n_nodes: int

    def __init__(self, stages: Sequence[Outcomes], measures: Sequence[Measures]) -> None:
        first, *later = stages
        n_states = first.rewards.size // first.n_actions
        bounds = np.cumsum([0, n_states, *(stage.rewards.size for stage in later)]).tolist()
        layers = list(map(slice, bounds, bounds[1:]))
        for k, columns in enumerate([*layers[2:], layers[0]]):
            if type(later[k]) is Outcomes and not measures[k + 1].varying:
                later[k] = RepeatedMatrix.of(later[k], columns)
        super().__init__(_stages=(first, *later), measures=tuple(measures), layers=layers)
        vars(self).update(n_states=n_states, n_actions=first.n_actions, n_nodes=bounds[-1])
        rewards, errors = first.rewards, first.reward_error
        if self._has_later_rewards:
            rewards = self.total([stage.rewards for stage in stages])
            cancelled = self._cancelled(rewards)
            # As within one stage, a total within its rounding error of 0 is set to exactly 0.
            rewards[np.abs(rewards) <= cancelled * self.stage_error] = 0.0
            errors = float(2 * self.stage_error * cancelled.max())
        vars(self).update(rewards=frozen(rewards), reward_error=errors)

    @property
    def stages(self) -> tuple[Outcomes, ...]:
        return self._stages

    @property
    def n_stored(self) -> int:
        return sum(stage.n_stored for stage in self.stages)

    @property
    def work(self) -> float:
        """The cost of `pull_back`, in outcomes read. BLAS takes about an eighth of the time."""
        return sum(
            x.n_stored / (8 if isinstance(x, RepeatedMatrix) else 1) for x in self.stages[1:]
        )

    @cached_property
    def stage_error(self) -> float:
        """A sum of k products errs by k roundoffs, and adding a reward by one more."""
        error = sum(x.row_error + (int(x.counts.max()) + 1) * UNIT_ROUNDOFF for x in self.stages)
        # A reward that is summed in this way can be twice as large as any value.
        return 3 * error if self._has_later_rewards else error

    @cached_property
    def _has_later_rewards(self) -> bool:
        return any(x.rewards.any() or x.outcome_rewards is not None for x in self.stages[1:])

    def pull_back(self, values: Array, amounts: Sequence[Array] | None = None) -> Array:
        """Extend the states' `values` to all nodes, each by the expected value of its successors.

        Args:
            values: Only the first S are read.
            amounts: For each stage, an amount to add in each row. The first stage's is not read.
        """
        nodes = np.empty(self.n_nodes + 1)
        nodes[: self.n_states], nodes[-1] = values[: self.n_states], 0.0
        for k in range(len(self.stages) - 1, 0, -1):
            nodes[self.layers[k]] = self.stages[k].expected(nodes)
            if amounts is not None:
                nodes[self.layers[k]] += amounts[k].ravel()
        return nodes

    def expected(self, values: Array) -> Array:
        return self.stages[0].expected(self.pull_back(values))

    def total(self, amounts: Sequence[Array]) -> Array:
        """Return each pair's expected sum of `amounts`, given for every row of every stage."""
        later = self.pull_back(np.zeros(self.n_states), amounts)
        return amounts[0].ravel() + self.stages[0].expected(later)

    def probability_of_entering(self, states: Array) -> Array:
        nodes = np.pad(states, (0, self.n_nodes - self.n_states))
        return self.total([stage.probability_of_entering(nodes) for stage in self.stages])

    def cancellation_errors(self) -> Array:
        """Return a bound on the error in each pair's reward, from gains and losses that cancel."""
        errors = 2 * self.stage_error * self._cancelled(self.rewards)
        return np.where(self.rewards == 0, 0.0, errors)

    def _cancelled(self, rewards: Array) -> Array:
        """E|r| - |E r| for each pair, where r is the reward of any one stage."""
        sizes = [
            np.abs(x.rewards)
            if x.outcome_rewards is None
            else np.bincount(x.pairs(), x.probabilities * np.abs(x.outcome_rewards), x.rewards.size)
            for x in self.stages
        ]
        return np.maximum(self.total(sizes) - np.abs(rewards), 0.0)

    @cached_property
    def node_paths(self) -> Array:
        """The number of paths from each node to the end of the step."""
        nodes = np.ones(self.n_nodes + 1)
        for stage, layer in zip(self.stages[:0:-1], self.layers[:0:-1], strict=True):
            nodes[layer] = _reduce_rows(np.add, stage, nodes[stage.successors])
        return nodes

    @property
    def counts(self) -> Array:
        """The number of each pair's paths, which bounds that of its outcomes."""
        return _reduce_rows(np.add, self.stages[0], self.node_paths[self.stages[0].successors])

    def extreme_rewards(self, pairs: Array) -> tuple[Array, Array]:
        """Return the extreme rewards of these pairs' outcomes, and which of those terminate."""
        extremes = []
        for terminated, sign in product((False, True), (1, -1)):
            nodes = np.full(self.n_nodes + 1, -np.inf if terminated else 0.0)
            nodes[-1] = 0.0 if terminated else -np.inf
            for stage, layer in zip(self.stages[::-1], self.layers[::-1], strict=True):
                totals = sign * stage.each_reward() + nodes[stage.successors]
                best = _reduce_rows(np.maximum, stage, totals)
                if layer.start:
                    nodes[layer] = best
            extremes.append(sign * best[pairs].max(initial=-np.inf))
        possible = np.isfinite(extremes)
        return np.array(extremes)[possible], np.array([False, False, True, True])[possible]

    @cached_property
    def unrolled(self) -> Outcomes:
        stages = self.stages
        starts = np.cumsum([0, *map(len, stages)], dtype=np.uint32)
        indptr = [x.indptr[:-1] + start for x, start in zip(stages, starts, strict=False)]
        joined: dict[str, Any] = {
            name: np.concatenate([getattr(x, name) for x in stages])
            for name in ("successors", "probabilities", "rewards", "ended_in")
        }
        if any(x.outcome_rewards is not None for x in stages):
            joined["outcome_rewards"] = np.concatenate([x.each_reward() for x in stages])
        return replace(stages[0], indptr=np.concatenate([*indptr, starts[-1:]]), **joined)

    @cached_property
    def multiplied_out(self) -> tuple[Outcomes, Measures]:
        """The outcomes and measures of the model with its stages multiplied out."""
        from mdp.builders.stages import multiply_out

        outcomes, measures = multiply_out(self, slice(0, self.rewards.size))
        outcomes = replace(
            outcomes,
            rewards=self.rewards,
            row_error=outcomes.row_error + self.stage_error,
            reward_error=max(outcomes.reward_error, self.reward_error),
        )
        return outcomes, measures

    @property
    def explicit(self) -> Outcomes:
        return self.multiplied_out[0]

    def of_pair(self, pair: int) -> tuple[Outcomes, int]:
        from mdp.builders.stages import multiply_out

        return multiply_out(self, slice(pair, pair + 1))[0], 0

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, StagedOutcomes):
            return False
        return (self.stages, self.measures) == (other.stages, other.measures)

    def __reduce__(self) -> tuple[Any, ...]:
        return StagedOutcomes, (self.stages, self.measures)


def _reduce_rows(operation: np.ufunc, stage: Outcomes, terms: Array) -> Array:
    """Reduce each row's entries of `terms`, given for every outcome. An empty row gives 0."""
    results, used = np.zeros(stage.rewards.size), stage.counts > 0
    results[used] = operation.reduceat(terms, stage.indptr[:-1][used])
    return results


class StagedMeasures(Measures):
    """The measures of a model in stages. Reading `varying` multiplies the stages out."""

    def __init__(self, outcomes: StagedOutcomes) -> None:
        self._outcomes, totals = outcomes, {}
        for name in outcomes.measures[0]:
            amounts = [part[name] for part in outcomes.measures]
            total, size = outcomes.total(amounts), outcomes.total(list(map(np.abs, amounts)))
            total[np.abs(total) <= size * outcomes.stage_error] = 0.0
            totals[name] = total.reshape(-1, outcomes.n_actions)
        NamedArrays.__init__(self, totals)

    @cached_property
    def varying(self) -> NamedArrays:  # type: ignore[override]
        return self._outcomes.multiplied_out[1].varying

    def at(self, name: str, pairs: Array, paths: Array) -> Array:
        return self._unrolled[name][paths].sum(axis=1)

    @cached_property
    def _unrolled(self) -> dict[str, Array]:
        """Each measure's amount for each outcome of every stage, and last 0 for a skipped one."""
        parts = list(zip(self._outcomes.measures, self._outcomes.stages, strict=True))
        return {x: np.concatenate([*(m.each(x, stage) for m, stage in parts), [0]]) for x in self}

    def __eq__(self, other: object) -> bool:
        return NamedArrays.__eq__(self, other)

    def __reduce__(self) -> tuple[Any, ...]:
        return StagedMeasures, (self._outcomes,)
