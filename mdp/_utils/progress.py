"""Progress bars, which import tqdm only once a job has run long enough to need one."""

import importlib.util
import sys
import time
from typing import Any, Self

from mdp.errors import printable

_DELAY_SECONDS = 1.0


class Progress:
    """A tqdm bar, as a context manager.

    With `show=None` it appears after a second, and only in a terminal or a notebook.
    """

    def __init__(
        self,
        description: str,
        *,
        total: int | None = None,
        unit: str = "step",
        show: bool | None = None,
    ) -> None:
        self._settings = {"desc": description, "total": total, "unit": unit, "leave": bool(show)}
        self._show = show
        self._show_at = time.monotonic() + (0 if show else _DELAY_SECONDS)
        self._done = 0
        self._bar: Any = None
        self._output: Any = None

    def update(self, n: int = 1, note: str | None = None) -> None:
        """Count `n` more units of work, and show `note` beside the bar."""
        if self._bar is None:
            if self._show is False or time.monotonic() < self._show_at:
                self._done += n
                return
            self._bar = self._open()
        if note is not None:
            self._bar.set_postfix_str(printable(note), refresh=False)
        self._bar.update(n)

    def _open(self) -> Any:
        # Without ipywidgets, tqdm.auto would give a notebook a text bar too, and a warning.
        has_widgets = importlib.util.find_spec("ipywidgets") is not None
        tqdm = importlib.import_module("tqdm.auto" if has_widgets else "tqdm").tqdm
        # To tqdm, disable=None means "unless stderr is a terminal".
        disable = False if self._show or "ipykernel" in sys.modules else None
        settings = {"initial": self._done, "disable": disable, **self._settings}
        notebook = sys.modules.get("tqdm.notebook")
        if notebook is None or not issubclass(tqdm, notebook.tqdm):
            return tqdm(**settings)
        bar, display = tqdm(display=False, **settings), importlib.import_module("IPython.display")
        self._output = display.display(bar.container, display_id=True)
        return bar

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.close()
        if self._output is not None and not self._show:
            # A closed widget would stay among the cell's outputs, as "Error displaying widget".
            self._output.update({"text/plain": ""}, raw=True)
            self._bar.container.close()
