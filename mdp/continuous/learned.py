"""What all learned dynamics share: scaling, given rewards, held-out errors and files."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike, NDArray

from mdp._utils.checks import check_count, require_memory
from mdp.continuous.dynamics import Dynamics, Floats, Step, shaped_step
from mdp.continuous.experience import Experience
from mdp.continuous.spaces import ActionSpace
from mdp.errors import FileError, ModelError
from mdp.io.archive import FilePath
from mdp.training.checkpoints import read_tree, reading, write_tree

RewardFunction = Callable[[Floats, NDArray[Any], Floats], ArrayLike]
EndFunction = Callable[[Floats], ArrayLike]

# One run of ten steps in every eleven is held out. The pattern stays put as a log grows, and its
# period is not that of the usual time limits.
_RUN, _PERIOD, _HELD_OUT_RUN = 10, 11, 2
_MOST_STARTS = 1000


class Frame(NamedTuple):
    """The plain data that places a regression in its world."""

    actions: tuple[Any, ...]  # (count, first) if discrete, or else (low, high)
    observations: tuple[NDArray[Any], NDArray[Any]]
    time_limit: int | None
    starts: Floats
    input_mean: Floats
    input_scale: Floats
    output_mean: Floats
    output_scale: Floats  # 0 for what never varied, which is then predicted exactly
    can_end: bool

    @classmethod
    def of(cls, steps: Experience) -> Frame:
        space, seen = steps.action_space, steps.observation_space
        discrete = isinstance(space, spaces.Discrete)
        inputs, outputs = _inputs(space, steps.states, steps.actions), _outputs(steps)
        varies = np.ptp(inputs, axis=0) > 0
        return cls(
            (int(space.n), int(space.start)) if discrete else (space.low, space.high),  # type: ignore[union-attr]
            (seen.low, seen.high),
            steps.time_limit,
            steps.states[np.append(True, ~steps.continues[:-1])][-_MOST_STARTS:],
            inputs.mean(axis=0),
            np.where(varies, inputs.std(axis=0), 1.0),
            outputs.mean(axis=0),
            outputs.std(axis=0) * (np.ptp(outputs, axis=0) > 0),
            bool(steps.terminated.any()),
        )


class LearnedDynamics(Dynamics):
    """A regression from a state and an action to the change of state, the reward and the end.

    Its state is the flat observation, and its episodes start where those of its data did.

    Attributes:
        held_out_errors: What `errors` gives for 1 to 10 steps, on steps that the fit left out.
    """

    kind: ClassVar[str]
    observation_space: spaces.Box

    def __init__(
        self, frame: Frame, reward: RewardFunction | None, terminated: EndFunction | None
    ) -> None:
        self.frame, self.reward, self.terminated = frame, reward, terminated
        first, second = frame.actions
        discrete = isinstance(first, int)
        self.action_space = (
            spaces.Discrete(first, start=second) if discrete else _box(first, second)
        )
        self.observation_space, self.time_limit = _box(*frame.observations), frame.time_limit
        self.held_out_errors = np.full(_RUN, np.nan)

    @abstractmethod
    def _predict(self, inputs: Floats, rng: np.random.Generator | None) -> NDArray[Any]:
        """The scaled change of state, the scaled reward and the log odds of ending: (n, d + 2).

        Given a generator, an uncertain model draws one prediction; otherwise it gives their mean.
        """

    @abstractmethod
    def _weights(self) -> dict[str, Any]:
        """What the fit found, as plain data."""

    @abstractmethod
    def _take_weights(self, weights: dict[str, Any]) -> None:
        """Take over what `_weights` gave."""

    def step(self, states: Floats, actions: NDArray[Any], rng: np.random.Generator) -> Step:
        return self._step(states, actions, rng)

    def mean_step(self, states: Floats, actions: NDArray[Any], rng: np.random.Generator) -> Step:
        return self._step(states, actions, None)

    def start(self, count: int, rng: np.random.Generator) -> Floats:
        return rng.choice(self.frame.starts, count)

    def errors(self, experience: Experience, steps: int = _RUN) -> Floats:
        """The root mean square error of a state coordinate, after each of 1 to `steps` steps.

        From every logged state, the model replays the logged actions on its own predictions. An
        entry is NaN if no episode is that long, and infinite if the model has diverged.
        """
        errors, rng = np.full(check_count("steps", steps), np.nan), np.random.default_rng(0)
        rows, states, continues = (
            np.arange(len(experience)),
            experience.states,
            experience.continues,
        )
        for step in range(len(errors)):
            states = shaped_step(self.mean_step, states, experience.actions[rows], rng)[0]
            with np.errstate(over="ignore"):
                error = np.sqrt(np.mean((states - experience.next_states[rows]) ** 2))
            errors[step] = error if np.isfinite(error) else np.inf
            states, rows = states[continues[rows]], rows[continues[rows]] + 1
            if len(rows) == 0:
                break
        return errors

    def save(self, path: FilePath) -> None:
        """Write the model. A given reward or termination function is code, and is not stored."""
        write_tree(path, self.kind, self._to_tree())

    @classmethod
    def load(
        cls,
        path: FilePath,
        *,
        reward: RewardFunction | None = None,
        terminated: EndFunction | None = None,
    ) -> Self:
        """Read what `save` wrote. Pass again any function that the model was given."""
        tree = read_tree(path, cls.kind)
        with reading(path):
            return cls._from_tree(tree, reward, terminated)

    def _to_tree(self) -> dict[str, Any]:
        """The model as arrays and plain values."""
        return {
            "frame": self.frame._asdict(),
            "given": [name for name in ("reward", "terminated") if getattr(self, name) is not None],
            "held_out_errors": self.held_out_errors,
            "weights": self._weights(),
        }

    @classmethod
    def _from_tree(
        cls, tree: dict[str, Any], reward: RewardFunction | None, terminated: EndFunction | None
    ) -> Self:
        """The model that `_to_tree` described."""
        model = cls(Frame(**tree["frame"]), reward, terminated)
        for name in tree["given"]:
            if {"reward": reward, "terminated": terminated}[name] is None:
                raise FileError(
                    f"this model was given its {name} function, and files hold no code: load it "
                    f"with {name}= set to that function"
                )
        model.held_out_errors = tree["held_out_errors"]
        model._take_weights(tree["weights"])
        return model

    def _examples(self, steps: Experience) -> tuple[Floats, Floats]:
        """The scaled inputs, and the targets in the layout of `_predict`."""
        frame, inputs = self.frame, self._scaled(steps.states, steps.actions)
        scale = np.where(frame.output_scale > 0, frame.output_scale, np.inf)
        return inputs, np.column_stack(
            [(_outputs(steps) - frame.output_mean) / scale, steps.terminated]
        )

    def _scaled(self, states: Floats, actions: NDArray[Any]) -> Floats:
        inputs = _inputs(self.action_space, states, actions)
        return (inputs - self.frame.input_mean) / self.frame.input_scale

    def _step(self, states: Floats, actions: NDArray[Any], rng: np.random.Generator | None) -> Step:
        states, actions = np.asarray(states), np.asarray(actions)
        frame, space = self.frame, self.observation_space
        wanted = (len(states), space.low.size), (len(states), *(self.action_space.shape or ()))
        if (states.shape, actions.shape) != wanted:
            raise ModelError(
                f"this model takes states of shape {wanted[0]} and actions of shape {wanted[1]}, "
                f"not {states.shape} and {actions.shape}"
            )
        predicted = self._predict(self._scaled(states, actions), rng)
        outputs = frame.output_mean + frame.output_scale * predicted[:, :-1]
        moved = np.minimum(
            np.maximum(states + outputs[:, :-1], space.low.ravel()), space.high.ravel()
        )
        rewards, ended = outputs[:, -1], (predicted[:, -1] > 0) & frame.can_end
        if self.reward is not None:
            rewards = np.asarray(self.reward(states, actions, moved), dtype=np.float64)
        if self.terminated is not None:
            ended = np.asarray(self.terminated(moved), dtype=bool)
        return moved, rewards, ended

    def __repr__(self) -> str:
        one, many = self.held_out_errors[[0, -1]]
        return (
            f"{type(self).__name__}(held-out error {one:.3g} after 1 step "
            f"and {many:.3g} after {_RUN})"
        )


def split(steps: Experience, reward: RewardFunction | None) -> tuple[Experience, Experience | None]:
    """The steps to fit, and those held out: none, from fewer than 30."""
    if not isinstance(steps, Experience):
        raise TypeError(f"a model is fitted to an mdp.Experience, not {type(steps).__name__}")
    if steps.rewards is None and reward is None:
        raise ModelError("these steps have no rewards: pass reward=function(states, actions, next)")
    held_out = np.arange(len(steps)) // _RUN % _PERIOD == _HELD_OUT_RUN
    if np.count_nonzero(held_out) < _RUN:
        return steps, None
    return steps.take(~held_out), steps.take(held_out)


def _inputs(space: ActionSpace, states: Floats, actions: NDArray[Any]) -> Floats:
    """Each state beside its action: one-hot if it is discrete, and else within its bounds."""
    if isinstance(space, spaces.Discrete):
        require_memory(32 * len(states) * int(space.n), f"One-hot coding of {space.n:,} actions")
        return np.hstack([states, actions[:, None] == space.start + np.arange(space.n)])
    within = np.minimum(np.maximum(actions, space.low), space.high)
    return np.hstack([states, within.reshape(len(actions), -1)])


def _outputs(steps: Experience) -> Floats:
    rewards = np.zeros(len(steps)) if steps.rewards is None else steps.rewards
    return np.column_stack([steps.next_states - steps.states, rewards])


def _box(low: NDArray[Any], high: NDArray[Any]) -> spaces.Box:
    return spaces.Box(low, high, dtype=low.dtype.type)
