"""Compare planners and agents on one objective, with honest statistics and a report."""

# First, since it explains a user's own mdp.py that hides ours.
import planners  # noqa: F401
from bellmark.comparing import compare, sweep
from bellmark.games.tournaments import Tournament, tournament
from bellmark.results.comparison import Comparison, Sweep

__all__ = ["Comparison", "Sweep", "Tournament", "compare", "sweep", "tournament"]
