"""Inspecting keyword arguments, and suggesting the right one in place of an unknown one."""

import functools
import inspect
from collections.abc import Callable, Collection, Iterable
from typing import Any, TypeVar

from mdp._utils.checks import did_you_mean

F = TypeVar("F", bound=Callable[..., Any])

# Bellmark's keywords, each with its names in textbooks and other libraries.
_SYNONYMS = {
    "discount": "gamma beta discount_factor",
    "step_size": "alpha learning_rate lr",
    "epsilon": "eps exploration_rate",
    "ucb": "exploration exploration_constant c",
    "trace_decay": "lam lambda lambda_ lmbda gae_lambda",
    "slip": "noise",
    "tolerance": "epsilon eps tol",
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
    """Return the parameters that a function accepts by keyword, with their defaults."""
    named = (inspect.Parameter.KEYWORD_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    parameters = inspect.signature(function).parameters.values()
    return {each.name: each.default for each in parameters if each.kind in named}


def takes_any_option(function: Callable[..., Any]) -> bool:
    """Whether a function takes `**kwargs`, and so must check its keywords itself."""
    parameters = inspect.signature(function).parameters.values()
    return any(each.kind is inspect.Parameter.VAR_KEYWORD for each in parameters)


def takes_arguments(function: Any, count: int) -> bool:
    """Whether `function` can be called with this many positional arguments."""
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError:
        return False
    except ValueError:  # Some built-in functions do not declare their signature.
        pass
    return True


def translate_keyword(name: str, known: Iterable[str]) -> str | None:
    """Return the keyword in `known` that other libraries call `name`, if there is one."""
    return next((word for word in known if name in _SYNONYMS.get(word, "").split()), None)


def check_names(
    given: Iterable[str],
    known: Collection[str],
    *,
    owner: str,
    kind: str,
    error: type[Exception] = ValueError,
) -> None:
    """Raise `error` for an unknown name, suggesting a synonym or the nearest known spelling."""
    for name in given:
        if name not in known:
            synonym = translate_keyword(name, known)
            hint = f" Bellmark calls it {synonym!r}." if synonym else did_you_mean(name, known)
            if "model" in known and (name == "discount" or translate_keyword(name, ["discount"])):
                hint = " The discount factor is the model's: pass model.replace(discount=...)."
            choices = f"It has: {', '.join(known)}." if known else "It has none."
            raise error(f"{owner} has no {kind} {name!r}.{hint} {choices}")


def explains_keywords(function: F) -> F:
    """Decorate `function` so that the TypeError for a wrong call suggests the right keyword."""
    if takes_any_option(function):
        return function
    known = [name for name in options_of(function) if name not in ("self", "cls")]
    parameters = inspect.signature(function).parameters.values()
    by_name = [each.name for each in parameters if each.kind is each.KEYWORD_ONLY]
    n_positional = len(parameters) - len(by_name)
    takes_any_number = any(each.kind is each.VAR_POSITIONAL for each in parameters)
    is_constructor = function.__name__ == "__init__"

    @functools.wraps(function)
    def checked(*arguments: Any, **keywords: Any) -> Any:
        # A constructor may be inherited from a class that the user has never heard of.
        owner = type(arguments[0]).__name__ if is_constructor else function.__qualname__
        check_names(keywords, known, owner=owner, kind="keyword", error=TypeError)
        if len(arguments) > n_positional and by_name and not takes_any_number:
            raise TypeError(
                f"{owner} was given too many positional arguments. Pass these by keyword: "
                f"{', '.join(by_name)}."
            )
        return function(*arguments, **keywords)

    return checked  # type: ignore[return-value]
