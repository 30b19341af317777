"""Dynamics by linear regression."""

from __future__ import annotations

from typing import Any

import numpy as np
from gymnasium import spaces

from mdp._utils.checks import require_memory
from mdp.continuous.dynamics import Floats
from mdp.continuous.experience import Experience
from mdp.continuous.learned import EndFunction, Frame, LearnedDynamics, RewardFunction, split
from mdp.errors import ModelError

_NEWTON_STEPS, _RIDGE = 15, 1e-3
_RANK_TOLERANCE = 1e-6  # above the rounding of single-precision observations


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
        terminated: EndFunction | None = None,
    ) -> LinearDynamics:
        """Measure the error of a fit that holds some steps out, and then fit all of them.

        Args:
            reward: `reward(states, actions, next_states)` gives n rewards.
            terminated: `terminated(next_states)` gives n booleans.
        """
        kept, held_out = split(experience, reward)
        model = cls(Frame.of(experience), reward, terminated)
        model._check_actions_vary(experience)
        if held_out is not None:
            model._solve(kept)
            model.held_out_errors = model.errors(held_out)
        model._solve(experience)
        return model

    @property
    def state_matrix(self) -> Floats:
        """A, of shape (d, d)."""
        d = self.observation_space.low.size
        return np.eye(d) + self._slopes()[:, :d]

    @property
    def action_matrix(self) -> Floats:
        """B, of shape (d, m)."""
        return self._slopes()[:, self.observation_space.low.size :]

    @property
    def offset(self) -> Floats:
        """c, of shape (d,)."""
        mean = self.frame.output_mean[:-1] + self.frame.output_scale[:-1] * self._linear[0]
        return mean - self._slopes() @ self.frame.input_mean

    def _slopes(self) -> Floats:
        return self.frame.output_scale[:-1, None] * self._linear[1:].T / self.frame.input_scale

    def _check_actions_vary(self, steps: Experience) -> None:
        """Refuse steps in which an action's effect cannot be told from the state's."""
        design, space = _with_constant(self._examples(steps)[0]), self.action_space
        states = design[:, : 1 + self.observation_space.low.size]
        ranks = [np.linalg.matrix_rank(part, rtol=_RANK_TOLERANCE) for part in (design, states)]
        free = space.n - 1 if isinstance(space, spaces.Discrete) else (space.high > space.low).sum()
        if ranks[0] - ranks[1] < free:
            raise ModelError(
                f"these {len(steps):,} steps do not show what each action does: they are too few, "
                "an action is missing, or the actions are a linear function of the state. Collect "
                "more steps, with some randomness in the actions"
            )

    def _solve(self, steps: Experience) -> None:
        inputs, targets = self._examples(steps)
        design = _with_constant(inputs)
        self._linear = np.linalg.lstsq(design, targets[:, :-2], rcond=_RANK_TOLERANCE)[0]
        width = design.shape[1]
        self._forms = np.zeros((2, width, width))
        learns_ends = self.terminated is None and self.frame.can_end
        if self.reward is None or learns_ends:
            i, j = np.triu_indices(width)
            what = f"A quadratic in {width - 1:,} numbers over {len(steps):,} steps"
            require_memory(32 * len(i) * (len(steps) + len(i)), what, "Give the functions instead.")
            products = design[:, i] * design[:, j]
            self._forms[0, i, j] = np.linalg.lstsq(products, targets[:, -2], rcond=1e-8)[0]
            if learns_ends:
                self._forms[1, i, j] = _logistic_regression(products, targets[:, -1])

    def _predict(self, inputs: Floats, rng: np.random.Generator | None) -> Floats:
        design = _with_constant(inputs)
        return np.hstack([design @ self._linear, np.vecdot(design @ self._forms, design).T])

    def _weights(self) -> dict[str, Any]:
        return {"linear": self._linear, "forms": self._forms}

    def _take_weights(self, weights: dict[str, Any]) -> None:
        width = len(self.frame.input_mean) + 1
        self._linear = np.reshape(weights["linear"], (width, self.observation_space.low.size))
        self._forms = np.reshape(weights["forms"], (2, width, width))


def _with_constant(inputs: Floats) -> Floats:
    return np.column_stack([np.ones(len(inputs)), inputs])


def _logistic_regression(design: Floats, outcomes: Floats) -> Floats:
    """Newton's method. The ridge keeps the weights finite when the outcomes can be separated."""
    weights, ridge = np.zeros(design.shape[1]), _RIDGE * np.eye(design.shape[1])
    for _ in range(_NEWTON_STEPS):
        chances = (1 + np.tanh(design @ weights / 2)) / 2
        hessian = (design.T * chances * (1 - chances)) @ design + ridge
        weights -= np.linalg.solve(hessian, design.T @ (chances - outcomes) + ridge @ weights)
    return weights
