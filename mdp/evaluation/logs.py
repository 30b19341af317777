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

# Peak memory for one row of the log, with the copies made while it is sorted and labelled.
_BYTES_PER_STEP, _BYTES_PER_MEASURE = 160, 16


def sample_log(
    model: MDP, policy: Any, episodes: int, horizon: int | None, seed: Seed
) -> pd.DataFrame:
    """The table that `MDP.sample` returns: a row for each step, in order of episode."""
    episodes = check_count("episodes", episodes)
    require_memory(64 * episodes, f"Sampling {episodes:,} episodes")
    horizon = model.time_limit if horizon is None else check_count("horizon", horizon)
    policy = as_policy(policy, model)
    none, no_paths = np.empty(0, np.int64), np.empty((0, len(model.outcomes.stages)), np.int64)
    batches, n_steps = [ModelSteps(none, none, none, no_paths)], 0

    def record(steps: ModelSteps) -> None:
        nonlocal n_steps
        batches.append(steps)
        n_steps += steps.pairs.size
        needed = n_steps * (_BYTES_PER_STEP + _BYTES_PER_MEASURE * len(model.measures))
        remedy = "Ask for fewer episodes, or a horizon."
        require_memory(needed, f"A log of {n_steps:,} steps", remedy)

    max_steps = max_episode_steps(policy, model, horizon)
    ModelRollouts(model, episodes, seed).run(policy, max_steps, record)
    columns = [np.concatenate(column) for column in zip(*batches, strict=True)]
    order = np.argsort(columns[0], kind="stable")
    return _frame(model, ModelSteps(*(column[order] for column in columns)))


def _frame(model: MDP, steps: ModelSteps) -> pd.DataFrame:
    outcomes, labels = model.outcomes.unrolled, label_array(model.state_labels)
    states, actions = np.divmod(steps.pairs, model.n_actions)
    terminated = outcomes.successors[steps.last_outcomes] == outcomes.n_states
    rewards = outcomes.each_reward()[steps.paths].sum(axis=1, where=steps.paths >= 0)
    frame = labelled_frame(
        {
            "episode": steps.episodes,
            "step": steps.times,
            "state": labels[states],
            "action": label_array(model.action_labels)[actions],
            "reward": rewards,
            "next_state": labels[outcomes.next_states()[steps.last_outcomes]],
            "terminated": terminated,
            "truncated": (np.diff(steps.episodes, append=-1) != 0) & ~terminated,
        }
    )
    amounts = {x: model.measures.at(x, steps.pairs, steps.paths) for x in model.measures}
    return with_fields(with_measures(frame, amounts), model.state_labels, states)
