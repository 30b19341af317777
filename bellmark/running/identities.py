"""What a folder's results depend on: the problem, and each row's code, data and settings."""

import re
import secrets
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from bellmark.rows import Row
from bellmark.running.fingerprints import Unreadable, fingerprint
from bellmark.running.first_digests import CONSTANTS, are_first, first_digest
from mdp import MDP, POMDP
from mdp.envs.model_env import layers, time_limit
from mdp.envs.problem import Problem
from mdp.envs.trial import seeded_trial

TRIAL_STEPS = 100
# The env inside, how the env was made, its random state, and clock times.
_SAYS_NOTHING = re.compile(r"env|_?(cached_)?spec|_saved_kwargs|_np_random|\w+_queue")


@dataclass(frozen=True)
class Identity:
    """Some `facts` that people can read, and a digest that covers the rest.

    Attributes:
        former: Works out the digest that Bellmark 0.1 would have written.
        unreadable: The type of something that cannot be fingerprinted, and so counts as changed.
    """

    facts: dict[str, Any]
    digest: str
    former: Callable[[], str]
    unreadable: str = ""

    @classmethod
    def of(cls, facts: dict[str, Any], subject: Any) -> "Identity":
        try:
            digest, unreadable = fingerprint(subject), ""
        except Unreadable as error:
            digest, unreadable = secrets.token_hex(32), str(error)
        return cls(facts, digest, lambda: first_digest(subject), unreadable)

    def difference(self, digests: Collection[str], otherwise: str) -> str:
        """Why results with these digests may be of something else, or "" if they are not."""
        unreadable, known = self.unreadable, self.digest in digests
        if are_first(digests):
            try:
                known = self.former() in digests
            except Unreadable as error:
                unreadable = str(error)
        if unreadable and not known:
            return f"a {unreadable} that cannot be checked, and so counts as changed"
        return "" if known else otherwise


def facts_of(method: Row) -> dict[str, Any]:
    """What a row is, for people to read."""
    settings = {key: readable(value) for key, value in sorted(method.settings.items())}
    return {"method": method.kind} | ({"steps": method.steps} if method.steps else {}) | settings


def readable(value: Any) -> Any:
    """A value as short text, or as it is if JSON holds it. Its digest covers what this omits."""
    if value is None or isinstance(value, bool | int | str):
        return value
    if type(value) in (set, frozenset):
        return f"{{{', '.join(sorted(map(repr, value)))}}}"
    text = repr(tuple(value) if isinstance(value, list) else value)
    return without_addresses(text) if len(text) < 200 else type(value).__name__


def without_addresses(text: str) -> str:
    """`text` less the memory addresses in it, which differ from run to run."""
    return re.sub(r" at 0x\w+", "", text)


def row_identity(method: Row) -> Identity:
    """A row is known by what makes its policy, and by its settings."""
    # A list typed on the command line is the tuple that was passed in Python.
    settings = {k: tuple(v) if isinstance(v, list) else v for k, v in method.settings.items()}
    return Identity.of(facts_of(method), [method.subject, sorted(settings.items())])


def problem_identity(problem: Any, facts: dict[str, Any]) -> Identity:
    """A model is known by its contents; an env by its code, its data and what it does from a seed.

    Those steps stand in for a part that cannot be read, such as a physics engine.
    """
    if isinstance(problem, MDP):
        return Identity.of(facts, problem)
    if isinstance(problem, POMDP):
        return Identity.of(
            facts,
            [
                problem.model,
                problem.observation_labels,
                [(x.data, x.indices.astype(int), x.indptr.astype(int)) for x in problem._matrices],
            ],
        )
    return Identity(
        facts,
        _env_digest(problem, fingerprint, lambda name, _: not _SAYS_NOTHING.fullmatch(name)),
        lambda: _env_digest(problem, first_digest, lambda _, value: isinstance(value, CONSTANTS)),
    )


def _env_digest(
    problem: Any, digest: Callable[..., str], counts: Callable[[str, Any], bool]
) -> str:
    def trial() -> dict[str, str]:
        with Problem(problem).playing() as (env,):
            steps = list(seeded_trial(env, TRIAL_STEPS))
            facts: dict[str, Any] = {"steps": steps, "time limit": time_limit(env)}
            for depth, layer in enumerate(layers(env)):
                facts[f"{depth}"] = type(layer)
                facts |= {f"{depth}.{k}": v for k, v in vars(layer).items() if counts(k, v)}
            return {key: digest(fact, skip_unreadable=True) for key, fact in facts.items()}

    first, second = trial(), trial()
    # What differs between two tries, in an env that ignores its seed, says nothing of the problem.
    return digest([(key, part) for key, part in first.items() if second.get(key) == part])
