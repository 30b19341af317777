"""Each library's exact solvers, behind one call.

`SOLVERS[name](P, R, discount)` builds the library's model from a workload's arrays, and returns a
function that solves it to 1e-6 and gives the values. A name is the library, then its setting.
"""

from functools import partial

import numpy as np
import scipy.sparse as sp

TOLERANCE = 1e-6


def bellmark(P, R, discount):
    from mdp import MDP
    from planners import solve

    model = MDP.from_arrays(P, R, discount=discount)
    return lambda: solve(model, tolerance=TOLERANCE).values


def quantecon(P, R, discount, *, method, dense=False, k=20):
    from quantecon.markov import DiscreteDP

    if dense and P.nnz < P.shape[0] * P.shape[1] / 1000:
        raise MemoryError("too sparse to be made dense")
    if dense:
        model = DiscreteDP(R, P.toarray().reshape(*R.shape, -1), discount)
    else:
        model = DiscreteDP(R.ravel(), P, discount, *np.divmod(np.arange(R.size), R.shape[1]))
    return lambda: model.solve(method, epsilon=TOLERANCE, max_iter=10**7, k=k).v


def storm(P, R, discount, *, method):
    """Storm is fastest when the discount is a chance of ending, and rewards are costs."""
    import stormpy
    from stormpy import datastructures, environments, models

    n, n_actions = R.shape
    ending = np.r_[np.full(R.size, 1 - discount), 1.0][:, None]
    moves = sp.vstack([discount * P, sp.csr_matrix((1, n))])
    table = sp.hstack([moves, ending], format="csr").tocoo()
    builder = datastructures.SparseMatrixBuilder[float](
        *table.shape, table.nnz, has_custom_row_grouping=True, row_groups=n + 1
    )
    entries = (table.row.tolist(), table.col.tolist(), table.data.tolist())
    builder.add_next_values(*entries, list(range(0, R.size + 1, n_actions)))
    labels = models.StateLabeling(n + 1)
    for label, state in ("init", 0), ("end", n):
        labels.add_label(label)
        labels.add_label_to_state(label, state)
    costs = models.SparseRewardModel[float](None, [*(R.max() - R).ravel().tolist(), 0.0])
    parts = models.SparseModelComponents[float](builder.build(), labels, {"": costs})
    model = models.SparseMdp[float](parts)

    environment = stormpy.Environment()
    environment.solver().min_max().method = getattr(environments.MinMaxMethod, method)
    for solver in environment.solver().min_max(), environment.solver().native():
        solver.precision = stormpy.Rational(TOLERANCE * (1 - discount))
        solver.relative_termination_criterion = False
    query = stormpy.parse_property('Rmin=? [F "end"]')

    def solve():
        result = stormpy.model_checking(model, query, environment=environment)
        return R.max() / (1 - discount) - np.array(result.get_finite_value_vector())[:n]

    return solve


def mdpsolver(P, R, discount, *, algorithm):
    import mdpsolver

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
    "QuantEcon mpi dense": partial(quantecon, method="mpi", dense=True),
    "QuantEcon pi": partial(quantecon, method="pi"),
    "QuantEcon vi": partial(quantecon, method="vi"),
    "Storm topological": partial(storm, method="TOPOLOGICAL"),
    "Storm pi": partial(storm, method="POLICY_ITERATION"),
    "mdpsolver mpi": partial(mdpsolver, algorithm="mpi"),
    "mdpsolver pi": partial(mdpsolver, algorithm="pi"),
}
