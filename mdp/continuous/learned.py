"""Dynamics learned from experience: the base class, and the linear regression model."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike, NDArray

from mdp._utils.checks import check_count, require_memory
from mdp.continuous.dynamics import ActionSpace, Dynamics, Floats, Step, shaped_step
from mdp.continuous.experience import Experience
from mdp.errors import FileError, ModelError
from mdp.io.files import FilePath
from mdp.training.checkpoints import read_tree, reading, write_tree

RewardFunction = Callable[[Floats, NDArray[Any], Floats], ArrayLike]
TerminationFunction = Callable[[Floats], ArrayLike]

# Every eleventh run of ten consecutive steps is held out. The same steps stay held out as a log
# grows, and the period of 110 steps does not divide the usual time limits.
_RUN_LENGTH, _PERIOD, _HELD_OUT_RUN = 10, 11, 2
_MAX_STARTS = 1000  # Start states that a model stores.
_NEWTON_STEPS, _RIDGE = 15, 1e-3  # For the logistic regression of termination.
_RANK_TOLERANCE = 1e-6  # Above the rounding error of single-precision observations.


class FitMetadata(NamedTuple):
    """A model's spaces, start states and standardisation. Files store these field names."""

    actions: tuple[Any, ...]  # (count, first) if discrete, or else (low, high)
    observations: tuple[NDArray[Any], NDArray[Any]]
    time_limit: int | None
    starts: Floats
    input_mean: Floats
    input_scale: Floats
    output_mean: Floats
    output_scale: Floats  # 0 for a constant output, which is then predicted exactly
    can_end: bool

    @classmethod
    def of(cls, steps: Experience) -> FitMetadata:
        space, observed = steps.action_space, steps.observation_space
        discrete = isinstance(space, spaces.Discrete)
        inputs, outputs = _inputs(space, steps.states, steps.actions), _outputs(steps)
        varies = np.ptp(inputs, axis=0) > 0
        return cls(
            (int(space.n), int(space.start)) if discrete else (space.low, space.high),  # type: ignore[union-attr]
            (observed.low, observed.high),
            steps.time_limit,
            steps.states[np.append(True, ~steps.continues[:-1])][-_MAX_STARTS:],
            inputs.mean(axis=0),
            np.where(varies, inputs.std(axis=0), 1.0),
            outputs.mean(axis=0),
            outputs.std(axis=0) * (np.ptp(outputs, axis=0) > 0),
            bool(steps.terminated.any()),
        )


class LearnedDynamics(Dynamics):
    """A regression from a state and action to the state change, reward and termination.

    Its state is the flattened observation, and its start states are those of its training data.

    Attributes:
        held_out_errors: The `errors` after 1 to 10 steps, measured on held-out steps.
    """

    kind: ClassVar[str]
    observation_space: spaces.Box

    def __init__(
        self,
        metadata: FitMetadata,
        reward: RewardFunction | None,
        terminated: TerminationFunction | None,
    ) -> None:
        self.metadata, self.reward, self.terminated = metadata, reward, terminated
        first, second = metadata.actions
        discrete = isinstance(first, int)
        self.action_space = (
            spaces.Discrete(first, start=second) if discrete else _box(first, second)
        )
        self.observation_space, self.time_limit = _box(*metadata.observations), metadata.time_limit
        self.held_out_errors = np.full(_RUN_LENGTH, np.nan)

    @abstractmethod
    def _predict(self, inputs: Floats, rng: np.random.Generator | None) -> NDArray[Any]:
        """(n, d + 2): the standardised state change and reward, and the logit of termination.

        Given a generator, a stochastic model samples a prediction. Otherwise it returns the mean.
        """

    @abstractmethod
    def _weights(self) -> dict[str, Any]:
        """The fitted weights, as plain data."""

    @abstractmethod
    def _set_weights(self, weights: dict[str, Any]) -> None:
        """Restore the weights that `_weights` returned."""

    def step(self, states: Floats, actions: NDArray[Any], rng: np.random.Generator) -> Step:
        return self._step(states, actions, rng)

    def mean_step(self, states: Floats, actions: NDArray[Any], rng: np.random.Generator) -> Step:
        return self._step(states, actions, None)

    def start(self, count: int, rng: np.random.Generator) -> Floats:
        return rng.choice(self.metadata.starts, count)

    def errors(self, experience: Experience, steps: int = _RUN_LENGTH) -> Floats:
        """The root mean square error of a state coordinate, after each of 1 to `steps` steps.

        From every logged state, the model replays the logged actions on its own predictions. An
        entry is NaN if no episode is that long, and infinite if the model has diverged.
        """
        errors, rng = np.full(check_count("steps", steps), np.nan), np.random.default_rng(0)
        rows, states = np.arange(len(experience)), experience.states
        continues = experience.continues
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
        terminated: TerminationFunction | None = None,
    ) -> Self:
        """Read what `save` wrote. Pass again any function that the model was given."""
        tree = read_tree(path, cls.kind)
        with reading(path):
            return cls._from_tree(tree, reward, terminated)

    def _to_tree(self) -> dict[str, Any]:
        """The model as arrays and plain values."""
        return {
            "frame": self.metadata._asdict(),
            "given": [name for name in ("reward", "terminated") if getattr(self, name) is not None],
            "held_out_errors": self.held_out_errors,
            "weights": self._weights(),
        }

    @classmethod
    def _from_tree(
        cls,
        tree: dict[str, Any],
        reward: RewardFunction | None,
        terminated: TerminationFunction | None,
    ) -> Self:
        model = cls(FitMetadata(**tree["frame"]), reward, terminated)
        for name in tree["given"]:
            if {"reward": reward, "terminated": terminated}[name] is None:
                raise FileError(
                    f"this model was given its {name} function, and files hold no code: load it "
                    f"with {name}= set to that function"
                )
        model.held_out_errors = tree["held_out_errors"]
        model._set_weights(tree["weights"])
        return model

    def _examples(self, steps: Experience) -> tuple[Floats, Floats]:
        """The standardised inputs, and the targets in the layout of `_predict`."""
        metadata, inputs = self.metadata, self._standardized(steps.states, steps.actions)
        scale = np.where(metadata.output_scale > 0, metadata.output_scale, np.inf)
        return inputs, np.column_stack(
            [(_outputs(steps) - metadata.output_mean) / scale, steps.terminated]
        )

    def _standardized(self, states: Floats, actions: NDArray[Any]) -> Floats:
        inputs = _inputs(self.action_space, states, actions)
        return (inputs - self.metadata.input_mean) / self.metadata.input_scale

    def _step(self, states: Floats, actions: NDArray[Any], rng: np.random.Generator | None) -> Step:
        states, actions = np.asarray(states), np.asarray(actions)
        metadata, space = self.metadata, self.observation_space
        expected = (len(states), space.low.size), (len(states), *(self.action_space.shape or ()))
        if (states.shape, actions.shape) != expected:
            raise ModelError(
                f"this model takes states of shape {expected[0]} and actions of shape "
                f"{expected[1]}, not {states.shape} and {actions.shape}"
            )
        predicted = self._predict(self._standardized(states, actions), rng)
        outputs = metadata.output_mean + metadata.output_scale * predicted[:, :-1]
        next_states = np.minimum(
            np.maximum(states + outputs[:, :-1], space.low.ravel()), space.high.ravel()
        )
        rewards, terminated = outputs[:, -1], (predicted[:, -1] > 0) & metadata.can_end
        if self.reward is not None:
            rewards = np.asarray(self.reward(states, actions, next_states), dtype=np.float64)
        if self.terminated is not None:
            terminated = np.asarray(self.terminated(next_states), dtype=bool)
        return next_states, rewards, terminated

    def __repr__(self) -> str:
        one, many = self.held_out_errors[[0, -1]]
        return (
            f"{type(self).__name__}(held-out error {one:.3g} after 1 step "
            f"and {many:.3g} after {_RUN_LENGTH})"
        )


def split_held_out(
    steps: Experience, reward: RewardFunction | None
) -> tuple[Experience, Experience | None]:
    """Split into training and held-out steps. With fewer than 30 steps, none is held out."""
    if not isinstance(steps, Experience):
        raise TypeError(f"a model is fitted to an mdp.Experience, not {type(steps).__name__}")
    if steps.rewards is None and reward is None:
        raise ModelError("these steps have no rewards: pass reward=function(states, actions, next)")
    held_out = np.arange(len(steps)) // _RUN_LENGTH % _PERIOD == _HELD_OUT_RUN
    if np.count_nonzero(held_out) < _RUN_LENGTH:
        return steps, None
    return steps.take(~held_out), steps.take(held_out)


def _inputs(space: ActionSpace, states: Floats, actions: NDArray[Any]) -> Floats:
    """Each state followed by its action: one-hot if discrete, and otherwise clipped."""
    if isinstance(space, spaces.Discrete):
        require_memory(32 * len(states) * int(space.n), f"One-hot coding of {space.n:,} actions")
        return np.hstack([states, actions[:, None] == space.start + np.arange(space.n)])
    clipped = np.minimum(np.maximum(actions, space.low), space.high)
    return np.hstack([states, clipped.reshape(len(actions), -1)])


def _outputs(steps: Experience) -> Floats:
    rewards = np.zeros(len(steps)) if steps.rewards is None else steps.rewards
    return np.column_stack([steps.next_states - steps.states, rewards])


def _box(low: NDArray[Any], high: NDArray[Any]) -> spaces.Box:
    return spaces.Box(low, high, dtype=low.dtype.type)


class LinearDynamics(LearnedDynamics):
    """x' = A x + B u + c by least squares, where a discrete u is one-hot. It predicts the mean.

    Unless they are given, the reward is a quadratic in (x, u), by least squares too, and so are
    the log odds that the episode ends.
    """

    kind = "linear_dynamics"

    @classmethod
    def fit(
        cls,
        experience: Experience,
        *,
        reward: RewardFunction | None = None,
        terminated: TerminationFunction | None = None,
    ) -> LinearDynamics:
        """Measure the error of a fit that holds some steps out, and then fit all of them.

        Args:
            reward: `reward(states, actions, next_states)` gives n rewards.
            terminated: `terminated(next_states)` gives n booleans.
        """
        training, held_out = split_held_out(experience, reward)
        model = cls(FitMetadata.of(experience), reward, terminated)
        model._check_actions_vary(experience)
        if held_out is not None:
            model._fit_weights(training)
            model.held_out_errors = model.errors(held_out)
        model._fit_weights(experience)
        return model

    @property
    def state_matrix(self) -> Floats:
        """A, of shape (d, d)."""
        d = self.observation_space.low.size
        return np.eye(d) + self._jacobian()[:, :d]

    @property
    def action_matrix(self) -> Floats:
        """B, of shape (d, m)."""
        return self._jacobian()[:, self.observation_space.low.size :]

    @property
    def offset(self) -> Floats:
        """c, of shape (d,)."""
        mean = self.metadata.output_mean[:-1] + self.metadata.output_scale[:-1] * self._linear[0]
        return mean - self._jacobian() @ self.metadata.input_mean

    def _jacobian(self) -> Floats:
        return (
            self.metadata.output_scale[:-1, None] * self._linear[1:].T / self.metadata.input_scale
        )

    def _check_actions_vary(self, steps: Experience) -> None:
        """Refuse data from which the actions' effects cannot be identified."""
        design, space = _with_constant(self._examples(steps)[0]), self.action_space
        states = design[:, : 1 + self.observation_space.low.size]
        ranks = [np.linalg.matrix_rank(part, rtol=_RANK_TOLERANCE) for part in (design, states)]
        degrees_of_freedom = (
            space.n - 1 if isinstance(space, spaces.Discrete) else (space.high > space.low).sum()
        )
        if ranks[0] - ranks[1] < degrees_of_freedom:
            raise ModelError(
                f"these {len(steps):,} steps do not show what each action does: they are too few, "
                "an action is missing, or the actions are a linear function of the state. Collect "
                "more steps, with some randomness in the actions"
            )

    def _fit_weights(self, steps: Experience) -> None:
        inputs, targets = self._examples(steps)
        design = _with_constant(inputs)
        self._linear = np.linalg.lstsq(design, targets[:, :-2], rcond=_RANK_TOLERANCE)[0]
        width = design.shape[1]
        self._quadratic_forms = np.zeros((2, width, width))
        learns_termination = self.terminated is None and self.metadata.can_end
        if self.reward is None or learns_termination:
            i, j = np.triu_indices(width)
            what = f"A quadratic in {width - 1:,} numbers over {len(steps):,} steps"
            require_memory(32 * len(i) * (len(steps) + len(i)), what, "Give the functions instead.")
            products = design[:, i] * design[:, j]
            reward_form = np.linalg.lstsq(products, targets[:, -2], rcond=1e-8)[0]
            self._quadratic_forms[0, i, j] = reward_form
            if learns_termination:
                self._quadratic_forms[1, i, j] = _logistic_regression(products, targets[:, -1])

    def _predict(self, inputs: Floats, rng: np.random.Generator | None) -> Floats:
        design = _with_constant(inputs)
        return np.hstack(
            [design @ self._linear, np.vecdot(design @ self._quadratic_forms, design).T]
        )

    def _weights(self) -> dict[str, Any]:
        return {"linear": self._linear, "forms": self._quadratic_forms}

    def _set_weights(self, weights: dict[str, Any]) -> None:
        width = len(self.metadata.input_mean) + 1
        self._linear = np.reshape(weights["linear"], (width, self.observation_space.low.size))
        self._quadratic_forms = np.reshape(weights["forms"], (2, width, width))


def _with_constant(inputs: Floats) -> Floats:
    return np.column_stack([np.ones(len(inputs)), inputs])


def _logistic_regression(design: Floats, outcomes: Floats) -> Floats:
    """Newton's method. The ridge keeps the weights finite when the outcomes can be separated."""
    weights, ridge = np.zeros(design.shape[1]), _RIDGE * np.eye(design.shape[1])
    for _ in range(_NEWTON_STEPS):
        probabilities = (1 + np.tanh(design @ weights / 2)) / 2
        hessian = (design.T * probabilities * (1 - probabilities)) @ design + ridge
        weights -= np.linalg.solve(hessian, design.T @ (probabilities - outcomes) + ridge @ weights)
    return weights
