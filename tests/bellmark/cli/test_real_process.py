"""What only a real process shows: imports, console encodings and being killed."""

import json
import os
import subprocess
import sys
import time

from bellmark import compare

LIGHT = """
import sys
sys.modules["torch"] = None
from bellmark.cli import main
main(["solve", "FrozenLake-v1"])
main(["solve", "café.csv", "--discount", "0.5"])
main(["list"])
assert not {"pandas", "matplotlib", "jinja2", "joblib", "distributed"} & sys.modules.keys()
sys.exit(main(["compare", "forest", "--methods", "solve,dqn"]))
"""


def python(*arguments, folder, **environment):
    command, environment = [sys.executable, *arguments], os.environ | environment
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def test_solve_is_light_needs_no_torch_and_survives_an_ascii_console(tmp_path):
    table = "state,action,next_state,probability,reward\nλ,→,λ,1,1\n"
    (tmp_path / "café.csv").write_text(table, "utf-8")
    done = python("-c", LIGHT, folder=tmp_path, PYTHONIOENCODING="ascii")
    assert "W N N N" in done.stdout
    assert r"\u03bb" in done.stdout
    assert done.returncode == 2
    [line] = done.stderr.splitlines()
    assert "'deep' extra" in line and "bellmark[deep] @ git+" in line


def test_a_users_own_mdp_file_is_explained(tmp_path):
    (tmp_path / "mdp.py").touch()
    assert "hides Bellmark's own" in python("-c", "import bellmark", folder=tmp_path).stderr


def test_the_same_command_after_a_kill_ends_with_the_same_numbers(tmp_path):
    line = "-m bellmark compare FrozenLake-v1 -m sarsa --steps 3000 --seeds 12 --out out --json"
    with subprocess.Popen([sys.executable, *line.split()], cwd=tmp_path) as process:
        while process.poll() is None and not (tmp_path / "out/runs/sarsa.seed1.npz").exists():
            time.sleep(0.005)
        process.kill()
    kept = {path: path.read_bytes() for path in (tmp_path / "out/runs").glob("*.npz")}
    assert len(kept) >= 2
    runs = json.loads(python(*line.split(), "--jobs", "2", folder=tmp_path).stdout)["runs"]
    assert all(path.read_bytes() == data for path, data in kept.items())
    whole = compare("FrozenLake-v1", ["sarsa"], steps=3000, seeds=12)
    assert [run["value"] for run in runs] == list(whole.runs["value"])


EARLY_CTRL_C = """
import signal, sys
from bellmark.cli import main
assert "numpy" not in sys.modules
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(
    lambda event, given: event == "import" and given[0] == "numpy" and signal.raise_signal(2)
)
sys.exit(main(["solve", "forest"]))
"""


def test_ctrl_c_during_the_imports_prints_nothing(tmp_path):
    done = python("-c", EARLY_CTRL_C, folder=tmp_path)
    assert (done.returncode, done.stdout, done.stderr) == (130, "", "")


def test_the_module_of_an_id_may_be_in_the_current_folder(tmp_path):
    register = "import gymnasium\ngymnasium.register('Mine-v0', 'gymnasium.envs.toy_text:{}')"
    (tmp_path / "mine.py").write_text(register.format("FrozenLakeEnv"), "utf-8")
    # Like the installed command, -P leaves the current folder out of sys.path.
    done = python("-P", "-m", "bellmark", "solve", "mine:Mine-v0", folder=tmp_path)
    assert "Start value 0.542" in done.stdout, done.stderr
