"""`device=` and `initial=` change only how `solve` gets its answer. Other options are refused."""

import subprocess
import sys

import numpy as np
import pytest

from mdp import MDP, ConvergenceError, ModelError, evaluate, gridworld, worlds
from planners import solve
from tests.support.oracle import random_oracle
from tests.support.small_games import nim


@pytest.fixture(params=["CPU tensors", "GPU"])
def device(request, monkeypatch):
    """The module behind `device="cuda"`. Without a GPU, the same code runs on CPU tensors."""
    torch = pytest.importorskip("torch")
    from planners.exact import device

    if request.param == "CPU tensors":
        monkeypatch.setattr(device, "find_device", lambda name: torch.device("cpu"))
    elif not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    with torch.sparse.check_sparse_tensor_invariants():
        yield device


def garnet(discount, n=300):
    rng = np.random.default_rng(0)
    moves = rng.random((n, 4, n)) * (rng.random((n, 4, n)) < 0.05)
    available = (rng.random((n, 4)) < 0.7) | (np.arange(4) == 2)
    options = {"layout": "state_first", "normalize": True, "available": available}
    return MDP.from_arrays(moves, rng.normal(size=(n, 4)), discount=discount, **options)


def room(discount):
    cells = [["."] * 20 for _ in range(20)]
    cells[0][0], cells[-1][-1] = "S", -1
    return gridworld(cells, discount=discount, slip=0.2, step_reward=-0.04)


def assert_agrees_with_enumeration(discount, options):
    for seed in range(60):
        oracle = random_oracle(seed, discount)
        model = oracle.model()
        try:
            plain = solve(model)
        except ConvergenceError:
            with pytest.raises(ConvergenceError):
                solve(model, **options(model))
            continue
        solution, all_values = solve(model, **options(model)), oracle.all_values()
        attained = oracle.values(solution.policy.to_dict(model))
        for state in oracle.states:
            best = max((v[state] for v in all_values if v[state] == v[state]), default=-np.inf)
            bound = solution.error_bounds[model.index(state)]
            if best == -np.inf:
                assert solution.value(state) == best
            else:
                assert abs(solution.value(state) - best) <= bound
                assert bound <= max(1e-6, 1e-8 * abs(best), 2 * plain.error_bound)
                assert best - attained[state] <= 2 * bound


@pytest.mark.parametrize("discount", [0, 0.9, 1])
def test_the_device_keeps_the_promise_with_masks_endings_and_cycles(device, discount):
    assert_agrees_with_enumeration(discount, lambda model: {"device": "cuda"})


@pytest.mark.parametrize("model", [garnet(0.9), garnet(0.9999), room(0.99), room(1)])
def test_the_device_does_the_work_and_the_cpu_only_proves_it(device, model, monkeypatch):
    expected = solve(model, tolerance=1e-6)
    for name in "device.run_portfolio", "certification.Certifier._bound_each_state":
        monkeypatch.setattr(f"planners.exact.{name}", None)
    monkeypatch.setattr(
        "planners.exact.error_bounds.UniformCertificate.may_hide_ties", lambda *_: 0
    )
    monkeypatch.setattr("planners.exact.certification.refine", None)
    solution = solve(model, tolerance=1e-6, device="cuda")
    assert solution.method.startswith("modified policy iteration on c")
    assert solution.values == pytest.approx(expected.values, abs=2e-6, rel=0)
    assert evaluate(solution.policy, model).mean == pytest.approx(expected.start_value, abs=3e-6)
    warm = solve(model, tolerance=1e-6, device="cuda", initial=solution)
    assert warm.iterations < solution.iterations


def test_the_device_hands_a_slowly_mixing_model_to_the_cpu(device):
    rows = [(0, 0, 1, 1, 1.0), (1, 0, 0, 1, 0.0)]
    solution = solve(MDP.from_transitions(rows, discount=0.99999), device="cuda")
    assert ", then " in solution.method
    assert solution.value(0) == pytest.approx(1 / (1 - 0.99999**2))


def test_a_model_too_large_for_the_device_is_refused(device, monkeypatch):
    def run_out(*_):
        raise device.torch.cuda.OutOfMemoryError

    monkeypatch.setattr(device._DeviceModel, "tensor", run_out)
    with pytest.raises(ValueError, match=r"does not fit.*device='cpu'"):
        solve(room(0.9), device="cuda")


def test_a_missing_gpu_or_torch_is_explained():
    pytest.importorskip("torch")
    with pytest.raises(ValueError, match="no device 'cuda:99'"):
        solve(room(0.9), device="cuda:99")
    with pytest.raises(ValueError, match="one of cpu, cuda"):
        solve(room(0.9), device="gpu")
    script = (
        "import sys; sys.modules['torch'] = None; import mdp, planners; "
        "planners.solve(mdp.worlds.gridworld_4x3(), device='cuda')"
    )
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "install Bellmark's 'deep' extra" in run.stderr


@pytest.mark.parametrize("discount", [0.9, 1])
@pytest.mark.parametrize("size", [3, 1e300])
def test_any_initial_values_give_the_optimum(discount, size):
    rng = np.random.default_rng(0)
    assert_agrees_with_enumeration(
        discount, lambda model: {"initial": size * rng.normal(size=model.n_states)}
    )


@pytest.mark.parametrize("model", [garnet(0.99), room(0.999), room(1)])
def test_a_good_initial_solution_saves_iterations(model):
    cold = solve(model)
    assert solve(model, initial=cold).iterations <= 2 < cold.iterations


def test_an_initial_solution_is_matched_by_label():
    def chain(states):
        rows = [(s, "on", t, 1, 1.0) for s, t in zip(states, states[1:] + states[-1], strict=True)]
        return MDP.from_transitions(rows, discount=0.5)

    for earlier in "cba", "ab", "abcd":
        assert solve(chain("abc"), initial=solve(chain(earlier))).values == pytest.approx(2)
    with pytest.raises(TypeError, match="not a policy"):
        solve(chain("abc"), initial=solve(chain("abc")).policy)
    with pytest.raises(ModelError, match="in initial"):
        solve(chain("abc"), initial=solve(chain("abx")))


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (room(1), {"horizon": 3, "initial": np.zeros(400)}, "final_values"),
        (room(1), {"horizon": 3, "device": "cuda"}, "only on the CPU"),
        (room(1), {"temperature": 1, "device": "cuda"}, "only on the CPU"),
        (room(1), {"temperature": 0}, "temperature must be above 0"),
        (room(1), {"horizon": 2.5}, "horizon must be a whole number"),
        (nim(1, 2), {"temperature": 1}, "temperature is for an MDP, not a Game"),
        (nim(1, 2), {"device": "cuda"}, "device is for an MDP"),
        (worlds.tiger(), {"initial": [0, 0]}, "initial is for an MDP, not a POMDP"),
        (worlds.tiger(), {"horizon": 0}, "at least 1"),
    ],
)
def test_options_that_do_not_combine_are_refused(model, options, message):
    with pytest.raises(ValueError, match=message):
        solve(model, **options)
