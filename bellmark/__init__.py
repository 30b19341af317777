"""Compare planners and agents on one objective, with confidence intervals and a report."""

from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

if (_mdp := find_spec("mdp")) and not Path(_mdp.origin or "mdp").with_name("models").exists():
    import_module("planners")  # Its error explains that a user's own mdp.py hides our package.

if TYPE_CHECKING:
    from bellmark.comparisons import compare, sweep
    from bellmark.games.tournaments import Tournament, tournament
    from bellmark.loading import load
    from bellmark.results.comparison import Comparison, Sweep

__all__ = ["Comparison", "Sweep", "Tournament", "compare", "load", "sweep", "tournament"]

# Imported on first use, so that the command handles Ctrl-C before the slow imports begin.
_MODULES = {
    "Comparison": "results.comparison",
    "Sweep": "results.comparison",
    "Tournament": "games.tournaments",
    "compare": "comparisons",
    "load": "loading",
    "sweep": "comparisons",
    "tournament": "games.tournaments",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
