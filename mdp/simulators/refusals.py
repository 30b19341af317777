"""Why an env has no model as it was given, and which argument mends that."""

from typing import Any

from mdp.errors import ModelError

_SAMPLES = "Pass samples=, such as samples=1000, for an estimated model"
_SEEDS = "Pass seeds=, such as seeds=range(100), to start from those resets"
_STATE = "Pass a state= that names all that the env remembers"


class Mismatch(ModelError):
    """The env did something that its model does not."""


class Hidden(Mismatch):
    """Within an episode, the env remembers something that the state leaves out."""


class BadCopy(Mismatch):
    """Taken back to a place, the env is not as it was when it got there."""


def short(value: Any) -> str:
    text = " ".join(repr(value).split())
    return text if len(text) <= 160 else f"{text[:157]}..."


def listed(names: list[str]) -> str:
    return ", ".join(f"`{name}`" for name in names[:5])


def unlisted(cause: str, where: str) -> ModelError:
    if not where:
        return ModelError(f"the env's reset {cause}, so its starts cannot be listed. {_SEEDS}")
    return ModelError(f"{where}, the env {cause}, so its outcomes cannot be listed. {_SAMPLES}")


def other_source(source: str) -> ModelError:
    return ModelError(
        f"the env draws random numbers from {source}, and only those from `self.np_random` can be "
        f"listed. Draw from that instead. Or {_lower(_SAMPLES)}"
    )


def unrepeatable(where: str, source: str | None) -> Mismatch:
    return Mismatch(
        f"{where or 'in reset()'}, the env answered the same draws from `np_random` in two ways. "
        f"It takes random numbers from {source or 'another source'}, or keeps a hidden variable "
        f"outside itself. {_SAMPLES}; for a variable, pass state= and restore="
    )


def bad_start(what: str, source: str | None) -> Mismatch:
    return Mismatch(
        f"{what}. The env's reset takes random numbers from {source or 'another source'} and not "
        f"from `np_random`, or depends on earlier episodes. {_SAMPLES}, or seeds= if a seed "
        "fixes the start"
    )


def bad_seed(what: str, source: str | None) -> Mismatch:
    return Mismatch(
        f"{what}. The env's reset takes random numbers from {source or 'another source'}, or "
        f"depends on earlier episodes. Leave out seeds=, and {_lower(_SAMPLES)}"
    )


def bad_copy(where: str, restored: bool) -> BadCopy:
    if restored:
        return BadCopy(
            f"{where or 'at a start'}, the env does one thing after restore=, and another in its "
            "own episode. state= must name, and restore= set, all that the env remembers"
        )
    return BadCopy(
        f"{where or 'at a start'}, a copy of the env does not do what the env does. Pass "
        "restore=, a function that puts the env in a state"
    )


def hidden(what: str, suspects: list[str], *, only_reward: bool = False) -> Mismatch:
    """`what` happened, although the state was the same."""
    names = listed(suspects)
    if only_reward:
        return Hidden(
            f"{what}. The reward depends on the clock or on a hidden variable"
            f"{names and f' ({names})'}. Pass reward= to replace what the env pays. Or "
            f"{_lower(_STATE)}"
        )
    return Hidden(
        f"{what}. The state leaves out a hidden variable{names and f' ({names})'}. {_STATE}"
    )


def two_sights(what: str, state: Any, suspects: list[str]) -> Mismatch:
    names = listed(suspects)
    return Hidden(
        f"the env gave two different {what} in state {short(state)}. The state leaves out a hidden "
        f"variable{names and f' ({names})'}, or they are random. {_STATE}, and what it last showed"
    )


def carried_over(names: list[str]) -> Mismatch:
    return Mismatch(
        f"the env changes as it is played, and carries a hidden variable from one episode to the "
        f"next ({listed(names)}). Hold that fixed, or take off the wrapper that keeps it. If only "
        "the reward changes, reward= can replace it; if copies are at fault, pass restore="
    )


def surprise(what: str) -> Mismatch:
    return Mismatch(
        f"{what}. The env has a hidden variable, or takes random numbers from another source than "
        f"`np_random`. For the first, {_lower(_STATE)}; for the second, samples="
    )


def continuous(count: int, example: Any) -> ModelError:
    return ModelError(
        f"there seem to be too many states: those found hold {count:,} different fractions, as "
        f"{short(example)} does. For a continuous problem use discretize. Otherwise take off any "
        "wrapper that normalises, pass a state= that leaves out noise, or raise max_states"
    )


def _lower(sentence: str) -> str:
    return sentence[0].lower() + sentence[1:]
