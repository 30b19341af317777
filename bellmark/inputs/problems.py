"""Opening a problem or a game that is given by name, by file or as an object."""

import dataclasses
import functools
import math
import os
import re
import sys
from collections.abc import Callable, Mapping
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.envs.toy_text.blackjack import BlackjackEnv

import mdp
from bellmark.formatting import format_settings, title_by_size
from bellmark.inputs.literals import parse_values, parse_weights
from mdp import MDP, POMDP, Dynamics, Game, ModelError, gridworld, load, worlds
from mdp._utils.checks import check_count, check_fraction, did_you_mean
from mdp._utils.keywords import check_names, options_of, takes_any_option
from mdp.envs.copies import EnvCopier
from mdp.envs.pettingzoo import Team
from mdp.envs.problem import Problem
from mdp.errors import MissingDiscountError, printable, warn
from mdp.io.archive import is_archive, read_archive
from mdp.io.detection import read_table_or_text
from mdp.io.files import read_text
from mdp.io.kinds import GAME
from mdp.io.loading import is_model_checker_file
from mdp.io.tables.transitions import TRANSITION_COLUMNS
from mdp.simulators import minigrid
from mdp.worlds.textbook import gymnasium_blackjack
from planners import solve
from planners.exact.graphs import TransitionGraph
from planners.exact.sparse_model import SparseModel

WORLDS: dict[str, Callable[..., Any]] = {name: getattr(worlds, name) for name in worlds.__all__}
TABLE_DISCOUNT = 0.99
_LOOP_PENALTY = 1e-12  # As a fraction of the smallest cost.
FILE_PARAMETERS = ("start", "time_limit", "rewards", "terminal", "groups")
# Exploring a larger MiniGrid env is slow, so it is done only if the user gives `seeds`.
_DEFAULT_MAX_STATES = 5000
GAMES = {name: world for name, world in WORLDS.items() if world.__annotations__["return"] is Game}
SEAT_PARAMETERS = ("opponent", "player")


class NamedProblem(Problem):
    """A problem with a title, shared by many runs. An env is held as a function that copies it.

    Attributes:
        discount: The model's or, on an env, the one asked for; None leaves returns undiscounted.
        spec: How Gymnasium makes the env, if it was named by an id.
        horizon: How many steps the objective counts; None for all of an episode's.
    """

    def __init__(
        self,
        given: Any,
        title: str,
        parameters: dict[str, Any],
        discount: float | None,
        spec: EnvSpec | None,
        horizon: int | None = None,
    ) -> None:
        super().__init__(Problem(given).factory())
        self.title, self.parameters, self.discount, self.spec = title, parameters, discount, spec
        self.horizon = horizon

    @property
    def name(self) -> str:
        """Its title, with the parameters that were given."""
        given = f" ({format_settings(self.parameters)})" if self.parameters else ""
        return printable(self.title + given)

    @property
    def underlying_model(self) -> MDP | None:
        """The MDP, or the one underneath a POMDP. None on an env."""
        return self.model if self.pomdp is None else self.pomdp.model

    def for_factory(self) -> Any:
        """The problem as the user gave it, with a fresh copy of an env, to pass to a factory."""
        known = self.another_env() if isinstance(self.given, EnvCopier | EnvSpec) else self.given
        return known.parallel if isinstance(known, Team) else known

    def with_horizon(self, horizon: float | None) -> "NamedProblem":
        """The same problem, scored over `horizon` steps, which become a model's time limit.

        None means a model's time limit at discount 1, and otherwise no limit, as math.inf does.
        """
        model, given, spec = self.underlying_model, self.given, self.spec
        if horizon is None and model is not None and model.discount == 1:
            horizon = model.time_limit
        if horizon is None or horizon == math.inf:
            return self
        horizon = check_count("horizon", horizon)
        if model is not None and horizon != model.time_limit:
            given, spec = given.replace(time_limit=horizon), None
        elif model is None and horizon > (self.time_limit or math.inf):
            raise ValueError(
                f"{self.name} truncates its episodes at {self.time_limit:,} steps, so it cannot be "
                f"scored over {horizon:,}. Raise its max_episode_steps."
            )
        return NamedProblem(given, self.title, self.parameters, self.discount, spec, horizon)

    def __reduce__(self) -> tuple[Any, ...]:
        fields = self.given, self.title, self.parameters, self.discount, self.spec, self.horizon
        return _restore_in_worker, fields


def _restore_in_worker(*fields: Any) -> NamedProblem:
    problem = NamedProblem(*fields)
    if problem.spec is not None:  # A worker process has not run the user's gym.register.
        gym.registry[problem.spec.id] = problem.spec
    return problem


def open_problem(
    problem: Any, *, discount: float | None = None, parameters: Mapping[str, Any] | None = None
) -> NamedProblem:
    """Open a world's name, a file, a Gymnasium id, a model, an env or a function that makes one.

    An id with a table, or one of MiniGrid's, becomes a model, at discount 0.99 by default.
    """
    parameters = dict(parameters or {})
    if "discount" in parameters:
        if discount is not None:
            raise ValueError("The discount is given twice: also among the problem's parameters.")
        discount = parameters.pop("discount")
    discount = None if discount is None else check_fraction("discount", discount)
    spec = None
    source: Any
    if is_game(problem):
        name, source = with_opponent(problem, discount, parameters)
    elif isinstance(problem, str) and problem in WORLDS:
        name, source = problem, _call_builder(problem, WORLDS[problem], parameters, discount)
    elif isinstance(problem, os.PathLike) or (isinstance(problem, str) and names_a_file(problem)):
        name, source = Path(problem).name, _read_problem_file(Path(problem), parameters, discount)
    elif isinstance(problem, str):
        spec = _find_spec(problem)
        name, source = spec.id, _make_from_spec(spec, parameters, discount)
    elif callable(problem) and not isinstance(problem, gym.Env):
        name = getattr(problem, "__name__", "<lambda>").replace("<lambda>", "The problem")
        source = _call_builder(name, problem, parameters, discount)
        if name == "par_fn":  # What PettingZoo calls every parallel_env.
            name = _default_title(source)
    else:
        name, source = _default_title(problem), problem
        check_names(parameters, (), owner="A problem that is already built", kind="parameter")
    if isinstance(source, MDP | POMDP):
        source = source if discount is None else source.replace(discount=discount)
        discount = source.discount
    return NamedProblem(source, name, parameters, discount, spec)


def names_a_file(name: str) -> bool:
    """Whether a problem's name is a path, even if no such file exists."""
    if name in WORLDS or name in gym.registry:
        return False
    return bool(re.search(r"\.[A-Za-z]+$", name)) or Path(name).exists()


def _default_title(problem: Any) -> str:
    if isinstance(problem, MDP | POMDP):
        return title_by_size(problem.n_states, "model" if isinstance(problem, MDP) else "POMDP")
    if isinstance(problem, Dynamics):
        return type(problem).__name__
    env = Problem(problem).reference_env()
    if isinstance(env, Team):
        return env.metadata.get("name", type(env.unwrapped).__name__)
    return env.spec.id if env.spec else type(env.unwrapped).__name__


def _call_builder(
    name: str, function: Callable[..., Any], parameters: dict[str, Any], discount: float | None
) -> Any:
    """Call a problem's function. Return its model, or for an env a function that makes more."""
    options = options_of(function)
    _check_parameters(name, function, parameters, options)
    if discount is not None and "discount" in options:
        parameters = parameters | {"discount": discount}
    built = function(**parameters)
    if isinstance(built, MDP | POMDP | Dynamics):
        return built
    Problem(lambda: built).env().close()
    return functools.partial(function, **parameters) if parameters else function


def _check_parameters(
    owner: str, function: Any, parameters: Mapping[str, Any], defaults: Mapping[str, Any]
) -> None:
    """Refuse an unknown name, or a wrong type: is_slippery=no would be text, and so true."""
    if not takes_any_option(function):
        check_names(parameters, defaults, owner=owner, kind="parameter")
    for key, value in parameters.items():
        default = defaults.get(key)
        if isinstance(default, bool) and value not in (True, False):
            raise ValueError(f"{owner}'s {key} must be true or false, not {value!r}.")
        if isinstance(default, int | float) and isinstance(value, str | list | tuple | dict):
            raise ValueError(f"{owner}'s {key} must be a number such as {default}, not {value!r}.")


def _read_problem_file(
    path: Path, parameters: dict[str, Any], discount: float | None
) -> MDP | POMDP:
    """Load a model and apply the parameters: those of `replace`, and for a map of `gridworld`."""
    if "legend" in parameters and _holds_no_table(path):  # The map may mean nothing without it.
        if discount is None:
            raise MissingDiscountError(
                f"{printable(path)}: a map needs a discount, as in --discount 0.95."
            )
        model = gridworld(read_text(path), discount=discount, legend=parameters["legend"])
    else:
        model = load(path, discount=discount)
    loaded, model = model, model.model if isinstance(model, POMDP) else model
    if not isinstance(model, MDP):
        raise ValueError(f"{printable(path)} holds a policy, not a problem.")
    is_map = model.grid is not None and not is_archive(path)
    map_options = [x for x in options_of(gridworld) if is_map and x not in ("text", "discount")]
    check_names(parameters, [*FILE_PARAMETERS, *map_options], owner=path.name, kind="parameter")
    if given := {key: value for key, value in parameters.items() if key in map_options}:
        on_map = functools.partial(gridworld, read_text(path))
        model = _call_builder(path.name, on_map, given, model.discount)
    changes = {key: value for key, value in parameters.items() if key not in map_options}
    if isinstance(text := changes.get("rewards"), str) and text not in model.measures:
        changes["rewards"] = parse_weights(text)
    known = (model.state_labels, model.groups)
    if isinstance(text := changes.get("terminal"), str) and not any(text in x for x in known):
        changes["terminal"] = parse_values(text)
    if "rewards" not in changes and len(model.measures) > 1 and not model.rewards.any():
        warn(
            f"{printable(path)} has no rewards, so every policy is optimal. Choose one of its "
            f"measures, as in -p rewards={printable(next(iter(model.measures)))}."
        )
    if isinstance(loaded, POMDP):
        return loaded.replace(**changes)
    model = model.replace(**changes)
    return _penalize_free_loops(model) if is_model_checker_file(path) else model


def _penalize_free_loops(model: MDP) -> MDP:
    """Give a negligible cost to each action on a loop of zero reward, if costs are minimised.

    To a model checker, a policy that may never reach the goal has an infinite cost. With this
    penalty it has one here too, where staying in the loop would otherwise be free.
    """
    if model.discount < 1 or not model.terminal.any() or not model.rewards.min() < 0:
        return model
    graph = TransitionGraph(SparseModel.of(model))
    on_loop = graph.end_components(graph.sparse.rewards == 0).reshape(model.rewards.shape)
    if model.rewards.max() > 0 or not on_loop.any():
        return model
    smallest = model.rewards[model.rewards < 0].max()
    return model.replace(rewards=model.rewards + _LOOP_PENALTY * smallest * on_loop)


def _holds_no_table(path: Path) -> bool:
    columns = TRANSITION_COLUMNS[:3]
    return not is_archive(path) and isinstance(read_table_or_text(path, columns), str)


def _import_users_module(module: str) -> None:
    """Import a module, which may be in the current folder, as it may under `python -m`."""
    here = str(Path.cwd())
    # The folder is searched only when it holds this module, since it may hold untrusted code.
    if here not in sys.path and PathFinder.find_spec(module.partition(".")[0], [here]):
        sys.path.insert(0, here)
    __import__(module)


def _find_spec(name: str) -> EnvSpec:
    """An id's spec, with its entry point imported, since a worker may be unable to import it."""
    module, _, name = name.rpartition(":")
    if module:
        _import_users_module(module)  # Gymnasium's way to name the module that registers an env.
    minigrid.register(name)
    if name not in gym.registry:
        raise ValueError(
            f"{name!r} is not a built-in world, a Gymnasium id or a file."
            f"{did_you_mean(name, [*WORLDS, *gym.registry])} `bellmark list` shows the names."
        )
    spec = gym.registry[name]
    if isinstance(spec.entry_point, str):
        try:
            creator: Any = load_env_creator(spec.entry_point)
        except (gym.error.Error, ImportError) as error:
            raise ValueError(f"Gymnasium cannot make {name!r}: {error}") from None
        return dataclasses.replace(spec, entry_point=creator)
    return spec


def _make_from_spec(spec: EnvSpec, parameters: dict[str, Any], discount: float | None) -> Any:
    """The model of an id with a transition table; otherwise the id, or a spec with parameters."""
    assert callable(spec.entry_point)
    options = options_of(spec.entry_point) | {"max_episode_steps": 1, "mask": True}
    if is_minigrid := spec.id.startswith(minigrid.PREFIX):
        options["seeds"] = minigrid.SEEDS
    _check_parameters(spec.id, spec.entry_point, parameters, options)
    keywords = {key: value for key, value in parameters.items() if key != "mask"}
    seeds = keywords.pop("seeds", None) if is_minigrid else None
    try:
        env = gym.make(spec, **keywords)
    except Exception as error:
        given = f" with {format_settings(keywords)}" if keywords else ""
        raise ValueError(f"Gymnasium cannot make {spec.id}{given}: {error!r}") from error
    with env:
        if type(env.unwrapped) is BlackjackEnv and not spec.additional_wrappers:
            return gymnasium_blackjack(env, 1.0 if discount is None else discount)
        discount = TABLE_DISCOUNT if discount is None else discount
        try:
            if not is_minigrid:
                return mdp.from_gymnasium(env, discount=discount, mask=parameters.get("mask", True))
            explore = functools.partial(mdp.from_simulator, env, discount=discount)
            if seeds is None:
                return explore(seeds=range(minigrid.SEEDS), max_states=_DEFAULT_MAX_STATES)
            return explore(seeds=range(check_count("seeds", seeds)))
        except ModelError as error:
            if "mask" in parameters or seeds is not None:
                raise
            if is_minigrid:
                warn(
                    f"{spec.id} was not explored, so its scores are sampled. For exact regret on "
                    f"one layout, give it the parameter seeds=1. The cause: {error}"
                )
            return env.spec if keywords else spec.id


def is_game(problem: Any) -> bool:
    """Whether `problem` is a game, a built-in one's name, or a saved one."""
    if not isinstance(problem, str | os.PathLike):
        return isinstance(problem, Game)
    saved = Path(problem).suffix.lower() == ".npz"
    return problem in GAMES or (saved and read_archive(problem).kind == GAME)


def read_game(given: Any, discount: Any, parameters: Mapping[str, Any]) -> tuple[str, Game]:
    """The game's title, and the game. `parameters` are those of a built-in game."""
    if not is_game(given):
        what = repr(str(given)) if isinstance(given, str | os.PathLike) else type(given).__name__
        raise ValueError(
            f"{what} is not a two-player game.{did_you_mean(what, GAMES)} Give a Game, a saved "
            f"one, or one of {', '.join(GAMES)}. For one player, use compare."
        )
    if isinstance(given, str) and given in GAMES:
        known = [*options_of(GAMES[given]), *SEAT_PARAMETERS]
        check_names(parameters, known, owner=given, kind="parameter")
        title, game = given, GAMES[given](**parameters)
    else:
        game = given if isinstance(given, Game) else load(given)
        title = title_by_size(game.n_states, "game") if game is given else Path(given).name
        check_names(parameters, SEAT_PARAMETERS, owner=title, kind="parameter")
    return title, game if discount is None else game.replace(discount=discount)


def with_opponent(given: Any, discount: Any, parameters: Mapping[str, Any]) -> tuple[str, MDP]:
    """A title, and one player's MDP against the opponent that the parameters name."""
    remaining = dict(parameters)
    opponent, player = remaining.pop("opponent", None), remaining.pop("player", 0)
    if not (isinstance(opponent, str) and opponent in ("random", "solve")):
        raise ValueError(
            "A game has two players. Give it the parameter opponent=random or opponent=solve, and "
            "player=1 to move second. In Python, game.against takes any opponent."
        )
    title, game = read_game(given, discount, remaining)
    return title, game.against(solve(game) if opponent == "solve" else opponent, player=player)


class GameProblem(NamedProblem):
    """A game whose two sides are both played. `model` only gives its states and actions."""

    def __init__(
        self, given: Any, discount: float | None = None, parameters: Mapping[str, Any] | None = None
    ) -> None:
        parameters = dict(parameters or {})
        if seat_keys := [key for key in SEAT_PARAMETERS if key in parameters]:
            raise ValueError(f"Both sides are played here, so the game takes no {seat_keys[0]}.")
        title, self.game = read_game(given, discount, parameters)
        super().__init__(self.game.model, title, parameters, self.game.discount, None)
        self.given = self.game
