"""Figures as SVG whose text the browser draws, in its own fonts."""

import io
from collections.abc import Callable
from typing import Any

from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.backends.backend_mixed import MixedModeRenderer
from matplotlib.backends.backend_svg import FigureCanvasSVG, RendererSVG
from matplotlib.figure import Figure
from matplotlib.font_manager import findfont, get_font

_LOOKS = {"svg.fonttype": "none", "svg.hashsalt": "bellmark", "font.size": 11}
_POINTS_AN_INCH, _IMAGE_DPI = 72, 150


class _Renderer(RendererSVG):
    def get_text_width_height_descent(self, s: str, prop: Any, ismath: Any) -> Any:
        """Leave room for letters that our font lacks, of which Matplotlib would warn."""
        font = get_font(findfont(prop))
        known = "".join(letter if font.get_char_index(ord(letter)) else "W" for letter in s)
        return super().get_text_width_height_descent(known, prop, ismath)


class _Canvas(FigureCanvasSVG):
    def get_renderer(self, file: io.StringIO | None = None) -> Any:
        width, height = self.figure.get_size_inches()
        size = width * _POINTS_AN_INCH, height * _POINTS_AN_INCH
        vector = _Renderer(*size, file or io.StringIO(), None, _IMAGE_DPI, metadata={"Date": None})
        return MixedModeRenderer(self.figure, width, height, _IMAGE_DPI, vector)


def svg_of(paint: Callable[[Axes], Any], size: tuple[float, float]) -> bytes:
    """Paint on a figure of its own, whatever pyplot's backend and the user's style."""
    file = io.StringIO()
    with style.context(["default", _LOOKS]):
        figure = Figure(size, dpi=_POINTS_AN_INCH, layout="constrained")
        renderer = _Canvas(figure).get_renderer(file)
        paint(figure.add_subplot(anchor="NW"))
        figure.draw(renderer)
        renderer.finalize()
    return file.getvalue().encode()
