"""The errors that Bellmark raises on purpose."""


class ModelError(ValueError):
    """The description of a problem is not a valid model."""


class PolicyError(ValueError):
    """A policy does not fit its problem, or gave an answer that the problem does not allow."""


class FileError(ValueError):
    """A file is damaged, too large, from a newer version or not of the kind asked for."""


class ConvergenceError(RuntimeError):
    """A planner cannot certify an answer: there is none, or the tolerance is out of reach."""
