"""Modified policy iteration as torch operations, for `solve(model, device="cuda")`.

Only the sweeps run on the device. The result carries no bound of its own: `Certifier` proves one on
the CPU, as it does for every solver. This is the only module outside `deep` that imports torch.
"""

import math
import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.checks import check_device, require_extra
from mdp._utils.progress import Progress
from planners.exact.solvers.portfolio import run_portfolio
from planners.exact.sparse_model import SparseModel, SparseSolution
from planners.exact.target import ErrorTarget

require_extra("torch", "deep")

import torch  # noqa: E402
from torch import Tensor  # noqa: E402

# Sweeps under a fixed policy between improvements. Each round has half as many again as the last.
_MIN_SWEEPS, _MAX_SWEEPS = 5, 100
# A model that needs more sweeps in all than this, or than this many for each state, mixes so slowly
# that the CPU's linear solvers are the better method.
_SWEEP_BUDGET, _SWEEPS_PER_STATE = 100_000, 100
# At discount 1 the certificate multiplies the residual by a bound on the episode's length. That is
# taken as this many times the number of sweeps that the values have needed.
_STEPS_PER_SWEEP = 32


def find_device(name: Any) -> torch.device:
    """The GPU with this name, or a ValueError if the machine has none."""
    return torch.device(check_device("device", name, torch.cuda.device_count))


def solve_on_device(
    device: torch.device,
    sparse: SparseModel,
    target: ErrorTarget,
    terminates: bool,
    guess: Array | None = None,
) -> SparseSolution:
    """A `Solver`, once it is given the `device`."""
    try:
        values, policy, rounds, converged = _iterate(
            _DeviceModel(sparse, device), target, terminates, guess
        )
    except torch.cuda.OutOfMemoryError:
        raise ValueError(
            f"a model with {sparse.successors.size:,} outcomes does not fit in the free memory of "
            f"{device}: use device='cpu'"
        ) from None
    method = f"modified policy iteration on {device}"
    if converged:
        return SparseSolution(values, policy, np.full(values.size, np.inf), rounds, method)
    rest = run_portfolio(sparse, target, terminates, values)
    return replace(
        rest, iterations=rounds + rest.iterations, method=f"{method}, then {rest.method}"
    )


def _iterate(
    model: "_DeviceModel", target: ErrorTarget, terminates: bool, guess: Array | None
) -> tuple[Array, Array, int, bool]:
    """The values, the policy, the number of improvements, and whether they met the target."""
    sparse, discount = model.sparse, model.sparse.discount
    budget = min(_SWEEP_BUDGET, _SWEEPS_PER_STATE * sparse.n_states)
    # The last entry is the value after termination, and stays 0, as do those of terminal states.
    values = model.tensor(np.append(np.zeros(sparse.n_states) if guess is None else guess, 0.0))
    rounds, total_sweeps, sweeps = 0, 0, _MIN_SWEEPS
    with Progress("solve", unit="iteration") as progress:
        while True:
            backup, pairs = model.greedy_backup(values)
            changes = (backup - values)[model.states]
            # The one transfer of a round, which waits for the device.
            low, high, size = torch.stack([*changes.aminmax(), backup.abs().max()]).tolist()
            values, rounds = backup, rounds + 1
            if not math.isfinite(high - low):
                raise target.overflow_error()
            # MacQueen's bounds, as in `SolverState`: a change common to all states is extrapolated.
            middle = 0.0 if terminates else (low + high) / 2
            shift = middle * discount / (1 - discount) if middle else 0.0
            residual = max(high - middle, middle - low)
            steps = sparse.horizon if discount < 1 else _STEPS_PER_SWEEP * (total_sweeps + 1)
            rounding = sparse.rounding_error(size + abs(shift))
            converged = residual <= max(target.tolerance / steps - 3 * rounding, 2 * rounding)
            progress.update(note=f"change {residual:.1e}")
            if converged or total_sweeps >= budget:
                break
            matrix, rewards = model.policy_rows(pairs)
            for _ in range(sweeps):
                values = torch.addmv(rewards, matrix, model.pull_back(values), alpha=discount)
            total_sweeps, sweeps = total_sweeps + sweeps, min(_MAX_SWEEPS, sweeps * 3 // 2)
    policy = np.full(sparse.n_states, -1, np.int32)
    policy[sparse.nonterminal] = pairs.cpu().numpy()
    return (values[:-1].cpu().numpy() + shift) * sparse.nonterminal, policy, rounds, converged


class _DeviceModel:
    """A `SparseModel` as float64 tensors with 32-bit indices.

    Attributes:
        states: The indices of the nonterminal states. A policy is a pair for each of them.
    """

    def __init__(self, sparse: SparseModel, device: torch.device) -> None:
        self.sparse, self._device = sparse, device
        self._indptr, self._successors, self._probabilities = self._arrays(sparse.matrix)
        self._later: list[tuple[slice, Tensor]] = []
        if (staged := sparse.stages) is not None:
            later = (self._csr(*self._arrays(stage.matrix())) for stage in staged.stages[1:])
            self._later = list(zip(staged.layers[1:], later, strict=True))
        self._matrix = self._csr(self._indptr, self._successors, self._probabilities)
        self._rewards = self.tensor(np.where(sparse.available, sparse.rewards, -np.inf))
        self.states = self.tensor(np.flatnonzero(sparse.nonterminal))
        widths = np.diff(sparse.first)
        # After the reduction at discount 1, states may differ in their numbers of pairs.
        is_ragged = (widths != widths[0]).any()
        self._pair_states = self.tensor(sparse.pair_states).long() if is_ragged else None

    def tensor(self, array: Array) -> Tensor:
        """`array` on the device. On the CPU it shares memory, so it must not be written to."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The given NumPy array is not writable")
            return torch.from_numpy(array).to(self._device)

    def pull_back(self, values: Tensor) -> Tensor:
        """`SparseModel.pull_back`, on the device."""
        if self._later:
            values = torch.nn.functional.pad(values, (0, self.sparse.matrix.shape[1] - len(values)))
        for layer, matrix in reversed(self._later):
            values[layer] = matrix @ values
        return values

    def greedy_backup(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """The Bellman backup of `values`, and the first greedy pair of each nonterminal state."""
        q = torch.addmv(
            self._rewards, self._matrix, self.pull_back(values), alpha=self.sparse.discount
        )
        if (owners := self._pair_states) is None:
            table = q.view(self.sparse.n_states, -1)
            pairs = table.argmax(dim=1)[self.states] + self.states * table.shape[1]
        else:
            best = torch.full_like(values, -math.inf).scatter_reduce(0, owners, q, "amax")
            indices = torch.arange(len(q), device=self._device)
            candidates = indices.where(q == best[owners], len(q) - 1)
            first = torch.full_like(values, len(q), dtype=torch.int64)
            pairs = first.scatter_reduce(0, owners, candidates, "amin")[self.states]
        return self._by_state(q[pairs]), pairs

    def policy_rows(self, pairs: Tensor) -> tuple[Tensor, Tensor]:
        """The transition matrix and the rewards of the policy that takes `pairs`."""
        begins = self._indptr[pairs]
        lengths = self._indptr[pairs + 1] - begins
        indptr = torch.nn.functional.pad(self._by_state(lengths).cumsum(0), (1, 0))
        entries = torch.repeat_interleave(begins - indptr[self.states], lengths)
        entries += torch.arange(len(entries), device=self._device)
        matrix = self._csr(indptr.int(), self._successors[entries], self._probabilities[entries])
        return matrix, self._by_state(self._rewards[pairs])

    def _by_state(self, entries: Tensor) -> Tensor:
        """The nonterminal states' `entries`, with 0 for the others and for termination."""
        return entries.new_zeros(self.sparse.n_states + 1).index_copy_(0, self.states, entries)

    def _arrays(self, matrix: Any) -> tuple[Tensor, Tensor, Tensor]:
        if not matrix.has_canonical_format:  # torch requires sorted, distinct columns.
            matrix = matrix.copy()
            matrix.sum_duplicates()
        indptr, indices = (x.astype(np.int32, copy=False) for x in (matrix.indptr, matrix.indices))
        return self.tensor(indptr), self.tensor(indices), self.tensor(matrix.data)

    def _csr(self, indptr: Tensor, successors: Tensor, probabilities: Tensor) -> Tensor:
        shape = len(indptr) - 1, self.sparse.matrix.shape[1]
        # torch warns unless this is stated. It is off by default.
        check = torch.sparse.check_sparse_tensor_invariants.is_enabled()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
            return torch.sparse_csr_tensor(
                indptr, successors, probabilities, shape, check_invariants=check
            )
