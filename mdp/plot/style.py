"""The colours, text and axes that all plots share."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mdp.errors import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.cm import ScalarMappable

# The Okabe-Ito palette, whose colours are distinguishable with colour blindness.
PALETTE = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#F0E442", "#444444")
LINE_COLOURS = (*PALETTE[:6], PALETTE[7])  # The yellow is too pale for a line.
MARKERS = "os^Dv<>"  # One for each line colour.
INK = "#1A1A1A"
GREY = "#BDBDBD"
# Both scales run from light to dark, so they are also legible in greyscale.
VALUE_COLOURS = ("#FFFDE7", "#CFE9D9", "#8CC8DB", "#4A90C9", "#1F4E9C")
LOSS_COLOURS = ("#FFFFFF", "#FBD5DE", "#E58AB8", "#A63A96", "#55186F")
CHART_SIZE = (6.4, 4.2)
_BAR_WIDTH = 0.035  # Of a colour bar, as a fraction of the axes.
_LUMA = (0.299, 0.587, 0.114)  # The perceived brightness of red, green and blue (ITU-R BT.601).
_MIN_LUMA_FOR_DARK_TEXT = 0.54
_MAX_TICKS = {"x": 16, "y": 30}
SLANTED: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
BESIDE: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1.01, 1)}  # For a legend.
_MAX_CHARACTERS_ON_X_AXIS = 55  # Beyond this, tick labels are rotated.

Limits = tuple[float, float]


def axes_or_new(ax: Axes | None, size: tuple[float, float] = CHART_SIZE) -> Axes:
    """Return `ax`, or the axes of a new pyplot figure of this size in inches."""
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(figsize=size, layout="constrained")[1]


def detached_axes(size: tuple[float, float], rows: int = 1, columns: int = 1) -> list[Axes]:
    """Return the axes of a new figure that pyplot does not manage, so that it is never shown."""
    from matplotlib.figure import Figure

    return list(Figure(size, layout="constrained").subplots(rows, columns, squeeze=False).flat)


def line_colour(number: int) -> str:
    """Return the colour of the line with this index. Colours repeat when they run out."""
    return LINE_COLOURS[number % len(LINE_COLOURS)]


def plain_text(label: object, width: int = 40) -> str:
    """Return a label as text that Matplotlib does not parse as a formula, at most `width` long."""
    text = printable(label, keep="\n")
    if len(text) > width:  # Long names often differ only at their end.
        text = f"{text[: width - 1 - width // 4]}…{text[-(width // 4) :]}"
    return text.replace("$", r"\$")


def distinct_texts(labels: Sequence[Any], width: int) -> list[str]:
    """Return the `plain_text` of distinct labels, in a form in which no two look the same."""
    texts = [plain_text(f"{x:.4g}" if isinstance(x, float) else x, width) for x in labels]
    if len(set(texts)) < len(texts):
        whole = [str(label) for label in labels]
        columns = enumerate(zip(*whole, strict=False))
        differs_at = next((n for n, characters in columns if len(set(characters)) > 1), 0)
        first = max(differs_at - width // 2, 0)
        texts = [plain_text("…" * (first > 0) + text[first:], width) for text in whole]
    if len(set(texts)) < len(texts):
        texts = [f"{text} ({number})" for number, text in enumerate(texts, 1)]
    return texts


def format_numbers(numbers: ArrayLike, digits: int = 3) -> list[str]:
    """Format numbers with the same precision, about `digits` digits for the largest."""
    array = np.asarray(numbers, dtype=float).ravel()
    finite = array[np.isfinite(array)]
    largest = float(np.abs(finite).max(initial=0))
    if largest >= 1e5 or 0 < largest < 1e-3:
        spec = "z.2g"
    elif np.allclose(finite, finite.round(), rtol=0, atol=1e-6):
        spec = "z.0f"
    else:
        before_point = max(np.floor(np.log10(largest)) + 1, 1 if largest >= 0.1 else -3)
        spec = f"z.{int(max(digits - before_point - (largest < 0.1), 0))}f"
    return [format(x, spec).replace("-", "\N{MINUS SIGN}").replace("inf", "∞") for x in array]


def finite_range(numbers: ArrayLike) -> Limits:
    """Return the smallest and largest finite number, widened if they are almost equal."""
    array = np.asarray(numbers, dtype=float)
    finite = array[np.isfinite(array)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    return (low, high) if high - low > 1e-9 * max(1, abs(high)) else (low, low + max(1, abs(low)))


def colour_scale(colours: Sequence[str], limits: Limits) -> ScalarMappable:
    """Return a linear map from numbers to colours. A number that is not finite is grey."""
    from matplotlib.cm import ScalarMappable
    from matplotlib.colors import LinearSegmentedColormap, Normalize

    colormap = LinearSegmentedColormap.from_list("shades", list(colours)).with_extremes(bad=GREY)
    return ScalarMappable(Normalize(*limits), colormap)


def to_rgb(scale: ScalarMappable, numbers: ArrayLike) -> NDArray[np.float64]:
    """Return the RGB colour of each number, shape (..., 3)."""
    array = np.asarray(numbers, dtype=float)
    return scale.to_rgba(np.ma.masked_invalid(array.ravel()))[:, :3].reshape(*array.shape, 3)


def text_colour_on(colours: ArrayLike) -> NDArray[np.float64]:
    """Return white or near-black, whichever has more contrast with each RGB background colour."""
    light = np.asarray(colours, dtype=float) @ _LUMA > _MIN_LUMA_FOR_DARK_TEXT
    return np.where(light[..., None], [0.1] * 3, [1.0] * 3)


def add_colour_bar(axes: Axes | list[Axes], scale: ScalarMappable, label: str) -> Axes:
    """Add a colour bar beside the axes, no taller than their image, and return its own axes."""
    first, aspect = (axes[0], 30.0) if isinstance(axes, list) else (axes, 28.0)
    if first is axes and first.get_aspect() == 1:
        aspect = max(0.93 * first.get_data_ratio() / _BAR_WIDTH, 5)
    shape: dict[str, Any] = {"fraction": _BAR_WIDTH, "pad": 0.03, "aspect": aspect}
    bar = first.figure.colorbar(scale, ax=axes, label=plain_text(label), **shape)
    bar.ax.spines["outline"].set_visible(False)
    return bar.ax


def add_legend(ax: Axes, entries: Sequence[tuple[Any, object]], **location: Any) -> None:
    """Add a legend. Its text is set afterwards, because Matplotlib hides labels like `_a`."""
    artists = [artist for artist, _ in entries]
    legend = ax.legend(artists, ["."] * len(entries), frameon=False, **location)
    for text, (_, name) in zip(legend.get_texts(), entries, strict=True):
        text.set_text(plain_text(name))


def label_axes(ax: Axes, xlabel: str, ylabel: str) -> Axes:
    """Label a chart's axes, add light grid lines, and hide the top and right spines."""
    ax.set(xlabel=plain_text(xlabel), ylabel=plain_text(ylabel), axisbelow=True)
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(color="#E8E8E8", linewidth=0.8)
    return ax


def label_ticks(axis: Any, names: Sequence[Any]) -> None:
    """Put `names` at 0, 1, 2, ... along an axis, skipping some if there are too many."""
    positions = range(0, len(names), math.ceil(len(names) / _MAX_TICKS[axis.axis_name]))
    texts = distinct_texts([names[position] for position in positions], 24)
    crowded = len(texts) * max(map(len, texts)) > _MAX_CHARACTERS_ON_X_AXIS
    axis.set_ticks(positions, texts, **SLANTED if crowded and axis.axis_name == "x" else {})


def with_gaps(numbers: ArrayLike) -> NDArray[np.float64]:
    """Return the numbers with NaN for an infinity, so that a line through them has a gap there."""
    return np.where(np.isfinite(numbers), numbers, np.nan)


def add_fitted_text(ax: Axes, x: float, y: float, text: str, size: Any, **style: Any) -> None:
    """Add centred text whose font size is `size` data units. See `FittedText`."""
    from mdp.plot.fitted_text import FittedText

    ax.add_artist(FittedText(x, y, text, size, **style))
