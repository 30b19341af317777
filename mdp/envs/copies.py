"""Copies of a user's env that behave as it does, and telling whether an env has been played.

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
_FACTORY = "Pass a function that makes the env, with any changes to it"


def check_copies(env: Env, *, may_play: bool = True) -> None:
    """Raise ValueError if a copy of `env` may differ from it.

    Where some of an env cannot be copied, such as a physics engine, that part is built anew, and
    the copy must then take the same steps as the original. That ends any episode under way.
    """
    if any(map(_rebuilds_itself, layers(env))):
        twin, whole = _copy(env)
        if not whole and not (may_play and data_equivalence(_trial(env), _trial(twin))):
            raise ValueError(f"a copy of this env may not behave as it does. {_FACTORY}")


class Copies:
    """A function that copies an env which passed `check_copies`, here or in another process."""

    def __init__(self, env: Env) -> None:
        self.env = env

    def __call__(self) -> Env:
        return _copy(self.env)[0]

    def __getstate__(self) -> tuple[Env, list[dict[str, Any]]]:
        return self.env, [_attributes(layer, self.env) for layer in layers(self.env)]

    def __setstate__(self, state: tuple[Env, list[dict[str, Any]]]) -> None:
        self.env, attributes = state
        for layer, own in zip(layers(self.env), attributes, strict=True):
            vars(layer).update(own)


def _rebuilds_itself(layer: Env) -> bool:
    hooks = ("__getstate__", "__setstate__", "__deepcopy__", "__reduce__", "__reduce_ex__")
    return any(getattr(type(layer), hook, None) != getattr(object, hook, None) for hook in hooks)


def _attributes(layer: Env, env: Env) -> dict[str, Any]:
    """What a layer that rebuilds itself would lose, as far as that can be copied."""
    kept = {}
    for name, value in vars(layer).items() if _rebuilds_itself(layer) else ():
        with suppress(Exception):
            copy.deepcopy(value, {id(each): each for each in layers(env)})
            kept[name] = value
    return kept


def _copy(env: Env) -> tuple[Env, bool]:
    """A copy, and whether every attribute came along."""
    copied: dict[int, Any] = {}
    try:
        twin = copy.deepcopy(env, copied)
    except Exception as error:
        raise ValueError(f"this env cannot be copied ({error}). {_FACTORY}") from error
    if twin.unwrapped is env.unwrapped:
        raise ValueError(f"a copy of this env is the env itself. {_FACTORY}")
    whole = True
    for layer, other in zip(layers(env), layers(twin), strict=True):
        if _rebuilds_itself(layer):
            kept = _attributes(layer, env)
            vars(other).update(copy.deepcopy(kept, copied))
            whole &= len(kept) == len(vars(layer))
        for name, value in vars(other).items():
            if isinstance(value, types.FunctionType):
                vars(other)[name] = _redirected(value, copied)
    return twin, whole


def _redirected(function: types.FunctionType, copied: dict[int, Any]) -> types.FunctionType:
    """`function`, referring to the copy wherever it referred to the env or one of its methods."""

    def twin_of(value: Any) -> Any:
        owner = value.__self__ if isinstance(value, types.MethodType) else value
        is_ours = isinstance(owner, gym.Env) and id(owner) in copied
        return copy.deepcopy(value, copied) if is_ours else value

    def cell_of(cell: types.CellType) -> types.CellType:
        with suppress(ValueError):  # The cell is empty.
            if (twin := twin_of(cell.cell_contents)) is not cell.cell_contents:
                return types.CellType(twin)
        return cell

    names = function.__globals__
    used = names.keys() & names_used(function.__code__)
    moved = {name: twin for name in used if (twin := twin_of(names[name])) is not names[name]}
    redirected = types.FunctionType(
        function.__code__,
        names | moved if moved else names,
        function.__name__,
        function.__defaults__ and tuple(map(twin_of, function.__defaults__)),
        function.__closure__ and tuple(map(cell_of, function.__closure__)),
    )
    keywords = function.__kwdefaults__ or {}
    redirected.__kwdefaults__ = {name: twin_of(value) for name, value in keywords.items()}
    return redirected


def names_used(code: types.CodeType) -> set[str]:
    """The global names and attributes that some code mentions, in nested functions too."""
    nested = (names_used(each) for each in code.co_consts if isinstance(each, types.CodeType))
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
