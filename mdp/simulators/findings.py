"""From a finished search to a model."""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from mdp._utils.arrays import frozen
from mdp.builders.assemble import assemble
from mdp.builders.estimated import EstimatedMDP
from mdp.models.grid_layout import layout_of_env
from mdp.models.labels import Labels, sorted_labels
from mdp.models.model import MDP
from mdp.models.observations import ObservationTable
from mdp.simulators.answers import Answer
from mdp.simulators.search import Search
from mdp.simulators.simulator import CUT

_MOST_REWARDS = 32
_COLUMNS = "i8, i8, i8, f8, f8, ?"


def model_of_search(search: Search, discount: float, notes: Sequence[str]) -> MDP:
    """The model, with labels sorted if they can be."""
    simulator, env = search.simulator, search.simulator.env
    sights = {label: arrival.sight for label, arrival in search.arrivals.items()} | search.endings
    states = sorted_labels(list(sights), "state")[0]
    index = {label: number for number, label in enumerate(states)}
    actions = Labels(map(simulator.action_label, range(simulator.numbering.size)), "action")
    rows = np.fromiter(
        (
            (index[label], action, index[target], chance, reward, end != 0)
            for label, answers in search.answers.items()
            for action, answer in answers.items()
            for (target, reward, end), chance in (
                _averaged(answer) if search.samples else answer
            ).items()
        ),
        _COLUMNS,
    )
    grid = layout_of_env(env) if states == range(getattr(env.observation_space, "n", 0)) else None
    model = assemble(
        *(rows[name] for name in rows.dtype.names or ()),
        state_labels=_compact(states),
        action_labels=_compact(actions),
        discount=discount,
        start={label: chance for (label, *_), chance in search.start.items()},
        terminal=np.array([label in search.endings for label in states]),
        time_limit=search.clock.limit,
        grid=grid
        if simulator.state is None and env.action_space is simulator.core.action_space
        else None,
    )
    shown = [simulator.sights[sights[label]] for label in states]
    table = ObservationTable.of(
        env.observation_space, env.action_space, shown, [*notes, *_notes(search)]
    )
    model = dataclasses.replace(model, observations=table)
    return _estimated(model, search) if search.samples else model


def _compact(labels: Labels) -> Labels:
    whole = type(labels[0]) is int and labels == range(labels[0], labels[0] + len(labels))
    return Labels(range(labels[0], labels[0] + len(labels)), labels.kind) if whole else labels


def _notes(search: Search) -> list[str]:
    notes = []
    if search.seeds:
        count = len(search.seeds)
        notes.append(f"Episodes start as they do from {count:,} seed{'s' * (count > 1)}.")
    answers = (answer for each in search.answers.values() for answer in each.values())
    if any(end == CUT for answer in answers for *_, end in answer):
        notes.append("Where the state decides that the env truncates, the episode ends.")
    return notes


def _averaged(answer: Answer) -> Answer:
    """A noisy reward would make an outcome of every sample, so each next state gets the mean."""
    groups = defaultdict(list)
    for (label, reward, end), chance in answer.items():
        groups[label, end].append((reward, chance))
    if max(map(len, groups.values())) <= _MOST_REWARDS:
        return answer
    averaged = {}
    for (label, end), paid in groups.items():
        rewards, chances = np.transpose(paid)
        averaged[label, np.average(rewards, weights=chances), end] = chances.sum()
    return averaged


def _estimated(model: MDP, search: Search) -> EstimatedMDP:
    starts = "" if search.seeds else f", and from {search.resets:,} resets"
    return EstimatedMDP(
        **model._fields(),
        counts=frozen(model.available * (search.samples or 0)),
        dead_ends=frozen(np.zeros(model.n_states, bool)),
        report=(
            f"Estimated from {search.samples:,} samples of each action in each state{starts}. It "
            "is not exact, and an outcome that is rarer than that may be missing."
        ),
    )
