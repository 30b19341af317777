"""Copying a user's env, so that the copy behaves as the original does.

`copy.deepcopy` is not enough. Gymnasium's EzPickle, which all MuJoCo and Box2D envs use, builds the
env again from its constructor's arguments, and a wrapper's function goes on reading the original.
"""

import copy
import types
from contextlib import suppress
from typing import Any

import gymnasium as gym
from gymnasium.utils.env_checker import data_equivalence

from mdp.envs.model_env import Env, layers
from mdp.envs.pettingzoo import Team
from mdp.envs.trial import seeded_trial

_TRIAL_STEPS = 200
_USE_A_FACTORY = "Pass a function that makes the env, with any changes to it"


def check_copies(env: Env, *, may_step: bool = True) -> None:
    """Raise ValueError if a copy of `env` may differ from it.

    A part that cannot be copied, such as a physics engine, is rebuilt. The copy must then match
    the original in a seeded trial, which ends any episode in progress.
    """
    if any(map(_has_custom_pickling, layers(env))):
        clone, complete = _copy(env)
        if not complete and not (may_step and data_equivalence(_trial(env), _trial(clone))):
            raise ValueError(f"a copy of this env may not behave as it does. {_USE_A_FACTORY}")


class EnvCopier:
    """A function that copies an env which passed `check_copies`, here or in another process."""

    def __init__(self, env: Env) -> None:
        self.env = env

    def __call__(self) -> Env:
        return _copy(self.env)[0]

    def __getstate__(self) -> tuple[Env, list[dict[str, Any]]]:
        return self.env, [_copyable_attributes(layer, self.env) for layer in layers(self.env)]

    def __setstate__(self, state: tuple[Env, list[dict[str, Any]]]) -> None:
        self.env, attributes = state
        for layer, values in zip(layers(self.env), attributes, strict=True):
            vars(layer).update(values)


def _has_custom_pickling(layer: Env) -> bool:
    hooks = ("__getstate__", "__setstate__", "__deepcopy__", "__reduce__", "__reduce_ex__")
    return any(getattr(type(layer), hook, None) != getattr(object, hook, None) for hook in hooks)


def _copyable_attributes(layer: Env, env: Env) -> dict[str, Any]:
    """The attributes that a layer's custom pickling may drop, and that can be copied."""
    kept = {}
    for name, value in vars(layer).items() if _has_custom_pickling(layer) else ():
        with suppress(Exception):
            copy.deepcopy(value, {id(each): each for each in layers(env)})
            kept[name] = value
    return kept


def _copy(env: Env) -> tuple[Env, bool]:
    """A copy, and whether it has every attribute of the original."""
    memo: dict[int, Any] = {}
    try:
        clone = copy.deepcopy(env, memo)
    except Exception as error:
        raise ValueError(f"this env cannot be copied ({error}). {_USE_A_FACTORY}") from error
    if clone.unwrapped is env.unwrapped:
        raise ValueError(f"a copy of this env is the env itself. {_USE_A_FACTORY}")
    complete = True
    for layer, other in zip(layers(env), layers(clone), strict=True):
        if _has_custom_pickling(layer):
            kept = _copyable_attributes(layer, env)
            vars(other).update(copy.deepcopy(kept, memo))
            complete &= len(kept) == len(vars(layer))
        for name, value in vars(other).items():
            if isinstance(value, types.FunctionType):
                vars(other)[name] = _redirect_to_copy(value, memo)
    return clone, complete


def _redirect_to_copy(function: types.FunctionType, memo: dict[int, Any]) -> types.FunctionType:
    """`function`, referring to the copy wherever it referred to the env or one of its methods."""

    def redirect(value: Any) -> Any:
        owner = value.__self__ if isinstance(value, types.MethodType) else value
        was_copied = isinstance(owner, gym.Env) and id(owner) in memo
        return copy.deepcopy(value, memo) if was_copied else value

    def redirect_cell(cell: types.CellType) -> types.CellType:
        with suppress(ValueError):  # The cell is empty.
            if (clone := redirect(cell.cell_contents)) is not cell.cell_contents:
                return types.CellType(clone)
        return cell

    scope = function.__globals__
    used = scope.keys() & _names_used(function.__code__)
    moved = {name: clone for name in used if (clone := redirect(scope[name])) is not scope[name]}
    redirected = types.FunctionType(
        function.__code__,
        scope | moved if moved else scope,
        function.__name__,
        function.__defaults__ and tuple(map(redirect, function.__defaults__)),
        function.__closure__ and tuple(map(redirect_cell, function.__closure__)),
    )
    keywords = function.__kwdefaults__ or {}
    redirected.__kwdefaults__ = {name: redirect(value) for name, value in keywords.items()}
    return redirected


def _names_used(code: types.CodeType) -> set[str]:
    """The global names and attributes that some code mentions, in nested functions too."""
    nested = (_names_used(each) for each in code.co_consts if isinstance(each, types.CodeType))
    return set(code.co_names).union(*nested)


def _trial(env: Env) -> list[Any]:
    """A seeded trial of the unwrapped env, which leaves its wrappers and generators untouched."""
    if isinstance(env, Team):
        return list(seeded_trial(env, _TRIAL_STEPS))
    core: Any = env.unwrapped
    original = core.action_space, core._np_random, core.render_mode
    core.action_space, core.render_mode = copy.deepcopy(core.action_space), None
    try:
        results = seeded_trial(core, _TRIAL_STEPS, seed_every_episode=True)
        return [copy.deepcopy(result) for result in results]
    finally:
        core.action_space, core._np_random, core.render_mode = original
