"""The options of `solve` on a model in stages, against the same model multiplied out."""

import numpy as np
import pytest
import scipy.sparse as sp

from mdp import MDP, TabularPolicy
from mdp.models.stages import StagedOutcomes
from planners import backward_induction, solve
from tests.planners.exact.test_device_and_initial import device  # noqa: F401


def both_forms(discount, n=60, seed=0):
    """A decision and two shocks, the last repeating one block; with masks and terminal states."""
    rng = np.random.default_rng(seed)

    def stochastic(*shape, kept):
        drawn = rng.random(shape)
        drawn *= (rng.random(shape) < kept) | (drawn == drawn.max(axis=1, keepdims=True))
        return sp.csr_array(drawn / drawn.sum(axis=1, keepdims=True))

    first, second = stochastic(3 * n, 40, kept=0.05), stochastic(40, n, kept=0.05)
    third = sp.csr_array(sp.kron(sp.eye(n // 10), stochastic(10, 10, kept=1)))
    rewards = -1 - rng.random((n, 3))
    options = {
        "available": (rng.random((n, 3)) < 0.7) | (np.arange(3) == 1),
        "terminal": np.arange(n) % 10 == 0 if discount == 1 or seed else None,
        "discount": discount,
    }
    staged = MDP.from_arrays(first, rewards, then=[second, third], **options)
    return staged, MDP.from_arrays(first @ second @ third, rewards, **options)


@pytest.fixture(params=[(0.99, 0), (0.9, 1), (1, 2)], ids=str)
def forms(request, monkeypatch):
    monkeypatch.setattr(StagedOutcomes, "multiplied_out", property(pytest.fail))
    monkeypatch.setattr("mdp.linalg.staged_chain._SMALL_ENTRIES", -(10**9))
    discount, seed = request.param
    return both_forms(discount, seed=seed)


@pytest.mark.parametrize(
    "options",
    [
        {"horizon": 6},
        {"temperature": 0.1},
        {"horizon": 6, "temperature": 0.1},
        {"initial": np.linspace(-50, 5, 60)},
        {"initial": np.linspace(-50, 5, 60), "temperature": 0.1},
    ],
    ids=lambda options: "-".join(options),
)
def test_an_option_gives_the_same_answer_in_stages(forms, options):
    staged, plain = (solve(model, **options) for model in forms)
    assert np.abs(staged.values - plain.values).max() <= staged.error_bound + plain.error_bound
    assert staged.error_bound <= 1e-6
    assert staged.q_value(1, 1) == pytest.approx(plain.q_value(1, 1))
    uniform = TabularPolicy.uniform(forms[1])
    assert staged.regret(uniform).blame == pytest.approx(plain.regret(uniform).blame)


def test_the_device_sweeps_the_stages(forms, device):  # noqa: F811
    staged, plain = solve(forms[0], device="cuda"), solve(forms[1])
    assert ", then" not in staged.method
    assert np.abs(staged.values - plain.values).max() <= staged.error_bound + plain.error_bound
    assert solve(forms[0], device="cuda", initial=staged).iterations < staged.iterations


def test_periods_and_distributions_in_stages(forms):
    staged, plain = (backward_induction([model, forms[1], model]) for model in forms)
    assert staged.values == pytest.approx(plain.values)
    uniform = TabularPolicy.uniform(forms[1])
    staged, plain = (model.chain(uniform).distribution(5) for model in forms)
    assert staged == pytest.approx(plain)
