"""A log of a policy's episodes on a model, in the columns that `estimate_model` reads."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from mdp._utils.checks import check_count, require_memory
from mdp._utils.seeding import Seed
from mdp.evaluation.monte_carlo import max_episode_steps
from mdp.evaluation.rollouts import ModelRollouts, ModelSteps
from mdp.io.frames import label_array, labelled_frame, with_fields, with_measures
from mdp.models.model import MDP
from mdp.policies.conversion import as_policy

if TYPE_CHECKING:
    import pandas as pd


def sample_log(
    model: MDP, policy: Any, episodes: int, horizon: int | None, seed: Seed
) -> pd.DataFrame:
    """See `MDP.sample`."""
    episodes = check_count("episodes", episodes)
    require_memory(64 * episodes, f"Playing {episodes:,} episodes")
    horizon = model.time_limit if horizon is None else check_count("horizon", horizon)
    policy = as_policy(policy, model)
    blocks, size = [ModelSteps(*np.empty((4, 0), np.int64))], 0

    def keep(steps: ModelSteps) -> None:
        nonlocal size
        blocks.append(steps)
        size += steps.pairs.size
        needed = size * (160 + 16 * len(model.measures))
        require_memory(needed, f"A log of {size:,} steps", "Ask for fewer episodes, or a horizon.")

    max_steps = max_episode_steps(policy, model, horizon)
    ModelRollouts(model, episodes, seed).run(policy, max_steps, keep)
    columns = [np.concatenate(column) for column in zip(*blocks, strict=True)]
    order = np.argsort(columns[0], kind="stable")
    return _frame(model, ModelSteps(*(column[order] for column in columns)))


def _frame(model: MDP, steps: ModelSteps) -> pd.DataFrame:
    stored, labels = model.outcomes, label_array(model.state_labels)
    states, actions = np.divmod(steps.pairs, model.n_actions)
    ended = stored.successors[steps.outcomes] == model.n_states
    each = stored.outcome_rewards
    frame = labelled_frame(
        {
            "episode": steps.episodes,
            "step": steps.times,
            "state": labels[states],
            "action": label_array(model.action_labels)[actions],
            "reward": stored.rewards[steps.pairs] if each is None else each[steps.outcomes],
            "next_state": labels[stored.next_states()[steps.outcomes]],
            "terminated": ended,
            "truncated": (np.diff(steps.episodes, append=-1) != 0) & ~ended,
        }
    )
    amounts = {x: model.measures.at(x, steps.pairs, steps.outcomes) for x in model.measures}
    return with_fields(with_measures(frame, amounts), model.state_labels, states)
