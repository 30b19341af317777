"""Reading a function's keywords, and answering a wrong one with the right one."""

import functools
import inspect
from collections.abc import Callable, Collection, Iterable
from typing import Any, TypeVar

from mdp._utils.checks import did_you_mean

F = TypeVar("F", bound=Callable[..., Any])

# Our words, each with what textbooks and other libraries call it.
_OTHER_WORDS = {
    "discount": "gamma beta discount_factor",
    "step_size": "alpha learning_rate lr",
    "epsilon": "eps exploration_rate",
    "trace_decay": "lam lambda lambda_ lmbda gae_lambda",
    "slip": "noise",
    "tolerance": "epsilon eps tol theta",
    "max_sweeps": "max_iter max_iterations",
    "max_iterations": "max_iter",
    "sweeps": "max_iter max_iterations iterations",
    "iterations": "max_iter max_iterations",
    "steps": "total_timesteps timesteps n_iter",
    "episodes": "n_eval_episodes n_episodes num_episodes",
    "callbacks": "callback",
    "progress": "progress_bar verbose",
    "seed": "random_state",
    "hidden": "net_arch hidden_sizes",
    "warmup_steps": "learning_starts",
    "update_every": "train_freq",
    "updates": "gradient_steps",
    "target_rate": "tau",
    "target_every": "target_update_interval",
    "rollout_steps": "n_steps",
    "epochs": "n_epochs",
    "clip": "clip_range",
    "entropy_bonus": "ent_coef",
    "max_gradient_norm": "max_grad_norm",
    "envs": "n_envs num_envs",
}


def options_of(function: Callable[..., Any]) -> dict[str, Any]:
    """The names that a function takes by keyword, with their defaults."""
    named = (inspect.Parameter.KEYWORD_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    parameters = inspect.signature(function).parameters.values()
    return {each.name: each.default for each in parameters if each.kind in named}


def takes_any_option(function: Callable[..., Any]) -> bool:
    """Whether a function has **settings, and so must check the names itself."""
    parameters = inspect.signature(function).parameters.values()
    return any(each.kind is inspect.Parameter.VAR_KEYWORD for each in parameters)


def translate_keyword(name: str, known: Iterable[str]) -> str | None:
    """Which of the `known` words, if any, stands for what others call `name`."""
    return next((word for word in known if name in _OTHER_WORDS.get(word, "").split()), None)


def check_names(
    given: Iterable[str],
    known: Collection[str],
    *,
    owner: str,
    kind: str,
    error: type[Exception] = ValueError,
) -> None:
    """Refuse a name that is not known, with our word for it or the nearest, and the full list."""
    for name in given:
        if name not in known:
            ours = translate_keyword(name, known)
            hint = f" Bellmark calls it {ours!r}." if ours else did_you_mean(name, known)
            choices = f"It has: {', '.join(known)}." if known else "It has none."
            raise error(f"{owner} has no {kind} {name!r}.{hint} {choices}")


def explains_keywords(function: F) -> F:
    """`function`, answering an unknown keyword with the one that was probably meant."""
    if takes_any_option(function):
        return function
    known = [name for name in options_of(function) if name not in ("self", "cls")]
    owner = function.__qualname__.removesuffix(".__init__")

    @functools.wraps(function)
    def explained(*arguments: Any, **keywords: Any) -> Any:
        check_names(keywords, known, owner=owner, kind="keyword", error=TypeError)
        return function(*arguments, **keywords)

    return explained  # type: ignore[return-value]
