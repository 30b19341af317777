"""The errors and remedies that several checks of `from_simulator` share."""

from typing import Any

from mdp.errors import ModelError

SAMPLES = "samples=, such as samples=1000, for an estimated model"
STATE = "a state= that includes all that the env remembers"


class MismatchError(ModelError):
    """The env did something that its model does not."""


class HiddenVariableError(MismatchError):
    """Within an episode, the env remembers something that the state leaves out."""


class RestoreError(MismatchError):
    """A restored env does not behave as it did when it first reached that state."""


def short_repr(value: Any) -> str:
    """`repr(value)` on one line, of at most 160 characters."""
    text = " ".join(repr(value).split())
    return text if len(text) <= 160 else f"{text[:157]}..."


def code_list(names: list[str]) -> str:
    """The first five names, each in backquotes."""
    return ", ".join(f"`{name}`" for name in names[:5])


def other_random_source(source: str) -> ModelError:
    return ModelError(
        f"the env draws random numbers from {source}, in a way that cannot be enumerated. Draw "
        f"from `self.np_random` instead. Or pass {SAMPLES}"
    )


def outcome_mismatch(evidence: str) -> MismatchError:
    return MismatchError(
        "the env has a hidden variable, or takes random numbers from a source other than "
        f"`np_random`. For the first, pass {STATE}; for the second, samples=. "
        f"The evidence: {evidence}"
    )


def hidden_variable(
    evidence: str, attributes: list[str], *, only_reward: bool = False
) -> HiddenVariableError:
    """One state had two different outcomes, and these `attributes` of the env may be why."""
    names = f" ({code_list(attributes)})" if attributes else ""
    if only_reward:
        return HiddenVariableError(
            f"the reward depends on the time step or on a hidden variable{names}. Pass reward= to "
            f"replace the env's reward. Or pass {STATE}. The evidence: {evidence}"
        )
    return HiddenVariableError(
        f"the state leaves out a hidden variable{names}. Pass {STATE}. The evidence: {evidence}"
    )


def kept_between_episodes(attributes: list[str]) -> MismatchError:
    return MismatchError(
        "the env changes as it is run, and keeps a hidden variable from one episode to the next "
        f"({code_list(attributes)}). Hold that fixed, or remove the wrapper that keeps it. If only "
        "the reward changes, reward= can replace it; if copies are at fault, pass restore="
    )
