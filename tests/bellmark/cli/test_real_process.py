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
    assert "'deep' extra" in line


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
