"""The report: what it says, and how a real browser shows it."""

import base64
import html
import re
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.figure import Figure

from bellmark import compare, sweep
from mdp import MDP, TabularPolicy, from_gymnasium
from planners import solve

SCRIPT, FORMULA, TEX = "<script>document.title='run'</script>", "=1+2", r"_$\nope{$"


def text_of(report):
    page = re.sub(r"<style>.*</style>", "", report.read_text("utf-8"), flags=re.S)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page)).split())


def pictures_of(report):
    """The text in each picture, by its title."""
    found = re.findall(r'base64,([^"]*)" alt="([^"]*)"', report.read_text("utf-8"))
    return {
        html.unescape(title): " ".join(ElementTree.fromstring(base64.b64decode(data)).itertext())
        for data, title in found
    }


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    model = from_gymnasium("FrozenLake-v1", discount=0.99)
    actions = solve(model).policy.actions.copy()
    actions[14] = 3
    methods = {"solve": "solve", "q_learning": "q_learning", "slip-up": TabularPolicy(actions)}
    return compare(model, methods, steps=2000, seeds=2, out=tmp_path_factory.mktemp("lake"))


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    rows = [(SCRIPT, FORMULA, TEX, 1, 0), (SCRIPT, TEX, TEX, 1, 1), (TEX, TEX, TEX, 1, -1)]
    rows += [(TEX, "終", "end", 1, 0, True)]
    model = MDP.from_transitions(rows, discount=1, start=SCRIPT)
    methods = {SCRIPT: {SCRIPT: FORMULA, TEX: TEX}, TEX: "sarsa", FORMULA: "solve"}
    return compare(model, methods, steps=40, seeds=1, out=tmp_path_factory.mktemp("awkward"))


def test_the_report_names_the_state_that_costs_the_regret(lake):
    regret = lake.summary.loc["slip-up", "regret"]
    assert f"14 at (3, 2) 3 (up) 1 (down) {regret:.4g} 100%" in text_of(lake.report)
    assert set(pictures_of(lake.report)) >= {
        "Regret against steps",
        "Regret against seconds",
        "Optimal policy",
        "Policy of q_learning",
        "Blame",
        "Estimated and true values",
    }


def test_names_stay_text_in_the_page_the_plots_the_csv_and_a_notebook(awkward):
    assert "<script" not in awkward.report.read_text("utf-8") + awkward._repr_html_()
    assert SCRIPT in text_of(awkward.report)
    assert SCRIPT in html.unescape(awkward._repr_html_())
    pictures = pictures_of(awkward.report)
    assert TEX in pictures["Regret against steps"]
    assert TEX in pictures["Optimal policy"]
    assert "\n=" not in (awkward.report.parent / "runs.csv").read_text("utf-8")


def test_the_curve_that_is_drawn_is_the_mean_over_seeds(lake):
    ax = lake.plot(ax=Figure().subplots())
    curves = lake.curves[lake.curves["method"] == "q_learning"]
    [line] = [line for line in ax.lines if len(line.get_xdata()) == 21]
    assert np.allclose(line.get_ydata(), curves.groupby("steps")["regret"].mean())
    assert len(ax.collections) == 2


def test_a_two_dimensional_problem_shows_the_planner_beside_the_policy(tmp_path):
    push = {"push": lambda observation: 2 * int(observation[1] > 0)}
    result = compare("MountainCar-v0", push, seeds=1, episodes=2, out=tmp_path)
    pictures = pictures_of(result.report)
    assert all("velocity" in pictures[name] for name in ("the planner", "push"))


def test_a_sweep_plots_its_metric_against_the_setting(tmp_path):
    result = sweep("forest", ["solve"], over="fire", values=[0.3, 0.1], seeds=1, out=tmp_path)
    assert "fire" in pictures_of(result.report)["Value"]
    line = result.plot(metric="value", ax=Figure().subplots()).lines[0]
    assert list(line.get_xdata()) == [0.1, 0.3]
    assert list(line.get_ydata()) == pytest.approx([c.optimum for c in result.comparisons[::-1]])


def test_a_sweep_over_whole_numbers_has_a_report(tmp_path):
    result = sweep("forest", ["solve"], over="ages", values=[3, 5], seeds=1, out=tmp_path)
    assert "ages" in pictures_of(result.report)["Value"]


def test_the_steps_axis_is_kept_when_no_regret_is_finite():
    result = compare("cliff_walking", ["q_learning"], steps=20, seeds=1)
    assert result.plot(ax=Figure().subplots()).get_xlim() == pytest.approx((0, 21))


def test_a_browser_shows_it_offline_on_a_desktop_and_a_phone(lake, awkward):
    playwright = pytest.importorskip("playwright.sync_api")
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("Chromium is not installed")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium)
        page, events = browser.new_context(offline=True).new_page(), []
        page.on("request", lambda request: events.append(request.url))
        page.on("console", lambda message: events.append(message.text))
        for result in (lake, awkward):
            events.clear()
            page.goto(result.report.as_uri())
            assert events == [result.report.as_uri()]
            assert page.title() != "run"
            for width in (1280, 360):
                page.set_viewport_size({"width": width, "height": 800})
                assert page.evaluate("document.documentElement.scrollWidth") <= width
                shown = page.evaluate("[...document.images].map(i => i.naturalWidth && i.width)")
                assert len(shown) > 5
                assert 200 < min(shown) <= max(shown) <= width
        browser.close()
