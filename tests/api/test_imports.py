import ast
import graphlib
import subprocess
import sys
from fnmatch import fnmatch
from pathlib import Path

ROOT = Path(__file__).parents[2]
SOURCES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for package in ("mdp", "planners", "deep", "bellmark")
    for path in (ROOT / package).rglob("*.py")
}
# The methods that may import upward, inside their own bodies.
CONVENIENCES = [
    "mdp.models.stages.StagedOutcomes.multiplied_out",
    "mdp.models.stages.StagedOutcomes.of_pair",
    "mdp.models.game.Game.from_function",
    "mdp.models.game.Game.against",
    "mdp.models.game.Game.save",
    "mdp.models.model.MDP.from_*",
    "mdp.models.model.MDP.replace",
    "mdp.models.model.MDP.as_env",
    "mdp.models.model.MDP.sample",
    "mdp.models.model.MDP.chain",
    "mdp.models.model.MDP.save",
    "mdp.models.model.MDP.to_frame",
    "mdp.policies.pomdp.Controller.save",
    "mdp.policies.pomdp.Controller.to_frame",
    "mdp.models.pomdp.POMDP.as_env",
    "mdp.models.pomdp.POMDP.save",
    "mdp.policies.tabular.TabularPolicy.save",
    "mdp.policies.tabular.TabularPolicy.to_frame",
]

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


def imported(node, place):
    """Our modules that the code at `place` imports when it runs, other than in a convenience."""
    if isinstance(node, ast.ClassDef | ast.FunctionDef):
        place = f"{place}.{node.name}"
    if any(fnmatch(place, pattern) for pattern in CONVENIENCES):
        return
    if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
        return
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names if alias.name in SOURCES)
    elif isinstance(node, ast.ImportFrom):
        assert not node.level, f"{place} has a relative import"
        names = (f"{node.module}.{alias.name}" for alias in node.names)
        yield from {name if name in SOURCES else node.module for name in names} & SOURCES.keys()
    for child in ast.iter_child_nodes(node):
        yield from imported(child, place)


def test_there_is_no_import_cycle_but_the_conveniences():
    graph = {
        module: set(imported(ast.parse(path.read_text(encoding="utf-8")), module))
        for module, path in SOURCES.items()
    }
    assert "mdp.models.model" in graph["mdp.builders.assemble"]
    graphlib.TopologicalSorter(graph).prepare()  # Raises an error that lists the cycle.
    above = ("mdp.builders", "mdp.io", "mdp.envs")
    assert not [
        name
        for name in graph["mdp.models.model"] | graph["mdp.policies.tabular"]
        if name.startswith(above)
    ]
