"""Each library's exact solvers, behind one call.

`SOLVERS[name](P, R, discount)` builds the library's model from a workload's arrays, and returns a
function that solves it to 1e-6 and gives the values. A name is the library, then its setting.
"""

from functools import partial

import numpy as np
import scipy.sparse as sp

TOLERANCE = 1e-6


def as_model(P, R, discount):
    from mdp import MDP

    available = np.isfinite(R)
    if available.all():
        return MDP.from_arrays(P, R, discount=discount)
    options = {"available": available, "terminal": ~available.any(axis=1)}
    return MDP.from_arrays(P, np.where(available, R, 0.0), discount=discount, **options)


def _pairs(P, R):
    """The available pairs' rows, rewards, states and actions. A terminal state stays, for 0."""
    stays = np.zeros(R.shape, bool)
    stays[:, 0] = ~np.isfinite(R).any(axis=1)
    states, actions = np.nonzero(np.isfinite(R) | stays)
    if stays.any():
        rows = np.flatnonzero(stays)
        P = P + sp.csr_matrix((np.ones(rows.size), (rows, rows // R.shape[1])), P.shape)
    return P[states * R.shape[1] + actions], np.where(stays, 0, R)[states, actions], states, actions


def bellmark(P, R, discount):
    from planners import solve

    model = as_model(P, R, discount)
    return lambda: solve(model, tolerance=TOLERANCE).values


def quantecon(P, R, discount, *, method, dense=False, k=20, max_iter=10**7):
    from quantecon.markov import DiscreteDP

    if discount == 1 or (dense and len(R) > 600 and P.nnz < P.shape[0] * P.shape[1] / 10):
        raise NotImplementedError
    if dense:
        model = DiscreteDP(R, P.toarray().reshape(*R.shape, -1), discount)
    else:
        rows, rewards, states, actions = _pairs(P, R)
        model = DiscreteDP(rewards, rows, discount, states, actions)
    return lambda: model.solve(method, epsilon=TOLERANCE, max_iter=max_iter, k=k).v


def storm(P, R, discount, *, method, steps=1000):
    """Storm is fastest when the discount is a chance of ending, and rewards are costs.

    It stops on a small change, so at discount 1 it needs a guess at the number of `steps`.
    """
    import stormpy
    from stormpy import datastructures, environments, models

    n, (rows, rewards, states, _) = len(R), _pairs(P, R)
    top = rewards.max() if discount < 1 else 0.0
    ending = np.r_[np.full(rewards.size, 1 - discount), 1.0][:, None]
    moves = sp.vstack([discount * rows, sp.csr_matrix((1, n))])
    table = sp.hstack([moves, ending], format="csr").tocoo()
    builder = datastructures.SparseMatrixBuilder[float](
        *table.shape, table.nnz, has_custom_row_grouping=True, row_groups=n + 1
    )
    entries = (table.row.tolist(), table.col.tolist(), table.data.tolist())
    builder.add_next_values(*entries, np.searchsorted(states, np.arange(n + 1)).tolist())
    labels = models.StateLabeling(n + 1)
    over = np.flatnonzero(~np.isfinite(R).any(axis=1)).tolist() if discount == 1 else []
    for label, marked in ("init", [0]), ("end", [*over, n]):
        labels.add_label(label)
        for state in marked:
            labels.add_label_to_state(label, state)
    costs = models.SparseRewardModel[float](None, [*(top - rewards).tolist(), 0.0])
    parts = models.SparseModelComponents[float](builder.build(), labels, {"": costs})
    model = models.SparseMdp[float](parts)

    environment = stormpy.Environment()
    environment.solver().min_max().method = getattr(environments.MinMaxMethod, method)
    for solver in environment.solver().min_max(), environment.solver().native():
        solver.precision = stormpy.Rational(TOLERANCE * (1 - discount or 1 / steps))
        solver.relative_termination_criterion = False
    query = stormpy.parse_property('Rmin=? [F "end"]')

    def solve():
        result = stormpy.model_checking(model, query, environment=environment)
        return top / (1 - discount or 1) - np.array(result.get_finite_value_vector())[:n]

    return solve


def mdpsolver(P, R, discount, *, algorithm):
    import mdpsolver

    if discount == 1 or not np.isfinite(R).all():
        raise NotImplementedError

    def nested(entries):
        rows = [row.tolist() for row in np.split(entries, P.indptr[1:-1])]
        return [rows[first : first + R.shape[1]] for first in range(0, R.size, R.shape[1])]

    model = mdpsolver.model()
    model.mdp(discount, R.tolist(), tranMatProbs=nested(P.data), tranMatColumns=nested(P.indices))

    def solve():
        model.solve(algorithm=algorithm, tolerance=TOLERANCE)
        return np.array(model.getValueVector())

    return solve


SOLVERS = {
    "Bellmark": bellmark,
    "QuantEcon mpi": partial(quantecon, method="mpi"),
    "QuantEcon mpi k=5": partial(quantecon, method="mpi", k=5),
    "QuantEcon mpi k=100": partial(quantecon, method="mpi", k=100),
    "QuantEcon mpi dense": partial(quantecon, method="mpi", dense=True),
    "QuantEcon pi": partial(quantecon, method="pi"),
    "QuantEcon pi dense": partial(quantecon, method="pi", dense=True),
    "QuantEcon vi": partial(quantecon, method="vi"),
    "Storm topological": partial(storm, method="TOPOLOGICAL"),
    "Storm topological, loose": partial(storm, method="TOPOLOGICAL", steps=10),
    "Storm vi, loose": partial(storm, method="VALUE_ITERATION", steps=10),
    "Storm pi": partial(storm, method="POLICY_ITERATION"),
    "mdpsolver mpi": partial(mdpsolver, algorithm="mpi"),
    "mdpsolver pi": partial(mdpsolver, algorithm="pi"),
}
