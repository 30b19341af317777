"""The errors of `from_simulator`. Each names the cause, and the argument that resolves it."""

from typing import Any

from mdp.errors import ModelError

_SAMPLES = "samples=, such as samples=1000, for an estimated model"
_SEEDS = "seeds=, such as seeds=range(100), to start from those resets"
_STATE = "a state= that includes all that the env remembers"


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


def not_enumerable(cause: str, where: str) -> ModelError:
    """A step's random draws, or a reset's if `where` is empty, have too many outcomes."""
    if not where:
        return ModelError(
            f"the env's reset {cause}, so its initial states cannot be enumerated. Pass {_SEEDS}"
        )
    return ModelError(
        f"{where}, the env {cause}, so its outcomes cannot be enumerated. Pass {_SAMPLES}"
    )


def other_random_source(source: str) -> ModelError:
    return ModelError(
        f"the env draws random numbers from {source}, in a way that cannot be enumerated. Draw "
        f"from `self.np_random` instead. Or pass {_SAMPLES}"
    )


def fixed_seed(source: str) -> ModelError:
    return ModelError(
        f"the env's reset always gives {source} the same seed, so its steps draw the same numbers "
        "in every episode. Seed it only with reset's own seed"
    )


def heavy_tail(where: str) -> ModelError:
    return ModelError(
        f"{where}, the reward grows so fast with an unbounded random draw that no tail of the draw "
        "is negligible. Bound the draw, or pass reward= to bound the reward"
    )


def untried_values(attributes: list[str]) -> HiddenVariableError:
    return HiddenVariableError(
        f"the env's steps read {code_list(attributes)}, which the observation leaves out, and "
        "which has too many values to try. It may be a hidden variable. Pass "
        f"{_STATE}, or if it has no effect, a state= without it"
    )


def not_repeatable(where: str, source: str | None) -> MismatchError:
    return MismatchError(
        f"{where or 'in reset()'}, the same draws from `np_random` gave two different outcomes. "
        f"The env takes random numbers from {source or 'another source'}, or keeps a hidden "
        f"variable outside itself. Pass {_SAMPLES}; for a variable, pass state= and restore="
    )


def start_mismatch(evidence: str, source: str | None) -> MismatchError:
    return MismatchError(
        f"{evidence}. The env's reset takes random numbers from {source or 'another source'} and "
        f"not from `np_random`, or depends on earlier episodes. Pass {_SAMPLES}, or seeds= if a "
        "seed fixes the start"
    )


def seed_mismatch(seed: int, source: str | None) -> MismatchError:
    return MismatchError(
        f"reset(seed={seed}) began in different states at different times. The env's reset takes "
        f"random numbers from {source or 'another source'}, or depends on earlier episodes. Leave "
        f"out seeds=, and pass {_SAMPLES}"
    )


def outcome_mismatch(evidence: str) -> MismatchError:
    return MismatchError(
        f"{evidence}. The env has a hidden variable, or takes random numbers from a source other "
        f"than `np_random`. For the first, pass {_STATE}; for the second, samples="
    )


def bad_restore(where: str, *, by_user: bool) -> RestoreError:
    if by_user:
        return RestoreError(
            f"{where or 'at a start'}, the env does one thing after restore=, and another in its "
            "own episode. state= must include, and restore= must set, all that the env remembers"
        )
    return RestoreError(
        f"{where or 'at a start'}, a copy of the env does not do what the env does. Pass "
        "restore=, a function that puts the env in a state"
    )


def hidden_variable(
    evidence: str, attributes: list[str], *, only_reward: bool = False
) -> HiddenVariableError:
    """One state had two different outcomes, and these `attributes` of the env may be why."""
    names = _in_brackets(attributes)
    if only_reward:
        return HiddenVariableError(
            f"{evidence}. The reward depends on the time step or on a hidden variable{names}. "
            f"Pass reward= to replace the env's reward. Or pass {_STATE}"
        )
    return HiddenVariableError(
        f"{evidence}. The state leaves out a hidden variable{names}. Pass {_STATE}"
    )


def two_observations(what: str, state: Any, attributes: list[str]) -> HiddenVariableError:
    """`what` is "observations" or "action masks"."""
    return HiddenVariableError(
        f"the env gave two different {what} in state {short_repr(state)}. The state leaves out a "
        f"hidden variable{_in_brackets(attributes)}, or they are random. Pass {_STATE}, and its "
        "latest observation"
    )


def kept_between_episodes(attributes: list[str]) -> MismatchError:
    return MismatchError(
        "the env changes as it is run, and keeps a hidden variable from one episode to the next "
        f"({code_list(attributes)}). Hold that fixed, or remove the wrapper that keeps it. If only "
        "the reward changes, reward= can replace it; if copies are at fault, pass restore="
    )


def continuous_states(count: int, example: Any) -> ModelError:
    return ModelError(
        f"there seem to be too many states: those found contain {count:,} different non-integer "
        f"values, as {short_repr(example)} does. For a continuous problem use discretize. "
        "Otherwise remove any wrapper that normalises, pass a state= that leaves out noise, or "
        "raise max_states"
    )


def _in_brackets(attributes: list[str]) -> str:
    return f" ({code_list(attributes)})" if attributes else ""
