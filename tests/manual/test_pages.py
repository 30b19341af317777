"""The manual's code prints what it says, its links lead somewhere, and its reference is current."""

import re
import shutil
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import deep
import mdp
import planners
from bellmark.cli import main
from docs import build_reference
from mdp.training.registry import METHODS
from support.printed import BLOCK, is_shown_as, run_and_check

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
REFERENCE_PAGES = sorted(build_reference.FOLDER.glob("*.md"))
DETAIL_PAGES = [page for page in REFERENCE_PAGES if page.stem not in build_reference.MODULES]


def text(page):
    return page.read_text(encoding="utf-8")


def run(source, names):
    exec(compile(source, "<manual>", "exec"), names)
    plt.close("all")
    return names


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")


def test_the_opening_example_gives_what_it_says():
    faults = run_and_check(text(PAGES[0]), names := {})
    assert not faults, "\n".join(faults)
    lake, best, agent = names["lake"], names["best"], names["agent"]
    score = mdp.evaluate(agent, lake)
    assert score.exact and score.mean > 0.542026 - 0.05
    assert best.regret(agent).blame.sum() == pytest.approx(0.542026 - score.mean, abs=1e-6)


@pytest.mark.parametrize(
    "page", [p for p in PAGES[1:] + DETAIL_PAGES if BLOCK.search(text(p))], ids=lambda p: p.stem
)
@pytest.mark.filterwarnings("default::UserWarning")
def test_a_pages_code_runs_and_prints_what_it_says(page, scratch):
    faults = run_and_check(text(page), names := {"__name__": "__main__"})
    plt.close("all")
    assert not faults, "\n".join(faults)
    assert len(names) > 2  # Beyond the module's name and its builtins.


@pytest.mark.parametrize(
    ("code", "right"),
    [
        ("print(2 / 3, 'up')  # 0.67 'up'; in 5 steps", True),
        ("for n in (1, 2000):\n    print([n, 1e-9])  # [1 ...] [2,000 0.0]", True),
        ("print(2 / 3)  # 0.66", False),
        ("print(-1)  # 1", False),
        ("print(1, 2)  # 1", False),
        ("print(float('nan'))  # 0", False),
        ("print('up')  # 'down'", False),
        ("print(3)  # about 4", False),
        ("print(3)\n```\n\n```text\n4", False),
    ],
)
def test_a_wrong_figure_is_caught(code, right):
    assert (run_and_check(f"Text\n\n```python\n{code}\n```\n", {}) == []) == right


@pytest.mark.filterwarnings("default::UserWarning")
def test_every_call_in_the_tables_for_switching_runs(scratch):
    names = {x: getattr(each, x) for each in (mdp, planners, deep) for x in dir(each)}
    names |= {"beta": 0.9, "v": [0, 0], "sigma": [0, 0]}
    called = 0
    for section in text(ROOT / "docs/switching.md").split("\n## ")[1:]:
        run(BLOCK.search(section)[1], names)
        for here in re.findall(r"^\| `.*` ?[^|`]* \| (.*) \|$", section, re.MULTILINE):
            for call in re.findall(r"`(\w[^`]*\(.*?)`", here):
                if not call.startswith("MDP.from_arrays"):  # The blocks build the models.
                    run(call, names)
                    called += 1
    assert called > 25


def test_the_command_prints_what_its_page_shows(capsys):
    page = text(ROOT / "docs/command-line.md")
    command, shown = re.search(r"```console\n\$ bellmark (.*?)\n(.*?)```", page, re.DOTALL).groups()
    assert main(command.split()) == 0
    assert capsys.readouterr().out.split() == shown.split()


def test_the_catalogue_gives_each_worlds_discount_and_optimum():
    page = text(ROOT / "docs/worlds.md")
    rows = re.findall(
        r"^\| `(\w+)`(?: \| [^|]+){3} \| ([\d.]+) \| ([-\d.]+) \|$", page, re.MULTILINE
    )
    assert len(rows) > 20
    for name, discount, value in rows:
        world = getattr(mdp.worlds, name)()
        assert world.discount == float(discount), name
        assert is_shown_as(f"{planners.solve(world).start_value:.9f}", value), name


@pytest.mark.parametrize(
    "page", [*PAGES, *REFERENCE_PAGES, ROOT / "benchmarks/README.md"], ids=lambda page: page.stem
)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", text(target), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles}


def test_the_table_of_methods_has_them_all():
    table = text(ROOT / "docs/methods.md")
    names = set(METHODS)
    assert {name for name in names if f"`{name}`" not in table} == {"random"}


@pytest.mark.parametrize("module", build_reference.MODULES)
def test_the_reference_is_built_from_todays_docstrings(module):
    written = text(build_reference.FOLDER / f"{module}.md")
    assert written == build_reference.page(module), "run python docs/build_reference.py"
