"""Limits on the length of messages and on memory."""

import sys

import pytest

from mdp import MDP, ModelError, from_gymnasium, gridworld
from mdp._utils import memory
from mdp.errors import warn

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="these limits are Linux's")


@pytest.mark.parametrize("text", ["x" * 100_000, "word " * 20_000])
def test_a_long_quotation_is_shortened_and_the_rest_is_kept(text):
    model = MDP.from_function("a", [0], lambda s, a: [(s, 1, 0)], discount=0.5)
    with pytest.raises(ModelError, match=r"^there is no state '.{,1200}': the states are \['a'\]"):
        model.index(text)
    with pytest.raises(ValueError, match=r"^exits must be one of.{,1200}$"):
        gridworld("S.G", discount=1, exits=text)
    with pytest.warns(UserWarning, match=r"^before.{,1200}after$"):
        warn(f"before {text} after")


def test_a_continuous_env_is_sent_to_discretize():
    with pytest.raises(ModelError, match="discretize"):
        from_gymnasium("CartPole-v1", discount=0.9)


@linux_only
def test_an_address_space_limit_counts(monkeypatch):
    import psutil

    limit = psutil.Process().memory_info().vms + 10**8
    monkeypatch.setattr("resource.getrlimit", lambda kind: (limit, limit))
    assert memory.free_memory() == pytest.approx(10**8, rel=0.2)


@linux_only
@pytest.mark.parametrize(
    ("controller", "limit", "usage", "cache"),
    [
        ("", "memory.max", "memory.current", "inactive_file"),
        ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
    ],
)
def test_a_parent_control_groups_limit_counts(
    controller, limit, usage, cache, tmp_path, monkeypatch
):
    (tmp_path / "cgroup").write_text(f"1:cpu:/\n0:{controller}:/job/step\n")
    for group, most in ("job", "9000"), ("job/step", "max"):
        (folder := tmp_path / controller / group).mkdir(parents=True)
        for name, text in (limit, most), (usage, "5000"), ("memory.stat", f"{cache} 300"):
            (folder / name).write_text(f"{text}\n")
    monkeypatch.setattr(memory, "_CGROUP_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path)
    assert memory.free_memory() == 4300
