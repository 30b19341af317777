"""A world's optimal values and policy under sliders, for a notebook."""

import base64
import html
import inspect
import io
import warnings
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from mdp._utils.checks import check_number, require_extra
from mdp._utils.keywords import check_names, options_of, takes_any_option
from mdp.models.model import MDP
from mdp.plot import states
from mdp.plot.inputs import check_model
from mdp.training.registry import METHODS

_DEFAULT_DISCOUNT = 0.9


def explore(world: Callable[..., MDP] | MDP, **ranges: Any) -> Any:
    """Sliders for a world's parameters and discount, above its optimal values and policy.

    `world` is a function that makes a model, or a model, of which only the discount can change.
    Each keyword is `(low, high)` or `(low, high, step)` for a slider, a list or a dict of choices,
    an ipywidget, or one fixed value. The discount gets a slider unless it is among the keywords.

    Returns a widget, which is displayed if it is the last line of a notebook cell. Its `controls`
    has each slider by name, and its `solution` is the one displayed. It needs the `notebook` extra.
    """
    require_extra("ipywidgets", "notebook")
    import ipywidgets as widgets

    if not callable(world):
        check_model(world)
        world = partial(lambda model, /: model, world)
    defaults = {k: v for k, v in options_of(world).items() if v is not inspect.Parameter.empty}
    if not takes_any_option(world):
        known = list({**options_of(world), "discount": None})
        check_names(ranges, known, owner="this world", kind="parameter", error=TypeError)
    made = {name: _control(widgets, name, x, defaults.get(name)) for name, x in ranges.items()}
    controls = {name: control for name, control in made.items() if control is not None}

    def current_values() -> dict[str, Any]:
        return ranges | {name: control.value for name, control in controls.items()}

    if "discount" not in ranges:
        required = "discount" in options_of(world).keys() - defaults.keys()
        discount = _DEFAULT_DISCOUNT if required else defaults.get("discount")
        discount = _build(world, current_values()).discount if discount is None else discount
        controls["discount"] = _control(widgets, "discount", (0.0, 1.0), discount)
    image, note = widgets.Image(layout={"max_width": "100%"}), widgets.HTML()

    class Explorer(widgets.VBox):  # type: ignore[misc]
        def _repr_mimebundle_(self, **options: Any) -> Any:
            """Also give the image, which is displayed when a notebook has no running kernel."""
            static = {"image/png": base64.b64encode(image.value).decode()}
            return super()._repr_mimebundle_(**options) | static | {"text/plain": "<sliders>"}

    layout = {"align_items": "flex-start"}
    box = Explorer([*controls.values(), note, image], layout=layout)
    box.controls = controls

    def update() -> None:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            box.solution = METHODS["solve"].load()(_build(world, current_values()))
        lines = [f"Value at the start: {box.solution.start_value:.6g}"]
        note.value = "<br>".join(map(html.escape, lines + [str(w.message) for w in caught]))
        figure = states.values_and_policy(box.solution, box.solution, box.solution.model)
        figure.savefig(png := io.BytesIO(), format="png", dpi=80)
        image.value, image.layout.visibility = png.getvalue(), "visible"

    def on_change(_: Any) -> None:
        try:
            update()
        except Exception as error:  # If raised, it would only be logged, under a stale image.
            box.solution, image.layout.visibility = None, "hidden"
            note.value = html.escape(f"{type(error).__name__}: {error}")

    update()
    for control in controls.values():
        control.observe(on_change, "value")
    return box


def _build(world: Callable[..., MDP], values: dict[str, Any]) -> MDP:
    """Build the model for these parameters, and apply the discount if `world` does not take one."""
    takes_discount = "discount" in options_of(world) or takes_any_option(world)
    discount = None if takes_discount else values.pop("discount", None)
    check_model(model := world(**values))
    discount = values.get("discount", discount)
    return model if discount in (None, model.discount) else model.replace(discount=discount)


def _control(widgets: Any, name: str, given: Any, default: Any) -> Any:
    """Return a keyword's widget, set to the world's default if possible, or None if it is fixed."""
    if isinstance(given, widgets.ValueWidget):
        return given
    common = {"description": name, "continuous_update": False}  # Solve only when it is released.
    common |= {"style": {"description_width": "9em"}, "layout": {"width": "32em"}}
    if isinstance(given, tuple) and not all(isinstance(x, str | bool) for x in given):
        return _slider(widgets, name, given, default)(**common)
    if isinstance(given, str) or not isinstance(given, Iterable):
        return None
    listed = given.tolist() if isinstance(given, np.ndarray) else given
    pairs = given.items() if isinstance(given, Mapping) else ((x, x) for x in listed)
    options = [(f"{text:.10g}" if isinstance(text, float) else str(text), x) for text, x in pairs]
    if not options:
        raise ValueError(f"{name} has no values to choose from")
    index = next((n for n, (_, x) in enumerate(options) if np.array_equal(x, default)), 0)
    return widgets.SelectionSlider(options=options, index=index, **common)


def _slider(widgets: Any, name: str, given: tuple[Any, ...], default: Any) -> Callable[..., Any]:
    """Return a function that makes the slider for a range."""
    numbers = [check_number(f"the range of {name}", x) for x in given]
    if len(given) not in (2, 3) or numbers[0] >= numbers[1] or min([1, *numbers[2:]]) <= 0:
        raise ValueError(
            f"{name} must be (low, high) or (low, high, step), not {given!r}. To choose among "
            "values, give a list"
        )
    low, high, *step = numbers
    fallback = _DEFAULT_DISCOUNT if name == "discount" else low
    value = min(max(default if isinstance(default, int | float) else fallback, low), high)
    are_integers = all(isinstance(x, Integral) for x in given)
    if are_integers and name != "discount" and not isinstance(default, float):
        return partial(widgets.IntSlider, int(value), *given)
    # Use enough decimals for both ends and the default, and for at least twenty steps.
    digits = max(map(_decimals, (*numbers, value if abs(round(value, 6) - value) < 1e-12 else 0)))
    digits = digits if step else max(digits, int(np.ceil(-np.log10((high - low) / 20))))
    ends = {"min": low, "max": high, "step": step[0] if step else 10.0**-digits}
    return partial(widgets.FloatSlider, value, **ends, readout_format=f".{digits}f")


def _decimals(number: float) -> int:
    return max(0, -int(Decimal(f"{number:.6g}").as_tuple().exponent))
