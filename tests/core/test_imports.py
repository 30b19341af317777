import subprocess
import sys

SOLVE = "import mdp, planners; print(planners.solve(mdp.worlds.forest()).values.round(3))"


def run(code, **options):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, **options)


def test_planning_needs_no_torch_and_loads_nothing_heavy():
    heavy = "{'pandas', 'matplotlib', 'scipy.stats'}"
    result = run(
        f"import sys; sys.modules['torch'] = None; {SOLVE}; print({heavy} & {{*sys.modules}})"
    )
    assert result.stdout.split("\n")[:2] == ["[26.244 29.484 33.484]", "set()"], result.stderr


def test_a_users_own_mdp_module_is_explained(tmp_path):
    (tmp_path / "mdp.py").write_text("", encoding="utf-8")
    for package in "planners", "deep", "bellmark":
        message = run(f"import {package}", cwd=tmp_path).stderr.splitlines()[-1]
        assert "mdp.py" in message and "Rename" in message
