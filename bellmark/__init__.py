"""Compare planners and agents on one objective, with confidence intervals and a report."""

# Imported first, since it raises a clear error if a user's own mdp.py shadows our package.
import planners  # noqa: F401
from bellmark.comparisons import compare, sweep
from bellmark.games.tournaments import Tournament, tournament
from bellmark.loading import load
from bellmark.results.comparison import Comparison, Sweep

__all__ = ["Comparison", "Sweep", "Tournament", "compare", "load", "sweep", "tournament"]
