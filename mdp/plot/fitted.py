"""Text that follows the size of its cell. Importing this loads Matplotlib."""

from typing import Any

from matplotlib.backend_bases import RendererBase
from matplotlib.text import Text

_SMALLEST_POINTS = 4.5


class FittedText(Text):
    """Centred text that is sized in data units, and left out when it is too small to read.

    Its font is no larger than `room` along either axis, nor than `largest` points. The size is
    found at drawing time, because layout and resizing move the axes after plotting.
    """

    def __init__(
        self, x: float, y: float, text: str, room: Any, largest: float = 22, **style: Any
    ) -> None:
        super().__init__(x, y, text, ha="center", va="center_baseline", in_layout=False, **style)
        self.room = room if isinstance(room, tuple) else (room, room)
        self.largest = largest

    def draw(self, renderer: RendererBase) -> None:
        origin, corner = self.get_transform().transform([(0, 0), self.room])
        points = abs(corner - origin).min() / renderer.points_to_pixels(1.0)
        if points >= _SMALLEST_POINTS:
            self.get_fontproperties().set_size(min(points, self.largest))
            super().draw(renderer)
