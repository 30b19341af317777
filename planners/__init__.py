"""Every method without a neural network: exact planners, tabular learners, search and control."""

try:
    import mdp.outcomes
except ModuleNotFoundError as error:
    if error.name != "mdp.outcomes":
        raise
    import mdp

    raise ImportError(
        f"{mdp.__file__} hides Bellmark's own `mdp` package. Rename that file or, if it came "
        "from PyPI's MDP or mdplib, uninstall that and reinstall Bellmark"
    ) from None

from planners import control, exact, search, td
from planners.control import *  # noqa: F403
from planners.exact import *  # noqa: F403
from planners.results import Estimate
from planners.search import *  # noqa: F403
from planners.td import *  # noqa: F403

__all__ = ["Estimate"]
__all__ += exact.__all__
__all__ += td.__all__
__all__ += search.__all__
__all__ += control.__all__
