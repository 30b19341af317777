"""Text that scales with its cell. It is a module of its own because it imports Matplotlib."""

from typing import Any

from matplotlib.backend_bases import RendererBase
from matplotlib.text import Text

_MIN_POINTS = 4.5


class FittedText(Text):
    """Centred text that is sized in data units, and hidden when it is too small to read.

    Its font is no larger than `data_size` along either axis, nor than `max_points`. The size is
    computed at drawing time, because layout and resizing move the axes after plotting.
    """

    def __init__(
        self, x: float, y: float, text: str, data_size: Any, max_points: float = 22, **style: Any
    ) -> None:
        super().__init__(x, y, text, ha="center", va="center_baseline", in_layout=False, **style)
        self.data_size = data_size if isinstance(data_size, tuple) else (data_size, data_size)
        self.max_points = max_points

    def draw(self, renderer: RendererBase) -> None:
        origin, corner = self.get_transform().transform([(0, 0), self.data_size])
        points = abs(corner - origin).min() / renderer.points_to_pixels(1.0)
        if points >= _MIN_POINTS:
            self.get_fontproperties().set_size(min(points, self.max_points))
            super().draw(renderer)
