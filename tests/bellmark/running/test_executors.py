"""Results do not depend on where runs happen, or on the death of a worker."""

import os
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack

import gymnasium as gym
import pandas as pd
import pytest

from bellmark import compare
from bellmark.running import executors
from mdp import worlds
from planners import QLearning


class Corridor(gym.Env):
    """An env that workers can neither import nor find in their registry."""

    observation_space, action_space = gym.spaces.Discrete(5), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = int(self.np_random.integers(3))
        return self.place, {}

    def step(self, action):
        self.place = max(0, self.place + (1 if action else -1))
        return self.place, self.np_random.normal(-1), self.place == 4, False, {}


@pytest.fixture
def corridor():
    gym.register("Corridor-v0", Corridor, max_episode_steps=20)
    yield "Corridor-v0"
    del gym.registry["Corridor-v0"]


def assert_same(first, second):
    for name in ("runs", "curves"):
        frames = (getattr(result, name).drop(columns="seconds") for result in (first, second))
        pd.testing.assert_frame_equal(*frames, check_exact=True)


def test_two_jobs_give_the_same_numbers_as_one(corridor):
    methods = {"built in": "sarsa", "mine": lambda problem, *, seed: QLearning(problem, seed=seed)}
    for problem, episodes in ((corridor, 3), ("FrozenLake-v1", None)):
        one, two = (
            compare(problem, methods, steps=400, seeds=2, episodes=episodes, jobs=j) for j in (1, 2)
        )
        assert not two.failures
        assert_same(one, two)


def test_a_run_that_kills_its_process_fails_alone():
    def fragile(problem, *, seed):
        return os._exit(1) if seed == 0 else [0, 0, 0]

    result = compare(worlds.forest(), {"fragile": fragile}, seeds=3, jobs=2)
    assert list(result.failures) == [("fragile", 0)]
    assert result.runs["value"][1:].notna().all()


def test_what_cannot_be_sent_to_a_worker_is_refused():
    lock = threading.Lock()
    with pytest.raises(ValueError, match="Use jobs=1"):
        compare(worlds.forest(), {"locked": lambda problem, *, seed: lock}, jobs=2)


def test_a_missing_scheduler_is_one_clear_message(monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr(executors, "CONNECT_SECONDS", 0.2)
    with socket.socket() as ours:  # Bound but not listening, so nothing else can answer there.
        ours.bind(("127.0.0.1", 0))
        with pytest.raises(ValueError, match="No Dask scheduler answers"):
            compare("forest", ["solve"], scheduler=f"tcp://127.0.0.1:{ours.getsockname()[1]}")


WORKER = """
import asyncio, sys
from distributed import Worker

async def main():
    async with Worker(sys.argv[1], host="127.0.0.1", nthreads=1, dashboard=False,
                      dashboard_address="127.0.0.1:0", local_directory=".") as worker:
        await worker.finished()

asyncio.run(main())
"""


@pytest.fixture
def cluster(tmp_path):
    """A scheduler, and two worker processes that each start in an empty folder."""
    distributed = pytest.importorskip("distributed")
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with ExitStack() as stack:
        local = distributed.LocalCluster(
            n_workers=0, scheduler_kwargs={"dashboard": False}, **loopback
        )
        stack.enter_context(local)
        workers = []
        for name in "ab":
            (tmp_path / name).mkdir()
            command = [sys.executable, "-c", WORKER, local.scheduler_address]
            workers.append(
                subprocess.Popen(command, cwd=tmp_path / name, stderr=subprocess.DEVNULL)
            )
            stack.callback(workers[-1].wait)
            stack.callback(workers[-1].kill)
        with distributed.Client(local, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
        yield local.scheduler_address, workers


def test_a_cluster_gives_the_same_numbers_though_a_worker_is_killed(cluster, corridor, tmp_path):
    address, workers = cluster
    mark, parent = tmp_path / "killed", os.getpid()

    class Doomed(QLearning):
        """The first worker to get halfway through a run is killed there."""

        def learn(self, steps, **options):
            import psutil

            if self.steps >= 200 and os.getpid() != parent:
                try:
                    mark.touch(exist_ok=False)
                    psutil.Process().kill()
                except FileExistsError:
                    pass
            return super().learn(steps, **options)

    options = {"steps": 400, "seeds": 4, "episodes": 3}
    remote = compare(corridor, {"q": Doomed}, scheduler=address, out=tmp_path / "out", **options)
    assert mark.exists()
    assert sorted(worker.poll() is None for worker in workers) == [False, True]
    assert not remote.failures
    assert_same(remote, compare(corridor, {"q": Doomed}, **options))
    assert len(list((tmp_path / "out/policies").iterdir())) == 4


def test_a_worker_that_is_replaced_loses_no_run_when_warnings_are_errors():
    script = """
import sys, time
from mdp._utils.processes import run_in_pool

def leak():  # joblib replaces a worker that has grown by 300 MB a second after its first call.
    sys.leaked = b"x" * (310_000_000 * hasattr(sys, "leaked"))
    time.sleep(1.1)
    return True

print(sum(result for _, result in run_in_pool([leak] * 7, 2, if_crashed=False)))
"""
    command = [sys.executable, "-W", "error::UserWarning", "-c", script]
    assert subprocess.run(command, capture_output=True, text=True, timeout=120).stdout == "7\n"
