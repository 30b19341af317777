"""The sliders of `plot.explore`."""

import sys
from functools import partial

import pytest

from mdp import MDP, gridworld, plot, worlds


def loop(pay=1.0, times=2):
    return MDP.from_transitions([("<b>", "stay", "<b>", 1, pay * times)], discount=0.5)


def test_a_slider_solves_again_and_a_failure_hides_the_image():
    sliders = plot.explore(loop, pay=(0, 3), times=(1, 4))
    pay, times, discount = sliders.controls.values()
    *_, note, picture = sliders.children
    assert (pay.value, pay.step, times.value, times.step, discount.value) == (1, 0.1, 2, 1, 0.5)
    before, discount.value = picture.value, 0.75
    assert sliders.solution.start_value == pytest.approx(8) and picture.value != before
    discount.value = 1
    assert sliders.solution is None and picture.layout.visibility == "hidden"
    assert "Error" in note.value and "<b>" not in note.value


def test_choices_fixed_values_and_a_models_own_discount():
    sliders = plot.explore(partial(gridworld, "S.G"), slip=0.0, discount=(0.9, 0.999))
    [discount] = sliders.controls.values()
    assert (discount.step, discount.readout_format) == (0.001, ".3f")
    assert "image/png" in sliders._repr_mimebundle_()
    sliders = plot.explore(loop(), discount=[0.1, 0.9])
    assert sliders.solution.start_value == pytest.approx(2 / 0.9)


def test_mistakes_with_sliders_are_explained(monkeypatch):
    with pytest.raises(TypeError, match="calls it 'slip'"):
        plot.explore(worlds.gridworld_4x3, noise=(0, 1))
    with pytest.raises(ValueError, match=r"\(low, high\)"):
        plot.explore(loop, pay=(3, 0))
    monkeypatch.setitem(sys.modules, "ipywidgets", None)
    with pytest.raises(ImportError, match="'notebook' extra"):
        plot.explore(loop)
